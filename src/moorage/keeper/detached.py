"""Ends processes that have left their command's process group, as `setsid` and daemons do.

The keeper recognises such a process by the variable that it inherited from its command. In a sandbox it needs no
variable, because the sandbox's first process adopts every orphan.
"""

import contextlib
import math
import os
import re
import signal
import subprocess
import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from moorage import processes
from moorage.keeper.command import KILL_AFTER_SECONDS
from moorage.root import Root

MAX_KILL_ROUNDS = 50  # a process may fork while it is being killed

_PROC = Path("/proc")
_COMMAND_TAG = re.compile(rf"(?:^|[\0 ]){processes.COMMAND_VARIABLE}=([\w-]+)/([\d.]+)/(\w+)".encode())


class _Process(NamedTuple):
    parent: int
    command: str
    started_at: float  # when its command started or, if it lacks the variable, when it started itself


class Sweep:
    """Ends the detached processes of commands whose ids begin with `prefix` and that started after `since`."""

    def __init__(self, prefix: str, since: float, root: Root) -> None:
        self._prefix, self._since, self._until = prefix, since, time.time()
        self._holder, self._root_tag = root.sandbox_folder(prefix.removesuffix("-")) / "holder", root.tag
        self.kill_at = math.inf

    def begin(self, running: Collection[str]) -> bool:
        """Send SIGTERM, sparing the `running` commands. Return False if there was nothing to end."""
        self.kill_at = time.monotonic() + KILL_AFTER_SECONDS
        return self._signal(signal.SIGTERM, running)

    def kill(self, running: Collection[str]) -> None:
        for _ in range(MAX_KILL_ROUNDS):
            if not self._signal(signal.SIGKILL, running):
                return

    def _signal(self, number: int, running: Collection[str]) -> bool:
        table, holder = _process_table(self._root_tag), processes.recorded(self._holder)

        def is_target(process: _Process) -> bool:
            if process.command.startswith(self._prefix):
                return process.command not in running and self._since <= process.started_at <= self._until
            # Without the variable it may be the child of a process just killed, and so younger than this sweep.
            is_in_time = self._since <= process.started_at <= (math.inf if number == signal.SIGKILL else self._until)
            return holder is not None and process.parent == holder and is_in_time

        found = {pid for pid, process in table.items() if is_target(process)}
        while children := {pid for pid, process in table.items() if process.parent in found} - found:
            found |= children
        for pid in found - {os.getpid()}:
            with contextlib.suppress(OSError):
                os.kill(pid, number)
        return bool(found)


def _process_table(root_tag: str) -> dict[int, _Process]:
    """Return the live processes, by pid."""
    table = {}
    if not (_PROC / "self/stat").exists():
        listed = subprocess.run(["/bin/ps", "-xEww", "-o", "pid=,ppid=,command="], capture_output=True).stdout
        for pid, parent, rest in re.findall(rb"(?m)^ *(\d+) +(\d+) (.*)", listed):
            table[int(pid)] = _identify(int(parent), rest, 0, root_tag)
        return table
    booted, ticks = time.time() - float((_PROC / "uptime").read_text().split()[0]), os.sysconf("SC_CLK_TCK")
    for entry in _PROC.glob("[0-9]*"):
        with contextlib.suppress(OSError):
            fields, environment = (entry / "stat").read_bytes().rpartition(b")")[2].split(), b""
            with contextlib.suppress(OSError):
                environment = (entry / "environ").read_bytes()
            if fields[0] != b"Z":
                started = booted + int(fields[19]) / ticks
                table[int(entry.name)] = _identify(int(fields[1]), environment, started, root_tag)
    return table


def _identify(parent: int, environment: bytes, started: float, root_tag: str) -> _Process:
    with contextlib.suppress(ValueError):
        if (found := _COMMAND_TAG.search(environment)) and found[3].decode() == root_tag:
            return _Process(parent, found[1].decode(), float(found[2]))
    return _Process(parent, "", started)
