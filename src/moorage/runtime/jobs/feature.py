"""Serves a session's jobs to the agent and to clients. `_started` has an entry for each job that is being watched."""

import asyncio
import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property, partial

from moorage import protocol as op
from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.jobs import Job, JobChanged
from moorage.core.permissions import loses_rights
from moorage.core.state import SessionState
from moorage.core.text import clean, mask, one_line
from moorage.core.values import Mode, Settings
from moorage.keeper.link import KeeperLostError
from moorage.runtime.feature import Feature
from moorage.runtime.handlers import IdempotencyKey, handles
from moorage.runtime.jobs.tools import REFUSALS, StopBackgroundTask, WriteStdin, stopping
from moorage.runtime.jobs.view import JobView
from moorage.runtime.jobs.watching import key_of, news_of, recent_output, until_ended, watch
from moorage.runtime.senders import SENDER, is_owner
from moorage.runtime.session import Session
from moorage.tools.base import AnyTool
from moorage.tools.bash import require_job_slot
from moorage.tools.command_access import access_of
from moorage.tools.launcher import command_key

STOP_SECONDS = 5


class Jobs(Feature):
    @cached_property
    def _started(self) -> dict[str, asyncio.Event]:
        return {}

    def view(self) -> JobView:
        return JobView()

    def tools(self) -> Sequence[AnyTool]:
        return [WriteStdin(self.sessions, self.started), StopBackgroundTask(self.sessions)]

    def after_commit(self, session: Session, events: Sequence[ev.Event]) -> None:
        self._end_leftovers(session.state, events)
        if not session.state.jobs:
            return
        changed = [event.job for event in events if isinstance(event, JobChanged)]
        can_watch = not self.services.activity.is_draining
        for job in changed if events else session.state.jobs.values():
            if can_watch and job.is_running and (key := key_of(session, job)) not in self._started:
                self._started[key] = asyncio.Event()
                self.run_in_background((session, key), partial(self._watch, session, job), busy=False)
            if job.is_running and job.is_stopping:
                self.services.keeper.interrupt(key_of(session, job))

    def _end_leftovers(self, state: SessionState, events: Sequence[ev.Event]) -> None:
        """Kills processes that commands left behind, when their job or turn is stopped or the session is archived."""
        stopped = [event.job for event in events if isinstance(event, JobChanged) and event.job.status == "stopped"]
        for job in stopped:
            self.services.keeper.sweep(command_key(state.id, job.id))
        if (turn := state.turn) and turn.before and turn.ending and turn.ending[0] == "cancelled":
            self.services.keeper.sweep(command_key(state.id, ""), since=turn.before.at)
        elif state.archived and any(isinstance(event, ev.SessionArchived) for event in events):
            self.services.keeper.sweep(command_key(state.id, ""))

    async def before_commit(self, session: Session, after: SessionState, event: ev.Event) -> Sequence[ev.Event]:
        match event:
            case ev.WorkStopped(with_jobs=True) | ev.SessionArchived(archived=True):
                return stopping(*after.jobs.values())
            case ev.SessionConfigured(settings=Settings(mode=mode)) if loses_rights(session.state.settings.mode, mode):
                return self._end_above(session.state, mode)
            case _:
                return ()

    def _end_above(self, state: SessionState, mode: Mode) -> list[ev.Event]:
        """Ends whatever runs with more rights than the new mode gives, except the owner's own commands."""
        keeper = self.services.keeper
        for call_id, opened in state.turn.calls.items() if state.turn else ():
            if opened.dispatch and opened.call.name == "Bash":
                keeper.interrupt(command_key(state.id, call_id))
        for command in state.host_commands.values():
            keeper.interrupt(command_key(state.id, command.errand_id))
        keeper.sweep(command_key(state.id, ""))
        bounded = (job for job in state.jobs.values() if job.origin == "agent" or job.is_confined)
        return stopping(*(job for job in bounded if loses_rights(job.mode, mode)))

    async def notices(self, session: Session) -> Mapping[str, str]:
        """Reports each job's end that sent no message and, after a compaction, the jobs that are still running."""
        state, notices = session.state, {}
        for job in list(state.jobs.values()):
            is_told = job.is_seen or f"job {job.id}" in state.last_notices or job.notice_id in state.queue
            if not (job.is_running or is_told):
                notices[f"job {job.id}"] = await news_of(session, job, await recent_output(session, job))
        if state.open_turn.is_compacted and state.has_jobs:
            running = (f"{job.id}: {one_line(job.command, 200)}" for job in state.jobs.values() if job.is_running)
            notices["jobs"] = "\n".join(["These jobs are running in the background:", *running])
        return notices

    async def forget(self, session_id: str) -> None:
        keeper = self.services.keeper
        for key in {*self._started, *keeper.found_running, *keeper.found_finished}:
            if key.startswith(command_key(session_id, "")):
                keeper.interrupt(key)  # so that its watcher hears of the end
        keeper.sweep(command_key(session_id, ""))

    async def started(self, session: Session, job_id: str) -> Job:
        """Returns the job once the keeper has been given it."""
        if (job := session.state.jobs.get(job_id)) is None:
            message = f"Session {session.state.id} has no job {job_id}. See `moorage jobs list {session.state.id}`."
            raise MoorageError("not_found", message)
        self.after_commit(session, ())
        if started := self._started.get(key_of(session, job)):
            await started.wait()
        return session.state.jobs.get(job_id, job)

    async def _watch(self, session: Session, job: Job) -> None:
        key = key_of(session, job)
        try:
            await watch(session, job, self._started[key])
        finally:
            del self._started[key]
            if session.is_closed and session.fault and session.fault.code == "not_found":
                self.services.keeper.release(key)

    @handles(op.JobList)
    async def _list(self, request: op.JobList) -> op.JobListing:
        if request.session_id:
            ids = [request.session_id]
        else:
            ids = [info.id for info in await self.services.index.with_open_work()]
        states = [(await self.sessions.open(name)).state for name in ids]
        rows = (
            op.ListedJob(
                id=job.id,
                session_id=state.id,
                command=job.command,
                status=job.status,
                exit_status=job.exit_status,
                is_pty=job.is_pty,
            )
            for state in states
            for job in state.jobs.values()
            if request.session_id or job.is_running
        )
        return op.JobListing(jobs=tuple(rows))

    @handles(op.JobStart)
    async def _start(self, request: op.JobStart, idempotency: IdempotencyKey) -> Job:
        session, command = await self.sessions.open(request.session_id), clean(request.command)
        if "\0" in command or mask(command, await session.secrets()) != command:
            raise MoorageError("invalid_request", "A command cannot hold a NUL or a secret. Name a secret's variable.")
        guard = await session.guard()
        if not is_owner():  # the owner's own command is no more bounded than one in their shell
            verdict = guard.judge(await asyncio.to_thread(access_of, command, (), "", guard))
            if verdict.action == "refuse":  # where the agent would have to ask, the person has just said yes
                raise MoorageError("capability_denied", verdict.reason)
        job = Job(
            id=hashlib.sha256(request.command_id.encode()).hexdigest()[:12],
            command=command,
            keeper_epoch=await self.services.keeper.epoch(),
            is_pty=request.pty,
            origin="user",
            mode=guard.mode,
            is_confined=guard.backend is not None and not is_owner(),
            sender=SENDER.get(),
        )

        def decide(state: SessionState) -> tuple[list[ev.Event], Job]:
            require_job_slot(state)
            if state.settings.mode != job.mode:
                raise MoorageError("conflict", "The session's mode has just changed. Send the command again.")
            return [JobChanged(job=job)], job

        await session.command(idempotency, decide)
        await self.started(session, job.id)
        return job

    @handles(op.JobQuery)
    async def _query(self, request: op.JobQuery) -> op.JobOutput:
        session = await self.sessions.open(request.session_id)
        recent = await recent_output(session, job := await self.started(session, request.job_id))
        columns, rows = recent.size or job.size
        return op.JobOutput(job=job, data=recent.data, end_offset=recent.end, columns=columns, rows=rows)

    @handles(op.JobWrite)
    async def _write(self, request: op.JobWrite, idempotency: IdempotencyKey) -> op.Done:
        """Stores no receipt, since the digests of keystrokes would reveal a password. The keeper remembers the id."""
        session = await self.sessions.open(request.session_id)
        job, status = await self.started(session, request.job_id), "ended"
        with contextlib.suppress(KeeperLostError):
            data, keeper = clean(request.input).encode(), self.services.keeper
            status = (await keeper.write(key_of(session, job), job.keeper_epoch, request.command_id, data)).status
        if status != "typed":
            raise MoorageError("conflict", f"Nothing was typed into {job.id}: {REFUSALS[status]}.")
        return op.Done()

    @handles(op.JobResize)
    async def _resize(self, request: op.JobResize) -> op.Done:
        session = await self.sessions.open(request.session_id)
        job = await self.started(session, request.job_id)
        self.services.keeper.resize(key_of(session, job), request.columns, request.rows)
        return op.Done()

    @handles(op.JobStop)
    async def _stop(self, request: op.JobStop, idempotency: IdempotencyKey) -> op.Done:
        session = await self.sessions.open(request.session_id)
        job = await self.started(session, request.job_id)
        await session.command(idempotency, lambda state: (stopping(state.jobs.get(job.id, job)), op.Done()))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(STOP_SECONDS):
                await until_ended(session, job.id)
        return op.Done()
