"""Folds events into a session's state.

Only `apply` changes a `SessionState`, and it receives only the log's events, in order. So the state that is rebuilt
after a crash equals the lost one, as of its last write.
"""

from itertools import takewhile

from msgspec.structs import replace

from moorage.core import events as ev
from moorage.core.agents import Agent, AgentAssigned, AgentChanged
from moorage.core.attachments import title_of
from moorage.core.errors import BAD_REASONING, LIKELY_OVERFLOW, MANY_IMAGES, NO_IMAGES, OVERFLOW
from moorage.core.history import HistoryEntry, Step, compact, is_amendment, seq_of
from moorage.core.host_commands import ErrandFinished, ErrandStarted
from moorage.core.jobs import JobChanged
from moorage.core.state import (
    Allowance,
    HistoryBase,
    OpenCall,
    Outage,
    SessionState,
    Slice,
    Turn,
    TurnCheckpoints,
    UndoPoint,
)
from moorage.core.values import Answer, FeatureEvent, Interaction, TurnInfo

UNDOABLE_TURNS = 100
KEPT_ENDED_TURNS = 500
KEPT_ENDED_JOBS = 100
TURN_REQUESTS = ("main", "history_compact")

_READERS: dict[type, list[type[Slice]]] = {}  # by the type of event


def add_slice(kind: type[Slice]) -> None:
    """The host calls this for each feature, before it folds any log."""
    for event_type in kind.reads:
        _READERS.setdefault(event_type, []).append(kind)


def slice_kinds() -> set[type[Slice]]:
    return {kind for kinds in _READERS.values() for kind in kinds}


def apply(state: SessionState, event: ev.Event) -> None:
    if event.seq != state.seq + 1:
        raise ValueError(f"event {event.seq} follows event {state.seq}")
    state.seq = event.seq
    if not isinstance(event, ev.SessionRenamed):  # a new title must not make it its folder's latest
        state.updated_at = event.at
    _apply_step_event(state, event)
    for kind in _READERS.get(type(event), ()):
        before = state.slice(kind)
        after = state.slices[kind] = before.apply(event, state)
        if after.spent != before.spent:
            _spend(state, after.spent[0] - before.spent[0], after.spent[1] - before.spent[1])


def _apply_step_event(state: SessionState, event: ev.Event) -> None:
    """Each `_apply` function passes the events that it does not handle to the next. The most frequent come first."""
    match event:
        case ev.CheckpointTaken():
            turn = state.open_turn
            turn.before, turn.after = (turn.before, event) if turn.before else (event, None)
            after = turn.after.tree if turn.after else None
            state.checkpoints[turn.id] = TurnCheckpoints(turn.before.tree, after)
        case ev.ModelRequested() if event.kind not in TURN_REQUESTS:
            state.side_requests[event.request_id] = event
        case ev.ModelRequested():
            state.open_turn.request, state.open_turn.retry_at = event, 0.0
            state.last_request_seq = event.seq
        case ev.ModelFinished():
            _spend(state, event.cost or 0, event.usage.prompt + event.usage.output if event.usage else 0)
            state.outage = _outage_after(state.outage, event) if event.turn_id else state.outage
            if state.side_requests.pop(event.request_id, None) is None:
                _request_finished(state, event)
        case ev.AssistantMessage():
            turn = state.open_turn
            turn.steps += 1
            turn.failures = ()
            turn.is_compacted = False
            turn.answer = turn.answer + event.text if turn.cut_answers else event.text
            turn.cut_answers = turn.cut_answers + 1 if event.finish == "length" and not event.calls else 0
            turn.checked = None
            state.history.append(step := Step(event, {}))
            turn.calls |= {call.id: OpenCall(call, step.results) for call in event.calls}
            state.models_that_replied.add(event.model)
            state.provider_call_ids.update(_provider_call_ids([step]))
        case ev.AnswerChecked():
            turn = state.open_turn
            turn.checked = event
            turn.answer = event.answer or turn.answer
            turn.schema_failures += bool(event.faults)
        case ev.ToolDispatched():
            state.open_turn.calls[event.call_id].dispatch = event
        case ev.ToolRewritten():
            opened = state.open_turn.calls[event.call_id]
            opened.call, opened.is_rewritten = replace(opened.call, arguments=event.arguments), True
        case ev.ToolFinished():
            state.open_turn.calls.pop(event.call_id).results[event.call_id] = event
            state.loaded_groups.update(filter(None, [event.loaded]))
        case ev.ShellMoved():
            state.shell_folder = event.folder
        case _:
            _apply_history_event(state, event)


