"""The operations that list and import other agents' sessions."""

from typing import Literal

from moorage.core.values import SessionInfo, Value
from moorage.protocol.base import Command, Operation

OtherAgent = Literal["claude", "codex"]


class OtherSession(Value, frozen=True, kw_only=True):
    """`label` is the agent's display name. `sessionId` is the session's id in Moorage, once it `isImported`."""

    agent: OtherAgent
    label: str
    path: str
    title: str
    updated_at: float
    session_id: str
    is_imported: bool = False


class SkippedFile(Value, frozen=True, kw_only=True):
    path: str
    reason: str


class OtherSessions(Value, frozen=True, kw_only=True):
    sessions: tuple[OtherSession, ...]
    skipped: tuple[SkippedFile, ...] = ()


class OtherSessionList(Operation[OtherSessions], frozen=True, kw_only=True):
    """The sessions that Claude Code and Codex, or one of them, began in `cwd`, the latest first."""

    operation = "session.other.list"
    access = "local"
    cwd: str
    agent: OtherAgent | None = None
    environment: dict[str, str] | None = None


class Imported(Value, frozen=True, kw_only=True):
    """`warning` says what was left out, if anything was."""

    session: SessionInfo
    is_new: bool
    warning: str = ""


class OtherSessionImport(Command[Imported], frozen=True, kw_only=True):
    """Makes an idle session in `cwd` from another agent's file, unless that has been done. The file is not changed.

    A file that is damaged or too new gets the error `unreadable`.
    """

    operation = "session.other.import"
    access = "local"
    agent: OtherAgent
    path: str
    cwd: str
    environment: dict[str, str] | None = None
