"""The folders in which another device or machine may start work, when it has less than full access."""

import os
from pathlib import Path

from moorage.root import Root

# A workspace is writable. What is written in these would later run outside the sandbox.
_SYSTEM = ("/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/var/spool")
_PROGRAMS = tuple(f"{top}/{name}" for top in ("/usr", "/usr/local", "/opt/homebrew") for name in ("bin", "lib", "sbin"))
_PERSONAL = ("~/bin", "~/Library")


def why_unfit(folder: Path, root: Root, allowed: tuple[str, ...] | None) -> str | None:
    home = _real("~")
    if ".git" in str(folder).lower().split("/"):
        return "is git's own"
    if root.path / "worktrees" in folder.parent.parents:  # a worktree's record lies beside it, and names a command
        return None
    if allowed is not None and not any(folder.is_relative_to(_real(top)) for top in allowed):
        return "is not among the `folders` of [gateway]"
    if home.is_relative_to(folder):
        return "holds the whole home folder"
    is_hidden = folder.is_relative_to(home) and folder.relative_to(home).parts[0].startswith(".")
    guarded = map(_real, (*_SYSTEM, *_PROGRAMS, *_PERSONAL))
    is_guarded = any(folder.is_relative_to(place) or place.is_relative_to(folder) for place in guarded)
    if is_hidden or is_guarded or folder.is_relative_to(root.path):
        return "holds settings or programs"
    return None


def _real(path: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111 (these never raise)
