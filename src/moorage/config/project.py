"""A project's own settings. Anyone may have written them, so each file acts only once its content is trusted."""

import contextlib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from moorage.config.loader import read_bytes
from moorage.config.other_agents import HOOK_FILES, hooks_in, read_hooks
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
    path = _nearest(cwd, ".moorage/config.toml", besides=user_config)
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
    """The project's files with hooks for other agents. Those in the home folder are the user's own.

    The content of each is its hooks alone, since those agents often rewrite the rest.
    """
    top = project_folder(cwd)
    if top == Path(os.path.realpath(Path.home())):
        return []
    checkouts = dict.fromkeys([top, main_checkout(top)])
    names = (f"{agent}/{name}" for agent, names in HOOK_FILES.items() for name in names)
    paths = filter(None, (_first_file(checkouts, name) for name in names))
    return [ProjectFile(Path(path), hooks) for path in paths if (hooks := read_hooks(path))]


def hooks_by_file(cwd: Path, files: Iterable[ProjectFile]) -> dict[str, str]:
    """The hooks in these files of the project, as `read_hooks` gives them, by each file's path from its top."""
    found, top = {}, project_folder(cwd)
    for file in files:
        if file.path.name == ".mcp.json":
            continue
        is_ours = file.path.parent.name == ".moorage"
        if hooks := hooks_in(file.content, is_toml=True) if is_ours else file.content:
            checkout = top if file.path.is_relative_to(top) else main_checkout(top)
            found[str(file.path.relative_to(checkout))] = hooks.decode()
    return found


def _nearest(cwd: Path, name: str, besides: Path | None = None) -> Path | None:
    top = project_folder(cwd)
    path = _first_file(dict.fromkeys([cwd, top, main_checkout(top)]), name, besides)
    return Path(path) if path else None


def _first_file(folders: Iterable[Path], name: str, besides: Path | None = None) -> str | None:
    """The main checkout is always among the folders, since a worktree lacks the files that git does not track."""
    paths = (os.path.join(folder, name) for folder in folders)  # noqa: PTH118 (every turn looks, and this is faster)
    return next((path for path in paths if os.path.isfile(path) and Path(path) != besides), None)  # noqa: PTH113 (it never raises)
