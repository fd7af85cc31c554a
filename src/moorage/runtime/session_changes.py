"""Reads what a session has changed, and adds to that record what the user has done to those changes."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from moorage.checkpoints import records
from moorage.checkpoints.contents import ContentWriter
from moorage.checkpoints.net_changes import NetChanges
from moorage.checkpoints.patches import MovedSecrets
from moorage.checkpoints.tracker import Tracker
from moorage.checkpoints.versions import FileChange
from moorage.checkpoints.windows import Author
from moorage.core.errors import MoorageError
from moorage.core.fold import UNDOABLE_TURNS
from moorage.core.rules import Subject
from moorage.core.state import SessionState
from moorage.core.text import clean
from moorage.runtime.checkpointing import Checkpointing, folders_of, gap_topic
from moorage.runtime.folder_locks import run_uncancellable
from moorage.runtime.session import Session
from moorage.tools.guard import Guard
from moorage.workspace.effects import is_within
from moorage.workspace.errors import ToolError

T = TypeVar("T")


@dataclass(frozen=True)
class ChangeRecord:
    """The record of a session's turns that have not been undone. Its plain methods block."""

    tracker: Tracker
    state: SessionState
    guard: Guard

    def net(self, turn_id: str | None = None, *, with_undone: bool = False) -> NetChanges:
        """Return the changes of one turn, or of them all. `with_undone` adds the undone ones, and their undoing."""
        database, state = self.tracker.database, self.state
        turns = (
            state.file_turns
            if turn_id is None
            else [each for point in state.undoable if point.turn_id == turn_id for each in point.file_turns]
        )
        if turn_id and not turns:
            raise MoorageError("not_found", f"Turn {turn_id} has been undone, or its changes are no longer kept.")
        record = records.read_turns(database, state.id, turns)
        is_whole = record.is_whole and are_recorded(self.tracker, state, turns) and len(turns) < UNDOABLE_TURNS
        if with_undone and (logs := records.undo_logs(database, state.id)):
            record = records.read_turns(database, state.id, [*turns, *logs])
        moved = MovedSecrets(records.private_changes(database, state.id))
        return NetChanges(map(moved.marked, record.changes), self.tracker.contents, self.may_show, is_whole=is_whole)

    def turns_with_changes(self) -> list[str]:
        changed = records.changing_turns(self.tracker.database, self.state.id, None)
        return [point.turn_id for point in self.state.undoable if not changed.isdisjoint(point.file_turns)]

    def amend(self, source: str, changes: Sequence[FileChange], turn_id: str | None = None) -> None:
        """Count these as changes of a turn, by default the last that changed one of the files.

        The caller holds the lock on the session's folders.
        """
        database, session_id = self.tracker.database, self.state.id
        earlier = {turn for change in changes for turn in records.changing_turns(database, session_id, change.path)}
        turns = [turn for turn in self.state.file_turns if turn in earlier]
        if turn := turn_id or next(reversed(turns), None):
            author = Author(self.state.id, turn, folders_of(self.state))
            self.tracker.record([author], source, changes, ContentWriter(self.tracker.contents))

    def add_undo(self, source: str, changes: Sequence[FileChange], turns: Sequence[str]) -> None:
        """Record what an undo or a redo of these turns did. A commit may hold the turns, and so needs to know."""
        authors = [Author(self.state.id, turn, folders_of(self.state)) for turn in turns]
        with self.tracker.database.writing() as db:
            records.add_undo(db, authors, source, changes)

    async def keep_until_failure(self, stack: contextlib.AsyncExitStack, source: str, add: Callable[[], None]) -> None:
        """Add to the record, off the event loop. That is retracted if the stack is left with an error."""

        async def retract_on_failure(kind: type[BaseException] | None, *_: object) -> None:
            if kind and issubclass(kind, Exception):
                await run_uncancellable(partial(self.retract, source))

        stack.push_async_exit(retract_on_failure)
        await run_uncancellable(add)

    def retract(self, source: str) -> None:
        """Drop what was added under this name."""
        with self.tracker.database.writing() as db:
            records.drop_source(db, self.state.id, source)

    def may_show(self, path: str) -> bool:
        is_hidden = any(is_within(path, str(private)) for private in self.guard.scope.private)
        return not is_hidden and not self.guard.rules.denying([Subject("Read", path)])


def are_recorded(tracker: Tracker, state: SessionState, turns: Sequence[str]) -> bool:
    """Whether none of these turns has had its record dropped, or has a gap in it."""
    dropped = (state.checkpoints.keys() & turns) - records.recorded_turns(tracker.database, state.id)
    return not dropped and state.warned.isdisjoint(map(gap_topic, turns))


async def read_changes(session: Session, read: Callable[[ChangeRecord], T]) -> T:
    """Run `read` in a thread, once the record has what running commands have changed so far."""
    checkpointing, folders = session.services.feature(Checkpointing), folders_of(session.state)
    with reporting_failure("The changes could not be read"):
        await checkpointing.run(folders, lambda tracker: tracker.catch_up(folders))
        record = ChangeRecord(await checkpointing.tracker(), session.state, await session.guard())
        return await asyncio.to_thread(read, record)


@contextlib.contextmanager
def reporting_failure(outcome: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except (ToolError, OSError) as error:
        cause = str(error)
        if isinstance(error, OSError) and error.strerror:
            cause = error.strerror.lower() + (f" ({error.filename})" if error.filename else "")
        raise MoorageError("files_failed", clean(f"{outcome}: {cause}.{advice}")) from None
