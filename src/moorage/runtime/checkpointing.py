"""A turn's two snapshots: just before it first changes something, and as it ends."""

import asyncio
import os
import shlex
from pathlib import Path

from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.text import clean
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.workspace.checkpoints import Checkpoints
from moorage.workspace.errors import Problem
from moorage.workspace.programs import trusted_program


def checkpoints_of(services: Services, cwd: str) -> Checkpoints:
    if (git := trusted_program("git", os.environ, [Path(cwd)])) is None:
        raise Problem("git is not installed")
    return Checkpoints(git, services.root.checkpoints, Path(cwd))


async def take_checkpoint(session: Session) -> None:
    """A snapshot that fails counts as absent. It never fails the turn."""
    state, turn = session.state, session.state.open_turn
    when, tree = "after" if turn.before else "before", None
    warnings: dict[str, str] = {}
    try:
        guard, budget = await session.guard(), (await session.connections()).config.host.checkpoint_mib << 20

        def take() -> str:
            checkpoints = checkpoints_of(session.services, state.cwd)
            if guard.mode != "full":
                warnings.update(_check_history(checkpoints) if turn.before else _save_history(checkpoints, budget))
            return checkpoints.take(state.id, guard.scope.private, budget)

        tree = await asyncio.to_thread(take)
    except (Problem, OSError, MoorageError) as error:
        warnings["checkpoint"] = f"This turn's file changes cannot be undone: {error}."
    new = [
        ev.HostWarning(topic=topic, text=clean(text)) for topic, text in warnings.items() if topic not in state.warned
    ]
    await session.commit(lambda _: [ev.CheckpointTaken(turn_id=turn.id, when=when, tree=tree), *new])


def _save_history(checkpoints: Checkpoints, budget: int) -> dict[str, str]:
    try:
        checkpoints.save_history(budget)
    except (Problem, OSError) as error:
        return {"history": f"No copy was made of the repository's history, which a command could delete: {error}."}
    return {}


def _check_history(checkpoints: Checkpoints) -> dict[str, str]:
    if (copy := checkpoints.lost_history()) is None:
        return {}
    text = (
        "Commits that no remote has were deleted during this turn. To get them back, run this in the repository or, "
        f"if it is damaged, in a new clone: git fetch {shlex.quote(str(copy))} 'refs/*:refs/rescued/*'"
    )
    return {f"history {copy.stem}": text}
