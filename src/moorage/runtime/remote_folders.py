"""Decides in which folders a remote caller with less than full access may start work."""

import os
from collections.abc import Callable
from pathlib import Path

from moorage.config.project import main_checkout, project_folder
from moorage.root import Root
from moorage.runtime.services import Services

# These cannot be workspaces, since a file written in one would later run outside the sandbox.
_SYSTEM = ("/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/var/spool")
_PROGRAMS = tuple(f"{top}/{name}" for top in ("/usr", "/usr/local", "/opt/homebrew") for name in ("bin", "lib", "sbin"))
_PERSONAL = ("~/bin", "~/Library")


async def folder_check(services: Services, served: str | None = None) -> Callable[[Path], str | None]:
    """Return a blocking function that says why such a caller may not use a resolved folder, or None if it may."""
    listed = (await services.config()).gateway.folders
    used = await services.index.folders() if listed is None else []

    def check(folder: Path) -> str | None:
        why = why_unsafe(folder, services.root, listed)
        if why or listed is not None or services.root.path / "worktrees" in folder.parents:
            return why
        if _is_used(folder, [*used, *services.projects.decided(), *filter(None, [served])]):
            return None
        return "is in no project that the owner has used or has listed in the `folders` of [gateway]"

    return check


def _is_used(folder: Path, used: list[str]) -> bool:
    """Whether the owner has used this folder's project. Using a parent of many projects opens none of them."""
    if str(folder) in used:
        return True
    project = project_folder(folder)
    if project != folder and real_path("~").is_relative_to(project):  # a repository of dotfiles
        return False
    tops = {project, main_checkout(project)}
    near = (path for path in map(Path, used) if "worktrees" in path.parts or any(map(path.is_relative_to, tops)))
    return any(main_checkout(project_folder(path)) in tops for path in near)


def why_unsafe(folder: Path, root: Root, allowed: tuple[str, ...] | None) -> str | None:
    home = real_path("~")
    if ".git" in str(folder).lower().split("/"):
        return "is git's own"
    if root.path / "worktrees" in folder.parent.parents:  # a worktree's record lies beside it, and names a command
        return None
    if allowed is not None and not any(folder.is_relative_to(real_path(top)) for top in allowed):
        return "is not among the `folders` of [gateway]"
    if home.is_relative_to(folder):
        return "holds the whole home folder"
    is_hidden = folder.is_relative_to(home) and folder.relative_to(home).parts[0].startswith(".")
    guarded = map(real_path, (*_SYSTEM, *_PROGRAMS, *_PERSONAL))
    is_guarded = any(folder.is_relative_to(place) or place.is_relative_to(folder) for place in guarded)
    if is_hidden or is_guarded or folder.is_relative_to(root.path):
        return "holds settings or programs"
    return None


def real_path(path: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111 (these never raise)
