"""Handles diff, undo, redo, rewind and the trash, and gives a fork its share of the checkpoints."""

import asyncio
import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

from msgspec.structs import replace

from moorage.checkpoints import cleanup, records, trash
from moorage.checkpoints.patches import MovedSecrets, patch_of, shown_path
from moorage.checkpoints.planner import MovePlan, Planner
from moorage.checkpoints.tracker import Tracker
from moorage.checkpoints.versions import FileChange
from moorage.core import commands
from moorage.core import events as ev
from moorage.core.attachments import split_files
from moorage.core.ids import only_match
from moorage.core.state import SessionState, UndoPoint
from moorage.core.text import clean, head_and_tail, mask
from moorage.core.values import PROMPT_ORIGINS
from moorage.features.undo import api as op
from moorage.features.undo.format1_import import import_in_background
from moorage.features.undo.state import TOPIC, UntoldRewinds
from moorage.features.undo.turns import Reversal, describe, reversal_of
from moorage.features.undo.view import UndoView
from moorage.plugin import Feature, IdempotencyKey, MoorageError, ToolError, handles
from moorage.runtime.checkpointing import Checkpointing, folders_of
from moorage.runtime.file_moves import AcceptedCommand, MovePurpose, moved_files
from moorage.runtime.session import Session
from moorage.runtime.session_changes import ChangeRecord, read_changes, reporting_failure
from moorage.workspace.effects import is_within
from moorage.workspace.git import git_program

MAX_PATCH_CHARACTERS = 4_000_000


