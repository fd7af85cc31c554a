"""Everything that can happen in a session. The log is a gapless sequence of these."""

from typing import Any, get_args

from moorage.core.values import (
    Answer,
    Failure,
    Image,
    Interaction,
    Limits,
    Message,
    Outcome,
    Settings,
    ToolCall,
    ToolSpec,
    Usage,
    Value,
)


class BaseEvent(Value, frozen=True, kw_only=True, tag_field="type"):
    """`seq` counts from 1 and `at` is Unix time. Both are set when the event is committed."""

    seq: int = 0
    at: float = 0.0


class SessionCreated(BaseEvent, frozen=True, kw_only=True, tag="session.created"):
    """The first event of every session."""

    cwd: str
    settings: Settings


class SessionConfigured(BaseEvent, frozen=True, kw_only=True, tag="session.configured"):
    """The model, mode, tools or folders changed."""

    settings: Settings


class SessionArchived(BaseEvent, frozen=True, kw_only=True, tag="session.archived"):
    """The session left the list, or came back to it."""

    archived: bool


class ContextSet(BaseEvent, frozen=True, kw_only=True, tag="context.set"):
    """The system prompt and tools that open every request from here on."""

    system: str
    tools: tuple[ToolSpec, ...]


class MessageQueued(BaseEvent, frozen=True, kw_only=True, tag="message.queued"):
    """A follow-up or a steer entered the inbox."""

    message: Message


class MessageWithdrawn(BaseEvent, frozen=True, kw_only=True, tag="message.withdrawn"):
    """A message left the inbox unread."""

    message_id: str


class TurnStarted(BaseEvent, frozen=True, kw_only=True, tag="turn.started"):
    """A turn began. Its first message follows in the same commit."""

    turn_id: str
    limits: Limits


class UserMessage(BaseEvent, frozen=True, kw_only=True, tag="user.message"):
    """A message left the inbox and joined the conversation."""

    turn_id: str
    message_id: str
    text: str
    images: tuple[Image, ...] = ()


class HostNotice(BaseEvent, frozen=True, kw_only=True, tag="host.notice"):
    """The host told the model something. `topic` is date or repetition."""

    turn_id: str
    topic: str
    text: str


class ModelRequested(BaseEvent, frozen=True, kw_only=True, tag="model.requested"):
    """A request is about to be sent. `sha256` and `size` describe its exact bytes."""

    turn_id: str
    request_id: str
    model: str
    kind: str
    sha256: str
    size: int


class ModelFinished(BaseEvent, frozen=True, kw_only=True, tag="model.finished"):
    """A request ended as ok, failed, aborted (by a stop) or interrupted (by the host's end).

    Unless it is ok, clients drop the text that it streamed. `retryAt` says when a failed one is tried again.
    """

    turn_id: str
    request_id: str
    status: str
    usage: Usage | None = None
    error: Failure | None = None
    retry_at: float | None = None


class AssistantMessage(BaseEvent, frozen=True, kw_only=True, tag="assistant.message"):
    """The model's whole reply. `finish` is stop, length or filtered. `replay` goes back to this model alone."""

    turn_id: str
    request_id: str
    model: str
    text: str
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    finish: str = "stop"
    replay: str | None = None


class ToolDispatched(BaseEvent, frozen=True, kw_only=True, tag="tool.dispatched"):
    """A call is about to run. `intent` is what its tool needs in order to settle it after a crash."""

    turn_id: str
    call_id: str
    name: str
    title: str
    intent: dict[str, Any]


class ToolFinished(BaseEvent, frozen=True, kw_only=True, tag="tool.finished"):
    """The one result of a call: ok, error, denied, cancelled or unknown. The model is not sent `diff`."""

    turn_id: str
    call_id: str
    name: str
    status: str
    text: str
    images: tuple[Image, ...] = ()
    diff: str = ""


class InteractionOpened(BaseEvent, frozen=True, kw_only=True, tag="interaction.opened"):
    """The session needs a person."""

    interaction: Interaction


class InteractionClosed(BaseEvent, frozen=True, kw_only=True, tag="interaction.closed"):
    """An interaction was answered or, with no answer, cancelled."""

    interaction_id: str
    answer: Answer | None


class TurnStopping(BaseEvent, frozen=True, kw_only=True, tag="turn.stopping"):
    """The turn must end, as soon as its open calls are settled."""

    turn_id: str
    outcome: Outcome
    error: Failure | None = None


class TurnEnded(BaseEvent, frozen=True, kw_only=True, tag="turn.ended"):
    """The one end of a turn."""

    turn_id: str
    outcome: Outcome
    error: Failure | None = None


Event = (
    SessionCreated
    | SessionConfigured
    | SessionArchived
    | ContextSet
    | MessageQueued
    | MessageWithdrawn
    | TurnStarted
    | UserMessage
    | HostNotice
    | ModelRequested
    | ModelFinished
    | AssistantMessage
    | ToolDispatched
    | ToolFinished
    | InteractionOpened
    | InteractionClosed
    | TurnStopping
    | TurnEnded
)
EVENT_TYPES: tuple[type[BaseEvent], ...] = get_args(Event)


def is_progress(event: Event) -> bool:
    """Whether the work moved on. Asking the model again after a crash does not count."""
    return isinstance(event, AssistantMessage | ToolFinished | TurnEnded)
