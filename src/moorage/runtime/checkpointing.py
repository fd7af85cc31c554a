"""A turn's two snapshots: just before it first changes something, and as it ends."""

import asyncio
import os
from pathlib import Path

from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.text import clean
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.workspace.checkpoints import Checkpoints
from moorage.workspace.errors import Problem
from moorage.workspace.programs import trusted_program

MAX_LISTED_SKIPS = 1000


def checkpoints_of(services: Services, cwd: str) -> Checkpoints:
    return Checkpoints(trusted_program("git", os.environ, [Path(cwd)]), services.root.checkpoints, Path(cwd))


async def take_checkpoint(session: Session) -> None:
    """A snapshot that fails counts as absent. It never fails the turn."""
    state = session.state
    turn, warnings = state.open_turn, []
    when = "after" if turn.before else "before"
    try:
        hidden, budget = (await session.guard()).scope.private, (await session.connections()).config.host.checkpoint_mib
        tree, skipped = await asyncio.to_thread(
            lambda: checkpoints_of(session.services, state.cwd).take(state.id, hidden, budget << 20)
        )
        if len(skipped) > MAX_LISTED_SKIPS:
            raise Problem(f"{len(skipped):,} files are too large or cannot be read")
        event = ev.CheckpointTaken(turn_id=turn.id, when=when, tree=tree, skipped=tuple(map(clean, skipped)))
    except (Problem, OSError, MoorageError) as error:
        event = ev.CheckpointTaken(turn_id=turn.id, when=when, tree=None)
        if "checkpoint" not in state.warned:
            warnings = [ev.HostWarning(topic="checkpoint", text=f"This turn's file changes cannot be undone: {error}.")]
    await session.commit(lambda _: [event, *warnings])
