"""Tells the checkpoint tracker when a turn's commands start and end, and which files its tools write.

A failure to record never fails a call or a turn. The user is warned, and undo later says that it is incomplete.
"""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from moorage.checkpoints import backup, cleanup, coverage, damage, records, written
from moorage.checkpoints.baseline import VisibleFolder
from moorage.checkpoints.database import DamagedError
from moorage.checkpoints.lost_turns import mark_lost_turns
from moorage.checkpoints.tracker import Period, Tracker, TrackerLimits, failure_warning
from moorage.checkpoints.windows import SHORT_JOB_SECONDS, Author, CommandWindow
from moorage.checkpoints.written import WrittenFile
from moorage.config.schema import Config
from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.host_commands import ErrandStarted
from moorage.core.jobs import Job, JobChanged
from moorage.core.state import SessionState
from moorage.core.text import clean
from moorage.keeper.messages import CommandExit
from moorage.runtime.feature import Feature
from moorage.runtime.folder_locks import FolderLocks, run_uncancellable
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions
from moorage.runtime.warnings import new_warnings, warn
from moorage.store.database import StoreError
from moorage.store.packing import DamagedRowError
from moorage.tools.base import CallContext, Plan, Result
from moorage.workspace.effects import Effects, is_within, overlaps
from moorage.workspace.errors import ToolError, first_few
from moorage.workspace.git import git_program

NOTABLE_HELD_BYTES = 1 << 30  # of deleted files, whose space the user may expect to be free
LEFTOVER_LOOK_SECONDS = 0.5

T = TypeVar("T")

_GAP = "Some of a turn's file changes could not be recorded, so undo will not take those back."
_LEFTOVERS = "&"  # ends the name of the window for what a command has left running
_FAILURES = (ToolError, OSError, MoorageError)

log = logging.getLogger(__name__)


