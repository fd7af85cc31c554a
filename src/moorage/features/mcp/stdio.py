"""A server that is a child of the host, as a transport for the SDK.

The SDK's own transport does not tell the process's id or why it ended, and has no limit on a line.
"""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import anyio
import msgspec
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.client import Transport
from mcp.shared.message import SessionMessage
from mcp.types import PARSE_ERROR, jsonrpc_message_adapter

from moorage import processes
from moorage.core.text import mask, one_line, parse_json
from moorage.features.mcp.definitions import Launch
from moorage.protocol.frames import LineSplitter
from moorage.workspace.errors import Problem

MAX_MESSAGE_BYTES = 64 << 20
KEPT_STDERR_BYTES = 4000
SHOWN_STDERR_CHARACTERS = 500
OFF_LOOP_BYTES = 256 << 10
GRACE_SECONDS = 1.0

TOO_LARGE = f"it sent a message of more than {MAX_MESSAGE_BYTES >> 20} MiB"

_STDOUT = 1

Streams = tuple[ObjectReceiveStream[SessionMessage | Exception], ObjectSendStream[SessionMessage]]


class Child(asyncio.SubprocessProtocol):
    """While lines wait to be taken, no more is read."""

    def __init__(self, launch: Launch, on_end: Callable[[], None]) -> None:
        self.exited = asyncio.Event()
        self._launch, self._on_end = launch, on_end
        self._splitter = LineSplitter(MAX_MESSAGE_BYTES)
        self._lines: asyncio.Queue[list[bytes | None]] = asyncio.Queue()  # None ends them
        self._stderr = b""
        self._fault = ""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.SubprocessTransport)
        stdin, stdout = transport.get_pipe_transport(0), transport.get_pipe_transport(_STDOUT)
        assert isinstance(stdin, asyncio.WriteTransport) and isinstance(stdout, asyncio.ReadTransport)
        self._process, self.stdin, self._stdout = transport, stdin, stdout

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd != _STDOUT:
            self._stderr = (self._stderr + data)[-KEPT_STDERR_BYTES:]
        elif lines := self._splitter.feed(data):
            if None in lines:
                self._fault = TOO_LARGE
            self._stdout.pause_reading()
            self._lines.put_nowait(lines)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == _STDOUT:
            self._lines.put_nowait([None])

    def process_exited(self) -> None:
        self.exited.set()
        # Its last answer may be unread, and a child of its own may hold the pipe open.
        asyncio.get_running_loop().call_later(GRACE_SECONDS, self.pipe_connection_lost, _STDOUT, None)

    async def last_words(self) -> str:
        """Why it is no longer there."""
        await _within_grace(self.exited)
        status = self._process.get_returncode()
        if status is None:
            how = "it closed its output"
        else:
            how = f"it was ended by signal {-status}" if status < 0 else f"it exited with status {status}"
        return (self._fault or how) + self.complaint()

    def complaint(self) -> str:
        said = one_line(mask(self._stderr.decode(errors="replace"), self._launch.secrets), KEPT_STDERR_BYTES)
        cut = "…" if len(said) > SHOWN_STDERR_CHARACTERS else ""
        return f", and said: {cut}{said[-SHOWN_STDERR_CHARACTERS:]}" if said else ""

    def transport(self) -> Transport:
        return self._streams()

    @contextlib.asynccontextmanager
    async def _streams(self) -> AsyncIterator[Streams]:
        to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
        async with to_client, incoming, outgoing, from_client, anyio.create_task_group() as tasks:
            tasks.start_soon(self._read, to_client)
            tasks.start_soon(self._write, from_client)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()

    async def _read(self, to_client: ObjectSendStream[SessionMessage | Exception]) -> None:
        with contextlib.suppress(anyio.BrokenResourceError):
            while True:
                for line in await self._lines.get():
                    if line is None:
                        await to_client.aclose()
                        return self._on_end()
                    message = await asyncio.to_thread(_message, line) if len(line) > OFF_LOOP_BYTES else _message(line)
                    await (to_client.send(message) if message else asyncio.sleep(0))
                self._stdout.resume_reading()
        return None

    async def _write(self, from_client: ObjectReceiveStream[SessionMessage]) -> None:
        async for item in from_client:
            if not self.stdin.is_closing():
                self.stdin.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


def _message(line: bytes) -> SessionMessage | None:
    """None for a banner or a stray print. One with no newline may come just before a message."""
    start = max(0, line.find(b'{"'))
    try:
        value = parse_json(line[0 if line.lstrip().startswith(b"{") else start :].decode(errors="replace"))
    except ValueError:
        return None
    for form in (value, _as_failure(value)):
        with contextlib.suppress(ValueError):
            return SessionMessage(jsonrpc_message_adapter.validate_python(form, by_name=False))
    return None


def _as_failure(value: object) -> object:
    """An answer that is malformed must still end the wait for it."""
    if not isinstance(value, dict) or "method" in value or not {"jsonrpc", "id"} <= value.keys():
        return None
    said = msgspec.json.encode({key: value[key] for key in ("error", "result") if key in value}).decode()
    return {"jsonrpc": "2.0", "id": value["id"], "error": {"code": PARSE_ERROR, "message": said}}


@contextlib.asynccontextmanager
async def spawned(launch: Launch, records: Path, on_end: Callable[[], None]) -> AsyncIterator[Child]:
    """At the end, nothing that it started is left. `records` lets the next host end what a crash left."""
    definition = launch.definition
    try:
        process, child = await asyncio.get_running_loop().subprocess_exec(
            lambda: Child(launch, on_end),
            *definition.command,
            cwd=launch.cwd,
            env={**launch.environment, "PWD": launch.cwd, **definition.env},
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        what = getattr(error, "filename", None) or definition.command[0]
        raise Problem(f"it cannot be started ({what}: {getattr(error, 'strerror', None) or error})") from None
    record = records / str(pid := process.get_pid())
    try:
        await asyncio.to_thread(processes.record, record, pid)
        yield child
    finally:
        try:
            child.stdin.close()
            if not await _within_grace(child.exited):
                await asyncio.to_thread(processes.signal_session, pid, signal.SIGTERM)
                await _within_grace(child.exited)
        finally:
            await asyncio.shield(asyncio.to_thread(_clear_up, pid, record))
            process.close()


def _clear_up(pid: int, record: Path) -> None:
    if processes.has_group(pid):
        processes.signal_session(pid, signal.SIGKILL)
    record.unlink(missing_ok=True)


async def _within_grace(event: asyncio.Event) -> bool:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), GRACE_SECONDS)
    return event.is_set()
