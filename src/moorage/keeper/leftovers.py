"""Tracks the background processes (`&`) that finished commands left running.

A process group is tracked only while it has a member, because until then no other process can take its number. A group
may empty between two checks. Its leader has been reaped, so a process with that pid is an unrelated one.
"""

import math
import os
import signal
import time

from moorage import processes
from moorage.keeper.command import KILL_AFTER_SECONDS


class _Group:
    def __init__(self, command_id: str) -> None:
        self.command_id = command_id
        self.left_at = time.time()  # wall-clock time, as in the host's events
        self.kill_at = math.inf


class Leftovers:
    def __init__(self) -> None:
        self._groups: dict[int, _Group] = {}

    def __bool__(self) -> bool:
        return bool(self._groups)

    @property
    def wake_at(self) -> float:
        return min((group.kill_at for group in self._groups.values()), default=math.inf)

    def add(self, command_id: str, leader: int) -> None:
        self._groups[leader] = _Group(command_id)

    def end(self, prefix: str, since: float) -> None:
        """End the groups of commands whose ids begin with `prefix` and that finished after `since`."""
        for leader, group in self._living().items():
            if group.command_id.startswith(prefix) and group.left_at >= since and group.kill_at == math.inf:
                group.kill_at = time.monotonic() + KILL_AFTER_SECONDS
                processes.signal_session(leader, signal.SIGTERM)

    def tick(self, now: float) -> None:
        for leader in [leader for leader, group in self._living().items() if group.kill_at <= now]:
            processes.signal_session(leader, signal.SIGKILL)
            del self._groups[leader]

    def kill(self) -> None:
        for leader in self._living():
            processes.signal_session(leader, signal.SIGKILL)

    def _living(self) -> dict[int, _Group]:
        self._groups = {leader: group for leader, group in self._groups.items() if _is_leaderless(leader)}
        return self._groups


def _is_leaderless(group: int) -> bool:
    try:
        os.kill(group, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError) and processes.has_group(group)
    return False
