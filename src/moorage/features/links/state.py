"""A session's link requests, and the progress of its work on a linked machine, as they follow from its log."""

from collections.abc import Sequence
from typing import Self

from msgspec import field
from msgspec.structs import replace

from moorage.core.events import Event, InteractionOpened
from moorage.core.state import SessionState, Slice
from moorage.features.links.api import CardSettled, Delegation, DelegationChanged


class LinkSlice(Slice, frozen=True):
    reads = (InteractionOpened, CardSettled, DelegationChanged)
    pending: tuple[str, ...] = ()  # the link requests that have no outcome yet
    outcomes: dict[str, CardSettled] = field(default_factory=dict)
    delegation: Delegation | None = None
    patches: tuple[str, ...] = ()  # every patch file that has come back

    def apply(self, event: Event, state: SessionState) -> Self:
        match event:
            case InteractionOpened(interaction=asked) if asked.link:
                return replace(self, pending=(*self.pending, asked.id))
            case CardSettled(interaction_id=key):
                pending = tuple(other for other in self.pending if other != key)
                return replace(self, pending=pending, outcomes=self.outcomes | {key: event})
            case DelegationChanged(delegation=new):
                received = (new.patch,) if new.patch and self.delegation and new.patch != self.delegation.patch else ()
                return replace(self, delegation=new, patches=self.patches + received)
            case _:
                return self

    @property
    def spent(self) -> tuple[float, int]:
        return (self.delegation.cost, self.delegation.tokens) if self.delegation else (0.0, 0)

    def on_copy(self) -> Sequence[Event]:
        return [CardSettled(interaction_id=key, status="cancelled") for key in self.pending]


def delegation_of(state: SessionState) -> Delegation | None:
    return state.slice(LinkSlice).delegation
