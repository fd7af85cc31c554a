"""A relay holds the pipes of one long-running program, so that the program survives the host's death.

The keeper runs a relay like any command. The relay numbers the program's output lines and keeps each until a host drops
it, so the next host receives the rest again. A line that a host sends with a key is written only once. A relay may meet
a newer host, so messages are only ever added. Each message is one line: a word, a space and a payload.

    host to relay: start JSON, send KEY LINE, drop NUMBER…, hold KEY, forget KEY, note JSON, end, kill
    relay to host: hello JSON, started JSON, line NUMBER LINE, stderr JSON, exited JSON
"""

import contextlib
import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from moorage import processes
from moorage.keeper.connection import READ_BYTES, LineSocket, signal_socket, take_lines

MAX_LINE_BYTES = 64 << 20
MAX_KEPT_BYTES = 256 << 20  # beyond this the oldest lines are discarded, and a new host is told so
MAX_UNSENT_BYTES = 1 << 20  # beyond this the relay stops reading the program until the host catches up
KEPT_STDERR_BYTES = 16 << 10  # far more than is shown, so that a secret is still whole when it is masked
IDLE_SECONDS = 60  # how long a relay waits for a host while no request is pending
WORKING_SECONDS = 7 * 86400  # how long it waits while a request is pending
TERMINATE_SECONDS = 1.0
TICK_SECONDS = 5.0
NO_KEY = b"-"


