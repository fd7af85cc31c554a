"""Records one prompt to an engine as ordinary events in the log.

The prompt is one request. The engine's text up to each call is one message, which announces that call. Every announced
call gets one result, and nothing is recorded after the request has ended. Ids are derived from the request's id, so a
host that gets the prompt replayed makes the same events, and skips those that the log has.
"""

import asyncio
import itertools
import math
import time
from collections import defaultdict

from msgspec.structs import replace

from moorage.acp import updates as u
from moorage.checkpoints.tracker import ALWAYS, Period
from moorage.core import events as ev
from moorage.core.actions import fail_turn, withdraw_steers
from moorage.core.history import Step
from moorage.core.state import SessionState
from moorage.core.text import count, head_and_tail, mask
from moorage.core.values import CallStatus, Failure, ToolCall
from moorage.features.engines.calls import READING_NAMES, EngineCall, text_of
from moorage.features.tasks.api import Task, TaskPlanner
from moorage.runtime.call_runner import MAX_RESULT_CHARACTERS
from moorage.runtime.session import Session
from moorage.store.packing import digest

MAX_MESSAGE_CHARACTERS = 4_000_000  # a longer one is stored in parts
CALL_LEAD_SECONDS = 0.25  # an engine may begin a call before it reports it
CALL_ID_DIGITS = 9  # the strictest form that any provider demands
MAX_PLAN_ENTRIES = 500
UNKNOWN = "The outcome is unknown: the engine did not say how the call ended."

_UNFINISHED = {"denied": "Denied.", "cancelled": "Stopped before it finished.", "unknown": UNKNOWN}