def _apply_history_event(state: SessionState, event: ev.Event) -> None:
    match event:
        case ev.ContextSet():
            state.context = event
            if not event.is_appended:
                _break_prefix(state)
        case ev.HistoryCompacted():
            _rewrite(state, compact(state.history, event))
            state.open_turn.is_compacted, state.last_notices = True, dict.fromkeys(state.last_notices) | _notices(state)
        case ev.PromptBlocked():
            _drop_message(state, event.message_id)
        case ev.TurnUndone():
            _undo(state, event)
        case ev.UserMessage():
            state.queue.pop(event.message_id, None)
            if event.message_id != event.turn_id:
                state.steered[event.message_id] = event.turn_id
            else:
                state.open_turn.origin = event.origin
                state.undoable[-1] = replace(state.undoable[-1], message=event)
            state.title = state.title or title_of(event.text)
            state.history.append(event)
            state.open_turn.retry_at, state.open_turn.cut_answers = 0.0, 0
            if event.origin == "user":
                state.snoozed_until = None
                state.new_side_interactions = frozenset()
            elif event.origin == "job":
                reported = (job for job in state.jobs.values() if job.notice_id == event.message_id)
                state.jobs |= {job.id: replace(job, is_seen=True) for job in reported}
        case ev.HostNotice() if is_amendment(event) and (step := _unsent_step(state)):
            amended = replace(step, amendment=f"{step.amendment}\n\n{event.text}".lstrip())
            state.history = [*state.history[:-1], amended]  # a new list, since an undo point may share the old one
        case ev.HostNotice():
            state.history.append(event)
            state.last_notices[event.topic] = event.text
            if event.topic == "date":
                state.dated_at = event.at
        case _:
            _apply_turn_event(state, event)


def _apply_turn_event(state: SessionState, event: ev.Event) -> None:
    match event:
        case ev.MessageQueued():
            state.queue[event.message.id] = event.message
        case ev.MessageWithdrawn():
            del state.queue[event.message_id]
        case ev.TurnStarted():
            _turn_started(state, event)
        case ev.InteractionOpened(interaction=interaction) if interaction.link:
            state.side_interactions[interaction.id] = interaction
            state.new_side_interactions |= {interaction.id}
        case ev.InteractionOpened(interaction=interaction):
            (state.relayed if interaction.agent else state.interactions)[interaction.id] = interaction
        case ev.InteractionClosed():
            state.snoozed_until = None if event.answer else state.snoozed_until
            key = event.interaction_id
            if not (state.relayed.pop(key, None) or state.side_interactions.pop(key, None)):
                _interaction_closed(state, state.interactions.pop(key), event.answer)
        case ev.TurnStopping():
            state.open_turn.ending = (event.outcome, event.error)
        case ev.TurnEnded():
            _turn_ended(state, event)
        case _:
            _apply_session_event(state, event)


def _end_copied_work(state: SessionState, absent: tuple[str, ...]) -> None:
    """A feature that was absent could not log the end of its work in the copy, so its slice takes that end now."""
    for kind, part in list(state.slices.items()):
        if any(each.__struct_config__.tag in absent for each in kind.reads):
            for event in part.on_copy():
                if type(event) in kind.reads:
                    state.slices[kind] = state.slices[kind].apply(replace(event, seq=state.seq), state)


def _apply_session_event(state: SessionState, event: ev.Event) -> None:
    match event:
        case ev.SessionCreated():
            raise ValueError(f"event {event.seq} creates the session again")
        case ev.SessionConfigured():
            state.settings, state.cwd = event.settings, event.cwd or state.cwd
            state.allowed = [rule for rule in state.allowed if rule not in event.revoked]
            if event.cwd:  # approvals and checkpoints of one workspace do not apply to another
                state.shell_folder = None
                state.allowed, state.checkpoints = [], dict.fromkeys(state.checkpoints, TurnCheckpoints(None, None))
        case ev.SessionRenamed():
            state.title, state.is_named = event.title, True
        case ev.SessionArchived():
            state.archived = event.archived
        case ev.SessionSnoozed():
            state.snoozed_until = event.until
        case ev.FeaturesAbsent():
            _end_copied_work(state, event.types)
        case ev.HostWarning():
            state.warned.add(event.topic)
        case _:
            _apply_background_event(state, event)


