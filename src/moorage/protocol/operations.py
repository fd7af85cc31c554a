"""The operations on the host, and on sessions and their turns."""

from typing import Annotated, Any

from msgspec import Meta, Raw

from moorage.core.snapshot import Snapshot
from moorage.core.values import Answer, Effort, Interaction, Limits, Message, Mode, SessionInfo, TurnInfo, Value
from moorage.protocol.base import MAX_PAGE_ROWS, Command, Done, Id, Operation, Seq

MAX_PROMPT_CHARACTERS = 16_000_000
MAX_IMAGES = 20

Prompt = Annotated[str, Meta(max_length=MAX_PROMPT_CHARACTERS)]
Images = Annotated[tuple[bytes, ...], Meta(max_length=MAX_IMAGES)]


class HostInfo(Value, frozen=True, kw_only=True):
    """`state` is ready or draining. `reason` says why it drains. Unless it `isStopping`, it waits for the disk."""

    pid: int
    host_epoch: str
    state: str
    root_id: str = ""
    root: str = ""
    version: str = "0"
    started_at: float = 0
    keeper_pid: int | None = None
    connections: int = 0
    running_sessions: int = 0
    is_stopping: bool = False
    reason: str | None = None


class HostStatus(Operation[HostInfo], frozen=True):
    """Describes the host."""

    operation = "host.status"
    access = "read"


class HostStop(Operation[HostInfo], frozen=True, kw_only=True):
    """Drains the host, which then exits. Commands go on, and open turns resume in the next host.

    With `restart`, the keeper starts that host if nobody else does. With `endWork`, every turn is stopped
    first, and the keeper exits too.
    """

    operation = "host.stop"
    access = "owner"
    restart: bool = False
    end_work: bool = False


class Backup(Value, frozen=True, kw_only=True):
    path: str
    size: int


class HostBackup(Operation[Backup], frozen=True, kw_only=True):
    """Writes a consistent copy of the log to a new file: the absolute `path`, or one in the root's `backups`."""

    operation = "host.backup"
    access = "local"
    path: str | None = None


class Finding(Value, frozen=True, kw_only=True):
    subject: str
    ok: bool
    detail: str
    fix: str = ""


class Findings(Value, frozen=True, kw_only=True):
    findings: tuple[Finding, ...]


class HostCheck(Operation[Findings], frozen=True, kw_only=True):
    """Checks the root, the database and the connection to the configured model."""

    operation = "host.check"
    access = "owner"
    environment: dict[str, str] | None = None


class SchemaQuery(Operation[dict[str, Any]], frozen=True):
    """The JSON Schema of the whole protocol."""

    operation = "schema"
    access = "read"


class SessionCreate(Command[SessionInfo], frozen=True, kw_only=True):
    """Makes a session in the absolute folder `cwd`. `model` and `mode` default to the configuration's.

    `environment` is what its commands and model keys come from; left out, it is the host's own. With an
    `engine`, that outside agent takes the model's place, and `model` is passed on to it.
    """

    operation = "session.create"
    access = "drive"
    cwd: str
    model: str | None = None
    mode: Mode | None = None
    effort: Effort | None = None
    engine: str | None = None
    tools: tuple[str, ...] | None = None
    add_dirs: tuple[str, ...] = ()
    environment: dict[str, str] | None = None


class Preview(Value, frozen=True, kw_only=True):
    """`sandbox` names the one that commands would run in. With none, `noSandbox` says why."""

    model: str
    mode: Mode
    sandbox: str | None
    no_sandbox: str = ""


class SessionPreview(Operation[Preview], frozen=True, kw_only=True):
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


class SessionList(Operation[Sessions], frozen=True, kw_only=True):
    """Sessions, the latest first. Pass a result's `cursor` for the next page."""

    operation = "session.list"
    access = "read"
    cwd: str | None = None
    include_archived: bool = False
    include_snoozed: bool = False
    include_children: bool = False
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_ROWS)] = 100
    cursor: str | None = None


class SessionFind(Operation[SessionInfo], frozen=True, kw_only=True):
    """A session's row, even if it is set aside. Here and everywhere, `sessionId` may be a unique prefix."""

    operation = "session.find"
    access = "read"
    session_id: Id


class SessionQuery(Operation[Snapshot], frozen=True, kw_only=True):
    """A session with its latest turn, its queue and its open interactions."""

    operation = "session.query"
    access = "read"
    session_id: Id


class SessionArchive(Command[Done], frozen=True, kw_only=True):
    """Hides an idle session from the list, or shows it again."""

    operation = "session.archive"
    access = "drive"
    session_id: Id
    archived: bool = True


