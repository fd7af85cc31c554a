"""Whether a shell command provably only reads.

The proof is a parse: every part must be a known reader with literal arguments. Whatever is not
understood is not proved, which costs an approval and nothing worse.
"""

import re
import shlex
from functools import cache
from typing import TYPE_CHECKING

from moorage.workspace.readers import only_reads, takes_any_argument

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_PROVED_CHARACTERS = 10_000

_SEQUENCES = {"program", "list", "pipeline", "redirected_statement", "negated_command"}
_JOINERS = {"&&", "||", ";", "|", "|&", "!", "comment"}
_LITERAL_PARTS = {"word", "number", "raw_string", "string", "string_content", "concatenation", "command_name", '"'}
_HARMLESS_REDIRECT = re.compile(rb"\d?>&[12]|(\d?>>?|&>)[ \t]*/dev/null")
_READ_REDIRECT = re.compile(rb"<[ \t]*([\w./-]+)")
# Where this parser and bash could disagree on what a word is.
_UNCLEAR = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]|\\\n|(^|\s)\\\s|\n\\|[^\S \t\n]")


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def parse(script: str) -> "Node":
    from tree_sitter import Parser

    return Parser(_bash()).parse(script.encode()).root_node


def is_clear(script: str) -> bool:
    return len(script) <= MAX_PROVED_CHARACTERS and not _UNCLEAR.search(script)


def is_harmless_redirect(node: "Node") -> bool:
    return bool(_HARMLESS_REDIRECT.fullmatch(node.text or b""))


def read_only_commands(script: str) -> list[list[str]] | None:
    """The words of each simple command, if the whole script only reads."""
    if not is_clear(script) or (root := parse(script)).has_error:
        return None
    commands: list[list[str]] = []
    pending = [root]
    while pending:
        node = pending.pop()
        if node.type in _SEQUENCES:
            pending += reversed(node.children)
        elif node.type not in _JOINERS:
            words = _redirect(node) if node.type == "file_redirect" else _command(node)
            if words is None:
                return None
            commands += [words] if words else []
    return commands


def _redirect(node: "Node") -> list[str] | None:
    text = node.text or b""
    if source := _READ_REDIRECT.fullmatch(text):
        return None if source[1].startswith(b"/dev/") else ["cat", source[1].decode()]  # bash dials /dev/tcp
    return [] if is_harmless_redirect(node) else None


def _command(node: "Node") -> list[str] | None:
    if node.type != "command":
        return None
    parts, has_glob = list(node.children), False
    while parts:
        part = parts.pop()
        text = (part.text or b"").decode()
        if part.type not in _LITERAL_PARTS or (part.type == "word" and re.search(r"[{}$`\n\[]|^~[^/]", text)):
            return None
        if part.type == "string_content" and re.search(r"[$`]", text):
            return None
        has_glob |= part.type == "word" and bool(re.search(r"[*?]", text))
        parts += part.children
    try:
        words = shlex.split((node.text or b"").decode())
    except ValueError:
        return None
    # A glob could match a file that is named like an option.
    if not words or (has_glob and not takes_any_argument(words[0])):
        return None
    return words if only_reads(words) else None
