"""Turns a client's command into events, or refuses it.

Each function runs while the session is locked, so what it checked still holds when its events are committed.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from moorage.core import events as ev
from moorage.core.actions import open_turn, withdraw_steers
from moorage.core.agents import AgentChanged
from moorage.core.errors import MoorageError
from moorage.core.host_commands import ErrandFinished
from moorage.core.jobs import JobChanged
from moorage.core.state import SessionState, UndoPoint
from moorage.core.text import count
from moorage.core.values import Answer, Failure, Limits, Message, Outcome, RequestStatus, Settings, WorkStatus

MAX_QUEUED_MESSAGES = 1000

_RETRY = "The last turn ended early. Go on with it."


def require_idle(session_id: str, status: WorkStatus) -> None:
    if status not in ("idle", "set_aside"):
        raise MoorageError(
            "session_busy",
            f"Session {session_id} is in the middle of a turn. "
            f"Queue a message with `moorage send`, or end the turn with `moorage stop {session_id}`.",
        )


def start_turn(state: SessionState, message: Message, settings: Settings) -> list[ev.Event]:
    if state.is_busy:
        require_idle(state.id, state.status)
    changed = [ev.SessionConfigured(settings=settings)] if settings != state.settings else []
    return [*changed, *open_turn(state, message)]


def retry(state: SessionState, turn_id: str, limits: Limits) -> list[ev.Event]:
    require_idle(state.id, state.work_status)
    if not state.can_retry:
        raise MoorageError(
            "invalid_request", "There is nothing to retry: the last turn did not fail and was not stopped."
        )
    return open_turn(state, Message(id=turn_id, text=_RETRY, origin="retry", limits=limits))


def compact(state: SessionState, turn_id: str) -> list[ev.Event]:
    require_idle(state.id, state.work_status)
    if all(isinstance(entry, ev.HistoryCompacted) for entry in state.history):
        raise MoorageError("invalid_request", f"Session {state.id} has nothing to compact.")
    return [ev.TurnStarted(turn_id=turn_id, limits=Limits(), kind="compact")]


def close_side_requests(requests: Iterable[ev.ModelRequested], status: RequestStatus) -> list[ev.Event]:
    return [ev.ModelFinished(turn_id=sent.turn_id, request_id=sent.request_id, status=status) for sent in requests]


def send(state: SessionState, message: Message) -> list[ev.Event]:
    if len(state.queue) >= MAX_QUEUED_MESSAGES:
        raise MoorageError("queue_full", f"Session {state.id} has {MAX_QUEUED_MESSAGES} messages waiting already.")
    return [ev.MessageQueued(message=message)] if state.is_busy else open_turn(state, message)


def withdraw(state: SessionState, message_id: str) -> list[ev.Event]:
    if message_id not in state.queue:
        raise MoorageError("not_found", f"No message {message_id} is waiting. The model may have it already.")
    events: list[ev.Event] = [ev.MessageWithdrawn(message_id=message_id)]
    if state.turn is None and len(state.queue) == 1:
        events += cancel_interactions(state)
    return events


def stop(state: SessionState, turn_id: str | None, *, withdraw_queued: bool) -> list[ev.Event]:
    """Stopping a turn that has already ended changes nothing, since the turn may finish just before the stop."""
    if turn_id in state.queue:
        return withdraw(state, turn_id)
    events: list[ev.Event] = [ev.MessageWithdrawn(message_id=key) for key in state.queue if withdraw_queued]
    turn = state.turn
    if turn is None and (withdraw_queued or not state.queue):
        events += cancel_interactions(state)
    elif turn and turn_id in (None, turn.id) and not turn.ending:
        events = events or withdraw_steers(state)
        events += [*cancel_interactions(state), ev.TurnStopping(turn_id=turn.id, outcome="cancelled")]
    if turn_id in (None, turn and turn.id) and (state.has_more_turns or (withdraw_queued and state.has_jobs)):
        events.append(ev.WorkStopped(with_jobs=withdraw_queued))
    return [*events, *cancel_side_interactions(state)] if turn_id in (None, turn and turn.id) else events


def stop_all(state: SessionState, outcome: Outcome, error: Failure) -> list[ev.Event]:
    """Stop all the session's work on the host's own account, and give the open turn this outcome and error."""
    events = stop(state, None, withdraw_queued=True)
    return [replace(e, outcome=outcome, error=error) if isinstance(e, ev.TurnStopping) else e for e in events]


def answer(state: SessionState, interaction_id: str, given: Answer) -> list[ev.Event]:
    if interaction_id in state.side_interactions:  # the answer's text is dropped, since it may be a pairing code
        return [ev.InteractionClosed(interaction_id=interaction_id, answer=Answer(allow=given.allow))]
    interaction = state.interactions.get(interaction_id)
    if interaction is None:
        raise MoorageError("already_answered", f"{interaction_id} was answered or cancelled already.")
    if given.allow and len(given.answers) != len(interaction.questions):
        wanted = count(len(interaction.questions), "answer")
        raise MoorageError("invalid_request", f"{interaction_id} takes {wanted}, not {len(given.answers)}.")
    if given.allow and given.scope != "once" and not interaction.rules:
        raise MoorageError("invalid_request", f"{interaction_id} can be allowed only this once.")
    events: list[ev.Event] = [ev.InteractionClosed(interaction_id=interaction_id, answer=given)]
    if interaction.kind == "plan" and given.allow:
        events.append(ev.SessionConfigured(settings=replace(state.settings, mode=given.mode)))
    if interaction.kind == "resume" and not given.allow:
        events += [ev.MessageWithdrawn(message_id=key) for key in state.queue]
        if state.turn:
            events.append(ev.TurnStopping(turn_id=state.turn.id, outcome="cancelled"))
        events += [ev.WorkStopped()] if state.has_more_turns else []
    return events


def configure(state: SessionState, settings: Settings) -> list[ev.Event]:
    if settings == state.settings:
        return []
    stale = [key for key, asked in state.interactions.items() if asked.kind == "approval" and asked.call_id]
    closed = [ev.InteractionClosed(interaction_id=key, answer=None) for key in stale]
    return [ev.SessionConfigured(settings=settings), *(closed if settings.mode != state.settings.mode else [])]


def drop_rule(state: SessionState, rule: str) -> list[ev.Event]:
    allow, deny = state.settings.allow, state.settings.deny
    if rule not in (*allow, *deny, *state.allowed):
        raise MoorageError("not_found", f"Session {state.id} has no rule {rule[:200]} of its own.")
    settings = replace(
        state.settings,
        allow=tuple(each for each in allow if each != rule),
        deny=tuple(each for each in deny if each != rule),
    )
    return [ev.SessionConfigured(settings=settings, revoked=(rule,))]


def turns_to_undo(state: SessionState, wanted: int, *, is_redo: bool, first: str | None = None) -> list[UndoPoint]:
    """Return the turns in the order in which they are undone or redone. If `first` is given, it must be the first."""
    require_idle(state.id, state.work_status)
    points, verb = (state.redoable, "redo") if is_redo else (state.undoable, "undo")
    if not points:
        raise MoorageError("not_found", f"Session {state.id} has nothing to {verb}.")
    if wanted > len(points):
        raise MoorageError("not_found", f"Session {state.id} has only {count(len(points), 'turn')} to {verb}.")
    if first not in (None, points[-1].turn_id):
        raise MoorageError("stale_revision", f"Session {state.id} has moved on since the preview. Look at it again.")
    return points[::-1][:wanted]


def turns_to_rewind(state: SessionState, turn_id: str, *, first: str | None = None) -> list[UndoPoint]:
    """Return the turns from the last one back to this one."""
    turns = [point.turn_id for point in state.undoable]
    if turn_id not in turns:
        raise MoorageError("not_found", f"Turn {turn_id} has been undone, or lies too far back to be rewound to.")
    return turns_to_undo(state, len(turns) - turns.index(turn_id), is_redo=False, first=first)


def archive(state: SessionState, *, archived: bool) -> list[ev.Event]:
    if archived:
        require_idle(state.id, state.work_status)
    changed = [ev.SessionArchived(archived=archived)] if archived != state.archived else []
    return [*(cancel_side_interactions(state) if archived else []), *changed]


def cancel_side_interactions(state: SessionState) -> list[ev.Event]:
    return [ev.InteractionClosed(interaction_id=key, answer=None) for key in state.side_interactions]


def cancel_interactions(state: SessionState) -> list[ev.Event]:
    return [ev.InteractionClosed(interaction_id=key, answer=None) for key in state.interactions]


def close_copy(state: SessionState) -> list[ev.Event]:
    """End the work that was open when the copy was made. The original continues it, so the copy must not."""
    events: list[ev.Event] = [ev.MessageWithdrawn(message_id=key) for key in state.queue]
    events += [*cancel_interactions(state), *cancel_side_interactions(state), *_close_background_work(state)]
    if turn := state.turn:
        if turn.request:
            events.append(ev.ModelFinished(turn_id=turn.id, request_id=turn.request.request_id, status="interrupted"))
        text = "The outcome is unknown: this session was copied before the call had finished."
        events += [
            ev.ToolFinished(turn_id=turn.id, call_id=key, name=open_call.call.name, status="unknown", text=text)
            for key, open_call in turn.calls.items()
        ]
        events.append(ev.TurnEnded(turn_id=turn.id, outcome="cancelled"))
    return events


def _close_background_work(state: SessionState) -> list[ev.Event]:
    events: list[ev.Event] = [ev.InteractionClosed(interaction_id=key, answer=None) for key in state.relayed]
    events += [ErrandFinished(errand_id=key, status="unknown") for key in state.host_commands]
    events += close_side_requests(state.side_requests.values(), "interrupted")
    events += [ev.SessionConfigured(settings=replace(state.settings, origin=None))] if state.settings.origin else []
    events += [JobChanged(job=replace(job, status="unknown")) for job in state.jobs.values() if job.is_running]
    events += [AgentChanged(agent=replace(a, status="cancelled")) for a in state.agents.values() if a.is_active]
    events += [event for part in state.slices.values() for event in part.on_copy()]
    return events
