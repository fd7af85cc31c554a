from datetime import UTC, datetime

import pytest

from moorage import protocol as p
from moorage.features.automations.schedule import described, scheduled_by_words
from tests.rig import refusal

NOW = datetime(2030, 1, 2, 12, tzinfo=UTC).timestamp()  # a Wednesday
DRAFT = p.Automation(id="a", prompt="Go.", cwd="/", mode="auto")


def read(words):
    return described(scheduled_by_words(DRAFT, words, {"TZ": "UTC"}, NOW))


@pytest.mark.parametrize(
    ("words", "shown", "first"),
    [
        ("every 15 minutes", "every 15 minutes", "01-02 12:15"),
        ("Every 90m", "every 1 hour 30 minutes", "01-02 13:30"),
        ("hourly", "every hour", "01-02 13:00"),
        ("every 1 day", "every 1 day", "01-03 12:00"),
        ("every hour at :05", "every hour at :05 (UTC)", "01-02 12:05"),
        ("daily", "every day at 9:00 (UTC)", "01-03 09:00"),
        ("each day at 6pm", "every day at 18:00 (UTC)", "01-02 18:00"),
        ("at 12am every day", "every day at 0:00 (UTC)", "01-03 00:00"),
        ("every day at 9 and 17", "every day at 9:00 and 17:00 (UTC)", "01-02 17:00"),
        ("  Weekdays\tat 9:30. ", "weekdays at 9:30 (UTC)", "01-03 09:30"),
        ("every weekday 9:30 am in europe/paris", "weekdays at 9:30 (Europe/Paris)", "01-03 08:30"),
        ("mon-fri at noon", "weekdays at 12:00 (UTC)", "01-03 12:00"),
        ("on weekends at 10", "weekends at 10:00 (UTC)", "01-05 10:00"),
        ("Mondays and Thursdays at 8am", "every Monday and Thursday at 8:00 (UTC)", "01-03 08:00"),
        ("every fri to mon", "every Sunday, Monday, Friday and Saturday at 9:00 (UTC)", "01-04 09:00"),
        ("weekly", "every Monday at 9:00 (UTC)", "01-07 09:00"),
        ("monthly on the 15th at 7:05", "monthly on day 15 at 7:05 (UTC)", "01-15 07:05"),
        ("the last day of every month", "monthly on the last day at 9:00 (UTC)", "01-31 09:00"),
        ("in 20 minutes", "once on 2030-01-02 at 12:20 (UTC)", "01-02 12:20"),
        ("in an hour and 5s", "once on 2030-01-02 at 13:00:05 (UTC)", "01-02 13:00"),
        ("at 11:00", "once on 2030-01-03 at 11:00 (UTC)", "01-03 11:00"),
        ("tomorrow at 8am", "once on 2030-01-03 at 08:00 (UTC)", "01-03 08:00"),
        ("on friday at 17:00", "once on 2030-01-04 at 17:00 (UTC)", "01-04 17:00"),
        ("2030-03-01 14:30", "once on 2030-03-01 at 14:30 (UTC)", "03-01 14:30"),
        ("30 9 * * MON-FRI", "weekdays at 9:30 (UTC)", "01-03 09:30"),
        ("0 9 * * 7", "every Sunday at 9:00 (UTC)", "01-06 09:00"),
        ("@monthly", "monthly on day 1 at 0:00 (UTC)", "02-01 00:00"),
        ("*/20 9,17 * * 1-5", "(cron */20 9,17 * * 1-5, UTC)", "01-02 17:00"),
        ("0 9 * * 5#2", "(cron 0 9 * * 5#2, UTC)", "01-11 09:00"),
    ],
)
def test_words_give_a_schedule_whose_own_words_give_it_again(words, shown, first):
    automation = read(words)
    assert automation.schedule.endswith(shown)
    assert f"{datetime.fromtimestamp(automation.next_at, UTC):%m-%d %H:%M}" == first
    assert read(automation.schedule).next_at == automation.next_at
    assert read(automation.schedule).schedule == automation.schedule


@pytest.mark.parametrize(
    "words",
    [
        *("soon", " ", "every", "every 0 minutes", "every 99999 weeks", "every 3 months", "every other monday"),
        *(
            "daily at 25:00",
            "daily at 13pm",
            "daily at 9:00 and 17:30",
            "every day except sunday",
            "monthly on the 32nd",
        ),
        *(
            "today at 8:00",
            "2030-02-30 at 9",
            "9999-01-01",
            "daily in Mars/Olympus",
            "every 2 hours on weekdays",
            "61 * * * *",
        ),
    ],
)
def test_words_that_are_not_understood_in_full_are_refused(words):
    assert refusal(lambda: read(words)).code == "invalid_request"
