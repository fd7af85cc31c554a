"""A project's own settings. Anyone may have written them, so each file acts only once its content is trusted."""

import contextlib
import hashlib
import os
from pathlib import Path

from msgspec import Struct

from moorage.config.hook_files import project_hooks
from moorage.config.loader import read_bytes
from moorage.core.errors import MoorageError

MAX_POINTER_BYTES = 4096


class ProjectFile(Struct, frozen=True):
    path: Path
    content: bytes

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


def project_folder(cwd: Path) -> Path:
    """The top of the repository that this folder is in, or else the folder itself."""
    return next((level for level in (cwd, *cwd.parents) if os.path.lexists(level / ".git")), cwd)


def main_checkout(folder: Path) -> Path:
    """The project that this is a git worktree of, or else the folder itself."""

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


def project_file(cwd: Path, user_config: Path) -> ProjectFile | None:
    path = _nearest(cwd, ".moorage/config.toml", user_config)
    return ProjectFile(path, read_bytes(path)) if path else None


def servers_file(cwd: Path) -> ProjectFile | None:
    """`.mcp.json`. One that cannot be read has no content."""
    if (path := _nearest(cwd, ".mcp.json")) is None:
        return None
    try:
        return ProjectFile(path, read_bytes(path))
    except MoorageError:
        return ProjectFile(path, b"")


def hook_files(cwd: Path) -> list[ProjectFile]:
    """The hooks that the project has for other agents. Those in the home folder are the user's own."""
    folder = project_folder(cwd)
    is_home = folder == Path(os.path.realpath(Path.home()))
    return [] if is_home else [ProjectFile(*found) for found in project_hooks(folder)]


def _nearest(cwd: Path, name: str, besides: Path | None = None) -> Path | None:
    """A worktree has the files of its project that git does not track."""
    top = project_folder(cwd)
    paths = (folder / name for folder in dict.fromkeys([cwd, top, main_checkout(top)]))
    return next((path for path in paths if os.path.isfile(path) and path != besides), None)  # noqa: PTH113 (it never raises)
