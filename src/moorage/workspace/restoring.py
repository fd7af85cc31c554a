"""Moving a workspace from one snapshot to another, without overwriting what a person has done since.

It can be run again after a crash: a file that is already as it should be counts as restored.
"""

import contextlib
import hashlib
import os
import stat
from collections.abc import Container
from pathlib import Path

from moorage.workspace.checkpoints import Checkpoints, Difference, Entry
from moorage.workspace.errors import Problem
from moorage.workspace.files import overwrite, parent_of, read_whole


def restore(
    checkpoints: Checkpoints, current: str, wanted: str, skipped: Container[str]
) -> tuple[list[str], list[str]]:
    """The paths that were restored, and those that were left alone."""
    changes = checkpoints.differences(current, wanted)
    rules = [change for change in changes if Path(change.path).name == ".gitignore"]
    done = {change.path: change.path not in skipped and _apply(checkpoints, change) for change in rules}
    # A file may be missing from a snapshot only because it was ignored then. It must not be deleted for that.
    ignored = checkpoints.ignored([change.path for change in changes if change.new is None])
    for change in sorted(changes, key=lambda change: change.new is not None):  # deletions make room first
        if change.path not in done:
            done[change.path] = (
                change.path not in skipped and change.path not in ignored and _apply(checkpoints, change)
            )
    return sorted(path for path in done if done[path]), sorted(path for path in done if not done[path])


def _apply(checkpoints: Checkpoints, change: Difference) -> bool:
    path = checkpoints.workspace / change.path
    try:
        found, content = _look(path)
        if found == change.old != change.new:
            _put(path, content, change.old, (change.new, checkpoints.content(change.new)) if change.new else None)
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
    return Entry(stat.S_IFLNK if stat.S_ISLNK(mode) else 0o100755 if mode & 0o100 else 0o100644, name), content


def _put(path: Path, content: bytes | None, old: Entry | None, wanted: tuple[Entry, bytes] | None) -> None:
    with parent_of(path, create=True) as folder:
        if old and (wanted is None or stat.S_IFLNK in (old.mode, wanted[0].mode)):
            os.unlink(path.name, dir_fd=folder)
            content = None
        if wanted and wanted[0].mode == stat.S_IFLNK:
            os.symlink(wanted[1], os.fsencode(path.name), dir_fd=folder)
        elif wanted:
            overwrite(path, content, wanted[1], executable=bool(wanted[0].mode & 0o100))


def _remove_empty_folders(path: Path, workspace: Path) -> None:
    with contextlib.suppress(OSError):
        for empty in path.parents[: len(path.relative_to(workspace).parts) - 1]:
            with parent_of(empty) as folder:
                os.rmdir(empty.name, dir_fd=folder)
