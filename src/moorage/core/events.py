"""Everything that can happen in a session. The log is a gapless sequence of these."""

from typing import Annotated, Any, get_args

from msgspec import Meta, Struct

from moorage.core.agents import AgentAssigned, AgentChanged
from moorage.core.engines import EngineAttached
from moorage.core.host_commands import ErrandFinished, ErrandStarted
from moorage.core.jobs import JobChanged
from moorage.core.leases import LeaseChanged
from moorage.core.links import CardSettled, DelegationChanged
from moorage.core.values import (
    Answer,
    BaseEvent,
    Failure,
    FeatureEvent,
    Image,
    Interaction,
    Limits,
    Message,
    Outcome,
    Quirks,
    Seen,
    Settings,
    ToolCall,
    ToolSpec,
    Usage,
)


class SessionCreated(BaseEvent, frozen=True, kw_only=True, tag="session.created"):
    """The first event of every session. A child agent's has its `parentId`, and its name as `title`."""

    cwd: str
    settings: Settings
    parent_id: str | None = None
    title: str = ""


class SessionConfigured(BaseEvent, frozen=True, kw_only=True, tag="session.configured"):
    """The model, mode, tools or folders changed. `cwd` is set if the workspace moved, as an import may do."""

    settings: Settings
    cwd: str | None = None


class SessionArchived(BaseEvent, frozen=True, kw_only=True, tag="session.archived"):
    """The session left the list, or came back to it."""

    archived: bool


class SessionSnoozed(BaseEvent, frozen=True, kw_only=True, tag="session.snoozed"):
    """The session left the list until this Unix time or, with none, came back."""

    until: float | None


class ContextSet(BaseEvent, frozen=True, kw_only=True, tag="context.set"):
    """The system prompt and tools from here on. The prompt's parts have `partLengths`, and a blank line between them.

    They open every request unless `isAppended`. Then a notice tells the model what changed, until the next compaction.
    """

    system: str
    tools: tuple[ToolSpec, ...]
    part_lengths: tuple[int, ...] = ()
    is_appended: bool = False


class MessageQueued(BaseEvent, frozen=True, kw_only=True, tag="message.queued"):
    """A follow-up or a steer entered the inbox."""

    message: Message


class MessageWithdrawn(BaseEvent, frozen=True, kw_only=True, tag="message.withdrawn"):
    """A message left the inbox unread."""

    message_id: str


class TurnStarted(BaseEvent, frozen=True, kw_only=True, tag="turn.started"):
    """A turn began. Its first message follows in the same commit, unless its `kind` is compact.

    One of the kind continuation was opened by news from the host, and stays within the last prompt's limits.
    """

    turn_id: str
    limits: Limits
    kind: str = "message"


class UserMessage(BaseEvent, frozen=True, kw_only=True, tag="user.message"):
    """A message left the inbox and joined the conversation. Only with the `origin` user did a person write it."""

    turn_id: str
    message_id: str
    text: str
    images: tuple[Image, ...] = ()
    origin: str = "user"


class HostNotice(BaseEvent, frozen=True, kw_only=True, tag="host.notice"):
    """The host told the model something. `topic` is date, repetition, tasks, memory or the like."""

    turn_id: str
    topic: str
    text: str


class HostWarning(BaseEvent, frozen=True, kw_only=True, tag="host.warning"):
    """The host told the user something, once for each `topic`. The model does not see it."""

    topic: str
    text: str


class HistoryCompacted(BaseEvent, frozen=True, kw_only=True, tag="history.compacted"):
    """Later requests are shorter. The log itself is unchanged.

    The `method` hide drops the tool output up to `throughSeq`. With summary or trim, `text` stands for all up to
    there; `notes` and `said` are the parts of it that the next compaction carries on. Results after that point
    are cut to `clipTo` characters. The sizes are estimates of the history, in tokens.
    """

    turn_id: str
    method: str
    through_seq: int
    text: str = ""
    notes: str = ""
    said: tuple[str, ...] = ()
    clip_to: int | None = None
    size_before: int = 0
    size_after: int = 0


class ModelRequested(BaseEvent, frozen=True, kw_only=True, tag="model.requested"):
    """A request is about to be sent. `sha256` and `size` describe its bytes.

    `kind` is main or history_compact. A feature names its own kind for a request that it makes between turns.
    """

    turn_id: str
    request_id: str
    model: str
    provider: str
    kind: str
    sha256: str
    size: int


class ModelFinished(BaseEvent, frozen=True, kw_only=True, tag="model.finished"):
    """A request ended as ok, failed, aborted (by a stop) or interrupted (by the host's end).

    The text that it streamed is kept only if it has a message. `retryAt` says when a failed one is tried again,
    and `fallback` with which other model. `cost` is in US dollars, and null if it is unknown. `quirks` hold for
    this model from now on.
    """

    turn_id: str
    request_id: str
    status: str
    usage: Usage | None = None
    error: Failure | None = None
    retry_at: float | None = None
    fallback: str | None = None
    cost: float | None = None
    quirks: Quirks | None = None


