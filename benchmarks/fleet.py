"""What a job costs beyond its model's time, and how three workers compare with one.

It needs Linux and `temporal`. Each job checks out a repository, gets two replies, runs one command
in the sandbox, and is checked. One worker's pace is taken over ten rounds of its slots, and three's over all jobs.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))  # it shares the tests' fleet

from moorage.testing import ScriptedModel
from tests.frontends.fleet.fleet import Fleet, Server
from tests.rig import bash, steps

REPLIES = steps(bash("echo added >> notes"), "Done.")
ROUNDS_FOR_ONE = 10
LEAST_SPEED_UP = 2.5


def cpu_seconds(pid):
    """With that of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def measure(folder, server, workers, jobs, args):
    """Jobs a second, and CPU seconds a job for each part."""

    def script(request):
        time.sleep(args.model_seconds / 2)
        return REPLIES(request)

    folder.mkdir()
    with ScriptedModel(script) as model, contextlib.closing(Fleet(folder, server, model)) as fleet:
        fleet.write_jobs(*({"id": f"job{number}", "check": "grep added notes"} for number in range(jobs)))
        machines = [fleet.worker(slots=args.slots, mode="auto") for _ in range(workers)]
        for machine in machines:
            machine.has_logged("is ready")
        hosts = [machine.status() for machine in machines]
        parts = {
            "Temporal": [server.process.pid],
            "workers and git": [machine.worker.pid for machine in machines],
            "hosts": [host.pid for host in hosts],
            "keepers and commands": [host.keeper_pid for host in hosts],
        }
        before, began = {part: sum(map(cpu_seconds, pids)) for part, pids in parts.items()}, time.monotonic()
        run = fleet.start()
        summary, progress = run.communicate()
        seconds = time.monotonic() - began
        if run.returncode or fleet.published() != sorted(f"job{number}" for number in range(jobs)):
            sys.exit(f"Not every job has one good result.\n{progress[-2000:]}{summary}")
        cpu = {part: (sum(map(cpu_seconds, pids)) - before[part]) / jobs for part, pids in parts.items()}
    overhead = seconds * workers * args.slots / jobs - args.model_seconds
    spent = ", ".join(f"{part} {used * 1e3:.0f}" for part, used in cpu.items())
    print(f"{workers} x {args.slots} slots, {jobs:,} jobs: {seconds:.0f} s, {jobs / seconds:.2f} jobs a second")
    print(f"  overhead a job: {overhead:.2f} s of its slot, {sum(cpu.values()) * 1e3:.0f} ms of CPU ({spent})")
    return jobs / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000, help="for the three workers")
    parser.add_argument("--slots", type=int, default=8)
    parser.add_argument("--model-seconds", type=float, default=16, help="for a job's two replies together")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        kept = {"PATH": os.environ["PATH"], "HOME": scratch}
        os.environ.clear()
        os.environ.update(kept)
        server = Server(Path(scratch))
        try:
            one = measure(Path(scratch, "one"), server, 1, min(args.jobs // 3, ROUNDS_FOR_ONE * args.slots), args)
            three = measure(Path(scratch, "three"), server, 3, args.jobs, args)
        finally:
            server.kill()
    print(f"three workers against one: {three / one:.2f}x")
    sys.exit(three / one < LEAST_SPEED_UP)


if __name__ == "__main__":
    main()
