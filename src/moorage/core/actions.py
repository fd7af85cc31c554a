"""Decides what a session does next.

`next_action` reads only the session's state and the time. The loop calls it between actions, so an open request that it
sees was interrupted, and an open dispatch was left by a stop or a crash. Recovery needs nothing more: a new host calls
the same function on the same log.
"""

from collections.abc import Container, Sequence
from itertools import takewhile

from msgspec import Struct

from moorage.core import events as ev
from moorage.core.history import HistoryEntry, Step
from moorage.core.state import Allowance, SessionState, Turn
from moorage.core.text import count, dollars, duration, one_line
from moorage.core.values import PROMPT_ORIGINS, Failure, Limits, Message, RequestStatus

MAX_PARALLEL_CALLS = 8
MAX_REFUSAL_CHARACTERS = 1000
MAX_SCHEMA_FAILURES = 3  # answers in one turn that do not fit its output schema
MAX_CONTINUATIONS = 4  # how often an answer that keeps reaching the output limit is continued
WARN_AFTER_REPEATS = 3
STOP_AFTER_REPEATS = 6
LONGEST_CYCLE = 3

_CONTINUE = (
    "Your reply reached the output limit. Go on from its last character, with no preface and no repetition. "
    "If it had no text yet, think less."
)


class RecordEvents(Struct, frozen=True):
    """Commit these events, and do nothing else."""

    events: list[ev.Event]


class AskModel(Struct, frozen=True):
    pass


class CheckAnswer(Struct, frozen=True):
    """Record whether the turn's answer fits its output schema."""


class FollowEngine(Struct, frozen=True):
    """Record what an outside agent does with the open request, even if an earlier host sent that request."""


class Pause(Struct, frozen=True):
    until: float


class RunCalls(Struct, frozen=True):
    """Run each call until it has a result, or needs an answer from a person."""

    call_ids: list[str]


class StopCalls(Struct, frozen=True):
    """Stop calls that were dispatched, and record how far they got."""

    call_ids: list[str]


class TakeCheckpoint(Struct, frozen=True):
    pass


Action = RecordEvents | TakeCheckpoint | AskModel | CheckAnswer | FollowEngine | Pause | RunCalls | StopCalls


def next_action(state: SessionState, now: float, parallel_tools: Container[str]) -> Action | None:
    """Return the next action, or None if there is nothing to do until a message or an answer arrives."""
    action, turn = _next(state, now, parallel_tools), state.turn
    is_end = isinstance(action, RecordEvents) and isinstance(action.events[-1], ev.TurnEnded)
    return TakeCheckpoint() if is_end and turn and turn.before and turn.before.tree and not turn.after else action


def _next(state: SessionState, now: float, parallel_tools: Container[str]) -> Action | None:
    turn = state.turn
    if turn is None:
        if state.queue and not state.interactions:
            return RecordEvents(open_turn(state, next(iter(state.queue.values()))))
        return None
    if turn.request:
        status: RequestStatus = "aborted" if turn.ending else "interrupted"
        return RecordEvents([ev.ModelFinished(turn_id=turn.id, request_id=turn.request.request_id, status=status)])
    if turn.ending:
        return _end_turn(state, turn)
    if timed_out := timeout_events(state, now):
        return RecordEvents(timed_out)
    if state.interactions or any(command.holds_turn for command in state.host_commands.values()):
        return None
    if turn.calls:
        waiting = list(turn.calls.values())
        reads = list(takewhile(lambda open_call: open_call.call.name in parallel_tools, waiting))
        return RunCalls([open_call.call.id for open_call in reads[:MAX_PARALLEL_CALLS] or waiting[:1]])
    if turn.limits.output_schema is not None and turn.checked is None and _has_answered(state, turn):
        return CheckAnswer()
    if events := _between_steps(state, turn):
        return RecordEvents(events)
    return Pause(turn.retry_at) if turn.retry_at > now else AskModel()


def _has_answered(state: SessionState, turn: Turn) -> bool:
    last = state.history[-1]
    is_final = isinstance(last, Step) and not last.message.calls and last.message.finish not in ("length", "filtered")
    return is_final and turn.steps > 0


def open_turn(state: SessionState, message: Message) -> list[ev.Event]:
    if message.limits or message.origin in PROMPT_ORIGINS:
        started = ev.TurnStarted(turn_id=message.id, limits=message.limits or Limits())
    else:
        started = ev.TurnStarted(turn_id=message.id, limits=state.allowance.limits, kind="continuation")
    return [started, _deliver(message, message.id)]


def timeout_events(state: SessionState, now: float) -> list[ev.Event]:
    turn = state.turn
    if turn is None or turn.ending or turn.deadline is None or now < turn.deadline:
        return []
    limit = duration(turn.limits.timeout_seconds or 0)
    error = Failure(code="timeout", message=f"The turn reached its time limit of {limit}.")
    return [*withdraw_steers(state), *fail_turn(state, error)]


def withdraw_steers(state: SessionState) -> list[ev.Event]:
    """Empty the queue of steers when a turn is cut short, so that they do not start a turn with no limits.

    A message from the host, such as a child's result, is sent only once. It goes into the history for the next turn.
    """
    return [
        ev.MessageWithdrawn(message_id=key)
        if message.origin in PROMPT_ORIGINS
        else _deliver(message, state.open_turn.id)
        for key, message in state.queue.items()
        if message.steer
    ]


