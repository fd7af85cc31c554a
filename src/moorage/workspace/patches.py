"""Parses and applies the patch format that OpenAI's models write, from `*** Begin Patch` to `*** End Patch`.

Wherever Codex accepts a patch, the result has the same bytes. Some mistakes that it refuses are accepted too: several
`@@` lines in a row, a unified diff's line numbers, a blank line in a new file, and a move with no other change.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Literal

from msgspec import Struct, field

from moorage.core.patterns import lazy_pattern
from moorage.core.text import one_line
from moorage.workspace.errors import ToolError
from moorage.workspace.nearest import nearest_lines, plain_punctuation
from moorage.workspace.textfile import TextFile, visible

MAX_SECTIONS = 200
MAX_HUNKS = 1000  # in one section
MAX_ANCHORS = 5000  # `@@` lines with text, in one section
MAX_SPARE_BLANK_LINES = 100  # trailing blank lines of a hunk that the file may lack

_HEADER = lazy_pattern(r"\*\*\* (Add|Update|Delete) File: *(.*\S)")
_MOVE = lazy_pattern(r"\*\*\* Move to: *(.*\S)")
_ENVELOPE = lazy_pattern(
    r"\s*(?:(?:apply_patch\s*)?<<\S+\s+)?\*\*\* Begin Patch[ \t]*\n(.*?)^[ \t]*\*\*\* End Patch\s*(?:\w+\s*)?",
    re.DOTALL | re.MULTILINE,
)
_LINE_NUMBERS = lazy_pattern(r"^-\d+(,\d+)? \+\d+(,\d+)? @@.*")
_NORMALISERS: tuple[Callable[[str], str], ...] = (str, str.rstrip, str.strip, lambda s: plain_punctuation(s).strip())


class PatchHunk(Struct):
    """A hunk applies below all of its `anchors`, found in order. Each of its `lines` begins with a space, - or +."""

    anchors: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    is_at_the_end: bool = False

    def side(self, sign: str) -> list[str]:
        return [line[1:] for line in self.lines if line[0] in (" ", sign)]


class PatchSection(Struct, frozen=True):
    kind: Literal["add", "update", "delete"]
    path: str
    move_to: str | None = None
    hunks: Sequence[PatchHunk] = ()
    content: str = ""

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path, self.move_to) if self.move_to else (self.path,)

    def side(self, sign: str) -> str:
        """Return the old ("-") or the new ("+") text, as far as the patch contains it."""
        return self.content if self.kind == "add" and sign == "+" else _joined(h.side(sign) for h in self.hunks)


def parse_patch(text: str) -> list[PatchSection]:
    if not (envelope := _ENVELOPE.fullmatch(text.replace("\r\n", "\n"))):
        raise ToolError("a patch must begin with the line `*** Begin Patch` and end with the line `*** End Patch`")
    groups: list[tuple[re.Match[str], list[str]]] = []
    for line in envelope[1].split("\n")[:-1]:
        is_context = line.startswith(" ") and groups and groups[-1][0][1] == "Update"
        if not is_context and (header := _HEADER.fullmatch(line.strip())):
            groups.append((header, []))
        elif groups:
            groups[-1][1].append(line)
        elif line.strip():
            raise _unexpected(line, "a line such as `*** Update File: PATH`")
    if not 0 < len(groups) <= MAX_SECTIONS:
        raise ToolError(f"a patch must have from 1 to {MAX_SECTIONS} file sections")
    return [_section(header[1], header[2], lines) for header, lines in groups]


def _section(verb: str, path: str, lines: list[str]) -> PatchSection:
    if verb == "Update":
        move = _MOVE.fullmatch(lines[0].strip()) if lines else None
        hunks = _hunks(lines[1:] if move else lines)
        if not (hunks or move) or len(hunks) > MAX_HUNKS:
            raise ToolError(f"the section for {path[:200]} must have from 1 to {MAX_HUNKS:,} hunks")
        if sum(len(hunk.anchors) for hunk in hunks) > MAX_ANCHORS:
            raise ToolError(f"the section for {path[:200]} may have at most {MAX_ANCHORS:,} `@@` lines")
        return PatchSection("update", path, move[1] if move else None, hunks)
    while lines and not lines[-1].strip():
        lines.pop()
    if verb == "Delete" and lines:
        raise _unexpected(lines[0], "the next section, since a deletion has no lines")
    if stray := next((line for line in lines if line and not line.startswith("+")), None):
        raise _unexpected(stray, "a line that begins with +")
    return PatchSection("add" if verb == "Add" else "delete", path, content="".join(f"{line[1:]}\n" for line in lines))


def _hunks(lines: list[str]) -> list[PatchHunk]:
    hunks = [PatchHunk()]
    for line in lines:
        if line.startswith("@@"):
            if any(text.strip() for text in hunks[-1].lines):
                hunks.append(PatchHunk())
            elif hunks[-1].lines:  # blank lines before a hunk
                hunks[-1].lines.clear()
            anchor = _LINE_NUMBERS.sub("", line[2:].removeprefix(" "))
            hunks[-1].anchors += [anchor] if anchor.strip() else []
        elif line.rstrip() == "*** End of File":
            hunks[-1].is_at_the_end = True
            hunks.append(PatchHunk())
        elif line[:1] in ("", " ", "+", "-"):
            hunks[-1].lines.append(line or " ")
        else:
            raise _unexpected(line, "a line that begins with a space, -, + or @@")
    return [hunk for hunk in hunks if any(text.strip() for text in hunk.lines)]


def _unexpected(line: str, expected: str) -> ToolError:
    return ToolError(f"the patch has `{one_line(line, 100)}` in place of {expected}")


def _joined(sides: Iterable[list[str]]) -> str:
    return "".join(f"{line}\n" for side in sides for line in side)


class _LineIndex:
    """A file's lines under one normalisation. Joined, they are searched in linear time, however alike they are."""

    def __init__(self, lines: list[str], normalise: Callable[[str], str]) -> None:
        self.lines = lines
        self._normalise = normalise

    @cached_property
    def _index(self) -> tuple[str, list[int]]:
        """The joined text, and the offset of the newline before each line."""
        like = list(map(self._normalise, self.lines))
        return "\n".join(["", *like, ""]), list(accumulate((len(line) + 1 for line in like), initial=0))

    def find(self, wanted: list[str], start: int) -> int | None:
        text, offsets = self._index
        at = text.find("\n".join(["", *map(self._normalise, wanted), ""]), offsets[start])
        return None if at < 0 else bisect_left(offsets, at)


