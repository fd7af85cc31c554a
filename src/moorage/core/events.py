"""The kernel's events. A session's log is a gapless sequence of these and of the features' events."""

from typing import Annotated, Any, get_args

from msgspec import Meta, Struct

from moorage.core import values
from moorage.core.agents import AgentAssigned, AgentChanged
from moorage.core.host_commands import ErrandFinished, ErrandStarted
from moorage.core.jobs import JobChanged
from moorage.core.values import BaseEvent, FeatureEvent


class SessionCreated(BaseEvent, frozen=True, kw_only=True, tag="session.created"):
    """The first event of every session. For a child agent, `parentId` is set and `title` is its name."""

    cwd: str
    settings: values.Settings
    parent_id: str | None = None
    title: str = ""


class SessionConfigured(BaseEvent, frozen=True, kw_only=True, tag="session.configured"):
    """The model, mode, tools or folders changed. `cwd` is set if the workspace moved, as an import may do.

    `revoked` are rules from approvals for the session that no longer hold.
    """

    settings: values.Settings
    cwd: str | None = None
    revoked: tuple[str, ...] = ()


class SessionRenamed(BaseEvent, frozen=True, kw_only=True, tag="session.renamed"):
    """The session was given a title."""

    title: str


class SessionArchived(BaseEvent, frozen=True, kw_only=True, tag="session.archived"):
    """The session was archived, which hides it from the list, or was unarchived."""

    archived: bool


class SessionSnoozed(BaseEvent, frozen=True, kw_only=True, tag="session.snoozed"):
    """The session is hidden from the list until this Unix time. If `until` is null, the snooze has ended."""

    until: float | None


class FeaturesAbsent(BaseEvent, frozen=True, kw_only=True, tag="session.featuresAbsent"):
    """This fork or import was made without the features that own events of these `types`. Their open work ends here."""

    types: tuple[str, ...]


class ContextSet(BaseEvent, frozen=True, kw_only=True, tag="context.set"):
    """The system prompt and tools were set. The prompt's parts have `partLengths`, and blank lines separate them.

    They start every later request, unless `isAppended`. In that case a notice tells the model what changed, and
    requests keep their old start until the next compaction.
    """

    system: str
    tools: tuple[values.ToolSpec, ...]
    part_lengths: tuple[int, ...] = ()
    is_appended: bool = False


class MessageQueued(BaseEvent, frozen=True, kw_only=True, tag="message.queued"):
    """A follow-up or a steer entered the inbox."""

    message: values.Message


class MessageWithdrawn(BaseEvent, frozen=True, kw_only=True, tag="message.withdrawn"):
    """A message left the inbox unread."""

    message_id: str


class TurnStarted(BaseEvent, frozen=True, kw_only=True, tag="turn.started"):
    """A turn began. Its first message follows in the same commit, unless its `kind` is compact.

    A turn of the kind continuation was started by a message from the host, and keeps the last prompt's limits.
    """

    turn_id: str
    limits: values.Limits
    kind: values.TurnKind = "message"


class UserMessage(BaseEvent, frozen=True, kw_only=True, tag="user.message"):
    """A message left the inbox and joined the conversation. A person wrote it only if its `origin` is user."""

    turn_id: str
    message_id: str
    text: str
    images: tuple[values.Image, ...] = ()
    origin: str = "user"


class PromptBlocked(BaseEvent, frozen=True, kw_only=True, tag="prompt.blocked"):
    """A message was taken out of the conversation before the model saw it, since a hook refused it."""

    turn_id: str
    message_id: str


class HostNotice(BaseEvent, frozen=True, kw_only=True, tag="host.notice"):
    """The host told the model something. `topic` says what about, such as date or repetition."""

    turn_id: str
    topic: str
    text: str


class HostWarning(BaseEvent, frozen=True, kw_only=True, tag="host.warning"):
    """The host told the user something, once for each `topic`. The model does not see it."""

    topic: str
    text: str


class HistoryCompacted(BaseEvent, frozen=True, kw_only=True, tag="history.compacted"):
    """The history was compacted, so later requests are shorter. The log itself is unchanged.

    If `method` is hide, tool output up to `throughSeq` is dropped. If it is summary or trim, `text` replaces everything
    up to there, and `notes` and `said` are the parts of it that the next compaction keeps. Later results are cut to
    `clipTo` characters. The sizes are estimates of the history, in tokens.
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

    `kind` is main or history_compact. A feature names its own kind for a request that it makes between turns. A
    request with an empty `turnId` is no part of the session's work, which neither waits for it nor notices its failure.
    """

    turn_id: str
    request_id: str
    model: str
    provider: str
    kind: str
    sha256: str
    size: int


class ModelFinished(BaseEvent, frozen=True, kw_only=True, tag="model.finished"):
    """A request ended as ok, failed, aborted (by a stop) or interrupted (because the host ended).

    Its streamed text is kept only if an assistant message follows. `retryAt` says when a failed request is retried, and
    `fallback` names the other model that is then used. `cost` is in US dollars, or null if it is unknown. `quirks`
    apply to this model from now on.
    """

    turn_id: str
    request_id: str
    status: values.RequestStatus
    usage: values.Usage | None = None
    error: values.Failure | None = None
    retry_at: float | None = None
    fallback: str | None = None
    cost: float | None = None
    quirks: values.Quirks | None = None


class AssistantMessage(BaseEvent, frozen=True, kw_only=True, tag="assistant.message"):
    """The model's complete reply. `finish` is stop, length or filtered, or stopped if a stop cut the reply short.

    `replay` is data that is sent back only to this model. `refusal` is the provider's explanation of a filtered reply.
    """

    turn_id: str
    request_id: str
    model: str
    text: str
    reasoning: str = ""
    calls: tuple[values.ToolCall, ...] = ()
    finish: str = "stop"
    refusal: str = ""
    replay: str | None = None


