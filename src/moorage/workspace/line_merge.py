"""Merges two sets of edits to one text. Unlike git, it accepts edits to neighbouring lines, as `git add -p` does."""

import difflib
import io
from itertools import pairwise
from typing import NamedTuple

from moorage.workspace.diffs import common_ends

MAX_COMPARED_LINES = 20_000  # difflib is quadratic at worst, so a larger change counts as one edit


class LineEdit(NamedTuple):
    """Puts `lines` in the place of those from `start` up to `end`."""

    start: int
    end: int
    lines: tuple[bytes, ...]


def split_lines(data: bytes) -> list[bytes]:
    """Split at line feeds alone, as git does, and keep them."""
    return io.BytesIO(data).readlines()


def merge_lines(base: bytes, one: bytes, other: bytes) -> bytes | None:
    """Return `base` with the edits of both sides, or None if they overlap."""
    if base in (one, other) or one == other:
        return other if base == one else one
    if any(b"\0" in side for side in (base, one, other)):
        return None
    lines = split_lines(base)
    edits = sorted({*line_edits(lines, one), *line_edits(lines, other)})
    if _any_overlap(edits):
        return None
    for edit in reversed(edits):
        lines[edit.start : edit.end] = edit.lines
    return b"".join(lines) if all(line.endswith(b"\n") for line in lines[:-1]) else None


def edit_different_lines(base: bytes, one: bytes, other: bytes) -> bool:
    """Whether no line of `base` is changed by both sides, not even in the same way."""
    lines = split_lines(base)
    return not _any_overlap(sorted([*line_edits(lines, one), *line_edits(lines, other)]))


def line_edits(old: list[bytes], data: bytes) -> list[LineEdit]:
    """Return the edits that turn the `old` lines into `data`, in order."""
    new = split_lines(data)
    skip, drop = common_ends(old, new)
    old, new = old[skip : len(old) - drop], new[skip : len(new) - drop]
    if len(old) + len(new) > MAX_COMPARED_LINES:
        return [LineEdit(skip, skip + len(old), tuple(new))]
    opcodes = difflib.SequenceMatcher(None, old, new).get_opcodes()
    return [LineEdit(skip + a, skip + b, tuple(new[c:d])) for tag, a, b, c, d in opcodes if tag != "equal"]


def _any_overlap(edits: list[LineEdit]) -> bool:
    """Neighbours that add the same line count too, since that may be one change which both sides have."""
    for first, second in pairwise(edits):
        is_same_place = (first.start, first.end) == (second.start, second.end)
        repeats = first.end == second.start and any(map(bytes.strip, set(first.lines) & set(second.lines)))
        if first.end > second.start or is_same_place or repeats:
            return True
    return False