class Undo(Feature, op.TurnRewinder):
    slice = UntoldRewinds

    @cached_property
    def _checkpointing(self) -> Checkpointing:
        return self.services.feature(Checkpointing)

    def view(self) -> UndoView:
        return UndoView()

    async def notices(self, session: Session) -> Mapping[str, str]:
        return {TOPIC: session.state.slice(UntoldRewinds).text}

    async def recover(self) -> None:
        await import_in_background(self.services)

    async def before_fork(self, source: SessionState, fork: SessionState) -> None:
        """Copy the records of the shared turns, so that the fork can undo them too."""
        turns = [*fork.file_turns, *(turn_id for point in fork.redoable for turn_id in point.file_turns)]

        def share(tracker: Tracker) -> None:
            with tracker.database.writing() as db:
                records.copy_turns(db, source.id, fork.id, turns)

        if source.checkpoints or source.agents:
            with reporting_failure("The session was not forked"):
                await self._checkpointing.run(folders_of(source), share)

    async def rewind_copy(self, state: SessionState, turn_id: str, original: str, copy: str) -> list[str]:
        live = [point.turn_id for point in state.undoable]
        undone = [point.turn_id for point in state.redoable]
        if turn_id in live:
            points = state.undoable[live.index(turn_id) + 1 :]
        elif turn_id in undone:
            points = state.redoable[undone.index(turn_id) :]
        else:
            raise MoorageError("not_found", f"The files of turn {turn_id} are no longer kept.")

        def plan(tracker: Tracker) -> MovePlan:
            reversal = reversal_of(tracker, state, points, is_redo=turn_id in undone)
            if not reversal.is_complete:
                raise ToolError("a later turn has no checkpoint")
            inside = (change for change in reversal.changes if is_within(change.path, original))
            moved = (replace(change, path=copy + change.path[len(original) :]) for change in inside)
            # The copy lacks the ignored files, except those that were copied in.
            wanted = [change for change in moved if not change.is_private or os.path.lexists(change.path)]
            return replace(replace(reversal, changes=wanted).plan(tracker, copy), discarded=[])

        with reporting_failure("The files of that turn could not be restored"):
            async with moved_files(self.services, [original, copy], plan, MovePurpose("fork")) as done:
                return [clean(shown_path(path, copy)) for path in sorted(done.left)]

    @handles(op.SessionDiff)
    async def _diff(self, request: op.SessionDiff) -> op.Changes:
        session = await self.sessions.open(request.session_id)
        state = session.state
        if place := state.settings.placement:
            raise MoorageError("unsupported", f"This session's files are on {place.label}, so its diff is there too.")
        secrets = await session.secrets(look_again=True)
        points = [point for point in state.undoable if point.number <= state.turns_ended]
        if not (state.checkpoints or state.agents):
            return op.Changes(turns=())

        def read(record: ChangeRecord) -> list[op.TurnChanges]:
            recorded = records.recorded_turns(record.tracker.database, state.id) | state.checkpoints.keys()
            moved = MovedSecrets(records.private_changes(record.tracker.database, state.id))
            return [_changes_of(record, m, moved, secrets) for m in points if not recorded.isdisjoint(m.file_turns)]

        return op.Changes(turns=tuple(turn for turn in await read_changes(session, read) if turn.patch != ""))

    @handles(op.UndoPreview)
    async def _preview(self, request: op.UndoPreview) -> op.Reverted:
        state = (await self.sessions.open(request.session_id)).state
        points = commands.turns_to_undo(state, request.turns, is_redo=request.is_redo)
        return await self._look(state, points, is_redo=request.is_redo)

    @handles(op.RewindPreview)
    async def _preview_rewind(self, request: op.RewindPreview) -> op.Reverted:
        state = (await self.sessions.open(request.session_id)).state
        return await self._look(state, commands.turns_to_rewind(state, request.turn_id), is_redo=False)

    async def _look(self, state: SessionState, points: Sequence[UndoPoint], *, is_redo: bool) -> op.Reverted:
        def look(tracker: Tracker) -> op.Reverted:
            tracker.catch_up(folders_of(state))
            reversal = reversal_of(tracker, state, points, is_redo=is_redo)
            plan = reversal.plan(tracker, state.cwd)
            tracker.contents.unlink_shared(plan.linked)
            return describe(state, points, reversal, plan)

        with reporting_failure("The files could not be compared"):
            return await self._checkpointing.run(folders_of(state), look)

    @handles(op.SessionUndo)
    async def _undo(self, request: op.SessionUndo, idempotency: IdempotencyKey) -> op.Reverted:
        return await self._revert(request, idempotency)

    @handles(op.SessionRedo)
    async def _redo(self, request: op.SessionRedo, idempotency: IdempotencyKey) -> op.Reverted:
        return await self._revert(request, idempotency)

    async def _revert(self, request: op.SessionUndo | op.SessionRedo, idempotency: IdempotencyKey) -> op.Reverted:
        session = await self.sessions.open(request.session_id)
        is_redo = isinstance(request, op.SessionRedo)
        purpose = MovePurpose("redo" if is_redo else "undo", session.state.id, AcceptedCommand.of(request, idempotency))

        async def move(state: SessionState) -> tuple[list[ev.Event], op.Reverted]:
            points = commands.turns_to_undo(state, request.turns, is_redo=is_redo, first=request.turn_id)
            reversal, plan = await self._move(session, points, purpose, until_committed)
            events: list[ev.Event] = [
                ev.TurnUndone(turn_id=point.turn_id, is_redo=is_redo, keeps_files=point.keeps_files) for point in points
            ]
            return events, describe(state, points, reversal, plan)

        with reporting_failure(f"Nothing was {'redone' if is_redo else 'undone'}", " You can try again."):
            async with contextlib.AsyncExitStack() as until_committed:
                return await session.slow_command(idempotency, move)

    async def _move(
        self,
        session: Session,
        points: Sequence[UndoPoint],
        purpose: MovePurpose,
        stack: contextlib.AsyncExitStack,
        *,
        keeps_turns: bool = False,
    ) -> tuple[Reversal, MovePlan]:
        """Move the turns' files, and record that. They move back if the stack is left with an error.

        If the turns stay, the move joins their own record. The session's diff and a later undo then allow for it.
        """
        assert purpose.accepted is not None
        state, source = session.state, f"rewind-{purpose.accepted.idempotency.command_id}"
        guard = await session.guard()
        planned: list[tuple[ChangeRecord, Reversal]] = []

        def make_plan(tracker: Tracker) -> MovePlan:
            record = ChangeRecord(tracker, state, guard)
            record.retract(source)  # a host may have died after it recorded this move, and before its receipt
            planned.append((record, reversal_of(tracker, state, points, is_redo=purpose.cause == "redo")))
            return planned[0][1].plan(tracker, state.cwd)

        plan = await stack.enter_async_context(moved_files(self.services, folders_of(state), make_plan, purpose))
        record, reversal = planned[0]
        private = {change.path for change in reversal.changes if change.is_private}
        changes = [FileChange(step.path, step.old, step.new, step.path in private) for step in plan.steps]
        turns = [turn for point in points for turn in point.file_turns]
        add = (
            partial(record.amend, source, changes) if keeps_turns else partial(record.add_undo, source, changes, turns)
        )
        if changes:
            await record.keep_until_failure(stack, source, add)
        return reversal, plan

    @handles(op.RewindList)
    async def _list_rewinds(self, request: op.RewindList) -> op.RewindPoints:
        state = (await self.sessions.open(request.session_id)).state
        points = list(state.undoable)

        def read(tracker: Tracker | None) -> Iterator[op.RewindPoint]:
            for point in points:
                if point.message and point.message.origin in PROMPT_ORIGINS:
                    files = records.count_files(tracker.database, state.id, point.file_turns) if tracker else 0
                    prompt, at = state.prompt_of(point), point.message.at
                    yield op.RewindPoint(turn_id=point.turn_id, number=point.number, prompt=prompt, at=at, files=files)

        with reporting_failure("The changes could not be read"):
            tracker = await self._checkpointing.tracker() if state.checkpoints or state.agents else None
            return op.RewindPoints(points=await asyncio.to_thread(tuple, read(tracker)))

    @handles(op.SessionRewind)
    async def _rewind(self, request: op.SessionRewind, idempotency: IdempotencyKey) -> op.Rewound:
        session = await self.sessions.open(request.session_id)
        purpose = MovePurpose("undo", session.state.id, AcceptedCommand.of(request, idempotency))
        keeps_files = request.restore == "conversation"

        async def move(state: SessionState) -> tuple[list[ev.Event], op.Rewound]:
            points = commands.turns_to_rewind(state, request.turn_id, first=request.last_turn_id)
            events: list[ev.Event] = [ev.TurnUndone(turn_id=point.turn_id, keeps_files=keeps_files) for point in points]
            if keeps_files:
                reversal, plan = Reversal([], [], is_complete=True), MovePlan()
            elif request.restore == "both":
                reversal, plan = await self._move(session, points, purpose, until_committed)
            else:
                reversal, plan = await self._move(session, points, purpose, until_committed, keeps_turns=True)
                events = [ev.FilesRewound(turn_id=request.turn_id, number=points[-1].number)]
            reverted = replace(describe(state, points, reversal, plan), keeps_conversation=request.restore == "files")
            message = points[-1].message
            prompt, files = split_files(message.text if message else "")
            return events, op.Rewound(
                reverted=reverted, prompt=prompt, images=message.images if message else (), files=files
            )

        with reporting_failure("Nothing was rewound", " You can try again."):
            async with contextlib.AsyncExitStack() as until_committed:
                return await session.slow_command(idempotency, move)

    @handles(op.TrashList)
    async def _list_trash(self, request: op.TrashList) -> op.TrashListing:
        def read(tracker: Tracker) -> list[trash.TrashEntry]:
            found = (item for item in trash.items(tracker.database) if is_within(item.path, request.folder or "/"))
            return [item for item in found if tracker.contents.has(item.version)]

        with reporting_failure("The trash could not be read"):
            items = await asyncio.to_thread(read, await self._checkpointing.tracker())
        return op.TrashListing(items=tuple(map(_describe, items[: request.limit])), total=len(items))

    @handles(op.TrashEmpty)
    async def _empty_trash(self, _: op.TrashEmpty, idempotency: IdempotencyKey) -> op.TrashEmptied:
        def empty(tracker: Tracker) -> op.TrashEmptied:
            used = cleanup.used_bytes(tracker)
            cleanup.empty_trash(tracker)
            return op.TrashEmptied(freed_bytes=used - cleanup.used_bytes(tracker))

        with reporting_failure("The trash was not emptied"):
            emptied = await self._checkpointing.run(["/"], empty)
        return await self.services.acknowledge(idempotency, emptied)

    @handles(op.TrashRestore)
    async def _restore(self, request: op.TrashRestore, idempotency: IdempotencyKey) -> op.TrashRestored:
        with reporting_failure("The trash could not be read"):
            tracker = await self._checkpointing.tracker()
            found = await asyncio.to_thread(trash.items, tracker.database, request.id.strip().lower())
        missing = f"The trash has nothing with the id {request.id}. See `moorage trash`."
        item = only_match(request.id, {item.id: item for item in found}, missing)
        path = await asyncio.to_thread(_destination, item, request.to)

        def plan(tracker: Tracker) -> MovePlan:
            made = Planner(tracker.contents, git_program(path)).replacing({path: item.version})
            if made.left:
                raise ToolError(f"{path} cannot be written, or what is there cannot be saved")
            return made

        purpose = MovePurpose("restore", "", AcceptedCommand.of(request, idempotency))
        with reporting_failure("Nothing was restored"):
            async with moved_files(self.services, [path], plan, purpose) as done:
                has_replaced = any(step.old and not step.is_chmod for step in done.steps)
                restored = op.TrashRestored(item=_describe(item), path=clean(path), has_replaced=has_replaced)
                return await self.services.acknowledge(idempotency, restored)


