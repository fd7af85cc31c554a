"""The operations that make, configure, find, follow and remove sessions. A child agent is a session too."""

from typing import Annotated, Any

from msgspec import Meta, Raw

from moorage.core.agents import Agent
from moorage.core.values import Mode, SessionInfo, Value
from moorage.protocol import base
from moorage.protocol.snapshot import Snapshot

MAX_TITLE_CHARACTERS = 200


class SessionCreate(base.SettingsCommand[SessionInfo], frozen=True, kw_only=True):
    """Makes a session in the absolute folder `cwd`. `model` and `mode` default to the configuration's.

    `environment` is what its commands and model keys come from; left out, it is the host's own. With an
    `engine`, that outside agent takes the model's place, and `model` is passed on to it. `allow` and `deny` are rules
    for this session and its child agents.
    """

    operation = "session.create"
    access = "drive"
    cwd: str
    engine: str | None = None

    def needs(self) -> base.Needs:
        engine = () if self.engine is None else ("An outside agent has no sandbox, so it",)
        widenings = (*self.widenings(is_new=True), *engine)
        return base.Needs(cwd=self.cwd, mode=self.mode, creates_sessions=True, full_access_for=widenings)


class SessionConfigure(base.SettingsCommand[SessionInfo], frozen=True, kw_only=True):
    """Changes a session's settings. A mode holds at once, and open approvals are judged afresh.

    A model holds from the next request, and the rest from the next turn. `allow` and `deny` add to the session's
    rules and hold at once. `appendSystemPrompt` replaces the text that was given before. `addDirs` opens further
    folders. So does `editorDirs`, which also closes those that an earlier `editorDirs` named and it does not.
    """

    operation = "session.configure"
    access = "drive"
    session_id: base.Id

    def needs(self) -> base.Needs:
        return base.Needs(session_id=self.session_id, mode=self.mode, full_access_for=self.widenings())


class Preview(Value, frozen=True, kw_only=True):
    """`sandbox` names the one that commands would run in. With none, `noSandbox` says why."""

    model: str
    mode: Mode
    sandbox: str | None
    no_sandbox: str = ""


class SessionPreview(base.Operation[Preview], frozen=True, kw_only=True):
    """What `session.create` would make of this input, or its error. Nothing is stored."""

    operation = "session.preview"
    access = "read"
    cwd: str
    model: str | None = None
    mode: Mode | None = None
    engine: str | None = None
    environment: dict[str, str] | None = None


class Sessions(Value, frozen=True, kw_only=True):
    sessions: tuple[SessionInfo, ...]
    cursor: str | None = None


class SessionList(base.Operation[Sessions], frozen=True, kw_only=True):
    """Sessions, the latest first. Pass a result's `cursor` for the next page.

    `cwd` keeps those that work in that very folder, and `project` those anywhere in that folder's project, worktrees
    included. With `onlyArchived`, it lists the archive.
    """

    operation = "session.list"
    access = "read"
    is_subscribable = True
    cwd: str | None = None
    project: str | None = None
    only_archived: bool = False
    include_archived: bool = False
    include_snoozed: bool = False
    include_children: bool = False
    limit: Annotated[int, Meta(ge=1, le=base.MAX_PAGE_ROWS)] = 100
    cursor: str | None = None


class SessionFind(base.Operation[SessionInfo], frozen=True, kw_only=True):
    """A session's row, even if it is set aside. Here and everywhere, `sessionId` may be a unique prefix."""

    operation = "session.find"
    access = "read"
    session_id: base.Id


class SessionQuery(base.Operation[Snapshot], frozen=True, kw_only=True):
    """A session with its latest turn, its queue and its open interactions."""

    operation = "session.query"
    access = "read"
    session_id: base.Id


class SessionRename(base.EndingCommand[SessionInfo], frozen=True, kw_only=True):
    """Gives a session a title. It is put on one line."""

    operation = "session.rename"
    access = "drive"
    title: Annotated[str, Meta(max_length=MAX_TITLE_CHARACTERS)]


class SessionMarkRead(base.EndingCommand[base.Done], frozen=True, kw_only=True):
    """Notes that a person has seen how the session's work ended or, without `isRead`, makes it unread again."""

    operation = "session.markRead"
    access = "drive"
    is_read: bool = True


class SessionArchive(base.EndingCommand[base.Done], frozen=True, kw_only=True):
    """Hides an idle session from the list, or shows it again."""

    operation = "session.archive"
    access = "drive"
    archived: bool = True


class SessionSnooze(base.EndingCommand[base.Done], frozen=True, kw_only=True):
    """Hides a session from the list `until` a Unix time, or until a person writes to it or answers it."""

    operation = "session.snooze"
    access = "drive"
    until: Annotated[float, Meta(gt=0, lt=2**33)] | None


class SessionDelete(base.EndingCommand[base.Done], frozen=True, kw_only=True):
    """Erases a session that is idle or set aside, with its child agents."""

    operation = "session.delete"
    access = "drive"


class SessionRetry(base.SessionCommand[base.Done], frozen=True, kw_only=True):
    """Lets a session that was set aside go on."""

    operation = "session.retry"
    access = "drive"


class Fragment(Value, frozen=True, kw_only=True):
    """Part of the JSON text of an event that is too large for a page."""

    seq: int
    text: str
    last: bool


class TranscriptPage(Value, frozen=True, kw_only=True):
    through_seq: int
    events: tuple[Raw, ...] = ()
    fragment: Fragment | None = None
    cursor: str | None = None


class TranscriptQuery(base.Operation[TranscriptPage], frozen=True, kw_only=True):
    """One page of the events after `after`. The first page fixes `throughSeq`, and its `cursor` leads on."""

    operation = "session.transcript.query"
    access = "read"
    session_id: base.Id
    after: base.Seq = 0
    cursor: str | None = None


class SubscriptionOpened(Value, frozen=True, kw_only=True):
    subscription_id: str
    host_epoch: str
    next_sequence: int
    snapshot: Snapshot


class SubscriptionOpen(base.Operation[SubscriptionOpened], frozen=True, kw_only=True):
    """Sends every event after the log sequence `after` (by default, after the snapshot), and live text."""

    operation = "subscription.open"
    access = "read"
    session_id: base.Id
    after: base.Seq | None = None


class QuerySubscribed(Value, frozen=True, kw_only=True):
    subscription_id: str
    host_epoch: str
    next_sequence: int


class QuerySubscribe(base.Operation[QuerySubscribed], frozen=True, kw_only=True):
    """Sends the whole result of the operation `query` now and whenever it changes, at most four times a second.

    The frames are of the kind `subscription.result`. It serves `session.list`, `interaction.list`, and any other
    operation that says so.
    """

    operation = "query.subscribe"
    access = "read"
    query: base.Id
    input: dict[str, Any] | None = None


class SubscriptionClose(base.Operation[base.Done], frozen=True, kw_only=True):
    """Ends a subscription of this connection."""

    operation = "subscription.close"
    access = "read"
    subscription_id: base.Id


class AgentGraph(Value, frozen=True, kw_only=True):
    agents: tuple[Agent, ...]


class AgentGraphQuery(base.Operation[AgentGraph], frozen=True, kw_only=True):
    """Every agent below a session, each after its parent. `subscription.graph` frames carry the changes."""

    operation = "agent.graph.query"
    access = "read"
    session_id: base.Id
