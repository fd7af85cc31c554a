"""A session's lease, as it follows from its log."""

from collections.abc import Sequence
from typing import Self

from moorage.core.events import Event
from moorage.core.state import SessionState, Slice
from moorage.features.leases.api import LeaseChanged


class LeaseSlice(Slice, frozen=True):
    reads = (LeaseChanged,)
    until: float | None = None

    def apply(self, event: Event, state: SessionState) -> Self:
        assert isinstance(event, LeaseChanged)
        return type(self)(event.until)

    def on_copy(self) -> Sequence[Event]:
        return [] if self.until is None else [LeaseChanged(until=None)]
