"""How a feature adds to what interfaces show."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorage.core.events import Event
from moorage.core.state import SessionState
from moorage.protocol.items import Item, Panel
from moorage.protocol.view import SlashInfo
from moorage.view.slash import Perform, SlashCommand


class Activity(NamedTuple):
    """What a session is doing, and the Unix time at which that wait ends."""

    text: str
    until: float | None = None


class FeatureView:
    """A feature's items, panels and slash commands. It keeps no state: one instance serves every session."""

    commands: Sequence[SlashCommand] = ()
    minor_origins: Sequence[str] = ()  # messages from these origins only repeat one of this view's notices

    def items(self, event: Event, before: SessionState) -> Iterable[Item]:
        """What this event adds to the transcript, given the state before it.

        An item with the `id` of an earlier one replaces it. An item with no `id` is given one.
        """
        return ()

    def panel(self, state: SessionState) -> Panel | None:
        return None

    def activity(self, state: SessionState) -> Activity | None:
        """What the session is doing for this feature between turns."""
        return None

    async def prompts(self, perform: Perform, cwd: str, environment: dict[str, str] | None) -> Sequence[SlashInfo]:
        """The names that a message in this folder can begin with, for the feature to expand."""
        return ()
