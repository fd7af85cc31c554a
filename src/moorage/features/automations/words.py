"""Reads a schedule from plain words, and writes one in words that read back as the same schedule."""

import re
from datetime import date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from moorage.core.errors import MoorageError
from moorage.core.text import count, joined_with_and
from moorage.core.values import MAX_TIMEOUT_SECONDS
from moorage.features.automations.api import Automation

MAX_SECONDS = 10 * MAX_TIMEOUT_SECONDS
USUAL_TIME = time(9)

_EXAMPLES = '"every 15 minutes", "weekdays at 9:30", "monthly on the 1st", "tomorrow at 8am" or a cron expression'
_DAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_DAY_NUMBERS = {
    name: number for number, day in enumerate(_DAYS) for name in (day, f"{day}s", day[:3], day[:4], day[:5])
} | {"weds": 3}
_DAY_SETS = {"day": "*", "daily": "*", "weekday": "1-5", "weekend": "0,6", "week": "1", "weekly": "1"}
_UNITS = {"week": 604800, "day": 86400, "hour": 3600, "minute": 60, "second": 1}
_UNIT_SECONDS = {name: size for unit, size in _UNITS.items() for name in (unit, f"{unit}s", unit[0])} | {
    **dict.fromkeys(("hr", "hrs"), 3600),
    **dict.fromkeys(("min", "mins"), 60),
    **dict.fromkeys(("sec", "secs"), 1),
}
_NAMED_DAYS = {"first": "1", "last": "L"}
_NAMED_TIMES = {"noon": time(12), "midnight": time(0)}

_ZONE = re.compile(r"(?i)(?:,? \(?|,? in )(UTC|GMT|[a-z_]{3,}/[a-z][\w/+-]*)(?: time)?\)?$")
_CRON = re.compile(r"@\w+|[\d*][\d*,/-]* [\d*][\d*,/-]*( [\w*,/#-]+){3,4}")
_TIME = r"(?:\d\d?(?::\d\d){0,2} ?[ap]m|\d\d?(?::\d\d){1,2}|noon|midnight)"
_TIMES = re.compile(rf"(?:\bat (?:{_TIME}|\d\d?)|\b{_TIME})(?:(?:,? and|,) (?:at )?(?:{_TIME}|\d\d?))*\b")
_MONTHLY = re.compile(
    r"(?:monthly|every month)(?: on (?:the |day )?(\d\d?|first|last)\w*(?: day)?)?"
    r"|(?:on )?(?:the )?(\d\d?|first|last)\w*(?: day)? of (?:every|the) month"
)


class Schedule(NamedTuple):
    """It has one of the three."""

    cron: str | None = None
    every_seconds: float | None = None
    after_seconds: float | None = None


def split_zone(text: str) -> tuple[str, str | None]:
    """Return the words without the time zone that they may end in, and that zone."""
    words = " ".join(text.split()).rstrip(".")
    found = _ZONE.search(words)
    return (words[: found.start()], found[1]) if found else (words, None)


def read_schedule(words: str, now: datetime) -> Schedule:
    """`now` is in the schedule's time zone."""
    text = words.lower().replace("each ", "every ").rpartition("(cron ")[2]
    if _CRON.fullmatch(text) and not re.search(r" (at|of|on|and) ", text):
        return Schedule(cron=text)
    try:
        return _read_words(text, now)
    except (ValueError, LookupError, OverflowError):
        raise MoorageError("invalid_request", f"{words!r} is not a schedule. Try {_EXAMPLES}.") from None


def _read_words(text: str, now: datetime) -> Schedule:
    if found := re.fullmatch(r"(?:hourly|every hour) at :?([0-5]?\d)(?: minutes past)?", text):
        return Schedule(cron=f"{int(found[1])} * * * *")
    if found := re.fullmatch(r"(?:once )?(?:in|after) (.+)", text):
        return Schedule(after_seconds=_seconds(found[1]))
    if text == "hourly" or re.fullmatch(r"every ([\d.].*[a-z]|second|minute|hour)", text):
        return Schedule(every_seconds=3600 if text == "hourly" else _seconds(text.removeprefix("every ")))
    found = _TIMES.search(text)
    times = [_time(part) for part in re.findall(rf"{_TIME}|\d+", found[0])] if found else [USUAL_TIME]
    days = " ".join(_TIMES.sub("", text, count=1).split()).strip(", ")
    if found := _MONTHLY.fullmatch(days):
        day = found[1] or found[2] or "1"
        return Schedule(cron=f"{_cron_times(times)} {_NAMED_DAYS.get(day, day)} * *")
    if re.match(r"every |daily|weekly|(on )?(week\w+s$|\w+days\b|[a-z]+(-| to |,| and )[ a-z])", days):
        return Schedule(cron=f"{_cron_times(times)} * * {_weekdays(days)}")
    if not text or len(times) > 1:
        raise ValueError(text)
    return Schedule(after_seconds=_delay(re.sub(r"^(once\b ?)?(on |next )?", "", days), times[0], now))


