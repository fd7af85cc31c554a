"""The operations on what a session may do: its settings, and the trust in its project."""

from moorage.core.values import SessionInfo, Value
from moorage.protocol.base import Command, Done, Id, Needs, Operation, SettingsCommand


class SessionConfigure(SettingsCommand[SessionInfo], frozen=True, kw_only=True):
    """Changes a session's settings. A mode holds at once, and open approvals are judged afresh.

    A model holds from the next request, and the rest from the next turn. `allow` and `deny` add to the session's
    rules and hold at once. `appendSystemPrompt` replaces the text that was given before.
    """

    operation = "session.configure"
    access = "drive"
    session_id: Id

    def needs(self) -> Needs:
        return Needs(session_id=self.session_id, mode=self.mode, full_access_for=self.widenings())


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
