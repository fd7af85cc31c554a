"""Finds git's own files in and around a workspace. A command may commit, but not change what git would run later."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from moorage.checkouts import holds_repository

MAX_SCANNED_FOLDERS = 2000
MAX_HEAD_CHARACTERS = 300
MAX_OPEN_NESTED = 16  # each costs every command a few mounts

_UNSCANNED = (".git", "node_modules")
_CONTROLS = ("config", "config.worktree", "hooks", "gitdir", "modules")


def checkout_root(folder: Path) -> Path | None:
    """Return the nearest folder at or above this one that holds a repository."""
    return next((level for level in (folder, *folder.parents) if holds_repository(level)), None)


def git_folders(workspace: Path) -> list[Path]:
    """Return the folders that a commit here writes to: the git folder and, in a linked worktree, the shared one."""
    if (top := checkout_root(workspace)) is None or (dot_git := top / ".git").is_symlink():
        return []
    if dot_git.is_dir():
        return [dot_git]
    with contextlib.suppress(OSError, ValueError):
        own = _pointed_at(dot_git)
        # A command could have written this pointer, so it counts only if a real repository points back.
        is_linked = own.parent.name == "worktrees" and (own.parent.parent / "HEAD").is_file()
        if is_linked and _pointed_at(own / "gitdir") == dot_git:
            return [own.parent.parent, own]
        is_module = any(own.is_relative_to(level / ".git" / "modules") for level in dot_git.parent.parents)
        if is_module and (own / "HEAD").is_file() and (own / "config").is_file():
            return [own]
    return []


def current_branch(workspace: Path) -> str | None:
    """Read it without running git, so that it is cheap enough for every row of a list."""
    with contextlib.suppress(OSError, IndexError):
        if (head := git_folders(workspace)[-1] / "HEAD").is_file() and not head.is_symlink():
            with head.open(errors="replace") as text:
                start, _, name = text.readline(MAX_HEAD_CHARACTERS).strip().partition("refs/heads/")
            return name if start == "ref: " and name != ".invalid" else None  # that name stands in for a reftable
    return None


def open_git_folders(workspaces: Sequence[Path], nested: Sequence[Path]) -> list[Path]:
    """Return the git folders that commands may write to. A nested repository adds none that lies elsewhere."""
    own = [folder for workspace in workspaces for folder in git_folders(workspace)]
    below = [folder for dot_git in nested[:MAX_OPEN_NESTED] for folder in git_folders(dot_git.parent)]
    return list(dict.fromkeys([*own, *(f for f in below if any(map(f.is_relative_to, [*workspaces, *own])))]))


def _pointed_at(file: Path) -> Path:
    if not file.is_file():
        raise FileNotFoundError(file)
    with file.open() as text:
        return Path(os.path.realpath(file.parent / text.read(4096).removeprefix("gitdir:").strip()))


def controls(folder: Path) -> Iterator[Path]:
    """Yield the files of a git folder that name programs, or that point to other such files."""
    with contextlib.suppress(OSError):  # only what exists can be made read-only
        if not _is_linked(folder):
            (folder / "hooks").mkdir(exist_ok=True)
            if b"worktreeconfig" in (folder / "config").read_bytes().lower():
                for owner in _with_worktrees(folder):
                    with contextlib.suppress(FileExistsError):
                        (owner / "config.worktree").touch(exist_ok=False)
    for owner in _with_worktrees(folder):
        yield from (path for name in _controls_of(owner) if (path := owner / name).exists())


def _with_worktrees(folder: Path) -> list[Path]:
    return [folder, *folder.glob("worktrees/*")]


def _is_linked(folder: Path) -> bool:
    return folder.parent.name == "worktrees" and (folder / "gitdir").is_file()


def _controls_of(folder: Path) -> tuple[str, ...]:
    """Only a linked worktree has a real `commondir`. Elsewhere it is the sandbox's temporary placeholder."""
    return (*_CONTROLS, "commondir") if _is_linked(folder) else _CONTROLS


def nested_repositories(workspace: Path) -> list[Path]:
    """Return the `.git` paths of repositories up to two folders down."""

    children = _subfolders(str(workspace))
    # Where a folder's link count is two more than its subfolders, one with a count of two need not be listed.
    top = _links_and_device(str(workspace))
    leaf = (2, top[1]) if top and top[0] == 2 + len(children) else False

    def with_subfolders(child: os.DirEntry[str]) -> list[os.DirEntry[str]]:
        return [child] if _links_and_device(child.path) == leaf else [child, *_scanned(_subfolders(child.path))]

    below = (folder.path for child in _scanned(children) for folder in with_subfolders(child))
    return [Path(folder, ".git") for folder in islice(below, MAX_SCANNED_FOLDERS) if os.path.lexists(f"{folder}/.git")]


def _subfolders(parent: str) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(parent) as entries:
        return [entry for entry in entries if entry.is_dir(follow_symlinks=False)]
    return []


def _scanned(folders: list[os.DirEntry[str]]) -> list[os.DirEntry[str]]:
    return [folder for folder in folders if folder.name not in _UNSCANNED]


def _links_and_device(folder: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        info = os.lstat(folder)
        return info.st_nlink, info.st_dev
    return None


def configured_folders(workspaces: Sequence[Path], nested: Sequence[Path]) -> list[Path]:
    """Return the writable git folders that have their own config, which a linked worktree's does not."""
    return [folder for folder in open_git_folders(workspaces, nested) if not _is_linked(folder)]


def watched(workspaces: Sequence[Path], nested: Sequence[Path]) -> list[Path]:
    """Return the paths that the results of `git_folders` and `controls` depend on."""
    owners = [owner for folder in open_git_folders(workspaces, nested) for owner in _with_worktrees(folder)]
    pointers = [level / ".git" for workspace in workspaces for level in (workspace, *workspace.parents)]
    return [*pointers, *(owner / name for owner in owners for name in (*_controls_of(owner), "worktrees"))]
