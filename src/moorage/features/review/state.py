"""A session's unsent comments, and what its agent has yet to be told of the user's review."""

from typing import Self

from msgspec.structs import replace

from moorage.core.agents import Agent, AgentChanged
from moorage.core.events import Event, HostNotice
from moorage.core.state import SessionState, Slice
from moorage.features.review.api import ChangeReverted, CommentsChanged, ReviewComment

TOPIC = "review"
REVIEWER_CALL = "review"  # stands in for the call that spawned a reviewer
MAX_UNTOLD = 50


class ReviewSlice(Slice, frozen=True):
    reads = (CommentsChanged, ChangeReverted, AgentChanged, HostNotice)
    comments: tuple[ReviewComment, ...] = ()
    untold: tuple[str, ...] = ()

    def apply(self, event: Event, state: SessionState) -> Self:
        match event:
            case CommentsChanged():
                kept = {comment.id: comment for comment in self.comments if comment.id not in event.removed}
                added = {event.added.id: event.added} if event.added else {}
                return replace(self, comments=tuple((kept | added).values()))
            case ChangeReverted():
                what = f"the hunk {event.header} of your change" if event.header else "your change"
                return self._telling(f"The user reverted {what} to {event.path}. Do not make it again unless asked.")
            case AgentChanged(agent=agent) if is_reviewer(agent) and agent.status == "completed":
                return self._telling(f"The user had another agent review your changes. It found:\n{agent.result}")
            case HostNotice() if event.topic == TOPIC:
                return replace(self, untold=())
            case _:
                return self

    def _telling(self, text: str) -> Self:
        return replace(self, untold=(*self.untold, text)[-MAX_UNTOLD:])


def is_reviewer(agent: Agent) -> bool:
    return agent.call_id == REVIEWER_CALL


def comments_of(state: SessionState) -> tuple[ReviewComment, ...]:
    return state.slice(ReviewSlice).comments
