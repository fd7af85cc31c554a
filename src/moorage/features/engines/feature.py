"""Gives sessions their engine.

Each engine runs under a relay of its own. The only state in it that matters is its session, whose id is in the log.
ACP is imported only once a session has an engine.
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from moorage.config.connections import Connections
from moorage.config.schema import Config
from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.state import SessionState
from moorage.core.text import did_you_mean
from moorage.features.engines.api import ENGINES, FINGERPRINT, KNOWN_ENGINES, EngineAttached
from moorage.features.engines.pool import EnginePool
from moorage.features.engines.state import EngineSlice
from moorage.features.engines.tool_bridge import ToolBridge
from moorage.runtime.callbacks import Driver
from moorage.runtime.feature import Feature
from moorage.runtime.handlers import OperationHandler, handlers_of
from moorage.runtime.protocols import EngineProvider
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions
from moorage.runtime.warnings import warn

if TYPE_CHECKING:
    from moorage.features.engines.client import EngineClient


class Engines(Feature, EngineProvider):
    events = (EngineAttached,)
    slice = EngineSlice
    config_tables = (ENGINES,)

    def __init__(self, services: Services, sessions: LoadedSessions) -> None:
        super().__init__(services, sessions)
        self.tool_bridge = ToolBridge(services, sessions)
        self._pool = EnginePool()

    def handlers(self) -> Sequence[OperationHandler]:
        return handlers_of(self.tool_bridge)

    def require_engine(self, name: str, connections: Connections) -> None:
        engines = KNOWN_ENGINES | ENGINES.of(connections.config)
        if name not in engines:
            fix = did_you_mean(name, engines, f"Give its `command` in [engines.{name}] in {connections.file}.")
            raise MoorageError("invalid_config", f"There is no engine {name}. {fix}")

    def engine_environments(self, config: Config) -> Sequence[Mapping[str, str]]:
        return [engine.env for engine in ENGINES.of(config).values()]

    def driver(self, session: Session) -> Driver | None:
        if session.state.settings.engine is None:
            return None
        from moorage.features.engines.driver import EngineDriver

        return EngineDriver(session, self._pool, self.tool_bridge)

    async def before_commit(self, session: Session, after: SessionState, event: ev.Event) -> Sequence[ev.Event]:
        if (engine := after.settings.engine) and isinstance(event, ev.TurnStarted):
            if event.kind == "compact":
                raise MoorageError("invalid_request", f"The engine {engine} compacts its own history.")
            if event.kind == "message" and event.limits.max_cost and not after.parent_id:
                raise MoorageError("invalid_request", f"The engine {engine} cannot be held to a cost limit.")
        return ()

    def after_commit(self, session: Session, events: Sequence[ev.Event]) -> None:
        client = self._pool.working.get(session.state.id)
        if client and session.state.turn is None:  # the turn was stopped as its prompt was about to be recorded
            self._pool.close_engine(session.state.id)
        elif client and any(isinstance(event, ev.SessionConfigured) for event in events):
            self.run_in_background(session.state.id, lambda: self._pass_on_mode(session, client))

    async def _pass_on_mode(self, session: Session, client: "EngineClient") -> None:
        await warn(session, await client.set_mode(session.state.settings.mode))

    async def start(self) -> None:
        """Resume following the turns that wait for an approval, since their engines may do other things meanwhile."""
        for asked in await self.services.index.open_interactions(None):
            if asked.fingerprint == FINGERPRINT:
                with contextlib.suppress(MoorageError):
                    (await self.sessions.loop(asked.session_id)).wake()

    async def close(self) -> None:
        for session_id, client in list(self._pool.working.items()):
            if (session := self.sessions.loaded(session_id)) and session.state.turn and session.state.turn.request:
                client.process.detach()
        await self._pool.close()

    async def forget(self, session_id: str) -> None:
        self._pool.close_engine(session_id)
