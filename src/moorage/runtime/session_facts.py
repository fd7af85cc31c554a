"""Builds the parts of the system prompt that state the session's mode, limits and project."""

import asyncio
from pathlib import Path

from moorage.core.limits import describe_limits
from moorage.core.prompt import parts_of
from moorage.core.rules import Subject
from moorage.core.state import SessionState
from moorage.core.text import mask, one_line
from moorage.runtime.session import Session
from moorage.tools.guard import Guard
from moorage.workspace.overview import overview

MAX_HOSTS_CHARACTERS = 160

_PROJECT = "The workspace when the session began:"
_MODES = {
    "read-only": "It is for study and planning: nothing can be changed.",
    "ask": "Edits, and commands that may change things, need approval.",
    "auto-edit": "You may edit the workspace. Commands that may change things need approval.",
    "auto": "You may edit the workspace and run commands.",
    "full": "There is no sandbox, and nothing needs approval.",
}
_PLANNING = "For a job that needs changes, call ProposePlan. If the user accepts, the mode is raised."


async def session_facts(session: Session, *, is_lean: bool) -> list[str]:
    state, guard = session.state, await session.guard()
    limits = state.open_turn.limits
    attendance = (
        "Nobody can answer a question or approve anything, so decide for yourself."
        if limits.unattended
        else "The user can answer questions and approvals."
    )
    project = "" if is_lean else await _project(session, guard)
    return [_bounds(state, guard), f"{attendance} {describe_limits(limits)}".strip(), project]


def _bounds(state: SessionState, guard: Guard) -> str:
    lines = [f"Mode: {guard.mode}.", _MODES[guard.mode]]
    if guard.mode == "read-only":
        can_plan = state.settings.tools is None or "ProposePlan" in state.settings.tools
        lines += [_PLANNING] if can_plan else []
    elif guard.backend:
        writable = ", ".join(["the workspace", *guard.settings.writable_roots])
        hosts = one_line(", ".join(guard.settings.allow_hosts), MAX_HOSTS_CHARACTERS)
        files = f"They can write only to {writable} and $TMPDIR, and see no credentials."
        network = f"They reach {hosts}; any other host needs approval." if hosts else "Each new host needs approval."
        lines += ["Commands run in a sandbox.", files, network]
    elif guard.mode != "full":
        lines.append("There is no sandbox, so a command that may change things needs approval.")
    return " ".join(lines)


async def _project(session: Session, guard: Guard) -> str:
    """Describe the workspace only once. The model knows of later changes, since it makes most of them."""
    state = session.state
    parts = parts_of(state.context) if state.context else []
    is_here = any(part.startswith(f"Workspace: {state.cwd}\n") for part in parts)
    if is_here and (known := next((part for part in parts if part.startswith(_PROJECT)), None)):
        return known

    def is_shown(path: Path) -> bool:
        return not guard.rules.denying([Subject("Read", str(path))])

    lines = await asyncio.to_thread(overview, guard.scope.cwd, guard.scope.folders, is_shown)
    return mask("\n".join([_PROJECT, *lines]), await session.secrets())
