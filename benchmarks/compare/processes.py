"""What /proc says of an agent. In a worker's PID namespace, every process but the first and the worker is its."""

import contextlib
import os
import re
import signal
import time
from pathlib import Path

PROC = Path("/proc")
_ESTABLISHED = "01"


def of_agent() -> list[int]:
    if os.getppid() != 1 or os.getpid() != 2:
        raise RuntimeError("This process is not a worker in a PID namespace of its own.")
    return [int(entry.name) for entry in PROC.iterdir() if entry.name.isdigit() and int(entry.name) > os.getpid()]


def megabytes() -> float:
    """The sum of the proportional set sizes, in which a page that several processes share counts once."""
    kilobytes = 0
    for pid in of_agent():
        with contextlib.suppress(OSError):  # it has exited
            kilobytes += sum(map(int, re.findall(r"(?m)^Pss: +(\d+)", (PROC / f"{pid}/smaps_rollup").read_text())))
    return kilobytes / 1024


def connected_to(port: int) -> set[int]:
    """The processes that have a TCP connection open to this port."""
    rows = [line.split() for line in (PROC / "net/tcp").read_text().splitlines()[1:]]
    sockets = {f"socket:[{row[9]}]" for row in rows if row[2].endswith(f":{port:04X}") and row[3] == _ESTABLISHED}
    found = set()
    for pid in of_agent():
        for descriptor in PROC.glob(f"{pid}/fd/*"):
            with contextlib.suppress(OSError):
                if str(descriptor.readlink()) in sockets:
                    found.add(pid)
    return found


def kill(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def end_all() -> None:
    """Ends the agent's processes, so that none of them runs during another agent's turn."""
    while living := [pid for pid in of_agent() if _is_alive(pid)]:
        for pid in living:
            kill(pid)
        time.sleep(0.01)


def _is_alive(pid: int) -> bool:
    try:
        return (PROC / f"{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
