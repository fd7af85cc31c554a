"""Merges two sets of edits to one text. Unlike git, it accepts edits to neighbouring lines, as `git add -p` does.

Where lines repeat, several shortest diffs lead to one text, and they put an edit in different places. A merge tries the
two extremes for each side, and fails if the result depends on the choice.
"""

import io
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise, product
from typing import NamedTuple

from moorage.workspace.diffs import common_ends

MAX_COMPARED_LINES = 20_000  # a diff takes quadratic time and space, so a larger change counts as one edit


class LineEdit(NamedTuple):
    """Puts `lines` in the place of those from `start` up to `end`."""

    start: int
    end: int
    lines: tuple[bytes, ...]

    @property
    def size(self) -> int:
        return self.end - self.start + len(self.lines)


def split_lines(data: bytes) -> list[bytes]:
    """Split at line feeds alone, as git does, and keep them."""
    return io.BytesIO(data).readlines()


def merge_lines(base: bytes, one: bytes, other: bytes) -> bytes | None:
    """Return `base` with the edits of both sides, or None if they overlap or their order is not known."""
    if base in (one, other) or one == other:
        return other if base == one else one
    if any(b"\0" in side for side in (base, one, other)):
        return None
    choices = list(product(shortest_diffs(base, one), shortest_diffs(base, other)))
    shared = max(len(ours & theirs) for ours, theirs in choices)  # an edit that both sides may have made is made once
    results = {apply_edits(base, ours | theirs) for ours, theirs in choices if len(ours & theirs) == shared} - {None}
    return results.pop() if len(results) == 1 else None


def apply_edits(base: bytes, edits: Iterable[LineEdit]) -> bytes | None:
    """Return None if the edits overlap, or would run two lines together."""
    lines, ordered = split_lines(base), sorted(edits)
    if _any_overlap(ordered):
        return None
    for edit in reversed(ordered):
        lines[edit.start : edit.end] = edit.lines
    return b"".join(lines) if all(line.endswith(b"\n") for line in lines[:-1]) else None


def line_distance(one: bytes, other: bytes) -> int:
    """Return how many lines a shortest diff removes and adds."""
    return sum(edit.size for edit in shortest_diffs(one, other)[0])


def shortest_diffs(base: bytes, data: bytes) -> list[frozenset[LineEdit]]:
    """Return the two shortest diffs between which all the others lie, or one if they are the same."""
    old, new = split_lines(base), split_lines(data)
    skip, drop = _settled_ends(old, new)
    old, new = old[skip : len(old) - drop], new[skip : len(new) - drop]

    def edits_around(matches: Iterable[tuple[int, int]]) -> frozenset[LineEdit]:
        gaps = pairwise([(-1, -1), *matches, (len(old), len(new))])
        edits = (
            LineEdit(skip + a + 1, skip + b, tuple(new[c + 1 : d])) for (a, c), (b, d) in gaps if b - a + d - c > 2
        )
        return frozenset(edits)

    if len(old) + len(new) > MAX_COMPARED_LINES:
        return [edits_around([])]
    extremes = (_matches(old, new), [(a, b) for b, a in _matches(new, old)])
    return list(dict.fromkeys(map(edits_around, extremes)))


def _settled_ends(old: list[bytes], new: list[bytes]) -> tuple[int, int]:
    """Return how many lines at each end need no comparing. No edit can slide past a line that each side has once."""
    skip, drop = common_ends(old, new)
    counts = Counter(old + new)
    start = next((n for n in range(skip, 0, -1) if counts[old[n - 1]] == 2), 0)
    end = next((n for n in range(drop, 0, -1) if counts[old[-n]] == 2), 0)
    return (start, end) if len(old) + len(new) - 2 * (start + end) <= MAX_COMPARED_LINES else (skip, drop)


def _matches(old: Sequence[bytes], new: Sequence[bytes]) -> list[tuple[int, int]]:
    """Return the places of a longest common subsequence, as late in `old` and as early in `new` as they can be.

    Each row of the usual table is one integer, whose bit j is clear if `new[j]` makes the subsequence longer.
    """
    places: dict[bytes, int] = {}
    for number, line in enumerate(new):
        places[line] = places.get(line, 0) | 1 << number
    rows = [(1 << len(new)) - 1]
    for line in old:
        found = rows[-1] & places.get(line, 0)
        rows.append(((rows[-1] + found) | (rows[-1] - found)) & rows[0])
    matches = []
    i, j = len(old), len(new)
    while i and j:
        if rows[i] >> (j - 1) & 1:
            j -= 1
            continue
        i -= 1
        if old[i] == new[j - 1]:
            j -= 1
            matches.append((i, j))
    return matches[::-1]


def _any_overlap(edits: list[LineEdit]) -> bool:
    """Neighbours that add the same line count too, since that may be one change which both sides have."""
    for first, second in pairwise(edits):
        is_same_place = (first.start, first.end) == (second.start, second.end)
        repeats = first.end == second.start and any(map(bytes.strip, set(first.lines) & set(second.lines)))
        if first.end > second.start or is_same_place or repeats:
            return True
    return False
