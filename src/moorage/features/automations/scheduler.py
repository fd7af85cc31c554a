"""Sends each automation's prompt when it is due, and records how each run ended.

A slot is a time at which an automation is due. A run's id, and the id of a session that is created for it, follow from
the automation and the slot, so firing again after a crash finds the same session. The next slot is stored in the
transaction that queues the prompt.
"""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import apsw
from msgspec.structs import replace

from moorage.core import commands
from moorage.core import events as ev
from moorage.core.text import dollars, one_line
from moorage.core.values import MODES, SCHEDULED, Message
from moorage.features.automations import store
from moorage.features.automations.api import Automation, AutomationRun
from moorage.features.automations.schedule import next_slot
from moorage.features.automations.state import RunCosts
from moorage.plugin import MoorageError, ToolError
from moorage.runtime.handlers import IdempotencyKey
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions
from moorage.runtime.settings import real_folder
from moorage.store.database import StoreError
from moorage.store.log import put_receipt
from moorage.store.packing import digest
from moorage.workspace.files import require_unmoved

PAUSE_AFTER_FAILURES = 3
DETAIL_WIDTH = 300
RUN_PREFIX = "automation-"


def environment_key(automation_id: str) -> str:
    return f"automation-{automation_id}"


class _OutdatedError(Exception):
    """The automation was paused or removed while it was being fired."""


