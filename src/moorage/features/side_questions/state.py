"""The side questions that have no answer yet."""

from collections.abc import Sequence
from typing import Self

from msgspec import field

from moorage.core.events import Event
from moorage.core.state import SessionState, Slice
from moorage.features.side_questions.api import SideQuestionAnswered, SideQuestionAsked


class OpenQuestions(Slice, frozen=True):
    reads = (SideQuestionAsked, SideQuestionAnswered)
    by_id: dict[str, str] = field(default_factory=dict)

    def apply(self, event: Event, state: SessionState) -> Self:
        if isinstance(event, SideQuestionAsked):
            return type(self)(self.by_id | {event.question_id: event.question})
        assert isinstance(event, SideQuestionAnswered)
        return type(self)({key: text for key, text in self.by_id.items() if key != event.question_id})

    @property
    def has_work(self) -> bool:
        return bool(self.by_id)

    def on_copy(self) -> Sequence[Event]:
        return [SideQuestionAnswered(question_id=key, problem="The session was copied first.") for key in self.by_id]
