"""A session's sandbox process, which holds its namespaces and is its commands' only way out of the sandbox.

The keeper starts it and it then detaches, so commands keep their network when the host dies. It exits once no process
is left inside, or its folder is deleted.

    python -m moorage.workspace.sandbox.process FOLDER SOCKET [HOLDER...]

The protocol on its socket is one JSON object per line, with a `type`. An old sandbox process may meet a new host, so
messages and fields are only ever added.

    host to sandbox: policy, answer, and enter and leave, which surround each command and get a reply
    sandbox to host: hello, reply, ask, withdrawn, blocked
"""

import asyncio
import contextlib
import json
import os
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path

from moorage import processes
from moorage.root import Root
from moorage.workspace.sandbox.broker import GitBroker
from moorage.workspace.sandbox.host_channel import HostChannel, Json
from moorage.workspace.sandbox.logins import Logins
from moorage.workspace.sandbox.namespace import Namespace
from moorage.workspace.sandbox.placeholders import Placeholders
from moorage.workspace.sandbox.policy import MAX_MESSAGE_BYTES
from moorage.workspace.sandbox.ports import Ports
from moorage.workspace.sandbox.proxy import SandboxProxy

IDLE_SECONDS = 30
POLL_SECONDS = 0.2
START_SECONDS = 10  # a command that has entered has a process inside within this time


class SandboxProcess:
    def __init__(self, folder: Path, control: Path, holder: list[str]) -> None:
        self._folder, self._control = folder, control
        self._commands = Root(folder.parents[2]).commands
        self._namespace = Namespace(holder)
        self._channel = HostChannel()
        self._logins = Logins(folder, self._channel)
        self._proxy = SandboxProxy(
            self._channel, self._namespace, self._logins, lambda port: self._ports.dial_inside(port)
        )
        self._ports: Ports = Ports(self._namespace, self._proxy.serve_mirror)
        self._broker = GitBroker(folder, self._channel, self._logins)
        self._placeholders = Placeholders()
        self._starting: dict[str, float] = {}
        self._used_at = time.monotonic()
        self._has_had_host = False
        self._port = 0

    async def serve(self, on_ready: Callable[[], None]) -> None:
        await self._ports.follow(())  # first, so that the proxy does not take the number of a port of the machine
        self._port = await self._ports.listen_inside(self._proxy.serve)
        self._broker.serve(_listen(self._folder / "tools" / "broker"))
        await asyncio.start_unix_server(self._serve_host, sock=_listen(self._control), limit=MAX_MESSAGE_BYTES)
        if self._namespace.exists:
            processes.record(self._folder / "holder", self._namespace.pid)
        on_ready()
        try:
            while self._folder.exists() and await self._tick():  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)
        finally:
            self._control.unlink(missing_ok=True)
            self._namespace.end()
            self._placeholders.release()

    async def _tick(self) -> bool:
        """Update the ports and enforce the limits. Return False once the sandbox is no longer needed."""
        self._channel.tick()
        if not self._is_in_use():
            self._placeholders.release()
            await self._ports.follow(self._channel.policy["ports"])
            is_awaited = self._channel.host or not self._namespace.exists or not self._has_had_host
            return self._is_in_use() or bool(is_awaited and time.monotonic() - self._used_at < IDLE_SECONDS)
        policy = self._channel.policy
        await self._ports.follow(policy["ports"])
        if ended := self._namespace.enforce(policy["maxProcesses"], policy["maxBytes"]):
            self._channel.report(*ended)
        return True

    def _is_in_use(self) -> bool:
        now = time.monotonic()
        self._starting = {key: since for key, since in self._starting.items() if now - since < START_SECONDS}
        if self._namespace.exists:
            return bool(self._starting or self._namespace.processes())
        # With no namespace to look into, the keeper's records say whether a command of this session is running.
        return bool(self._starting) or any(self._commands.glob(f"{self._folder.name}-*"))

    async def _serve_host(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(json.dumps({"type": "hello", "pid": self._namespace.pid, "port": self._port}).encode() + b"\n")
        self._channel.attach(writer)
        self._has_had_host = True
        try:
            with contextlib.suppress(OSError, ValueError):
                while line := await reader.readline():
                    await self._handle(json.loads(line))
        finally:
            writer.close()
            if self._channel.host is writer:
                self._channel.host = None

    async def _handle(self, message: Json) -> None:
        self._used_at = time.monotonic()
        match message["type"]:
            case "policy":
                self._channel.policy = message["policy"]
            case "answer":
                self._channel.answer(message["id"], allow=message["allow"])
            case "enter":
                self._channel.send({"type": "reply", "id": message["id"], "problem": await self._enter(message)})
            case "leave":
                self._starting.pop(message["key"], None)
                self._channel.leave(message["key"])
                if not self._is_in_use():
                    self._placeholders.release()
                self._channel.send({"type": "reply", "id": message["id"], "problem": ""})
            case _:
                pass

    async def _enter(self, message: Json) -> str:
        self._starting[message["key"]] = time.monotonic()
        self._channel.enter(message["key"], message["command"])
        await self._ports.follow(self._channel.policy["ports"])
        try:
            if "git" in message["command"]:
                await self._logins.prepare()
            self._placeholders.hold(message["gitFolders"])
        except OSError as error:
            return str(error)
        return ""


def _listen(path: Path) -> socket.socket:
    """Bind by a relative name, which fits a socket's length limit and keeps the path out of /proc/net/unix."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with contextlib.chdir(path.parent):
        listener.bind(path.name)
    listener.listen()
    listener.settimeout(0)
    return listener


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
        await SandboxProcess(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]).serve(on_ready)
        os._exit(0)  # no connection is waited for

    asyncio.run(serve())


if __name__ == "__main__":
    main()
