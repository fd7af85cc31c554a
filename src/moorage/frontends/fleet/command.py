"""The `fleet` commands. What needs the `fleet` extra is imported only once it is known to be there."""

import importlib.util
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from moorage.core.errors import MoorageError
from moorage.frontends.common.commands import CliCommand
from moorage.frontends.common.inputs import absolute
from moorage.frontends.common.output import Exit, note
from moorage.frontends.fleet.args import BatchArgs, CancelArgs, ServerArgs, StatusArgs, WorkerArgs
from moorage.frontends.fleet.jobs import read_jobs

if TYPE_CHECKING:
    from temporalio.client import Client

T = TypeVar("T")

_STATUSES = """\
exit status: 0 every job completed and passed its check, 1 some did not, 2 bad usage or a bad jobs file,
             4 the cost ceiling was reached, 130 cancelled or left
"""


fleet = CliCommand("Run a batch of jobs on many machines, using Temporal")


@fleet.command("run", "moorage fleet run jobs.jsonl --out results --max-cost 50", epilog=_STATUSES)
def run_batch(args: BatchArgs) -> Exit:
    """Run a file of jobs, or rejoin its running batch, and collect the results."""
    _require_extra()
    jobs = read_jobs(Path(absolute(args.jobs)), note)
    from moorage.frontends.fleet.runner import BatchRunner

    try:
        return _connected(args, lambda temporal: BatchRunner(temporal, jobs, args).run())
    except KeyboardInterrupt:
        note(f"The batch goes on. Run this again to rejoin it, or stop it with `moorage fleet cancel {args.out}`.")
        return Exit.CANCELLED


@fleet.command("worker", "moorage fleet worker --slots 8 --store s3://bucket/moorage")
def run_worker(args: WorkerArgs) -> None:
    """Take jobs, and run them on this machine's host."""
    _require_extra()
    from moorage.frontends.fleet.worker import serve

    _connected(args, lambda temporal: serve(temporal, args))


@fleet.command("status", "moorage fleet status results")
def show_status(args: StatusArgs) -> None:
    """List the batches, or show one."""
    _require_extra()
    from moorage.frontends.fleet import status

    _connected(args, lambda temporal: status.status(temporal, args))


@fleet.command("cancel", "moorage fleet cancel results")
def cancel_batch(args: CancelArgs) -> None:
    """Stop a batch, and keep what its jobs have done."""
    _require_extra()
    from moorage.frontends.fleet import status

    _connected(args, lambda temporal: status.cancel(temporal, args))


def _require_extra() -> None:
    if missing := [name for name in ("temporalio", "fsspec") if importlib.util.find_spec(name) is None]:
        how = "Install the fleet extra. In a clone of Moorage, run: uv tool install '.[fleet]'"
        raise MoorageError("usage", f"`moorage fleet` needs {' and '.join(missing)}. {how}")


def _connected(args: ServerArgs, act: "Callable[[Client], Awaitable[T]]") -> T:
    import asyncio

    from moorage.frontends.fleet.temporal import connect, translating_errors

    async def main() -> T:
        temporal = await connect(args.server, args.namespace)
        with translating_errors():
            return await act(temporal)

    return asyncio.run(main())
