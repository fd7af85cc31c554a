"""A command in the background: it can be typed into, and may have a terminal.

The latest output stays in memory, at offsets that count from the job's first byte.
"""

import base64
import contextlib
import fcntl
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
from moorage.keeper.masker import Masker

RECENT_BYTES = 128 << 10
FRAME_BYTES = 32 << 10
FRAME_SECONDS = 0.02
MAX_UNTYPED_BYTES = 8 << 20
RETYPE_SECONDS = 0.02
ECHOED_SECRET_BYTES = 3
END_OF_INPUT = b"\x04"

_TIOCGSID = 0x5429  # on Linux
_IUTF8 = 0x4000


class BackgroundCommand(RunningCommand):
    def __init__(self, request: Json, records: Path) -> None:
        self.is_watched = False
        self._size: list[int] | None = request["job"].get("terminal")
        self._is_claimed = bool(request["job"].get("claimsTerminal"))
        self._inner: int | None = None  # the session of a command that has taken the terminal for itself
        self._input: IO[bytes] | None = None
        self._untyped = bytearray()
        self._is_closing = False
        self._recent = bytearray()
        self._frames = 0
        super().__init__(request, records)
        if self._size:
            self._masker = Masker(request.get("masks", []), ECHOED_SECRET_BYTES)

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
            return self._popen(request, theirs, theirs, None if self._is_claimed else _take_terminal), self._input
        finally:
            os.close(theirs)

    @property
    def wake_at(self) -> float:
        retype_at = [time.monotonic() + RETYPE_SECONDS] if self._untyped else []
        return min([super().wake_at, *retype_at])

    def read(self) -> bytes | None:
        self._find_inner()
        try:
            return super().read()
        except OSError:  # this is how a terminal ends
            return b""

    def close_pipe(self) -> None:
        if self.result or not self._size:  # closing a terminal would hang up on a command that is still running
            super().close_pipe()

    def write(self, data: bytes) -> Json:
        if self.result:
            return {"status": "ended"}
        if self._input is None or self._is_closing:
            return {"status": "closed"}
        if len(self._untyped) + len(data) > MAX_UNTYPED_BYTES:
            return {"status": "full"}
        self._is_closing = not self._size and data.endswith(END_OF_INPUT)
        self._untyped += data[:-1] if self._is_closing else data
        self._type()
        return {"status": "typed", "offset": self.output.total}

    def resize(self, size: list[int]) -> None:
        if self._size and self._input and not self._input.closed:
            termios.tcsetwinsize(self._input, (size[1], size[0]))
            self._size = size

    def recent(self, after: int) -> Json:
        return {"data": self._since(after), "end": self.output.total, "size": self._size, "exit": self.result}

    def frame(self) -> Json | None:
        """Of a flood, only the end is sent."""
        if not self._has_news:
            return None
        start = max(self._reported, self.output.total - FRAME_BYTES)
        self._frames, self._reported = self._frames + 1, self.output.total
        self._update_at = time.monotonic() + FRAME_SECONDS
        return {"type": "frame", "id": self.id, "sequence": self._frames, "offset": start, "data": self._since(start)}

    def tick(self, now: float) -> Json | None:
        self._type()
        return super().tick(now)

    @property
    def _has_news(self) -> bool:
        return self.is_watched and bool(self._size) and super()._has_news

    def _update(self, now: float) -> Json | None:
        return self.frame()

    def _keep(self, data: bytes) -> None:
        super()._keep(data)
        self._recent += data
        del self._recent[:-RECENT_BYTES]

    def _since(self, offset: int) -> str:
        return base64.b64encode(self._recent[max(0, len(self._recent) - self.output.total + offset) :]).decode()

    def _type(self) -> None:
        if self._input is None or self._input.closed:
            self._untyped.clear()
            return
        try:
            while self._untyped:
                del self._untyped[: os.write(self._input.fileno(), self._untyped[:READ_BYTES])]
        except BlockingIOError:
            return
        except OSError:
            self._untyped.clear()
            self._is_closing = not self._size
        if self._is_closing:
            self._input.close()

    def _find_inner(self) -> None:
        if self._is_claimed and self._inner is None and sys.platform == "linux" and not self.pipe.closed:
            with contextlib.suppress(OSError):
                (leader,) = struct.unpack("i", fcntl.ioctl(self.pipe, _TIOCGSID, bytes(4)))
                if leader > 0:
                    self._inner = leader
                    processes.record(self._record.with_suffix(".inner"), leader)

    def signal(self, number: int) -> None:
        self._find_inner()
        if self._inner:
            processes.signal_session(self._inner, number)
        if number == signal.SIGKILL or not self._inner:  # what wraps it is spared, so that it has time to end well
            super().signal(number)
        if self._size and number == signal.SIGTERM:  # an interactive shell ignores that
            self.signal(signal.SIGHUP)

    def _finish(self, status: int) -> Json:
        result = super()._finish(status)
        self._record.with_suffix(".inner").unlink(missing_ok=True)
        if self.output.saved < self.output.total:  # so that the file ends as the output did
            with contextlib.suppress(OSError), self.output.path.open("ab") as file:
                file.write(b"\r\n[...]\r\n" + self._recent)
        if self._input and not self._size:
            self._input.close()
        return result

    @property
    def hangs_up(self) -> bool:
        return bool(self._size)


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
