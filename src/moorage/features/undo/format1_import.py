"""Converts the checkpoints of format 1, once. Anything that needs checkpoints meanwhile waits for it."""

import asyncio
import contextlib
import logging
import math
from functools import partial
from pathlib import Path

from moorage.checkpoints import format1, records
from moorage.checkpoints.tracker import Tracker
from moorage.checkpoints.windows import Author
from moorage.core.state import SessionState
from moorage.plugin import MoorageError, ToolError
from moorage.runtime.checkpointing import Checkpointing
from moorage.runtime.folder_locks import run_uncancellable
from moorage.runtime.services import Services
from moorage.store.packing import DamagedRowError

log = logging.getLogger(__name__)


async def import_in_background(services: Services) -> None:
    """Start the conversion, and return once it holds the lock on every folder."""
    has_begun = asyncio.Event()

    async def run() -> None:
        try:
            async with services.feature(Checkpointing).locked(["/"]) as tracker:
                busy = await _busy_sessions(services)
                has_begun.set()
                await _import(services, tracker, repositories, busy)
        except (ToolError, OSError, MoorageError) as error:  # the next host goes on from here
            log.error("the checkpoints of format 1 could not be converted: %s", error)
        finally:
            has_begun.set()

    if repositories := await asyncio.to_thread(format1.old_repositories, services.root.checkpoints):
        services.activity.spawn(run(), busy=True)
        await has_begun.wait()


async def _busy_sessions(services: Services) -> dict[str, SessionState]:
    """Load the busy sessions as the earlier host left them, before they resume."""
    query = "SELECT id FROM sessions WHERE status != 'idle'"
    states = {}
    for (session_id,) in await services.database.read(lambda db: db.execute(query).fetchall()):
        with contextlib.suppress(DamagedRowError):
            states[str(session_id)] = await services.log.load(str(session_id))
    return states


async def _import(
    services: Services, tracker: Tracker, repositories: list[Path], busy: dict[str, SessionState]
) -> None:
    rows = await services.database.read(lambda db: db.execute("SELECT id, cwd FROM sessions").fetchall())
    owners = {str(session_id): format1.repository_of(tracker.home, str(cwd)) for session_id, cwd in rows}
    for repository in repositories:
        for session_id in (session_id for session_id, own in owners.items() if own == repository):
            with contextlib.suppress(DamagedRowError):
                state = busy.get(session_id) or await services.log.load(session_id)
                await run_uncancellable(partial(_import_turns, tracker, state))
        await run_uncancellable(partial(format1.remove, repository))


def _import_turns(tracker: Tracker, state: SessionState) -> None:
    is_in_a_call = state.turn is not None and any(call.dispatch for call in state.turn.calls.values())
    worked_until = math.inf if is_in_a_call else state.updated_at
    for turn_id, made in state.checkpoints.items():
        author = Author(state.id, turn_id, (state.cwd,))
        is_open = state.turn is not None and state.turn.id == turn_id
        if made.before and (made.after or is_open):
            format1.import_turn(tracker, author, made.before, made.after, worked_until)
        if is_open and is_in_a_call:  # what the call goes on to change is not recorded
            with tracker.database.writing() as db:
                records.mark_incomplete(db, [author])
