"""Which of the engine's own sessions a session uses, as it follows from its log."""

from typing import Self

from moorage.core.events import Event
from moorage.core.state import SessionState, Slice
from moorage.features.engines.api import EngineAttached


class EngineSlice(Slice, frozen=True):
    reads = (EngineAttached,)
    attached: EngineAttached | None = None

    def apply(self, event: Event, state: SessionState) -> Self:
        assert isinstance(event, EngineAttached)
        return type(self)(event)
