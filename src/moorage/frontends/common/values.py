"""Parsers for the numbers, amounts and times that people type on the command line."""

import contextlib
import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable

from moorage.core.errors import MoorageError
from moorage.core.values import MAX_TIMEOUT_SECONDS


def whole_number(least: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not re.fullmatch(r"\d{1,15}", text.strip()) or int(text) < least:
            raise ArgumentTypeError(f"{text!r} is not a whole number of {least} or more")
        return int(text)

    return convert


def choice_name(text: str) -> str:
    return text.lower().replace("_", "-")


def dollars(text: str) -> float:
    if not re.fullmatch(r"\$?(\d{1,9}\.?\d*|\.\d+)", text.strip()) or not (amount := float(text.strip(" $"))):
        raise ArgumentTypeError(f"{text!r} is not an amount of dollars above 0, such as 2.50")
    return amount


def seconds(text: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([smhd]?)", text.strip().lower())
    length = float(found[1]) * {"m": 60, "h": 3600, "d": 86400}.get(found[2], 1) if found else math.nan
    if not 0 < length <= MAX_TIMEOUT_SECONDS:
        raise ArgumentTypeError(f"{text!r} is not a time such as 90, 15m or 2h, of at most a year")
    return length


def moment(text: str) -> float | None:
    """Parses a future time, given as a duration, a time of day or a date. Returns None for "now"."""
    from datetime import datetime, time, timedelta

    written, now = text.strip().lower(), datetime.now()
    if written in ("now", "off"):
        return None
    with contextlib.suppress(ArgumentTypeError):
        return now.timestamp() + seconds(written)
    with contextlib.suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d\d?:\d\d", written):
            today = datetime.combine(now, time.fromisoformat(written.zfill(5)))
            return (today + timedelta(days=today <= now)).timestamp()
        midnight = datetime.combine(now + timedelta(days=1), time())
        when = (midnight if written == "tomorrow" else datetime.fromisoformat(written.upper())).timestamp()
        if now.timestamp() < when < 2**33:
            return when
    raise MoorageError("usage", f"{text[:60]!r} is not a time to come. Try 2h, 3d, 14:30, tomorrow or 2031-01-05.")
