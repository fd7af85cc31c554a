"""Makes a session's changes to one file again, on another version of that file. It does no I/O."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from moorage.workspace.line_merge import LineEdit, edit_different_lines, line_edits, merge_lines, split_lines

_WORD = re.compile(rb"[\w\x80-\xff]")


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


def without_detours(versions: Sequence[GitBlob | None], original: GitBlob) -> list[GitBlob | None]:
    """Drop the versions in which the user's edits were only set aside, as between `git stash` and `git stash pop`.

    Such a version looks like HEAD's, so the return of those edits would pass for the session's work. `original` is what
    git had before the session's changes.
    """
    if (first := versions[0]) is None:
        return list(versions)
    lines = split_lines(first.data)
    removals = line_edits(lines, original.data)  # each takes out one of the user's edits
    mine, known = ({line for line in split_lines(side.data) if _WORD.search(line)} for side in (first, original))
    added, deleted = mine - known, known - mine

    def removed_in(version: GitBlob) -> list[int]:
        """Grade each of the user's edits: 2 if it was plainly removed, 1 if along with other changes, or else 0.

        Like lines can mislead a diff, so each line that only one side has is graded too, and so is the mode.
        """
        edits = line_edits(lines, version.data)
        found = [(removal, _edit_making(removal, edits, lines)) for removal in removals]
        grades = [2 if edit == removal else 1 if edit else 0 for removal, edit in found]
        present = set(split_lines(version.data))
        grades += [2 * (line not in present) for line in added] + [2 * (line in present) for line in deleted]
        return [*grades, 2 * (version.mode == original.mode != first.mode)]

    kept: list[GitBlob | None] = []
    least: list[int] = []
    for version in reversed(versions):
        grades = removed_in(version) if version else least
        if not least or all(grade <= later for grade, later in zip(grades, least, strict=True)):
            kept.append(version)
        least = list(map(min, grades, least or grades))
    return kept[::-1]


def without_discarded(
    new: GitBlob | None, old: GitBlob | None, last: GitBlob | None, working: GitBlob | None
) -> GitBlob | None:
    """Leave out those changes from `old` to `new` that someone took out of the file after the session's `last`."""
    if old is None or working is None or working == last or new in (old, working):
        return new
    if new is None:
        return old
    lines = split_lines(new.data)
    edits = line_edits(lines, working.data)
    then, now = Counter(split_lines(last.data if last else b"")), Counter(split_lines(working.data))
    for removal in reversed(line_edits(lines, old.data)):
        is_lost = any(now[line] < then[line] for line in lines[removal.start : removal.end])
        is_back = any(now[line] > then[line] for line in removal.lines)
        edit = _edit_making(removal, edits, lines) if is_lost or is_back else None  # like lines can mislead a diff
        if edit == removal or (edit and any(map(bytes.strip, removal.lines))):
            lines[removal.start : removal.end] = removal.lines
    return GitBlob(old.mode if working.mode == old.mode else new.mode, b"".join(lines))


def is_superseded(versions: Sequence[GitBlob | None], committed: GitBlob | None, working: GitBlob | None) -> bool:
    """Whether the working file is as in HEAD wherever the session changed it, so that nothing is left to commit."""
    blobs = list(filter(None, versions))
    if not (committed and working and blobs and blobs[-1] is versions[-1]) or committed.mode != working.mode:
        return False
    lines = split_lines(blobs[-1].data)
    pending = set(line_edits(lines, committed.data)) ^ set(line_edits(lines, working.data))
    own = {edit for version in versions for edit in line_edits(lines, version.data if version else b"")}
    return not any(one.start <= other.end and other.start <= one.end for one in own for other in pending)


def _edit_making(part: LineEdit, edits: Sequence[LineEdit], lines: Sequence[bytes]) -> LineEdit | None:
    """Return the one of `edits` that does what `part` does to `lines`, perhaps with more around it."""
    at = bisect_left(edits, part.end, key=lambda edit: edit.end)
    if at == len(edits) or (edit := edits[at]).start > part.start:
        return None
    replaced = set(filter(bytes.strip, lines[part.start : part.end])) - set(part.lines)
    return edit if set(part.lines) <= set(edit.lines) and replaced.isdisjoint(edit.lines) else None


def _nearest_first(versions: Sequence[GitBlob | None], other: GitBlob) -> Iterator[GitBlob]:
    """It compares pairs of lines, so that a blank line or a brace does not cancel out one in another place."""

    def pairs(blob: GitBlob) -> Counter[tuple[bytes, bytes]]:
        return Counter(pairwise([b"", *split_lines(blob.data), b""]))

    theirs = pairs(other)

    def distance(version: GitBlob) -> int:
        ours = pairs(version)
        return (ours - theirs).total() + (theirs - ours).total()

    return iter(sorted(filter(None, versions), key=distance))
