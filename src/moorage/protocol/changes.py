"""The operations on what a session may do and has done: its mode, its project's trust, and its file changes."""

from moorage.core.values import Effort, Mode, SessionInfo, Value
from moorage.protocol.base import Command, Done, Id, Operation


class SessionConfigure(Command[SessionInfo], frozen=True, kw_only=True):
    """Changes a session's settings. A mode holds at once, and open approvals are judged afresh.

    A model holds from the next request, and the rest from the next turn.
    """

    operation = "session.configure"
    access = "drive"
    session_id: Id
    mode: Mode | None = None
    model: str | None = None
    effort: Effort | None = None
    tools: tuple[str, ...] | None = None
    add_dirs: tuple[str, ...] = ()
    environment: dict[str, str] | None = None


class ProjectInfo(Value, frozen=True, kw_only=True):
    """`allow` holds the rules from "always" answers. `path` is null if the project has no configuration."""

    folder: str
    allow: tuple[str, ...]
    path: str | None = None
    content: str = ""
    digest: str | None = None
    is_trusted: bool = False


class ProjectQuery(Operation[ProjectInfo], frozen=True, kw_only=True):
    """The project that a folder is in, with its own configuration, which may hold keys or link to any file."""

    operation = "project.query"
    access = "owner"
    cwd: str


class ProjectTrust(Command[Done], frozen=True, kw_only=True):
    """Trusts the configuration with this `digest`. With none, revokes the trust and the "always" answers."""

    operation = "project.trust"
    access = "owner"
    cwd: str
    digest: str | None = None


class TurnChanges(Value, frozen=True, kw_only=True):
    """`number` counts the session's turns from 1. `patch` is null if a checkpoint failed or has been dropped."""

    turn_id: str
    number: int
    files: tuple[str, ...] = ()
    patch: str | None = None


class Changes(Value, frozen=True, kw_only=True):
    turns: tuple[TurnChanges, ...]


class SessionDiff(Operation[Changes], frozen=True, kw_only=True):
    """The file changes of each turn that made any and has not been undone, for the latest 100."""

    operation = "session.diff"
    access = "read"
    session_id: Id


class Reverted(Value, frozen=True, kw_only=True):
    """`kept` are files that were left alone, since they have changed again or were not in the checkpoint.

    `unsaved` are files that the turn changed and no checkpoint holds: ignored or huge ones. A folder ends in a slash.
    """

    turn_id: str
    restored: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    unsaved: tuple[str, ...] = ()
    has_checkpoint: bool = True


class SessionUndo(Command[Reverted], frozen=True, kw_only=True):
    """Takes back an idle session's last turn: its file changes, and its place in the conversation."""

    operation = "session.undo"
    access = "drive"
    session_id: Id


class SessionRedo(Command[Reverted], frozen=True, kw_only=True):
    """Puts back the turn that was last undone, unless another has run since."""

    operation = "session.redo"
    access = "drive"
    session_id: Id
