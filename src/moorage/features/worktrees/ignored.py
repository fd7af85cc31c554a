"""Finds the ignored files that only a worktree has, such as notes or a local database, and saves them in the trash.

As for undo, dependency and build folders and caches do not count, since they can be made again.
"""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from moorage.checkpoints import coverage, trash
from moorage.checkpoints.contents import ContentWriter, UnreadableFileError
from moorage.checkpoints.folders import OpenFolders
from moorage.checkpoints.tracker import Tracker
from moorage.features.worktrees.checkout import digest_of
from moorage.features.worktrees.records import WorktreeRecord
from moorage.workspace.errors import ToolError, first_few
from moorage.workspace.git import Git, is_file

MAX_SAVED_FILES = coverage.MAX_IGNORED_PATHS


def ignored_files(git: Git, record: WorktreeRecord) -> list[str]:
    """List them, up to one more than can be saved. A file that was copied in, or that the repository has, is not."""
    top, folder = Path(record.path), record.git_folder()
    if folder is None or not top.is_dir():
        return []
    with git.within(Path(record.shared)).on_files(top) as files:
        options = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
        listed = files.with_index(folder / "index").names("ls-files", *options)
    # Git lists a folder that has only ignored files, and those files too.
    names = {str(path.relative_to(top)) for name in listed for path in islice(_walk(top / name), MAX_SAVED_FILES + 1)}
    own = (name for name in sorted(names - record.copied.keys()) if not _has_twin(top / name, record.repository, name))
    return list(islice(own, MAX_SAVED_FILES + 1))


def save_in_trash(tracker: Tracker, record: WorktreeRecord, names: list[str]) -> None:
    """Each is listed under its path in the repository, which is where it would be restored to."""
    advice = f"Move or delete that in {record.path} first"
    sizes = {name: Path(record.path, name).lstat().st_size for name in names}
    if large := [name for name, size in sizes.items() if size > coverage.MAX_COPIED_BYTES]:
        raise ToolError(f"{first_few(large)} is ignored by git, and too large for the trash. {advice}")
    if len(names) > MAX_SAVED_FILES or sum(sizes.values()) > tracker.limits.trash_bytes:
        raise ToolError(f"its ignored files, such as {first_few(names)}, are too much for the trash. {advice}")
    writer, saved = ContentWriter(tracker.contents), []
    with OpenFolders() as folders:
        for name in names:
            path = f"{record.path}/{name}"
            try:
                version, _ = writer.add_path(folders, path, os.lstat(path))
            except UnreadableFileError:
                raise ToolError(f"{name} is ignored by git, and cannot be read. {advice}") from None
            saved.append(trash.Discarded(f"{record.repository}/{name}", version))
    writer.flush()
    trash.add(tracker.contents, saved, "", "remove")


def _walk(start: Path) -> Iterator[Path]:
    pending = [start]
    while pending:
        path = pending.pop()
        if is_file(path):
            if not coverage.is_scratch(path.name):
                yield path
        elif path.is_dir() and not path.is_symlink() and not _is_generated(path):
            pending += path.iterdir()


def _is_generated(folder: Path) -> bool:
    is_named_so = folder.name in coverage.CACHES | coverage.BUILD_FOLDERS or folder.name.endswith(".egg-info")
    return is_named_so or any(os.path.lexists(folder / marker) for marker in coverage.BUILD_MARKERS)


def _has_twin(path: Path, repository: str, name: str) -> bool:
    twin = Path(repository, name)
    is_alike = is_file(twin) and twin.lstat().st_size == path.lstat().st_size and os.access(twin, os.R_OK)
    return is_alike and digest_of(twin) == digest_of(path)
