"""`moorage fleet run` starts a batch of the unfinished jobs, or rejoins the running one, and collects its results.

Nothing depends on this process. It only copies results from the ledger into the folder, and can be ended at any time.
"""

import asyncio
import itertools
import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from temporalio.client import Client
from temporalio.service import RPCError

from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.text import count, dollars
from moorage.frontends.common.inputs import absolute
from moorage.frontends.common.output import Exit, note, print_json, say
from moorage.frontends.fleet.args import BatchArgs
from moorage.frontends.fleet.batches import BatchStatus, Workload, has_workers, status_of, workload_of
from moorage.frontends.fleet.disk import locked
from moorage.frontends.fleet.display import ProgressDisplay, print_summary, totals
from moorage.frontends.fleet.jobs import JobSpec
from moorage.frontends.fleet.output_folder import OutputFolder
from moorage.frontends.fleet.records import Batch, JobResult, Progress
from moorage.frontends.fleet.store import MissingObjectError, Store
from moorage.frontends.fleet.temporal import is_transient
from moorage.frontends.fleet.workflows import MEMO, TASK_TIME, BatchState, BatchWorkflow

MAX_PAGE_JOBS = 100
PAGES_AT_ONCE = 10  # at least this many, so that a page's slowest job leaves few slots empty
POLL_SECONDS = 0.5
WORKLOAD_POLL_SECONDS = 2
NO_WORKER_SECONDS = 3  # how long no job may run before the user gets a hint, if no worker is known
QUEUED_SECONDS = 30  # the same, if a worker is known
TRANSFERS_AT_ONCE = 8