class Checkpointing(Feature):
    def __init__(self, services: Services, sessions: LoadedSessions) -> None:
        super().__init__(services, sessions)
        self._file = services.root.database.with_name("checkpoints.db")
        self._tracker: Tracker | None = None
        self._opening = asyncio.Lock()
        self._locks = FolderLocks()
        self.restore_failure = ""

    async def tracker(self) -> Tracker:
        """Return the tracker. A damaged one is replaced first, so the caller must not hold any folder's lock."""
        root = self.services.root

        def load(*, was_damaged: bool = False) -> None:
            earlier = damage.damaged_copies(root.checkpoints)
            self._tracker = damage.open_tracker(self._file, root.checkpoints, root.backups)
            if was_damaged or damage.damaged_copies(root.checkpoints) != earlier:
                self._mark_lost_turns(self._tracker)

        def replace_damaged(damaged: Tracker) -> None:
            damaged.shut_down()
            damage.set_aside(self._file, root.checkpoints)
            self._tracker = None
            load(was_damaged=True)

        async with self._opening:
            if self._tracker and self._tracker.database.is_damaged:
                async with self._locks.holding(lambda: ["/"]):
                    await run_uncancellable(partial(replace_damaged, self._tracker))
            if self._tracker is None:
                await run_uncancellable(load)
                self._follow_leftovers()
        assert self._tracker is not None
        return self._tracker

    @contextlib.asynccontextmanager
    async def locked(self, paths: Collection[str]) -> AsyncIterator[Tracker]:
        tracker = await self.tracker()
        # It may be replaced during the wait.
        async with self._locks.holding(lambda: (self._tracker or tracker).folders_to_lock(paths)):
            yield self._tracker or tracker

    async def run(self, paths: Collection[str], work: Callable[[Tracker], T]) -> T:
        """Run `work` in a thread, with the lock on these paths."""
        async with self.locked(paths) as tracker:
            return await run_uncancellable(lambda: work(tracker))

    async def close(self) -> None:
        if self._tracker:
            await self.run(["/"], lambda tracker: tracker.shut_down())

    async def is_used(self) -> bool:
        return self._tracker is not None or await asyncio.to_thread(self._file.exists)

    async def back_up(self, target: Path) -> None:
        """Call this after the log has been copied, so that no turn of that copy is missing here."""
        await self.tracker()
        running = [loop.session for loop in self.sessions.running if loop.session.state.turn]
        at_work = [author for each in running if _is_recorded(each.state) for author in await self._authors(each)]
        await asyncio.to_thread(backup.write, self._file, self.services.root.checkpoints / "contents", target, at_work)

    async def recover(self) -> None:
        """Take in a backup's checkpoints if they lie beside the log, and bring the rest in line with a restored log."""
        file = backup.beside(self.services.root.database)
        has_file = await asyncio.to_thread(file.exists)
        if not (has_file or await self.services.index.meta("is_backup")):
            return
        sessions = await self.services.index.ids()

        def restore(tracker: Tracker) -> None:
            for window in list(tracker.windows.values()):
                if window.authors[0].session not in sessions:  # nothing else would ever close it
                    tracker.close(window.id)
            try:
                if has_file:
                    backup.restore(tracker, file, sessions)
                    file.unlink()
            finally:
                self._mark_lost_turns(tracker)

        try:
            await self.run(["/"], restore)
        except _FAILURES as error:
            cause = str(error).rstrip(".")
            log.warning("the checkpoints were not restored: %s", cause)
            self.restore_failure = f"{file} was not restored: {cause}." if has_file else ""

    def _mark_lost_turns(self, tracker: Tracker) -> None:
        with contextlib.closing(self.services.database.open_reader()) as db:
            mark_lost_turns(tracker.database, db)

    async def forget(self, session_id: str) -> None:
        if await self.is_used():
            try:
                with contextlib.suppress(DamagedError):  # the database is set aside as a whole
                    await self.run(["/"], lambda tracker: cleanup.forget(tracker, session_id))
                await self.tracker()
            except (ToolError, OSError) as error:  # the next host tries again
                message = f"The session is deleted, but its checkpoints are not yet: {error}."
                raise MoorageError("store_failed", clean(message)) from None

    def tidy_soon(self) -> None:
        async def tidy() -> None:
            with contextlib.suppress(*_FAILURES):
                limits = _limits_of(await self.services.config())
                await self.run(["/"], lambda tracker: cleanup.tidy(tracker, limits))

        self.run_in_background("tidy", tidy)

    async def begin_turn(self, session: Session) -> None:
        """Start recording the open turn. Call this before its first change."""
        turn = session.state.open_turn
        if turn.before:
            return
        name: str | None = secrets.token_hex(20)
        warnings: dict[str, str] = {}
        authors = await self._authors(session)
        try:
            tracker = await self.tracker()
            tracker.limits = _limits_of((await session.connections()).config)
            await asyncio.to_thread(git_program, session.state.cwd)
            await run_uncancellable(lambda: tracker.begin_turn(authors))
        except _FAILURES as error:
            name = None
            warnings = failure_warning(error)
            await self._log_gaps(authors[1:])
        event = ev.CheckpointTaken(turn_id=turn.id, when="before", tree=name)

        def decide(state: SessionState) -> list[ev.Event]:
            is_due = state.turn is not None and state.turn.id == turn.id and not state.turn.before
            return [event, *new_warnings(state, warnings)] if is_due else []

        await session.commit(decide)

    async def begin_turn_for(self, session: Session, command: ErrandStarted) -> None:
        """Start recording the open turn before one of the host's commands, if that could change the workspace."""
        turn = session.state.turn
        is_read_only = command.is_sandboxed and session.state.settings.mode == "read-only"
        if turn and not turn.ending and command.shown is None and not is_read_only:
            await self.begin_turn(session)

    async def end_turn(self, session: Session) -> None:
        state = session.state
        turn = session.state.open_turn
        assert turn.before is not None

        def finish(tracker: Tracker) -> dict[str, str]:
            running = {window_id(state, key) for key, job in state.jobs.items() if job.is_running}
            for window in list(tracker.windows.values()):
                if (
                    window.authors[0].session == state.id
                    and window.id not in running
                    and not window.id.endswith(_LEFTOVERS)
                ):
                    tracker.close(window.id)
            tracker.catch_up(folders_of(state))
            tracker.release_links(folders_of(state))
            notes = records.notes_of(tracker.database, state.id, turn.id)
            warnings = {f"history {turn.id} {number}": note for number, note in enumerate(notes)}
            return warnings | _held_space_warning(tracker, state.id, turn.id)

        await self._run_or_warn(session, finish)
        event = ev.CheckpointTaken(turn_id=turn.id, when="after", tree=turn.before.tree)
        await session.commit(lambda _: [event])
        if self._tracker and cleanup.is_due(self._tracker):
            self.tidy_soon()

    async def open_window(
        self, session: Session, name: str, effects: Effects, *, is_job: bool = False, is_background: bool = False
    ) -> None:
        """Call this before a command of the open turn starts. A window that an earlier host opened is kept."""
        if effects.is_nothing or not _is_recorded(session.state):
            return
        window = CommandWindow(
            id=window_id(session.state, name),
            authors=await self._authors(session),
            places=await self._places(session),
            effects=effects,
            opened_at=time.time(),
            is_job=is_job,
            is_background=is_job or is_background,
        )
        await self._run_or_warn(session, lambda tracker: {} if window.id in tracker.windows else tracker.open(window))

    async def close_window(self, session: Session, name: str, confirmed: Sequence[Period] = ()) -> None:
        if window := await self._window(session, name):
            await self._run_or_warn(session, lambda tracker: tracker.close(window.id, confirmed))

    async def close_job_window(self, session: Session, job: Job, ended: CommandExit) -> None:
        """Only a short job's changes count as its own, since a person may have edited files while a long one ran."""
        if window := await self._window(session, job.id):
            turn = session.state.turn
            ended_at = 0 if ended.ended_by else ended.ended_at or 0
            is_short = (turn and turn.id == window.authors[0].turn) or ended_at < window.opened_at + SHORT_JOB_SECONDS
            await self.close_window(session, job.id, [(0, ended_at)] if is_short else [])

    async def open_leftover_window(self, session: Session, name: str) -> None:
        """Call this before a command's window closes. What it has left running with `&` then counts as a short job."""
        window = await self._window(session, name)
        if window and window.effects.detaches and await self._has_processes(window.id):
            await self.open_window(session, name + _LEFTOVERS, window.effects, is_job=True)
            self._follow_leftovers()

    def _follow_leftovers(self) -> None:
        async def follow(window: CommandWindow) -> None:
            deadline = window.opened_at + SHORT_JOB_SECONDS
            confirmed: list[Period] = []
            while time.time() < deadline and not confirmed:
                await asyncio.sleep(LEFTOVER_LOOK_SECONDS)
                if not await self._has_processes(window.id.removesuffix(_LEFTOVERS)):
                    confirmed = [(0.0, time.time())]
            with contextlib.suppress(*_FAILURES):  # the turn is then marked as incomplete
                await self.run(window.authors[0].folders, lambda tracker: tracker.close(window.id, confirmed))

        for window in list(self._tracker.windows.values()) if self._tracker else ():
            if window.id.endswith(_LEFTOVERS):
                self.run_in_background(window.id, partial(follow, window), busy=False)

    async def _has_processes(self, command_id: str) -> bool:
        from moorage.keeper.leftovers import has_processes

        return await asyncio.to_thread(has_processes, self.services.root, command_id)

    async def reason_to_ask(self, session: Session, effects: Effects) -> str | None:
        """Describe what a command would destroy that undo could not restore, if anything."""
        scope = (await session.guard()).scope
        targets = (*effects.deletes, *effects.overwrites, *effects.compresses)
        places = [place for place in await self._places(session) if any(overlaps(path, place.top) for path in targets)]
        if not places or await asyncio.to_thread(coverage.are_small_files, targets):
            return None

        def look(tracker: Tracker) -> list[str]:
            tracker.limits = limits
            try:
                return tracker.unsavable(places, effects)
            finally:
                tracker.release_links(folders_of(session.state))

        limits = _limits_of((await session.connections()).config)
        try:
            lost = await self.run(folders_of(session.state), look)
        except (ToolError, OSError) as error:
            present = await asyncio.to_thread(lambda: [Path(path) for path in targets if Path(path).exists()])
            names = first_few([scope.show(path) for path in present])
            return clean(f"Undo could not bring back {names}, because {error}.") if present else None
        names = first_few([scope.show(Path(path)) + "/" * path.endswith("/") for path in lost])
        reason = f"It would destroy {names}, which is too large to save, so undo could not bring it back."
        return reason if lost else None

    async def write_files(
        self, session: Session, call_id: str, files: Sequence[WrittenFile], write: Callable[[], T]
    ) -> T:
        """Run `write` in a thread, and record each of the files that ends up with its new content."""
        try:
            authors = await self._authors(session) if _is_recorded(session.state) else ()
            await self.tracker()
        except _FAILURES:
            authors = ()
        if not authors:
            return await run_uncancellable(write)
        failures: list[Exception] = []
        paths = [file.path for file in files]
        try:
            return await self.run(paths, lambda t: written.write(t, authors, call_id, files, write, failures.append))
        finally:
            for error in failures:
                await self._log_gaps()
                await warn(session, failure_warning(error))

    async def _window(self, session: Session, name: str) -> CommandWindow | None:
        if not (self._tracker or session.state.checkpoints):
            return None
        with contextlib.suppress(*_FAILURES):
            return (await self.tracker()).windows.get(window_id(session.state, name))
        return None

    async def _run_or_warn(self, session: Session, work: Callable[[Tracker], Mapping[str, str]]) -> None:
        try:
            warnings = await self.run(folders_of(session.state), work)
        except _FAILURES as error:
            warnings = failure_warning(error)
        await self._log_gaps()
        await warn(session, warnings)

    async def _log_gaps(self, authors: Sequence[Author] = ()) -> None:
        """Warn in a session's log of the gaps in a turn's record that the tracker's database could not store."""
        pending = self._tracker.unmarked if self._tracker else set()
        for author in sorted({*authors, *pending}, key=lambda author: author.session):
            try:
                await warn(await self.sessions.open(author.session), {gap_topic(author.turn): _GAP})
            except StoreError:
                raise
            except MoorageError:
                pass  # it has been deleted or set aside
            pending.discard(author)

    async def _authors(self, session: Session) -> tuple[Author, ...]:
        """Return the open turn and, for a child agent, the turns that gave it and its parents their work."""
        state = session.state
        authors = [Author(state.id, state.open_turn.id, folders_of(state))]
        with contextlib.suppress(MoorageError, DamagedRowError):  # a parent may be deleted or damaged
            while state.parent_id:
                parent = await self._parent_state(state.parent_id)
                if (turn := parent.assigned_in.get(state.id)) is None:
                    break
                authors.append(Author(parent.id, turn, folders_of(parent)))
                state = parent
        return tuple(authors)

    async def _parent_state(self, parent_id: str) -> SessionState:
        """A child goes on working while its parent is set aside, and the parent's undo must still cover that work."""
        try:
            return (await self.sessions.open(parent_id)).state
        except MoorageError as error:
            if error.code != "session_set_aside":
                raise
            return await self.services.log.load(parent_id)

    async def _places(self, session: Session) -> tuple[VisibleFolder, ...]:
        root = self.services.root
        folders = folders_of(session.state)
        private = (*(await session.guard()).scope.private, root.checkpoints, root.database.parent)
        hidden = sorted({*map(str, private), *folders})  # a folder within another has a baseline of its own
        return tuple(VisibleFolder(top, tuple(p for p in hidden if p != top and is_within(p, top))) for top in folders)


