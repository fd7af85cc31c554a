"""A session's state, folded from its events.

`apply` is the only thing that changes a `State`, and it is given only committed events. So a state
that is rebuilt from the log after a crash equals the one that was lost.
"""

from copy import copy

from msgspec import Struct, field

from moorage.core import events as ev
from moorage.core.history import Entry, Step, compact, seq_of
from moorage.core.text import one_line
from moorage.core.values import (
    Answer,
    Failure,
    Interaction,
    Limits,
    Message,
    Outcome,
    SessionInfo,
    Settings,
    Snapshot,
    ToolCall,
    TurnInfo,
)

TITLE_WIDTH = 72
UNDOABLE_TURNS = 100
LONG_WAIT_SECONDS = 60  # a retry further off than this shows as a pause

# Refusals that change what the next request holds.
NO_IMAGES = "images_unsupported"
MANY_IMAGES = "too_many_images"
BAD_REASONING = "reasoning_refused"
OVERFLOW = "context_overflow"


class OpenCall(Struct):
    """A call that has no result yet."""

    call: ToolCall
    asked: Interaction | None = None
    answer: Answer | None = None
    dispatch: ev.ToolDispatched | None = None


class Turn(Struct):
    id: str
    limits: Limits
    deadline: float | None
    kind: str = "message"
    steps: int = 0
    cost: float = 0.0
    is_unmetered: bool = False  # a reply came with no cost
    fallback: str | None = None
    before: ev.CheckpointTaken | None = None
    after: ev.CheckpointTaken | None = None
    refused: tuple[str, ...] = ()  # rules that the user has turned down
    is_compacted: bool = False  # since the last reply or refusal
    answer: str = ""
    request: ev.ModelRequested | None = None
    failures: tuple[str, ...] = ()  # the codes of the requests that failed since the last reply
    retry_at: float = 0.0
    calls: dict[str, OpenCall] = field(default_factory=dict)
    ending: tuple[Outcome, Failure | None] | None = None


class Mark(Struct, frozen=True):
    """The history on the other side of a turn: the first `length` of these entries."""

    turn_id: str
    entries: list[Entry]
    length: int