def _apply_background_event(state: SessionState, event: ev.Event) -> None:
    match event:
        case FeatureEvent(is_progress=True) if state.turn is None:
            state.outage = None  # the side request that was waiting is no longer wanted
        case JobChanged():
            state.jobs.pop(event.job.id, None)  # keeps the jobs in the order of their last change
            state.jobs[event.job.id] = event.job
            for key in [key for key, job in state.jobs.items() if not job.is_running][:-KEPT_ENDED_JOBS]:
                del state.jobs[key]
        case AgentChanged():
            _agent_changed(state, event.agent)
        case AgentAssigned():
            state.assigned[event.agent_id] = (*state.assigned.get(event.agent_id, ()), event)
            if state.turn:
                state.assigned_in[event.agent_id] = state.turn.id
        case ErrandStarted():
            state.host_commands[event.errand_id] = event
        case ErrandFinished():
            del state.host_commands[event.errand_id]
            state.command_results[event.errand_id] = event
        case _:
            pass


def _turn_started(state: SessionState, event: ev.TurnStarted) -> None:
    limits = event.limits
    if event.kind == "message":
        state.allowance = Allowance(limits, event.at + limits.timeout_seconds if limits.timeout_seconds else None)
    deadline = None if event.kind == "compact" else state.allowance.deadline
    state.turn = Turn(event.turn_id, limits, deadline, event.kind)
    state.archived = False
    state.last_outcome, state.can_retry = None, False
    state.command_results = {}
    for undone in (turn_id for point in state.redoable for turn_id in point.file_turns):
        state.checkpoints.pop(undone, None)
    if len(state.checkpoints) > UNDOABLE_TURNS:
        del state.checkpoints[next(iter(state.checkpoints))]
    point = UndoPoint(event.turn_id, state.turns_ended + 1, state.history, len(state.history), _base(state))
    state.undoable, state.redoable = [*state.undoable[1 - UNDOABLE_TURNS :], point], []


def _turn_ended(state: SessionState, event: ev.TurnEnded) -> None:
    turn, state.turn = state.open_turn, None
    state.turns_ended += 1
    state.last_outcome = event.outcome
    state.can_retry = event.outcome != "completed" and turn.kind != "compact"
    state.outage = None
    state.ended[turn.id] = TurnInfo(
        id=turn.id, status=event.outcome, steps=turn.steps, answer=turn.answer, error=event.error
    )
    if len(state.ended) > KEPT_ENDED_TURNS:
        del state.ended[oldest := next(iter(state.ended))]
        for key in list(takewhile(lambda key: state.steered[key] == oldest, state.steered)):
            del state.steered[key]


def _unsent_step(state: SessionState) -> Step | None:
    """Return the last history entry, if it is a step whose results the model has not been sent yet."""
    last = state.history[-1] if state.history else None
    sent_seq = state.last_request_seq or 0
    return last if isinstance(last, Step) and last.results and last.message.seq > sent_seq else None


def _break_prefix(state: SessionState) -> None:
    """The provider's cache is lost anyway, so let requests start with the current prompt and tools."""
    state.prefix_context = state.context
    state.rewritten_seq = state.stale_seq = state.seq


def _drop_message(state: SessionState, message_id: str) -> None:
    def is_it(entry: HistoryEntry) -> bool:
        return isinstance(entry, ev.UserMessage) and entry.message_id == message_id

    _rewrite(state, [entry for entry in state.history if not is_it(entry)])


def _rewrite(state: SessionState, history: list[HistoryEntry]) -> None:
    state.history, state.reported_tokens = history, (0, 0)
    _break_prefix(state)
    state.provider_call_ids = _provider_call_ids(history)


def _provider_call_ids(entries: list[HistoryEntry]) -> set[str]:
    calls = (call for entry in entries if isinstance(entry, Step) for call in entry.message.calls)
    return {call.provider_id for call in calls if call.provider_id}


def _notices(state: SessionState) -> dict[str, str | None]:
    return {entry.topic: entry.text for entry in state.history if isinstance(entry, ev.HostNotice)}


