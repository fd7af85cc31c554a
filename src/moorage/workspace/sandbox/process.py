"""A sandbox process, which holds the sandboxes of many sessions and is their commands' only way out.

The keeper starts it and it then detaches, so commands keep their network when the host dies. If it dies itself, the
kernel ends every process in its sandboxes. It exits once it has no sandbox left.

    python -m moorage.workspace.sandbox.process SOCKET

Each sandbox has its own state and its own socket (`session_sandbox.py`). They share only the event loop, so whatever a
command can make slow runs in a thread, and the descriptors, of which each has a reserve.

The protocol on this socket is that of a sandbox's, with one request. An old sandbox process may meet a new host, so
messages and fields are only ever added.

    host to process: open, which gets a reply
    process to host: hello, reply
"""

import asyncio
import contextlib
import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from moorage.processes import raise_descriptor_limit
from moorage.workspace.sandbox.descriptors import Descriptors
from moorage.workspace.sandbox.host_channel import Json
from moorage.workspace.sandbox.listeners import listen_at
from moorage.workspace.sandbox.namespace import Holder, Namespace
from moorage.workspace.sandbox.policy import FULL, MAX_MESSAGE_BYTES
from moorage.workspace.sandbox.ports import MachinePorts
from moorage.workspace.sandbox.session_sandbox import IDLE_SECONDS, SessionSandbox
from moorage.workspace.sandbox.socket_source import SocketSource

MAX_SANDBOXES = 256
WANTED_DESCRIPTORS = 65_536
RESERVED_DESCRIPTORS = 48  # for each sandbox, besides one for each port that it mirrors
POLL_SECONDS = 0.2
POLL_SECONDS_PER_SANDBOX = 0.004  # with many sandboxes in use, each is looked at less often


class SandboxProcess:
    def __init__(self, control: Path, descriptors: int) -> None:
        self._control = control
        self._descriptors = Descriptors(descriptors)
        self._sockets, self._machine_ports = SocketSource(), MachinePorts()
        self._sandboxes: dict[SessionSandbox, asyncio.Task[None]] = {}
        self._opening: dict[Path, asyncio.Task[str]] = {}
        self._hosts = 0
        self._has_had_host = False
        self._used_at = time.monotonic()
        self._poll_seconds = POLL_SECONDS

    async def serve(self, on_ready: Callable[[], None]) -> None:
        listener = listen_at(self._control)
        server = await asyncio.start_unix_server(self._serve_host, sock=listener, limit=MAX_MESSAGE_BYTES)
        on_ready()
        while self._is_needed():
            in_use = sum(sandbox.was_in_use for sandbox in self._sandboxes)
            self._poll_seconds = max(POLL_SECONDS, in_use * POLL_SECONDS_PER_SANDBOX)
            await asyncio.sleep(POLL_SECONDS)
        self._control.unlink(missing_ok=True)
        server.close()
        self._sockets.close()

    def _is_needed(self) -> bool:
        is_awaited = (self._hosts or not self._has_had_host) and time.monotonic() - self._used_at < IDLE_SECONDS
        return bool(self._sandboxes or self._opening or (is_awaited and self._control.exists()))

    async def _serve_host(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def send(message: Json) -> None:
            if not writer.is_closing():
                writer.write(json.dumps(message).encode() + b"\n")

        def handle(request: Json) -> None:
            reply = {"type": "reply", "id": request["id"]}
            self._open_once(request).add_done_callback(lambda done: send(reply | {"problem": done.result()}))

        send({"type": "hello", "pid": os.getpid(), "port": 0})
        self._hosts += 1
        self._has_had_host = True
        try:
            with contextlib.suppress(OSError, ValueError):
                while line := await reader.readline():
                    if (request := json.loads(line))["type"] == "open":
                        handle(request)
        finally:
            self._hosts -= 1
            writer.close()

    def _open_once(self, request: Json) -> asyncio.Task[str]:
        """A new host may repeat the request of one that has just died."""
        self._used_at = time.monotonic()
        if (folder := Path(request["folder"])) not in self._opening:
            self._opening[folder] = asyncio.create_task(self._open(folder, request))
            self._opening[folder].add_done_callback(lambda _: self._opening.pop(folder))
        return self._opening[folder]

    async def _open(self, folder: Path, request: Json) -> str:
        """Start a session's sandbox unless it has one. Return what went wrong, or "" once it is ready."""
        for sandbox, serving in list(self._sandboxes.items()):
            if sandbox.folder == folder:
                if not sandbox.is_ending:
                    return ""
                await asyncio.wait([serving])
        if len(self._sandboxes) >= MAX_SANDBOXES:
            return FULL
        if (share := self._descriptors.reserve(RESERVED_DESCRIPTORS + len(self._machine_ports.recent()))) is None:
            return FULL
        namespace = Namespace(Holder(request["holder"], request["joinNetwork"]), self._sockets)
        sandbox = SessionSandbox(folder, Path(request["socket"]), namespace, self._machine_ports, share)
        started: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._sandboxes[sandbox] = asyncio.create_task(sandbox.serve(started.set_result, lambda: self._poll_seconds))
        self._sandboxes[sandbox].add_done_callback(lambda _: self._sandboxes.pop(sandbox))
        return await started


def main() -> None:
    """Fork the sandbox process into the background, and exit once it is ready."""
    waiting, ready = os.pipe()
    if os.fork():
        os.close(ready)
        os._exit(0 if os.read(waiting, 1) else 1)

    def on_ready() -> None:
        with contextlib.suppress(OSError):
            os.write(ready, b".")

    async def serve() -> None:
        # No sandbox may wait for a thread that another holds. A sandbox's descriptors bound how many it can use.
        descriptors = raise_descriptor_limit(WANTED_DESCRIPTORS)
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(descriptors))
        await SandboxProcess(Path(sys.argv[1]), descriptors).serve(on_ready)
        os._exit(0)  # no connection or thread is waited for

    asyncio.run(serve())


if __name__ == "__main__":
    main()