class Scheduler:
    def __init__(self, services: Services, sessions: LoadedSessions) -> None:
        self._services, self._sessions, self._database = services, sessions, services.database
        self._sleep: asyncio.Task[None] | None = None
        self._is_stale = False
        self._firing = asyncio.Lock()  # so that a run is recorded once, and none overlaps another

    def wake(self) -> None:
        self._is_stale = True
        if self._sleep:
            self._sleep.cancel()

    async def run(self) -> None:
        """Fire automations as they come due, until none is active."""
        clock = self._services.clock
        while not self._services.activity.is_draining:
            self._is_stale = False
            async with self._firing:
                await self._record_ended_runs()
            if (record := await self._database.read(store.next_due)) is None:
                return
            due = record.automation.next_at or 0
            if due <= clock.now():
                with contextlib.suppress(_OutdatedError):
                    async with self._firing:
                        await self._fire(record, due)
            elif not self._is_stale:
                self._sleep = asyncio.create_task(clock.sleep_until(due))
                try:
                    await asyncio.wait([self._sleep])
                finally:
                    self._sleep.cancel()

    async def _fire(self, record: store.AutomationRecord, slot: float) -> None:
        automation, now = record.automation, self._services.clock.now()
        key = f"{RUN_PREFIX}{automation.id}-{round(slot * 1000)}"
        run = AutomationRun(id=key, slot=slot, fired_at=round(now, 3), session_id=None, status="open")
        next_at = await asyncio.to_thread(next_slot, automation, now)

        def advance(run: AutomationRun) -> Callable[[apsw.Connection], None]:
            def write(db: apsw.Connection) -> None:
                if not store.is_due(db, automation.id, slot):
                    raise _OutdatedError
                current = store.find(db, automation.id).automation
                store.update(db, replace(current, next_at=next_at, status="active" if next_at else "done"))
                _record_run(automation.id, run, db)

            return write

        try:
            if await self._has_waiting_run(automation):
                skipped = replace(run, status="skipped", detail="The previous run was still waiting or running.")
                await self._database.write(advance(skipped))
                return
            budget = await self._budget(record)
            if budget is not None and budget <= 0:
                await self._database.write(lambda db: _pause_as_spent(db, automation.id))
                return
            await self._send(record, run, budget, advance)
        except StoreError:
            raise
        except (MoorageError, ToolError) as error:
            await self._database.write(advance(replace(run, status="failed", detail=str(error))))

    async def fire_now(self, record: store.AutomationRecord, idempotency: IdempotencyKey) -> AutomationRun:
        """Run it once, outside its schedule. The run's id follows from the command's."""
        automation, now = record.automation, round(self._services.clock.now(), 3)
        key = f"{RUN_PREFIX}{automation.id}-{digest(idempotency.command_id.encode())[:16]}"

        def record_run(run: AutomationRun) -> Callable[[apsw.Connection], None]:
            def write(db: apsw.Connection) -> None:
                _record_run(automation.id, run, db)
                put_receipt(db, None, idempotency.receipt(run))

            return write

        async with self._firing:
            await self._record_ended_runs()
            if await self._has_waiting_run(automation):
                raise MoorageError("session_busy", "Its previous run is still waiting or running.")
            if (budget := await self._budget(record)) is not None and budget <= 0:
                raise MoorageError("max_cost", "Its runs have reached their cost limit. Raise that, or resume it.")
            run = AutomationRun(id=key, slot=now, fired_at=now, session_id=None, status="open")
            try:
                return await self._send(record, run, budget, record_run)
            except ToolError as error:
                raise MoorageError("invalid_request", f"It cannot run: {error}.") from None

    async def _send(
        self,
        record: store.AutomationRecord,
        run: AutomationRun,
        budget: float | None,
        write_for: Callable[[AutomationRun], Callable[[apsw.Connection], None]],
    ) -> AutomationRun:
        session = await self._session_for(record, run.id)
        if MODES.index(session.state.settings.mode) > MODES.index(record.ceiling):
            raise MoorageError("forbidden", f"Its session is now above {record.ceiling} mode, which it was made for.")
        limits = replace(record.limits, max_cost=budget, automation_id=record.automation.id)
        message = Message(id=run.id, text=record.automation.prompt, origin=SCHEDULED, limits=limits)
        run = replace(run, session_id=session.state.id)
        await session.commit(lambda state: commands.send(state, message), write=write_for(run))
        return run

    async def _budget(self, record: store.AutomationRecord) -> float | None:
        """Count the costs again first, since work that a run started may have spent more after its turn ended."""
        if record.budget is None:
            return None
        key = record.automation.id
        for session_id in [key for key in record.costs if key != store.EARLIER]:
            await self._count_cost(key, session_id)
        return (await self._database.read(lambda db: store.find(db, key))).budget

    async def _count_cost(self, automation_id: str, session_id: str) -> None:
        with contextlib.suppress(MoorageError):  # the session or the automation may have been deleted
            state = (await self._sessions.open(session_id)).state
            if cost := state.slice(RunCosts).cost_of(automation_id, state):
                await self._database.write(lambda db: store.set_cost(db, automation_id, session_id, cost))

    async def _has_waiting_run(self, automation: Automation) -> bool:
        """One run may queue behind a busy session. Runs in new sessions do not overlap."""
        earlier = [run for key, run in await self._database.read(store.open_runs) if key == automation.id]
        if automation.session_id is None or not earlier:
            return bool(earlier)
        queue = (await self._sessions.open(automation.session_id)).state.queue
        return any(run.id in queue for run in earlier)

    async def _session_for(self, record: store.AutomationRecord, key: str) -> Session:
        automation = record.automation
        session_id = automation.session_id or digest(key.encode())[:16]
        if automation.session_id or await self._services.index.has(session_id):
            return await self._sessions.open(session_id)
        await asyncio.to_thread(real_folder, automation.cwd)  # raises if the folder is gone
        await asyncio.to_thread(require_unmoved, Path(automation.cwd))
        created = ev.SessionCreated(cwd=automation.cwd, settings=record.settings)
        environment = await self._services.environments.load(environment_key(automation.id))
        return await self._sessions.create(session_id, created, environment)

    async def _record_ended_runs(self) -> None:
        for automation_id, run in await self._database.read(store.open_runs):
            if ended := await self._outcome(run):
                await self._count_cost(automation_id, run.session_id or "")
                with contextlib.suppress(MoorageError):  # the automation has been removed
                    await self._database.write(partial(_record_run, automation_id, ended))

    async def _outcome(self, run: AutomationRun) -> AutomationRun | None:
        try:
            session = await self._sessions.open(run.session_id or "")
            old = await session.old_turn(run.id)
        except MoorageError as error:
            return replace(run, status="failed", detail=error.message)
        if (turn := old or session.state.turn_info(run.id)) is None:
            return replace(run, status="cancelled", detail="It was withdrawn.")
        detail = one_line(turn.error.message if turn.error else turn.answer, DETAIL_WIDTH)
        return replace(run, status=turn.status, detail=detail) if old or turn.id in session.state.ended else None


def _pause_as_spent(db: apsw.Connection, automation_id: str) -> None:
    record = store.find(db, automation_id)
    reason = f"Its runs have reached their cost limit of {dollars(record.limits.max_cost or 0)}. Resuming renews it."
    store.update(db, replace(record.automation, status="paused", reason=reason))


def _record_run(automation_id: str, run: AutomationRun, db: apsw.Connection) -> None:
    automation = store.find(db, automation_id).automation
    failures = {"failed": automation.failures + 1, "completed": 0}.get(run.status, automation.failures)
    if failures >= PAUSE_AFTER_FAILURES and automation.status == "active":
        automation = replace(automation, status="paused", reason=f"{failures} runs in a row failed. {run.detail}")
    store.update(db, replace(automation, failures=failures))
    store.put_run(db, automation.id, run)
