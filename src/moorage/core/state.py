"""A session's state, and the summaries of it that clients get. Only `fold.apply` changes it."""

from collections.abc import Mapping, Sequence
from itertools import islice, takewhile
from typing import ClassVar, Self, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from moorage.core import events as ev
from moorage.core import values
from moorage.core.agents import Agent, AgentAssigned
from moorage.core.attachments import summary_of
from moorage.core.history import HistoryEntry, Step
from moorage.core.host_commands import ErrandFinished, ErrandStarted
from moorage.core.jobs import Job

PROMPT_WIDTH = 200
LONG_WAIT_SECONDS = 60  # a retry further off than this shows as a pause
PAUSED_AFTER_FAILURES = 3  # and so does any retry after this many in a row

_ATTENTION: dict[values.WorkStatus, values.Attention] = {
    "waiting": "needs_input",
    "set_aside": "needs_input",
    "running": "working",
    "paused": "working",
}
_IDLE_ATTENTION: dict[str | None, values.Attention] = {"failed": "failed", "cancelled": "stopped"}


def attention_of(status: values.WorkStatus, outcome: values.Outcome | None) -> values.Attention:
    return _ATTENTION.get(status) or _IDLE_ATTENTION.get(outcome, "finished")


class OpenCall(Struct):
    """A call that has no result yet. `results` is the dict of its step, where its result will go."""

    call: values.ToolCall
    results: dict[str, ev.ToolFinished]
    asked: values.Interaction | None = None
    answer: values.Answer | None = None
    dispatch: ev.ToolDispatched | None = None
    is_rewritten: bool = False  # a hook has replaced the arguments in `call`


class Allowance(Struct, frozen=True):
    """The last prompt's limits, and what has been spent under them, including by child agents."""

    limits: values.Limits = values.Limits()
    deadline: float | None = None
    cost: float = 0.0
    is_unmetered: bool = False  # a reply came with no cost


class Outage(Struct, frozen=True):
    """Requests have been failing since `since`, and the next try is due at `retry_at`."""

    since: float
    failures: int
    error: values.Failure
    retry_at: float


class Turn(Struct):
    id: str
    limits: values.Limits
    deadline: float | None
    kind: values.TurnKind = "message"
    origin: str = "user"  # the origin of the message that began it
    steps: int = 0
    fallback: str | None = None
    before: ev.CheckpointTaken | None = None
    after: ev.CheckpointTaken | None = None
    refused: tuple[str, ...] = ()  # rules that the user has turned down
    is_compacted: bool = False  # since the last reply or refusal
    answer: str = ""
    checked: ev.AnswerChecked | None = None  # the check of the latest reply
    schema_failures: int = 0  # answers that did not fit the output schema
    cut_answers: int = 0  # the latest replies in a row that reached the output limit
    request: ev.ModelRequested | None = None
    failures: tuple[str, ...] = ()  # the codes of the requests that failed since the last reply
    retry_at: float = 0.0
    calls: dict[str, OpenCall] = {}
    ending: tuple[values.Outcome, values.Failure | None] | None = None

    @property
    def is_fresh(self) -> bool:
        """Whether the turn has just begun or was just compacted, so that the model may need reminding of things."""
        return self.steps == 0 or self.is_compacted


class HistoryBase(Struct, frozen=True):
    """The state that goes with a history. Undo restores it, so that the next request extends a cached one."""

    context: ev.ContextSet | None
    prefix_context: ev.ContextSet | None
    stale_seq: int
    shell_folder: str | None


class UndoPoint(Struct, frozen=True):
    """The history to restore for a turn: the first `length` of `entries`. Turns are numbered from 1.

    `adopted` are later turns that were undone without their file changes, which now count as this turn's.
    """

    turn_id: str
    number: int
    entries: list[HistoryEntry]
    length: int
    base: HistoryBase
    message: ev.UserMessage | None = None  # that began the turn
    adopted: tuple[str, ...] = ()
    keeps_files: bool = False  # it was undone in that way itself

    @property
    def file_turns(self) -> tuple[str, ...]:
        """The turns whose file changes an undo or a redo of this one moves."""
        return () if self.keeps_files else (self.turn_id, *self.adopted)