class AssistantMessage(BaseEvent, frozen=True, kw_only=True, tag="assistant.message"):
    """The model's whole reply. `finish` is stop, length or filtered, or stopped for as much as came before a stop.

    `replay` goes back to this model alone. `refusal` is the provider's explanation of a filtered reply.
    """

    turn_id: str
    request_id: str
    model: str
    text: str
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    finish: str = "stop"
    refusal: str = ""
    replay: str | None = None


class AnswerChecked(BaseEvent, frozen=True, kw_only=True, tag="answer.checked"):
    """The last reply was checked against the turn's `outputSchema`. With no `faults`, `answer` is its JSON text."""

    turn_id: str
    answer: str = ""
    faults: tuple[str, ...] = ()


class ToolDispatched(BaseEvent, frozen=True, kw_only=True, tag="tool.dispatched"):
    """A call is about to run. `intent` is what its tool needs in order to settle it after a crash."""

    turn_id: str
    call_id: str
    name: str
    title: str
    intent: dict[str, Any]


class ToolFinished(BaseEvent, frozen=True, kw_only=True, tag="tool.finished"):
    """The one result of a call: ok, error, denied, cancelled or unknown. The model is not sent `diff`.

    `loaded` names the group of tools that the call brought in. `seen` is what it let the model know of a file, and
    `alsoSeen` of any others.
    """

    turn_id: str
    call_id: str
    name: str
    status: str
    text: str
    images: tuple[Image, ...] = ()
    diff: str = ""
    loaded: str | None = None
    seen: Seen | None = None
    also_seen: tuple[Seen, ...] = ()


class ShellMoved(BaseEvent, frozen=True, kw_only=True, tag="shell.moved"):
    """The model's commands start in this `folder` from now on or, with none, in the workspace."""

    folder: str | None


class InteractionOpened(BaseEvent, frozen=True, kw_only=True, tag="interaction.opened"):
    """The session needs a person."""

    interaction: Interaction


class InteractionClosed(BaseEvent, frozen=True, kw_only=True, tag="interaction.closed"):
    """An interaction was answered or, with no answer, cancelled."""

    interaction_id: str
    answer: Answer | None


class CheckpointTaken(BaseEvent, frozen=True, kw_only=True, tag="checkpoint.taken"):
    """Recording a turn's file changes began or ended: `when` is before or after. With no `tree`, it failed."""

    turn_id: str
    when: str
    tree: Annotated[str, Meta(pattern="^[0-9a-f]{40}$")] | None


class TurnUndone(BaseEvent, frozen=True, kw_only=True, tag="turn.undone"):
    """A turn's changes and conversation were taken back or, with `isRedo`, put back."""

    turn_id: str
    is_redo: bool = False


class TurnStopping(BaseEvent, frozen=True, kw_only=True, tag="turn.stopping"):
    """The turn must end, as soon as its open calls are settled."""

    turn_id: str
    outcome: Outcome
    error: Failure | None = None


class WorkStopped(BaseEvent, frozen=True, kw_only=True, tag="work.stopped"):
    """All work between turns is to stop, that of child agents included. `withJobs`, so are background commands."""

    with_jobs: bool = False


class TurnEnded(BaseEvent, frozen=True, kw_only=True, tag="turn.ended"):
    """The one end of a turn."""

    turn_id: str
    outcome: Outcome
    error: Failure | None = None


class UnknownEvent(Struct, frozen=True, kw_only=True):
    """An event of a newer host, or of a feature that this process does not have. `data` is the whole of it."""

    seq: int
    type: str
    data: dict[str, Any]
    at: float = 0.0


KernelEvent = (
    SessionCreated
    | SessionConfigured
    | SessionArchived
    | SessionSnoozed
    | ContextSet
    | MessageQueued
    | MessageWithdrawn
    | TurnStarted
    | UserMessage
    | HostNotice
    | HostWarning
    | HistoryCompacted
    | ModelRequested
    | ModelFinished
    | AssistantMessage
    | AnswerChecked
    | ToolDispatched
    | ToolFinished
    | ShellMoved
    | InteractionOpened
    | InteractionClosed
    | CheckpointTaken
    | TurnUndone
    | TurnStopping
    | TurnEnded
    | WorkStopped
    | JobChanged
    | AgentChanged
    | AgentAssigned
    | ErrandStarted
    | ErrandFinished
    | EngineAttached
    | LeaseChanged
    | CardSettled
    | DelegationChanged
)
KERNEL_EVENT_TYPES: tuple[type[BaseEvent], ...] = get_args(KernelEvent)
Event = KernelEvent | FeatureEvent | UnknownEvent


def is_progress(event: Event) -> bool:
    """Whether the work moved on. Asking the model again after a crash does not count."""
    if isinstance(event, FeatureEvent):
        return event.is_progress
    return isinstance(event, AssistantMessage | ToolFinished | HistoryCompacted | TurnEnded | ErrandFinished)
