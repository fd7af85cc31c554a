"""Merges and compares the versions of one file, where None is no file. It does no I/O."""

from collections import Counter
from typing import NamedTuple

from moorage.workspace.line_merge import LineEdit, apply_edits, line_distance, merge_lines, shortest_diffs, split_lines

CONTEXT_LINES = 3


class GitBlob(NamedTuple):
    """A file as git stores it."""

    mode: int
    data: bytes


class OverlapError(Exception):
    """The session changed lines that someone else has changed too, or that cannot be ruled out."""


def merged(base: GitBlob | None, one: GitBlob | None, other: GitBlob | None) -> GitBlob | None:
    if base in (one, other) or one == other:
        return other if base == one else one
    if not (base and one and other) or (data := merge_lines(base.data, one.data, other.data)) is None:
        raise OverlapError
    return GitBlob(other.mode if base.mode == one.mode else one.mode, data)


def agreed(working: GitBlob | None, own: GitBlob | None, commit: GitBlob | None) -> GitBlob | None:
    """Return the session's `own` version, changed wherever a commit and the working file agree against it.

    There the user has discarded a change of the session's, or has committed an edit of their own.
    """
    if working is None or commit is None or own in (working, commit):
        return own
    if own is None or working == commit:
        return commit
    if any(b"\0" in side.data for side in (own, working, commit)):
        return own
    edits = frozenset().union(*shortest_diffs(own.data, working.data))
    # New lines that the user has rewritten still count, so they are dropped only if nothing has taken their place.
    choices = [
        {edit for edit in diff if edit in edits or (edit.lines and _is_part(edit, edits, own.data, working.data))}
        for diff in shortest_diffs(own.data, commit.data)
    ]
    most = max(choices, key=len)
    data = apply_edits(own.data, most)
    return GitBlob(commit.mode if working.mode == commit.mode else own.mode, own.data if data is None else data)


def _is_part(edit: LineEdit, edits: frozenset[LineEdit], base: bytes, data: bytes) -> bool:
    """Whether one of the `edits` from `base` to `data` makes this edit, with more around it."""
    if not any(each.start <= edit.start <= edit.end <= each.end and {*edit.lines} <= {*each.lines} for each in edits):
        return False
    edited = apply_edits(base, [edit])
    return edited is not None and line_distance(edited, data) + edit.size == line_distance(base, data)


def are_apart(base: GitBlob | None, one: GitBlob | None, other: GitBlob | None) -> bool:
    """Whether no edit of one side can be near an edit of the other."""
    if not (base and one and other):
        return base in (one, other)
    ours, theirs = (frozenset().union(*shortest_diffs(base.data, side.data)) for side in (one, other))
    return all(a.end + CONTEXT_LINES <= b.start or b.end + CONTEXT_LINES <= a.start for a in ours for b in theirs)


def line_counts(blob: GitBlob | None) -> Counter[bytes]:
    return Counter(split_lines(blob.data if blob else b""))


def difference(one: GitBlob | None, other: GitBlob | None) -> Counter[bytes]:
    ours, theirs = line_counts(one), line_counts(other)
    return (ours - theirs) + (theirs - ours)


def distance(one: GitBlob | None, other: GitBlob | None) -> int:
    if one is None or other is None:
        return line_counts(one).total() + line_counts(other).total() + (one != other)
    return line_distance(one.data, other.data) + (one.mode != other.mode)


def detour(start: GitBlob | None, middle: GitBlob | None, end: GitBlob | None) -> int:
    """Return how many more lines change on the way through `middle` than on the direct way."""
    return distance(start, middle) + distance(middle, end) - distance(start, end)


def is_between(start: GitBlob | None, middle: GitBlob | None, end: GitBlob | None) -> bool:
    """Whether `middle` has some of the edits from `start` to `end`, and no others."""
    return middle is not None and not detour(start, middle, end)
