"""The `Automation` tool. The agent sees only its own folder's automations, and changes none above its own mode.

An automation's runs have their own cost limit. So a turn with a cost limit needs approval to start them.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from moorage.core.ids import new_id
from moorage.core.text import dollars, duration, mask, one_line
from moorage.core.values import MODES, Value
from moorage.features.automations import changes, store
from moorage.features.automations.api import MAX_AUTOMATION_CHARACTERS, Automation, Delay, Interval
from moorage.runtime.services import Services
from moorage.tools.base import TITLE_WIDTH, CallContext, Plan, Result, Tool
from moorage.workspace.errors import ToolError


class AutomationArguments(Struct, frozen=True):
    action: Literal["create", "list", "pause", "resume", "delete"]
    prompt: Annotated[str, Meta(max_length=MAX_AUTOMATION_CHARACTERS)] = ""
    cron: str | None = None
    time_zone: str | None = None
    every_seconds: Interval | None = None
    after_seconds: Delay | None = None
    new_session: bool = False
    id: str = ""


class CreateIntent(Value, frozen=True):
    id: str


class AutomationTool(Tool[AutomationArguments, CreateIntent]):
    name = "Automation"
    for_children = "never"
    for_links = under_lease = False  # an automation would outlast the link or the lease
    description = "Schedule a prompt to yourself, by one of cron, every_seconds and after_seconds."

    def __init__(self, services: Services, on_change: Callable[[], None]) -> None:
        self._services, self._on_change = services, on_change

    async def prepare(self, arguments: AutomationArguments, call: CallContext) -> Plan[CreateIntent]:
        title = one_line(f"{arguments.action} {arguments.id or arguments.prompt}", TITLE_WIDTH)
        intent, limit = CreateIntent(new_id(8)), call.state.allowance.limits.max_cost
        if limit is None or arguments.action not in ("create", "resume"):
            return Plan(title=title, intent=intent)
        why = f"This turn's cost limit of {dollars(limit)} does not cover an automation's runs."
        if arguments.action == "create":
            when = f"by the cron {arguments.cron}" if arguments.cron else _interval(arguments.every_seconds)
            why += f" Together they may cost as much again.\nIt would run {when}: {arguments.prompt}"
        return Plan(title=title, intent=intent, asks="approval", detail=why)

    async def run(self, arguments: AutomationArguments, intent: CreateIntent, call: CallContext) -> Result:
        if arguments.action == "create":
            return await self._create(arguments, intent.id, call)
        here = [a for a in await self._services.database.read(store.list_all) if a.cwd == call.state.cwd]
        if arguments.action == "list":
            return Result("\n".join(map(_describe, here)) or "There are no automations.")
        if len(found := [a for a in here if arguments.id and a.id.startswith(arguments.id.strip())]) != 1:
            raise ToolError("give the `id` of one of this folder's automations. The action list shows them")
        (automation,) = found
        key, now, pauses = automation.id, self._services.clock.now(), arguments.action == "pause"
        mode = (await self._services.index.find(target)).mode if (target := automation.session_id) else automation.mode
        if MODES.index(mode) > MODES.index(call.guard.mode):
            raise ToolError(f"it runs in {mode} mode, which is above yours")
        if arguments.action == "delete":
            return Result(f"Deleted automation {key}.", write=lambda db: changes.remove(self._services, db, key))
        return Result(
            _describe(changes.set_paused(automation, now, paused=pauses)),
            write=lambda db: store.update(db, changes.set_paused(store.find(db, key).automation, now, paused=pauses)),
        )

    def release(self, call: CallContext) -> None:
        self._on_change()

    async def _create(self, arguments: AutomationArguments, key: str, call: CallContext) -> Result:
        state, settings = call.state, call.state.settings
        requested = Automation(
            id=key,
            prompt=mask(arguments.prompt, call.secrets),
            cwd=state.cwd,
            mode=settings.mode,
            session_id=None if arguments.new_session else state.id,
            model=settings.model if arguments.new_session else None,
            cron=arguments.cron,
            time_zone=arguments.time_zone,
            every_seconds=arguments.every_seconds,
            max_cost=state.allowance.limits.max_cost,
        )
        automation = await changes.prepare(self._services, requested, arguments.after_seconds, call.environment)
        limits = replace(state.allowance.limits, output_schema=None)
        record = store.AutomationRecord(automation, settings, limits, limits.sender.access if limits.sender else "full")
        text = f"Created automation {_describe(automation)}"
        return Result(text, write=lambda db: changes.add(self._services, db, record))


def _interval(seconds: float | None) -> str:
    return f"every {duration(seconds)}" if seconds else "once"


def _describe(automation: Automation) -> str:
    cron = automation.cron and f"cron {automation.cron} in {automation.time_zone}"
    when = cron or _interval(automation.every_seconds)
    if automation.next_at and automation.status == "active":
        when += f", next at {datetime.fromtimestamp(automation.next_at).astimezone().isoformat(' ', 'seconds')}"
    prompt = one_line(automation.prompt, 200)
    return f"{automation.id} [{automation.status}] {when}: {prompt} {automation.reason}".strip()