class SessionSnooze(Command[Done], frozen=True, kw_only=True):
    """Hides a session from the list `until` a Unix time, or until a person writes to it or answers it."""

    operation = "session.snooze"
    access = "drive"
    session_id: Id
    until: Annotated[float, Meta(gt=0, lt=2**33)] | None


class SessionDelete(Command[Done], frozen=True, kw_only=True):
    """Erases a session that is idle or set aside, with its child agents."""

    operation = "session.delete"
    access = "drive"
    session_id: Id


class SessionRetry(Command[Done], frozen=True, kw_only=True):
    """Lets a session that was set aside go on."""

    operation = "session.retry"
    access = "drive"
    session_id: Id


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


class TranscriptQuery(Operation[TranscriptPage], frozen=True, kw_only=True):
    """One page of the events after `after`. The first page fixes `throughSeq`, and its `cursor` leads on."""

    operation = "session.transcript.query"
    access = "read"
    session_id: Id
    after: Seq = 0
    cursor: str | None = None


class TurnAccepted(Value, frozen=True, kw_only=True):
    """Follow the session from `after` to see the whole turn."""

    session_id: str
    turn_id: str
    after: int


class TurnStart(Command[TurnAccepted], frozen=True, kw_only=True):
    """Starts a turn on an idle session. Its id is the `commandId`.

    `model`, `mode`, `tools`, `addDirs` and `environment` change the session from this turn on.
    """

    operation = "turn.start"
    access = "drive"
    session_id: Id
    text: Prompt
    images: Images = ()
    limits: Limits = Limits()
    model: str | None = None
    mode: Mode | None = None
    tools: tuple[str, ...] | None = None
    add_dirs: tuple[str, ...] = ()
    environment: dict[str, str] | None = None


class SessionCompact(Command[TurnAccepted], frozen=True, kw_only=True):
    """Replaces an idle session's history with a summary, in a turn of its own."""

    operation = "session.compact"
    access = "drive"
    session_id: Id


class TurnQuery(Operation[TurnInfo], frozen=True, kw_only=True):
    """A turn, by default the latest. With `wait`, answers once it has ended or needs a person."""

    operation = "turn.query"
    access = "read"
    session_id: Id
    turn_id: Id | None = None
    wait: bool = False


class Stopping(Value, frozen=True, kw_only=True):
    """`turnId` is the turn that is now ending, if any is. Other work is a goal, child agents or background commands."""

    turn_id: str | None
    withdrawn: tuple[Message, ...]
    had_other_work: bool = False


class TurnStop(Command[Stopping], frozen=True, kw_only=True):
    """Stops a turn, by default the open one. Queued messages still run, unless `withdrawQueued` is set.

    The goal pauses, and child agents stop. With `withdrawQueued`, so do background commands.
    """

    operation = "turn.stop"
    access = "drive"
    session_id: Id
    turn_id: Id | None = None
    withdraw_queued: bool = False


class MessageAccepted(Value, frozen=True, kw_only=True):
    session_id: str
    message_id: str


class MessageSend(Command[MessageAccepted], frozen=True, kw_only=True):
    """Queues a follow-up, which runs as its own turn, or a steer, which the model gets at its next step.

    The message's id is the `commandId`. On an idle session, either starts a turn.
    """

    operation = "message.send"
    access = "drive"
    session_id: Id
    text: Prompt
    images: Images = ()
    steer: bool = False


class MessageWithdraw(Command[Done], frozen=True, kw_only=True):
    """Takes back a message that the model has not been given."""

    operation = "message.withdraw"
    access = "drive"
    session_id: Id
    message_id: Id


class Interactions(Value, frozen=True, kw_only=True):
    interactions: tuple[Interaction, ...]


class InteractionList(Operation[Interactions], frozen=True, kw_only=True):
    """The open interactions of one session and its child agents, or of all, the oldest first."""

    operation = "interaction.list"
    access = "read"
    session_id: Id | None = None


class InteractionAnswer(Command[Done], frozen=True, kw_only=True):
    """Settles an interaction. The first answer wins; a later one gets `already_answered`."""

    operation = "interaction.answer"
    access = "drive"
    interaction_id: Id
    answer: Answer


class SubscriptionOpened(Value, frozen=True, kw_only=True):
    subscription_id: str
    host_epoch: str
    next_sequence: int
    snapshot: Snapshot


class SubscriptionOpen(Operation[SubscriptionOpened], frozen=True, kw_only=True):
    """Sends every event after the log sequence `after` (by default, after the snapshot), and live text."""

    operation = "subscription.open"
    access = "read"
    session_id: Id
    after: Seq | None = None


class SubscriptionClose(Operation[Done], frozen=True, kw_only=True):
    """Ends a subscription of this connection."""

    operation = "subscription.close"
    access = "read"
    subscription_id: Id
