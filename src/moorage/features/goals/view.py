"""How a goal is shown, and the command `/goal`."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from moorage import protocol as p
from moorage.core.errors import MoorageError
from moorage.core.events import Event
from moorage.core.state import SessionState
from moorage.core.text import count, one_line
from moorage.features.goals.api import (
    MAX_CONDITION_CHARACTERS,
    Goal,
    GoalChanged,
    GoalClear,
    GoalPause,
    GoalResume,
    GoalSet,
)
from moorage.features.goals.state import goal_of
from moorage.protocol.items import Item, RowState, Tone
from moorage.view.feature import Activity, FeatureView
from moorage.view.panels import panel_text
from moorage.view.slash import SlashCommand, SlashContext, say, unquoted

TEXT_WIDTH = 400

_CHECK = re.compile(r"(?<!\S)--check(?:[\s=]|\Z)")
_CHANGES = {"pause": GoalPause, "resume": GoalResume, "clear": GoalClear}
_TONES: dict[str, Tone] = {"active": "info", "paused": "info", "achieved": "good"}
_STATES: dict[str, RowState] = {"active": "active", "paused": "pending", "achieved": "done"}


def progress_text(goal: Goal) -> str:
    reason = one_line(goal.reason, TEXT_WIDTH)
    if not goal.is_active:
        return f"Goal {_status(goal)} after {count(goal.iterations, 'turn')}. {reason}".rstrip()
    if not goal.iterations:
        return f"Goal: {one_line(goal.condition, TEXT_WIDTH)}"
    return f"Goal not met after turn {goal.iterations} of {goal.max_iterations}. {reason}".rstrip()


def _status(goal: Goal) -> str:
    return goal.status.replace("_", " ")


async def _command(context: SlashContext) -> p.SlashResult:
    if change := _CHANGES.get(context.text.lower()):
        await context.call(change(session_id=context.session_id))
        return p.SlashResult(resumes_work=change is GoalResume)  # the transcript gets a notice of the change
    if context.text:
        return p.SlashResult(turn=await context.call(await _goal_to_set(context)))
    if panel := next((panel for panel in await context.panels() if panel.id == "goal"), None):
        return p.SlashResult(screen="panels") if context.can_open("panels") else say("Goal:", detail=panel_text(panel))
    hint = "There is no goal. Say what must hold. Add --check COMMAND to let a command decide."
    return replace(say(hint), draft="/goal ")


async def _goal_to_set(context: SlashContext) -> GoalSet:
    condition, *checks = map(unquoted, _CHECK.split(context.text, maxsplit=1))
    if checks == [""] or not (condition or checks):
        raise MoorageError("usage", "Put a command after --check, as in /goal The tests pass --check make test.")
    check = checks[0] if checks else None
    condition = condition or f"`{check}` passes"
    if max(len(condition), len(check or "")) > MAX_CONDITION_CHARACTERS:
        message = f"A goal may have {MAX_CONDITION_CHARACTERS:,} characters. Put the details in a file, and name it."
        raise MoorageError("invalid_request", message)
    request = context.request
    return GoalSet(
        session_id=await context.session_to_start(),
        condition=condition,
        check=check,
        images=request.images,
        attachments=request.attachments,
        limits=request.limits,
    )


class GoalView(FeatureView):
    commands = (SlashCommand("goal", "[TEXT]", "Work until it holds; or pause, resume, clear", _command),)
    minor_origins = ("goal",)

    def items(self, event: Event, before: SessionState) -> Iterable[Item]:
        if not isinstance(event, GoalChanged):
            return
        old, goal = goal_of(before), event.goal
        if goal is None:
            yield p.NoticeItem(text="The goal was cleared.", topic="goal")
        elif old is None or (old.id, old.status, old.iterations) != (goal.id, goal.status, goal.iterations):
            is_resumed = old and old.id == goal.id and goal.is_active and not old.is_active
            yield p.NoticeItem(
                text="Goal resumed." if is_resumed else progress_text(goal),
                tone=_TONES.get(goal.status, "warning"),
                topic="goal",
                until=goal.wake_at if goal.is_active else None,
                is_minor=goal.is_active and not is_resumed,
            )

    def panel(self, state: SessionState) -> p.Panel | None:
        if (goal := goal_of(state)) is None:
            return None
        progress = f"{_status(goal)} · turn {goal.iterations + goal.is_active} of {goal.max_iterations}"
        details = (progress, f"$ {goal.check}" if goal.check else "", goal.reason)
        row = p.PanelRow(
            id=goal.id,
            text=one_line(goal.condition, TEXT_WIDTH),
            state=_STATES.get(goal.status, "blocked"),
            status=_status(goal),
            details=tuple(one_line(detail, TEXT_WIDTH) for detail in details if detail),
        )
        verbs = ["pause"] if goal.is_active else [] if goal.status == "achieved" else ["resume"]
        actions = tuple(p.SlashAction(label=verb.capitalize(), line=f"/goal {verb}") for verb in (*verbs, "clear"))
        return p.Panel(id="goal", title="Goal", summary=f"goal {_status(goal)}", rows=(row,), actions=actions)

    def activity(self, state: SessionState) -> Activity | None:
        if (goal := goal_of(state)) is None or not goal.is_active or state.has_agents:
            return None
        return Activity("The goal waits", goal.wake_at) if goal.wake_at else Activity("Judging the goal")
