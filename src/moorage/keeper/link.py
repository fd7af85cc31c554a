"""The host's connection to the keeper. It starts a keeper when there is none, and replaces one that dies."""

import asyncio
import base64
import contextlib
import itertools
import json
import logging
import os
from collections.abc import Callable, Sequence

import msgspec

from moorage.core.errors import MoorageError
from moorage.keeper.command import Json
from moorage.keeper.messages import CommandExit, JobOptions, RecentOutput, StartRequest, TerminalFrame, WriteResult
from moorage.keeper.spawn import start_keeper
from moorage.root import Root

ATTACH_SECONDS = 20
RETRY_SECONDS = 0.02
MAX_LINE_BYTES = 16 << 20

log = logging.getLogger(__name__)


class KeeperLostError(Exception):
    """The keeper that was given a command is gone, so the command's outcome is unknown."""


class KeeperLink:
    def __init__(self, root: Root, restart_argv: Sequence[str] | None) -> None:
        self._root = root
        self._restart = {"argv": restart_argv, "env": dict(os.environ)} if restart_argv else None
        self._writer: asyncio.StreamWriter | None = None
        self._reading: asyncio.Task[None] | None = None
        self._attaching = asyncio.Lock()
        self._waiters: dict[str | int, asyncio.Future[Json]] = {}  # by a command's key or a question's number
        self._listeners: dict[str, Callable[[Json], None]] = {}
        self._questions = itertools.count()
        self._busy = False
        self._progressed = False
        self._epoch = ""
        self.pid: int | None = None
        self.found_running: frozenset[str] = frozenset()  # the keeper's commands when this host attached
        self.found_finished: frozenset[str] = frozenset()

    async def epoch(self) -> str:
        """Return the id of the live keeper, starting one if needed. Every keeper process has a new epoch."""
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
        self, key: str, epoch: str, start: StartRequest, on_output: Callable[[str], None] = lambda _: None
    ) -> CommandExit:
        """Start the command unless the keeper already has it, and wait for its exit. Cancelling leaves it running."""
        request = _start_message(key, start)
        return await self._wait_exit(key, epoch, request, lambda update: on_output(update["text"]))

    async def start_unwatched(self, key: str, start: StartRequest) -> None:
        """Start a command whose result the keeper need not keep."""
        await self.epoch()
        self._send(_start_message(key, start) | {"isUnwatched": True})

    async def start_job(self, key: str, epoch: str, start: StartRequest, options: JobOptions) -> None:
        """Start a job unless the keeper already has it, without waiting for its exit."""
        await self._require_epoch(epoch)
        self._send(_start_message(key, start) | {"job": msgspec.to_builtins(options)})

    async def watch(self, key: str, epoch: str, on_frame: Callable[[TerminalFrame], None]) -> CommandExit:
        """Wait for a job to exit, and pass its terminal output to `on_frame`."""
        request = {"type": "watch", "id": key}
        return await self._wait_exit(key, epoch, request, lambda frame: on_frame(msgspec.convert(frame, TerminalFrame)))

    async def peek(self, key: str, epoch: str, after: int = 0) -> RecentOutput:
        return msgspec.convert(await self._ask(epoch, {"type": "peek", "id": key, "after": after}), RecentOutput)

    async def write(self, key: str, epoch: str, write_id: str, data: bytes) -> WriteResult:
        """Send input to a job, unless input with this `write_id` was already sent."""
        question = {"type": "write", "id": key, "write": write_id, "data": base64.b64encode(data).decode()}
        return msgspec.convert(await self._ask(epoch, question), WriteResult)

    def resize(self, key: str, columns: int, rows: int) -> None:
        self._send({"type": "resize", "id": key, "size": [columns, rows]})

    async def stop(self, key: str, epoch: str) -> CommandExit:
        return msgspec.convert(await self._request(key, epoch, {"type": "stop", "id": key}), CommandExit)

    def interrupt(self, key: str) -> None:
        """End a command that another task is waiting for."""
        self._send({"type": "stop", "id": key})

    def release(self, key: str) -> None:
        """Let the keeper forget a command and its result. A job that is still running is ended."""
        self._send({"type": "release", "id": key})

    def sweep(self, prefix: str, since: float = 0.0) -> None:
        """End the background processes and daemons that commands with this id prefix have left since `since`."""
        self._send({"type": "sweep", "prefix": prefix, "since": since})

    def set_busy(self, *, busy: bool) -> None:
        """While the host is busy, the keeper restarts it if it dies."""
        if busy != self._busy:
            self._busy = busy
            self._send({"type": "busy", "busy": busy})

    def note_progress(self) -> None:
        if not self._progressed:
            self._progressed = True
            self._send({"type": "progress"})

    def leave(self, restart_after: float | None) -> None:
        """Tell the keeper that this host is about to exit on purpose."""
        self._send({"type": "leave", "restartAfter": restart_after})

    def doze(self) -> None:
        """Ask the keeper to start a new host when a job ends, because this host is exiting only for being idle."""
        self._send({"type": "doze"})

    def quit(self) -> None:
        """End the keeper and its commands, as this host exits. No new keeper is started."""
        if self._reading:
            self._reading.cancel()
        self._send({"type": "quit"})

    async def replace(self) -> None:
        """End this keeper and its commands, and return once a new keeper is running."""
        self._send({"type": "quit"})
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

    async def _request(self, reply_key: str | int, epoch: str, message: Json) -> Json:
        await self._require_epoch(epoch)
        self._waiters[reply_key] = asyncio.get_running_loop().create_future()
        self._send(message)
        try:
            return await self._waiters[reply_key]
        finally:
            del self._waiters[reply_key]

    async def _wait_exit(self, key: str, epoch: str, message: Json, listener: Callable[[Json], None]) -> CommandExit:
        self._listeners[key] = listener
        try:
            return msgspec.convert(await self._request(key, epoch, message), CommandExit)
        finally:
            del self._listeners[key]

    async def _ask(self, epoch: str, question: Json) -> Json:
        number = next(self._questions)
        return await self._request(number, epoch, question | {"question": number})

    async def _require_epoch(self, epoch: str) -> None:
        if await self.epoch() != epoch:
            raise KeeperLostError

    def _send(self, message: Json) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(_encode(message))

    async def _attach(self) -> bool:
        await asyncio.to_thread(start_keeper, self._root)
        try:
            reader, writer = await asyncio.open_unix_connection(self._root.socket("keeper"), limit=MAX_LINE_BYTES)
        except (FileNotFoundError, ConnectionError):
            return False
        try:
            writer.write(_encode({"type": "attach", "restart": self._restart, "busy": self._busy}))
            attached = json.loads(await reader.readline())
        except BaseException as error:
            writer.close()
            if isinstance(error, ValueError | ConnectionError):
                return False  # the keeper was exiting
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
                key = message.get("question", message.get("id"))
                if message["type"] in ("output", "frame") and key in self._listeners:
                    self._listeners[key](message)
                elif message["type"] in ("answer", "exited") and key in self._waiters and not self._waiters[key].done():
                    self._waiters[key].set_result(message)
        log.warning("the keeper (pid %s) is gone", self.pid)
        writer.close()
        self._writer = self.pid = None
        lost = list(self._waiters.values())
        # The next keeper kills the orphaned commands. Wait for it, so they change nothing after they are reported.
        with contextlib.suppress(MoorageError):
            await self.epoch()
        for waiter in lost:
            if not waiter.done():
                waiter.set_exception(KeeperLostError())


def _start_message(key: str, start: StartRequest) -> Json:
    return {"type": "start", "id": key, **msgspec.to_builtins(start)}


def _encode(message: Json) -> bytes:
    return json.dumps(message).encode() + b"\n"  # unlike msgspec, json accepts variables that are not UTF-8