class State(Struct):
    id: str
    cwd: str
    settings: Settings
    created_at: float
    updated_at: float
    seq: int = 1
    title: str = ""
    archived: bool = False
    context: ev.ContextSet | None = None
    dated_at: float = 0.0  # when the model was last told the date
    history: list[Entry] = field(default_factory=list)
    queue: dict[str, Message] = field(default_factory=dict)
    interactions: dict[str, Interaction] = field(default_factory=dict)
    turn: Turn | None = None
    ended: dict[str, TurnInfo] = field(default_factory=dict)
    ended_at: dict[str, int] = field(default_factory=dict)  # each turn's last sequence
    steered: dict[str, str] = field(default_factory=dict)
    allowed: list[str] = field(default_factory=list)  # rules, from approvals for the session
    loaded: set[str] = field(default_factory=set)
    checkpoints: dict[str, tuple[ev.CheckpointTaken, ev.CheckpointTaken | None]] = field(default_factory=dict)
    undoable: list[Mark] = field(default_factory=list)
    redoable: list[Mark] = field(default_factory=list)
    undone: set[str] = field(default_factory=set)
    warned: set[str] = field(default_factory=set)
    rewritten_seq: int = 0  # when what precedes the replies so far last changed
    unsigned_seq: int = 0
    imageless_seq: int = 0
    reported: tuple[int, int] = (0, 0)  # the tokens that the provider last counted, and of how many entries
    last_request_seq: int | None = None
    provider_call_ids: set[str] = field(default_factory=set)
    models_heard: set[str] = field(default_factory=set)
    models_without_images: set[str] = field(default_factory=set)

    @classmethod
    def begin(cls, session_id: str, event: ev.SessionCreated) -> "State":
        return cls(session_id, event.cwd, event.settings, event.at, event.at, dated_at=event.at)

    @property
    def open_turn(self) -> Turn:
        assert self.turn is not None, "no turn is open"
        return self.turn

    @property
    def is_busy(self) -> bool:
        return self.turn is not None or bool(self.queue)

    @property
    def status(self) -> str:
        if self.interactions:
            return "waiting"
        if self.turn and self.turn.retry_at > self.updated_at + LONG_WAIT_SECONDS:
            return "paused"
        return "running" if self.is_busy else "idle"

    def info(self) -> SessionInfo:
        return SessionInfo(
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
        )

    def turn_info(self, turn_id: str | None = None) -> TurnInfo | None:
        """That turn, or the turn that took that steer. With no id, the latest one."""
        turn_id = self.steered.get(turn_id or "", turn_id)
        if self.turn and turn_id in (None, self.turn.id):
            return TurnInfo(id=self.turn.id, status=self.status, steps=self.turn.steps)
        if turn_id is None:
            return next(reversed(self.ended.values()), None)
        if turn_id in self.queue:
            return TurnInfo(id=turn_id, status="queued")
        return self.ended.get(turn_id)

    def snapshot(self) -> Snapshot:
        return Snapshot(
            session=self.info(),
            turn=self.turn_info(),
            queue=tuple(self.queue.values()),
            interactions=tuple(self.interactions.values()),
        )

    def draft(self) -> "State":
        """A copy to try events on, for the index rows that are committed with them. It has no history."""
        last = self.history[-1:]
        draft = State(self.id, self.cwd, self.settings, self.created_at, self.updated_at, self.seq, self.title)
        draft.archived, draft.queue, draft.interactions = self.archived, dict(self.queue), dict(self.interactions)
        draft.history = [Step(entry.message, {}) for entry in last if isinstance(entry, Step)]
        draft.undoable, draft.redoable = self.undoable[-1:], self.redoable[-1:]
        if self.turn:
            draft.turn = copy(self.turn)
            draft.turn.calls = {key: copy(call) for key, call in self.turn.calls.items()}
        return draft


def apply(state: State, event: ev.Event) -> None:
    if event.seq != state.seq + 1:
        raise ValueError(f"event {event.seq} follows event {state.seq}")
    state.seq, state.updated_at = event.seq, event.at
    match event:
        case ev.SessionCreated():
            raise ValueError(f"event {event.seq} creates the session again")
        case ev.SessionConfigured():
            state.settings, state.cwd = event.settings, event.cwd or state.cwd
            if event.cwd:  # what was approved and saved for one workspace does not hold for another
                state.allowed, state.checkpoints = [], {}
        case ev.SessionArchived():
            state.archived = event.archived
        case ev.ContextSet():
            state.context, state.rewritten_seq = event, event.seq
        case ev.HostWarning():
            state.warned.add(event.topic)
        case ev.HistoryCompacted():
            state.history, state.rewritten_seq, state.reported = compact(state.history, event), event.seq, (0, 0)
            state.open_turn.is_compacted = True
        case ev.MessageQueued():
            state.queue[event.message.id] = event.message
        case ev.MessageWithdrawn():
            del state.queue[event.message_id]
        case ev.TurnStarted(limits=limits):
            deadline = event.at + limits.timeout_seconds if limits.timeout_seconds else None
            state.turn, state.archived = Turn(event.turn_id, limits, deadline, event.kind), False
            mark = Mark(event.turn_id, state.history, len(state.history))
            state.undoable, state.redoable = [*state.undoable[1 - UNDOABLE_TURNS :], mark], []
        case ev.TurnUndone():
            _undo(state, event)
        case ev.CheckpointTaken():
            turn = state.open_turn
            turn.before, turn.after = (turn.before, event) if turn.before else (event, None)
            state.checkpoints[turn.id] = (turn.before, turn.after)
        case ev.UserMessage():
            state.queue.pop(event.message_id, None)
            if event.message_id != event.turn_id:
                state.steered[event.message_id] = event.turn_id
            state.title = state.title or one_line(event.text.lstrip(), TITLE_WIDTH)
            state.history.append(event)
            state.open_turn.retry_at = 0.0
        case ev.HostNotice():
            state.history.append(event)
            if event.topic == "date":
                state.dated_at = event.at
        case ev.ModelRequested():
            state.open_turn.request, state.open_turn.retry_at = event, 0.0
            state.last_request_seq = event.seq
        case ev.ModelFinished():
            _request_finished(state, event)
        case ev.AssistantMessage():
            turn = state.open_turn
            turn.steps, turn.failures, turn.answer, turn.is_compacted = turn.steps + 1, (), event.text, False
            turn.calls = {call.id: OpenCall(call) for call in event.calls}
            state.history.append(Step(event, {}))
            state.models_heard.add(event.model)
            state.provider_call_ids.update(call.provider_id for call in event.calls if call.provider_id)
        case ev.ToolDispatched():
            state.open_turn.calls[event.call_id].dispatch = event
        case ev.ToolFinished():
            del state.open_turn.calls[event.call_id]
            step = state.history[-1]
            assert isinstance(step, Step), "nothing comes between a call and its result"
            step.results[event.call_id] = event
            state.loaded.update(filter(None, [event.loaded]))
        case ev.InteractionOpened(interaction=interaction):
            state.interactions[interaction.id] = interaction
        case ev.InteractionClosed():
            _interaction_closed(state, state.interactions.pop(event.interaction_id), event.answer)
        case ev.TurnStopping():
            state.open_turn.ending = (event.outcome, event.error)
        case ev.TurnEnded():
            turn, state.turn = state.open_turn, None
            state.ended_at[turn.id] = event.seq
            state.ended[turn.id] = TurnInfo(
                id=turn.id, status=event.outcome, steps=turn.steps, answer=turn.answer, error=event.error
            )


