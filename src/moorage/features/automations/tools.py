"""`Automation`. The agent reaches those of its own folder, and changes none that runs above its own mode.

Its runs have a cost limit of their own. So under a cost limit, only the user can let the agent start them.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from moorage.core.ids import new_id
from moorage.core.text import dollars, duration, mask, one_line
from moorage.core.values import MODES, Value
from moorage.features.automations import changes
from moorage.features.automations import store as table
from moorage.features.automations.api import MAX_AUTOMATION_CHARACTERS, Automation, Delay, Interval
from moorage.runtime.services import Services
from moorage.tools.base import TITLE_WIDTH, CallContext, Plan, Result, Tool
from moorage.workspace.errors import ToolError


class Arguments(Struct, frozen=True):
    action: Literal["create", "list", "pause", "resume", "delete"]
    prompt: Annotated[str, Meta(max_length=MAX_AUTOMATION_CHARACTERS)] = ""
    cron: str | None = None
    time_zone: str | None = None
    every_seconds: Interval | None = None
    after_seconds: Delay | None = None
    new_session: bool = False
    id: str = ""


class NewId(Value, frozen=True):
    id: str


class AutomationTool(Tool[Arguments, NewId]):
    name = "Automation"
    for_children = "never"
    for_links = under_lease = False  # an automation would outlast the link or the lease
    description = "Schedule a prompt to yourself, by one of cron, every_seconds and after_seconds."

    def __init__(self, services: Services, on_change: Callable[[], None]) -> None:
        self._services, self._on_change = services, on_change

    async def prepare(self, arguments: Arguments, call: CallContext) -> Plan[NewId]:
        title = one_line(f"{arguments.action} {arguments.id or arguments.prompt}", TITLE_WIDTH)
        intent, limit = NewId(new_id(8)), call.state.allowance.limits.max_cost
        if limit is None or arguments.action not in ("create", "resume"):
            return Plan(title=title, intent=intent)
        why = f"This turn's cost limit of {dollars(limit)} does not cover an automation's runs."
        each = f" Together they may cost as much again.\n{_wished(arguments)}" if arguments.action == "create" else ""
        return Plan(title=title, intent=intent, asks="approval", detail=why + each)

    async def run(self, arguments: Arguments, intent: NewId, call: CallContext) -> Result:
        if arguments.action == "create":
            return await self._create(arguments, intent.id, call)
        here = [a for a in await self._services.database.read(table.every) if a.cwd == call.state.cwd]
        if arguments.action == "list":
            return Result("\n".join(map(_line, here)) or "There are no automations.")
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
            _line(changes.paused(automation, pauses, now)),
            write=lambda db: table.update(db, changes.paused(table.find(db, key).automation, pauses, now)),
        )

    def release(self, call: CallContext) -> None:
        self._on_change()

    async def _create(self, arguments: Arguments, key: str, call: CallContext) -> Result:
        state, settings = call.state, call.state.settings
        wish = Automation(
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
        automation = await changes.draft(self._services, wish, arguments.after_seconds, call.environment)
        limits = replace(state.allowance.limits, output_schema=None)
        record = table.AutomationRecord(automation, settings, limits, limits.sender.access if limits.sender else "full")
        text = f"Created automation {_line(automation)}"
        return Result(text, write=lambda db: changes.add(self._services, db, record))


def _wished(arguments: Arguments) -> str:
    when = f"every {duration(arguments.every_seconds)}" if arguments.every_seconds else "once"
    return f"It would run {f'by the cron {arguments.cron}' if arguments.cron else when}: {arguments.prompt}"


def _line(automation: Automation) -> str:
    when = f"every {duration(automation.every_seconds)}" if automation.every_seconds else "once"
    when = f"cron {automation.cron} in {automation.time_zone}" if automation.cron else when
    if automation.next_at and automation.status == "active":
        when += f", next at {datetime.fromtimestamp(automation.next_at).astimezone().isoformat(' ', 'seconds')}"
    return (
        f"{automation.id} [{automation.status}] {when}: {one_line(automation.prompt, 200)} {automation.reason}".strip()
    )