class Relay:
    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = path, name
        self._selector = selectors.DefaultSelector()
        self._listener = socket.socket(socket.AF_UNIX)
        self._host: LineSocket | None = None
        self._hostless_since = time.monotonic()
        self._child: subprocess.Popen[bytes] | None = None
        self._from_child, self._to_child = bytearray(), bytearray()
        self._exit_seconds = 1.0
        self._lines: dict[int, bytes] = {}
        self._undelivered: deque[int] = deque()  # the kept lines that this host has yet to be sent
        self._count = self._kept_bytes = 0
        self._keys: set[bytes] = set()
        self._note: object = None
        self._stderr, self._is_stderr_new = b"", False
        self._has_gaps = self._is_overlong = self._is_ending = False
        self._signals: list[tuple[float, int]] = []  # the signals to send to a stopping program, and when
        self._exit: dict[str, object] | None = None
        self._has_sent_exit = False

    def serve(self) -> None:
        wakeup = signal_socket()
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: self._end())
        self._watch(wakeup, selectors.EVENT_READ, lambda: wakeup.recv(4096))
        self._listener.bind(str(self._path))
        self._listener.listen()
        self._watch(self._listener, selectors.EVENT_READ, self._accept)
        try:
            while not self._is_done():
                wait = self._signals[0][0] - time.monotonic() if self._signals else TICK_SECONDS
                for key, _ in self._selector.select(max(0, wait)):
                    key.data()
                self._tick()
        finally:
            self._path.unlink(missing_ok=True)
            processes.signal_other_groups(os.getpid(), signal.SIGKILL)

    def _is_done(self) -> bool:
        has_ended = self._child is None or self._exit is not None
        return self._is_ending and has_ended and not (self._host and self._host.unsent)

    def _tick(self) -> None:
        now, child = time.monotonic(), self._child
        if not self._host and now > self._hostless_since + (WORKING_SECONDS if self._keys else IDLE_SECONDS):
            self._end()
        while self._signals and self._signals[0][0] <= now:
            self._signal(self._signals.pop(0)[1])
        if child and self._exit is None and (status := child.poll()) is not None:
            self._reap(child, status)
        if host := self._host:
            self._write_host(host)
            self._watch(host.socket, selectors.EVENT_READ | selectors.EVENT_WRITE * bool(host.unsent), self._read_host)
        if child and child.stdin and child.stdout:
            has_room = not (self._undelivered if self._host else self._kept_bytes > MAX_KEPT_BYTES // 2)
            self._watch(child.stdin, selectors.EVENT_WRITE * bool(self._to_child), self._write_child)
            self._watch(child.stdout, selectors.EVENT_READ * has_room, self._read_child)

    def _watch(self, file: IO[bytes] | socket.socket, events: int, handle: Callable[[], object]) -> None:
        if not isinstance(file, socket.socket) and file.closed:
            return
        if (key := self._selector.get_map().get(file)) and not events:
            self._selector.unregister(file)
        elif events and not (key and key.events == events):
            (self._selector.modify if key else self._selector.register)(file, events, handle)

    def _close(self, file: IO[bytes] | socket.socket | None) -> None:
        if file:
            self._watch(file, 0, print)
            file.close()

    def _accept(self) -> None:
        self._close(self._host.socket if self._host else None)
        self._host = LineSocket(self._listener)
        self._undelivered = deque(self._lines)
        self._is_stderr_new, self._has_sent_exit = bool(self._stderr), False
        keys = [key.decode() for key in self._keys]
        is_usable = self._child is not None and not (self._is_ending or self._has_gaps)
        self._send(b"hello", {"name": self._name, "keys": keys, "note": self._note, "isUsable": is_usable})

    def _read_host(self) -> None:
        if self._host is None:
            return
        if (lines := self._host.receive()) is None:
            self._close(self._host.socket)
            self._host, self._hostless_since = None, time.monotonic()
        for line in lines or ():
            self._handle(*line.partition(b" ")[::2])

    def _handle(self, word: bytes, rest: bytes) -> None:
        match word:
            case b"start":
                self._start(json.loads(rest))
            case b"send":
                key, _, line = rest.partition(b" ")
                if key not in self._keys:
                    self._keys.update([] if key == NO_KEY else [key])
                    self._to_child += line + b"\n"
                    self._write_child()
            case b"drop":
                self._kept_bytes -= sum(len(self._lines.pop(int(number), b"")) for number in rest.split())
            case b"hold":
                self._keys.add(rest)
            case b"forget":
                self._keys.discard(rest)
            case b"note":
                self._note = json.loads(rest)
            case b"end":
                self._end()
            case b"kill":
                self._signal(signal.SIGKILL)
            case _:
                pass

    def _write_host(self, host: LineSocket) -> None:
        while True:
            while self._undelivered and len(host.unsent) < MAX_UNSENT_BYTES:
                if (line := self._lines.get(number := self._undelivered.popleft())) is not None:
                    host.unsent += b"line %d %s\n" % (number, line)
            if self._is_stderr_new and len(host.unsent) < MAX_UNSENT_BYTES:
                self._is_stderr_new = False
                self._send(b"stderr", self._stderr.decode(errors="replace"))
            if self._exit and not (self._undelivered or self._has_sent_exit):
                self._has_sent_exit = True
                self._send(b"exited", self._exit)
            if not (host.flush() and self._undelivered):
                return

    def _send(self, word: bytes, value: object) -> None:
        if self._host:
            self._host.unsent += b"%s %s\n" % (word, json.dumps(value).encode())

    def _start(self, launch: dict[str, Any]) -> None:
        """Start the program in its own process group, inside the process session that the keeper ends."""
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._exit_seconds = launch["exitSeconds"]
        try:
            child = subprocess.Popen(
                launch["argv"], bufsize=0, cwd=launch["cwd"], env=launch["env"], process_group=0, **pipes
            )
        except (OSError, ValueError) as error:
            cause = {"error": getattr(error, "strerror", None) or str(error), "file": getattr(error, "filename", None)}
            self._send(b"started", cause)
            self._end()
            return
        assert child.stdin and child.stdout and child.stderr
        for pipe in (child.stdin, child.stdout, child.stderr):
            os.set_blocking(pipe.fileno(), False)
        self._child = child
        self._watch(child.stderr, selectors.EVENT_READ, self._read_stderr)
        self._send(b"started", {})

    def _write_child(self) -> None:
        pipe = self._child.stdin if self._child else None
        try:
            if pipe and not pipe.closed:
                del self._to_child[: os.write(pipe.fileno(), self._to_child[:READ_BYTES])]
                if self._is_ending and not self._to_child:
                    self._close(pipe)
                return
        except BlockingIOError:
            return
        except OSError:
            pass  # it has closed its input
        self._to_child.clear()

    def _read_child(self) -> bool:
        """Read the program's output. Return False if none is ready."""
        pipe = self._child.stdout if self._child else None
        if (data := self._read(pipe)) is None:
            return False
        for line in take_lines(self._from_child, data or b"\n"):
            self._keep_line(line)
        self._is_overlong |= len(self._from_child) > MAX_LINE_BYTES
        if self._is_overlong or not data:  # a program that can no longer answer is of no use
            self._close(pipe)
            self._stop_child()
        return bool(data)

    def _read_stderr(self) -> bool:
        pipe = self._child.stderr if self._child else None
        if data := self._read(pipe):
            self._stderr, self._is_stderr_new = (self._stderr + data)[-KEPT_STDERR_BYTES:], True
        elif data is not None:
            self._close(pipe)
        return bool(data)

    def _read(self, pipe: IO[bytes] | None) -> bytes | None:
        with contextlib.suppress(BlockingIOError):
            return os.read(pipe.fileno(), READ_BYTES) if pipe and not pipe.closed else None
        return None

    def _keep_line(self, line: bytes) -> None:
        self._is_overlong |= len(line) > MAX_LINE_BYTES
        if self._is_overlong or not line.strip():
            return
        self._count += 1
        self._lines[self._count] = line
        self._undelivered.append(self._count)
        self._kept_bytes += len(line)
        while self._kept_bytes > MAX_KEPT_BYTES:
            self._kept_bytes -= len(self._lines.pop(next(iter(self._lines))))
            self._has_gaps = True

    def _reap(self, child: "subprocess.Popen[bytes]", status: int) -> None:
        """Kill the exited program's children, which may hold its pipes open, and then read its last lines."""
        self._signal(signal.SIGKILL)
        limit = self._kept_bytes + MAX_LINE_BYTES
        while self._read_child() and self._kept_bytes < limit:
            pass
        self._read_stderr()
        self._keep_line(bytes(self._from_child))
        for pipe in (child.stdin, child.stdout, child.stderr):
            self._close(pipe)
        self._exit, self._signals = {"status": status, "isOverlong": self._is_overlong}, []

    def _end(self) -> None:
        self._is_ending = True
        self._stop_child()

    def _stop_child(self) -> None:
        """Close the program's input, and give it time to save its state before it is signalled."""
        if self._child and self._exit is None and not self._signals:
            term_at = time.monotonic() + self._exit_seconds
            self._signals = [(term_at, signal.SIGTERM), (term_at + TERMINATE_SECONDS, signal.SIGKILL)]
            if not (self._is_ending and self._to_child):
                self._close(self._child.stdin)

    def _signal(self, number: int) -> None:
        if self._child and self._exit is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, number)
            processes.signal_other_groups(os.getpid(), number)


if __name__ == "__main__":
    Relay(Path(sys.argv[1]), sys.argv[2]).serve()
