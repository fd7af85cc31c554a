"""A job's working copy and session on this machine, which are created anew or restored from a checkpoint.

Their record is written last, so a folder without one is rebuilt. The session never works without a lease, and the lease
never runs past what Temporal has confirmed.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Self

import msgspec

from moorage import protocol as p
from moorage.core.errors import MoorageError
from moorage.core.events import may_end_work
from moorage.core.ids import new_id
from moorage.core.values import Mode
from moorage.frontends.fleet.clones import Clone, WorkingCopy
from moorage.frontends.fleet.disk import read_record, write_atomically
from moorage.frontends.fleet.jobs import JobSpec
from moorage.frontends.fleet.machine import JobSessionRecord, Machine
from moorage.frontends.fleet.records import CheckResult, JobRef, Trail
from moorage.frontends.fleet.store import PATCH, SESSION, Store
from moorage.frontends.fleet.tally import BROKEN, Tally

POLL_SECONDS = 0.05
MAX_SNAPSHOT_TRIES = 3

_CONTINUE = (
    "Your work was interrupted, and now goes on in {folder}. The files are as you left them, except that running "
    "commands have ended and files that git ignores may be gone. Go on with the task."
)
_UNATTENDED = "Nobody attends this job. Decide for yourself, or do without."


class JobSession:
    def __init__(self, machine: Machine, job: JobSpec, folder: Path, record: JobSessionRecord) -> None:
        self.id, self.session_id, self.commit = record.id, record.session_id, record.commit
        self.tally = Tally()
        self.leased_until = 0.0
        self._host, self._job, self._folder = machine.host, job, folder
        self._environment = machine.environment
        self._runs_unasked = machine.mode in ("auto", "full")
        self._copy = WorkingCopy(Clone(machine.clones, job.repo), record.commit, folder)

    @classmethod
    async def open(cls, machine: Machine, store: Store, order: JobRef, job: JobSpec, mode: Mode, trail: Trail) -> Self:
        """Reuse the session that an earlier attempt left here, unless the job has got further on another machine."""
        folder = machine.folder_of(order)
        if record := read_record(folder / "site", JobSessionRecord):
            try:
                if record.is_at_or_past(trail.checkpoint):
                    session = cls(machine, job, folder, record)
                    session._copy.link_objects()  # an earlier version may have begun the job
                    await session.catch_up()
                    await machine.host.call(p.SessionConfigure(session_id=record.session_id, mode=mode))
                    return session
            except MoorageError as error:
                if error.code not in ("not_found", "session_set_aside"):
                    raise
            (folder / "site").unlink()
            await machine.end_session(record.session_id)
        record = await _build(machine, store, order, job, mode, trail)
        write_atomically(folder / "site", msgspec.json.encode(record))
        session = cls(machine, job, folder, record)
        await session.catch_up()
        return session

    async def catch_up(self) -> None:
        async for event in self._host.transcript(self.session_id, after=self.tally.seq):
            self.tally.add(event)

    async def lease(self, until: float) -> None:
        await self._host.call(p.SessionLease(session_id=self.session_id, until=until))
        self.leased_until = until

    async def is_idle(self) -> bool:
        return (await self._host.call(p.SessionFind(session_id=self.session_id))).status == "idle"

    async def start(self, limits: p.Limits) -> None:
        text = _CONTINUE.format(folder=self._copy.path) if self.tally.has_begun else self._job.prompt
        start = p.TurnStart(session_id=self.session_id, text=text, limits=limits, environment=self._environment)
        await self._host.call(start)

    async def until_idle(self) -> AsyncGenerator[p.Event | p.UnknownEvent]:
        """Add the session's events to the tally and yield them, until all its work has ended, child agents included."""
        snapshot = await self._host.call(p.SessionQuery(session_id=self.session_id))
        if snapshot.session.status == "idle":
            await self.catch_up()
            return
        for interaction in snapshot.interactions:
            await self._answer(interaction)
        async with contextlib.aclosing(self._host.follow(self.session_id, after=self.tally.seq)) as items:
            async for item in items:
                if isinstance(item, p.Delta):
                    continue
                self.tally.add(item)
                yield item
                if isinstance(item, p.InteractionOpened):
                    await self._answer(item.interaction)
                elif may_end_work(item) and await self.is_idle():
                    await self.catch_up()
                    return

    async def stop(self) -> None:
        """Stop the turn, the work between turns, the child agents and the background commands."""
        await self._host.call(p.TurnStop(session_id=self.session_id, withdraw_queued=True))

    async def halt(self) -> None:
        """Stop all work, including the check, and wait until it has ended."""
        await self.stop()
        await self.lease(time.time())
        while True:
            is_idle = await self.is_idle()
            await self.catch_up()
            if is_idle and not self.tally.commands:
                return
            await asyncio.sleep(POLL_SECONDS)

    async def snapshot(self) -> tuple[bytes, bytes]:
        """Return the session's export and the patch, or raise if the agent keeps working between the two.

        They agree if no call was dispatched after the export. Every finished call is then in the patch, and the open
        ones are imported with an unknown outcome.
        """
        path = self._folder / "export"
        for _ in range(MAX_SNAPSHOT_TRIES):
            exported = await self._host.call(p.SessionExport(session_id=self.session_id, path=str(path)))
            patch = await self._copy.patch()
            since = [event async for event in self._host.transcript(self.session_id, after=exported.events)]
            if not any(isinstance(event, p.ToolDispatched) for event in since):
                return await asyncio.to_thread(path.read_bytes), patch
        raise MoorageError("session_busy", f"Session {self.session_id} does not hold still.")

    async def check(self, command: str) -> CheckResult | None:
        """Run the check, or return None if it was cut off. The next attempt reuses its id, unless it was cut off."""
        await self.catch_up()
        key = f"fleet/{self.id}/check/{self.tally.broken_checks}"
        try:
            ran = await self._host.call(
                p.SessionCheck(command_id=key, session_id=self.session_id, command=command, approved=self._runs_unasked)
            )
        except MoorageError as error:
            if error.code != "forbidden":
                raise
            return CheckResult(command=command, passed=False, exit_code=None, output=error.message)
        if ran.status in BROKEN:
            return None
        code = ran.exit_status if ran.status == "exited" else None
        output = f"{ran.output}\n[It ran out of time.]" if ran.status == "timeout" else ran.output
        return CheckResult(command=command, passed=code == 0, exit_code=code, output=output)

    async def _answer(self, interaction: p.Interaction) -> None:
        answer = p.Answer(allow=True) if interaction.kind == "resume" else p.Answer(allow=False, message=_UNATTENDED)
        with contextlib.suppress(MoorageError):  # it was closed already
            await self._host.call(p.InteractionAnswer(interaction_id=interaction.id, answer=answer))


