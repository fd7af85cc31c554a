"""The keeper's messages, as the host sees them."""

from collections.abc import Mapping, Sequence
from typing import Literal

from moorage.core.values import Value


class CommandExit(Value, frozen=True, kw_only=True):
    """`status` is None if it never started. `ended_by` is timeout, stop, error or unknown."""

    status: int | None = None
    ended_by: Literal["timeout", "stop", "error", "unknown"] | None = None
    ended_at: float | None = None
    head: str = ""
    tail: str = ""
    omitted: int = 0
    saved: int = 0


class StartRequest(Value, frozen=True, kw_only=True):
    """What to run. `masks` are taken out of its output."""

    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    timeout_seconds: float
    output_path: str
    masks: Sequence[str] = ()


class JobOptions(Value, frozen=True, kw_only=True):
    """`terminal` is its columns and rows. With `claims_terminal`, the command makes it its controlling one itself."""

    terminal: tuple[int, int] | None = None
    claims_terminal: bool = False
    has_input: bool = False


class RecentOutput(Value, frozen=True, kw_only=True):
    """A job's latest output, which ends at the offset `end`. The `status` of a job that is not held is unknown."""

    data: bytes = b""
    end: int = 0
    size: tuple[int, int] | None = None
    exit: CommandExit | None = None
    status: Literal["unknown"] | None = None

    def since(self, offset: int) -> bytes:
        return self.data[max(0, len(self.data) - self.end + offset) :]


class WriteResult(Value, frozen=True, kw_only=True):
    """`status` is typed (at this `offset` of the output), conflict, ended, closed, full or unknown."""

    status: Literal["typed", "conflict", "ended", "closed", "full", "unknown"]
    offset: int = 0


class TerminalFrame(Value, frozen=True, kw_only=True):
    sequence: int
    offset: int
    data: bytes
