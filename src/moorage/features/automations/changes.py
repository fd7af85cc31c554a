"""Creates, pauses and removes automations. The operations and the tool both use it."""

import asyncio
from collections.abc import Mapping

import apsw
from msgspec.structs import replace

from moorage.core.errors import MoorageError
from moorage.core.text import mask
from moorage.features.automations import store
from moorage.features.automations.api import Automation
from moorage.features.automations.schedule import next_slot, scheduled
from moorage.features.automations.scheduler import environment_key
from moorage.features.automations.store import AutomationRecord
from moorage.runtime.services import Services


async def prepare(
    services: Services, requested: Automation, after_seconds: float | None, environment: Mapping[str, str]
) -> Automation:
    """Check the schedule, mask secrets in the prompt, and store the environment that new sessions will need."""
    requested = replace(requested, prompt=mask(requested.prompt, await services.secrets(environment)))
    automation = await asyncio.to_thread(scheduled, requested, after_seconds, environment, services.clock.now())
    if automation.session_id is None:
        await services.environments.save(environment_key(automation.id), dict(environment))
    return automation


def add(services: Services, db: apsw.Connection, record: AutomationRecord) -> None:
    """Remove old finished ones first, or an agent that polls with one-off timers would reach the limit."""
    for automation_id in store.old_finished_ids(db):
        remove(services, db, automation_id)
    store.add(db, record)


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
