"""A session's loop: it works out the next action from the state, carries it out, and repeats.

The loop runs only while there is something to do, and every commit wakes it. It keeps nothing that matters between
actions, so it can be interrupted anywhere and started again.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from moorage.core import actions
from moorage.core import events as ev
from moorage.core.actions import Action
from moorage.core.errors import MoorageError
from moorage.core.state import SessionState
from moorage.core.values import Failure
from moorage.runtime.call_runner import CallRunner
from moorage.runtime.checkpointing import CallCheckpoints, Checkpointing
from moorage.runtime.model_driver import ModelDriver
from moorage.runtime.output_schemas import check_answer
from moorage.runtime.session import Session
from moorage.store.database import StoreError
from moorage.store.packing import DamagedRowError

RETRY_WRITE_SECONDS = 1.0

log = logging.getLogger(__name__)


class Loop:
    def __init__(self, session: Session, set_aside: Callable[[str, str], Awaitable[None]]) -> None:
        self.session = session
        self.task: asyncio.Task[None] | None = None
        self._services = session.services
        self._set_aside = set_aside
        drivers = (feature.driver(session) for feature in self._services.features)
        self._driver = next(filter(None, drivers), None) or ModelDriver(session)
        self._woken = False
        self._current: tuple[Action, asyncio.Task[None]] | None = None
        self._deadline_timer: asyncio.Task[None] | None = None
        self._failing: tuple[str, Failure] | None = None  # a turn, and the failure that it has yet to record
        session.wake_loop = self.wake

    def wake(self) -> None:
        self._woken = True
        if self.task is None:
            self.task = self._services.activity.spawn(self._run(), busy=True)
        if self._current and self._is_superseded(self._current[0]):
            self._current[1].cancel()
        self._set_deadline_timer()

    def next_action(self) -> Action | None:
        return self._driver.next_action()

    async def _run(self) -> None:
        try:
            while self._woken and not self.session.is_closed:
                self._woken = False
                try:
                    while action := await self._advance():
                        await self._run_action(action)
                    await self.session.write_held()
                except Exception as error:
                    await self._fail(error)
        finally:
            self.task = None

    async def _advance(self) -> Action | None:
        """Commit the actions that are only events, and return the first action that needs more."""
        action: Action | None = None

        def decide(state: SessionState) -> list[ev.Event]:
            nonlocal action
            if self.session.lost_write:
                raise self.session.lost_write
            if self._failing and state.turn and state.turn.id == self._failing[0] and not state.turn.ending:
                return actions.fail_turn(state, self._failing[1])
            action = self.next_action()
            closes_turn = isinstance(action, actions.RecordEvents | actions.StopCalls | actions.TakeCheckpoint)
            is_closing = closes_turn and state.turn is not None
            is_closing |= isinstance(action, actions.FollowEngine) and bool(state.turn and state.turn.ending)
            if self._services.activity.is_draining and not is_closing:
                action = None  # the next host goes on from here
            return action.events if isinstance(action, actions.RecordEvents) else []

        session = self.session
        while True:
            is_settled = not (session.is_changing or session.is_closed)
            if is_settled and not decide(session.state):  # the usual case, which takes no commit to see
                return action
            if not await session.commit(decide):
                return action

    async def _run_action(self, action: Action) -> None:
        if self._is_superseded(action):
            return
        task = asyncio.create_task(self._perform(action))
        self._current = (action, task)
        try:
            await task
        except asyncio.CancelledError:
            if self.task and self.task.cancelling():
                raise
        finally:
            self._current = None

    async def _perform(self, action: Action) -> None:
        session = self.session
        checkpoints = CallCheckpoints(session)
        match action:
            case actions.TakeCheckpoint():
                await self._services.feature(Checkpointing).end_turn(session)
            case actions.AskModel() | actions.FollowEngine():
                await self._driver.ask()
            case actions.CheckAnswer():
                await check_answer(session)
            case actions.Pause(until):
                await self._services.clock.sleep_until(until)
            case actions.RunCalls(call_ids):
                await _run_concurrently([CallRunner(session, call_id, checkpoints).run() for call_id in call_ids])
            case actions.StopCalls(call_ids):
                await _run_concurrently([CallRunner(session, call_id, checkpoints).stop() for call_id in call_ids])
            case actions.RecordEvents():
                raise AssertionError("RecordEvents is committed by _advance")

    def _is_superseded(self, action: Action) -> bool:
        turn = self.session.state.turn
        if isinstance(action, actions.StopCalls | actions.TakeCheckpoint):
            return False
        if isinstance(action, actions.FollowEngine):  # the engine's driver forwards a stop itself
            return self._services.activity.is_draining and bool(turn and turn.request and not turn.ending)
        if turn is None or turn.ending:
            return True
        if self._services.activity.is_draining:  # a reply that is being paid for may finish
            return not (isinstance(action, actions.AskModel) or self.session.calls_to_finish)
        return isinstance(action, actions.Pause) and self.next_action() != action

    def _set_deadline_timer(self) -> None:
        """Use a separate timer, since a turn's time limit also applies while it waits for a person."""
        turn = self.session.state.turn
        if turn and turn.deadline and self._deadline_timer is None:
            self._deadline_timer = self._services.activity.spawn(self._time_out_at(turn.deadline))
        elif turn is None and self._deadline_timer:
            self._deadline_timer.cancel()
            self._deadline_timer = None

    async def _time_out_at(self, deadline: float) -> None:
        clock = self._services.clock
        await clock.sleep_until(deadline)
        await self.session.commit(lambda state: actions.timeout_events(state, clock.now()))

    async def _fail(self, error: Exception) -> None:
        """Fail only the open turn. If even that cannot be recorded, set the session aside."""
        session, turn = self.session, self.session.state.turn
        session.lost_write = None
        if session.is_closed or (turn is None and isinstance(error, StoreError)):
            return  # what is queued stays queued
        if isinstance(error, DamagedRowError):
            await self._set_aside(session.state.id, f"Its log is damaged: {error}.")
            return
        if isinstance(error, MoorageError):
            failure = Failure(code=error.code, message=error.message)
        else:
            log.error("session %s failed", session.state.id, exc_info=error)
            message = f"A fault in Moorage ({type(error).__name__}: {error}). See {self._services.root.logs}."
            failure = Failure(code="internal", message=message)
        self._woken = True
        if turn and not (self._failing and self._failing[0] == turn.id):
            self._failing = (turn.id, failure)
        elif isinstance(error, StoreError):
            session.report(error)
            await self._services.clock.sleep_until(self._services.clock.now() + RETRY_WRITE_SECONDS)
        else:
            await self._set_aside(session.state.id, f"Its turn could not be ended. {failure.message}")


async def _run_concurrently(calls: list[Coroutine[Any, Any, None]]) -> None:
    if len(calls) == 1:
        return await calls[0]
    try:
        async with asyncio.TaskGroup() as group:
            for call in calls:
                group.create_task(call)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
