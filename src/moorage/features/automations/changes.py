"""Creates, edits, pauses and removes automations. The operations and the tool both use it."""

import asyncio
from collections.abc import Mapping

import apsw
from msgspec.structs import replace

from moorage.core.errors import MoorageError
from moorage.core.text import mask
from moorage.features.automations import store
from moorage.features.automations.api import Automation, AutomationEdit
from moorage.features.automations.schedule import next_slot, scheduled, scheduled_by_words
from moorage.features.automations.scheduler import environment_key
from moorage.features.automations.store import AutomationRecord
from moorage.runtime.services import Services


async def prepare(
    services: Services, requested: Automation, after_seconds: float | None, environment: Mapping[str, str]
) -> Automation:
    """Check the schedule, mask secrets in the prompt, and store the environment that new sessions will need.

    The request's `schedule` is what the user wrote.
    """
    requested = replace(requested, prompt=mask(requested.prompt, await services.secrets(environment)))
    words, requested, now = requested.schedule, replace(requested, schedule=""), services.clock.now()
    if not words:
        automation = await asyncio.to_thread(scheduled, requested, after_seconds, environment, now)
    elif requested.cron or requested.every_seconds or after_seconds:
        raise MoorageError(
            "invalid_request", "Give exactly one schedule: words, a cron expression, an interval or a delay."
        )
    else:
        automation = await asyncio.to_thread(scheduled_by_words, requested, words, environment, now)
    if automation.session_id is None:
        await services.environments.save(environment_key(automation.id), dict(environment))
    return automation


def add(services: Services, db: apsw.Connection, record: AutomationRecord) -> None:
    """Remove old finished ones first, or an agent that polls with one-off timers would reach the limit."""
    for automation_id in store.old_finished_ids(db):
        remove(services, db, automation_id)
    store.add(db, record)


def edited(
    record: AutomationRecord, edit: AutomationEdit, environment: Mapping[str, str], now: float
) -> AutomationRecord:
    """Apply an edit whose prompt has been masked and whose model has been checked."""
    old = record.automation
    if old.session_id and (edit.model or edit.mode):
        raise MoorageError("invalid_request", "This automation runs in a session, which keeps its own model and mode.")
    if edit.prompt is not None and not edit.prompt.strip():
        raise MoorageError("invalid_request", "The prompt is empty.")
    new = replace(old, prompt=edit.prompt or old.prompt, model=edit.model or old.model, mode=edit.mode or old.mode)
    if words := edit.schedule or (edit.time_zone and old.cron):
        new = scheduled_by_words(replace(new, time_zone=edit.time_zone or old.time_zone), words, environment, now)
        new = replace(new, status="active") if old.status == "done" else new
    elif edit.time_zone:
        raise MoorageError("invalid_request", "This schedule has no time of day. Give a schedule with the time zone.")
    if edit.max_cost is not None:
        new = replace(new, max_cost=edit.max_cost or None)
        record = replace(record, limits=replace(record.limits, max_cost=new.max_cost))
    settings = replace(
        record.settings, model=edit.model or record.settings.model, mode=edit.mode or record.settings.mode
    )
    return replace(record, automation=new, settings=settings, ceiling=edit.mode or record.ceiling)


def set_paused(automation: Automation, now: float, *, paused: bool) -> Automation:
    """Resuming skips the slots that passed during the pause, except for an automation that runs only once."""
    if automation.status == "done":
        raise MoorageError("invalid_request", f"Automation {automation.id} has already finished.")
    if paused:
        return replace(automation, status="paused")
    if automation.status == "active":
        return automation
    is_ahead = (automation.next_at or 0) > now
    due = automation.next_at if is_ahead else next_slot(automation, now) or automation.next_at
    return replace(automation, status="active", reason="", failures=0, next_at=due)


def remove(services: Services, db: apsw.Connection, automation_id: str) -> None:
    store.remove(db, automation_id)
    services.environments.delete(environment_key(automation_id))
