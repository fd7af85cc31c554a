"""The host's record of a worktree. It is stored beside the worktree, where no sandboxed command can write."""

from pathlib import Path
from typing import Literal

from msgspec import Struct


class WorktreeRecord(Struct, frozen=True, kw_only=True):
    """`repository` is the checkout that it was made from, and `shared` that one's common git folder.

    `copied` has a digest of each file that was copied in. `applied` is the tree that was last applied. `setup` is a
    command that has yet to finish, and `setup_by` the session that has taken it on.
    """

    id: str
    path: str
    cwd: str
    branch: str
    repository: str
    shared: str
    base: str
    created_at: float
    stage: Literal["making", "ready", "removing"] = "making"
    copied: dict[str, str] = {}
    submodules: dict[str, str] = {}  # the commit of each one that was checked out
    large: dict[str, str] = {}  # the digest of each Git LFS file that was filled in
    left_out: str = ""  # names the uncommitted files that it began without
    applied: str | None = None
    setup: str | None = None
    setup_by: str | None = None

    def git_folder(self) -> Path | None:
        """Find it through the repository, since a command could rewrite the pointer in the worktree."""
        for pointer in filter(Path.is_file, Path(self.shared).glob("worktrees/*/gitdir")):
            target = pointer.read_text(errors="surrogateescape").strip()
            if (pointer.parent / target).resolve() == Path(self.path, ".git"):
                return pointer.parent
        return None
