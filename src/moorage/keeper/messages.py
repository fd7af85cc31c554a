"""The keeper's messages, as typed values for the host."""

from collections.abc import Mapping, Sequence
from typing import Literal

from moorage.core.values import Value


class CommandExit(Value, frozen=True, kw_only=True):
    """How a command ended. `status` is None if it never started, and `ended_by` is None if it exited by itself."""

    status: int | None = None
    ended_by: Literal["timeout", "stop", "error", "unknown"] | None = None
    ended_at: float | None = None
    head: str = ""
    tail: str = ""
    omitted: int = 0
    saved: int = 0

    @property
    def outcome(self) -> Literal["exited", "stopped", "timeout", "error", "unknown"]:
        return "stopped" if self.ended_by == "stop" else self.ended_by or "exited"


class StartRequest(Value, frozen=True, kw_only=True):
    """A command to run. The keeper hides the secrets in `masks` from its output."""

    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    timeout_seconds: float
    output_path: str
    masks: Sequence[str] = ()


class JobOptions(Value, frozen=True, kw_only=True):
    """`terminal` is columns and rows. With `claims_terminal`, the command itself makes it its controlling terminal."""

    terminal: tuple[int, int] | None = None
    claims_terminal: bool = False
    has_input: bool = False


class RecentOutput(Value, frozen=True, kw_only=True):
    """A job's latest output, which ends at the offset `end`. `status` is set if the keeper does not have the job."""

    data: bytes = b""
    end: int = 0
    size: tuple[int, int] | None = None
    exit: CommandExit | None = None
    status: Literal["unknown"] | None = None

    def since(self, offset: int) -> bytes:
        return self.data[max(0, len(self.data) - self.end + offset) :]


class WriteResult(Value, frozen=True, kw_only=True):
    """The result of sending input to a job. `offset` is the length of its output when the input was sent."""

    status: Literal["typed", "conflict", "ended", "closed", "full", "unknown"]
    offset: int = 0


class TerminalFrame(Value, frozen=True, kw_only=True):
    sequence: int
    offset: int
    data: bytes
