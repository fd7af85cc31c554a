"""A session's goal, as it follows from its log, and what the kernel asks about it."""

from collections.abc import Mapping, Sequence
from typing import Self

from msgspec.structs import replace

from moorage.core.events import Event
from moorage.core.state import SessionState, Slice
from moorage.core.values import STOPPED, Sender, Shortfall, ShortfallKind
from moorage.features.goals.api import Goal, GoalChanged, GoalStatus


class GoalSlice(Slice, frozen=True):
    reads = (GoalChanged,)
    goal: Goal | None = None

    def apply(self, event: Event, state: SessionState) -> Self:
        assert isinstance(event, GoalChanged)
        return type(self)(event.goal)

    @property
    def keeps_running(self) -> bool:
        return bool(self.goal and self.goal.is_active)

    @property
    def has_budget(self) -> bool:
        return bool(self.goal and self.goal.token_budget)

    @property
    def sender(self) -> Sender | None:
        return self.goal.sender if self.goal else None

    def shortfall(self, turn_id: str) -> Shortfall | None:
        goal = self.goal
        if goal is None or goal.last_turn != turn_id or goal.status == "achieved":
            return None
        message = f"The goal was not achieved ({goal.status.replace('_', ' ')}). {goal.reason}"
        is_limit = goal.status in ("out_of_iterations", "out_of_budget")
        kind: ShortfallKind = "cancelled" if goal.reason == STOPPED else "limit" if is_limit else "failed"
        return Shortfall(
            code=f"goal_{goal.status}", message=message, kind=kind, topic="goal", is_suspended=goal.status == "paused"
        )

    def on_stop(self, state: SessionState, reason: str) -> Sequence[Event]:
        return [GoalChanged(goal=ended(self.goal, state, "paused", reason))] if self.goal else []

    def on_copy(self) -> Sequence[Event]:
        if self.goal is None or not self.goal.is_active:
            return []
        return [GoalChanged(goal=replace(self.goal, status="paused", reason="The session was copied."))]

    def snapshot_fields(self) -> Mapping[str, object]:
        return {"goal": self.goal}


def goal_of(state: SessionState) -> Goal | None:
    return state.slice(GoalSlice).goal


def ended(goal: Goal, state: SessionState, status: GoalStatus, reason: str) -> Goal:
    turn = state.turn_info()
    return replace(goal, status=status, reason=reason, wake_at=None, last_turn=turn.id if turn else None)
