"""Enforces leases, and runs the checks that their holders ask for.

All work under an expired lease is stopped. That is decided from the log and the clock after each commit, when a new
host loads the session, and when the lease ends, so it holds whichever process has died.
"""

import asyncio
import hashlib
from collections.abc import Sequence
from functools import partial

from moorage.core import commands
from moorage.core import events as ev
from moorage.core.host_commands import ErrandFinished
from moorage.core.state import SessionState
from moorage.features.leases.api import EXPIRY, LeaseChanged, SessionCheck, SessionLease
from moorage.features.leases.state import LeaseSlice
from moorage.plugin import Feature, IdempotencyKey, PromptParts, handles
from moorage.protocol.base import Done
from moorage.runtime.checks import run_check
from moorage.runtime.host_commands import HostCommands
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions


class Leases(Feature):
    events = (LeaseChanged,)
    slice = LeaseSlice

    def __init__(self, services: Services, sessions: LoadedSessions) -> None:
        super().__init__(services, sessions)
        self._timers: dict[str, tuple[float, asyncio.Task[None]]] = {}

    async def prompt_parts(self, session: Session) -> PromptParts:
        if session.state.slice(LeaseSlice).until is None:
            return PromptParts()
        return PromptParts(
            withheld=[tool.name for tool in self.services.toolbox.tools.values() if not tool.under_lease]
        )

    def after_commit(self, session: Session, events: Sequence[ev.Event]) -> None:
        state = session.state
        until = state.slice(LeaseSlice).until if state.has_work else None
        if (timer := self._timers.get(state.id)) and timer[0] != until:
            self._timers.pop(state.id)[1].cancel()
        if until is None:
            return
        if until <= self.services.clock.now():
            # Do not react to a stop with another stop, which would loop for ever.
            if not any(isinstance(event, ev.WorkStopped | ev.TurnStopping) for event in events):
                self.run_in_background(session, partial(self._expire, session))
        elif state.id not in self._timers:
            self._timers[state.id] = (until, self.services.activity.spawn(self._expire_at(session, until)))

    async def _expire_at(self, session: Session, until: float) -> None:
        await self.services.clock.sleep_until(until)
        self.run_in_background(session, partial(self._expire, session))

    async def _expire(self, session: Session) -> None:
        def decide(state: SessionState) -> list[ev.Event]:
            until = state.slice(LeaseSlice).until
            if until is None or until > self.services.clock.now():
                return []
            for errand_id in state.host_commands:
                self.services.feature(HostCommands).stop(session, errand_id)
            return commands.stop_all(state, "failed", EXPIRY)

        await session.commit(decide)

    @handles(SessionLease)
    async def _lease(self, request: SessionLease, idempotency: IdempotencyKey) -> Done:
        session = await self.sessions.open(request.session_id)
        return await session.command(idempotency, lambda _: ([LeaseChanged(until=request.until)], Done()))

    @handles(SessionCheck)
    async def _check(self, request: SessionCheck, idempotency: IdempotencyKey) -> ErrandFinished:
        session = await self.sessions.open(request.session_id)
        commands.require_idle(session.state.id, session.state.status)
        errand_id = f"check{hashlib.sha256(request.command_id.encode()).hexdigest()[:16]}"
        guard = await session.guard()
        approved_in = guard.mode if request.approved and guard.backend else None
        finished = await run_check(session, errand_id, request.command, approved_in)
        return await session.command(idempotency, lambda _: ([], finished))
