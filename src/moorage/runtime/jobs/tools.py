"""The tools that type into, read and stop a job. A result that reports the job's end replaces the message about it."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from moorage.core import events as ev
from moorage.core.jobs import Job, JobChanged
from moorage.core.state import SessionState
from moorage.core.text import mask, one_line
from moorage.core.values import Value
from moorage.keeper.link import KeeperLostError
from moorage.protocol.jobs import MAX_INPUT_CHARACTERS
from moorage.runtime.jobs.keys import INTERRUPT, as_read, pressed, unfinished_line
from moorage.runtime.jobs.watching import key_of, recent_output, until_ended
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions
from moorage.tools.base import TITLE_WIDTH, CallContext, Plan, Result, Tool
from moorage.tools.command_access import stdin_access
from moorage.tools.job_output import unread_output, wait_for_output
from moorage.tools.launcher import folders_of
from moorage.view.calls import CallStyle
from moorage.workspace.errors import ToolError

MAX_WAIT_MS = 600_000
MAX_KEYS = 1000

REFUSALS = {
    "ended": "the job has ended",
    "unknown": "the job has ended",
    "closed": "the job's input is closed",
    "full": "the job is not reading what it was sent before",
    "conflict": "that id was used for other input",
}


class JobIntent(Value, frozen=True):
    """Where the model had read to, and what it had typed, when it made the call."""

    job_id: str
    offset: int
    typed: str = ""


class WriteStdinArguments(Struct, frozen=True):
    ref: str
    input: Annotated[str, Meta(max_length=MAX_INPUT_CHARACTERS, description="End a line with \\n")] = ""
    keys: Annotated[tuple[str, ...], Meta(max_length=MAX_KEYS, description="Pressed after: Enter, Up, Ctrl-C…")] = ()
    wait_ms: Annotated[int, Meta(ge=0, le=MAX_WAIT_MS)] | None = None

    @property
    def text(self) -> str:
        return self.input + pressed(self.keys)


class StopArguments(Struct, frozen=True):
    ref: str


class WriteStdin(Tool[WriteStdinArguments, JobIntent]):
    name = "WriteStdin"
    style = CallStyle("Job", kind="execute")
    description = "Type into a background command, and get its new output or its screen. With no input, only read."

    def __init__(self, sessions: LoadedSessions, started: Callable[[Session, str], Awaitable[Job]]) -> None:
        self._sessions = sessions
        self._started = started

    async def prepare(self, arguments: WriteStdinArguments, call: CallContext) -> Plan[JobIntent]:
        job, text = _named(call.state, arguments.ref), arguments.text
        intent, command = JobIntent(job.id, job.read_offset, job.typed), one_line(job.command, 40)
        if not text or not job.is_running:
            return Plan(title=f"Read {command}", intent=intent)
        shown = " ".join(filter(None, [arguments.input, *(f"<{key}>" for key in arguments.keys)]))
        return Plan(
            title=one_line(f"{command} ← {shown}", TITLE_WIDTH),
            intent=intent,
            access=None if text == INTERRUPT else stdin_access(job, as_read(job.typed + text), call.guard),
            detail=job.typed + shown,
        )

    async def run(self, arguments: WriteStdinArguments, intent: JobIntent, call: CallContext) -> Result:
        session, text = await self._sessions.open(call.session_id), arguments.text
        keeper, job = session.services.keeper, await self._started(session, intent.job_id)
        key, seconds = key_of(session, job), None if arguments.wait_ms is None else arguments.wait_ms / 1000
        status, offset = "unknown", job.read_offset
        with contextlib.suppress(KeeperLostError):
            if text and job.is_running:
                data = text.replace("\r\n", "\n").replace("\n", "\r") if job.is_pty else text
                written = await keeper.write(key, job.keeper_epoch, call.id, data.encode())
                status, offset = written.status, written.offset
            wait = seconds if status == "typed" else seconds or 0
            recent = await wait_for_output(keeper, key, job.keeper_epoch, offset, wait)
            if recent.exit or recent.status:
                await until_ended(session, job.id)
        if job.keeper_epoch != await keeper.epoch():
            await until_ended(session, job.id)
        typed = unfinished_line(intent.typed + text) if status == "typed" else intent.typed
        report = await _read(session, replace(intent, typed=mask(typed, call.secrets)))
        if not text or status == "typed":
            return Result(report)
        if status == "unknown" and (call.is_resumed or job.is_running):
            return Result(f"{report}\n[Whether this was typed before the job ended is unknown.]", "unknown")
        return Result(f"{report}\n[Nothing was typed: {REFUSALS[status]}.]", "error")


class StopBackgroundTask(Tool[StopArguments, JobIntent]):
    name = "StopBackgroundTask"
    style = CallStyle("Stop job", kind="execute")
    description = "End a background command with all its processes."

    def __init__(self, sessions: LoadedSessions) -> None:
        self._sessions = sessions

    async def prepare(self, arguments: StopArguments, call: CallContext) -> Plan[JobIntent]:
        job = _named(call.state, arguments.ref)
        return Plan(title=one_line(job.command, TITLE_WIDTH), intent=JobIntent(job.id, job.read_offset))

    async def run(self, arguments: StopArguments, intent: JobIntent, call: CallContext) -> Result:
        session = await self._sessions.open(call.session_id)
        await session.commit(lambda state: stopping(state.jobs[intent.job_id]))
        await until_ended(session, intent.job_id)
        return Result(await _read(session, intent))


def stopping(*jobs: Job) -> list[ev.Event]:
    return [JobChanged(job=replace(job, is_stopping=True)) for job in jobs if job.is_running and not job.is_stopping]


def _named(state: SessionState, ref: str) -> Job:
    if job := state.jobs.get(ref.strip().lower()):
        return job
    running = [f"{job.id} ({one_line(job.command, 40)})" for job in state.jobs.values() if job.is_running]
    raise ToolError(f"there is no job {ref[:40]!r}. Those running are: {', '.join(running) or 'none'}")


async def _read(session: Session, intent: JobIntent) -> str:
    job = session.state.jobs[intent.job_id]
    recent = await recent_output(session, job)
    output = await unread_output(recent, intent.offset)
    if job.mode != "full":
        refused = await session.services.sandboxes.save_git_settings(session.state.id, folders_of(session.state))
        output += "".join(f"\n[The sandbox {text}.]" for text in refused)

    def decide(state: SessionState) -> list[ev.Event]:
        old = state.jobs[job.id]
        new = replace(old, read_offset=recent.end, typed=intent.typed, is_seen=not job.is_running)
        is_superfluous = new.is_seen and job.notice_id in state.queue
        events: list[ev.Event] = [JobChanged(job=new)] if new != old else []
        return [*events, ev.MessageWithdrawn(message_id=job.notice_id)] if is_superfluous else events

    await session.commit(decide)
    return f"{output or '[No new output.]'}\n[The job {job.status_text}.]"