class BatchRunner:
    def __init__(self, temporal: Client, jobs: Sequence[JobSpec], args: BatchArgs) -> None:
        self._temporal, self._jobs, self._args = temporal, jobs, args
        self._folder = OutputFolder(Path(absolute(args.out)))
        self._transfers = ThreadPoolExecutor(TRANSFERS_AT_ONCE)
        self._last_workload: tuple[tuple[int, int], Workload] | None = None

    async def run(self) -> Exit:
        current: BatchStatus | None = None
        joined: str | None = None  # a batch that was rejoined, and has finished
        while True:
            async with locked(self._folder.own):  # so that two runs at once start one batch
                batch = await self._open_batch()
                is_ours = batch is None
                if is_ours:
                    batch = await self._start(joined)
            if batch is None:
                break
            if not is_ours:
                note(f"Rejoining batch {batch.id}.")
            if self._args.detach:
                print_json({"batch": batch.id}) if self._args.json else say(batch.id)
                return Exit.COMPLETED
            current, joined = await self._follow(batch), batch.id
            if is_ours or current.state != "finished":
                break  # otherwise the jobs file may have gained jobs since that batch began
        return self._print_outcome(current)

    async def _open_batch(self) -> Batch | None:
        """Return the folder's batch if it is still running. If it has ended, collect its results."""
        if (batch := self._folder.batch()) is None:
            return None
        current = await status_of(self._temporal, batch.id)
        if current and current.is_open:
            if self._args.max_cost not in (None, batch.max_cost):
                how = f"To change it, run `moorage fleet cancel {batch.id}` and then this command. No work is lost."
                raise MoorageError("usage", f"Batch {batch.id} is running with another --max-cost. {how}")
            return batch
        if current is None:
            note(f"This Temporal does not know batch {batch.id}. If it runs on another, cancel it there.")
        await self._collect(batch, current.progress.entries if current else None, None)
        await self._collect_unfinished(batch, current)
        return None

    async def _start(self, joined: str | None) -> Batch | None:
        args, results = self._args, self._folder.results(self._jobs)
        wanted = [job for job in self._jobs if self._is_unfinished(results.get(job.id), joined)]
        spent = sum(result.usage.cost for result in results.values())
        if not wanted or (args.max_cost is not None and round(args.max_cost - spent, 9) <= 0):
            return None
        name = re.sub(r"[^a-z0-9]+", "-", Path(args.jobs).stem.lower())[:40].strip("-") or "jobs"
        self._folder.require_no_clash(wanted)
        earlier = self._folder.batch()
        if args.retry_failed:
            results = {job: result for job, result in results.items() if result.status == "cancelled"}
        store = Store(args.store or (earlier.store if earlier else str(self._folder.own / "store")))
        batch = Batch(
            id=f"{name}-{new_id(8)}",
            queue=args.queue,
            store=store.address,
            jobs=len(wanted),
            page_size=max(1, min(MAX_PAGE_JOBS, args.parallel // PAGES_AT_ONCE)),
            parallel=args.parallel,
            lease_seconds=args.lease,
            started_at=time.time(),
            max_cost=args.max_cost,
            cost_before=spent,
            jobs_before=len(self._jobs) - len(wanted),
        )

        def put_page(page: int) -> None:
            planned = []
            for number in batch.jobs_of(page):
                job, place = wanted[number], f"{batch.id}/jobs/{number}-carried"
                planned.append(self._folder.plan_job(store, place, job, results.get(job.id)))
            store.put_page(batch, page, planned)

        await asyncio.to_thread(lambda: list(self._transfers.map(put_page, range(batch.pages))))
        self._folder.begin(batch)
        progress = Progress(batch=batch)
        await self._temporal.start_workflow(
            BatchWorkflow.run,
            BatchState(progress=progress),
            id=batch.id,
            task_queue=batch.queue,
            task_timeout=TASK_TIME,
            memo={MEMO: progress},
        )
        finished = f", {batch.jobs_before:,} finished already" if batch.jobs_before else ""
        note(f"Batch {batch.id}: {count(batch.jobs, 'job')}{finished}.")
        return batch

    def _is_unfinished(self, result: JobResult | None, joined: str | None) -> bool:
        if result is None:
            return True
        if result.batch == joined:
            return False  # this very run has seen it end
        return result.status == "cancelled" or result.is_untried or (self._args.retry_failed and not result.is_good)

    async def _follow(self, batch: Batch) -> BatchStatus:
        hint_after = QUEUED_SECONDS if await has_workers(self._temporal, batch.queue) else NO_WORKER_SECONDS
        busy_at = time.monotonic()
        with ProgressDisplay() as display:
            while True:
                try:
                    current, workload = await self._poll(batch)
                except RPCError as error:
                    if not is_transient(error):
                        raise
                    display.once("Temporal does not answer. Waiting for it.")
                else:
                    if await self._collect(batch, current.progress.entries, display) or workload.running:
                        busy_at, hint_after = time.monotonic(), QUEUED_SECONDS
                    if not current.is_open:
                        await self._collect_unfinished(batch, current)
                        return current
                    display.show(current.progress, workload)
                    for reason in sorted(workload.retry_reasons):
                        display.once(f"{reason} Its job is tried again.")
                    if time.monotonic() - busy_at >= hint_after:
                        display.once(f"Waiting for a free worker: `moorage fleet worker --queue {batch.queue}`.")
                await asyncio.sleep(POLL_SECONDS)

    async def _poll(self, batch: Batch) -> tuple[BatchStatus, Workload]:
        """Listing the running jobs takes a call for each page, so that is done less often."""
        if (current := await status_of(self._temporal, batch.id)) is None:
            message = f"Temporal no longer knows batch {batch.id}. Run this again to do what is unfinished."
            raise MoorageError("batch_lost", message)
        moment = (current.progress.entries, int(time.monotonic() / WORKLOAD_POLL_SECONDS))
        if self._last_workload is None or self._last_workload[0] != moment:
            self._last_workload = (moment, await workload_of(self._temporal, current.progress))
        return current, self._last_workload[1]

    async def _collect(self, batch: Batch, entries: int | None, display: ProgressDisplay | None) -> bool:
        """Copy new results, and return whether there were any. If `entries` is None, read until one is missing."""
        first = self._folder.collected(batch)
        for number in itertools.count(first) if entries is None else range(first, entries):
            store = Store(self._args.store or batch.store)
            try:
                entry = await asyncio.to_thread(store.entry, batch, number)
            except MissingObjectError:
                if entries is None:
                    break
                raise
            copies = self._transfers.map(partial(self._folder.collect, store, batch), entry.outcomes)
            for result in await asyncio.to_thread(list, copies):
                if display:
                    display.result(result)
            self._folder.set_collected(batch, number + 1)
        return self._folder.collected(batch) > first

    async def _collect_unfinished(self, batch: Batch, current: BatchStatus | None) -> None:
        if current is None or current.state != "finished":
            await asyncio.to_thread(self._folder.collect_unfinished, Store(self._args.store or batch.store), batch)

    def _print_outcome(self, current: BatchStatus | None) -> Exit:
        results = self._folder.results(self._jobs)
        sums = totals(self._jobs, results)
        print_json(sums) if self._args.json else print_summary(self._jobs, results, self._folder.path)
        if sums["cancelled"] or sums["notStarted"]:
            ceiling = current.progress.batch.max_cost if current else self._args.max_cost
            if ceiling and (current is None or current.state == "ceiling"):
                note(f"The ceiling of {dollars(ceiling)} is reached. Run this with a higher --max-cost to go on.")
                return Exit.LIMIT
            note("Some jobs were cancelled. Run this again to go on with them.")
            return Exit.CANCELLED
        if all(result.is_good for result in results.values()):
            return Exit.COMPLETED
        if any(result.steps and not result.is_good for result in results.values()):
            note("With --retry-failed, the jobs that failed or failed their check are run afresh.")
        return Exit.FAILED
