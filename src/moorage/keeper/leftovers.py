"""Ends the processes that finished commands left running.

A background process (`&`) is found by its process group. A group is tracked only while it has a member, because until
then no other process can take its number. A group may empty between two checks. Its leader has been reaped, so a
process with that pid is an unrelated one.

A process that has left its group, as `setsid` and daemons do, is recognised by the variable that it inherited from its
command. In a sandbox it needs no variable, because the sandbox's first process adopts every orphan.
"""

import contextlib
import math
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from moorage import processes
from moorage.keeper.command import KILL_AFTER_SECONDS
from moorage.root import Root

MAX_KILL_ROUNDS = 50  # a process may fork while it is being killed

_PROC = Path("/proc")
_COMMAND_TAG = re.compile(
    rf"{processes.COMMAND_VARIABLE}=(?<![^\0 ]{processes.COMMAND_VARIABLE}=)([\w-]+)/([\d.]+)/(\w+)".encode()
)


class _Group:
    def __init__(self, command_id: str) -> None:
        self.command_id = command_id
        self.left_at = time.time()  # wall-clock time, as in the host's events
        self.kill_at = math.inf


class Leftovers:
    def __init__(self, root: Root, running: Callable[[], Collection[str]]) -> None:
        """`running` lists the commands whose processes must be spared."""
        self._root, self._running = root, running
        self._groups: dict[int, _Group] = {}
        self._asked: list[_Sweep] = []  # these begin at the next tick, so that they share one look at the processes
        self._sweeps: list[_Sweep] = []

    def __bool__(self) -> bool:
        return bool(self._groups or self._asked or self._sweeps)

    @property
    def wake_at(self) -> float:
        times = [group.kill_at for group in self._groups.values()] + [sweep.kill_at for sweep in self._sweeps]
        return min(times, default=math.inf)

    def add(self, command_id: str, leader: int) -> None:
        self._groups[leader] = _Group(command_id)

    def end(self, prefix: str, since: float) -> None:
        """End what the commands whose ids begin with `prefix` have left running after `since`."""
        for leader, group in self._living().items():
            if group.command_id.startswith(prefix) and group.left_at >= since and group.kill_at == math.inf:
                group.kill_at = time.monotonic() + KILL_AFTER_SECONDS
                processes.signal_session(leader, signal.SIGTERM)
        self._asked.append(_Sweep(prefix, since, self._root))

    def tick(self, now: float) -> None:
        for leader in [leader for leader, group in self._living().items() if group.kill_at <= now]:
            processes.signal_session(leader, signal.SIGKILL)
            del self._groups[leader]
        if due := [sweep for sweep in self._sweeps if sweep.kill_at <= now]:
            self._sweeps = [sweep for sweep in self._sweeps if sweep.kill_at > now]
            self._kill(due, self._running())
        if self._asked:
            self._sweeps += self._send(self._asked, signal.SIGTERM, self._running())
            self._asked = []

    def kill(self) -> None:
        for leader in self._living():
            processes.signal_session(leader, signal.SIGKILL)
        self._kill([*self._asked, *self._sweeps], ())

    def _kill(self, sweeps: list["_Sweep"], running: Collection[str]) -> None:
        for _ in range(MAX_KILL_ROUNDS):
            if not (sweeps and (sweeps := self._send(sweeps, signal.SIGKILL, running))):
                return

    def _send(self, sweeps: list["_Sweep"], number: int, running: Collection[str]) -> list["_Sweep"]:
        """Return the sweeps that found a process to signal."""
        table = _process_table(self._root.tag)
        return [sweep for sweep in sweeps if sweep.send(number, table, running)]

    def _living(self) -> dict[int, _Group]:
        self._groups = {leader: group for leader, group in self._groups.items() if _is_leaderless(leader)}
        return self._groups


class _Process(NamedTuple):
    parent: int
    command: str
    started_at: float  # when its command started or, if it lacks the variable, when it started itself


class _Sweep:
    """Ends the detached processes of commands whose ids begin with `prefix` and that started after `since`."""

    def __init__(self, prefix: str, since: float, root: Root) -> None:
        self._prefix, self._since, self._until = prefix, since, time.time()
        self._holder = root.sandbox_folder(prefix.removesuffix("-")) / "holder"
        self.kill_at = math.inf

    def send(self, number: int, table: dict[int, _Process], running: Collection[str]) -> bool:
        """Send a signal, sparing the `running` commands. Return False if there was nothing to end."""
        holder = processes.recorded(self._holder)
        self.kill_at = time.monotonic() + KILL_AFTER_SECONDS

        def is_target(process: _Process) -> bool:
            if process.command.startswith(self._prefix):
                return process.command not in running and self._since <= process.started_at <= self._until
            # Without the variable it may be the child of a process just killed, and so younger than this sweep.
            is_in_time = self._since <= process.started_at <= (math.inf if number == signal.SIGKILL else self._until)
            return holder is not None and process.parent == holder and is_in_time

        found = {pid for pid, process in table.items() if is_target(process)}
        while found and (children := {pid for pid, process in table.items() if process.parent in found} - found):
            found |= children
        for pid in found - {os.getpid()}:
            with contextlib.suppress(OSError):
                os.kill(pid, number)
        return bool(found)


def has_processes(root: Root, command_id: str) -> bool:
    """Whether any process that descends from this command is running."""
    return any(process.command == command_id for process in _process_table(root.tag).values())


def _process_table(root_tag: str) -> dict[int, _Process]:
    """Return the live processes, by pid."""
    table = {}
    if not (_PROC / "self/stat").exists():
        listed = subprocess.run(["/bin/ps", "-xEww", "-o", "pid=,ppid=,command="], capture_output=True).stdout
        for pid, parent, rest in re.findall(rb"(?m)^ *(\d+) +(\d+) (.*)", listed):
            table[int(pid)] = _identify(int(parent), rest, 0, root_tag)
        return table
    booted, ticks = time.time() - float((_PROC / "uptime").read_text().split()[0]), os.sysconf("SC_CLK_TCK")
    for pid in processes.all_pids():
        fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        if fields and fields[0] != b"Z":
            started = booted + int(fields[19]) / ticks
            table[pid] = _identify(int(fields[1]), _read(f"/proc/{pid}/environ"), started, root_tag)
    return table


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (this is faster)
            return file.read()
    except OSError:
        return b""


def _identify(parent: int, environment: bytes, started: float, root_tag: str) -> _Process:
    with contextlib.suppress(ValueError):
        if (found := _COMMAND_TAG.search(environment)) and found[3].decode() == root_tag:
            return _Process(parent, found[1].decode(), float(found[2]))
    return _Process(parent, "", started)


def _is_leaderless(group: int) -> bool:
    """Whether the group still has a member, though no process has its number."""
    try:
        os.kill(group, 0)
    except ProcessLookupError:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, 0)
            return True
    except OSError:
        pass
    return False