def _undo(state: State, event: ev.TurnUndone) -> None:
    source, target = (state.redoable, state.undoable) if event.is_redo else (state.undoable, state.redoable)
    mark = source.pop()
    target.append(Mark(mark.turn_id, state.history, len(state.history)))
    state.history, state.rewritten_seq, state.reported = mark.entries[: mark.length], event.seq, (0, 0)
    state.undone ^= {mark.turn_id}


def _interaction_closed(state: State, interaction: Interaction, answer: Answer | None) -> None:
    if answer is None:
        return
    if interaction.call_id:
        held = state.open_turn.calls[interaction.call_id]
        held.asked, held.answer = interaction, answer
    elif state.turn and not answer.allow:
        state.turn.refused += interaction.rules
    # A running command's request belongs to no call, so nothing shorter than the session can be granted.
    if answer.allow and (answer.scope != "once" or not interaction.call_id):
        state.allowed += interaction.rules


def _request_finished(state: State, event: ev.ModelFinished) -> None:
    turn = state.open_turn
    assert turn.request is not None, "no request is open"
    request, turn.request, turn.cost = turn.request, None, turn.cost + (event.cost or 0)
    turn.is_unmetered |= event.status == "ok" and event.cost is None
    if event.status == "ok" and event.usage and request.kind == "main":
        state.reported = (event.usage.prompt, len(state.history))
    if event.status != "failed" or event.error is None:
        return
    code = event.error.code if request.kind == "main" else f"{request.kind}:{event.error.code}"
    turn.failures, turn.fallback = () if event.fallback else (*turn.failures, code), event.fallback or turn.fallback
    if code == NO_IMAGES:
        state.models_without_images.add(request.model)
        state.rewritten_seq = event.seq
    elif code == MANY_IMAGES:
        state.imageless_seq, state.rewritten_seq = max(map(seq_of, state.history[-1:]), default=0) - 1, event.seq
    elif code == BAD_REASONING:
        state.unsigned_seq = event.seq
    elif code == OVERFLOW or event.fallback:
        turn.is_compacted = False
    if event.retry_at is None:
        turn.ending = turn.ending or ("failed", event.error)
    else:
        turn.retry_at = event.retry_at
