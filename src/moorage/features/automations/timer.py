"""The timer. It sends each prompt when it is due, and records how each run ended.

A run's id, and the id of a session that is made for it, follow from the automation and the slot. So firing again
after a crash finds the same session, and the slot moves on only together with the prompt.
"""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

import apsw
from msgspec.structs import replace

from moorage.core import commands
from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.text import dollars, one_line
from moorage.core.values import MODES, SCHEDULED, Message
from moorage.features.automations import store as table
from moorage.features.automations.api import Automation, AutomationRun
from moorage.features.automations.schedule import next_slot
from moorage.features.automations.state import RunCosts
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import Sessions
from moorage.runtime.settings import real_folder
from moorage.store.database import StoreError
from moorage.store.packing import digest
from moorage.workspace.errors import ToolError
from moorage.workspace.files import require_unmoved

PAUSE_AFTER_FAILURES = 3
DETAIL_WIDTH = 300
RUN_PREFIX = "automation-"


def environment_key(automation_id: str) -> str:
    return f"automation-{automation_id}"


class _OutdatedError(Exception):
    """The automation was paused or removed while it was being fired."""


class Timer:
    def __init__(self, services: Services, sessions: Sessions) -> None:
        self._services, self._sessions, self._database = services, sessions, services.database
        self._alarm: asyncio.Task[None] | None = None
        self._is_stale = False

    def look_again(self) -> None:
        self._is_stale = True
        if self._alarm:
            self._alarm.cancel()

    async def run(self) -> None:
        """Returns when nothing is scheduled."""
        clock = self._services.clock
        while not self._services.activity.is_draining:
            self._is_stale = False
            await self._settle_runs()
            if (record := await self._database.read(table.soonest)) is None:
                return
            due = record.automation.next_at or 0
            if due <= clock.now():
                with contextlib.suppress(_OutdatedError):
                    await self._fire(record, due)
            elif not self._is_stale:
                self._alarm = asyncio.create_task(clock.sleep_until(due))
                try:
                    await asyncio.wait([self._alarm])
                finally:
                    self._alarm.cancel()

    async def _fire(self, record: table.AutomationRecord, slot: float) -> None:
        automation, now = record.automation, self._services.clock.now()
        key = f"{RUN_PREFIX}{automation.id}-{round(slot * 1000)}"
        run = AutomationRun(id=key, slot=slot, fired_at=round(now, 3), session_id=None, status="open")
        following = await asyncio.to_thread(next_slot, automation, now)

        def moving_on(run: AutomationRun) -> Callable[[apsw.Connection], None]:
            def write(db: apsw.Connection) -> None:
                if not table.is_due(db, automation.id, slot):
                    raise _OutdatedError
                moved = replace(table.find(db, automation.id).automation, next_at=following)
                _note(db, replace(moved, status="active" if following else "done"), run)

            return write

        try:
            if await self._has_one_waiting(automation):
                skipped = replace(run, status="skipped", detail="The run before it had not had its turn yet.")
                await self._database.write(moving_on(skipped))
                return
            budget = await self._budget(record)
            if budget is not None and budget <= 0:
                await self._database.write(lambda db: _pause_as_spent(db, automation.id))
                return
            session = await self._session_for(record, key)
            if MODES.index(session.state.settings.mode) > MODES.index(record.ceiling):
                raise MoorageError(
                    "forbidden", f"Its session is now above {record.ceiling} mode, which it was made for."
                )
            limits = replace(record.limits, max_cost=budget, automation_id=automation.id)
            message = Message(id=key, text=automation.prompt, origin=SCHEDULED, limits=limits)
            write = moving_on(replace(run, session_id=session.state.id))
            await session.commit(lambda state: commands.send(state, message), write=write)
        except StoreError:
            raise
        except (MoorageError, ToolError) as error:
            await self._database.write(moving_on(replace(run, status="failed", detail=str(error))))

    async def _budget(self, record: table.AutomationRecord) -> float | None:
        """A run's goal or child agents may have spent more since its turn ended."""
        if record.budget is None:
            return None
        key = record.automation.id
        for session_id in filter(None, record.costs):
            await self._count_cost(key, session_id)
        return (await self._database.read(lambda db: table.find(db, key))).budget

    async def _count_cost(self, automation_id: str, session_id: str) -> None:
        with contextlib.suppress(MoorageError):  # either may have been deleted
            state = (await self._sessions.open(session_id)).state
            if cost := state.slice(RunCosts).cost_of(automation_id, state):
                await self._database.write(lambda db: table.set_cost(db, automation_id, session_id, cost))

    async def _has_one_waiting(self, automation: Automation) -> bool:
        """One run may queue behind a busy session. Runs in new sessions do not overlap."""
        earlier = [run for key, run in await self._database.read(table.open_runs) if key == automation.id]
        if automation.session_id is None or not earlier:
            return bool(earlier)
        queue = (await self._sessions.open(automation.session_id)).state.queue
        return any(run.id in queue for run in earlier)

    async def _session_for(self, record: table.AutomationRecord, key: str) -> Session:
        automation = record.automation
        session_id = automation.session_id or digest(key.encode())[:16]
        if automation.session_id or await self._services.index.has(session_id):
            return await self._sessions.open(session_id)
        await asyncio.to_thread(real_folder, automation.cwd)  # only to see that it is still there
        await asyncio.to_thread(require_unmoved, Path(automation.cwd))
        created = ev.SessionCreated(cwd=automation.cwd, settings=record.settings)
        environment = await self._services.environments.load(environment_key(automation.id))
        return await self._sessions.create(session_id, created, environment)

    async def _settle_runs(self) -> None:
        for automation_id, run in await self._database.read(table.open_runs):
            if ended := await self._ended(run):
                await self._count_cost(automation_id, run.session_id or "")
                with contextlib.suppress(MoorageError):  # it has been removed
                    await self._record(automation_id, ended)

    async def _record(self, automation_id: str, run: AutomationRun) -> None:
        await self._database.write(lambda db: _note(db, table.find(db, automation_id).automation, run))

    async def _ended(self, run: AutomationRun) -> AutomationRun | None:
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
    record = table.find(db, automation_id)
    reason = f"Its runs have reached their cost limit of {dollars(record.limits.max_cost or 0)}. Resuming renews it."
    table.update(db, replace(record.automation, status="paused", reason=reason))


def _note(db: apsw.Connection, automation: Automation, run: AutomationRun) -> None:
    failures = {"failed": automation.failures + 1, "completed": 0}.get(run.status, automation.failures)
    if failures >= PAUSE_AFTER_FAILURES and automation.status == "active":
        automation = replace(automation, status="paused", reason=f"{failures} runs in a row failed. {run.detail}")
    table.update(db, replace(automation, failures=failures))
    table.put_run(db, automation.id, run)
