"""Commands that run in the background."""

from moorage.core.values import BaseEvent, Value


class Job(Value, frozen=True, kw_only=True):
    """`status` is running, and then exited, stopped or unknown. `output` is set once it has ended.

    `origin` is agent, or user for a command that a person typed.
    """

    id: str
    command: str
    keeper_epoch: str
    is_pty: bool = False
    origin: str = "agent"
    status: str = "running"
    exit_status: int | None = None
    output: str = ""

    @property
    def is_running(self) -> bool:
        return self.status == "running"


class JobChanged(BaseEvent, frozen=True, kw_only=True, tag="job.changed"):
    """A background command began or ended."""

    job: Job
