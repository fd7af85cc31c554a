"""Handles the operations on worktrees, and sets up a session's worktree before its first request.

A worktree exists as long as its record does. The record is written before git is touched and removed last, and its
stage says what a crash may have left half done. Work is removed only if the repository has it, in files or on a branch.
"""

import asyncio
import contextlib
import fcntl
import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import asdict, replace

from moorage import protocol as op
from moorage.checkpoints.planner import MovePlan
from moorage.checkpoints.tracker import Tracker
from moorage.config.project import project_folder
from moorage.core.agents import Agent
from moorage.core.events import Event, HostWarning
from moorage.core.host_commands import ErrandStarted
from moorage.core.ids import only_match
from moorage.core.rules import Rules, Subject
from moorage.core.state import SessionState
from moorage.core.text import clean, head_and_tail
from moorage.features.undo.api import TurnRewinder
from moorage.features.worktrees import checkout, ignored, merge
from moorage.features.worktrees.api import WORKTREES, WorktreeService
from moorage.features.worktrees.apply import plan_apply
from moorage.features.worktrees.records import WorktreeRecord
from moorage.features.worktrees.view import WorktreeView
from moorage.plugin import Feature, IdempotencyKey, MoorageError, PromptParts, handles
from moorage.runtime.checkpointing import Checkpointing
from moorage.runtime.file_moves import AcceptedCommand, MovePurpose, moved_files
from moorage.runtime.host_commands import HostCommands
from moorage.runtime.protocols import WorktreeProvider
from moorage.runtime.session import Session
from moorage.runtime.settings import real_folder
from moorage.runtime.warnings import warn
from moorage.store.disk import replace_file
from moorage.workspace.errors import ToolError, first_few
from moorage.workspace.files import require_unmoved
from moorage.workspace.git import Git, git_program

RECORD_NAME = ".record.json"
MAX_NAME_CHARACTERS = 60
MAX_SETUP_CHARACTERS = 4000
MAX_NAMED_IGNORED = 20

R = TypeVar("R")