def _spend(state: SessionState, cost: float, tokens: int) -> None:
    state.cost, state.tokens = state.cost + cost, state.tokens + tokens
    state.allowance = replace(state.allowance, cost=state.allowance.cost + cost)


def _agent_changed(state: SessionState, agent: Agent) -> None:
    old = state.agents.get(agent.id)
    _spend(state, agent.cost - (old.cost if old else 0), agent.tokens - (old.tokens if old else 0))
    state.agents[agent.id] = agent
    if not agent.is_active:
        state.assigned.pop(agent.id, None)
        state.assigned_in.pop(agent.id, None)


def _base(state: SessionState) -> HistoryBase:
    return HistoryBase(state.context, state.prefix_context, state.stale_seq, state.shell_folder)


def _undo(state: SessionState, event: ev.TurnUndone) -> None:
    source, target = (state.redoable, state.undoable) if event.is_redo else (state.undoable, state.redoable)
    point = source.pop()
    if event.keeps_files:
        _hand_over_changes(state, (point.turn_id, *point.adopted), is_redo=event.is_redo)
    keeps_files = event.keeps_files and not event.is_redo
    target.append(
        replace(point, entries=state.history, length=len(state.history), base=_base(state), keeps_files=keeps_files)
    )
    state.last_outcome, state.can_retry = None, False
    _rewrite(state, point.entries[: point.length])
    state.context, state.prefix_context = point.base.context, point.base.prefix_context
    state.stale_seq, state.shell_folder = point.base.stale_seq, point.base.shell_folder
    state.last_notices = _notices(state)


def _hand_over_changes(state: SessionState, turns: tuple[str, ...], *, is_redo: bool) -> None:
    """Count these turns' file changes as those of the turn before them or, for a redo, as their own again."""
    had = state.undoable[-1].adopted if state.undoable else state.adopted
    adopted = tuple(turn_id for turn_id in had if turn_id not in turns) if is_redo else (*had, *turns)
    if state.undoable:
        state.undoable[-1] = replace(state.undoable[-1], adopted=adopted)
    else:
        state.adopted = adopted


def _interaction_closed(state: SessionState, interaction: Interaction, answer: Answer | None) -> None:
    if answer is None:
        return
    if interaction.call_id:
        call = state.open_turn.calls[interaction.call_id]
        call.asked, call.answer = interaction, answer
    elif state.turn and not answer.allow:
        state.turn.refused += interaction.rules
    # A running command's request belongs to no call, so nothing shorter than the session can be granted.
    if answer.allow and (answer.scope != "once" or not interaction.call_id):
        state.allowed += interaction.rules


def _outage_after(outage: Outage | None, event: ev.ModelFinished) -> Outage | None:
    if event.status == "interrupted":
        return outage
    if event.error is None or event.retry_at is None or event.fallback:
        return None
    since, failures = (outage.since, outage.failures) if outage else (event.at, 0)
    return Outage(since, failures + 1, event.error, event.retry_at)


def _request_finished(state: SessionState, event: ev.ModelFinished) -> None:
    turn = state.open_turn
    assert turn.request is not None, "no request is open"
    request, turn.request = turn.request, None
    if event.status == "ok" and event.cost is None:
        state.allowance = replace(state.allowance, is_unmetered=True)
    if event.status == "ok" and event.usage and request.kind == "main":
        state.reported_tokens = (event.usage.prompt, len(state.history))
    if event.status != "failed" or event.error is None:
        return
    if event.quirks:
        state.quirks[request.model] = event.quirks
    code = event.error.code if request.kind == "main" else f"{request.kind}:{event.error.code}"
    turn.failures, turn.fallback = () if event.fallback else (*turn.failures, code), event.fallback or turn.fallback
    if code == NO_IMAGES:
        state.models_without_images.add(request.model)
        _break_prefix(state)
    elif code == MANY_IMAGES:
        state.imageless_seq = max(map(seq_of, state.history[-1:]), default=0) - 1
        _break_prefix(state)
    elif code == BAD_REASONING:
        state.unsigned_seq = event.seq
    elif code in (OVERFLOW, LIKELY_OVERFLOW) or event.fallback:
        turn.is_compacted = False
    if event.retry_at is None:
        turn.ending = turn.ending or ("failed", event.error)
    else:
        turn.retry_at = event.retry_at
