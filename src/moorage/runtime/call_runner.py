"""Runs every call through the same steps: validate, authorise, commit the dispatch, run, cap, commit the result.

A call that needs the user's answer opens an interaction and returns. Once the answer is in the log, the call starts
again from the first step, so the approval is checked against the current state of the files.
"""

import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from moorage.core import events as ev
from moorage.core.aliases import suggest_tool
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.permissions import Decision
from moorage.core.rules import EXTERNAL_PREFIX, Subject
from moorage.core.state import OpenCall, SessionState
from moorage.core.text import clean, head_and_tail, mask
from moorage.core.values import Image, Interaction
from moorage.runtime.checkpointing import CallCheckpoints
from moorage.runtime.session import Session
from moorage.store.database import StoreError
from moorage.store.packing import digest
from moorage.tools.base import AnyTool, CallContext, Plan, Result, Transaction
from moorage.tools.guard import Guard
from moorage.tools.loader import LoadTools
from moorage.workspace.errors import ToolError

MAX_RESULT_CHARACTERS = 60_000

log = logging.getLogger(__name__)


class CallRunner:
    def __init__(self, session: Session, call_id: str, checkpoints: CallCheckpoints) -> None:
        self._session, self._checkpoints = session, checkpoints
        self._turn = session.state.open_turn
        self._open: OpenCall = self._turn.calls[call_id]
        self._name = self._open.call.name
        self._secrets: list[str] = []
        context = session.state.context
        self._offered = [spec.name for spec in context.tools] if context else []

    async def run(self) -> None:
        await self._complete(self._run)

    async def stop(self) -> None:
        await self._complete(lambda tool, call: tool.stop(self._intent(tool), call))

    async def _complete(self, work: Callable[[AnyTool, CallContext], Awaitable[Result | Transaction | None]]) -> None:
        tool = await self._session.tool(self._name) if self._name in self._offered else None
        if tool is None and self._open.dispatch:
            return await self._finish(Result("The outcome is unknown: the tool is no longer there.", "unknown"))
        if tool is None and self._name in self._offered:
            return await self._finish(Result(f"{self._name} is no longer there, so it was not run.", "error"))
        if tool is None:
            return await self._finish(Result(await self._no_such_tool(), "error"))
        async with AsyncExitStack() as held:
            call = await self._call_context(tool, held)
            try:
                result = await work(tool, call)
            except StoreError:
                raise
            except Exception as error:
                result = self._failed(error)
            await self._checkpoints.after(call, result)
            if isinstance(result, Result) and result.ended_at:  # a command may have made a dotenv file, and shown it
                self._secrets = await self._session.secrets(look_again=True)
            if isinstance(result, Result) and self._open.dispatch and not self._turn.ending:
                result = result.with_note(await self._session.after_call(call, result))
            if result is not None:
                release = partial(tool.release, call) if self._open.dispatch else None
                await self._finish(result, release, may_hold=tool.recovers_exactly)
        return None

    async def _no_such_tool(self) -> str:
        name, own = self._name, await self._session.tool(self._name)
        if own and any(own.name in part.withheld for part in await self._session.prompt_parts()):
            own = None  # loading its group would not bring it
        group = name.split("__")[1] if name.startswith(EXTERNAL_PREFIX) else own.group if own else None
        is_loaded = any(other.startswith(f"{EXTERNAL_PREFIX}{group}__") for other in self._offered)
        can_load = LoadTools.name in self._offered and group not in self._session.state.loaded_groups
        if group and can_load and not is_loaded:
            advice = f" Load the group {group[:100]} with {LoadTools.name} first."
        else:
            instead = None if own else suggest_tool(name, self._offered)
            advice = f" Use {instead}." if instead else ""
        return f"There is no tool {name[:100]!r}.{advice} The tools are: {', '.join(self._offered) or 'none'}."

    async def _run(self, tool: AnyTool, call: CallContext) -> Result | Transaction | None:
        """Prepare, authorise and run the call. Return None if it cannot continue yet."""
        if call.answer and not call.answer.allow:
            refusals = {"question": "did not answer", "plan": "did not accept the plan"}
            verb = refusals.get(self._open.asked.kind if self._open.asked else "", "denied this call")
            return Result(f"The user {verb}. {call.answer.message}".strip(), "denied")
        arguments, unknown = tool.parse(self._open.call.arguments)
        if not call.is_resumed:
            tool.refuse_unknown(unknown)
            plan = await tool.prepare(arguments, call)
            decision = call.guard.judge(plan.access) if plan.access else Decision("allow")
            loss = None if decision.action == "refuse" else await self._checkpoints.reason_to_ask(plan, call)
            if loss:
                decision = Decision("ask", f"{decision.reason} {loss}".strip())
            made = self._open.call
            decision = await self._consult_features(call, plan, replace(decision, is_fixed=bool(loss)))
            if decision.action != "refuse" and self._open.call is not made:  # a hook rewrote it, so it starts again
                return None
            decision = self._authorise(plan, decision)
            if decision.action == "refuse":
                return Result(f"Denied. {decision.reason}", "denied")
            if decision.action == "ask":
                asked = self._interaction(plan, decision.reason)
                if decision.is_each_time:
                    asked = replace(asked, rules=())
                if loss:  # a later command must ask again, so no rule is offered
                    asked = replace(asked, rules=(), is_confined=False)
                opened = ev.InteractionOpened(interaction=asked)
                await self._commit_if_current(opened, call.guard)
                return None
            await self._checkpoints.before(plan, call)
            if not await self._commit_if_current(self._dispatch(plan), call.guard, plan.blobs):
                return None
        if tool.is_lost_with_host:
            self._session.calls_to_finish.add(call.id)
            call.held.callback(self._session.calls_to_finish.discard, call.id)
        return await tool.run(arguments, self._intent(tool), call)

    async def _consult_features(self, call: CallContext, plan: Plan[Any], decision: Decision) -> Decision:
        made = self._open.call
        if decision.action == "refuse":
            return decision
        if refusal := await self._session.before_call(call, plan):
            return Decision("refuse", refusal)
        if decision.action != "ask" or self._open.call is not made or plan.asks or self._open.asked:
            return decision
        answer = await self._session.before_approval(call, plan, decision)
        return decision if answer.action == "allow" and (decision.is_each_time or decision.is_fixed) else answer

    def _authorise(self, plan: Plan[Any], decision: Decision) -> Decision:
        if decision.action == "refuse" or (decision.action == "allow" and not plan.asks):
            return decision
        if asked := self._open.asked:
            if asked.fingerprint != plan.fingerprint:
                raise ToolError("it changed while the approval was open, so nothing was done. Read it again")
            return Decision("allow")
        if self._turn.limits.unattended:
            return Decision("refuse", f"{decision.reason} Nobody is there to answer, so go on without this.".strip())
        return Decision("ask", decision.reason, decision.is_each_time)

    def _interaction(self, plan: Plan[Any], reason: str) -> Interaction:
        return Interaction(
            id=new_id(12),
            session_id=self._session.state.id,
            kind=plan.asks or "approval",
            title=plan.title,
            turn_id=self._turn.id,
            call_id=self._open.call.id,
            tool=self._name,
            reason=reason,
            detail=mask(plan.detail, self._secrets),
            questions=plan.questions,
            fingerprint=plan.fingerprint,
            rules=self._rules(plan),
            is_confined=plan.access is not None and plan.access.is_confined,
        )

    def _rules(self, plan: Plan[Any]) -> tuple[str, ...]:
        if plan.access is None or mask(plan.detail, self._secrets) != plan.detail:
            return ()
        whole = [Subject("Bash", plan.detail.strip())] if plan.access.kind == "command" else []
        return plan.access.proposed or tuple(subject.as_rule() for subject in plan.access.needs or whole)

    async def _ask_midway(self, subject: Subject, reason: str) -> bool:
        """Ask for an approval during a running call. The request is withdrawn if the call ends first."""
        session, rule = self._session, subject.as_rule()
        if self._turn.limits.unattended or rule in self._turn.refused:
            return False
        asked = Interaction(
            id=new_id(12),
            session_id=session.state.id,
            kind="approval",
            title=subject.text,
            turn_id=self._turn.id,
            tool=subject.family,
            reason=reason,
            rules=(rule,),
        )
        closed = ev.InteractionClosed(interaction_id=asked.id, answer=None)
        try:
            await session.commit(lambda _: [] if self._turn.ending else [ev.InteractionOpened(interaction=asked)])
            while asked.id in session.state.interactions:
                await session.changed()
        finally:
            await session.commit(lambda state: [closed] if asked.id in state.interactions else [])
        return rule in session.state.allowed

    def _dispatch(self, plan: Plan[Any]) -> ev.Event:
        intent = msgspec.to_builtins(plan.intent)
        call_id = self._open.call.id
        return ev.ToolDispatched(
            turn_id=self._turn.id, call_id=call_id, name=self._name, title=plan.title, intent=intent
        )

    def _intent(self, tool: AnyTool) -> Any:
        assert self._open.dispatch is not None
        return msgspec.convert(self._open.dispatch.intent, tool.intent)

    async def _commit_if_current(self, event: ev.Event, guard: Guard, blobs: tuple[bytes, ...] = ()) -> bool:
        """Commit the event, or return False if the turn was stopped or its mode changed since the call was judged."""
        return await self._session.commit(
            lambda state: [] if self._turn.ending or state.settings.mode != guard.mode else [event], blobs=blobs
        )

    async def _call_context(self, tool: AnyTool, held: AsyncExitStack) -> CallContext:
        session, call_id = self._session, self._open.call.id
        self._secrets = await session.secrets()
        return CallContext(
            id=call_id,
            state=session.state,
            variables=await session.variables(),
            secrets=self._secrets,
            tool=tool,
            guard=await session.guard(),
            environment=await session.environment(),
            answer=self._open.answer,
            is_resumed=self._open.dispatch is not None,
            ask_midway=self._ask_midway,
            write_files=partial(self._checkpoints.write_files, call_id),
            held=held,
            config=session.config,
            load_blob=session.load_blob,
            show_output=partial(session.show, call_id, "output"),
        )

    def _failed(self, error: Exception) -> Result:
        if isinstance(error, ToolError | MoorageError):
            cause = str(error)
        elif isinstance(error, OSError):
            cause = (error.strerror or str(error)).lower()
        else:
            log.error("%s failed in session %s", self._name, self._session.state.id, exc_info=error)
            cause = f"a fault in Moorage ({type(error).__name__}). What it did is unknown"
        return Result(f"{self._name} failed: {cause.rstrip('.')}.", "error")

    async def _finish(
        self, outcome: Result | Transaction, then: Callable[[], None] | None = None, *, may_hold: bool = False
    ) -> None:
        def decide(state: SessionState) -> list[ev.Event]:
            try:
                result = outcome if isinstance(outcome, Result) else outcome(state)
            except Exception as error:
                result = self._failed(error)
            return [self._finished(result), *result.events]

        if not isinstance(outcome, Result):
            await self._session.commit(decide, then=then)
            return
        blobs, may_hold = tuple(picture.data for picture in outcome.pictures), may_hold and not outcome.events
        try:
            await self._session.commit(decide, blobs=blobs, write=outcome.write, then=then, may_hold=may_hold)
        except (ToolError, MoorageError) as error:
            if isinstance(error, StoreError) or outcome.write is None:
                raise
            await self._finish(self._failed(error), then)

    def _finished(self, result: Result) -> ev.Event:
        masked = mask(result.text, self._secrets)
        text = head_and_tail(masked, MAX_RESULT_CHARACTERS)
        seen = result.seen
        if seen and seen.lines and text != masked:
            seen = replace(seen, is_cut=True)
        return ev.ToolFinished(
            turn_id=self._turn.id,
            call_id=self._open.call.id,
            name=self._name,
            status=result.status,
            text=clean(text),
            images=tuple(Image(media_type=p.media_type, blob=digest(p.data)) for p in result.pictures),
            diff=mask(result.diff, self._secrets),
            loaded=result.loaded,
            seen=seen,
            also_seen=result.also_seen,
        )
