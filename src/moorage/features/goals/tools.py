"""The agent's own hold on its goal. It cannot use these to get more turns or tokens than the goal had."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from moorage.core.goals import DEFAULT_ITERATIONS, GoalChanged
from moorage.core.state import State
from moorage.core.text import one_line
from moorage.core.values import Mode, Value
from moorage.features.checks import check_access
from moorage.features.goals import progress
from moorage.protocol.goals import MAX_CONDITION_CHARACTERS, Condition, Iterations, TokenBudget
from moorage.tools.base import TITLE_WIDTH, Call, NoArguments, Plan, Result, Tool, Transaction, Transactional
from moorage.workspace.errors import Problem


class SetArguments(Struct, frozen=True):
    condition: Condition
    check: Annotated[
        str, Meta(max_length=MAX_CONDITION_CHARACTERS, description="A command that exits 0 once it holds")
    ] = ""
    max_iterations: Iterations = DEFAULT_ITERATIONS
    token_budget: TokenBudget | None = None


class Approval(Value, frozen=True):
    mode: Mode | None = None


class GoalSet(Tool[SetArguments, Approval]):
    name = "GoalSet"
    description = "Have the host give you further turns until a condition holds. Only if the user wants that."

    async def prepare(self, arguments: SetArguments, call: Call) -> Plan[Approval]:
        title, guard = one_line(arguments.condition, TITLE_WIDTH), call.guard
        if not arguments.check.strip():
            return Plan(title=title, intent=Approval())
        access = await check_access(arguments.check, guard)
        approval = Approval(guard.mode if guard.judge(access).action == "ask" else None)
        return Plan(title=title, intent=approval, access=access, detail=arguments.check)

    async def run(self, arguments: SetArguments, intent: Approval, call: Call) -> Transaction:
        def decide(state: State) -> Result:
            goal = progress.begin(state, arguments, call.secrets, intent.mode)
            if (old := state.goal) and old.is_active:
                goal = replace(
                    goal,
                    iterations=old.iterations,
                    max_iterations=min(old.max_iterations, old.iterations + goal.max_iterations),
                    token_budget=old.token_budget or goal.token_budget,
                    tokens_before=old.tokens_before if old.token_budget else state.tokens,
                )
            return Result(progress.reminder(goal), events=[GoalChanged(goal=goal)])

        return decide


class GoalStatus(Transactional[NoArguments]):
    name = "GoalStatus"
    description = "Show the goal."

    def decide(self, arguments: NoArguments, state: State) -> Result:
        if (goal := state.goal) is None:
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


class GoalPause(Transactional[NoArguments]):
    name = "GoalPause"
    description = "Pause the goal, when you need the user."

    def decide(self, arguments: NoArguments, state: State) -> Result:
        events = progress.pause(state, "The agent paused it.")
        return Result(f"The goal is {'paused' if events else progress.current(state).status}.", events=events)


class GoalResume(Transactional[NoArguments]):
    name = "GoalResume"
    description = "Resume a paused goal."

    def decide(self, arguments: NoArguments, state: State) -> Result:
        if (goal := progress.current(state)).status not in ("paused", "active"):
            raise Problem(f"the goal has ended as {goal.status}")
        return Result("The goal is active.", events=[GoalChanged(goal=replace(goal, status="active", waits=0))])


class GoalClear(Transactional[NoArguments]):
    name = "GoalClear"
    description = "Remove the goal."

    def decide(self, arguments: NoArguments, state: State) -> Result:
        return Result("There is no goal now.", events=progress.clear(state))
