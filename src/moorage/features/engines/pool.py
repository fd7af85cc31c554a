"""The engines that are running: those at work on a turn, and idle ones, which are kept for a while."""

import asyncio
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from moorage.features.engines.client import EngineClient

IDLE_SECONDS = 300
MAX_IDLE = 4


class EnginePool:
    def __init__(self) -> None:
        self.working: dict[str, EngineClient] = {}
        self._idle: dict[str, tuple[EngineClient, asyncio.TimerHandle]] = {}
        self._closing: dict[asyncio.Task[None], str] = {}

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

    async def close(self) -> None:
        for session_id in [*self.working, *self._idle]:
            self.close_engine(session_id)
        await asyncio.gather(*self._closing)
