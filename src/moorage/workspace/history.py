"""Copies of the commits that no remote has. A command that may commit can also destroy them.

Each copy is a git bundle. The file `refs` lists the repository's refs as they were when a copy was last due, and that
copy is named for the list. Nothing here writes to the repository.
"""

import hashlib
import os
import time
from pathlib import Path

from moorage.workspace.errors import Problem
from moorage.workspace.git import Git
from moorage.workspace.repository import git_folders

KEPT_COPIES = 5  # and as many that were set aside

_UNPUSHED = ("--all", "--not", "--remotes")
_DROPPED_EVERY_DAY = (b"refs/remotes/", b"refs/stash")


def save(git: Git, folder: Path, max_bytes: int) -> bool:
    """Copies the history of the repository that `git` runs in, if its refs have moved. True if it wrote a copy."""
    if not (git_dirs := git_folders(git.cwd)):
        return False
    repository, listing = git.within(git_dirs[-1]), folder / "refs"
    refs = repository.attempt("show-ref", "--head").stdout
    if not refs or (listing.exists() and listing.read_bytes() == refs):
        return False
    folder.mkdir(exist_ok=True)
    _set_aside_if_lost(git, folder)  # the turn that lost them may be another session's, and still open
    if 0 < (size := int(repository.text("rev-list", "--objects", "--disk-usage", *_UNPUSHED))) <= max_bytes:
        for unfinished in folder.glob("*.lock"):
            unfinished.unlink()
        repository.run("bundle", "create", "--quiet", _copy_of(refs, folder), *_UNPUSHED)
        _keep_latest(folder, "saved")
    listing.write_bytes(refs)
    if size > max_bytes:
        raise Problem(f"no remote has {size >> 20:,} MiB of it. Push that, or raise host.checkpoint_mib")
    return size > 0


def lost(git: Git, folder: Path) -> dict[Path, float]:
    """The copies of commits that the repository no longer has, and when each loss was noticed."""
    _set_aside_if_lost(git, folder)
    return {copy: copy.stat().st_mtime for copy in folder.glob("lost-*.bundle")}


def _set_aside_if_lost(git: Git, folder: Path) -> None:
    """The latest copy, if neither a ref nor the reflog still leads to its commits. Later copies do not push it out."""
    listing = folder / "refs"
    if not (listing.exists() and (copy := _copy_of(refs := listing.read_bytes(), folder)).exists()):
        return
    if git_dirs := git_folders(git.cwd):
        rows = (row.split() for row in refs.splitlines())
        tips = b"".join(tip + b"\n" for tip, name in rows if not name.startswith(_DROPPED_EVERY_DAY))
        gone = git.within(git_dirs[-1]).attempt("rev-list", "-1", "--stdin", "--not", "--all", "--reflog", given=tips)
        if not (gone.returncode or gone.stdout):
            return
    os.utime(copy, (now := time.time(), now))
    copy.rename(copy.with_name(copy.name.replace("saved", "lost")))
    listing.unlink()
    _keep_latest(folder, "lost")


def _copy_of(refs: bytes, folder: Path) -> Path:
    return folder / f"saved-{hashlib.sha256(refs).hexdigest()[:12]}.bundle"


def _keep_latest(folder: Path, kind: str) -> None:
    for old in sorted(folder.glob(f"{kind}-*.bundle"), key=os.path.getmtime)[:-KEPT_COPIES]:
        old.unlink()
