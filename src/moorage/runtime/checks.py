"""A check: a command whose exit status says whether work is done. It runs under the session's mode."""

import asyncio

from moorage.core.errors import MoorageError
from moorage.core.host_commands import ErrandFinished
from moorage.core.permissions import Access
from moorage.core.values import MODES, Mode
from moorage.runtime.host_commands import HostCommands
from moorage.runtime.session import Session
from moorage.tools.command_access import command_access
from moorage.tools.guard import Guard

CHECK_SECONDS = 3600


async def check_access(command: str, guard: Guard) -> Access:
    if "\0" in command:
        raise MoorageError("invalid_request", "A check cannot hold a NUL character.")
    return await asyncio.to_thread(command_access, command, (), "", guard)


async def require_allowed(command: str, guard: Guard, approved_in: Mode | None) -> None:
    """Nobody is asked, so one that needs approval runs only in the mode in which it was approved, or a higher."""
    verdict = guard.judge(await check_access(command, guard))
    is_approved = approved_in is not None and MODES.index(approved_in) <= MODES.index(guard.mode)
    if verdict.action == "refuse" or (verdict.action == "ask" and not is_approved):
        raise MoorageError("forbidden", f"The check cannot run. {verdict.reason}")


async def run_check(
    session: Session, errand_id: str, command: str, approved_in: Mode | None, seconds: float = CHECK_SECONDS
) -> ErrandFinished:
    guard, errands = await session.guard(), session.services.feature(HostCommands)
    await require_allowed(command, guard, approved_in)
    errand = await errands.plan(errand_id, "check", command, seconds, is_sandboxed=guard.backend is not None)
    return await errands.run(session, errand)
