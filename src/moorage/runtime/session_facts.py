"""Builds the parts of the system prompt that state the session's mode, limits and project."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from moorage.core.limits import describe_limits
from moorage.core.prompt import parts_of
from moorage.core.rules import Subject
from moorage.core.state import SessionState
from moorage.core.text import mask, one_line
from moorage.runtime.feature import Feature
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions
from moorage.tools.guard import Guard
from moorage.workspace.overview import STATUS, is_large_repository, overview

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


class LateGitStatus(Feature):
    """In a large repository the first request does not wait for `git status`. A later one has it, as a notice."""

    def __init__(self, services: Services, sessions: LoadedSessions) -> None:
        super().__init__(services, sessions)
        self._found: WeakKeyDictionary[Session, str] = WeakKeyDictionary()

    def begin(self, session: Session, describe: Callable[[], list[str]]) -> None:
        async def find() -> None:
            if status := [line for line in await asyncio.to_thread(describe) if line.startswith(STATUS)]:
                self._found[session] = f"{_PROJECT}\n{status[0]}"

        self.run_in_background(session, find, busy=False)

    async def notices(self, session: Session) -> Mapping[str, str]:
        text = self._found.pop(session, "")
        return {"git status": mask(text, await session.secrets())} if text else {}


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

    describe = partial(overview, guard.scope.cwd, guard.scope.folders, is_shown)

    def look() -> tuple[list[str], bool]:
        is_large = is_large_repository(guard.scope.cwd)
        return describe(with_status=not is_large), is_large

    lines, is_status_late = await asyncio.to_thread(look)
    if is_status_late:
        session.services.feature(LateGitStatus).begin(session, describe)
    return mask("\n".join([_PROJECT, *lines]), await session.secrets())
