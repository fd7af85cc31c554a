"""Gives sessions their engine, and keeps idle engines running for a while between turns.

Each engine runs under a relay of its own. The only state in it that matters is its session, whose id is in the log.
ACP is imported only once a session has an engine.
"""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from moorage.config.endpoint import Connections
from moorage.config.schema import Config
from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.state import SessionState
from moorage.core.text import did_you_mean
from moorage.features.engines.api import ENGINES, FINGERPRINT, KNOWN_ENGINES, EngineAttached
from moorage.features.engines.state import EngineSlice
from moorage.features.engines.tool_bridge import ToolBridge
from moorage.runtime.feature import Driver, Feature
from moorage.runtime.handlers import OperationHandler, handlers_of
from moorage.runtime.protocols import EngineProvider
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import Sessions
from moorage.runtime.warnings import warn

if TYPE_CHECKING:
    from moorage.features.engines.client import EngineClient

IDLE_SECONDS = 300
MAX_IDLE = 4


class Engines(Feature, EngineProvider):
    events = (EngineAttached,)
    slice = EngineSlice
    config_tables = (ENGINES,)

    def __init__(self, services: Services, sessions: Sessions) -> None:
        super().__init__(services, sessions)
        self.tool_bridge = ToolBridge(services, sessions)
        self.working: dict[str, EngineClient] = {}
        self._idle: dict[str, tuple[EngineClient, asyncio.TimerHandle]] = {}
        self._closing: dict[asyncio.Task[None], str] = {}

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

        return EngineDriver(session, self)

    async def before_commit(self, session: Session, after: SessionState, event: ev.Event) -> Sequence[ev.Event]:
        if (engine := after.settings.engine) and isinstance(event, ev.TurnStarted):
            if event.kind == "compact":
                raise MoorageError("invalid_request", f"The engine {engine} compacts its own history.")
            if event.kind == "message" and event.limits.max_cost and not after.parent_id:
                raise MoorageError("invalid_request", f"The engine {engine} cannot be held to a cost limit.")
        return ()

    def after_commit(self, session: Session, events: Sequence[ev.Event]) -> None:
        client = self.working.get(session.state.id)
        if client and session.state.turn is None:  # the turn was stopped as its prompt was about to be recorded
            self.close_engine(session.state.id)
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
        for session_id, client in list(self.working.items()):
            if (session := self.sessions.loaded(session_id)) and session.state.turn and session.state.turn.request:
                client.process.detach()
        for session_id in [*self.working, *self._idle]:
            self.close_engine(session_id)
        await asyncio.gather(*self._closing)

    async def forget(self, session_id: str) -> None:
        self.close_engine(session_id)

    async def acquire(self, session_id: str, wanted: "EngineClient") -> "EngineClient":
        """Reuse the session's idle engine if it is alive and was started as `wanted` would be. Else use `wanted`."""
        if session_id in self._idle and self._idle[session_id][0].can_replace(wanted):
            wanted, timer = self._idle.pop(session_id)
            timer.cancel()
        else:
            self.close_engine(session_id)
            if leaving := [task for task, owner in self._closing.items() if owner == session_id]:
                await asyncio.wait(leaving)  # it may hold a lock on its session
        self.working[session_id] = wanted
        return wanted

    def keep_idle(self, session_id: str) -> None:
        timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.close_engine, session_id)
        self._idle[session_id] = (self.working.pop(session_id), timer)
        for oldest in list(self._idle)[:-MAX_IDLE]:
            self.close_engine(oldest)

    def close_engine(self, session_id: str) -> None:
        client = self.working.pop(session_id, None)
        if session_id in self._idle:
            client, timer = self._idle.pop(session_id)
            timer.cancel()
        if client:
            task = asyncio.create_task(client.process.close())
            self._closing[task] = session_id
            task.add_done_callback(self._closing.pop)
