"""The keeper's event loop.

An id names at most one command for as long as the keeper holds it. The keeper holds a command until the host releases
it, which the host does only after it has committed the result. So a host that crashed can send `start` again without
knowing whether the first one arrived.

The protocol is one JSON object per line, with a `type`. An old keeper may meet a new host, so messages and fields are
only ever added, and unknown ones are ignored. `start` may carry `masks`, `isUnwatched` and `job`.

    host to keeper: attach, busy, progress, start, stop, release, sweep, leave, quit
        for jobs: watch, resize, doze, and the questions write and peek
    keeper to host: attached, output, exited
        for jobs: frame, answer
"""

import base64
import contextlib
import hashlib
import json
import os
import selectors
import signal
import socket
import subprocess
import termios
import time
from functools import partial
from pathlib import Path

from moorage import processes
from moorage.keeper.command import Json, RunningCommand
from moorage.keeper.connection import LineSocket, signal_socket
from moorage.keeper.job import BackgroundCommand
from moorage.keeper.leftovers import Leftovers
from moorage.keeper.restarter import Restarter
from moorage.root import Root

PROTOCOL = 2  # a running host that was not upgraded reads this when it starts a new keeper
MAX_UNSENT_UPDATE_BYTES = 1 << 20
MAX_REMEMBERED_WRITES = 50_000
WANTED_DESCRIPTORS = 10_240  # a command takes two or three
FIRST_ATTACH_SECONDS = 30
ROOT_CHECK_SECONDS = 10


