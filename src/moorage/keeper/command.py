"""One command that the keeper runs: its process, its time limit and its output.

Memory holds the head and tail of the output. The output file holds its start, up to a cap, and is written as the output
arrives, so that it survives the keeper.
"""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Literal

from moorage import processes
from moorage.keeper.masker import Masker

HEAD_BYTES = 12_000
TAIL_BYTES = 18_000
MAX_FILE_BYTES = 16 << 20
UPDATE_BYTES = 4096
UPDATE_SECONDS = 0.1
KILL_AFTER_SECONDS = 1.0
ENDING_POLL_SECONDS = 0.02
READ_BYTES = 1 << 16
MAX_PIPE_BYTES = 1 << 20

Json = dict[str, Any]


class CapturedOutput:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.total = 0
        self.saved = 0
        self._head = b""
        self._tail = b""
        self._file: int | None = None

    def add(self, data: bytes) -> None:
        if self.saved == self.total < MAX_FILE_BYTES:
            with contextlib.suppress(OSError):  # on a full disk, the head and tail still reach the model
                if self._file is None:
                    self.path.parent.mkdir(mode=0o700, exist_ok=True)
                    self._file = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
                self.saved += os.write(self._file, data[: MAX_FILE_BYTES - self.saved])
        self.total += len(data)
        room = HEAD_BYTES - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-TAIL_BYTES:]

    @property
    def omitted(self) -> int:
        return self.total - len(self._head) - len(self._tail)

    def last(self, size: int) -> str:
        return (self._head + self._tail)[-size:].decode(errors="replace")

    def finish(self) -> Json:
        if self._file is not None:
            os.close(self._file)
        head, tail = (self._head, self._tail) if self.omitted else (self._head + self._tail, b"")
        return {
            "head": head.decode(errors="replace"),
            "tail": tail.decode(errors="replace"),
            "omitted": self.omitted,
            "saved": self.saved,
        }


class RunningCommand:
    hangs_up = False  # whether the keeper closes the pipe at its exit, instead of leaving it open for its children

    def __init__(self, request: Json, records: Path) -> None:
        self.id: str = request["id"]
        self.output = CapturedOutput(Path(request["outputPath"]))
        self.result: Json | None = None
        self._record = records / self.id
        self._ended_by: str | None = None
        self._is_killed = False
        self._deadline: float = time.monotonic() + request["timeoutSeconds"]
        self._reported = 0
        self._update_at = time.monotonic() + UPDATE_SECONDS
        self._masker = Masker(request.get("masks", []))
        self._process, self.pipe = self._spawn(request)
        self.pid = self._process.pid
        os.set_blocking(self.pipe.fileno(), False)
        processes.record(self._record, self.pid)

    def _spawn(self, request: Json) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
        process = self._popen(request, subprocess.DEVNULL)
        assert process.stdout
        return process, process.stdout

    def _popen(
        self, request: Json, stdin: int, stdout: int = subprocess.PIPE, prepare: Callable[[], None] | None = None
    ) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            request["argv"],
            cwd=request["cwd"],
            env=request["env"],
            stdin=stdin,
            stdout=stdout,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=prepare,
        )

    @property
    def wake_at(self) -> float:
        if self._process.returncode is not None:  # the exits of its other processes send the keeper no signal
            return time.monotonic() + ENDING_POLL_SECONDS
        return min(self._deadline, self._update_at) if self._has_unreported_output else self._deadline

    @property
    def is_ending(self) -> bool:
        return self._ended_by is not None

    @property
    def _has_unreported_output(self) -> bool:
        return self.output.total > self._reported

    def read(self) -> bytes | None:
        """Return new output, b"" at the pipe's end, or None if none is ready. Output after the exit is not kept."""
        try:
            data = os.read(self.pipe.fileno(), READ_BYTES)
        except BlockingIOError:
            return None
        if data and self.result is None:
            self._record_output(self._masker.feed(data))
        return data

    def close_pipe(self) -> None:
        self.pipe.close()

    def signal(self, number: int) -> None:
        processes.signal_session(self.pid, number)

    def end(self, cause: Literal["timeout", "stop"]) -> None:
        if self.result is None and self._ended_by is None:
            self._ended_by, self._deadline = cause, time.monotonic() + KILL_AFTER_SECONDS
            self.signal(signal.SIGTERM)

    def tick(self, now: float) -> Json | None:
        """Enforce the time limit, and return the next message for the host, if one is due."""
        if (status := self._process.poll()) is not None and not self._is_cleaning_up():
            return self._finish(status)
        if now >= self._deadline and self._ended_by:
            self._deadline, self._is_killed = now + KILL_AFTER_SECONDS, True
            self.signal(signal.SIGKILL)
        elif now >= self._deadline:
            self.end("timeout")
        return self._update(now) if self._has_unreported_output and now >= self._update_at else None

    def _is_cleaning_up(self) -> bool:
        """A sandbox's wrapper or a shell dies of SIGTERM at once, and the processes below it still get their time."""
        return self.is_ending and not self._is_killed and self._has_processes()

    def _has_processes(self) -> bool:
        return processes.session_lives(self.pid)

    def _record_output(self, data: bytes) -> None:
        if data:
            self.output.add(data)

    def _update(self, now: float) -> Json | None:
        fresh = self.output.total - self._reported
        self._reported, self._update_at = self.output.total, now + UPDATE_SECONDS
        text = ("…\n" if fresh > UPDATE_BYTES else "") + self.output.last(min(fresh, UPDATE_BYTES))
        return {"type": "output", "id": self.id, "text": text}

    def _finish(self, status: int) -> Json:
        if self._ended_by:
            self.signal(signal.SIGKILL)
        # Read only what the pipe holds now. A background child may keep it open and write to it for ever.
        limit = self.output.total + MAX_PIPE_BYTES
        while not self.pipe.closed and self.output.total < limit and self.read():
            pass
        self._record_output(self._masker.finish())
        self._record.unlink(missing_ok=True)
        self.result = {"type": "exited", "id": self.id, "status": status, "endedBy": self._ended_by}
        self.result |= self.output.finish() | {"endedAt": time.time()}
        return self.result