class AnswerChecked(BaseEvent, frozen=True, kw_only=True, tag="answer.checked"):
    """The last reply was checked against the turn's `outputSchema`. With no `faults`, `answer` is its JSON text."""

    turn_id: str
    answer: str = ""
    faults: tuple[str, ...] = ()


class ToolRewritten(BaseEvent, frozen=True, kw_only=True, tag="tool.rewritten"):
    """A hook replaced a call's `arguments`. The call is judged anew, and the history keeps what the model wrote."""

    turn_id: str
    call_id: str
    arguments: str


class ToolDispatched(BaseEvent, frozen=True, kw_only=True, tag="tool.dispatched"):
    """A call is about to run. `intent` is what its tool needs in order to finish it after a crash."""

    turn_id: str
    call_id: str
    name: str
    title: str
    intent: dict[str, Any]


class ToolFinished(BaseEvent, frozen=True, kw_only=True, tag="tool.finished"):
    """A call's only result: ok, error, denied, cancelled or unknown. `diff` is not sent to the model.

    `loaded` names the group of tools that the call loaded. `seen` says what the call showed the model of a file, and
    `alsoSeen` says the same of any other files.
    """

    turn_id: str
    call_id: str
    name: str
    status: values.CallStatus
    text: str
    images: tuple[values.Image, ...] = ()
    diff: str = ""
    loaded: str | None = None
    seen: values.Seen | None = None
    also_seen: tuple[values.Seen, ...] = ()


class ShellMoved(BaseEvent, frozen=True, kw_only=True, tag="shell.moved"):
    """The model's commands start in this `folder` from now on. If it is null, they start in the workspace."""

    folder: str | None


class InteractionOpened(BaseEvent, frozen=True, kw_only=True, tag="interaction.opened"):
    """The session needs an answer from a person."""

    interaction: values.Interaction


class InteractionClosed(BaseEvent, frozen=True, kw_only=True, tag="interaction.closed"):
    """An interaction was answered. If `answer` is null, it was cancelled."""

    interaction_id: str
    answer: values.Answer | None


class CheckpointTaken(BaseEvent, frozen=True, kw_only=True, tag="checkpoint.taken"):
    """Recording a turn's file changes began or ended: `when` is before or after. If `tree` is null, it failed."""

    turn_id: str
    when: str
    tree: Annotated[str, Meta(pattern="^[0-9a-f]{40}$")] | None


class TurnUndone(BaseEvent, frozen=True, kw_only=True, tag="turn.undone"):
    """A turn's file changes and messages were undone or, if `isRedo`, redone. With `keepsFiles`, only its messages."""

    turn_id: str
    is_redo: bool = False
    keeps_files: bool = False


class FilesRewound(BaseEvent, frozen=True, kw_only=True, tag="files.rewound"):
    """The files were put back to how they were before the turn with this `number`. The conversation stays."""

    turn_id: str
    number: int


class TurnStopping(BaseEvent, frozen=True, kw_only=True, tag="turn.stopping"):
    """The turn will end as soon as its open calls have results."""

    turn_id: str
    outcome: values.Outcome
    error: values.Failure | None = None


class WorkStopped(BaseEvent, frozen=True, kw_only=True, tag="work.stopped"):
    """All work between turns must stop, including that of child agents. If `withJobs`, background commands stop too."""

    with_jobs: bool = False


class TurnEnded(BaseEvent, frozen=True, kw_only=True, tag="turn.ended"):
    """A turn ended. Each turn has exactly one of these events."""

    turn_id: str
    outcome: values.Outcome
    error: values.Failure | None = None


class UnknownEvent(Struct, frozen=True, kw_only=True):
    """An event from a newer host, or from a feature that this process lacks. `data` is the whole event."""

    seq: int
    type: str
    data: dict[str, Any]
    at: float = 0.0


KernelEvent = (
    SessionCreated
    | SessionConfigured
    | SessionRenamed
    | FeaturesAbsent
    | SessionArchived
    | SessionSnoozed
    | ContextSet
    | MessageQueued
    | MessageWithdrawn
    | TurnStarted
    | UserMessage
    | PromptBlocked
    | HostNotice
    | HostWarning
    | HistoryCompacted
    | ModelRequested
    | ModelFinished
    | AssistantMessage
    | AnswerChecked
    | ToolRewritten
    | ToolDispatched
    | ToolFinished
    | ShellMoved
    | InteractionOpened
    | InteractionClosed
    | CheckpointTaken
    | TurnUndone
    | FilesRewound
    | TurnStopping
    | TurnEnded
    | WorkStopped
    | JobChanged
    | AgentChanged
    | AgentAssigned
    | ErrandStarted
    | ErrandFinished
)
KERNEL_EVENT_TYPES: tuple[type[BaseEvent], ...] = get_args(KernelEvent)
Event = KernelEvent | FeatureEvent | UnknownEvent


def is_progress(event: Event) -> bool:
    """Whether the event shows that work advanced. Asking the model again after a crash does not count."""
    if isinstance(event, FeatureEvent):
        return event.is_progress
    return isinstance(event, AssistantMessage | ToolFinished | HistoryCompacted | TurnEnded | ErrandFinished)


def may_end_work(event: object) -> bool:
    """Whether a session that was at work may be idle after this event. A client cannot tell for a plug-in's."""
    return isinstance(
        event, TurnEnded | MessageWithdrawn | InteractionClosed | AgentChanged | FeatureEvent | UnknownEvent
    )