class CallCheckpoints:
    """The part of `Checkpointing` that one session's tool calls use."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._feature = session.services.feature(Checkpointing)

    async def reason_to_ask(self, plan: Plan[Any], call: CallContext) -> str | None:
        if plan.effects and plan.effects.destroys and call.guard.mode not in ("full", "read-only"):
            return await self._feature.reason_to_ask(self._session, plan.effects)
        return None

    async def before(self, plan: Plan[Any], call: CallContext) -> None:
        kind = plan.access.kind if plan.access and call.guard.mode != "read-only" else None
        if kind in ("edit", "command", "call"):
            await self._feature.begin_turn(self._session)
        if kind in ("command", "call"):
            await self._feature.close_window(self._session, call.id)  # a host may have died before the dispatch
            await self._feature.open_window(self._session, call.id, plan.effects or Effects(), is_job=plan.starts_job)

    async def after(self, call: CallContext, result: object) -> None:
        """After a restart, only the changes made before the command ended count as the command's."""
        if not isinstance(result, Result):
            await self._feature.close_window(self._session, call.id)
        elif not any(isinstance(event, JobChanged) and event.job.id == call.id for event in result.events):
            until = result.ended_at or (0 if call.is_resumed else time.time())
            await self._feature.open_leftover_window(self._session, call.id)
            await self._feature.close_window(self._session, call.id, [(0, until)])

    async def write_files(self, call_id: str, files: Sequence[WrittenFile], write: Callable[[], T]) -> T:
        return await self._feature.write_files(self._session, call_id, files, write)


