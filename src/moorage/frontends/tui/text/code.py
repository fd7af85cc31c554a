"""Source code, diffs and command output as lines. Pygments is loaded when the first code is shown."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from moorage.frontends.tui.text.lines import BLANK, Line, Span, filled, indent, row, wrap

if TYPE_CHECKING:
    from pygments.lexer import Lexer

MAX_HIGHLIGHTED_CHARACTERS = 40_000
MAX_HIGHLIGHTED_LINE = 1000  # some lexers take quadratic time over a line
STREAMED_LINES = 20

_ROLES = {
    "Comment": "muted italic",
    "Comment.Preproc": "keyword",
    "Keyword": "keyword",
    "Keyword.Constant": "warning",
    "Keyword.Type": "literal",
    "Operator.Word": "keyword",
    "Literal.String": "good",
    "Literal.Number": "warning",
    "Name.Attribute": "literal",
    "Name.Builtin": "literal",
    "Name.Class": "accent",
    "Name.Decorator": "warning",
    "Name.Function": "accent",
    "Name.Tag": "accent",
    "Generic.Deleted": "bad",
    "Generic.Inserted": "good",
    "Generic.Heading": "bold",
    "Generic.Subheading": "accent",
}
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_GIT_HEADERS = ("diff --git ", "index ", "new file mode ", "deleted file mode ")
_SIGNS = {"+": ("good", "added"), "-": ("bad", "removed")}
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")


def highlight(code: str, language: str) -> list[Span]:
    """`language` is the name of a language, or of a file."""
    is_long = len(code) > MAX_HIGHLIGHTED_CHARACTERS or max(map(len, code.split("\n"))) > MAX_HIGHLIGHTED_LINE
    if is_long or not language or (lexer := _lexer(language)) is None:
        return [(code, "")]
    spans = [(text, _role(kind)) for _, kind, text in lexer.get_tokens_unprocessed(f"{code}\n") if text]
    if "".join(text for text, _ in spans) != f"{code}\n":
        return [(code, "")]
    return [*spans[:-1], (spans[-1][0][:-1], spans[-1][1])]


def code_lines(code: str, language: str, width: int, *, is_growing: bool = False) -> list[Line]:
    """Code that is still growing is highlighted in pieces, so that each frame pays for the last piece alone."""
    if not is_growing:
        return list(_code_lines(code, language, width))
    lines = code.split("\n")
    pieces = ("\n".join(lines[at : at + STREAMED_LINES]) for at in range(0, len(lines), STREAMED_LINES))
    return [line for piece in pieces for line in _code_lines(piece, language, width)]


def output_rows(output: str) -> list[str]:
    """Splits output as a terminal would leave it: no colour codes, and the last state of a line that is redrawn."""
    lines = _COLOURS.sub("", output).strip("\n").split("\n") if output.strip() else []
    return [line.rstrip("\r").rpartition("\r")[2].expandtabs() for line in lines]


def diff_counts(patch: str) -> list[Span]:
    signs = [sign for sign, _, _ in _diff_rows(patch)]
    return [(f" {sign}{signs.count(sign)}", role) for sign, (role, _) in _SIGNS.items() if sign in signs]


def diff_lines(patch: str, width: int) -> Iterator[Line]:
    """Yields the lines on demand, since a folded diff shows only its start."""
    rows = list(_diff_rows(patch))
    digits = len(str(max((number for _, number, _ in rows), default=0)))
    with_names = sum(sign == "file" for sign, _, _ in rows) > 1
    name, previous = "", ""
    for sign, number, text in rows:
        if sign == "file":
            name = text
            if with_names:
                heading = row([(name, "bold")], width)
                yield from [BLANK, heading] if previous else [heading]
        elif sign == "hunk":
            if previous not in ("file", "note"):
                yield Line(((f"{'⋮':>{digits}}", "faint"),), digits)
        elif sign == "note":
            if previous and text.startswith("Not compared: "):  # it is about a file of its own
                yield BLANK
            yield from wrap([(text, "muted")], width)
        else:
            yield from diff_line(sign, f"{number:>{digits}}", text, name, width)
        previous = sign


def diff_line(sign: str, number: str, text: str, path: str, width: int) -> list[Line]:
    ink, tint = _SIGNS.get(sign, ("", ""))
    body = wrap(highlight(text, path.rpartition("/")[2]), width - len(number) - 3, at_words=False)
    return filled(indent(body, [(f"{number} ", "muted"), (f"{sign} ", ink)]), tint)


def _diff_rows(patch: str) -> Iterator[tuple[str, int, str]]:
    """Each line's sign (or file, hunk or note), number and text. Only a hunk's counts tell `--- x` from a header."""
    old = new = old_left = new_left = 0
    old_name = ""
    for line in patch.removesuffix("\n").split("\n"):
        sign = line[:1] or " "
        if hunk := _HUNK.match(line):
            old, old_left, new, new_left = (int(number or 1) for number in hunk.groups())
            yield "hunk", 0, ""
        elif sign in "+- " and max(old_left, new_left) > 0:
            yield sign, old if sign == "-" else new, line[1:].removesuffix("\r")
            old, old_left = (old, old_left) if sign == "+" else (old + 1, old_left - 1)
            new, new_left = (new, new_left) if sign == "-" else (new + 1, new_left - 1)
        elif line.startswith("--- "):
            old_name = line[4:]
        elif line.startswith("+++ "):
            name = old_name if line == "+++ /dev/null" else line[4:]
            yield "file", 0, re.sub("^[ab]/", "", name.rstrip("\t")) if patch.startswith("diff --git") else name
            if line == "+++ /dev/null" and not patch.startswith("diff --git"):
                yield "note", 0, "The file is deleted."
        elif not line.startswith(_GIT_HEADERS):
            yield "note", 0, line


@lru_cache(maxsize=512)
def _code_lines(code: str, language: str, width: int) -> tuple[Line, ...]:
    return tuple(wrap(highlight(code, language), width, at_words=False))


@cache
def _role(kind: tuple[str, ...]) -> str:
    return _ROLES.get(".".join(kind)) or (_role(kind[:-1]) if kind else "")


@lru_cache(maxsize=256)
def _lexer(language: str) -> "Lexer | None":
    """Pygments' own look-ups read every installed package's metadata when they miss."""
    from pygments.lexers import get_all_lexers, get_lexer_by_name

    known = [(aliases, patterns) for _, aliases, patterns, _ in get_all_lexers(plugins=False) if aliases]
    ending = language.rpartition(".")[2].lower()
    found = next((ending for aliases, _ in known if ending in aliases), None) or next(
        (aliases[0] for aliases, patterns in known if f"*.{ending}" in patterns or language in patterns), None
    )
    return get_lexer_by_name(found) if found else None
