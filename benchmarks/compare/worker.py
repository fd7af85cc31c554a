"""Runs one workload on one agent, in user, mount, network and PID namespaces of its own.

There the agent reaches only the scripted model, has its own /tmp, and whatever it starts ends with the worker. The
worker runs a round for each line on its stdin, and prints the round's samples as a line of JSON.
"""

import contextlib
import dataclasses
import fcntl
import gc
import json
import select
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.compare.rig import Job, WorkError
from benchmarks.compare.workloads import FULL, SMALL, WORKLOADS, Samples

ROUND_SECONDS = 180

_PROJECT = Path(__file__).parents[2]
_TMP = Path("/tmp")
_UNSHARE = ("unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child")
_REAPER = ("bash", "-c", '"$@"; exit', "bash")  # the namespace's first process must collect orphans
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 0x1


def namespace_failure() -> str | None:
    """Says why this machine cannot run a worker."""
    try:
        tried = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True)
    except FileNotFoundError:
        return "The comparison needs Linux, with `unshare` from util-linux."
    return f"The comparison needs user namespaces, or root. {tried.stderr.strip()}" if tried.returncode else None


class Worker:
    """The side that stays outside the namespaces."""

    def __init__(self, job: Job) -> None:
        self._stderr = tempfile.TemporaryFile("w+")  # noqa: SIM115 (`close` closes it)
        self._process = subprocess.Popen(
            [*_UNSHARE, *_REAPER, sys.executable, "-m", __name__, json.dumps(dataclasses.asdict(job))],
            cwd=_PROJECT,
            env={"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": job.scratch},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            bufsize=0,
        )

    def wait_until_ready(self) -> None:
        self._read()

    def next_round(self) -> Samples | None:
        """Returns None when the workload is over."""
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # reading reports why it has gone
            self._process.stdin.write(b"\n")
        return self._read()

    def _read(self) -> Samples | None:
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], ROUND_SECONDS)[0]:
            raise WorkError(f"A round took more than {ROUND_SECONDS} s.")
        if line := self._process.stdout.readline():
            samples: Samples = json.loads(line)
            return samples
        if self._process.wait():
            self._stderr.seek(0)
            raise WorkError(self._stderr.read().strip())
        return None

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._stderr.close()


def _make_tmp_private(job: Job) -> None:
    """Agents leave files in /tmp, and Codex even a `.git`. Only the folders there that the run needs stay visible."""
    needed = [_PROJECT, sys.prefix, sys.base_prefix, job.scratch, job.peers, *filter(None, [job.baseline])]
    paths = [form for path in map(Path, needed) if path.exists() for form in (path, path.resolve())]
    private = Path(tempfile.mkdtemp(prefix="tmp", dir=job.scratch))
    for name in {path.parts[2] for path in paths if _TMP in path.parents}:
        if (_TMP / name).is_dir():
            (private / name).mkdir()
        else:
            (private / name).touch()
        subprocess.run(["mount", "--rbind", _TMP / name, private / name], check=True)
    subprocess.run(["mount", "--rbind", private, _TMP], check=True)


def _serve(job: Job) -> None:
    _make_tmp_private(job)
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    gc.disable()  # a collection in the model would count against the agent
    rounds = WORKLOADS[job.workload](job, SMALL if job.is_small else FULL)
    samples: Samples | None = {}
    while samples is not None:
        print(json.dumps(samples), flush=True)
        samples = next(rounds, None) if sys.stdin.readline() else None


if __name__ == "__main__":
    try:
        _serve(Job(**json.loads(sys.argv[1])))
    except WorkError as error:
        sys.exit(str(error))
