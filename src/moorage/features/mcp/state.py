"""The answers to servers' questions. A new host finds them here when a server's request reaches it again."""

from typing import Self

from msgspec import field
from msgspec.structs import replace

from moorage.core.events import Event, InteractionClosed, InteractionOpened
from moorage.core.rules import EXTERNAL_PREFIX
from moorage.core.state import SessionState, Slice
from moorage.core.values import Answer

MAX_KEPT_ANSWERS = 20


class ServerQuestions(Slice, frozen=True):
    """`answers` has each question's answer by its id, or None while it is open or if it was withdrawn."""

    reads = (InteractionOpened, InteractionClosed)

    answers: dict[str, Answer | None] = field(default_factory=dict)

    def apply(self, event: Event, state: SessionState) -> Self:
        match event:
            case InteractionOpened(interaction=asked) if asked.kind == "question":
                if (asked.tool or "").startswith(EXTERNAL_PREFIX) and asked.session_id == state.id:
                    return replace(self, answers=dict([*self.answers.items(), (asked.id, None)][-MAX_KEPT_ANSWERS:]))
            case InteractionClosed() if event.interaction_id in self.answers:
                return replace(self, answers=self.answers | {event.interaction_id: event.answer})
            case _:
                pass
        return self
