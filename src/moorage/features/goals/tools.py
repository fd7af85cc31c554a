"""The model's tools for its goal.

In a turn that brings a new prompt, the model may change the goal freely, since the user may have asked for that. In any
other turn it cannot swap or drop a goal that the user set, undo their pause, or get more turns or tokens.
"""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from moorage.core.events import UserMessage
from moorage.core.ids import new_id
from moorage.core.state import SessionState
from moorage.core.text import one_line
from moorage.core.values import PROMPT_ORIGINS, Mode, Value
from moorage.features.goals import api, progress
from moorage.features.goals.api import Goal, GoalChanged
from moorage.features.goals.state import goal_of
from moorage.plugin import CallStyle, ToolError
from moorage.runtime.checks import check_access
from moorage.tools.base import TITLE_WIDTH, CallContext, NoArguments, Plan, Result, Tool, Transaction, Transactional

_OWN_PAUSE = "The agent paused it."


class SetArguments(Struct, frozen=True):
    condition: api.Condition
    check: Annotated[
        str, Meta(max_length=api.MAX_CONDITION_CHARACTERS, description="A command that exits 0 once it holds")
    ] = ""
    max_iterations: api.Iterations = api.DEFAULT_ITERATIONS
    token_budget: api.TokenBudget | None = None


class Approval(Value, frozen=True):
    mode: Mode | None = None


class GoalSetTool(Tool[SetArguments, Approval]):
    name = "GoalSet"
    style = CallStyle("Set goal", subjects=("condition",))
    for_children = "on_request"
    command_argument = "check"
    description = "Have the host give you further turns until a condition holds. Only if the user wants that."

    async def prepare(self, arguments: SetArguments, call: CallContext) -> Plan[Approval]:
        title, guard = one_line(arguments.condition, TITLE_WIDTH), call.guard
        if not arguments.check.strip():
            return Plan(title=title, intent=Approval())
        access = await check_access(arguments.check, guard)
        approval = Approval(guard.mode if guard.judge(access).action == "ask" else None)
        return Plan(title=title, intent=approval, access=access, detail=arguments.check)

    async def run(self, arguments: SetArguments, intent: Approval, call: CallContext) -> Transaction:
        draft = Goal(id=new_id(8), approved_in=intent.mode, **asdict(arguments))

        def decide(state: SessionState) -> Result:
            goal = progress.begin(state, replace(draft, sender=state.allowance.limits.sender), call.secrets)
            old, is_bound = goal_of(state), not _is_prompted(state)
            if is_bound and old is None and state.open_turn.id.startswith(progress.CONTINUATION_PREFIX):
                raise ToolError("the goal was removed in this turn, so another needs a word from the user")
            if is_bound and old and old.status != "achieved":
                if old.given_in or _is_paused_by_user(old):
                    raise ToolError("the user has set or paused the goal, so it stays. If it is wrong, tell them why")
                goal = replace(
                    goal,
                    iterations=old.iterations,
                    max_iterations=min(old.max_iterations, old.iterations + goal.max_iterations),
                    token_budget=old.token_budget or goal.token_budget,
                    tokens_before=old.tokens_before if old.token_budget else state.tokens,
                )
            return Result(progress.reminder(goal), events=[GoalChanged(goal=goal)])

        return decide


class GoalStatusTool(Transactional[NoArguments]):
    name = "GoalStatus"
    style = CallStyle("Goal")
    for_children = "on_request"
    description = "Show the goal."

    def decide(self, arguments: NoArguments, state: SessionState) -> Result:
        if (goal := goal_of(state)) is None:
            return Result("There is no goal.")
        budget = f" of {goal.token_budget:,}" if goal.token_budget else ""
        lines = [
            f"The goal is {goal.status}: {goal.condition}",
            f"Check: {goal.check}" if goal.check else "",
            f"Turns: {goal.iterations} of {goal.max_iterations}",
            f"Tokens: {state.tokens - goal.tokens_before:,}{budget}",
            goal.reason,
        ]
        return Result("\n".join(filter(None, lines)))


class GoalPauseTool(Transactional[NoArguments]):
    name = "GoalPause"
    style = CallStyle("Pause goal")
    for_children = "on_request"
    description = "Pause the goal, when you need the user."

    def decide(self, arguments: NoArguments, state: SessionState) -> Result:
        events = progress.pause(state, _OWN_PAUSE)
        return Result(f"The goal is {'paused' if events else progress.current(state).status}.", events=events)


class GoalResumeTool(Transactional[NoArguments]):
    name = "GoalResume"
    style = CallStyle("Resume goal")
    for_children = "on_request"
    description = "Resume a paused goal."

    def decide(self, arguments: NoArguments, state: SessionState) -> Result:
        if (goal := progress.current(state)).status not in ("paused", "active"):
            raise ToolError(f"the goal has ended as {goal.status}")
        if _is_paused_by_user(goal) and not _is_prompted(state):
            raise ToolError("you did not pause it, so it waits for the user")
        return Result("The goal is active.", events=[GoalChanged(goal=replace(goal, status="active", waits=0))])


class GoalClearTool(Transactional[NoArguments]):
    name = "GoalClear"
    style = CallStyle("Clear goal")
    for_children = "on_request"
    description = "Remove the goal."

    def decide(self, arguments: NoArguments, state: SessionState) -> Result:
        if (goal := goal_of(state)) and goal.given_in and not _is_prompted(state):
            text = "The user set this goal, so it is not removed. It gives you no further turns."
            return Result(text, events=progress.pause(state, _OWN_PAUSE))
        return Result("There is no goal now.", events=progress.clear(state))


def _is_paused_by_user(goal: Goal) -> bool:
    return goal.status == "paused" and goal.reason != _OWN_PAUSE


def _is_prompted(state: SessionState) -> bool:
    """Whether this turn has had a prompt, other than the one that came with the goal or those before it."""
    goal = goal_of(state)
    given_in = goal.given_in if goal else None
    origins = ("user",) if given_in else PROMPT_ORIGINS  # the agent can write a scheduled prompt itself
    messages = (entry for entry in state.history if isinstance(entry, UserMessage) and entry.origin in origins)
    is_new = any(message.turn_id == state.open_turn.id and message.message_id != given_in for message in messages)
    turn = state.open_turn  # a compaction may have taken its opening message out of the history
    return (is_new or (turn.origin in origins and turn.id != given_in)) and given_in not in state.queue
