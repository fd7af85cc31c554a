"""Decides an engine's permission request by the session's mode and rules, and asks the user where they require it.

If possible, the engine is told to allow the call only once, since Moorage keeps the lasting rules itself.
"""

import asyncio

from msgspec.structs import replace

from moorage.acp import methods as m
from moorage.core import events as ev
from moorage.core.ids import new_id
from moorage.core.permissions import Access, Decision
from moorage.core.rules import Subject
from moorage.core.state import SessionState
from moorage.core.text import mask
from moorage.core.values import Interaction, ToolCall
from moorage.features.engines.api import FINGERPRINT
from moorage.features.engines.calls import EngineCall
from moorage.features.engines.client import DISMISSED
from moorage.runtime.session import Session
from moorage.runtime.warnings import warn


async def is_allowed(session: Session, call: EngineCall, secrets: list[str]) -> bool | None:
    """Return None if the turn or the call ends first. If a change of mode closes the approval, decide again."""
    turn, held = session.state.open_turn, None
    while not turn.ending and (held := turn.calls.get(call.id)):
        if held.answer and held.asked:  # it may have been given to an earlier host
            return held.answer.allow
        if opened := next((i for i in session.state.interactions.values() if i.call_id == call.id), None):
            await _wait_for(session, opened, None)
            continue
        guard = await session.guard()
        access = await asyncio.to_thread(call.access, guard)
        is_plan = call.kind == "switch_mode" and guard.mode == "read-only"
        verdict = Decision("ask") if is_plan else guard.judge(access)
        if verdict.action != "refuse" and not is_plan:
            verdict = await _objection(session, call) or verdict
        if verdict.action != "ask" or turn.limits.unattended:
            return verdict.action == "allow"
        asked = await _interaction(session.state, call, access, verdict.reason, secrets, is_plan=is_plan)
        asked = replace(asked, rules=()) if verdict.is_each_time else asked
        await _wait_for(session, asked, guard.mode)
    return held.answer.allow if held and held.answer and not turn.ending else None


async def _objection(session: Session, call: EngineCall) -> Decision | None:
    """Return a feature's refusal of the call, or its reason to ask. The engine is not told why, so the user is."""
    made = ToolCall(id=call.id, name=call.name, arguments=call.arguments)
    for feature in session.services.features:
        if decision := await feature.before_engine_call(session, made):
            if decision.action == "refuse":
                await warn(session, {f"refused {call.id}": decision.reason.strip()})
            return replace(decision, is_each_time=True)
    return None


def reply(request: m.RequestPermission, *, allow: bool | None) -> m.PermissionResult:
    if allow is None:
        return DISMISSED
    kinds = ("allow_once", "allow_always") if allow else ("reject_once", "reject_always")
    chosen = next((option for kind in kinds for option in request.options if option.kind == kind), None)
    return (
        m.PermissionResult(m.PermissionOutcome(outcome="selected", option_id=chosen.option_id)) if chosen else DISMISSED
    )


async def _interaction(
    state: SessionState, call: EngineCall, access: Access, reason: str, secrets: list[str], *, is_plan: bool
) -> Interaction:
    detail = (is_plan and call.output) or await asyncio.to_thread(call.detail, state.cwd)
    whole = [Subject("Bash", call.command.strip())] if call.command and access.kind == "command" else []
    is_lasting = mask(detail, secrets) == detail and not call.runs_elsewhere(state.cwd)
    return Interaction(
        id=new_id(12),
        session_id=state.id,
        kind="plan" if is_plan else "approval",
        title=call.title(state.cwd, secrets),
        turn_id=state.open_turn.id,
        call_id=call.id,
        tool=call.name,
        reason=mask(reason, secrets),
        detail=mask(detail, secrets),
        fingerprint=FINGERPRINT,
        rules=tuple(subject.as_rule() for subject in access.needs or whole) if is_lasting else (),
    )


async def _wait_for(session: Session, asked: Interaction, mode: str | None) -> None:
    """Open the approval if the session is still in `mode`, and wait for it. With no `mode`, it is open already."""

    def open_it(state: SessionState) -> list[ev.Event]:
        is_due = state.turn and not state.turn.ending and asked.call_id in state.turn.calls
        return [ev.InteractionOpened(interaction=asked)] if is_due and state.settings.mode == mode else []

    closed = ev.InteractionClosed(interaction_id=asked.id, answer=None)
    turn = session.state.open_turn
    try:
        await session.commit(open_it)
        while asked.id in session.state.interactions and not turn.ending and not session.is_closed:
            await session.changed()
    finally:  # the engine may have withdrawn its request. If the host is leaving, the next one waits for the answer
        if turn.ending or not session.services.activity.is_draining:
            await session.commit(lambda state: [closed] if asked.id in state.interactions else [])
