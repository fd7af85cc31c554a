"""The events of commands that the host itself runs for a session, such as hooks, checks and set-up."""

from msgspec import field

from moorage.core.jobs import JobStatus
from moorage.core.values import BaseEvent

FOR_USER = "for_user"  # the kind of a command that a person asked for, and whose requests they can answer
STDERR_MARK = "\n[stderr]\n"


class ErrandStarted(BaseEvent, frozen=True, kw_only=True, tag="errand.started"):
    """The host is about to run a command of its own, such as a hook or a check. Only this keeper may run it.

    `input` is its stdin, and `variables` are added to the session's environment. If `holdsTurn`, the turn waits for it.
    If `shown` is set, it runs outside the sandbox, and sees nothing of the workspace except copies of these files.
    It starts in `folder`, if that is set. With `marksStderr`, its output is stdout, a line "[stderr]", and stderr.
    """

    errand_id: str  # it becomes part of a file name
    kind: str
    command: str
    keeper_epoch: str
    timeout_seconds: float
    is_sandboxed: bool = False
    holds_turn: bool = False
    input: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    shown: dict[str, str] | None = None
    folder: str | None = None
    marks_stderr: bool = False


class ErrandFinished(BaseEvent, frozen=True, kw_only=True, tag="errand.finished"):
    """A host command ended as exited (with `exitStatus`), timeout, stopped, error (it never began) or unknown."""

    errand_id: str
    status: JobStatus
    exit_status: int | None = None
    output: str = ""
