"""How a feature plugs in. It brings tools, operations and parts of the prompt, and acts on what is committed.

A feature keeps nothing that matters in memory. Its slice is on disk, and `after_commit` starts any work that the slice
shows as pending, so a new host goes on where the last one stopped. `callbacks.py` has the methods to override.
"""

from collections.abc import Callable, Coroutine, Hashable, Mapping, Sequence
from typing import Any, ClassVar

from moorage.config.endpoint import Provider
from moorage.config.table import ConfigTable
from moorage.core.state import Slice
from moorage.core.values import FeatureEvent
from moorage.providers.wire import WireFormat
from moorage.runtime.callbacks import FeatureCallbacks
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions
from moorage.store.migrations import Migration


class Feature(FeatureCallbacks[Session]):
    events: ClassVar[Sequence[type[FeatureEvent]]] = ()
    slice: ClassVar[type[Slice] | None] = None
    config_tables: ClassVar[Sequence[ConfigTable[Any]]] = ()
    providers: ClassVar[Sequence[Provider]] = ()
    wire_formats: ClassVar[Mapping[str, WireFormat]] = {}  # by the name that its providers give as their `api`
    preset_fields: ClassVar[Sequence[str]] = ()  # the keys of a named agent's front matter that it honours
    migrations: ClassVar[Sequence[Migration]] = ()  # the steps that build its SQL tables. A released one never changes

    def __init__(self, services: Services, sessions: LoadedSessions) -> None:
        self.services, self.sessions = services, sessions

    async def open_session(self, session_id: str) -> Session:
        return await self.sessions.open(session_id)

    def run_in_background(
        self, key: Hashable, work: Callable[[], Coroutine[Any, Any, None]], *, busy: bool = True
    ) -> None:
        """Runs `work` in the background. While the same key is running, it runs once more after that."""
        self.services.activity.run_in_background((self, key), work, busy=busy)
