"""The operations on background commands. A snapshot lists a session's jobs."""

from typing import Annotated

from msgspec import Meta

from moorage.core.jobs import Job, JobStatus
from moorage.core.values import Value
from moorage.protocol.base import Done, EndingCommand, Id, Needs, Operation, SessionCommand

MAX_INPUT_CHARACTERS = 1 << 20

Cells = Annotated[int, Meta(ge=1, le=1000)]


class ListedJob(Value, frozen=True, kw_only=True):
    id: str
    session_id: str
    command: str
    status: JobStatus
    exit_status: int | None
    is_pty: bool


class JobListing(Value, frozen=True, kw_only=True):
    jobs: tuple[ListedJob, ...]


class JobList(Operation[JobListing], frozen=True, kw_only=True):
    """The running jobs of all sessions or, given a session, its jobs that have ended too."""

    operation = "job.list"
    access = "read"
    session_id: Id | None = None


class JobStart(SessionCommand[Job], frozen=True, kw_only=True):
    """Runs a command that a person typed. The model hears of it with its next request, and is not woken."""

    operation = "job.start"
    access = "drive"
    command: Annotated[str, Meta(min_length=1)]
    pty: bool = False

    def needs(self) -> Needs:
        return Needs(session_id=self.session_id, runs_command=True)


class JobOutput(Value, frozen=True, kw_only=True):
    """The latest bytes that it wrote. They end at `endOffset`, where `subscription.pty` frames carry on."""

    job: Job
    data: bytes
    end_offset: int
    columns: int
    rows: int


class JobQuery(Operation[JobOutput], frozen=True, kw_only=True):
    """A job with its output so far."""

    operation = "job.query"
    access = "read"
    session_id: Id
    job_id: Id


class JobWrite(SessionCommand[Done], frozen=True, kw_only=True):
    """Types into a job, exactly as given. Its `commandId` is remembered for as long as the keeper runs."""

    operation = "job.write"
    access = "drive"
    job_id: Id
    input: Annotated[str, Meta(max_length=MAX_INPUT_CHARACTERS)]

    def needs(self) -> Needs:
        return Needs(session_id=self.session_id, job_id=self.job_id)


class JobResize(Operation[Done], frozen=True, kw_only=True):
    """Sets the size of a job's terminal."""

    operation = "job.resize"
    access = "drive"
    session_id: Id
    job_id: Id
    columns: Cells
    rows: Cells

    def needs(self) -> Needs:
        return Needs(session_id=self.session_id)


class JobStop(EndingCommand[Done], frozen=True, kw_only=True):
    """Ends a job with all its processes."""

    operation = "job.stop"
    access = "drive"
    job_id: Id
