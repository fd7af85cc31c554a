"""Identifies a process that we started even after its pid is reused, and ends it together with its children."""

import contextlib
import os
import resource
import signal
import subprocess
from functools import cache
from pathlib import Path

COMMAND_VARIABLE = "MOORAGE_COMMAND"  # the command that a process descends from, as KEY/START/ROOT

_PROC = Path("/proc")


@cache
def _boot_id() -> str | None:
    try:
        return (_PROC / "sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None


def _stat_fields(pid: int) -> list[bytes]:
    return (_PROC / str(pid) / "stat").read_bytes().rpartition(b")")[2].split()


def start_time(pid: int) -> str | None:
    """Return the process's start time, in a form that no other process with this pid has, or None if it is gone."""
    if boot := _boot_id():
        try:
            fields = _stat_fields(pid)
        except OSError:
            return None
        return f"{boot}/{int(fields[19])}"
    listed = subprocess.run(["/bin/ps", "-o", "lstart=", "-p", str(pid)], capture_output=True, env={"TZ": "UTC"})
    return listed.stdout.decode().strip() or None


def all_pids() -> list[int]:
    """List the machine's processes, or none where there is no /proc."""
    with contextlib.suppress(OSError):
        return [int(name) for name in os.listdir(_PROC) if name.isdigit()]  # noqa: PTH208
    return []


def signal_session(leader: int, number: int) -> None:
    """Signal the leader's group and, on Linux, the other groups of its session (`timeout` makes one)."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)
    signal_other_groups(leader, number)


def signal_other_groups(leader: int, number: int) -> None:
    """On Linux, signal every process of the leader's session that is outside the leader's group."""
    for pid in all_pids():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) == leader and os.getpgid(pid) != leader:
                os.kill(pid, number)


def session_lives(leader: int) -> bool:
    """Whether a process that `signal_session` would reach is still running."""
    if not (pids := all_pids()):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, 0)
            return True
    for pid in pids:
        with contextlib.suppress(OSError):
            if os.getsid(pid) == leader and _stat_fields(pid)[0] != b"Z":
                return True
    return False


def raise_descriptor_limit(wanted: int) -> int:
    """Raise this process's limit on open files toward `wanted`, as far as the system allows. Return the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return wanted
    wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    while wanted > soft:
        with contextlib.suppress(ValueError, OSError):  # macOS has a ceiling that it does not report
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
        wanted //= 2
    return soft


def record(path: Path, pid: int) -> None:
    with contextlib.suppress(OSError):
        path.write_text(f"{pid} {start_time(pid)}")


def recorded(path: Path) -> int | None:
    """Return the pid that a record names, if that process is still running."""
    with contextlib.suppress(OSError):
        pid, _, started = path.read_text(errors="replace").partition(" ")
        return int(pid) if pid.isdigit() and start_time(int(pid)) == started else None
    return None


def end_leftovers(records: Path) -> None:
    """Kill the recorded commands of a keeper that died."""
    for path in records.iterdir():
        if pid := recorded(path):
            signal_session(pid, signal.SIGKILL)
        path.unlink()
