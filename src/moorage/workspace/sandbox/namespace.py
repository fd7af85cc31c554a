"""A session's namespaces, as its sandbox process sees them from outside.

A socket stays in the namespace that it was made in, so the first process inside only makes sockets and hands them out.
With no `holder`, as on macOS, there are no namespaces and the processes cannot be inspected.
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

from moorage.processes import COMMAND_VARIABLE
from moorage.workspace.files import closing

RESCAN_SECONDS = 5

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_LISTENING = "0A"
_INSIDE = """
import signal, socket
signal.signal(signal.SIGINT, signal.SIG_DFL)  # as process 1 with no handlers, nothing inside can end it
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
line = socket.socket(fileno=0)
line.send(b".")
while asked := line.recv(1):
    with socket.socket(asked[0]) as sock:
        socket.send_fds(line, [b"."], [sock.fileno()])
"""


class Namespace:
    def __init__(self, holder: list[str]) -> None:
        self._control: socket.socket | None
        self._control, self.pid = start_holder(holder) if holder else (None, os.getpid())
        self.exists = bool(holder)
        self._proc = Path(f"/proc/{self.pid}/root/proc")
        self._versions = ("", "6") if Path("/proc/net/tcp6").exists() else ("",)
        self._scanned: object = None
        self._listening: set[int] = set()

    def processes(self) -> list[str]:
        """Return the pids of the processes inside, as numbered there, except for our own first process."""
        names = os.listdir(self._proc) if self.exists else []  # noqa: PTH208
        return [name for name in names if name.isdigit() and name != "1"]

    def end(self) -> None:
        """End the namespaces, and return once every process inside is gone."""
        if self._control:
            self._control.shutdown(socket.SHUT_WR)
            self._control.recv(1)
            with contextlib.suppress(OSError):
                while self.processes():
                    time.sleep(0.01)

    def new_socket(self, family: int = socket.AF_INET) -> socket.socket:
        if self._control is None:
            return socket.socket(family)
        self._control.send(bytes([family]))
        return socket.socket(fileno=socket.recv_fds(self._control, 1, 1)[1][0])

    async def dial(self, port: int) -> Streams:
        for family, address in [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")][: len(self._versions)]:
            sock = self.new_socket(family)
            sock.settimeout(0)
            try:
                await asyncio.get_running_loop().sock_connect(sock, (address, port))
                return await asyncio.open_connection(sock=sock)
            except OSError:
                sock.close()
        raise ConnectionRefusedError(port)

    def listening(self) -> set[int]:
        """Return the listening ports. The socket table is slow to read, so it is read only after a change."""
        if not (processes := self.processes()):
            return set()
        net = Path(f"/proc/{self.pid}/net")
        counts = [re.findall(r"TCP6?: inuse (\d+)", (net / f"sockstat{v}").read_text()) for v in self._versions]
        if self._scanned != (state := (processes, counts, time.monotonic() // RESCAN_SECONDS)):
            self._listening = {_port(row[1]) for row in self._sockets() if row[3] == _LISTENING}
            self._scanned = state
        return self._listening

    def owner(self, client: asyncio.StreamWriter) -> tuple[str, str]:
        """Return the key of the command and the name of the program that made this connection, or "" if unknown."""
        if not self.exists:
            return "", ""
        ends = tuple(client.get_extra_info(name, ("", 0))[1] for name in ("peername", "sockname"))
        links = {f"socket:[{row[9]}]" for row in self._sockets() if (_port(row[1]), _port(row[2])) == ends}
        for process in (self._proc / name for name in self.processes()):
            with contextlib.suppress(OSError):
                if not links.isdisjoint(_descriptors(process)):
                    return _command_of(process), (process / "comm").read_text(errors="replace").strip()
        return "", ""

    def enforce(self, max_processes: int, max_bytes: int) -> tuple[str, str] | None:
        """Over a limit, kill the command with most processes, or the largest process. Return its key and a report."""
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


def start_holder(holder: list[str]) -> tuple[socket.socket, int]:
    """Create the namespaces. Return a socket to their first process, and its pid once the mounts are in place."""
    ours, theirs = socket.socketpair()
    info, info_writer = os.pipe()
    command = [*holder, "--info-fd", str(info_writer), sys.executable, "-I", "-S", "-c", _INSIDE]
    subprocess.Popen(command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, pass_fds=[info_writer], env={})
    theirs.close()
    os.close(info_writer)
    if not ours.recv(1):
        os._exit(1)  # the holder has printed the reason
    report = os.read(info, 4096)
    os.close(info)
    return ours, json.loads(report)["child-pid"]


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