def fail_turn(state: SessionState, error: Failure) -> list[ev.Event]:
    if state.turn is None or state.turn.ending:
        return []
    return [ev.TurnStopping(turn_id=state.turn.id, outcome="failed", error=error)]


def _deliver(message: Message, turn_id: str) -> ev.Event:
    return ev.UserMessage(
        turn_id=turn_id, message_id=message.id, text=message.text, images=message.images, origin=message.origin
    )


def _end_turn(state: SessionState, turn: Turn) -> Action:
    if dispatched := [call_id for call_id, open_call in turn.calls.items() if open_call.dispatch]:
        return StopCalls(dispatched)
    assert turn.ending is not None
    outcome, error = turn.ending
    closed = [ev.InteractionClosed(interaction_id=key, answer=None) for key in state.interactions]
    text = "Not run: the turn ended first."
    skipped = [
        ev.ToolFinished(turn_id=turn.id, call_id=call_id, name=open_call.call.name, status="cancelled", text=text)
        for call_id, open_call in turn.calls.items()
    ]
    return RecordEvents([*closed, *skipped, ev.TurnEnded(turn_id=turn.id, outcome=outcome, error=error)])


def cost_limit_reason(allowance: Allowance) -> str | None:
    limit = allowance.limits.max_cost
    if limit is not None and allowance.is_unmetered:
        return "The provider reports no usage, so the turn's cost limit cannot be kept."
    if limit is not None and allowance.cost >= limit:
        return f"The turn has cost {dollars(allowance.cost)}, and its limit is {dollars(limit)}."
    return None


def _limit_reached(state: SessionState, turn: Turn) -> tuple[str, str] | None:
    if turn.limits.max_steps is not None and turn.steps >= turn.limits.max_steps:
        return "max_steps", f"The turn reached its limit of {count(turn.steps, 'step')}."
    return ("max_cost", why) if (why := cost_limit_reason(state.allowance)) else None


def _between_steps(state: SessionState, turn: Turn) -> list[ev.Event]:
    """Return the events that end the turn, or that the model must see first. With none, the model is asked."""

    def failed(code: str, message: str) -> list[ev.Event]:
        return [ev.TurnEnded(turn_id=turn.id, outcome="failed", error=Failure(code=code, message=message))]

    if turn.kind == "compact":
        return [ev.TurnEnded(turn_id=turn.id, outcome="completed")] if turn.is_compacted else []
    last, limit_reached = state.history[-1], _limit_reached(state, turn)
    if not limit_reached and (steers := [message for message in state.queue.values() if message.steer]):
        return [_deliver(message, turn.id) for message in steers]
    if isinstance(last, Step) and not last.message.calls:
        if last.message.finish == "length":
            if limit_reached or turn.cut_answers > MAX_CONTINUATIONS:
                return failed("output_limit", "The answer was cut off at the model's output limit. Ask it to go on.")
            return [ev.HostNotice(turn_id=turn.id, topic="cut", text=_CONTINUE)]
        if last.message.finish == "filtered":
            why = f" It says: {one_line(last.message.refusal, MAX_REFUSAL_CHARACTERS)}" if last.message.refusal else ""
            return failed("filtered", f"The provider refused to answer, or cut the answer off.{why}")
        if turn.checked and (faults := "; ".join(turn.checked.faults)):
            if limit_reached or turn.schema_failures >= MAX_SCHEMA_FAILURES:
                tries = count(turn.schema_failures, "attempt")
                return failed("bad_answer", f"The answer does not fit the output schema after {tries}: {faults}")
            text = f"Your answer does not fit the schema: {faults}\nGive the whole answer again, as JSON alone."
            return [ev.HostNotice(turn_id=turn.id, topic="misfit", text=text)]
        return [ev.TurnEnded(turn_id=turn.id, outcome="completed")]
    if limit_reached:
        return [*withdraw_steers(state), *failed(*limit_reached)]
    if not isinstance(last, Step) or turn.is_compacted:
        return []
    repeated = _repetitions(state.history)
    if repeated >= STOP_AFTER_REPEATS:
        message = f"The model made the same calls {repeated} times with the same results. Send a message to go on."
        return failed("repeating", message)
    if repeated >= WARN_AFTER_REPEATS:
        text = (
            f"You have repeated the same calls {repeated} times and got the same results. Try another way, "
            f"or say what blocks you. The turn ends if this happens {STOP_AFTER_REPEATS} times."
        )
        return [ev.HostNotice(turn_id=turn.id, topic="repetition", text=text)]
    return []


def _repetitions(history: Sequence[HistoryEntry]) -> int:
    """Count how many times in a row the latest step, or cycle of steps, has occurred since the last message."""
    recent = reversed(history[-2 * STOP_AFTER_REPEATS * LONGEST_CYCLE :])
    since_user = takewhile(lambda entry: not isinstance(entry, ev.UserMessage), recent)
    steps = [entry for entry in since_user if isinstance(entry, Step)]
    most = 1
    for length in range(1, LONGEST_CYCLE + 1):
        matching = 0
        while matching + length < len(steps) and _same(steps[matching], steps[matching + length]):
            matching += 1
        most = max(most, 1 + matching // length)
    return most


def _same(one: Step, other: Step) -> bool:
    def calls_and_results(step: Step) -> list[object]:
        results = step.results
        return [(c.name, c.arguments, results[c.id].text, results[c.id].images) for c in step.message.calls]

    return calls_and_results(one) == calls_and_results(other)