def folders_of(state: SessionState) -> tuple[str, ...]:
    return tuple(dict.fromkeys((state.cwd, *state.settings.add_dirs)))


def gap_topic(turn_id: str) -> str:
    """Return the topic of the warning that a turn's record is incomplete."""
    return f"checkpoint {turn_id}"


def window_id(state: SessionState, name: str) -> str:
    return f"{state.id}-{name}"


def _is_recorded(state: SessionState) -> bool:
    return bool(state.turn and state.turn.before and state.turn.before.tree and not state.turn.after)


def _limits_of(config: Config) -> TrackerLimits:
    return TrackerLimits(config.host.checkpoint_mib << 20, config.host.trash_mib << 20)


def _held_space_warning(tracker: Tracker, session_id: str, turn_id: str) -> dict[str, str]:
    if sum((sizes := tracker.contents.last_copies()).values()) < NOTABLE_HELD_BYTES:
        return {}
    changes = records.read_turns(tracker.database, session_id, [turn_id]).changes
    held = sum(sizes.get(name, 0) for name in {change.before.content for change in changes if change.before})
    if held < NOTABLE_HELD_BYTES:
        return {}
    text = f"Undo keeps {held >> 20:,} MiB of deleted files for 30 days. `moorage trash empty` frees that space."
    return {f"held space {turn_id}": text}
