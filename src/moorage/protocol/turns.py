"""The operations on a session's turns, its inbox and its interactions."""

from typing import Annotated

from msgspec import Meta

from moorage.core.values import Answer, Interaction, Limits, Message, TurnInfo, Value
from moorage.protocol import base

MAX_PROMPT_CHARACTERS = 16_000_000
MAX_IMAGES = 20
MAX_ATTACHMENTS = 20

Prompt = Annotated[str, Meta(max_length=MAX_PROMPT_CHARACTERS)]
Images = Annotated[tuple[bytes, ...], Meta(max_length=MAX_IMAGES)]


class Attachment(Value, frozen=True, kw_only=True):
    """A file for a message: an image, a PDF, a notebook, or text in any common encoding."""

    name: Annotated[str, Meta(min_length=1, max_length=4096)]
    data: bytes


Attachments = Annotated[tuple[Attachment, ...], Meta(max_length=MAX_ATTACHMENTS)]


class TurnAccepted(Value, frozen=True, kw_only=True):
    """Follow the session from `after` to see the whole turn."""

    session_id: str
    turn_id: str
    after: int


class TurnStart(base.SettingsCommand[TurnAccepted], frozen=True, kw_only=True):
    """Starts a turn on an idle session. Its id is the `commandId`.

    The fields that it shares with `session.configure` change the session from this turn on.
    """

    operation = "turn.start"
    access = "drive"
    session_id: base.Id
    text: Prompt
    images: Images = ()
    attachments: Attachments = ()
    limits: Limits = Limits()

    def needs(self) -> base.Needs:
        widenings = (*self.widenings(), *base.widenings_in(self.limits))
        return base.Needs(session_id=self.session_id, mode=self.mode, full_access_for=widenings)


class TurnRetry(base.SessionCommand[TurnAccepted], frozen=True, kw_only=True):
    """Goes on from where an idle session's last turn failed or was stopped, in a new turn. No call is repeated."""

    operation = "turn.retry"
    access = "drive"
    environment: dict[str, str] | None = None


class SessionCompact(base.SessionCommand[TurnAccepted], frozen=True, kw_only=True):
    """Replaces an idle session's history with a summary, in a turn of its own."""

    operation = "session.compact"
    access = "drive"


class TurnQuery(base.Operation[TurnInfo], frozen=True, kw_only=True):
    """A turn, by default the latest. With `wait`, answers once it has ended or needs a person."""

    operation = "turn.query"
    access = "read"
    session_id: base.Id
    turn_id: base.Id | None = None
    wait: bool = False


class Stopping(Value, frozen=True, kw_only=True):
    """`turnId` is the turn that is now ending, if any is. Other work runs between turns or in the background."""

    turn_id: str | None
    withdrawn: tuple[Message, ...]
    had_other_work: bool = False


class TurnStop(base.EndingCommand[Stopping], frozen=True, kw_only=True):
    """Stops a turn, by default the open one. Queued messages still run, unless `withdrawQueued` is set.

    Work that goes on between turns is paused, and child agents stop. With `withdrawQueued`, so do background commands.
    """

    operation = "turn.stop"
    access = "drive"
    turn_id: base.Id | None = None
    withdraw_queued: bool = False


class MessageAccepted(Value, frozen=True, kw_only=True):
    session_id: str
    message_id: str


class MessageSend(base.SessionCommand[MessageAccepted], frozen=True, kw_only=True):
    """Queues a follow-up, which runs as its own turn, or a steer, which the model gets at its next step.

    The message's id is the `commandId`. On an idle session, either starts a turn.
    """

    operation = "message.send"
    access = "drive"
    text: Prompt
    images: Images = ()
    attachments: Attachments = ()
    steer: bool = False


class MessageWithdraw(base.EndingCommand[base.Done], frozen=True, kw_only=True):
    """Takes back a message that the model has not been given."""

    operation = "message.withdraw"
    access = "drive"
    message_id: base.Id


class Interactions(Value, frozen=True, kw_only=True):
    interactions: tuple[Interaction, ...]


class InteractionList(base.Operation[Interactions], frozen=True, kw_only=True):
    """The open interactions of one session and its child agents, or of all, the oldest first."""

    operation = "interaction.list"
    access = "read"
    is_subscribable = True
    session_id: base.Id | None = None


class InteractionAnswer(base.Command[base.Done], frozen=True, kw_only=True):
    """Settles an interaction. The first answer wins; a later one gets `already_answered`."""

    operation = "interaction.answer"
    access = "drive"
    interaction_id: base.Id
    answer: Answer

    def needs(self) -> base.Needs:
        gives_work = bool(self.answer.allow or self.answer.message or self.answer.answers)
        return base.Needs(interaction_id=self.interaction_id, answer=self.answer, gives_work=gives_work)
