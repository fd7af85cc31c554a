"""Git's own files in and around a workspace. A command may commit, but not change what git would run later."""

import contextlib
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

MAX_SCANNED_FOLDERS = 2000

_CONTROLS = ("config", "config.worktree", "hooks", "commondir", "gitdir", "modules")


def git_folders(workspace: Path) -> list[Path]:
    """What a commit here writes to: the repository's folder and, in a linked worktree, the shared one."""
    dot_git = next(
        (level / ".git" for level in (workspace, *workspace.parents) if os.path.lexists(level / ".git")), None
    )
    if dot_git is None or dot_git.is_symlink():
        return []
    if dot_git.is_dir():
        return [dot_git]
    with contextlib.suppress(OSError, ValueError):
        own = _pointed_at(dot_git)
        # A command could have written this pointer, so it counts only if the repository points back.
        if own.parent.name == "worktrees" and _pointed_at(own / "gitdir") == dot_git:
            return [own.parent.parent, own]
        if any(own.is_relative_to(level / ".git" / "modules") for level in dot_git.parent.parents):
            return [own]
    return []


def _pointed_at(file: Path) -> Path:
    if not file.is_file():
        raise FileNotFoundError(file)
    with file.open() as text:
        return Path(os.path.realpath(file.parent / text.read(4096).removeprefix("gitdir:").strip()))


def controls(folder: Path) -> Iterator[Path]:
    """The files of a git folder that name programs, or that point to other such files."""
    with contextlib.suppress(OSError):
        if not (folder / "commondir").exists():
            (folder / "hooks").mkdir(exist_ok=True)  # only what exists can be made read-only
    for owner in (folder, *folder.glob("worktrees/*")):
        yield from (path for name in _CONTROLS if (path := owner / name).exists())


def nested_repositories(workspace: Path) -> list[Path]:
    """The `.git` of repositories up to two folders down."""

    def folders(parent: Path) -> list[Path]:
        with contextlib.suppress(OSError), os.scandir(parent) as entries:
            return [
                Path(e) for e in entries if e.is_dir(follow_symlinks=False) and e.name not in (".git", "node_modules")
            ]
        return []

    below = (folder for child in folders(workspace) for folder in (child, *folders(child)))
    return [folder / ".git" for folder in islice(below, MAX_SCANNED_FOLDERS) if os.path.lexists(folder / ".git")]


def redirection(workspace: Path) -> Path | None:
    """A `commondir` there would make git read another config, and what does not exist cannot be made read-only."""
    return next((folder / "commondir" for folder in git_folders(workspace)), None)


def watched(workspace: Path) -> list[Path]:
    """What `git_folders` and `controls` rest on."""
    owners = [owner for folder in git_folders(workspace) for owner in (folder, *folder.glob("worktrees/*"))]
    pointers = [level / ".git" for level in (workspace, *workspace.parents)]
    return [*pointers, *(owner / name for owner in owners for name in (*_CONTROLS, "worktrees"))]
