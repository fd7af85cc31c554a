"""Outside agents as the engines of sessions.

An engine is a child process of the host, one for each session, and is kept for a while between turns. Nothing in it
matters but its own session, whose id is in the log. ACP is imported only once a session has an engine.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.state import State
from moorage.features.engines.lending import Lending
from moorage.processes import end_leftovers
from moorage.protocol.agents import LentToolCall, LentToolList
from moorage.runtime.feature import Driver, Feature, Handlers
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import Sessions

if TYPE_CHECKING:
    from moorage.features.engines.client import EngineClient

IDLE_SECONDS = 300
MAX_IDLE = 4
FINGERPRINT = "engine"  # of an approval that an engine is waiting for


class Engines(Feature):
    def __init__(self, services: Services, sessions: Sessions) -> None:
        super().__init__(services, sessions)
        self.records = services.root.run / "engines"
        self.lending = Lending(services, sessions)
        self._working: dict[str, EngineClient] = {}
        self._idle: dict[str, tuple[EngineClient, asyncio.TimerHandle]] = {}
        self._leaving: dict[asyncio.Task[None], str] = {}
        self._sweeping: asyncio.Future[None] | None = None

    def handlers(self) -> Handlers:
        return {LentToolList: self.lending.list, LentToolCall: self.lending.call}

    def driver(self, session: Session) -> Driver | None:
        if session.state.settings.engine is None:
            return None
        from moorage.features.engines.driver import EngineDriver

        return EngineDriver(session, self)

    async def react(self, session: Session, after: State, event: ev.Event) -> Sequence[ev.Event]:
        if (engine := after.settings.engine) and isinstance(event, ev.TurnStarted):
            if event.kind == "compact":
                raise MoorageError("invalid_request", f"The engine {engine} compacts its own history.")
            if event.kind == "message" and event.limits.max_cost and not after.parent_id:
                raise MoorageError("invalid_request", f"The engine {engine} cannot be held to a cost limit.")
        return ()

    def tend(self, session: Session, events: Sequence[ev.Event]) -> None:
        client = self._working.get(session.state.id)
        if client and any(isinstance(event, ev.SessionConfigured) for event in events):
            self.chore(session.state.id, lambda: client.set_mode(session.state.settings.mode))

    async def start(self) -> None:
        """Whoever waited for an engine's approval died with the last host, so those turns must end now."""
        await self._sweep()
        for asked in await self.services.index.open_interactions(None):
            if asked.fingerprint == FINGERPRINT:
                with contextlib.suppress(MoorageError):
                    (await self.sessions.loop(asked.session_id)).wake()

    async def close(self) -> None:
        for session_id in [*self._working, *self._idle]:
            self.dismiss(session_id)
        await asyncio.gather(*self._leaving)

    async def forget(self, session_id: str) -> None:
        self.dismiss(session_id)

    async def take(self, session_id: str, wanted: "EngineClient") -> "EngineClient":
        """The session's idle engine, if it is alive and was started as `wanted` would be. Else `wanted`."""
        await self._sweep()
        if session_id in self._idle and self._idle[session_id][0].can_stand_for(wanted):
            wanted, timer = self._idle.pop(session_id)
            timer.cancel()
        else:
            self.dismiss(session_id)
            if leaving := [task for task, owner in self._leaving.items() if owner == session_id]:
                await asyncio.wait(leaving)  # it may hold a lock on its session
        self._working[session_id] = wanted
        return wanted

    def rest(self, session_id: str) -> None:
        timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.dismiss, session_id)
        self._idle[session_id] = (self._working.pop(session_id), timer)
        for oldest in list(self._idle)[:-MAX_IDLE]:
            self.dismiss(oldest)

    def dismiss(self, session_id: str) -> None:
        client = self._working.pop(session_id, None)
        if session_id in self._idle:
            client, timer = self._idle.pop(session_id)
            timer.cancel()
        if client:
            task = asyncio.create_task(client.process.close())
            self._leaving[task] = session_id
            task.add_done_callback(self._leaving.pop)

    async def _sweep(self) -> None:
        """Ends the engines of a host that died, before this one starts any."""

        def sweep() -> None:
            with contextlib.suppress(OSError):
                self.records.mkdir(mode=0o700, exist_ok=True)
                end_leftovers(self.records)

        self._sweeping = self._sweeping or asyncio.ensure_future(asyncio.to_thread(sweep))
        await asyncio.shield(self._sweeping)
