"""Carries out a plan of file changes so that it survives a crash.

The command's receipt decides the outcome. If the receipt was stored, the changes stay. If not, they are rolled back
and, after a crash, the next host runs the command again.
"""

import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from moorage.checkpoints import trash
from moorage.checkpoints.move import Move
from moorage.checkpoints.planner import MovePlan
from moorage.checkpoints.tracker import Tracker
from moorage.core.errors import MoorageError
from moorage.protocol.base import Command
from moorage.runtime.checkpointing import Checkpointing
from moorage.runtime.folder_locks import run_uncancellable
from moorage.runtime.handlers import IdempotencyKey
from moorage.runtime.services import Services
from moorage.workspace.errors import ToolError

log = logging.getLogger(__name__)


class AcceptedCommand(Struct, frozen=True):
    """A command, in the form that the next host needs to run it again."""

    operation: str
    command: dict[str, Any]
    idempotency: IdempotencyKey

    @classmethod
    def of(cls, command: Command[Any], idempotency: IdempotencyKey) -> "AcceptedCommand":
        return cls(command.operation, msgspec.to_builtins(command), idempotency)


class MovePurpose(Struct, frozen=True):
    """Why files are moved, as the trash shows it. With no `accepted` command, a crash only rolls the move back."""

    cause: str
    session_id: str = ""
    accepted: AcceptedCommand | None = None


@contextlib.asynccontextmanager
async def moved_files(
    services: Services, folders: Collection[str], make_plan: Callable[[Tracker], MovePlan], purpose: MovePurpose
) -> AsyncIterator[MovePlan]:
    """Move the files before the block runs. The block stores the receipt, and if it raises, the files move back."""
    checkpointing = services.feature(Checkpointing)
    async with checkpointing.locked(folders) as tracker:

        def perform() -> tuple[MovePlan, Move]:
            tracker.catch_up(folders)
            plan = make_plan(tracker)
            move = Move.new(tracker.moves, msgspec.json.encode(purpose.accepted).decode(), plan.steps)
            try:
                move.perform(
                    tracker.contents,
                    lambda: trash.add(tracker.contents, plan.discarded, purpose.session_id, purpose.cause),
                )
            except BaseException:
                settle(plan)
                raise
            return plan, move

        def settle(plan: MovePlan, end: Callable[[], None] = lambda: None) -> None:
            end()
            tracker.contents.unlink_shared(plan.linked)
            tracker.catch_up(folders, own_writes={step.path for step in plan.steps})

        plan, move = await run_uncancellable(perform)
        try:
            yield plan
        except Exception:
            await run_uncancellable(lambda: settle(plan, move.roll_back))
            raise
        await run_uncancellable(lambda: settle(plan, move.finish))
    if plan.discarded:
        checkpointing.tidy_soon()


async def finish_interrupted_moves(services: Services) -> None:
    """Finish or roll back the moves that an earlier host left, before any client is served."""
    home = services.root.checkpoints / "moves"
    if not await run_uncancellable(home.exists):
        return
    again: list[AcceptedCommand] = []
    with _logging_failure():
        async with services.feature(Checkpointing).locked(["/"]):
            for move in await run_uncancellable(lambda: Move.unfinished(home)):
                accepted = msgspec.json.decode(move.request, type=AcceptedCommand | None)
                is_done = accepted and await services.log.receipt(accepted.idempotency.command_id)
                await run_uncancellable(move.finish if is_done else move.roll_back)
                again += [accepted] if accepted and not is_done else []
    for accepted in again:
        if handler := services.handlers.get(accepted.operation):
            with _logging_failure():
                await handler.run(msgspec.convert(accepted.command, handler.operation), accepted.idempotency)


@contextlib.contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except (MoorageError, ToolError, OSError) as error:
        log.error("an interrupted undo, redo, apply or restore was not finished: %s", error)
