"""Splits a shell script into its simple commands, for permission rules to match."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from moorage.core.patterns import lazy_pattern
from moorage.workspace.errors import ToolError
from moorage.workspace.shell import TOO_COMPLEX, is_harmless_redirect, parse, parse_if_clear

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_NESTING = 8
MAX_WRAPPED_WORDS = 16
MAX_UNWRAPPED_CHARACTERS = 4 << 20  # of a script and all the forms of its commands

_QUOTED = lazy_pattern(r"""'([^']*+)'|"((?:[^"\\]++|\\.)*+)"|\\(.)""", re.DOTALL)
_WORD = lazy_pattern(rf"""[ \t\r\n]*+((?:[^ \t\r\n'"\\]++|{_QUOTED.pattern})++)[ \t\r\n]*+""", re.DOTALL)
_WRAPPERS = {
    "command",
    "doas",
    "env",
    "exec",
    "find",
    "nice",
    "nohup",
    "setsid",
    "stdbuf",
    "sudo",
    "time",
    "timeout",
    "xargs",
}
_SHELLS = {"bash", "dash", "eval", "ksh", "sh", "zsh"}
_GIT_OPTIONS_WITH_VALUES = {"-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env"}
# Whatever else a script holds (an assignment, a function, a loop, an expansion) could change what a command does.
_PLAIN = {
    *("program", "list", "pipeline", "subshell", "negated_command", "redirected_statement", "comment", "command"),
    *("command_name", "word", "number", "string", "string_content", "raw_string", "concatenation"),
    *("command_substitution", "file_redirect", "file_descriptor"),
}


def nodes_of(root: "Node") -> Iterator["Node"]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.named_children)


def words_of(command: "Node") -> list[str]:
    return [
        unquoted((child.text or b"").decode())
        for child in command.named_children
        if "redirect" not in child.type and "assignment" not in child.type
    ]


def unquoted(text: str) -> str:
    """Unquote one word as `shlex` would, in linear time. Any other text is returned unchanged."""

    def content(piece: re.Match[str]) -> str:
        return piece[1] or piece[3] or re.sub(r'\\([\\"])', r"\1", piece[2] or "")

    return _QUOTED.sub(content, word[1]) if (word := _WORD.fullmatch(text)) else text


def simple_commands(script: str) -> list[str] | None:
    """Return the commands that allow rules must all match, or None if the script does more than run commands."""
    if (root := parse_if_clear(script)) is None:
        return None
    nodes = list(nodes_of(root))
    for node in nodes:
        is_hidden = node.type in ("word", "string_content") and re.search(rb"[`$]", node.text or b"")
        if node.type not in _PLAIN or is_hidden or (node.type == "file_redirect" and not is_harmless_redirect(node)):
            return None
    return [(node.text or b"").decode() for node in nodes if node.type == "command"]


def command_forms(script: str) -> Iterator[list[str]]:
    """Yield each command for deny rules, both as written and without wrappers, shells and git's global options.

    Raises `ToolError` if the script is too large to check.
    """
    return _Unwrapper().script_forms(script, 0)


class _Unwrapper:
    def __init__(self) -> None:
        self._characters_left = MAX_UNWRAPPED_CHARACTERS
        self._depths: dict[tuple[str, ...], int] = {}  # the lowest depth at which each command was unwrapped

    def script_forms(self, script: str, depth: int) -> Iterator[list[str]]:
        self._spend([script])
        for node in nodes_of(parse(script)):
            if node.type == "command":
                yield from self._forms(words_of(node), depth)
            elif node.type == "file_redirect" and (target := node.child_by_field_name("destination")):
                yield self._spend(["<", (target.text or b"").decode().strip("'\"")])

    def _forms(self, words: list[str], depth: int) -> Iterator[list[str]]:
        if not self._spend(words) or self._depths.get(tuple(words), depth + 1) <= depth:
            return
        self._depths[tuple(words)] = depth
        program, *rest = [words[0].rpartition("/")[2], *words[1:]]
        yield from (words, [program, *rest])
        if program == "git":
            at = 0
            while at < len(rest) and rest[at].startswith("-"):
                at += 2 if rest[at] in _GIT_OPTIONS_WITH_VALUES else 1
            yield [program, *rest[at:]]
        elif depth < MAX_NESTING and program in _SHELLS:
            for script in [" ".join(rest)] if program == "eval" else rest:
                yield from self.script_forms(script, depth + 1)
        elif depth < MAX_NESTING and program in _WRAPPERS:
            for start in range(min(len(rest), MAX_WRAPPED_WORDS)):
                if rest[start] not in _WRAPPERS:  # every later start is tried here already
                    yield from self._forms(rest[start:], depth + 1)

    def _spend(self, words: list[str]) -> list[str]:
        self._characters_left -= sum(map(len, words)) + len(words)
        if self._characters_left < 0:
            raise ToolError(TOO_COMPLEX)
        return words
