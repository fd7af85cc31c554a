"""The `fleet` commands and their flags. What needs the `fleet` extra is imported only once it is known to be there."""

import importlib.util
import re
from argparse import ArgumentTypeError, Namespace
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from moorage.core.errors import MoorageError
from moorage.core.values import MODES
from moorage.frontends.common.arguments import Parser, dollars, mode_name, seconds, whole_number
from moorage.frontends.common.inputs import absolute
from moorage.frontends.common.output import Exit, note
from moorage.frontends.fleet.jobs import read_jobs

if TYPE_CHECKING:
    from temporalio.client import Client

T = TypeVar("T")

MAX_SLOTS = 1000
MAX_PARALLEL = 20_000
LEASE_SECONDS = (2, 3600)

_STATUSES = """\
exit status: 0 every job completed and passed its check, 1 some did not, 2 bad usage or a bad jobs file,
             4 the cost ceiling was reached, 130 cancelled or left
"""


def declare(fleet: Parser) -> None:
    about = "Start a batch of the unfinished jobs, or rejoin it, and collect the results"
    run = fleet.command("run", _run, about, epilog=_STATUSES)
    add = run.add_argument
    add("jobs", metavar="JOBS", help="JSON Lines or CSV. A job has an id, a repo and a prompt")
    add("--out", metavar="DIR", required=True, help="the folder for each job's patch, result and session")
    add("--max-cost", metavar="USD", type=dollars, help="stop once the jobs in DIR have cost this much")
    about = "run at most N jobs at once, over all workers (default: 2000)"
    add("--parallel", metavar="N", type=_up_to(MAX_PARALLEL), default=2000, help=about)
    about = "give a job to another worker once its own has been silent for this long (default: 30s)"
    add("--lease", metavar="TIME", type=_lease, default=30, help=about)
    run.flag("--retry-failed", help="also run afresh the jobs that failed, or failed their check")
    run.flag("--detach", help="print the batch's id, and leave it running").json("print the totals as JSON")

    worker = fleet.command("worker", _worker, "Take jobs, and run them on this machine's host")
    add = worker.add_argument
    add("--slots", metavar="N", type=_up_to(MAX_SLOTS), default=4, help="jobs at once (default: 4)")
    about = "the highest mode, which a job without one gets (default: auto)"
    add("--mode", type=mode_name, choices=MODES, default="auto", help=about)
    about = "after SIGTERM, hand over the jobs that still run after this long (default: let them finish)"
    add("--drain", metavar="TIME", type=seconds, help=about)

    status = fleet.command("status", _status, "List the batches, or show one").json()
    cancel = fleet.command("cancel", _cancel, "Stop a batch, and keep what its jobs have done")
    for parser, default in ((status, "all"), (cancel, "the one that runs")):
        parser.add_argument("batch", metavar="BATCH", nargs="?", help=f"its id or its folder (default: {default})")
    for parser in (run, worker):
        about = "the pool of workers (default: moorage)"
        parser.add_argument("--queue", metavar="NAME", type=_name, default="moorage", help=about)
    for parser in (run, worker, status, cancel):
        add = parser.add_argument
        add("--server", metavar="ADDRESS", help="Temporal (default: $TEMPORAL_ADDRESS, or localhost:7233)")
        add("--namespace", metavar="NAME", help="Temporal's namespace (default: $TEMPORAL_NAMESPACE, or default)")
        default = "a folder in DIR" if parser is run else "the one that the batch names"
        add("--store", metavar="URL", help=f"a folder or an fsspec URL that all machines share (default: {default})")


def _up_to(most: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if (number := whole_number(1)(text)) > most:
            raise ArgumentTypeError(f"it may be at most {most:,}")
        return number

    return convert


def _lease(text: str) -> float:
    least, most = LEASE_SECONDS
    if not least <= (lease := seconds(text)) <= most:
        raise ArgumentTypeError(f"it must be from {least} to {most:,} seconds")
    return lease


def _name(text: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,100}", text):
        raise ArgumentTypeError("it must be up to 100 letters, digits and _ . -")
    return text


def _run(args: Namespace) -> Exit:
    _require_extra()
    jobs = read_jobs(Path(absolute(args.jobs)), note)
    from moorage.frontends.fleet.running import Run

    try:
        return _connected(args, lambda temporal: Run(temporal, jobs, args).run())
    except KeyboardInterrupt:
        note(f"The batch goes on. Run this again to rejoin it, or stop it with `moorage fleet cancel {args.out}`.")
        return Exit.CANCELLED


def _worker(args: Namespace) -> None:
    _require_extra()
    from moorage.frontends.fleet.worker import serve

    _connected(args, lambda temporal: serve(temporal, args))


def _status(args: Namespace) -> None:
    _require_extra()
    from moorage.frontends.fleet import status

    _connected(args, lambda temporal: status.status(temporal, args))


def _cancel(args: Namespace) -> None:
    _require_extra()

    from moorage.frontends.fleet import status

    _connected(args, lambda temporal: status.cancel(temporal, args))


def _require_extra() -> None:
    if missing := [name for name in ("temporalio", "fsspec") if importlib.util.find_spec(name) is None]:
        how = "Install the fleet extra. In a clone of Moorage, run: uv tool install '.[fleet]'"
        raise MoorageError("usage", f"`moorage fleet` needs {' and '.join(missing)}. {how}")


def _connected(args: Namespace, act: "Callable[[Client], Awaitable[T]]") -> T:
    import asyncio

    from moorage.frontends.fleet.temporal import connect, explained

    async def main() -> T:
        temporal = await connect(args.server, args.namespace)
        with explained():
            return await act(temporal)

    return asyncio.run(main())
