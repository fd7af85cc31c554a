"""Evaluates the goal after each turn, and starts the next turn until the goal has ended.

What is due follows from the log: a verdict if the last turn has none, and else the next turn. That work rests on
a `Basis`. When the basis changes the work is aborted, and a verdict that comes all the same is dropped.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from moorage.core import commands
from moorage.core import events as ev
from moorage.core.actions import fail_turn
from moorage.core.agents import AgentChanged
from moorage.core.ids import new_id
from moorage.core.state import SessionState
from moorage.core.values import STOPPED, Failure, Limits
from moorage.features.goals import api as op
from moorage.features.goals import progress
from moorage.features.goals.api import Goal, GoalChanged
from moorage.features.goals.evaluation import REQUEST_KIND, evaluate, judging_model
from moorage.features.goals.state import GoalSlice, ended, goal_of
from moorage.features.goals.tools import GoalClearTool, GoalPauseTool, GoalResumeTool, GoalSetTool, GoalStatusTool
from moorage.features.goals.view import GoalView
from moorage.plugin import Feature, IdempotencyKey, MoorageError, handles
from moorage.protocol.base import Done
from moorage.protocol.turns import TurnAccepted
from moorage.runtime.checks import require_allowed
from moorage.runtime.messages import compose_message
from moorage.runtime.senders import SENDER, with_sender
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions
from moorage.store.database import StoreError
from moorage.tools.base import AnyTool


class Basis(Struct, frozen=True):
    goal: Goal
    turn_id: str


def _basis(state: SessionState) -> Basis | None:
    """None while nothing is due."""
    goal = goal_of(state)
    is_quiet = not (state.is_busy or state.interactions or state.awaits_side_answer or state.has_agents)
    return Basis(goal, next(reversed(state.ended))) if goal and goal.is_active and is_quiet and state.ended else None


class Goals(Feature):
    events = (GoalChanged,)
    slice = GoalSlice

    def __init__(self, services: Services, sessions: LoadedSessions) -> None:
        super().__init__(services, sessions)
        self._under_way: dict[Session, tuple[Basis, asyncio.Task[None]]] = {}

    def view(self) -> GoalView:
        return GoalView()

    def tools(self) -> Sequence[AnyTool]:
        return [GoalSetTool(), GoalStatusTool(), GoalPauseTool(), GoalResumeTool(), GoalClearTool()]

    async def notices(self, session: Session) -> Mapping[str, str]:
        goal, state = goal_of(session.state), session.state
        if not state.open_turn.is_fresh:
            return {}
        if goal and goal.is_active:
            return {"goal": progress.reminder(goal)}
        return {"goal": "No goal is active any more."} if state.last_notices.get("goal") else {}

    async def before_commit(self, session: Session, after: SessionState, event: ev.Event) -> Sequence[ev.Event]:
        if (goal := goal_of(after)) is None:
            return ()
        if not goal.is_active:
            return progress.after_undo(goal, event, after)
        match event:
            case ev.TurnEnded(outcome="cancelled"):
                return progress.pause(after, STOPPED)
            case ev.TurnEnded(error=Failure(message=message)):
                return progress.pause(after, f"A turn failed. {message}")
            case ev.AssistantMessage(calls=(_, *_)) | AgentChanged() if spent := progress.overspent(goal, after):
                over = GoalChanged(goal=ended(goal, after, "out_of_budget", spent))
                return [over, *fail_turn(after, Failure(code="token_budget", message=spent)), ev.WorkStopped()]
            case _:
                return ()

    def after_commit(self, session: Session, events: Sequence[ev.Event]) -> None:
        state = session.state
        if (under_way := self._under_way.get(session)) and under_way[0] != _basis(state):
            self._under_way.pop(session)[1].cancel()
        if _basis(state):
            self.run_in_background(session, partial(self._pursue, session))

    async def _pursue(self, session: Session) -> None:
        if (basis := _basis(session.state)) is None:
            return
        task = asyncio.create_task(self._advance(session, basis))
        self._under_way[session] = (basis, task)
        try:
            await task
        except asyncio.CancelledError:
            if (own := asyncio.current_task()) and own.cancelling():
                raise
        finally:
            self._under_way.pop(session, None)
            await _abort_evaluations(session)

    async def _advance(self, session: Session, basis: Basis) -> None:
        goal, state, clock = basis.goal, session.state, self.services.clock

        def is_wanted() -> bool:
            return _basis(state) == basis

        if goal.judged == basis.turn_id:
            await clock.sleep_until(min(goal.wake_at or 0, progress.deadline(state)))
            changed = replace(goal, wake_at=None, next_limits=None)
            awake = [] if changed == goal else [GoalChanged(goal=changed)]
            await session.commit(
                lambda _: [*awake, *commands.send(state, progress.continuation(goal))] if is_wanted() else []
            )
            return
        try:
            verdict = await evaluate(session, goal, basis.turn_id, is_wanted)
        except StoreError:
            raise
        except MoorageError as error:
            why = error.message
            await session.commit(lambda _: progress.pause(state, why) if is_wanted() else [])
            return

        def conclude(state: SessionState) -> list[ev.Event]:
            if not is_wanted():
                return [*verdict.events]
            return [*verdict.events, GoalChanged(goal=progress.judged(state, basis.turn_id, verdict, clock.now()))]

        await session.commit(conclude)

    @handles(op.GoalSet)
    async def _set(self, request: op.GoalSet, idempotency: IdempotencyKey) -> TurnAccepted:
        session = await self.sessions.open(request.session_id)
        guard, secrets = await session.guard(), await session.secrets()
        message, blobs = await compose_message(
            session, request.command_id, request.text or request.condition, request.images, request.attachments
        )
        if request.check and not request.check.strip():
            raise MoorageError("invalid_request", "The check is blank. Give a command, or leave the check out.")
        if request.check:
            await require_allowed(request.check, guard, guard.mode)
        else:
            await judging_model(session)
        draft = Goal(
            id=new_id(8),
            condition=request.condition,
            check=request.check,
            max_iterations=request.max_iterations,
            token_budget=request.token_budget,
            given_in=message.id,
            approved_in=guard.mode,
            sender=SENDER.get(),
        )

        def decide(state: SessionState) -> tuple[list[ev.Event], TurnAccepted]:
            goal = progress.begin(state, draft, secrets)
            events = [
                GoalChanged(goal=goal),
                *commands.send(state, replace(message, limits=with_sender(request.limits))),
            ]
            return events, TurnAccepted(session_id=state.id, turn_id=message.id, after=state.seq)

        return await session.command(idempotency, decide, blobs=blobs)

    @handles(op.GoalPause)
    async def _pause(self, request: op.GoalPause, idempotency: IdempotencyKey) -> Done:
        return await self._change(progress.pause, request.session_id, idempotency)

    @handles(op.GoalResume)
    async def _resume(self, request: op.GoalResume, idempotency: IdempotencyKey) -> Done:
        return await self._change(_resume, request.session_id, idempotency)

    @handles(op.GoalClear)
    async def _clear(self, request: op.GoalClear, idempotency: IdempotencyKey) -> Done:
        return await self._change(progress.clear, request.session_id, idempotency)

    async def _change(
        self, change: Callable[[SessionState], list[ev.Event]], session_id: str, idempotency: IdempotencyKey
    ) -> Done:
        session = await self.sessions.open(session_id)
        await session.command(idempotency, lambda state: (change(state), Done()))
        await session.wound_down()
        return Done()


def _resume(state: SessionState) -> list[ev.Event]:
    """When a person resumes a goal, that renews the goal's budgets, and the limits of the turns."""
    if (goal := progress.current(state)).is_active:
        return []
    if goal.status == "achieved":
        raise MoorageError("invalid_request", "The goal has been achieved. Set a new one.")
    if goal.status != "paused":
        goal = replace(goal, iterations=0, stalls=0, tokens_before=state.tokens)
    goal = replace(goal, id=new_id(8), status="active", wake_at=None, waits=0, sender=SENDER.get())
    limits = with_sender(Limits(unattended=state.allowance.limits.unattended))
    if not state.is_busy and state.last_outcome == "completed" and goal.judged != next(reversed(state.ended)):
        return [GoalChanged(goal=replace(goal, next_limits=limits))]  # that turn may have finished the work
    goal = replace(goal, next_limits=None)
    message = replace(progress.continuation(goal), limits=limits)
    return [GoalChanged(goal=goal), *([] if state.is_busy else commands.send(state, message))]


async def _abort_evaluations(session: Session) -> None:
    def evaluations(state: SessionState) -> list[ev.ModelRequested]:
        return [sent for sent in state.side_requests.values() if sent.kind == REQUEST_KIND]

    if evaluations(session.state):
        await session.commit(lambda state: commands.close_side_requests(evaluations(state), "aborted"))
