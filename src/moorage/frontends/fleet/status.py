"""`moorage fleet status` and `fleet cancel`."""

import asyncio
import contextlib
import time
from pathlib import Path
from typing import Any

from temporalio.client import Client

from moorage.core.errors import MoorageError
from moorage.core.text import dollars, duration
from moorage.frontends.common.inputs import absolute
from moorage.frontends.common.output import note, print_json, print_table, say
from moorage.frontends.fleet.args import CancelArgs, StatusArgs
from moorage.frontends.fleet.batches import BatchStatus, Workload, all_statuses, status_of, workload_of
from moorage.frontends.fleet.coordinator import coordinator
from moorage.frontends.fleet.display import MAX_SUMMARY_ROWS, time_left
from moorage.frontends.fleet.output_folder import OutputFolder
from moorage.frontends.fleet.store import Store

POLL_SECONDS = 0.2
HELP_AFTER_SECONDS = 5

_COUNTS = ("jobs", "completed", "failed", "cancelled", "running", "waiting")


async def status(temporal: Client, args: StatusArgs) -> None:
    name = args.batch
    current = [await _named(temporal, name)] if name else await all_statuses(temporal)
    workloads = [await workload_of(temporal, one.progress) if one.is_open else Workload() for one in current]
    rows = [_describe(*pair) for pair in zip(current, workloads, strict=True)]
    if args.json:
        print_json(rows[0] if name else rows)
    elif not rows:
        say("There are no batches. Start one with `moorage fleet run JOBS.jsonl --out DIR`.")
    else:
        header = ("BATCH", "STATE", *map(str.upper, _COUNTS), "COST", "LEFT")
        print_table(header, [_cells(row) for row in rows], numbers_from=2)
        if name and workloads[0].running:
            say("")
            _print_running(current[0], workloads[0], args.store)


async def cancel(temporal: Client, args: CancelArgs) -> None:
    current = await _named(temporal, args.batch) if args.batch else await _only_running(temporal)
    batch = current.progress.batch
    if not current.is_open:
        say(f"Batch {batch.id} has ended already.")
        return
    await temporal.get_workflow_handle(batch.id).cancel()
    if not await _ends_within(temporal, batch.id, HELP_AFTER_SECONDS):
        note("Waiting for its running jobs to stop.")
        async with coordinator(temporal, batch.queue, args.store):  # there may be no worker to wind it up
            if not await _ends_within(temporal, batch.id, 2 * batch.lease_seconds + HELP_AFTER_SECONDS):
                say(f"Batch {batch.id} is stopping. `moorage fleet status` shows when it has.")
                return
    say(f"Batch {batch.id} is cancelled. The same `moorage fleet run` goes on with it.")


async def _ends_within(temporal: Client, batch_id: str, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while (current := await status_of(temporal, batch_id)) and current.is_open:  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)
            return True
    return False


async def _named(temporal: Client, name: str) -> BatchStatus:
    batch = await asyncio.to_thread(lambda: OutputFolder(Path(absolute(name))).batch())
    if current := await status_of(temporal, batch.id if batch else name):
        return current
    what = f"batch {batch.id}, the latest of {name}" if batch else f"batch {name}, nor is that an output folder"
    raise MoorageError("not_found", f"This Temporal knows no {what}. `moorage fleet status` lists those it knows.")


async def _only_running(temporal: Client) -> BatchStatus:
    running = [current for current in await all_statuses(temporal) if current.is_open]
    if len(running) == 1:
        return running[0]
    names = ", ".join(current.progress.batch.id for current in running)
    raise MoorageError("usage", f"Name one of the running batches: {names}." if running else "No batch is running.")


def _describe(current: BatchStatus, workload: Workload) -> dict[str, Any]:
    progress, batch = current.progress, current.progress.batch
    unended = batch.jobs - progress.ended
    left = time_left(unended, progress.ended, time.time() - batch.started_at) if current.state == "running" else None
    return {
        "id": batch.id,
        "state": current.state,
        "queue": batch.queue,
        "startedAt": batch.started_at,
        "jobs": batch.jobs,
        "completed": progress.completed,
        "failed": progress.failed,
        "cancelled": progress.cancelled,
        "running": len(workload.running),
        "waiting": max(0, unended - len(workload.running)),
        "checksFailed": progress.failed_checks,
        "cost": progress.cost + workload.cost,
        "secondsLeft": left,
    }


def _cells(row: dict[str, Any]) -> list[str]:
    left = duration(row["secondsLeft"]) if row["secondsLeft"] else "-"
    return [row["id"], row["state"], *(f"{row[name]:,}" for name in _COUNTS), dollars(row["cost"]), left]


def _print_running(current: BatchStatus, workload: Workload, store_url: str | None) -> None:
    batch, shown = current.progress.batch, workload.running[:MAX_SUMMARY_ROWS]
    try:
        store = Store(store_url or batch.store)
        names = [store.planned(batch, job.number).job.id for job in shown]
    except MoorageError:  # only the store has their ids, and this machine may not reach it
        names = [f"#{job.number + 1}" for job in shown]
    rows = [(name, job.worker, str(job.attempt), dollars(job.cost)) for name, job in zip(names, shown, strict=True)]
    print_table(("JOB", "WORKER", "ATTEMPT", "COST"), rows, numbers_from=2)
