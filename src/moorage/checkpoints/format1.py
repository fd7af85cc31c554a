"""Converts checkpoints of format 1 into the tracker's records.

Format 1 kept a git repository for each workspace, with a commit before and after each turn. A commit's message lists
unusual permissions and the paths that were left out. That format did not record who made a change.
"""

import contextlib
import hashlib
import json
import os
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from moorage.checkpoints.contents import ContentWriter
from moorage.checkpoints.mirror import read_blobs
from moorage.checkpoints.planner import UMASK
from moorage.checkpoints.tracker import Tracker
from moorage.checkpoints.versions import UNKNOWN, FileChange, Version
from moorage.checkpoints.windows import Author
from moorage.workspace.errors import ToolError
from moorage.workspace.git import Git, git_program

_MARK = "info/attributes"
_USUAL_MODES = (0o100644, 0o100755)  # the umask decided whether the group could write to these

# The modes mean nothing. They differ so that an unsaved file that was rewritten counts as changed.
_UNSAVED_BEFORE = Version(stat.S_IFREG, UNKNOWN)
_UNSAVED_AFTER = Version(stat.S_IFREG | 0o600, UNKNOWN)


class _Notes(Struct):
    modes: dict[str, int] = {}
    unsaved: dict[str, str] = {}

    def omits(self, path: str) -> bool:
        return path in self.unsaved or any(f"{name}/" in self.unsaved for name in (path, *Path(path).parents))


def old_repositories(home: Path) -> list[Path]:
    return [mark.parents[1] for mark in home.glob(f"*/{_MARK}")]


def repository_of(home: Path, workspace: str) -> Path:
    return home / hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16]


def import_turn(tracker: Tracker, author: Author, before: str, after: str | None, worked_until: float) -> None:
    """Import a turn's changes, unless its commits were pruned.

    If `after` is None the turn is still open, and its changes are those made before `worked_until`.
    """
    workspace = author.folders[0]
    folder = str(repository_of(tracker.home, workspace))
    variables = dict.fromkeys(("GIT_DIR", "HOME", "XDG_CONFIG_HOME"), folder) | {"GIT_CONFIG_NOSYSTEM": "1"}
    git = Git(git_program(workspace), Path(folder), variables)
    try:
        old = _notes(git, before)
        new = _notes(git, after) if after else old
        after = after or _tree_of_files(git, workspace, (before, old), worked_until)
        changes = _changes(git, workspace, (before, old), (after, new))
    except (ToolError, FileNotFoundError):  # the workspace of an open turn may be gone
        return
    writer = ContentWriter(tracker.contents)
    sides = (version for change in changes for version in (change.before, change.after))
    for content in read_blobs(git, sorted({v.content for v in sides if v and len(v.content) > 1})):
        writer.add(content)
    tracker.begin_turn([author])
    # Undo keeps new files if their batch destroyed an unsaved file. A log that only grew must not cause that.
    rewritten = [change for change in changes if change.is_private and change.before and change.after]
    tracker.record([author], "format 1, rewritten", rewritten, writer)
    tracker.record([author], "format 1", sorted(set(changes) - set(rewritten), key=lambda change: change.path), writer)


def remove(repository: Path) -> None:
    """Remove a repository, except for its bundles of lost commits, since warnings in the log name those."""
    (repository / _MARK).unlink()
    for path in [*repository.glob("history/*"), *repository.iterdir()]:
        if path.name != "history" and not path.match("lost-*.bundle"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for folder in (repository / "history", repository):
        with contextlib.suppress(OSError):
            folder.rmdir()


def remove_bundles(repository: Path) -> None:
    """Remove the bundles that `remove` left."""
    if not (repository / _MARK).exists():
        shutil.rmtree(repository, ignore_errors=True)


def _notes(git: Git, commit: str) -> _Notes:
    return _Notes(**json.loads(git.run("cat-file", "commit", commit).partition(b"\n\n")[2]))


def _tree_of_files(git: Git, workspace: str, before: tuple[str, _Notes], worked_until: float) -> str:
    def was_changed_by_turn(name: str) -> bool:
        if name.endswith("/") or notes.omits(name):
            return False
        path = Path(workspace, name)
        return not os.path.lexists(path) or path.lstat().st_mtime <= worked_until

    commit, notes = before
    files = Git(git.program, Path(workspace), {**git.variables, "GIT_WORK_TREE": workspace})
    (git.folder / "index.lock").unlink(missing_ok=True)
    files.run("read-tree", "--reset", commit)
    touched = files.names("ls-files", "-z", "--modified", "--others", "--exclude-standard")
    changed = filter(was_changed_by_turn, touched)
    files.names("update-index", "--add", "--remove", "--replace", "-z", "--stdin", given=changed)
    return files.text("write-tree")


def _changes(git: Git, workspace: str, before: tuple[str, _Notes], after: tuple[str, _Notes]) -> list[FileChange]:
    (old_tree, old), (new_tree, new) = before, after
    fields = git.names("diff-tree", "-r", "-t", "-z", "--no-renames", old_tree, new_tree)
    sides: dict[str, list[Version | None]] = {}
    for row, path in zip(fields[::2], fields[1::2], strict=True):  # a file that became a folder has two rows
        old_mode, new_mode, old_name, new_name, _ = row[1:].split()
        was, now = sides.get(path, [None, None])
        sides[path] = [
            was or _version(path, int(old_mode, 8), old_name, old.modes),
            now or _version(path, int(new_mode, 8), new_name, new.modes),
        ]
    if only_in_mode := {path for path, _ in old.modes.items() ^ new.modes.items()} - sides.keys():
        for path, entry in git.entries(new_tree).items():
            if path in only_in_mode:
                sides[path] = [_version(path, entry.mode, entry.name, notes.modes) for notes in (old, new)]
    for name, _ in old.unsaved.items() ^ new.unsaved.items():
        if not name.endswith("/"):
            sides.setdefault(name, [None, None])
    changes = []
    for path, (was, now) in sorted(sides.items()):
        was = was or (_UNSAVED_BEFORE if old.omits(path) else None)
        now = now or (_UNSAVED_AFTER if new.omits(path) else None)
        if was != now:
            is_private = was is _UNSAVED_BEFORE or now is _UNSAVED_AFTER
            changes.append(FileChange(f"{workspace}/{path}", was, now, is_private))
    return changes


def _version(path: str, mode: int, name: str, modes: Mapping[str, int]) -> Version | None:
    if stat.S_ISDIR(mode):
        return Version(stat.S_IFDIR | (0o777 & ~UMASK))
    mode = modes.get(path, mode) if mode else 0
    return Version(mode | (stat.S_IWGRP & ~UMASK) if mode in _USUAL_MODES else mode, name) if mode else None