class Worktrees(Feature, WorktreeProvider, WorktreeService):
    config_tables = (WORKTREES,)

    @cached_property
    def _home(self) -> Path:
        return self.services.root.path / "worktrees"

    @cached_property
    def _changing(self) -> asyncio.Lock:
        return asyncio.Lock()

    async def create(self, cwd: str, name: str) -> op.Worktree:
        await asyncio.to_thread(require_unmoved, source := Path(cwd))
        config = (await self.services.connections(None, str(source))).config
        home, settings = self._home / _id_for(name), WORKTREES.of(config)
        rules = Rules((), config.permissions.deny, str(source), os.environ.get("HOME", ""))
        setup = shlex.join(settings.setup) if isinstance(settings.setup, tuple) else settings.setup

        def may_copy(path: Path) -> bool:
            return not rules.denying([Subject("Read", str(path))])

        def create(git: Git) -> WorktreeRecord:
            if (record := _read(home)) is None:
                planned = checkout.plan(git, source, home, self.services.clock.now(), settings.copy, may_copy)
                record = self._write(replace(planned, setup=setup or None))
            elif record.repository != str(project_folder(source)) or record.stage == "removing":
                raise ToolError(f"there is another worktree {record.id} already")
            if record.stage == "ready":
                return record
            try:
                made = checkout.make(git, record, settings.copy, may_copy)
            except (ToolError, OSError):
                self._discard(git, record, keep_branch=False)
                raise
            return self._write(made)

        return _describe(await self._with_git(source, create, f"No worktree could be made of {source}"))

    async def remove(self, name: str, *, keep_branch: bool) -> op.WorktreeRemoved:
        found = await self._find(name)
        for session in await self.services.index.with_open_work():
            if Path(session.cwd).is_relative_to(found.path):
                message = f"Session {session.id} is working in {found.id}. End that with `moorage stop {session.id}`."
                raise MoorageError("session_busy", message)

        trashed = await self._save_ignored(found, keep_branch=keep_branch)

        def remove(git: Git) -> op.WorktreeRemoved:
            record = _read(self._home / found.id) or found
            is_there = Path(record.shared).is_dir()
            if record.stage == "ready" and (is_there or Path(record.path).exists()):
                merge.prepare_removal(git, record, on_branch=keep_branch)
            refs = git.within(Path(record.shared))
            tip = refs.commit_named(f"refs/heads/{record.branch}") if is_there else None
            is_kept = tip is not None and (keep_branch or merge.has_own_commits(refs, record, tip))
            self._discard(git, record, keep_branch=is_kept)
            return op.WorktreeRemoved(worktree=_describe(record), kept_branch=is_kept, trashed=trashed)

        return await self._with_git(Path(found.repository), remove, f"Worktree {found.id} was not removed")

    async def _save_ignored(self, record: WorktreeRecord, *, keep_branch: bool) -> int:
        """Put the ignored files of a worktree that can be removed into the trash, and return their number."""
        if record.stage != "ready" or not await asyncio.to_thread(Path(record.shared).is_dir):
            return 0
        failure = f"Worktree {record.id} was not removed"

        def find(git: Git) -> list[str]:
            if names := ignored.ignored_files(git, record):
                merge.prepare_removal(git, record, on_branch=keep_branch)
            return names

        if names := await self._with_git(Path(record.repository), find, failure):
            checkpointing = self.services.feature(Checkpointing)
            try:
                await checkpointing.run([record.path], lambda tracker: ignored.save_in_trash(tracker, record, names))
            except (ToolError, OSError) as problem:
                raise MoorageError("worktree_failed", clean(f"{failure}: {problem}.")) from None
            checkpointing.tidy_soon()
        return len(names)

    async def worktree_for_agent(self, agent: Agent, cwd: str) -> tuple[str, Agent]:
        made = await self.create(cwd, "-".join([*re.findall("[a-z0-9]+", agent.name.lower()), agent.id[:6]]))
        return made.cwd, replace(agent, worktree=made.id, branch=made.branch)

    async def worktree_for_fork(self, source: SessionState, turn_id: str, command_id: str) -> tuple[str, list[Event]]:
        rewinder = self.services.provider(TurnRewinder)
        made = await self.create(source.cwd, _name_for(command_id))
        try:
            left = await rewinder.rewind_copy(source, turn_id, made.repository, made.path)
        except MoorageError:
            discard = partial(self._discard, record=await self._find(made.id), keep_branch=False)
            await self._with_git(Path(made.repository), discard, f"Worktree {made.id} was not removed")
            raise
        text = f"The worktree has {first_few(left)} as it is now, since the later turns' changes could not be undone."
        return made.cwd, [HostWarning(topic="fork", text=text)] if left else []

    def view(self) -> WorktreeView:
        return WorktreeView()

    async def prompt_parts(self, session: Session) -> PromptParts:
        if (record := await self._record_of(session)) is None:
            return PromptParts()
        where = f"The workspace is a git worktree of {record.repository}, on its own branch, {record.branch}."
        lack = f"The worktree lacks the uncommitted {record.left_out}: too large, too many or with a git filter."
        warnings = {"left out": lack} if record.left_out else {}
        return PromptParts(sections=[f"{where} Change files only here.", *warnings.values()], warnings=warnings)

    async def notices(self, session: Session) -> Mapping[str, str]:
        if problem := await self._set_up(session):
            await warn(session, {"worktree": problem})
        return {"worktree": problem}

    async def set_up(self, session_id: str) -> str:
        return await self._set_up(await self.sessions.open(session_id))

    async def _set_up(self, session: Session) -> str:
        state, record = session.state, await self._record_of(session)
        if record is None or record.setup is None or state.settings.mode == "read-only":
            return ""
        claimed = await self._update_record(record.id, lambda old: replace(old, setup_by=old.setup_by or state.id))
        if claimed is None or claimed.setup_by != state.id:
            return ""
        guard = await session.guard()
        if guard.mode != "full" and guard.backend is None:
            return f"This worktree's set-up command has not run, since there is no sandbox: {record.setup}"
        seconds = (await session.config(WORKTREES)).setup_timeout_seconds
        started = ErrandStarted(
            errand_id="setup",
            kind="setup",
            command=record.setup,
            keeper_epoch=await self.services.keeper.epoch(),
            timeout_seconds=seconds,
            is_sandboxed=guard.mode != "full",
            variables={"MOORAGE_REPOSITORY": record.repository, "MOORAGE_WORKTREE": record.path},
        )
        ended = await self.services.feature(HostCommands).run(session, started)
        if ended.status != "stopped":
            await self._update_record(record.id, lambda old: replace(old, setup=None))
        if ended.exit_status == 0:
            return ""
        how = f"exit status {ended.exit_status}" if ended.status == "exited" else ended.status
        output = head_and_tail(ended.output, MAX_SETUP_CHARACTERS)
        return f"This worktree's set-up command failed ({how}): {record.setup}\n{output}"

    async def _update_record(
        self, key: str, change: Callable[[WorktreeRecord], WorktreeRecord]
    ) -> WorktreeRecord | None:
        async with self._changing:
            return await asyncio.to_thread(
                lambda: self._write(change(old)) if (old := _read(self._home / key)) else None
            )

    @handles(op.WorktreeCreate)
    async def _create(self, request: op.WorktreeCreate, idempotency: IdempotencyKey) -> op.Worktree:
        cwd = await asyncio.to_thread(real_folder, request.cwd)
        made = await self.create(cwd, _name_for(request.command_id))
        return await self.services.acknowledge(idempotency, made)

    @handles(op.WorktreeList)
    async def _list(self, request: op.WorktreeList) -> op.WorktreeListing:
        def describe(record: WorktreeRecord) -> op.WorktreeInfo:
            fields = asdict(_describe(record))
            try:
                if record.stage != "ready":
                    raise ToolError(f"it is only half {'made' if record.stage == 'making' else 'removed'}")
                work = merge.examine(_git(Path(record.repository)), record)
            except (ToolError, OSError) as problem:
                return op.WorktreeInfo(**fields, status="broken", reason=clean(str(problem)))
            return op.WorktreeInfo(**fields, status=work.status, files=work.changed + len(work.untracked))

        rows = []
        for record in await asyncio.to_thread(self._records):
            row = await asyncio.to_thread(describe, record)
            wanted = op.SessionList(cwd=record.cwd, include_archived=True, include_snoozed=True, include_children=True)
            found = await self.services.index.page(replace(wanted, limit=1), 0, (float("inf"), ""))
            rows.append(replace(row, session_id=found[0].id, title=found[0].title) if found else row)
        return op.WorktreeListing(worktrees=tuple(rows))

    @handles(op.WorktreeApply)
    async def _apply(self, request: op.WorktreeApply, idempotency: IdempotencyKey) -> op.WorktreeApplied:
        found = await self._find(request.worktree_id)
        record_file = self._home / found.id / RECORD_NAME
        results: list[op.WorktreeApplied] = []

        def plan(tracker: Tracker) -> MovePlan:
            if (record := _read(self._home / found.id)) is None or record.stage != "ready":
                raise ToolError("it is only partly made or removed")
            git = _git(Path(record.repository))
            if (work := merge.examine(git, record)).conflicts:
                raise ToolError(
                    f"its changes conflict with yours in {first_few(work.conflicts)}. Nothing was changed. To "
                    f"resolve it: `moorage worktrees remove --keep-branch {record.id}` and `git merge {record.branch}`"
                )
            unapplied = [*work.untracked, *ignored.ignored_files(git, record)[:MAX_NAMED_IGNORED]]
            files, left_out = (tuple(map(clean, names)) for names in (work.pending, unapplied))
            results.append(op.WorktreeApplied(worktree=_describe(record), files=files, left_out=left_out))
            return plan_apply(tracker, git, record, work, record_file)

        folders = [found.repository, str(record_file)]
        purpose = MovePurpose("apply", "", AcceptedCommand.of(request, idempotency))
        try:
            async with self._changing, moved_files(self.services, folders, plan, purpose):
                return await self.services.acknowledge(idempotency, results[0])
        except (ToolError, OSError) as problem:
            raise MoorageError("worktree_failed", clean(f"Worktree {found.id} was not applied: {problem}.")) from None

    @handles(op.WorktreeRemove)
    async def _remove(self, request: op.WorktreeRemove, idempotency: IdempotencyKey) -> op.WorktreeRemoved:
        removed = await self.remove(request.worktree_id, keep_branch=request.keep_branch)
        return await self.services.acknowledge(idempotency, removed)

    def _discard(self, git: Git, record: WorktreeRecord, *, keep_branch: bool) -> None:
        self._write(replace(record, stage="removing"))
        checkout.remove(git, record, keep_branch=keep_branch)
        shutil.rmtree(self._home / record.id)

    async def _with_git(self, folder: Path, work: Callable[[Git], R], failure: str) -> R:
        """Run `work` in a thread under a lock, since git cannot add two worktrees at once."""

        def locked() -> R:
            self._home.mkdir(mode=0o700, exist_ok=True)
            with (self._home / ".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                return work(replace(_git(folder), lock=lock.fileno()))

        try:
            async with self._changing:
                return await asyncio.to_thread(locked)
        except (ToolError, OSError) as problem:
            raise MoorageError("worktree_failed", clean(f"{failure}: {problem}.")) from None

    async def _find(self, name: str) -> WorktreeRecord:
        records, key = await asyncio.to_thread(self._records), name.removeprefix("moorage/").lower()
        found = [r for r in records if r.id == key] or [r for r in records if key and r.id.startswith(key)]
        if not found:
            with contextlib.suppress(MoorageError):
                cwd = Path((await self.services.index.find(name)).cwd)
                found = [record for record in records if cwd.is_relative_to(record.path)]
        missing = f"There is no worktree {name}. See `moorage worktrees list`."
        return only_match(name, {record.id: record for record in found}, missing)

    async def _record_of(self, session: Session) -> WorktreeRecord | None:
        if not (cwd := session.state.cwd).startswith(f"{self._home}/"):
            return None
        return await asyncio.to_thread(_read, self._home / Path(cwd).relative_to(self._home).parts[0])

    def _records(self) -> list[WorktreeRecord]:
        return sorted(filter(None, map(_read, self._home.glob("*/"))), key=lambda record: -record.created_at)

    def _write(self, record: WorktreeRecord) -> WorktreeRecord:
        (self._home / record.id).mkdir(exist_ok=True)
        replace_file(self._home / record.id / RECORD_NAME, msgspec.json.encode(record))
        return record


def _name_for(command_id: str) -> str:
    """Derive the name from the command, so that a repeated command finds the worktree that it made."""
    return hashlib.sha256(command_id.encode()).hexdigest()[:8]


def _read(home: Path) -> WorktreeRecord | None:
    try:
        return msgspec.json.decode((home / RECORD_NAME).read_bytes(), type=WorktreeRecord)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except msgspec.DecodeError:
        raise MoorageError("damaged", f"The record in {home} is damaged. Move that folder elsewhere.") from None


def _git(folder: Path) -> Git:
    return Git(git_program(project_folder(folder)), folder)


def _id_for(name: str) -> str:
    """Turn a name into an id that is valid for a folder and a branch. Different names get different ids."""
    slug = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:MAX_NAME_CHARACTERS]
    return slug if slug and slug == name else f"{slug}-{hashlib.sha256(name.encode()).hexdigest()[:6]}".lstrip("-")


def _describe(record: WorktreeRecord) -> op.Worktree:
    return op.Worktree(**{name: getattr(record, name) for name in op.Worktree.__struct_fields__})
