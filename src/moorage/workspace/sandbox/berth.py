"""A session's berth: the process that holds its namespaces and joins their loopback to the machine's.

It is started through the keeper and then detaches, so commands keep their network when the host dies. It exits once
no command or child is left inside, or its folder is deleted. A socket stays in the namespace that it was made in, so
the first process inside does nothing but make sockets and hand them out, and all the work is done out here.

    python -m moorage.workspace.sandbox.berth FOLDER HOST_LOCK [HOLDER...]
"""

import asyncio
import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from moorage.processes import start_time
from moorage.root import Root
from moorage.workspace.sandbox.policy import Ready, read_policy
from moorage.workspace.sandbox.proxy import Proxy, Streams, splice

IDLE_SECONDS = 30
POLL_SECONDS = 0.2
RESCAN_SECONDS = 5
MAX_PUBLISHED_PORTS = 64

_LISTENING = "0A"
_INSIDE = """
import signal, socket
signal.signal(signal.SIGINT, signal.SIG_DFL)  # as process 1 with no handlers, nothing inside can end it
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
line = socket.socket(fileno=0)
line.send(b".")
while asked := line.recv(1):
    with socket.socket(asked[0]) as made:
        socket.send_fds(line, [b"."], [made.fileno()])
"""


class Berth:
    def __init__(self, folder: Path, host_lock: Path, holder: list[str]) -> None:
        self._folder, self._host_lock = folder, host_lock
        self._commands = Root(host_lock.parents[1]).commands
        self._line: socket.socket | None
        self._line, self._pid = _start_holder(holder) if holder else (None, os.getpid())
        self._inward: dict[int, asyncio.Server] = {}  # the machine's ports, offered inside
        self._outward: dict[int, asyncio.Server] = {}  # servers inside, offered to the user's browser
        self._proxy_ports: list[int] = []
        self._scanned: object = None
        self._listening: set[int] = set()
        self._has_six = Path("/proc/net/tcp6").exists()

    async def serve(self, on_ready: Callable[[], None]) -> None:
        await self._follow_ports()  # first, so that no proxy takes the number of an allowed port
        ports = self._proxy_ports = [await self._start_proxy(may_ask=may_ask) for may_ask in (True, False)]
        about = Ready(pid=self._pid, started=start_time(self._pid), port=ports[0], unattendedPort=ports[1])
        ready = self._folder / "ready"
        while True:
            if not ready.exists():
                ready.with_suffix(".new").write_text(json.dumps(about))
                ready.with_suffix(".new").replace(ready)
                on_ready()
            await asyncio.sleep(POLL_SECONDS)
            await self._follow_ports()
            if self._is_idle():
                ready.unlink()  # the host renews the policy before it looks for this, so one of us sees the other
                if self._is_idle():
                    return

    async def _start_proxy(self, *, may_ask: bool) -> int:
        proxy = Proxy(self._folder, self._dial_inside, may_ask=may_ask)
        server = await self._listen(self._socket_inside(), 0, proxy.serve)
        return int(server.sockets[0].getsockname()[1])

    def _is_idle(self) -> bool:
        # With no namespace to look into, the keeper's records say whether a command of this session is running.
        if self._processes() or (not self._line and any(self._commands.glob(f"{self._folder.name}-*"))):
            return False
        unused = time.time() - (self._folder / "policy.json").stat().st_mtime
        try:
            os.kill(int(self._host_lock.read_text()), 0)
        except (OSError, ValueError):
            return bool(self._line) or unused > IDLE_SECONDS
        return unused > IDLE_SECONDS

    async def _follow_ports(self) -> None:
        if self._line is None:
            return
        allowed = set(read_policy(self._folder)["ports"])
        listening = sorted(self._listening_inside() - allowed - {*self._proxy_ports, *self._inward})
        await self._keep(self._inward, allowed, self._socket_inside, partial(asyncio.open_connection, "localhost"))
        await self._keep(self._outward, set(listening[:MAX_PUBLISHED_PORTS]), socket.socket, self._dial_inside)

    async def _keep(
        self,
        servers: dict[int, asyncio.Server],
        wanted: set[int],
        make: Callable[[], socket.socket],
        dial: Callable[[int], Awaitable[Streams]],
    ) -> None:
        async def forward(port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            await splice((reader, writer), dial(port))

        for port in set(servers) - wanted:
            servers.pop(port).close()
        for port in wanted - set(servers):
            with contextlib.suppress(OSError):  # the port is taken on that side
                servers[port] = await self._listen(make(), port, partial(forward, port))

    async def _listen(self, made: socket.socket, port: int, serve: Callable[..., Awaitable[None]]) -> asyncio.Server:
        made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        made.bind(("127.0.0.1", port))
        return await asyncio.start_server(serve, sock=made)

    def _listening_inside(self) -> set[int]:
        """Reading a table of sockets takes milliseconds, so it is read only when the counts or the processes change."""
        net, processes = Path(f"/proc/{self._pid}/net"), self._processes()
        if not processes:
            return set()
        versions = ("", "6") if self._has_six else ("",)
        counts = [re.findall(r"TCP6?: inuse (\d+)", (net / f"sockstat{v}").read_text()) for v in versions]
        if self._scanned != (signs := (processes, counts, time.monotonic() // RESCAN_SECONDS)):
            rows = [row.split() for v in versions for row in (net / f"tcp{v}").read_text().splitlines()[1:]]
            self._listening = {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == _LISTENING}
            self._scanned = signs
        return self._listening

    def _processes(self) -> list[str]:
        """Those inside, besides our own first one."""
        names = os.listdir(f"/proc/{self._pid}/root/proc") if self._line else []  # noqa: PTH208
        return [name for name in names if name.isdigit() and name != "1"]

    def _socket_inside(self, family: int = socket.AF_INET) -> socket.socket:
        if self._line is None:
            return socket.socket(family)
        self._line.send(bytes([family]))
        return socket.socket(fileno=socket.recv_fds(self._line, 1, 1)[1][0])

    async def _dial_inside(self, port: int) -> Streams:
        if port in self._proxy_ports:  # whoever asks means the machine's port of that number
            raise ConnectionRefusedError(port)
        for family, address in [(socket.AF_INET, "127.0.0.1"), *[(socket.AF_INET6, "::1")] * self._has_six]:
            made = self._socket_inside(family)
            made.setblocking(False)
            try:
                await asyncio.get_running_loop().sock_connect(made, (address, port))
                return await asyncio.open_connection(sock=made)
            except OSError:
                made.close()
        raise ConnectionRefusedError(port)


def _start_holder(holder: list[str]) -> tuple[socket.socket, int]:
    """The line to the first process inside, and its pid, which the holder tells before it has made the mounts."""
    ours, theirs = socket.socketpair()
    info, told = os.pipe()
    command = [*holder, "--info-fd", str(told), sys.executable, "-I", "-S", "-c", _INSIDE]
    subprocess.Popen(command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, pass_fds=[told], env={})
    theirs.close()
    os.close(told)
    if not ours.recv(1):
        os._exit(1)  # the holder has said why
    said = os.read(info, 4096)
    os.close(info)
    return ours, json.loads(said)["child-pid"]


def main() -> None:
    waiting, ready = os.pipe()
    if os.fork():
        os.close(ready)
        os._exit(0 if os.read(waiting, 1) else 1)

    def on_ready() -> None:
        with contextlib.suppress(OSError):
            os.write(ready, b".")

    asyncio.run(Berth(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]).serve(on_ready))
    os._exit(0)


if __name__ == "__main__":
    main()
