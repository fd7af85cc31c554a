"""Decides whether a shell command provably only reads.

The proof is a parse: every part must be a known read-only program with literal arguments. A command that is not
understood is not proved, which at worst costs an approval.
"""

import re
import shlex
from functools import cache
from typing import TYPE_CHECKING

from moorage.workspace.errors import ToolError
from moorage.workspace.read_only_programs import only_reads, takes_any_argument

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_PROVED_CHARACTERS = 10_000
MAX_PIPES = 1000  # in a script. One in a string or a here-document does not count
MAX_UNMETERED_BYTES = 2000
MAX_PASSES = 20  # how often the parser may read through a script, besides the spare reads
SPARE_READS = 4000
READ_BYTES = 256
TOO_COMPLEX = "the command is too long or too deeply nested to check against the rules. Split it up"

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
    """Parse a script. Raise `ToolError` if that would take too much time or memory."""
    from tree_sitter import Parser

    source = script.encode()
    if len(source) > MAX_UNMETERED_BYTES and not _is_tractable(source):
        raise ToolError(TOO_COMPLEX)
    return Parser(_bash()).parse(source).root_node


def _is_tractable(source: bytes) -> bool:
    """Run a trial parse, and abort it by ending its input if it exceeds its budget.

    After a syntax error, the parser's memory grows with the square of a pipeline's length, and it may scan the rest of
    the script again from each character.
    """
    from tree_sitter import Parser

    reads_left = SPARE_READS + MAX_PASSES * len(source) // READ_BYTES
    pipes_left = MAX_PIPES

    def read(at: int, _: object) -> bytes:
        nonlocal reads_left
        reads_left -= 1
        return source[at : at + READ_BYTES] if min(reads_left, pipes_left) >= 0 else b""

    def count_pipe(_: object, message: str) -> None:
        nonlocal pipes_left
        pipes_left -= message.startswith(("lexed_lookahead sym:|,", "lexed_lookahead sym:|&,"))

    parser = Parser(_bash(), logger=count_pipe) if source.count(b"|") > MAX_PIPES else Parser(_bash())
    parser.parse(read)
    return min(reads_left, pipes_left) >= 0


def parse_if_clear(script: str) -> "Node | None":
    """Parse a script, or return None if bash might read it differently."""
    try:
        return root if is_clear(script) and not (root := parse(script)).has_error else None
    except ToolError:
        return None


def is_clear(script: str) -> bool:
    return len(script) <= MAX_PROVED_CHARACTERS and not _UNCLEAR.search(script)


def is_harmless_redirect(node: "Node") -> bool:
    return bool(_HARMLESS_REDIRECT.fullmatch(node.text or b""))


def read_only_commands(script: str) -> list[list[str]] | None:
    """Return the words of each simple command if the whole script only reads, or else None."""
    if (root := parse_if_clear(script)) is None:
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
        return None if source[1].startswith(b"/dev/") else ["cat", source[1].decode()]  # /dev/tcp is the network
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
