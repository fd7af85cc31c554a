"""Moving a workspace from one snapshot to another, without overwriting what a person has done since.

It can be run again after a crash: a file that is already as it should be counts as restored.
"""

import contextlib
import hashlib
import os
import stat
from pathlib import Path

from msgspec import Struct

from moorage.workspace.checkpoints import USUAL_MODES, Checkpoints, Difference, Notes, saved_mode
from moorage.workspace.errors import Problem
from moorage.workspace.files import overwrite, parent_of, read_whole
from moorage.workspace.git import Entry

os.umask(_UMASK := os.umask(0o077))  # it can be read only by setting it


class Outcome(Struct, frozen=True):
    """`kept` were left alone. `unsaved` differ too, but neither snapshot holds them."""

    restored: list[str]
    kept: list[str]
    unsaved: list[str]


def restore(checkpoints: Checkpoints, current: str, wanted: str) -> Outcome:
    notes, done = checkpoints.notes(wanted), {}
    # Deletions make room first. A file that the wanted snapshot merely left out must not be deleted for that.
    for change in sorted(checkpoints.differences(current, wanted), key=lambda change: change.new is not None):
        done[change.path] = (change.new is not None or not notes.omits(change.path)) and _apply(checkpoints, change)
    unsaved = _unsaved_changes(checkpoints.notes(current), notes, checkpoints.workspace)
    return Outcome(
        restored=sorted(path for path in done if done[path]),
        kept=sorted(path for path in done if not done[path]),
        unsaved=sorted(unsaved - done.keys()),
    )


def _unsaved_changes(current: Notes, wanted: Notes, workspace: Path) -> set[str]:
    """Of an ignored folder, all that is known is whether it is there."""
    differing = {path for path, _ in current.unsaved.items() ^ wanted.unsaved.items()}
    return {path for path in differing if not (path.endswith("/") and os.path.lexists(workspace / path))}


def _apply(checkpoints: Checkpoints, change: Difference) -> bool:
    path = checkpoints.workspace / change.path
    try:
        found, content = _look(path)
        if found == change.old != change.new:
            _put(path, change, content, checkpoints.content(change.new) if change.new else b"")
            _remove_empty_folders(path, checkpoints.workspace)
        return found in (change.old, change.new)
    except (OSError, Problem):
        return False


def _look(path: Path) -> tuple[Entry | None, bytes | None]:
    try:
        with parent_of(path) as folder:
            mode = os.stat(path.name, dir_fd=folder, follow_symlinks=False).st_mode
            content = os.readlink(os.fsencode(path.name), dir_fd=folder) if stat.S_ISLNK(mode) else read_whole(path)
    except FileNotFoundError:
        return None, None
    name = hashlib.sha1(b"blob %d\0%s" % (len(content or b""), content), usedforsecurity=False).hexdigest()
    return Entry(saved_mode(mode), name), content


def _put(path: Path, change: Difference, before: bytes | None, after: bytes) -> None:
    old, new = change.old, change.new
    with parent_of(path, create=True) as folder:
        # A file that its owner may not write to is replaced, and any other is changed in place.
        if old and (new is None or stat.S_IFLNK in (old.mode, new.mode) or not old.mode & stat.S_IWUSR):
            os.unlink(path.name, dir_fd=folder)
            old, before = None, None
        if new and new.mode == stat.S_IFLNK:
            os.symlink(after, os.fsencode(path.name), dir_fd=folder)
        elif new:
            overwrite(path, before, after, mode=None if old and old.mode == new.mode else _permissions(new.mode))


def _permissions(mode: int) -> int:
    """A snapshot does not say whether the group could write to a usual file, so the umask decides."""
    return stat.S_IMODE(mode | (stat.S_IWGRP & ~_UMASK) if mode in USUAL_MODES else mode)


def _remove_empty_folders(path: Path, workspace: Path) -> None:
    with contextlib.suppress(OSError):
        for empty in path.parents[: len(path.relative_to(workspace).parts) - 1]:
            with parent_of(empty) as folder:
                os.rmdir(empty.name, dir_fd=folder)
