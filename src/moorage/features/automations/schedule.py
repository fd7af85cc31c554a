"""Computes when an automation is next due. Slots only move forward, so a clock that is set back repeats no run."""

import contextlib
import math
from collections.abc import Mapping
from datetime import datetime
from functools import cache

from msgspec.structs import replace

from moorage.core.errors import MoorageError
from moorage.features.automations.api import Automation

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def scheduled(draft: Automation, after_seconds: float | None, environment: Mapping[str, str], now: float) -> Automation:
    """Validate the automation's schedule, and set its first slot."""
    if sum(map(bool, (draft.cron, draft.every_seconds, after_seconds))) != 1:
        raise MoorageError("invalid_request", "Give exactly one schedule: a cron expression, an interval or a delay.")
    if not draft.prompt.strip():
        raise MoorageError("invalid_request", "The prompt is empty.")
    if not draft.cron:
        delay = draft.every_seconds or after_seconds or 0
        return replace(draft, cron=None, time_zone=None, next_at=round(now + delay, 3))
    cron = " ".join(draft.cron.split())
    automation = replace(draft, cron=_SHORTHANDS.get(cron.lower(), cron), time_zone=_zone(draft.time_zone, environment))
    if (first := next_slot(automation, now)) is None:
        raise MoorageError("invalid_request", f"The cron expression {cron[:100]!r} never comes due.")
    return replace(automation, next_at=first)


def scheduled_by_words(draft: Automation, text: str, environment: Mapping[str, str], now: float) -> Automation:
    """The same, for a schedule in plain words. A time zone in them takes the place of the draft's."""
    from zoneinfo import ZoneInfo

    from moorage.features.automations import words

    text, named = words.split_zone(text)
    zone = _zone(named or draft.time_zone, environment)
    wanted = words.read_schedule(text, datetime.fromtimestamp(now, ZoneInfo(zone)))
    draft = replace(draft, cron=wanted.cron, every_seconds=wanted.every_seconds, time_zone=zone, next_at=None)
    automation = scheduled(draft, wanted.after_seconds, environment, now)
    return replace(automation, time_zone=zone) if wanted.after_seconds else automation


def described(automation: Automation) -> Automation:
    """Fill in `schedule`, which is not stored."""
    from moorage.features.automations import words

    return replace(automation, schedule=words.describe(automation))


def next_slot(automation: Automation, now: float) -> float | None:
    """Return the first slot after both `now` and the current slot, so that missed slots cause a single run."""
    due = automation.next_at or now
    if automation.every_seconds:
        missed = math.floor(max(0, now - due) / automation.every_seconds)
        return round(due + (missed + 1) * automation.every_seconds, 3)
    if not automation.cron:
        return None
    from zoneinfo import ZoneInfo

    from cronsim import CronSim, CronSimError

    after = max(due, now)
    try:
        slots = CronSim(automation.cron, datetime.fromtimestamp(after, ZoneInfo(automation.time_zone or "UTC")))
    except CronSimError as error:
        message = f'{automation.cron[:100]!r} is not a cron expression ({str(error).lower()}). Try "30 9 * * mon-fri".'
        raise MoorageError("invalid_request", message) from None
    # When daylight saving ends an hour repeats, and cronsim may return a time that has passed.
    return next((slot.timestamp() for slot in slots if slot.timestamp() > after), None)


@cache
def _zones() -> dict[str, str]:
    from zoneinfo import available_timezones

    return {name.lower(): name for name in available_timezones()}


def _zone(given: str | None, environment: Mapping[str, str]) -> str:
    zones = _zones()
    written = given or environment.get("TZ", "").lstrip(":")
    if found := zones.get(written.strip().lower().replace(" ", "_")):
        return found
    if given:
        raise MoorageError("invalid_request", f'There is no time zone {written[:100]!r}. Name one as "Europe/Paris".')
    from tzlocal import get_localzone_name

    with contextlib.suppress(LookupError, ValueError, OSError):
        return zones[(get_localzone_name() or "").lower()]
    return "UTC"
