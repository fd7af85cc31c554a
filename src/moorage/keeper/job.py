"""The keeper's side of a job: a background command that accepts input and may have a terminal.

The latest output stays in memory. Offsets count from the job's first byte of output.
"""

import base64
import contextlib
import fcntl
import math
import os
import signal
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path
from typing import IO

from moorage import processes
from moorage.keeper.command import READ_BYTES, Json, RunningCommand

RECENT_BYTES = 128 << 10
FRAME_BYTES = 32 << 10
FRAME_SECONDS = 0.02
MAX_PENDING_INPUT_BYTES = 8 << 20
INPUT_RETRY_SECONDS = 0.02
PAUSE_SECONDS = 0.2  # after this, a terminal's last bytes are shown although a secret could begin with them
MAX_ECHO_BYTES = 64
END_OF_INPUT = b"\x04"

_TIOCGSID = 0x5429  # on Linux
_IUTF8 = 0x4000


class BackgroundCommand(RunningCommand):
    def __init__(self, request: Json, records: Path) -> None:
        self.is_watched = False
        self._size: list[int] | None = request["job"].get("terminal")
        self.hangs_up = bool(self._size)
        self._claims_terminal = bool(request["job"].get("claimsTerminal"))
        self._inner_session: int | None = None  # set if the command made the terminal its controlling one
        self._input: IO[bytes] | None = None
        self._pending_input = bytearray()
        self._is_closing = False
        self._recent = bytearray()
        self._frames = 0
        self._typed = b""  # the end of the latest input, until its echo has come
        self._release_at = math.inf
        super().__init__(request, records)

    def _spawn(self, request: Json) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
        if not self._size:
            process = self._popen(request, subprocess.PIPE if request["job"].get("hasInput") else subprocess.DEVNULL)
            assert process.stdout
            if process.stdin:
                self._input = process.stdin
                os.set_blocking(process.stdin.fileno(), False)
            return process, process.stdout
        ours, theirs = os.openpty()
        self._input = os.fdopen(ours, "r+b", buffering=0)
        try:
            self.resize(self._size)
            modes = termios.tcgetattr(theirs)
            termios.tcsetattr(theirs, termios.TCSANOW, [modes[0] | _IUTF8, *modes[1:]])
            return self._popen(request, theirs, theirs, None if self._claims_terminal else _take_terminal), self._input
        finally:
            os.close(theirs)

    @property
    def wake_at(self) -> float:
        retry_at = [time.monotonic() + INPUT_RETRY_SECONDS] if self._pending_input else []
        return min([super().wake_at, self._release_at, *retry_at])

    def read(self) -> bytes | None:
        self._find_inner_session()
        try:
            data = super().read()
        except OSError:  # a terminal reports its end with an error
            return b""
        if data and self._size and not self.result:
            withheld = self._masker.withheld
            self._release_at = time.monotonic() + PAUSE_SECONDS if withheld else math.inf
            if withheld and self._typed.endswith(withheld):
                self._release()
            self._typed = b""
        return data

    def close_pipe(self) -> None:
        if self.result or not self._size:  # closing a terminal would hang up on a command that is still running
            super().close_pipe()

    def write(self, data: bytes) -> Json:
        if self.result:
            return {"status": "ended"}
        if self._input is None or self._is_closing:
            return {"status": "closed"}
        if len(self._pending_input) + len(data) > MAX_PENDING_INPUT_BYTES:
            return {"status": "full"}
        self._is_closing = not self._size and data.endswith(END_OF_INPUT)
        self._pending_input += data[:-1] if self._is_closing else data
        self._typed = (self._typed + data)[-MAX_ECHO_BYTES:]
        self._flush_input()
        return {"status": "typed", "offset": self.output.total}

    def resize(self, size: list[int]) -> None:
        if self._size and self._input and not self._input.closed:
            termios.tcsetwinsize(self._input, (size[1], size[0]))
            self._size = size

    def recent(self, after: int) -> Json:
        return {"data": self._since(after), "end": self.output.total, "size": self._size, "exit": self.result}

    def frame(self) -> Json | None:
        """Return the terminal output that the host has not seen. If there is too much, return only its end."""
        if not self._has_unreported_output:
            return None
        start = max(self._reported, self.output.total - FRAME_BYTES)
        self._frames, self._reported = self._frames + 1, self.output.total
        self._update_at = time.monotonic() + FRAME_SECONDS
        return {"type": "frame", "id": self.id, "sequence": self._frames, "offset": start, "data": self._since(start)}

    def tick(self, now: float) -> Json | None:
        self._flush_input()
        if now >= self._release_at and (self.pipe.closed or not self.read()):  # the keeper itself may have paused
            self._release()
        return super().tick(now)

    def _release(self) -> None:
        self._release_at = math.inf
        self._record_output(self._masker.release())

    @property
    def _has_unreported_output(self) -> bool:
        return self.is_watched and bool(self._size) and super()._has_unreported_output

    def _update(self, now: float) -> Json | None:
        return self.frame()

    def _record_output(self, data: bytes) -> None:
        super()._record_output(data)
        self._recent += data
        del self._recent[:-RECENT_BYTES]

    def _since(self, offset: int) -> str:
        return base64.b64encode(self._recent[max(0, len(self._recent) - self.output.total + offset) :]).decode()

    def _flush_input(self) -> None:
        if self._input is None or self._input.closed:
            self._pending_input.clear()
            return
        try:
            while self._pending_input:
                del self._pending_input[: os.write(self._input.fileno(), self._pending_input[:READ_BYTES])]
        except BlockingIOError:
            return
        except OSError:
            self._pending_input.clear()
            self._is_closing = not self._size
        if self._is_closing:
            self._input.close()

    def _find_inner_session(self) -> None:
        if self._claims_terminal and self._inner_session is None and sys.platform == "linux" and not self.pipe.closed:
            with contextlib.suppress(OSError):
                (leader,) = struct.unpack("i", fcntl.ioctl(self.pipe, _TIOCGSID, bytes(4)))
                if leader > 0:
                    self._inner_session = leader
                    processes.record(self._record.with_suffix(".inner"), leader)

    def signal(self, number: int) -> None:
        self._find_inner_session()
        if self._inner_session:
            processes.signal_session(self._inner_session, number)
        if number == signal.SIGKILL or not self._inner_session:  # spare the wrapper, so the command can clean up
            super().signal(number)
        if self._size and number == signal.SIGTERM:  # an interactive shell ignores SIGTERM
            self.signal(signal.SIGHUP)

    def _has_processes(self) -> bool:
        return super()._has_processes() or bool(self._inner_session and processes.session_lives(self._inner_session))

    def _finish(self, status: int) -> Json:
        result = super()._finish(status)
        self._record.with_suffix(".inner").unlink(missing_ok=True)
        if self.output.saved < self.output.total:  # the file was capped, so append the end of the output
            with contextlib.suppress(OSError), self.output.path.open("ab") as file:
                file.write(b"\r\n[...]\r\n" + self._recent)
        if self._input and not self._size:
            self._input.close()
        return result


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
