from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from moorage import protocol as p
from moorage.features.automations.schedule import next_slot, scheduled
from tests.rig import refusal

BLANK = p.Automation(id="a", prompt="Go.", cwd="/", mode="auto")
PARIS = ZoneInfo("Europe/Paris")


def at(text, fold=0):
    return datetime.fromisoformat(text).replace(tzinfo=PARIS, fold=fold).timestamp()


def make(now, environment=(), after_seconds=None, **timing):
    return scheduled(replace(BLANK, **timing), after_seconds, dict(environment), now)


def test_a_daily_slot_comes_once_on_the_days_that_the_clocks_change():
    autumn = make(at("2030-10-27 00:00"), cron="30 2 * * *", time_zone="europe/paris")
    assert autumn.next_at == at("2030-10-27 02:30")
    assert next_slot(autumn, at("2030-10-27 02:10", fold=1)) == at("2030-10-28 02:30")
    assert make(at("2030-10-27 02:10", fold=1), cron="30 2 * * *", time_zone="Europe/Paris").next_at == at(
        "2030-10-28 02:30"
    )
    assert make(at("2030-03-31 00:00"), {"TZ": ":Europe/Paris"}, cron="30 2 * * *").next_at == at("2030-03-31 03:00")


def test_missed_slots_collapse_and_a_clock_that_is_set_back_repeats_none():
    hourly, interval = make(at("2030-01-01 00:30"), cron="@HOURLY", time_zone="UTC"), make(1000, every_seconds=60)
    assert (next_slot(hourly, at("2030-02-01 10:30")), next_slot(interval, 5000)) == (at("2030-02-01 11:00"), 5020)
    assert (next_slot(hourly, at("2029-01-01 00:00")), next_slot(interval, 0)) == (at("2030-01-01 02:00"), 1120)
    assert next_slot(replace(interval, every_seconds=None), 5000) is None


@pytest.mark.parametrize(
    ("timing", "cause"),
    [
        ({}, "exactly one"),
        ({"cron": "* * * * *", "after_seconds": 5}, "exactly one"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "daily"}, "not a cron expression"),
        ({"cron": "0 0 30 2 *"}, "day-of-month"),
        ({"cron": "* * * * *", "time_zone": "../../etc/passwd"}, "no time zone"),
    ],
)
def test_a_wrong_schedule_names_its_cause(timing, cause):
    assert cause in refusal(lambda: make(1000, **timing)).message