def apply_hunks(file: TextFile, hunks: Sequence[PatchHunk], *, may_quote: bool) -> bytes:
    """Apply the hunks. Kept lines keep their bytes. New lines, and an unterminated last one, get the file's ending."""
    lines = re.findall(r"[^\n]*\n|[^\n]+", file.text)
    ending = "\r\n" if lines and lines[0].endswith("\r\n") else "\n"
    if lines and not lines[-1].endswith("\n"):
        lines[-1] += ending
    shown = [visible(line).removesuffix("\n").removesuffix("\r") for line in lines]
    indexes = [_LineIndex(shown, normalise) for normalise in _NORMALISERS]
    result: list[str] = []
    appended: list[str] = []
    copied = start = 0
    for number, hunk in enumerate(hunks, 1):
        for anchor in hunk.anchors:
            if (found := _find(indexes, [anchor], start)) is None:
                raise _not_found(f"the `@@` line of hunk {number}", shown, [anchor], start, may_quote=may_quote)
            start = found + 1
        if not hunk.side("-"):
            appended += [file.adopt(line, "") + ending for line in hunk.side("+")]
            continue
        hunk, at = _place(indexes, hunk, start)
        if at is None:
            raise _not_found(f"the old text of hunk {number}", shown, hunk.side("-"), start, may_quote=may_quote)
        result += lines[copied:at]
        for line in hunk.lines:
            if line[0] == " ":
                result.append(lines[at])
            elif line[0] == "+":
                result.append(file.adopt(line[1:], "") + ending)
            at += line[0] != "+"
        copied = start = at
    return file.encode("".join([*result, *lines[copied:], *appended]))


def _place(indexes: list[_LineIndex], hunk: PatchHunk, start: int) -> tuple[PatchHunk, int | None]:
    """Find where a hunk applies. Retry without its trailing blank lines, which may only be separators."""
    for _ in range(MAX_SPARE_BLANK_LINES + 1):
        old = hunk.side("-")
        first = max(start, len(indexes[0].lines) - len(old)) if hunk.is_at_the_end else start
        if (at := _find(indexes, old, first)) is not None or hunk.lines[-1] != " " or len(old) == 1:
            return hunk, at
        hunk = PatchHunk(hunk.anchors, hunk.lines[:-1], hunk.is_at_the_end)
    return hunk, None


def _find(indexes: list[_LineIndex], wanted: list[str], start: int) -> int | None:
    """Return the first exact match or, failing that, the first that ignores more and more spacing and punctuation."""
    return next((at for index in indexes if (at := index.find(wanted, start)) is not None), None)


def _not_found(what: str, lines: list[str], wanted: list[str], start: int, *, may_quote: bool) -> ToolError:
    where = f" below line {start}. Hunks must come in the file's order" if start else ""
    return ToolError(f"{what} was not found{where}.{nearest_lines(lines, wanted) if may_quote else ''}")