def _changes_of(record: ChangeRecord, point: UndoPoint, moved: MovedSecrets, secrets: Sequence[str]) -> op.TurnChanges:
    tracker, state = record.tracker, record.state
    forward = reversal_of(tracker, state, [point], is_redo=True)
    if not (forward.changes or forward.is_complete):
        return op.TurnChanges(turn_id=point.turn_id, number=point.number)
    changes = [moved.marked(change) for change in forward.changes]
    paths, patch = patch_of(changes, state.cwd, tracker.contents, git_program(state.cwd), record.may_show)
    return op.TurnChanges(
        turn_id=point.turn_id,
        number=point.number,
        files=tuple(clean(shown_path(path, state.cwd)) for path in paths),
        patch=head_and_tail(mask(patch, secrets), MAX_PATCH_CHARACTERS),
    )


def _destination(item: trash.TrashEntry, to: str | None) -> str:
    if to is not None and (not to.startswith("/") or "\0" in to):
        raise MoorageError("invalid_request", f"{to[:200]!r} is not an absolute path.")
    path = Path(to or item.path)
    if to and path.is_dir():
        path /= Path(item.path).name
    if path.is_dir() and not path.is_symlink():
        raise MoorageError("conflict", clean(f"{path} is now a folder. Name another place with --to."))
    return str(path.parent.resolve() / path.name) if to else item.path


def _describe(item: trash.TrashEntry) -> op.TrashItem:
    return op.TrashItem(
        id=item.id,
        path=clean(item.path),
        size=item.size,
        cause=item.cause,
        session_id=item.session or None,
        trashed_at=item.at,
        is_intermediate=item.is_intermediate,
    )
