"""Compares Moorage with other agents, in their default modes. docs/performance.md describes the method."""

import argparse
import contextlib
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path

from benchmarks.compare import install
from benchmarks.compare.agents import TITLES
from benchmarks.compare.report import report
from benchmarks.compare.rig import Job, WorkError
from benchmarks.compare.worker import Worker, namespace_failure
from benchmarks.compare.workloads import FULL, MEASURED, SMALL, Samples

AGENTS = ["moorage", *install.PACKAGES]


def _some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        chosen = text.split(",")
        if unknown := [name for name in chosen if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return list(dict.fromkeys(chosen))

    return names


def _existing(text: str) -> str:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return str(Path(text).absolute())


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    add = parser.add_argument
    add("--agents", type=_some_of(AGENTS), default=AGENTS, help=f"some of {','.join(AGENTS)}")
    add("--work", type=_some_of(MEASURED), default=list(MEASURED), help=f"some of {','.join(MEASURED)}")
    add("--peers", type=Path, default=install.default_folder(), help="where the agents are installed (%(default)s)")
    add("--baseline", type=_existing, metavar="PROGRAM", help="another build's `moorage`, to compare with this one")
    add("--scratch", type=_existing, default="/var/tmp", help="a folder on the disk to be measured (%(default)s)")
    add("--small", action="store_true", help="do very little work, to try the harness")
    return parser.parse_args()


def take_turns(jobs: list[Job]) -> tuple[dict[str, Samples], list[str]]:
    """Gives each agent a round in turn, so that all share the machine's changes of pace. Also returns who failed."""
    results: dict[str, Samples] = {job.agent: {} for job in jobs}
    failed = []
    with contextlib.ExitStack() as stack:
        workers = {job: stack.enter_context(contextlib.closing(Worker(job))) for job in jobs}
        for worker in workers.values():
            worker.wait_until_ready()
        while workers:
            for job, worker in list(workers.items()):
                try:
                    samples = worker.next_round()
                except WorkError as error:
                    print(f"{TITLES[job.agent]} failed in {job.workload}: {error}", file=sys.stderr)
                    failed.append(job.agent)
                    results[job.agent].clear()
                    worker.close()
                    samples = None
                if samples is None:
                    del workers[job]
                for name, values in (samples or {}).items():
                    results[job.agent].setdefault(name, []).extend(values)
    return results, failed


def main() -> int:
    args = _arguments()
    if failure := namespace_failure():
        sys.exit(failure)
    peers = args.peers.expanduser().absolute()
    install.install(args.agents, peers)
    agents = [*args.agents, *(["baseline"] if args.baseline else [])]
    results: dict[str, Samples] = {agent: {} for agent in agents}
    status = 0
    for workload in ("check", *args.work):
        began = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="compare-", dir=args.scratch) as scratch:
            jobs = [Job(agent, workload, scratch, str(peers), args.baseline, args.small) for agent in agents]
            found, failed = take_turns(jobs)
        print(f"{workload}: {time.monotonic() - began:.0f} s", file=sys.stderr)
        for agent, samples in found.items():
            results[agent] |= samples
        if failed:
            status = 1
        if workload == "check":
            agents = [agent for agent in agents if agent not in failed]
    print(report(results, SMALL if args.small else FULL))
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except WorkError as error:
        sys.exit(f"A worker did not start: {error}")
