"""Runs a check: a command whose exit status says whether work is done. It runs under the session's mode."""

import asyncio

from moorage.core.errors import MoorageError
from moorage.core.host_commands import ErrandFinished, ErrandStarted
from moorage.core.permissions import Access
from moorage.core.values import MODES, Mode
from moorage.runtime.host_commands import HostCommands
from moorage.runtime.session import Session
from moorage.tools.command_access import access_of
from moorage.tools.guard import Guard

CHECK_SECONDS = 3600


async def check_access(command: str, guard: Guard) -> Access:
    if "\0" in command:
        raise MoorageError("invalid_request", "A check cannot hold a NUL character.")
    return await asyncio.to_thread(access_of, command, (), "", guard)


async def require_allowed(command: str, guard: Guard, approved_in: Mode | None) -> None:
    """Nobody can be asked, so a check that needs approval runs only in the mode it was approved in, or a higher one."""
    decision = guard.judge(await check_access(command, guard))
    is_approved = approved_in is not None and MODES.index(approved_in) <= MODES.index(guard.mode)
    if decision.action == "refuse" or (decision.action == "ask" and not is_approved):
        raise MoorageError("forbidden", f"The check cannot run. {decision.reason}")


async def run_check(
    session: Session, errand_id: str, command: str, approved_in: Mode | None, seconds: float = CHECK_SECONDS
) -> ErrandFinished:
    guard = await session.guard()
    await require_allowed(command, guard, approved_in)
    started = ErrandStarted(
        errand_id=errand_id,
        kind="check",
        command=command,
        keeper_epoch=await session.services.keeper.epoch(),
        timeout_seconds=seconds,
        is_sandboxed=guard.backend is not None,
    )
    return await session.services.feature(HostCommands).run(session, started)
