"""Shows the line about what was picked up."""

from collections.abc import Iterable

from moorage.core.events import Event
from moorage.core.state import SessionState
from moorage.features.other_agents.api import SetupFound
from moorage.protocol.items import Item, NoticeItem
from moorage.view.feature import FeatureView


class SetupView(FeatureView):
    def items(self, event: Event, before: SessionState) -> Iterable[Item]:
        return [NoticeItem(text=event.text, topic="setup")] if isinstance(event, SetupFound) else ()
