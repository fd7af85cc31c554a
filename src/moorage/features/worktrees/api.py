"""The `[worktrees]` table, and the operations on git worktrees."""

from typing import Annotated, Literal, Protocol

from msgspec import Meta, Struct

from moorage.config.kinds import CommandLine, Seconds
from moorage.config.table import ConfigTable
from moorage.core.values import Open, Value
from moorage.protocol.base import Command, Id, Needs, Operation

WorktreeStatus = Open[Literal["empty", "unmerged", "conflicting", "merged", "broken"]]


class WorktreeSettings(Struct, frozen=True):
    copy: Annotated[
        tuple[str, ...], Meta(description='a list of patterns as in .gitignore, such as [".env", "certs/*.pem"]')
    ] = (".env", ".env.*")
    setup: CommandLine | None = None
    setup_timeout_seconds: Seconds = 1800


WORKTREES = ConfigTable("worktrees", WorktreeSettings, WorktreeSettings())


class Worktree(Value, frozen=True, kw_only=True):
    """`cwd` is the folder in the worktree that matches the folder from which it was made."""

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
    """`status` is empty, unmerged, conflicting, merged or broken (with a `reason`). `files` counts its changed files.

    `sessionId` and `title` are those of the latest session that worked there.
    """

    status: WorktreeStatus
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
    """`files` were changed in the repository. `leftOut` are ignored files and nested repositories."""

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
    """`trashed` counts the ignored files that only the worktree had, which are now in the trash."""

    worktree: Worktree
    kept_branch: bool
    trashed: int = 0


class WorktreeRemove(Command[WorktreeRemoved], frozen=True, kw_only=True):
    """Removes a worktree. With unmerged work it is refused, unless `keepBranch` commits that work to its branch."""

    operation = "worktree.remove"
    access = "owner"
    worktree_id: Id
    keep_branch: bool = False


class WorktreeService(Protocol):
    """What this feature offers to others."""

    async def create(self, cwd: str, name: str) -> Worktree:
        """Makes a worktree from the files in `cwd`, a real path. Given the same name again, it finishes that one."""

    async def remove(self, name: str, *, keep_branch: bool) -> WorktreeRemoved:
        """Removes a worktree, unless work would be lost or a session is working there."""

    async def set_up(self, session_id: str) -> str:
        """Runs the set-up command of the session's worktree if it is due, and returns what went wrong, if anything."""
