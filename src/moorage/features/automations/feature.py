"""Handles the operations on automations, and runs the scheduler. The host stays up while one is active."""

import asyncio
import os
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import apsw
from msgspec.structs import replace

from moorage.core import events as ev
from moorage.core.ids import new_id
from moorage.core.text import mask
from moorage.core.values import Limits
from moorage.features.automations import api as op
from moorage.features.automations import changes, store
from moorage.features.automations.schedule import described, next_slot, scheduled_by_words
from moorage.features.automations.scheduler import RUN_PREFIX, Scheduler, environment_key
from moorage.features.automations.state import RunCosts
from moorage.features.automations.tools import AutomationTool
from moorage.features.automations.view import AutomationView
from moorage.plugin import Feature, MoorageError
from moorage.protocol.base import Done, Operation
from moorage.protocol.sessions import SessionCreate
from moorage.runtime.handlers import AccessCheck, IdempotencyKey, handles
from moorage.runtime.senders import SENDER, with_sender
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions
from moorage.runtime.settings import choose_settings, real_folder
from moorage.tools.base import AnyTool

PREVIEWED_RUNS = 3

R = TypeVar("R")

_RESTORED = "The root was restored from a backup, so it may have run since."


class AutomationFeature(Feature):
    slice = RunCosts
    migrations = store.MIGRATIONS

    def __init__(self, services: Services, sessions: LoadedSessions) -> None:
        super().__init__(services, sessions)
        self._scheduler = Scheduler(services, sessions)
        self._has_started = False

    def tools(self) -> Sequence[AnyTool]:
        return [AutomationTool(self.services, self._reschedule)]

    def view(self) -> AutomationView:
        return AutomationView()

    async def start(self) -> None:
        if await self.services.index.meta("is_backup"):
            await self.services.database.write(lambda db: store.pause_where(db, lambda _: True, _RESTORED))
        self._has_started = True
        self._reschedule()

    async def forget(self, session_id: str) -> None:
        def remove(db: apsw.Connection) -> None:
            for automation in store.list_all(db):
                if automation.session_id == session_id:
                    store.remove(db, automation.id)

        await self.services.database.write(remove)
        self._reschedule()

    def after_commit(self, session: Session, events: Sequence[ev.Event]) -> None:
        for event in events:
            match event:
                case ev.TurnEnded(turn_id=key) | ev.MessageWithdrawn(message_id=key) if key.startswith(RUN_PREFIX):
                    self._reschedule()
                case _:
                    pass

    async def check_access(self, operation: Operation[Any], check: AccessCheck) -> Operation[Any]:
        if isinstance(operation, op.AutomationCreate):  # its runs fail if the session is later raised above this mode
            return replace(operation, mode=operation.mode or check.access)
        assert isinstance(operation, op.AutomationPause | op.AutomationDelete | op.AutomationEdit | op.AutomationFire)
        record = await self.services.database.read(lambda db: store.find(db, operation.automation_id))
        found, is_edit = record.automation, isinstance(operation, op.AutomationEdit)
        if is_edit and record.limits.sender != SENDER.get():  # only its maker's folder and environment were checked
            check.require("full", "Editing an automation that someone else made")
        if isinstance(operation, op.AutomationEdit) and operation.mode and found.mode == "read-only":
            check.require("full", "Letting a read-only automation write")  # its folder may be unfit for that
        check.require(found.mode, f"The automation runs in {found.mode} mode, so it")
        if found.session_id and await self.services.index.has(found.session_id):
            await check.check_session(found.session_id, gives_work=is_edit or isinstance(operation, op.AutomationFire))
        return replace(operation, automation_id=found.id)

    async def pairings_revoked(self, pairing_ids: Collection[str], reason: str) -> None:
        def is_theirs(record: store.AutomationRecord) -> bool:
            return record.limits.sender is not None and record.limits.sender.pairing_id in pairing_ids

        await self.services.database.write(lambda db: store.pause_where(db, is_theirs, reason))
        self._reschedule()

    def _reschedule(self) -> None:
        if self._has_started:
            self._scheduler.wake()
            self.run_in_background("scheduler", self._scheduler.run)

    async def _commit(self, idempotency: IdempotencyKey, change: Callable[[apsw.Connection], R]) -> R:
        result = await self.services.log.write_with_receipt(change, idempotency.receipt)
        self._reschedule()
        return result

    @handles(op.AutomationCreate)
    async def _create(self, request: op.AutomationCreate, idempotency: IdempotencyKey) -> op.Automation:
        environment, session_id = request.environment or dict(os.environ), None
        if request.session_id and not (request.cwd or request.model):
            state = (await self.sessions.open(request.session_id)).state
            cwd, settings, session_id = state.cwd, state.settings, state.id
        elif request.cwd and not request.session_id:
            cwd = await asyncio.to_thread(real_folder, request.cwd)
            chosen = SessionCreate(cwd=cwd, model=request.model, mode=request.mode)
            settings = await choose_settings(self.services, cwd, environment, None, chosen)
        else:
            raise MoorageError("invalid_request", "Give either a session, or a folder and a model for new sessions.")
        requested = op.Automation(
            id=new_id(8),
            prompt=request.prompt,
            cwd=cwd,
            mode=settings.mode,
            session_id=session_id,
            model=None if session_id else settings.model,
            cron=request.cron,
            time_zone=request.time_zone,
            every_seconds=request.every_seconds,
            max_cost=request.max_cost,
            schedule=request.schedule or "",
        )
        automation = await changes.prepare(self.services, requested, request.after_seconds, environment)
        limits = with_sender(Limits(max_cost=request.max_cost))

        def add(db: apsw.Connection) -> op.Automation:
            changes.add(self.services, db, store.AutomationRecord(automation, settings, limits, request.mode or "full"))
            return described(automation)

        return await self._commit(idempotency, add)

    @handles(op.AutomationList)
    async def _list(self, request: op.AutomationList) -> op.Automations:
        session_id = request.session_id and (await self.services.index.find(request.session_id)).id
        found = await self.services.database.read(store.list_all)
        return op.Automations(automations=tuple(described(a) for a in found if session_id in (None, a.session_id)))

    @handles(op.AutomationPause)
    async def _pause(self, request: op.AutomationPause, idempotency: IdempotencyKey) -> op.Automation:
        def pause(db: apsw.Connection) -> op.Automation:
            record = store.find(db, request.automation_id)
            if not request.paused and record.budget is not None and record.budget <= 0:
                store.put(db, record.with_budget_renewed())
            changed = changes.set_paused(record.automation, self.services.clock.now(), paused=request.paused)
            return described(store.update(db, changed))

        return await self._commit(idempotency, pause)

    @handles(op.AutomationEdit)
    async def _edit(self, request: op.AutomationEdit, idempotency: IdempotencyKey) -> op.Automation:
        services = self.services
        record = await services.database.read(lambda db: store.find(db, request.automation_id))
        found = record.automation
        environment = await services.environments.load(found.session_id or environment_key(found.id))
        request = replace(request, prompt=request.prompt and mask(request.prompt, await services.secrets(environment)))
        if request.model:
            request = replace(
                request, model=(await services.connections(environment, found.cwd)).endpoint(request.model).name
            )
        # A first try loads the time zones, and finds any mistake, outside the thread that every session's writes need.
        await asyncio.to_thread(changes.edited, record, request, environment, services.clock.now())

        def edit(db: apsw.Connection) -> op.Automation:
            changed = changes.edited(store.find(db, found.id), request, environment, services.clock.now())
            store.put(db, changed)
            return described(changed.automation)

        return await self._commit(idempotency, edit)

    @handles(op.AutomationFire)
    async def _fire(self, request: op.AutomationFire, idempotency: IdempotencyKey) -> op.AutomationRun:
        record = await self.services.database.read(lambda db: store.find(db, request.automation_id))
        return await self._scheduler.fire_now(record, idempotency)

    @handles(op.SchedulePreview)
    async def _preview(self, request: op.SchedulePreview) -> op.ScheduleInfo:
        draft = op.Automation(id="", prompt="?", cwd="", mode="read-only", time_zone=request.time_zone)
        now = self.services.clock.now()
        automation = await asyncio.to_thread(scheduled_by_words, draft, request.schedule, os.environ, now)
        upcoming = [automation.next_at or now]
        while len(upcoming) < PREVIEWED_RUNS and (slot := next_slot(automation, upcoming[-1] + 0.01)):
            upcoming.append(slot)
        words = described(automation).schedule
        return op.ScheduleInfo(schedule=words, time_zone=automation.time_zone, upcoming=tuple(upcoming))

    @handles(op.AutomationDelete)
    async def _delete(self, request: op.AutomationDelete, idempotency: IdempotencyKey) -> Done:
        def delete(db: apsw.Connection) -> Done:
            changes.remove(self.services, db, store.find(db, request.automation_id).automation.id)
            return Done()

        return await self._commit(idempotency, delete)

    @handles(op.AutomationHistory)
    async def _history(self, request: op.AutomationHistory) -> op.AutomationRuns:
        def read(db: apsw.Connection) -> op.AutomationRuns:
            return op.AutomationRuns(runs=tuple(store.runs(db, store.find(db, request.automation_id).automation.id)))

        return await self.services.database.read(read)