class PromptRecorder:
    def __init__(
        self, session: Session, request: ev.ModelRequested, secrets: list[str], *, is_taken_over: bool
    ) -> None:
        self.cost: float | None = None  # of the engine's whole session
        self._session, self._request, self._secrets = session, request, secrets
        self._turn = session.state.open_turn
        self._lock = asyncio.Lock()
        self._stream = request.request_id
        self._text: defaultdict[str, list[str]] = defaultdict(list)
        self._length = 0
        self._message_id: str | None = None
        self._calls: dict[str, EngineCall] = {}
        self._is_over = False
        self._numbers = itertools.count()
        entries = (entry for entry in session.state.history if isinstance(entry, Step))
        self._earlier = {step.message.request_id: step for step in entries if step.message.seq > request.seq}
        self._ended = {key for step in self._earlier.values() for key in step.results}
        self._unseen_since = (session.state.updated_at, time.time()) if is_taken_over else None

    def working_times(self) -> list[Period]:
        """Return when the engine may have changed files: during its calls or, if it reported none, at any time."""
        steps = [e for e in self._session.state.history if isinstance(e, Step) and e.message.seq > self._request.seq]
        calls = [(call, step) for step in steps for call in step.message.calls]
        times = [
            (step.message.at - CALL_LEAD_SECONDS, step.results[call.id].at if call.id in step.results else math.inf)
            for call, step in calls
            if call.name not in READING_NAMES
        ]
        return [*times, *([self._unseen_since] if times and self._unseen_since else [])] if calls else [ALWAYS]

    async def update(self, update: u.Update) -> None:
        async with self._lock:
            match update:
                case u.MessageChunk() | u.ThoughtChunk():
                    self._add_chunk(update)
                    if self._length > MAX_MESSAGE_CHARACTERS:
                        await self._commit([self._message()])
                case u.CallBegun() | u.CallChanged():
                    await self._advance(self._merge_update(update))
                case u.PlanChanged():
                    await self._commit(self._tasks(update.entries[:MAX_PLAN_ENTRIES]))
                case u.UsageChanged(cost=u.Cost(currency="USD", amount=amount)):
                    self.cost = amount
                case _:
                    pass

    async def announce_call(self, update: u.CallFields) -> EngineCall:
        """Record the call that a permission request is about, and return it."""
        async with self._lock:
            call = self._merge_update(replace(update, status=None), anew=True)
            await self._commit(self._announce(call))
            return call

    async def dispatch(self, call: EngineCall) -> None:
        async with self._lock:
            await self._commit(self._dispatch(call))

    async def close(self, finished: ev.ModelFinished, finish: str, *, was_stopped: bool) -> None:
        """Record the end, with any text so far. `was_stopped` means that the engine confirmed a stop."""
        async with self._lock:
            events: list[ev.Event] = []
            for call in self._calls.values():
                if call.stage in ("announced", "dispatched"):
                    status: CallStatus = "denied" if call.is_denied else "cancelled" if was_stopped else "unknown"
                    events.append(await self._finish(call, status, f"{call.result}\n{_UNFINISHED[status]}".strip()))
            if finished.status == "ok":
                events += [finished, self._message(finish=finish)]
            else:
                events += [self._message(finish=finish), finished] if self._length else [finished]
            await self._commit(events)
            self._is_over = True

    def _next_id(self, digits: int) -> str:
        return digest(f"{self._request.request_id} {next(self._numbers)}".encode())[:digits]

    def _show_output(self, call: EngineCall, text: str) -> None:
        if call.id not in self._ended:
            self._session.show(call.id, "output", mask(text, self._secrets))

    def _is_logged(self, event: ev.Event) -> bool:
        match event:
            case ev.AssistantMessage():
                return event.request_id in self._earlier
            case ev.ToolDispatched():
                held = self._turn.calls.get(event.call_id)
                return event.call_id in self._ended or (held is not None and held.dispatch is not None)
            case ev.ToolFinished():
                return event.call_id in self._ended
            case _:
                return False

    def _add_chunk(self, chunk: u.MessageChunk | u.ThoughtChunk) -> None:
        channel, text = "text" if isinstance(chunk, u.MessageChunk) else "reasoning", text_of(chunk.content)
        if channel == "text" and text:
            pieces = self._text[channel]
            if chunk.message_id != self._message_id and pieces and not pieces[-1].endswith("\n"):
                text = f"\n\n{text}"
            self._message_id = chunk.message_id
        text = mask(text, self._secrets)
        self._text[channel].append(text)
        self._length += len(text)
        if self._stream not in self._earlier:
            self._session.show(self._stream, channel, text)

    def _message(self, calls: tuple[ToolCall, ...] = (), finish: str = "stop") -> ev.AssistantMessage:
        message = ev.AssistantMessage(
            turn_id=self._turn.id,
            request_id=self._stream,
            model=self._request.model,
            text=mask("".join(self._text["text"]), self._secrets),
            reasoning=mask("".join(self._text["reasoning"]), self._secrets),
            calls=calls,
            finish=finish,
        )
        self._stream, self._text, self._length = self._next_id(12), defaultdict(list), 0
        return message

    def _merge_update(self, update: u.CallFields, *, anew: bool = False) -> EngineCall:
        call = self._calls.get(update.tool_call_id)
        if call is None or (call.stage == "finished" and (anew or isinstance(update, u.CallBegun))):
            call = self._calls[update.tool_call_id] = EngineCall(self._next_id(CALL_ID_DIGITS), update.tool_call_id)
        if call.stage != "finished" and (printed := call.merge_update(update)) and call.stage == "dispatched":
            self._show_output(call, printed)
            call.shown = len(call.output)
        return call

    async def _advance(self, call: EngineCall) -> None:
        if call.stage == "finished" or (call.status == "pending" and not call.is_described):
            return
        events = self._announce(call)
        if call.status != "pending" and not call.is_denied:
            events += self._dispatch(call)
        if call.status not in ("completed", "failed"):
            await self._commit(events)
            if call.stage == "dispatched" and (unseen := call.output[call.shown :]):
                self._show_output(call, unseen)
                call.shown += len(unseen)
            return
        status: CallStatus = "ok" if call.status == "completed" else "denied" if call.is_denied else "error"
        await self._commit([*events, await self._finish(call, status, call.result)])
        await self._session.commit(self._check_steps)

    def _announce(self, call: EngineCall) -> list[ev.Event]:
        if call.stage != "received":
            return []
        call.stage = "announced"
        return [self._message((ToolCall(id=call.id, name=call.name, arguments=mask(call.arguments, self._secrets)),))]

    def _dispatch(self, call: EngineCall) -> list[ev.Event]:
        if call.stage != "announced":
            return []
        call.stage, title = "dispatched", call.title(self._session.state.cwd, self._secrets)
        return [ev.ToolDispatched(turn_id=self._turn.id, call_id=call.id, name=call.name, title=title, intent={})]

    async def _finish(self, call: EngineCall, status: CallStatus, text: str) -> ev.ToolFinished:
        call.stage = "finished"
        diff = await asyncio.to_thread(call.diff, self._session.state.cwd) if status == "ok" else ""
        # Free its content but keep its id, so that a late update is not taken for a new call.
        self._calls[call.engine_id] = EngineCall(call.id, call.engine_id, "finished")
        return ev.ToolFinished(
            turn_id=self._turn.id,
            call_id=call.id,
            name=call.name,
            status=status,
            text=head_and_tail(mask(text, self._secrets), MAX_RESULT_CHARACTERS),
            diff=mask(diff, self._secrets),
        )

    def _check_steps(self, state: SessionState) -> list[ev.Event]:
        turn = self._turn
        if turn.limits.max_steps is None or turn.steps < turn.limits.max_steps or turn.calls or turn.ending:
            return []
        spent = Failure(code="max_steps", message=f"The turn reached its limit of {count(turn.steps, 'step')}.")
        return [*withdraw_steers(state), *fail_turn(state, spent)]

    def _tasks(self, entries: tuple[u.PlanEntry, ...]) -> list[ev.Event]:
        """An engine sends its whole plan each time, so the plan replaces the session's tasks."""
        planned = [
            Task(id=str(number), subject=mask(entry.content, self._secrets), status=entry.status)
            for number, entry in enumerate(entries, 1)
        ]
        planners = self._session.services.providers(TaskPlanner)
        return [event for planner in planners for event in planner.replace_tasks(self._session.state, planned)]

    async def _commit(self, events: list[ev.Event]) -> None:
        def decide(state: SessionState) -> list[ev.Event]:
            ended = {event.call_id for event in events if isinstance(event, ev.ToolFinished)}
            obsolete = [key for key, asked in state.interactions.items() if asked.call_id in ended]
            return [*(ev.InteractionClosed(interaction_id=key, answer=None) for key in obsolete), *events]

        events = [event for event in events if not self._is_logged(event)]
        if events and not self._is_over:
            await self._session.commit(decide)
            for event in events:
                if isinstance(event, ev.AssistantMessage):
                    self._session.feed.forget(event.request_id)