async def _build(
    machine: Machine, store: Store, order: JobRef, job: JobSpec, mode: Mode, trail: Trail
) -> JobSessionRecord:
    folder = machine.folder_of(order)
    record_id = new_id(8)
    host = machine.host
    clone = Clone(machine.clones, job.repo)
    commit = await clone.commit_of(trail.commit or job.revision, order.batch.id)
    copy = WorkingCopy(clone, commit, folder)
    await copy.create(await asyncio.to_thread(store.get, trail.checkpoint + PATCH) if trail.checkpoint else b"")
    key = f"fleet/{folder.name}/{record_id}"
    cwd, environment = str(copy.path), machine.environment
    if trail.checkpoint:
        export = folder / "export"
        await asyncio.to_thread(lambda: export.write_bytes(store.get(f"{trail.checkpoint}{SESSION}")))
        session = await host.call(p.SessionImport(command_id=key, path=str(export), cwd=cwd, environment=environment))
        # A job that names no model gets this machine's, which may not be the last one's.
        fresh = await host.call(p.SessionPreview(cwd=cwd, model=job.model, engine=job.engine, environment=environment))
        await host.call(p.SessionConfigure(session_id=session.id, mode=mode, model=None if job.engine else fresh.model))
    else:
        session = await host.call(
            p.SessionCreate(
                command_id=key, cwd=cwd, model=job.model, engine=job.engine, mode=mode, environment=environment
            )
        )
    return JobSessionRecord(id=record_id, session_id=session.id, commit=commit, origin=trail.checkpoint)
