"""The events and the operation of side questions."""

from typing import Annotated

from msgspec import Meta

from moorage.core.values import FeatureEvent, Value
from moorage.protocol.base import SessionCommand

MAX_QUESTION_CHARACTERS = 100_000


class SideQuestionAsked(FeatureEvent, frozen=True, kw_only=True, tag="side_question.asked"):
    """The user asked a question that does not join the conversation."""

    question_id: str
    question: str


class SideQuestionAnswered(FeatureEvent, frozen=True, kw_only=True, tag="side_question.answered"):
    """A side question has its `answer`, or else a `problem` says why it has none."""

    question_id: str
    answer: str = ""
    problem: str = ""


class SideQuestionAccepted(Value, frozen=True, kw_only=True):
    """The answer is an event after `after`."""

    question_id: str
    after: int


class SideQuestionAsk(SessionCommand[SideQuestionAccepted], frozen=True, kw_only=True):
    """Asks the model about the conversation so far, even during a turn. It runs no tool, and later requests omit it.

    With `wait`, it returns once the answer is in the log.
    """

    operation = "session.askAside"
    access = "drive"
    question: Annotated[str, Meta(pattern=r"\S", max_length=MAX_QUESTION_CHARACTERS)]
    wait: bool = False
