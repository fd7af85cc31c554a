"""A session's namespaces, as its sandbox process sees them from outside.

Their first process is a `cat` that reads from the sandbox process, so they end when that closes the socket or dies.
Commands decide how much there is to read in /proc, so that is read in threads. With no holder, as on macOS, there are
no namespaces and the processes cannot be inspected.
"""

import asyncio
import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from moorage.processes import COMMAND_VARIABLE
from moorage.workspace.files import closing
from moorage.workspace.sandbox.listeners import Streams
from moorage.workspace.sandbox.socket_source import SocketSource

RESCAN_SECONDS = 5
START_SECONDS = 60
END_SECONDS = 5
MAX_ERROR_BYTES = 4096

_LISTENING = "0A"
# As process 1 with no handlers, nothing inside can end it. It ignores SIGCHLD, so the kernel reaps the orphans.
_CAT = ("/usr/bin/env", "--ignore-signal=CHLD", "cat")
_LIKE_CAT = """
import os, signal
signal.signal(signal.SIGINT, signal.SIG_DFL)
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
while data := os.read(0, 1):
    os.write(1, data)
"""
FIRST_PROCESSES = (
    _CAT,
    (sys.executable, "-I", "-S", "-c", _LIKE_CAT),
)  # the second is for an `env` with no such option


class Holder(NamedTuple):
    """The `command` that creates a session's namespaces, and the one that joins their network. Both may be empty."""

    command: list[str]
    join_network: list[str]


