"""The operations on a session's goal. A snapshot holds the goal itself."""

from typing import Annotated

from msgspec import Meta

from moorage.core.goals import DEFAULT_ITERATIONS
from moorage.core.values import Limits
from moorage.protocol.base import Command, Done, Id
from moorage.protocol.turns import Images, Prompt, TurnAccepted

MAX_CONDITION_CHARACTERS = 20_000
MAX_ITERATIONS = 10_000

Condition = Annotated[str, Meta(min_length=1, max_length=MAX_CONDITION_CHARACTERS)]
Iterations = Annotated[int, Meta(ge=1, le=MAX_ITERATIONS)]
TokenBudget = Annotated[int, Meta(ge=1, le=2**53)]


class GoalSet(Command[TurnAccepted], frozen=True, kw_only=True):
    """Replaces the goal, and sends `text` (by default the condition) as a prompt, within these `limits`.

    After each turn, the exit status of `check` decides whether it is achieved. With none, a model judges.
    """

    operation = "goal.set"
    access = "drive"
    session_id: Id
    condition: Condition
    check: Condition | None = None
    max_iterations: Iterations = DEFAULT_ITERATIONS
    token_budget: TokenBudget | None = None
    text: Prompt = ""
    images: Images = ()
    limits: Limits = Limits()


class GoalPause(Command[Done], frozen=True, kw_only=True):
    """Holds the goal. An open turn goes on, and an evaluation is aborted."""

    operation = "goal.pause"
    access = "drive"
    session_id: Id


class GoalResume(Command[Done], frozen=True, kw_only=True):
    """Takes up a goal that is paused, or that ended without being achieved."""

    operation = "goal.resume"
    access = "drive"
    session_id: Id


class GoalClear(Command[Done], frozen=True, kw_only=True):
    """Removes the goal."""

    operation = "goal.clear"
    access = "drive"
    session_id: Id