class Keeper:
    def __init__(self, root: Root, listener_fd: int) -> None:
        self._root = root
        self._epoch = os.urandom(8).hex()
        self._listener = socket.socket(fileno=listener_fd)
        self._selector = selectors.DefaultSelector()
        self._restarter = Restarter(root)
        self._host: LineSocket | None = None
        self._host_is_busy = False
        self._is_leaving = False
        self._restart_after: float | None = None
        self._restarts_on_job_exit = False  # the host is gone or leaving, but must handle a job's exit
        self._running: dict[str, RunningCommand] = {}
        self._results: dict[str, Json] = {}
        self._outputs: dict[str, Path] = {}
        self._jobs: dict[str, BackgroundCommand] = {}  # kept until the host releases them
        self._writes: dict[tuple[str, str], tuple[bytes, Json]] = {}  # kept after their jobs end
        self._unwatched: set[str] = set()  # running commands whose results nobody needs
        self._results_at_attach: set[str] = set()  # the results that the latest host was told of
        self._piped: set[RunningCommand] = set()  # includes those whose background children are still writing
        self._leftovers = Leftovers(root, self._live_commands)
        self._stay_until = time.monotonic() + FIRST_ATTACH_SECONDS
        self._quitting = False

    def serve(self) -> None:
        processes.raise_descriptor_limit(WANTED_DESCRIPTORS)
        processes.end_leftovers(self._root.commands)
        self._watch_signals()
        self._selector.register(self._listener, selectors.EVENT_READ, self._accept)
        while self._is_needed():
            times = [self._leftovers.wake_at, *(command.wake_at for command in self._running.values())]
            times += [self._restarter.wake_at or float("inf"), time.monotonic() + ROOT_CHECK_SECONDS]
            for key, _ in self._selector.select(max(0, min(times) - time.monotonic())):
                key.data()
            self._tick(time.monotonic())
        for command in self._running.values():
            command.signal(signal.SIGKILL)
        self._leftovers.kill()

    def _is_needed(self) -> bool:
        if self._quitting or not self._root.run.exists():
            return False
        # A busy host may have logged a dispatch with this keeper's epoch whose command has not arrived yet.
        holds_work = self._running or self._results or self._piped or self._leftovers or self._host_is_busy
        return bool(self._host or holds_work or time.monotonic() < self._stay_until)

    def _watch_signals(self) -> None:
        reader = signal_socket()
        self._selector.register(reader, selectors.EVENT_READ, partial(reader.recv, 4096))
        # Setting a handler also clears an inherited SIG_IGN, which commands would otherwise inherit too.
        for number in (signal.SIGCHLD, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_quitting", True))
        signal.pthread_sigmask(signal.SIG_SETMASK, [])

    def _tick(self, now: float) -> None:
        for command in list(self._running.values()):
            message = command.tick(now)
            if command.result:
                self._ended(command, command.result)
            elif message and self._host and len(self._host.unsent) < MAX_UNSENT_UPDATE_BYTES:
                self._send(message)
        self._leftovers.tick(now)
        is_unattended = self._restarts_on_job_exit and self._host is None
        if is_unattended and (self._jobs.keys() & self._results.keys()) - self._results_at_attach:
            self._restarts_on_job_exit = False
            self._restarter.host_left(0)
        self._restarter.tick(now)

    def _ended(self, command: RunningCommand, result: Json) -> None:
        del self._running[command.id]
        self._leftovers.add(command.id, command.pid)
        if command.hangs_up:
            self._close_pipe(command)
        if isinstance(command, BackgroundCommand):
            if command.id not in self._jobs:
                return  # it was released while it ran
            self._send(command.frame())
        if command.id in self._unwatched:
            self._unwatched.remove(command.id)
        else:
            self._report(result)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            peer = LineSocket(self._listener)
            self._selector.register(peer.socket, selectors.EVENT_READ, partial(self._serve_peer, peer))

    def _serve_peer(self, peer: LineSocket) -> None:
        if peer.socket.fileno() < 0:
            return
        self._flush(peer)
        if (lines := peer.receive()) is None:
            self._drop(peer)
            return
        for line in lines:
            with contextlib.suppress(ValueError, LookupError, TypeError, termios.error):
                self._handle(peer, json.loads(line))

    def _drop(self, peer: LineSocket) -> None:
        self._selector.unregister(peer.socket)
        peer.socket.close()
        if peer is self._host:
            self._host = None
            for job in self._jobs.values():
                job.is_watched = False
            if self._host_is_busy and not (self._is_leaving and self._restart_after is None):
                self._restarter.host_left(self._restart_after)
            elif not self._is_leaving:
                self._restarts_on_job_exit, self._results_at_attach = True, set()

    def _handle(self, peer: LineSocket, message: Json) -> None:
        if message["type"] == "attach":
            self._attach(peer, message)
        elif peer is not self._host:
            return
        match message["type"]:
            case "busy":
                self._host_is_busy = message["busy"]
            case "progress":
                self._restarter.host_progressed()
            case "start":
                self._start(message)
            case "stop":
                self._stop(message["id"])
            case "release":
                self._release(message["id"])
            case "sweep":
                self._leftovers.end(message["prefix"], message["since"])
            case "watch":
                self._watch(message["id"])
            case "write" | "peek":
                self._send({"type": "answer", "question": message["question"], **self._answer(message)})
            case "resize":
                self._jobs[message["id"]].resize(message["size"])
            case "doze":
                self._restarts_on_job_exit = True
            case "leave":
                self._is_leaving, self._restart_after = True, message["restartAfter"]
            case "quit":
                self._quitting = True
            case _:
                pass

    def _live_commands(self) -> set[str]:
        return {key for key, command in self._running.items() if not command.is_ending}

    def _attach(self, peer: LineSocket, message: Json) -> None:
        if self._host:
            self._drop(self._host)
        self._host, self._stay_until, self._is_leaving, self._restart_after = peer, 0, False, None
        self._host_is_busy, self._restarts_on_job_exit = message["busy"], False
        self._restarter.host_attached(message["restart"])
        self._results_at_attach = set(self._results)
        held = {"running": list(self._running), "finished": list(self._results)}
        self._send({"type": "attached", "protocol": PROTOCOL, "epoch": self._epoch, "pid": os.getpid(), **held})

    def _start(self, request: Json) -> None:
        key = request["id"]
        if key in self._results:
            self._send(self._results[key])
        elif key not in self._running:
            try:
                command = (BackgroundCommand if "job" in request else RunningCommand)(request, self._root.commands)
            except (OSError, ValueError, subprocess.SubprocessError) as error:
                self._report({"type": "exited", "id": key, "endedBy": "error", "head": str(error)})
                return
            self._running[key] = command
            if isinstance(command, BackgroundCommand):
                self._jobs[key] = command
            elif request.get("isUnwatched"):
                self._unwatched.add(key)
            else:
                self._outputs[key] = command.output.path
            self._piped.add(command)
            self._selector.register(command.pipe, selectors.EVENT_READ, partial(self._read, command))

    def _read(self, command: RunningCommand) -> None:
        if command.read() == b"":
            self._close_pipe(command)

    def _close_pipe(self, command: RunningCommand) -> None:
        if command in self._piped:
            self._selector.unregister(command.pipe)
            self._piped.remove(command)
        command.close_pipe()

    def _watch(self, key: str) -> None:
        if job := self._jobs.get(key):
            job.is_watched = True
            self._send(job.frame())
        if key not in self._running:
            self._send(self._results.get(key) or {"type": "exited", "id": key, "endedBy": "unknown"})

    def _answer(self, question: Json) -> Json:
        job = self._jobs.get(question["id"])
        if question["type"] == "write":
            return self._write(job, (question["id"], question["write"]), base64.b64decode(question["data"]))
        if job:
            return job.recent(question["after"])
        return {"status": "unknown", "exit": self._results.get(question["id"])}

    def _write(self, job: BackgroundCommand | None, key: tuple[str, str], data: bytes) -> Json:
        """Send each write id's input only once. A repeat gets the first answer, with its original output offset."""
        digest = hashlib.sha256(data).digest()
        if known := self._writes.get(key):
            return known[1] if known[0] == digest else known[1] | {"status": "conflict"}
        answer = job.write(data) if job else {"status": "unknown"}
        if answer["status"] == "typed":
            self._writes[key] = (digest, answer)
            if len(self._writes) > MAX_REMEMBERED_WRITES:
                del self._writes[next(iter(self._writes))]
        return answer

    def _stop(self, key: str) -> None:
        if key in self._running:
            self._running[key].end("stop")
        else:  # if it never started, this result keeps it from starting later
            self._report(self._results.get(key) or {"type": "exited", "id": key, "endedBy": "stop"})

    def _release(self, key: str) -> None:
        if job := self._jobs.pop(key, None):
            job.end("stop")
        result, output = self._results.pop(key, None), self._outputs.pop(key, None)
        if output and result and not result["omitted"]:
            with contextlib.suppress(OSError):
                output.unlink()

    def _report(self, result: Json) -> None:
        self._results[result["id"]] = result
        self._send(result)

    def _send(self, message: Json | None) -> None:
        if self._host and message:
            self._host.unsent += json.dumps(message).encode() + b"\n"
            self._flush(self._host)

    def _flush(self, peer: LineSocket) -> None:
        if peer.unsent:
            peer.flush()
            wanted = selectors.EVENT_READ | (selectors.EVENT_WRITE if peer.unsent else 0)
            self._selector.modify(peer.socket, wanted, self._selector.get_key(peer.socket).data)
