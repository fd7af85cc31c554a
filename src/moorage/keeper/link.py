"""The host's side of the keeper. It starts one when there is none, and replaces one that dies."""

import asyncio
import contextlib
import json
import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from moorage.core.errors import MoorageError
from moorage.core.values import Value
from moorage.root import Root, try_lock

ATTACH_SECONDS = 20
RETRY_SECONDS = 0.02
MAX_LINE_BYTES = 16 << 20

log = logging.getLogger(__name__)


class Exit(Value, frozen=True, kw_only=True):
    """`status` is None if it never started. `ended_by` is timeout, stop or error."""

    status: int | None = None
    ended_by: str | None = None
    head: str = ""
    tail: str = ""
    omitted: int = 0
    saved: int = 0


class KeeperLost(Exception):
    """The keeper that a command was given to is gone, and what became of the command is unknown."""


class KeeperLink:
    def __init__(self, root: Root, restart_argv: Sequence[str] | None) -> None:
        self._root = root
        self._restart = {"argv": restart_argv, "env": dict(os.environ)} if restart_argv else None
        self._writer: asyncio.StreamWriter | None = None
        self._reading: asyncio.Task[None] | None = None
        self._attaching = asyncio.Lock()
        self._exits: dict[str, asyncio.Future[Exit]] = {}
        self._listeners: dict[str, Callable[[str], None]] = {}
        self._busy = False
        self._progressed = False
        self._epoch = ""
        self.pid: int | None = None
        self.found_running: frozenset[str] = frozenset()  # what the keeper held when we attached
        self.found_finished: frozenset[str] = frozenset()

    async def epoch(self) -> str:
        """The epoch of a live keeper."""
        async with self._attaching:
            if self._writer is None:
                try:
                    async with asyncio.timeout(ATTACH_SECONDS):
                        while not await self._attach():  # noqa: ASYNC110 (another process is starting or leaving)
                            await asyncio.sleep(RETRY_SECONDS)
                except OSError as error:
                    cause = error.strerror or "it does not answer"
                    raise MoorageError("keeper_failed", f"The keeper could not be started: {cause}.") from None
        return self._epoch

    async def run(
        self,
        key: str,
        epoch: str,
        *,
        argv: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        timeout_seconds: float,
        output: Path,
        on_output: Callable[[str], None],
    ) -> Exit:
        """Starts the command unless the keeper has it already, and waits. Cancelling leaves it running."""
        request = {"argv": argv, "cwd": cwd, "env": env, "timeoutSeconds": timeout_seconds, "outputPath": str(output)}
        self._listeners[key] = on_output
        try:
            return await self._exit_of(key, epoch, {"type": "start", "id": key, **request})
        finally:
            del self._listeners[key]

    async def stop(self, key: str, epoch: str) -> Exit:
        return await self._exit_of(key, epoch, {"type": "stop", "id": key})

    def interrupt(self, key: str) -> None:
        """Ends a command that another task is waiting for."""
        self._send({"type": "stop", "id": key})

    def release(self, key: str) -> None:
        self._send({"type": "release", "id": key})

    def set_busy(self, busy: bool) -> None:
        """While the host is busy, the keeper restarts it if it dies."""
        if busy != self._busy:
            self._busy = busy
            self._send({"type": "busy", "busy": busy})

    def note_progress(self) -> None:
        if not self._progressed:
            self._progressed = True
            self._send({"type": "progress"})

    def leave(self, restart_after: float | None) -> None:
        """Says that the coming end of this host is no crash."""
        self._send({"type": "leave", "restartAfter": restart_after})

    def quit(self) -> None:
        self._send({"type": "quit"})

    async def replace(self) -> None:
        """Ends this keeper with its commands, and returns once another has taken its place."""
        self.quit()
        if self._reading:
            await asyncio.wait([self._reading])

    async def close(self) -> None:
        writer, self._writer = self._writer, None
        if self._reading:
            self._reading.cancel()
        if writer:
            writer.close()
            with contextlib.suppress(OSError):
                await writer.wait_closed()

    async def _exit_of(self, key: str, epoch: str, request: dict[str, Any]) -> Exit:
        if await self.epoch() != epoch:
            raise KeeperLost
        self._exits[key] = asyncio.get_running_loop().create_future()
        self._send(request)
        try:
            return await self._exits[key]
        finally:
            del self._exits[key]

    def _send(self, message: dict[str, Any]) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(_line(message))

    async def _attach(self) -> bool:
        await asyncio.to_thread(start_keeper, self._root)
        try:
            reader, writer = await asyncio.open_unix_connection(self._root.socket("keeper"), limit=MAX_LINE_BYTES)
        except (FileNotFoundError, ConnectionError):
            return False
        try:
            writer.write(_line({"type": "attach", "restart": self._restart, "busy": self._busy}))
            attached = json.loads(await reader.readline())
        except BaseException as error:
            writer.close()
            if isinstance(error, ValueError | ConnectionError):
                return False  # it was on its way out
            raise
        self._writer, self._epoch, self.pid = writer, attached["epoch"], attached["pid"]
        self.found_running, self.found_finished = frozenset(attached["running"]), frozenset(attached["finished"])
        self._send({"type": "busy", "busy": self._busy})
        self._reading = asyncio.create_task(self._read(reader, writer))
        return True

    async def _read(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError):
            while (line := await reader.readline()).endswith(b"\n"):
                message = json.loads(line)
                key = message.get("id")
                if message["type"] == "output" and key in self._listeners:
                    self._listeners[key](message["text"])
                elif message["type"] == "exited" and key in self._exits and not self._exits[key].done():
                    self._exits[key].set_result(msgspec.convert(message, Exit))
        log.warning("the keeper (pid %s) is gone", self.pid)
        writer.close()
        self._writer = self.pid = None
        lost = list(self._exits.values())
        # Its successor ends the leftover commands, so that they change nothing after we have reported on them.
        with contextlib.suppress(MoorageError):
            await self.epoch()
        for waiter in lost:
            if not waiter.done():
                waiter.set_exception(KeeperLost())


def _line(message: dict[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"  # unlike msgspec, this carries variables that are not UTF-8


def start_keeper(root: Root) -> None:
    """Starts a keeper unless there is one. Its socket takes connections at once."""
    lock = try_lock(root.keeper_lock)
    if lock is None:
        return
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            path = root.socket("keeper")
            path.unlink(missing_ok=True)
            listener.bind(str(path))
            listener.listen()
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "moorage.keeper", str(root.path), str(listener.fileno()), str(lock)],
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[lock, listener.fileno()],
                start_new_session=True,
            )
    finally:
        os.close(lock)
    threading.Thread(target=process.wait, name="keeper-reaper", daemon=True).start()
