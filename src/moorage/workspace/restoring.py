"""Moving a workspace from one snapshot to another, without overwriting what a person has done since.

It can be run again after a crash: a file that is already as it should be counts as restored, and a torn one is mended.
"""

import contextlib
import hashlib
import os
import stat
from pathlib import Path

from msgspec import Struct

from moorage.workspace.checkpoints import USUAL_MODES, Checkpoints, Difference, Notes, saved_mode
from moorage.workspace.errors import Problem
from moorage.workspace.files import is_torn, overwrite, parent_of, read_whole
from moorage.workspace.git import Entry

SPARE_NAME = ".moorage-restoring"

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
        if found == change.new:
            return True
        wanted = checkpoints.content(change.new) if change.new else b""
        if found != change.old and not _was_cut_off(checkpoints, change, found, content or b"", wanted):
            return False
        _put(path, Difference(change.path, found, change.new), content, wanted)
        _remove_empty_folders(path, checkpoints.workspace)
    except (OSError, Problem):
        return False
    return True


def _was_cut_off(
    checkpoints: Checkpoints, change: Difference, found: Entry | None, content: bytes, wanted: bytes
) -> bool:
    """Whether the file is partway from old to new, so that nothing in it is a person's own."""
    old, new = change.old, change.new
    if found is None or new is None or stat.S_IFLNK in (found.mode, new.mode):
        return False
    has_known_mode = found.mode in (new.mode, old and old.mode) or not (old or content)
    return has_known_mode and is_torn(content, checkpoints.content(old) if old else b"", wanted)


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
        if new is None:
            os.unlink(path.name, dir_fd=folder)
        elif old and (stat.S_IFLNK in (old.mode, new.mode) or not old.mode & stat.S_IWUSR):  # not in place, then
            with contextlib.suppress(FileNotFoundError):
                os.unlink(SPARE_NAME, dir_fd=folder)
            _put(path.with_name(SPARE_NAME), Difference(change.path, None, new), None, after)
            os.replace(SPARE_NAME, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        elif new.mode == stat.S_IFLNK:
            os.symlink(after, os.fsencode(path.name), dir_fd=folder)
        else:
            overwrite(path, before, after, mode=None if old and old.mode == new.mode else _permissions(new.mode))


def _permissions(mode: int) -> int:
    """A snapshot does not say whether the group could write to a usual file, so the umask decides."""
    return stat.S_IMODE(mode | (stat.S_IWGRP & ~_UMASK) if mode in USUAL_MODES else mode)


def _remove_empty_folders(path: Path, workspace: Path) -> None:
    with contextlib.suppress(OSError):
        for empty in path.parents[: len(path.relative_to(workspace).parts) - 1]:
            with parent_of(empty) as folder:
                os.rmdir(empty.name, dir_fd=folder)
