"""Makes a session's changes to one file again, on another version of that file. It does no I/O."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from moorage.workspace.line_merge import edit_different_lines, merge_lines, split_lines


class GitBlob(NamedTuple):
    """A file as git stores it."""

    mode: int
    data: bytes


class OverlapError(Exception):
    """The session changed lines that someone else has changed too, or that cannot be ruled out."""


def replay(versions: Sequence[GitBlob | None], onto: GitBlob | None) -> GitBlob | None:
    """Make the changes that lead through `versions` on another version, which may have the earlier ones already."""
    first, last = versions[0], versions[-1]
    if onto in versions or last is None:
        return last
    if onto is None:
        raise OverlapError
    for base in _nearest_first(versions, onto):
        is_contained = base == first or first is None or edit_different_lines(base.data, first.data, onto.data)
        if not is_contained:
            continue
        if first is None and set(split_lines(base.data)).isdisjoint(split_lines(onto.data)):
            break
        if (data := merge_lines(base.data, last.data, onto.data)) is None:
            break
        return GitBlob(onto.mode if base.mode == last.mode else last.mode, data)
    raise OverlapError


def staged_after(
    versions: Sequence[GitBlob | None], committed: GitBlob | None, new: GitBlob | None, staged: GitBlob | None
) -> GitBlob | None:
    """What the user staged stays, even in a file that the session has deleted."""
    if staged in (committed, new):
        return new
    return staged if new is None and staged not in versions[1:] else replay(versions, staged)


def _nearest_first(versions: Sequence[GitBlob | None], other: GitBlob) -> Iterator[GitBlob]:
    theirs = Counter(split_lines(other.data))

    def distance(version: GitBlob) -> int:
        ours = Counter(split_lines(version.data))
        return (ours - theirs).total() + (theirs - ours).total()

    return iter(sorted(filter(None, versions), key=distance))
