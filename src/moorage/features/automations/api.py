"""The operations on automations: prompts that the host sends on a schedule."""

from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from moorage.core.values import MAX_TIMEOUT_SECONDS, Mode, Open, Value
from moorage.protocol.base import Command, Done, Id, Needs, Operation

MAX_AUTOMATION_CHARACTERS = 100_000

Delay = Annotated[float, Meta(gt=0, le=10 * MAX_TIMEOUT_SECONDS)]
Interval = Annotated[float, Meta(ge=1, le=10 * MAX_TIMEOUT_SECONDS)]
ScheduleText = Annotated[str, Meta(min_length=1, max_length=200)]
AutomationPrompt = Annotated[str, Meta(min_length=1, max_length=MAX_AUTOMATION_CHARACTERS)]

AutomationStatus = Open[Literal["active", "paused", "done"]]

RunStatus = Open[Literal["open", "completed", "failed", "cancelled", "skipped"]]


class Automation(Value, frozen=True, kw_only=True):
    """`status` is active, paused (see `reason`) or done. With no `sessionId`, each run gets a new session in `cwd`.

    It has a `cron` in its `timeZone`, or `everySeconds`, or else runs once. `failures` counts failed runs in a row.
    It pauses once its runs together have cost `maxCost`, in US dollars. `schedule` says when it runs, in plain words.
    """

    id: str
    prompt: str
    cwd: str
    mode: Mode
    session_id: str | None = None
    model: str | None = None
    cron: str | None = None
    time_zone: str | None = None
    every_seconds: float | None = None
    status: AutomationStatus = "active"
    reason: str = ""
    next_at: float | None = None
    failures: int = 0
    max_cost: float | None = None
    schedule: str = ""


class AutomationRun(Value, frozen=True, kw_only=True):
    """`status` is open, and then completed, failed or cancelled; or it is skipped. `slot` is when it was due."""

    id: str
    slot: float
    fired_at: float
    session_id: str | None
    status: RunStatus
    detail: str = ""


class Automations(Value, frozen=True, kw_only=True):
    automations: tuple[Automation, ...]


class AutomationRuns(Value, frozen=True, kw_only=True):
    runs: tuple[AutomationRun, ...]


class AutomationCreate(Command[Automation], frozen=True, kw_only=True):
    """Creates an automation. Give a `sessionId` or a `cwd`, and one schedule.

    That is `cron`, `everySeconds`, `afterSeconds`, or plain words in `schedule`, such as "weekdays at 9:30".
    With `cwd`, each run gets a new session. With `sessionId`, a run fails if the session is above `mode`.
    """

    operation = "automation.create"
    access = "drive"
    prompt: AutomationPrompt
    schedule: ScheduleText | None = None
    cron: str | None = None
    time_zone: str | None = None
    every_seconds: Interval | None = None
    after_seconds: Delay | None = None
    session_id: Id | None = None
    cwd: str | None = None
    model: str | None = None
    mode: Mode | None = None
    max_cost: Annotated[float, Meta(gt=0)] | None = None
    environment: dict[str, str] | None = None

    def needs(self) -> Needs:
        needs = Needs(session_id=self.session_id, cwd=self.cwd, mode=self.mode, creates_sessions=True)
        return replace(needs, checked_by_feature=self.session_id is not None)


class AutomationList(Operation[Automations], frozen=True, kw_only=True):
    """Lists the automations that run in one session, or all of them. It can be subscribed to."""

    operation = "automation.list"
    access = "read"
    is_subscribable = True
    session_id: Id | None = None


class AutomationPause(Command[Automation], frozen=True, kw_only=True):
    """Pauses an automation, or resumes it from its next slot. A unique prefix of its id is enough."""

    operation = "automation.pause"
    access = "drive"
    automation_id: Id
    paused: bool = True

    def needs(self) -> Needs:
        return Needs(checked_by_feature=True)


class AutomationEdit(Command[Automation], frozen=True, kw_only=True):
    """Changes the given fields, from the next run on. A `maxCost` of 0 removes the limit.

    A new schedule counts from now, and makes a finished automation active. `model` and `mode` are for new sessions.
    """

    operation = "automation.edit"
    access = "drive"
    automation_id: Id
    prompt: AutomationPrompt | None = None
    schedule: ScheduleText | None = None
    time_zone: str | None = None
    model: str | None = None
    mode: Mode | None = None
    max_cost: Annotated[float, Meta(ge=0)] | None = None

    def needs(self) -> Needs:
        return Needs(checked_by_feature=True, mode=self.mode)


class AutomationFire(Command[AutomationRun], frozen=True, kw_only=True):
    """Runs an automation now, even if it is paused or finished. Its schedule stays as it is."""

    operation = "automation.run"
    access = "drive"
    automation_id: Id

    def needs(self) -> Needs:
        return Needs(checked_by_feature=True)


class ScheduleInfo(Value, frozen=True, kw_only=True):
    """`upcoming` are the Unix times of up to three next runs."""

    schedule: str
    time_zone: str | None
    upcoming: tuple[float, ...]


class SchedulePreview(Operation[ScheduleInfo], frozen=True, kw_only=True):
    """How a schedule is understood, or its error. Nothing is stored."""

    operation = "automation.previewSchedule"
    access = "read"
    schedule: ScheduleText
    time_zone: str | None = None


class AutomationDelete(Command[Done], frozen=True, kw_only=True):
    """Removes an automation and its history. A run that has begun continues."""

    operation = "automation.delete"
    access = "drive"
    automation_id: Id

    def needs(self) -> Needs:
        return Needs(checked_by_feature=True)


class AutomationHistory(Operation[AutomationRuns], frozen=True, kw_only=True):
    """Lists an automation's latest runs, the newest first. It can be subscribed to."""

    operation = "automation.history"
    access = "read"
    is_subscribable = True
    automation_id: Id
