"""The operations on git worktrees."""

from moorage.core.values import Value
from moorage.protocol.base import (
    Command,
    Id,
    Needs,
    Operation,
)


class Worktree(Value, frozen=True, kw_only=True):
    """`cwd` is the folder in it that stands for the one that it was made from."""

    id: str
    path: str
    cwd: str
    branch: str
    repository: str


class WorktreeCreate(Command[Worktree], frozen=True, kw_only=True):
    """Makes a worktree of the repository that `cwd` is in, for a session to work in."""

    operation = "worktree.create"
    access = "drive"
    cwd: str

    def needs(self) -> Needs:
        return Needs(cwd=self.cwd)


class WorktreeInfo(Worktree, frozen=True, kw_only=True):
    """`status` is empty, unmerged, conflicting, merged or broken (with a `reason`). `files` have changed in it.

    The session is the latest that has worked there.
    """

    status: str
    files: int = 0
    reason: str = ""
    session_id: str | None = None
    title: str = ""


class WorktreeListing(Value, frozen=True, kw_only=True):
    worktrees: tuple[WorktreeInfo, ...]


class WorktreeList(Operation[WorktreeListing], frozen=True, kw_only=True):
    """The worktrees that this root has made, the latest first."""

    operation = "worktree.list"
    access = "read"


class WorktreeApplied(Value, frozen=True, kw_only=True):
    """`files` were changed in the repository. `leftOut` are edited copies and nested repositories."""

    worktree: Worktree
    files: tuple[str, ...]
    left_out: tuple[str, ...]


class WorktreeApply(Command[WorktreeApplied], frozen=True, kw_only=True):
    """Merges a worktree's work into its repository's files, uncommitted. On a conflict, nothing is changed.

    `worktreeId` may be a unique prefix, or a session that works there.
    """

    operation = "worktree.apply"
    access = "owner"
    worktree_id: Id


class WorktreeRemoved(Value, frozen=True, kw_only=True):
    worktree: Worktree
    kept_branch: bool


class WorktreeRemove(Command[WorktreeRemoved], frozen=True, kw_only=True):
    """Removes a worktree. With unmerged work it is refused, unless `keepBranch` commits that work to its branch."""

    operation = "worktree.remove"
    access = "owner"
    worktree_id: Id
    keep_branch: bool = False