class TurnCheckpoints(Struct, frozen=True):
    """The names of a turn's checkpoints, or None where one is missing."""

    before: str | None
    after: str | None


class Slice(Struct, frozen=True):
    """A feature's own part of a session's state.

    A slice is immutable and follows from the log alone, so a new host rebuilds exactly the slice that the last one had.
    Every field needs a default. A subclass sets `reads`, and overrides `apply` and whatever else concerns it.
    """

    reads: ClassVar[tuple[type[values.BaseEvent], ...]]

    def apply(self, event: ev.Event, state: "SessionState") -> Self:
        """Returns the slice after an event of a type in `reads`. It must be pure, and must not read the history."""
        raise NotImplementedError

    @property
    def keeps_running(self) -> bool:
        """Whether the feature will start more turns by itself. The session then counts as running between them."""
        return False

    @property
    def has_work(self) -> bool:
        """Whether a new host must load the session, so that the feature's `after_commit` can go on."""
        return self.keeps_running

    @property
    def has_budget(self) -> bool:
        """Whether the feature limits spending, and so must see what child agents spend while they work."""
        return False

    @property
    def spent(self) -> tuple[float, int]:
        """The dollars and tokens spent so far on requests that the log does not hold. They count as the session's."""
        return 0.0, 0

    @property
    def sender(self) -> values.Sender | None:
        """The remote caller for whom it keeps running, if there is one."""
        return None

    def shortfall(self, turn_id: str) -> values.Shortfall | None:
        """Why the feature's work has not succeeded, if it ended with this turn."""
        return None

    def on_stop(self, state: "SessionState", reason: str) -> Sequence[ev.Event]:
        """The events that end its running. It is asked only while it `keeps_running`."""
        return ()

    def on_copy(self) -> Sequence[ev.Event]:
        """The events that end its open work in a fork or an import, since the original goes on with that work."""
        return ()

    def snapshot_fields(self) -> Mapping[str, object]:
        """The values of the fields that a built-in feature's registry entry adds to a snapshot."""
        return {}


S = TypeVar("S", bound=Slice)


