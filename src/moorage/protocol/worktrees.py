"""The operations on git worktrees."""

from moorage.core.values import Value
from moorage.protocol.base import Command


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
