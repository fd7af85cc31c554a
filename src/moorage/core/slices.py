"""A feature's own part of a session's state.

A slice is immutable and follows from the log alone, so a new host rebuilds exactly the slice that the last one had.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Self

from msgspec import Struct

from moorage.core.events import Event
from moorage.core.values import BaseEvent, Sender, Shortfall

if TYPE_CHECKING:
    from moorage.core.state import SessionState


class Slice(Struct, frozen=True):
    """Every field needs a default. A subclass sets `reads`, and overrides `apply` and whatever else concerns it."""

    reads: ClassVar[tuple[type[BaseEvent], ...]]

    def apply(self, event: Event, state: "SessionState") -> Self:
        """Returns the slice after an event of a type in `reads`. It must be pure, and must not read the history."""
        raise NotImplementedError

    @property
    def keeps_running(self) -> bool:
        """Whether the feature will start more turns by itself. The session then counts as running between them."""
        return False

    @property
    def has_work(self) -> bool:
        """Whether a new host must load the session, so that the feature's `after_commit` can go on."""
        return self.keeps_running

    @property
    def has_budget(self) -> bool:
        """Whether the feature limits spending, and so must see what child agents spend while they work."""
        return False

    @property
    def spent(self) -> tuple[float, int]:
        """The dollars and tokens spent so far on requests that the log does not hold. They count as the session's."""
        return 0.0, 0

    @property
    def sender(self) -> Sender | None:
        """The remote caller for whom it keeps running, if there is one."""
        return None

    def shortfall(self, turn_id: str) -> Shortfall | None:
        """Why the feature's work has not succeeded, if it ended with this turn."""
        return None

    def on_stop(self, state: "SessionState", reason: str) -> Sequence[Event]:
        """The events that end its running. It is asked only while it `keeps_running`."""
        return ()

    def on_copy(self) -> Sequence[Event]:
        """The events that end its open work in a fork or an import, since the original goes on with that work."""
        return ()

    def snapshot_fields(self) -> Mapping[str, object]:
        """The values of the fields that a built-in feature's registry entry adds to a snapshot."""
        return {}
