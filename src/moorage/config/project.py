"""Finds a project's own settings files. Anyone may have written them, so each applies only once it is trusted."""

import contextlib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from moorage.checkouts import holds_repository
from moorage.config.loader import read_bytes
from moorage.core.text import clean

MAX_POINTER_BYTES = 4096


class ProjectFile(Struct, frozen=True):
    path: Path
    content: bytes

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


def project_folder(cwd: Path) -> Path:
    """Return the top of the repository that this folder is in, or else the folder itself."""
    return next((level for level in (cwd, *cwd.parents) if holds_repository(level)), cwd)


def main_checkout(folder: Path) -> Path:
    """Return the main checkout if this folder is a git worktree, or else the folder itself."""

    def pointed_at(file: Path) -> Path:
        if not file.is_file():
            raise FileNotFoundError(file)
        with file.open() as text:
            return Path(os.path.realpath(file.parent / text.read(MAX_POINTER_BYTES).removeprefix("gitdir:").strip()))

    with contextlib.suppress(OSError, ValueError):
        own = pointed_at(folder / ".git")
        # Anyone can write a pointer, so it counts only if the repository points back.
        if own.parts[-3:-1] == (".git", "worktrees") and pointed_at(own / "gitdir") == folder / ".git":
            return own.parents[2]
    return folder


def project_of(cwd: str) -> str:
    """Return the folder that names the project, which is the same for all of a repository's worktrees."""
    return clean(str(main_checkout(project_folder(Path(cwd)))))


def project_file(cwd: Path, user_config: Path) -> ProjectFile | None:
    path = nearest_file(cwd, ".moorage/config.toml", besides=user_config)
    return ProjectFile(path, read_bytes(path)) if path else None


def nearest_file(cwd: Path, name: str, besides: Path | None = None) -> Path | None:
    top = project_folder(cwd)
    path = first_file(dict.fromkeys([cwd, top, main_checkout(top)]), name, besides)
    return Path(path) if path else None


def first_file(folders: Iterable[Path], name: str, besides: Path | None = None) -> str | None:
    """Callers include the main checkout among the folders, since a worktree lacks the untracked files."""
    paths = (os.path.join(folder, name) for folder in folders)  # noqa: PTH118 (every turn looks, and this is faster)
    return next((path for path in paths if os.path.isfile(path) and Path(path) != besides), None)  # noqa: PTH113 (it never raises)
