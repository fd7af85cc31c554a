"""A turn's two snapshots: just before it first changes something, and as it ends.

A workspace has one snapshot under way at a time. The sessions that ask meanwhile share the next, which begins after
they have all asked.
"""

import asyncio
import os
import shlex
from pathlib import Path
from typing import Literal
from weakref import WeakValueDictionary

from msgspec import Struct

from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.text import clean
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.workspace.checkpoints import Checkpoints
from moorage.workspace.errors import Problem
from moorage.workspace.programs import trusted_program


class _Wanted(Struct, frozen=True):
    """`history` is what to do about the repository's commits as well."""

    root: Path
    cwd: str
    hidden: tuple[Path, ...]
    budget: int
    history: Literal["save", "check"] | None


class _Taken(Struct, frozen=True):
    name: str | None
    warnings: dict[str, str]
    lost: dict[Path, float] = {}


class _Batch(Struct):
    owners: list[str] = []
    taken: _Taken | None = None


class _Line:
    def __init__(self) -> None:
        self.lock, self.next = asyncio.Lock(), _Batch()


_lines: WeakValueDictionary[_Wanted, _Line] = WeakValueDictionary()


def checkpoints_of(services: Services, cwd: str) -> Checkpoints:
    if (git := trusted_program("git", os.environ, [Path(cwd)])) is None:
        raise Problem("git is not installed")
    return Checkpoints(git, services.root.checkpoints, Path(cwd))


async def take_checkpoint(session: Session) -> None:
    """A snapshot that fails counts as absent. It never fails the turn."""
    state, turn = session.state, session.state.open_turn
    try:
        guard, budget = await session.guard(), (await session.connections()).config.host.checkpoint_mib << 20
    except (Problem, OSError, MoorageError) as error:
        taken = _Taken(None, _failure(error))
    else:
        history: Literal["save", "check"] = "check" if turn.before else "save"
        place = (session.services.root.path, state.cwd, guard.scope.private)
        taken = await _share(session, _Wanted(*place, budget, None if guard.mode == "full" else history))
    event = ev.CheckpointTaken(turn_id=turn.id, when="after" if turn.before else "before", tree=taken.name)
    lost = [copy for copy, noticed in taken.lost.items() if turn.before and noticed > turn.before.at]
    texts = taken.warnings | {f"history {copy.stem}": _how_to_rescue(copy) for copy in lost}
    warnings = [ev.HostWarning(topic=topic, text=clean(text)) for topic, text in texts.items()]
    await session.commit(lambda _: [event, *(warning for warning in warnings if warning.topic not in state.warned)])


async def _share(session: Session, wanted: _Wanted) -> _Taken:
    line = _lines.setdefault(wanted, _Line())
    (batch := line.next).owners.append(session.state.id)
    async with line.lock:
        if batch is line.next:
            line.next = _Batch()
        if batch.taken is None:
            batch.taken = await asyncio.to_thread(_take, session.services, wanted, batch.owners)
        return batch.taken


def _take(services: Services, wanted: _Wanted, owners: list[str]) -> _Taken:
    warnings, lost = {}, {}
    try:
        checkpoints = checkpoints_of(services, wanted.cwd)
        if wanted.history == "save":
            warnings = _save_history(checkpoints, wanted.budget)
        elif wanted.history == "check":
            lost = checkpoints.lost_history()
        return _Taken(checkpoints.take(owners, wanted.hidden, wanted.budget), warnings, lost)
    except (Problem, OSError) as error:
        return _Taken(None, warnings | _failure(error), lost)


def _failure(error: Exception) -> dict[str, str]:
    return {"checkpoint": f"This turn's file changes cannot be undone: {error}."}


def _save_history(checkpoints: Checkpoints, budget: int) -> dict[str, str]:
    try:
        checkpoints.save_history(budget)
    except (Problem, OSError) as error:
        return {"history": f"No copy was made of the repository's history, which a command could delete: {error}."}
    return {}


def _how_to_rescue(copy: Path) -> str:
    return (
        "Commits that no remote has were deleted during this turn. To get them back, run this in the repository or, "
        f"if it is damaged, in a new clone: git fetch {shlex.quote(str(copy))} 'refs/*:refs/rescued/*'"
    )
