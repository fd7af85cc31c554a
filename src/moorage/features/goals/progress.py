"""How a goal moves from one status to the next, and what the agent is told of it. Nothing here does I/O."""

import math
import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from moorage.core.errors import MoorageError
from moorage.core.events import Event, FilesRewound, TurnUndone
from moorage.core.history import Step
from moorage.core.ids import new_id
from moorage.core.state import SessionState
from moorage.core.text import count, mask
from moorage.core.values import Message
from moorage.features.goals.api import PAUSED, UNDONE, Goal, GoalChanged
from moorage.features.goals.state import ended, goal_of
from moorage.store.packing import digest

STALLED_AFTER = 3  # turns in a row that did and showed the same as the one before
FIRST_WAIT_SECONDS = 5
LONGEST_WAIT_SECONDS = 900
CONTINUATION_PREFIX = "goal-"

_TIMINGS = re.compile(r"(?<!\d)\d+([.:]\d+| ?ms\b)")


class Verdict(Struct, frozen=True):
    """`events` end the request that it came from. `evidence` is what a check printed."""

    outcome: Literal["achieved", "continue", "wait", "impossible"]
    reason: str
    evidence: str = ""
    events: Sequence[Event] = ()


def begin(state: SessionState, draft: Goal, secrets: Sequence[str]) -> Goal:
    if not (condition := draft.condition.strip()):
        raise MoorageError("invalid_request", "The goal's condition is empty.")
    check = (draft.check or "").strip() or None
    return replace(draft, condition=mask(condition, secrets), check=check, tokens_before=state.tokens)


def current(state: SessionState) -> Goal:
    if (goal := goal_of(state)) is None:
        raise MoorageError("not_found", f"Session {state.id} has no goal.")
    return goal


def pause(state: SessionState, reason: str = PAUSED) -> list[Event]:
    return [GoalChanged(goal=ended(current(state), state, "paused", reason))] if current(state).is_active else []


def clear(state: SessionState) -> list[Event]:
    return [GoalChanged(goal=None)] if goal_of(state) else []


def after_undo(goal: Goal, event: Event, state: SessionState) -> list[Event]:
    """A goal is achieved only while the turn that achieved it stands."""
    match event:
        case TurnUndone(is_redo=True) if goal.reason == UNDONE and event.turn_id == goal.judged:
            return [GoalChanged(goal=replace(goal, status="achieved", reason="Its work was put back."))]
        case TurnUndone(is_redo=False, keeps_files=False):
            is_lost = any(goal.judged in point.file_turns for point in state.redoable[-1:])
        case FilesRewound():
            is_lost = any(goal.judged in point.file_turns for point in state.undoable if point.number >= event.number)
        case _:
            return []
    is_reopened = is_lost and goal.status == "achieved"
    return [GoalChanged(goal=replace(goal, status="paused", reason=UNDONE))] if is_reopened else []


def deadline(state: SessionState) -> float:
    """Resuming a goal lifts the time limit of the turns before."""
    goal = goal_of(state)
    return math.inf if goal and goal.next_limits else state.allowance.deadline or math.inf


def overspent(goal: Goal, state: SessionState) -> str | None:
    used = state.tokens - goal.tokens_before
    is_over = goal.token_budget is not None and used >= goal.token_budget
    return f"The goal has used {used:,} tokens, and its budget is {goal.token_budget:,}." if is_over else None


def judged(state: SessionState, turn_id: str, verdict: Verdict, now: float) -> Goal:
    old, mark = current(state), _mark(state, turn_id, verdict.evidence)
    # An agent that has nothing new to do while its background command runs is waiting, not stuck.
    waits = verdict.outcome == "wait" or (mark == old.mark and state.has_jobs)
    goal = replace(
        old,
        iterations=old.iterations + 1,
        reason=verdict.reason,
        last_turn=turn_id,
        judged=turn_id,
        mark=mark,
        stalls=old.stalls + 1 if mark == old.mark and not waits else 0,
        waits=old.waits + 1 if waits else 0,
        wake_at=None,
    )
    if verdict.outcome in ("achieved", "impossible"):
        return replace(goal, status=verdict.outcome)
    if spent := overspent(goal, state):
        return replace(goal, status="out_of_budget", reason=f"{spent} {verdict.reason}")
    if goal.iterations >= goal.max_iterations:
        return replace(goal, status="out_of_iterations")
    if goal.stalls >= STALLED_AFTER:
        return replace(goal, status="stalled")
    delay = min(FIRST_WAIT_SECONDS * 2 ** min(old.waits, 20), LONGEST_WAIT_SECONDS)
    return replace(goal, wake_at=round(now + delay, 3)) if waits else goal


def _mark(state: SessionState, turn_id: str, evidence: str) -> str:
    """Equal for two turns that made the same calls and saw the same, apart from how long things took."""
    steps = [entry for entry in state.history if isinstance(entry, Step) and entry.message.turn_id == turn_id]
    calls = [f"{call.name}{call.arguments}" for step in steps for call in step.message.calls]
    seen = [_TIMINGS.sub("", text) for text in (evidence, *(r.text for step in steps for r in step.results.values()))]
    return digest("\0".join([*calls, *seen]).encode())[:16]


def reminder(goal: Goal) -> str:
    how = f"runs `{goal.check}`" if goal.check else "has it judged from your tool results, not from what you say"
    return f"Your goal: {goal.condition}\nAfter each turn the host {how}, and sends you on until it holds."


def continuation(goal: Goal) -> Message:
    left = count(goal.max_iterations - goal.iterations, "turn")
    text = f"The goal does not hold yet: {goal.condition}\n{goal.reason}\nGo on. You have up to {left} left."
    return Message(id=CONTINUATION_PREFIX + new_id(), text=text, origin="goal", limits=goal.next_limits)
