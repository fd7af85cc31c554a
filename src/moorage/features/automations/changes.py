"""Making, pausing and removing an automation, for a client and for the agent alike."""

import asyncio
from collections.abc import Mapping

import apsw
from msgspec.structs import replace

from moorage.core.errors import MoorageError
from moorage.core.text import mask
from moorage.features.automations import store as table
from moorage.features.automations.api import Automation
from moorage.features.automations.schedule import next_slot, scheduled
from moorage.features.automations.store import AutomationRecord
from moorage.features.automations.timer import environment_key
from moorage.runtime.services import Services


async def draft(
    services: Services, wish: Automation, after_seconds: float | None, environment: Mapping[str, str]
) -> Automation:
    """The automation to add. The environment for its new sessions is stored here."""
    wish = replace(wish, prompt=mask(wish.prompt, await services.secrets(environment)))
    automation = await asyncio.to_thread(scheduled, wish, after_seconds, environment, services.clock.now())
    if automation.session_id is None:
        await services.environments.save(environment_key(automation.id), dict(environment))
    return automation


def add(services: Services, db: apsw.Connection, record: AutomationRecord) -> None:
    """Timers that have fired make room, or an agent that polls with them would use up the root's automations."""
    for automation_id in table.outlived(db):
        remove(services, db, automation_id)
    table.add(db, record)


def paused(automation: Automation, is_paused: bool, now: float) -> Automation:
    """The slots that passed during a pause are dropped, unless there is only the one."""
    if automation.status == "done":
        raise MoorageError("invalid_request", f"Automation {automation.id} has run, and has no slot left.")
    if is_paused:
        return replace(automation, status="paused")
    if automation.status == "active":
        return automation
    is_ahead = (automation.next_at or 0) > now
    due = automation.next_at if is_ahead else next_slot(automation, now) or automation.next_at
    return replace(automation, status="active", reason="", failures=0, next_at=due)


def remove(services: Services, db: apsw.Connection, automation_id: str) -> None:
    table.remove(db, automation_id)
    services.environments.delete(environment_key(automation_id))
