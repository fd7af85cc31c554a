"""What each automation's runs have cost in one session.

A run is charged for all that the session spends from its prompt until the next prompt, so child agents count too.
"""

from typing import Self

from msgspec import field

from moorage.core.events import Event, TurnStarted
from moorage.core.state import SessionState, Slice


class RunCosts(Slice, frozen=True):
    reads = (TurnStarted,)
    earlier: dict[str, float] = field(default_factory=dict)  # by automation, without the current run
    current: str | None = None  # the automation that sent the latest prompt
    cost_before: float = 0.0  # what the session had cost at that prompt

    def apply(self, event: Event, state: SessionState) -> Self:
        assert isinstance(event, TurnStarted)
        if event.kind != "message" or not (self.current or event.limits.automation_id):
            return self
        ended = {self.current: self.cost_of(self.current, state)} if self.current else {}
        return type(self)(self.earlier | ended, event.limits.automation_id, state.cost)

    def cost_of(self, automation_id: str, state: SessionState) -> float:
        running = state.cost - self.cost_before if automation_id == self.current else 0
        return self.earlier.get(automation_id, 0) + running