def _seconds(text: str) -> float:
    text = re.sub(r"^(an? |(?=[a-z]))", "1 ", text, count=1)
    part = r"(\d+(?:\.\d+)?) ?([a-z]++)(?:,? and |,? )?"
    if not re.fullmatch(f"(?:{part})+", text):
        raise ValueError(text)
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(part, text))
    if not 1 <= seconds <= MAX_SECONDS:
        raise MoorageError("invalid_request", "An interval or a delay must be between a second and ten years.")
    return seconds


def _time(text: str) -> time:
    if text in _NAMED_TIMES:
        return _NAMED_TIMES[text]
    hour, *rest = map(int, re.findall(r"\d+", text))
    if text.endswith("m"):
        if not 1 <= hour <= 12:
            raise ValueError(text)
        hour = hour % 12 + 12 * text.endswith("pm")
    minute, second = (*rest, 0, 0)[:2]
    return time(hour, minute, second)


def _cron_times(times: list[time]) -> str:
    if len({moment.minute for moment in times}) > 1:
        raise MoorageError(
            "invalid_request", "The times of one schedule must share their minutes, as 9:30 and 17:30 do."
        )
    return f"{times[0].minute} {','.join(map(str, sorted({moment.hour for moment in times})))}"


def _weekdays(text: str) -> str:
    text = re.sub(r"^(every week on|weekly on|every|on) ", "", text)
    if named := _DAY_SETS.get(text.removesuffix("s")):
        return named
    numbers: set[int] = set()
    for part in re.split(r",? and |, ?", text):
        ends = [_DAY_NUMBERS[name] for name in re.split(r"-| to ", part)]
        numbers |= {(ends[0] + step) % 7 for step in range((ends[-1] - ends[0]) % 7 + 1)}
    return "1-5" if numbers == {1, 2, 3, 4, 5} else ",".join(map(str, sorted(numbers)))


def _delay(day: str, moment: time, now: datetime) -> float:
    """With no date, it means the next such time."""
    today = now.date()
    if day in ("today", "tomorrow"):
        dates = [today + timedelta(days=day == "tomorrow")]
    elif not day or day in _DAY_NUMBERS:
        coming = (today + timedelta(days=ahead) for ahead in range(8))
        dates = [each for each in coming if not day or each.isoweekday() % 7 == _DAY_NUMBERS[day]]
    else:
        dates = [date.fromisoformat(day)]
    for each in dates:
        if 0 < (delay := datetime.combine(each, moment, now.tzinfo).timestamp() - now.timestamp()) <= MAX_SECONDS:
            return delay
    raise MoorageError("invalid_request", f"{dates[0]} at {moment:%H:%M} has passed, or is more than ten years away.")


def describe(automation: Automation) -> str:
    zone = automation.time_zone
    if automation.every_seconds:
        return f"every {_interval(automation.every_seconds)}"
    if automation.cron:
        words = _cron_words(automation.cron)
        return f"{words} ({zone})" if words else f"{_explained(automation.cron)} (cron {automation.cron}, {zone})"
    if automation.next_at is None:
        return "once"
    moment = datetime.fromtimestamp(automation.next_at, ZoneInfo(zone or "UTC"))
    return f"once on {moment:%Y-%m-%d at %H:%M}{f':{moment:%S}' if moment.second else ''} ({zone or 'UTC'})"


def _interval(seconds: float) -> str:
    if seconds % 1:
        return f"{seconds} seconds"
    parts, left = [], int(seconds)
    for unit, size in _UNITS.items():
        number, left = divmod(left, size)
        parts += [count(number, unit).replace(",", "")] if number else []
    text = " ".join(parts)
    return text[2:] if text in ("1 hour", "1 minute", "1 second") else text


def _cron_words(cron: str) -> str | None:
    """Return None for an expression that plain words cannot say."""
    if not (found := re.fullmatch(r"(\d+) (\*|[\d,]+) (\*|\d+|l) \* ([\w*,-]+)", cron.lower())):
        return None
    minute, hours, day, weekdays = found.groups()
    if hours == "*":
        return f"every hour at :{int(minute):02}" if day == weekdays == "*" else None
    times = joined_with_and([f"{int(hour)}:{int(minute):02}" for hour in hours.split(",")])
    if day != "*":
        which = "the last day" if day == "l" else f"day {day}"
        return f"monthly on {which} at {times}" if weekdays == "*" else None
    days = _weekday_words(weekdays)
    return days and f"{days} at {times}"


def _weekday_words(field: str) -> str | None:
    if field == "*":
        return "every day"
    try:
        numbers = _weekdays(re.sub(r"\d+", lambda found: _DAYS[int(found[0]) % 7], field.replace("0-7", "0-6")))
    except KeyError:
        return None
    if named := {"1-5": "weekdays", "0,6": "weekends"}.get(numbers):
        return named
    return f"every {joined_with_and([_DAYS[int(number)].capitalize() for number in numbers.split(',')])}"


def _explained(cron: str) -> str:
    from cronsim import CronSim

    text = CronSim(cron, datetime.now()).explain()
    return text[:1].lower() + text[1:]