class SessionState(Struct):
    id: str
    cwd: str
    settings: values.Settings
    created_at: float
    updated_at: float
    seq: int = 1
    title: str = ""
    is_named: bool = False  # its title was given, and is not the start of its first message
    archived: bool = False
    context: ev.ContextSet | None = None
    prefix_context: ev.ContextSet | None = None  # starts each request; notices bring it up to `context`
    dated_at: float = 0.0  # when the model was last told the date
    history: list[HistoryEntry] = []
    queue: dict[str, values.Message] = {}
    last_notices: dict[str, str | None] = {}  # each topic's last notice; None once compacted away
    interactions: dict[str, values.Interaction] = {}
    relayed: dict[str, values.Interaction] = {}  # child agents' interactions, which block nothing here
    side_interactions: dict[str, values.Interaction] = {}  # open, but they hold up no turn
    new_side_interactions: frozenset[str] = frozenset()  # those opened since the user's last message
    turn: Turn | None = None
    turns_ended: int = 0
    last_outcome: values.Outcome | None = None  # of the last turn, until it is undone or the next begins
    can_retry: bool = False
    ended: dict[str, values.TurnInfo] = {}  # the latest ended turns; the log has the rest
    steered: dict[str, str] = {}  # the turn that took each steer, for as long as `ended` has it
    allowed: list[str] = []  # rules, from approvals for the session
    shell_folder: str | None = None
    loaded_groups: set[str] = set()
    checkpoints: dict[str, TurnCheckpoints] = {}  # by turn, the latest only
    undoable: list[UndoPoint] = []
    redoable: list[UndoPoint] = []
    adopted: tuple[str, ...] = ()  # as in an undo point, for turns that had none before them
    warned: set[str] = set()
    rewritten_seq: int = 0  # the last event after which a request did not extend the previous one
    stale_seq: int = 0  # replies up to here answered a history that has since changed
    unsigned_seq: int = 0
    imageless_seq: int = 0
    reported_tokens: tuple[int, int] = (0, 0)  # the provider's last token count, and how many entries it covered
    last_request_seq: int | None = None
    provider_call_ids: set[str] = set()  # those in the history
    models_that_replied: set[str] = set()
    models_without_images: set[str] = set()
    quirks: dict[str, values.Quirks] = {}  # by model
    allowance: Allowance = Allowance()
    cost: float = 0.0  # `cost` and `tokens` cover the session's whole life, and its children
    tokens: int = 0
    side_requests: dict[str, ev.ModelRequested] = {}  # open requests that belong to no turn
    parent_id: str | None = None
    outage: Outage | None = None
    snoozed_until: float | None = None
    jobs: dict[str, Job] = {}
    agents: dict[str, Agent] = {}
    assigned: dict[str, tuple[AgentAssigned, ...]] = {}  # each child's work since its last result
    assigned_in: dict[str, str] = {}  # the turn that last gave each active child work
    host_commands: dict[str, ErrandStarted] = {}  # the open ones
    command_results: dict[str, ErrandFinished] = {}  # since the last turn began
    slices: dict[type[Slice], Slice] = {}  # of the features that have had an event

    @classmethod
    def begin(cls, session_id: str, event: ev.SessionCreated) -> "SessionState":
        state = cls(session_id, event.cwd, event.settings, event.at, event.at, dated_at=event.at)
        state.title, state.parent_id = event.title, event.parent_id
        return state

    def slice(self, kind: type[S]) -> S:
        found = self.slices.get(kind)
        return found if isinstance(found, kind) else kind()

    @property
    def model_in_use(self) -> str:
        """The open turn's fallback model if it has one, and otherwise the session's."""
        return (self.turn and self.turn.fallback) or self.settings.model

    @property
    def running_slices(self) -> list[Slice]:
        return [part for part in self.slices.values() if part.keeps_running]

    @property
    def shortfall(self) -> values.Shortfall | None:
        """Why a feature's work that ended with the latest turn has not succeeded."""
        turn = self.turn_info()
        return next(filter(None, (part.shortfall(turn.id) for part in self.slices.values())), None) if turn else None

    @property
    def outcome(self) -> values.Outcome | None:
        """How the session's work ended. None while it goes on, and once it has been undone."""
        if self.work_status != "idle":
            return None
        if self.last_outcome == "completed" and (shortfall := self.shortfall):
            return "cancelled" if shortfall.is_suspended else "failed"
        return self.last_outcome

    @property
    def file_turns(self) -> list[str]:
        """The turns whose file changes have not been undone, the oldest first."""
        return [*self.adopted, *(turn_id for point in self.undoable for turn_id in point.file_turns)]

    @property
    def has_work_requests(self) -> bool:
        """Whether a side request that is part of the session's work is open."""
        return any(request.turn_id for request in self.side_requests.values())

    @property
    def open_interactions(self) -> tuple[values.Interaction, ...]:
        return (*self.interactions.values(), *self.relayed.values(), *self.side_interactions.values())

    @property
    def open_turn(self) -> Turn:
        assert self.turn is not None, "no turn is open"
        return self.turn

    @property
    def unanswered_prompts(self) -> list[ev.UserMessage]:
        """The prompts of the open turn that the model has not replied to yet."""
        recent = takewhile(lambda entry: not isinstance(entry, Step), reversed(self.history))
        messages = [entry for entry in recent if isinstance(entry, ev.UserMessage)][::-1]
        return [each for each in messages if each.origin in values.PROMPT_ORIGINS and each.turn_id == self.open_turn.id]

    @property
    def is_busy(self) -> bool:
        return self.turn is not None or bool(self.queue)

    @property
    def has_more_turns(self) -> bool:
        """Whether more turns will start without a new prompt."""
        return bool(self.running_slices) or self.has_agents

    @property
    def has_agents(self) -> bool:
        return any(agent.is_active for agent in self.agents.values())

    @property
    def is_winding_down(self) -> bool:
        """Whether an aborted side request or a stopped child agent has yet to be recorded as ended."""
        is_aborting = self.has_work_requests and not self.has_more_turns
        return is_aborting or any(agent.status == "stopping" for agent in self.agents.values())

    @property
    def has_jobs(self) -> bool:
        return any(job.is_running for job in self.jobs.values())

    @property
    def has_work(self) -> bool:
        """Whether a new host must load the session and continue its work."""
        can_go_on = self.is_busy and (not self.interactions or bool(self.turn and self.turn.deadline))
        features_go_on = any(part.has_work for part in self.slices.values())
        has_background_work = self.has_agents or self.has_jobs or bool(self.host_commands or self.side_requests)
        return can_go_on or features_go_on or has_background_work

    @property
    def awaits_side_answer(self) -> bool:
        """Whether a side interaction is open, and the user has sent no message since it was opened."""
        return not self.new_side_interactions.isdisjoint(self.side_interactions)

    @property
    def status(self) -> values.WorkStatus:
        return "waiting" if self.awaits_side_answer else self.work_status

    @property
    def work_status(self) -> values.WorkStatus:
        """The status, ignoring side interactions."""
        if self.interactions or self.relayed:
            return "waiting"
        if not (self.is_busy or self.has_more_turns):
            return "idle"
        return "paused" if self.pause else "running"

    @property
    def pause(self) -> Outage | None:
        """The outage that the session is waiting out, once it is long enough to show."""
        outage, turn = self.outage, self.turn
        if outage is None or self.has_work_requests or (turn and (turn.ending or not turn.retry_at)):
            return None
        is_long = outage.failures >= PAUSED_AFTER_FAILURES or outage.retry_at > outage.since + LONG_WAIT_SECONDS
        return outage if is_long else None

    def has_open_command(self, key: str) -> bool:
        """Whether the log still lacks the end of this call, job or host command."""
        is_job = key in self.jobs and self.jobs[key].is_running
        return is_job or key in self.host_commands or (self.turn is not None and key in self.turn.calls)

    def info(self) -> values.SessionInfo:
        return values.SessionInfo(
            id=self.id,
            title=self.title,
            status=self.status,
            cwd=self.cwd,
            model=self.settings.model,
            mode=self.settings.mode,
            archived=self.archived,
            created_at=self.created_at,
            updated_at=self.updated_at,
            last_seq=self.seq,
            attention=attention_of(self.status, self.outcome),
            outcome=self.outcome,
            snoozed_until=self.snoozed_until,
            parent_id=self.parent_id,
        )

    def turn_info(self, turn_id: str | None = None) -> values.TurnInfo | None:
        """Describe a turn by its id or a steer's id, or else the latest turn. Old turns are not found."""
        turn_id = self.steered.get(turn_id or "", turn_id)
        if self.turn and turn_id in (None, self.turn.id):
            is_waiting = self.work_status == "waiting"
            status: values.TurnStatus = "waiting" if is_waiting else "paused" if self.pause else "running"
            info = values.TurnInfo(id=self.turn.id, status=status, steps=self.turn.steps)
            return replace(info, error=pause.error, retry_at=pause.retry_at) if (pause := self.pause) else info
        if turn_id is None:
            return next(reversed(self.ended.values()), None)
        if turn_id in self.queue:
            return values.TurnInfo(id=turn_id, status="queued")
        return self.ended.get(turn_id)

    def prompt_of(self, point: UndoPoint) -> str:
        """Return the start of the message that began a turn."""
        return summary_of(point.message.text, PROMPT_WIDTH) if point.message else ""

    def draft(self) -> "SessionState":
        """Return a copy on which to try events before they are committed. It has the open work, but no history."""
        draft = SessionState(
            self.id,
            self.cwd,
            self.settings,
            self.created_at,
            self.updated_at,
            self.seq,
            self.title,
            archived=self.archived,
            last_outcome=self.last_outcome,
            turns_ended=self.turns_ended,
            allowance=self.allowance,
            cost=self.cost,
            tokens=self.tokens,
            parent_id=self.parent_id,
            snoozed_until=self.snoozed_until,
            outage=self.outage,
            queue=dict(self.queue),
            interactions=dict(self.interactions),
            relayed=dict(self.relayed),
            side_requests=dict(self.side_requests),
            jobs=dict(self.jobs),
            agents=dict(self.agents),
            host_commands=dict(self.host_commands),
            side_interactions=dict(self.side_interactions),
            new_side_interactions=self.new_side_interactions,
            slices=dict(self.slices),
            ended=dict(islice(reversed(self.ended.items()), 1)),
            undoable=self.undoable[:],
            redoable=self.redoable[:],
        )
        if self.turn:
            draft.turn = replace(self.turn, calls={key: replace(c, results={}) for key, c in self.turn.calls.items()})
        return draft