class Namespace:
    def __init__(self, holder: Holder, sockets: SocketSource) -> None:
        self.exists = bool(holder.command)
        self.pid = os.getpid()
        self._holder, self._source = holder, sockets
        self._line: socket.socket | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._proc = Path()
        self._versions = ("", "6") if Path("/proc/net/tcp6").exists() else ("",)
        self._scanned: object = None
        self._listening: set[int] = set()
        self._making, self._finding = asyncio.Lock(), asyncio.Lock()  # so that each takes one thread at most

    async def start(self) -> None:
        """Create the namespaces, and return once their mounts are in place."""
        if not self.exists:
            return
        for first in FIRST_PROCESSES:
            if not (error := await self._start_holder(first)):
                self._proc = Path(f"/proc/{self.pid}/root/proc")
                return
            await self.end()
        raise OSError(error)

    async def _start_holder(self, first: tuple[str, ...]) -> str:
        self._line, theirs = socket.socketpair()
        self._line.send(b".")
        self._line.settimeout(0)
        info, info_writer = os.pipe()
        with closing(info):
            with theirs, closing(info_writer):
                command, line = [*self._holder.command, "--info-fd", str(info_writer), *first], theirs.fileno()
                self._process = subprocess.Popen(  # noqa: ASYNC220 (it would die with a thread that started it)
                    command, stdin=line, stdout=line, stderr=line, pass_fds=[info_writer], env={}
                )
            said = b""
            with contextlib.suppress(OSError):
                async with asyncio.timeout(START_SECONDS):
                    while more := await asyncio.get_running_loop().sock_recv(self._line, MAX_ERROR_BYTES):
                        if (said := (said + more)[-MAX_ERROR_BYTES:]).endswith(b".") and said[-2:-1] in (b"", b"\n"):
                            self.pid = json.loads(os.read(info, 4096))["child-pid"]
                            return ""
            return said.decode(errors="replace").strip().rpartition("\n")[2] or "its first process did not start"

    def is_whole(self) -> bool:
        """Whether the namespaces are still there. If they are not, `pid` may be another program's."""
        return self._process is None or self._process.poll() is None

    def processes(self) -> list[str]:
        """Return the pids of the processes inside, as numbered there, except for our own first process."""
        names = os.listdir(self._proc) if self.exists else []  # noqa: PTH208
        return [name for name in names if name.isdigit() and name != "1"]

    async def end(self) -> None:
        """End the namespaces, and return once every process inside is gone."""
        if self._line:
            self._line.close()
        deadline = time.monotonic() + END_SECONDS
        while self._process and self._process.poll() is None and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    async def new_sockets(self, count: int, family: int = socket.AF_INET) -> list[socket.socket]:
        if not (self.exists and count):
            return [socket.socket(family) for _ in range(count)]
        async with self._making:
            made = await asyncio.to_thread(self._source.make, self.pid, self._holder.join_network, family, count)
        if not self.is_whole():
            raise OSError("the session's namespaces have ended")
        return made

    async def dial(self, port: int) -> Streams:
        for family, address in [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")][: len(self._versions)]:
            [sock] = await self.new_sockets(1, family)
            sock.settimeout(0)
            try:
                await asyncio.get_running_loop().sock_connect(sock, (address, port))
                return await asyncio.open_connection(sock=sock)
            except OSError:
                sock.close()
        raise ConnectionRefusedError(port)

    async def listening(self, own: set[int]) -> set[int]:
        """Return the listening ports, besides our `own`.

        The socket table is slow to read, so it is read only after a change.
        """
        if not (processes := self.processes()):
            return set()
        statistics = b"".join(_read(Path(f"/proc/{self.pid}/net/sockstat{version}")) for version in self._versions)
        counts = list(map(int, re.findall(rb"TCP6?: inuse (\d+)", statistics)))
        if sum(counts) == len(own):
            self._scanned = None
            return set()
        if self._scanned != (state := (processes, counts, own, time.monotonic() // RESCAN_SECONDS)):
            self._listening = await asyncio.to_thread(self._scan_ports)
            self._scanned = state
        return self._listening - own

    async def owner(self, client: asyncio.StreamWriter) -> tuple[str, str]:
        """Return the key of the command and the name of the program that made this connection, or "" if unknown."""
        if not self.exists:
            return "", ""
        ends = tuple(client.get_extra_info(name, ("", 0))[1] for name in ("peername", "sockname"))
        async with self._finding:
            return await asyncio.to_thread(self._find_owner, ends)

    async def enforce(self, max_processes: int, max_bytes: int) -> tuple[str, str] | None:
        """Over a limit, kill the command with most processes, or the largest process. Return its key and a report."""
        return await asyncio.to_thread(self._enforce, max_processes, max_bytes) if self.exists else None

    def kill_processes(self) -> bool:
        """Kill every process inside, and return whether there was one. It blocks until they are gone."""
        deadline = time.monotonic() + END_SECONDS
        had_processes = False
        while (names := self.processes()) and time.monotonic() < deadline:
            had_processes = True
            for name in names:
                _kill(self._proc / name)
            time.sleep(0.005)
        return had_processes

    def _scan_ports(self) -> set[int]:
        return {_port(row[1]) for row in self._sockets() if row[3] == _LISTENING}

    def _find_owner(self, ends: tuple[int, ...]) -> tuple[str, str]:
        links = {f"socket:[{row[9]}]" for row in self._sockets() if (_port(row[1]), _port(row[2])) == ends}
        for process in (self._proc / name for name in self.processes()):
            with contextlib.suppress(OSError):
                if not links.isdisjoint(_descriptors(process)):
                    return _command_of(process), (process / "comm").read_text(errors="replace").strip()
        return "", ""

    def _enforce(self, max_processes: int, max_bytes: int) -> tuple[str, str] | None:
        processes = [self._proc / name for name in self.processes()]
        if len(processes) > max_processes:
            commands: dict[str, list[Path]] = {}
            for process in processes:
                commands.setdefault(_command_of(process), []).append(process)
            command = max(commands, key=lambda key: len(commands[key]))
            for process in commands[command]:
                _kill(process)
            return command, f"ended a command, because the session had more than {max_processes:,} processes"
        sizes = {process: _private_bytes(process) for process in processes}
        if sum(sizes.values()) <= max_bytes:
            return None
        sizes = {process: _proportional_bytes(process) or size for process, size in sizes.items()}
        if sum(sizes.values()) <= max_bytes:  # forked workers share most of their pages
            return None
        largest = max(sizes, key=sizes.__getitem__)
        command = _command_of(largest)
        _kill(largest)
        return command, f"ended a process, because the session used more than {max_bytes >> 20:,} MiB of memory"

    def _sockets(self) -> list[list[str]]:
        tables = (Path(f"/proc/{self.pid}/net/tcp{version}").read_text() for version in self._versions)
        return [row.split() for table in tables for row in table.splitlines()[1:]]


def _port(address: str) -> int:
    return int(address.rpartition(":")[2], 16)


def _descriptors(process: Path) -> Iterator[str]:
    for entry in (process / "fd").iterdir():
        with contextlib.suppress(OSError):
            yield str(entry.readlink())


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _command_of(process: Path) -> str:
    found = re.search(rf"(?:^|\0){COMMAND_VARIABLE}=([\w-]+)".encode(), _read(process / "environ"))
    return found[1].decode() if found else ""


def _private_bytes(process: Path) -> int:
    pages = _read(process / "statm").split()
    return (int(pages[1]) - int(pages[2])) * os.sysconf("SC_PAGE_SIZE") if pages else 0


def _proportional_bytes(process: Path) -> int:
    found = re.search(rb"Pss_Anon:\s*(\d+)", _read(process / "smaps_rollup"))
    return int(found[1]) << 10 if found else 0


def _kill(process: Path) -> None:
    """Kill a process through its /proc folder, because its pid means nothing outside the namespace."""
    with contextlib.suppress(OSError), closing(os.open(process, os.O_RDONLY | os.O_DIRECTORY)) as handle:
        signal.pidfd_send_signal(handle, signal.SIGKILL)
