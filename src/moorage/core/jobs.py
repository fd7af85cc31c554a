"""Commands that run in the background."""

from typing import Literal

from moorage.core.values import BaseEvent, Mode, Open, Sender, Value

JobStatus = Open[Literal["running", "exited", "stopped", "timeout", "error", "unknown"]]

TERMINAL_SIZE = (120, 40)


class Job(Value, frozen=True, kw_only=True):
    """A background command. `status` is running, exited, stopped, timeout, error (it never began) or unknown.

    `origin` is agent, or user for a command that a person typed. It started in `mode`, and `isConfined` says that it
    runs in the sandbox with no extra access. The model has read its output up to `readOffset`, `typed` is the model's
    unfinished line of input, and `isSeen` says that the model knows of its end. `output`, `endOffset` and `size` are
    set once it has ended.
    """

    id: str
    command: str
    keeper_epoch: str
    is_pty: bool = False
    origin: str = "agent"
    mode: Mode = "full"
    is_confined: bool = False
    status: JobStatus = "running"
    is_stopping: bool = False
    exit_status: int | None = None
    output: str = ""
    end_offset: int = 0
    size: tuple[int, int] = TERMINAL_SIZE
    read_offset: int = 0
    typed: str = ""
    is_seen: bool = False
    sender: Sender | None = None

    @property
    def is_running(self) -> bool:
        return self.status == "running"

    @property
    def notice_id(self) -> str:
        """The id of the message that tells the model that the job has ended."""
        return f"job-{self.id}"

    @property
    def status_text(self) -> str:
        """The status as the rest of a sentence that begins "The job"."""
        if self.status == "exited" and self.exit_status is not None:
            code = self.exit_status
            return f"exited with status {code}" if code >= 0 else f"was killed by signal {-code}"
        return _STATUS_TEXTS.get(self.status, self.status)


_STATUS_TEXTS = {
    "running": "is still running",
    "stopped": "was stopped",
    "timeout": "was ended at its time limit",
    "error": "could not be started",
    "unknown": "was lost, so its outcome is unknown. It was not run again",
}


class JobChanged(BaseEvent, frozen=True, kw_only=True, tag="job.changed"):
    """A background command began, was read by the model, is being stopped, or ended."""

    job: Job
