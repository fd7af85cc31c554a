"""A session's goal, the event that changes it, and the operations on it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from moorage.core.values import STOPPED, FeatureEvent, Limits, Mode, Open, Sender, Value
from moorage.protocol.base import Done, EndingCommand, Needs, SessionCommand, widenings_in
from moorage.protocol.turns import Attachments, Images, Prompt, TurnAccepted

DEFAULT_ITERATIONS = 50
MAX_CONDITION_CHARACTERS = 20_000
MAX_ITERATIONS = 10_000
PAUSED = "It was paused."
UNDONE = "The work that achieved it was undone."

Condition = Annotated[str, Meta(min_length=1, max_length=MAX_CONDITION_CHARACTERS)]
Iterations = Annotated[int, Meta(ge=1, le=MAX_ITERATIONS)]
TokenBudget = Annotated[int, Meta(ge=1, le=2**53)]

GoalStatus = Open[
    Literal["active", "paused", "achieved", "impossible", "stalled", "out_of_iterations", "out_of_budget"]
]


class Goal(Value, frozen=True, kw_only=True):
    """`status` is active or paused, and then achieved, impossible, stalled, out_of_iterations or out_of_budget.

    `iterations` counts the verdicts so far, and `reason` is the last one's. While it waits, `wakeAt` is set.
    `lastTurn` is the turn in or after which it stopped being active. `givenIn` is the turn for which a client set it.

    The rest is the host's own record: `judged` is the last turn with a verdict, `stalls` counts the verdicts in a
    row with no progress from `mark`, and `approvedIn` is the mode in which the `check` was approved. `nextLimits`
    are for the first turn after it was resumed.
    """

    id: str
    condition: str
    check: str | None = None
    max_iterations: int = DEFAULT_ITERATIONS
    token_budget: int | None = None
    status: GoalStatus = "active"
    iterations: int = 0
    reason: str = ""
    wake_at: float | None = None
    tokens_before: int = 0
    last_turn: str | None = None
    given_in: str | None = None
    judged: str | None = None
    waits: int = 0
    stalls: int = 0
    mark: str = ""
    approved_in: Mode | None = None
    sender: Sender | None = None
    next_limits: Limits | None = None

    @property
    def is_active(self) -> bool:
        return self.status == "active"


class GoalChanged(FeatureEvent, frozen=True, kw_only=True, tag="goal.changed"):
    """The goal was set, judged, paused or resumed or, with no `goal`, cleared."""

    is_progress = True
    goal: Goal | None

    @property
    def ends_work(self) -> bool:
        return bool(self.goal and not self.goal.is_active and self.goal.reason not in (PAUSED, STOPPED, UNDONE))

    @property
    def suspends_work(self) -> bool:
        return self.goal is not None and self.goal.status == "paused"


class GoalFields(Struct):
    """What a snapshot holds of this feature."""

    goal: Goal | None = None


class GoalSet(SessionCommand[TurnAccepted], frozen=True, kw_only=True):
    """Replaces the goal, and sends `text` (by default the condition) as a prompt, within these `limits`.

    After each turn, the exit status of `check` decides whether it is achieved. With none, a model judges.
    """

    operation = "goal.set"
    access = "drive"
    condition: Condition
    check: Condition | None = None
    max_iterations: Iterations = DEFAULT_ITERATIONS
    token_budget: TokenBudget | None = None
    text: Prompt = ""
    images: Images = ()
    attachments: Attachments = ()
    limits: Limits = Limits()

    def needs(self) -> Needs:
        return Needs(
            session_id=self.session_id, runs_command=bool(self.check), full_access_for=widenings_in(self.limits)
        )


class GoalPause(EndingCommand[Done], frozen=True, kw_only=True):
    """Holds the goal. An open turn goes on, and an evaluation is aborted."""

    operation = "goal.pause"
    access = "drive"


class GoalResume(SessionCommand[Done], frozen=True, kw_only=True):
    """Takes up a goal that is paused, or that ended without being achieved."""

    operation = "goal.resume"
    access = "drive"


class GoalClear(EndingCommand[Done], frozen=True, kw_only=True):
    """Removes the goal."""

    operation = "goal.clear"
    access = "drive"
