"""Runs the Temporal workflows. Every worker does this beside its jobs, so a fleet needs no separate process."""

import asyncio
import contextlib
from collections.abc import Iterable
from datetime import timedelta

from temporalio import activity
from temporalio.client import Client, WorkflowQueryFailedError
from temporalio.service import RPCError
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from moorage.frontends.fleet.records import JobRef, LedgerEntry
from moorage.frontends.fleet.store import Store
from moorage.frontends.fleet.workflows import PUBLISH, BatchWorkflow, PageWorkflow

STICKY_TIME = timedelta(seconds=2)  # how long a workflow waits for the worker that has it in memory
FLUSH_SECONDS = 15
POLL_SECONDS = 0.1


def coordinator(temporal: Client, queue: str, store_url: str | None) -> Worker:
    @activity.defn(name=PUBLISH)
    async def publish(entry: LedgerEntry) -> None:
        await asyncio.to_thread(lambda: Store(store_url or entry.batch.store).put_entry(entry))

    return Worker(
        temporal,
        task_queue=queue,
        workflows=[BatchWorkflow, PageWorkflow],
        activities=[publish],
        workflow_runner=UnsandboxedWorkflowRunner(),  # its sandbox would import our modules anew for each page
        # Each open poll of a lost machine holds a task until it times out, so polls are kept to the minimum.
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        sticky_queue_schedule_to_start_timeout=STICKY_TIME,
        disable_eager_activity_execution=True,  # a worker that cannot reach the store must not get every retry
        graceful_shutdown_timeout=timedelta(seconds=FLUSH_SECONDS),
    )


async def flush(temporal: Client, orders: Iterable[JobRef]) -> None:
    """Wait until these jobs' outcomes are in the ledger, since no other worker may be left to write them."""
    pages = {order.batch.page_id(order.number // order.batch.page_size): order.batch.id for order in orders}
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(FLUSH_SECONDS):
            for workflow_id in (*pages, *set(pages.values())):
                with contextlib.suppress(RPCError, WorkflowQueryFailedError):
                    while not await temporal.get_workflow_handle(workflow_id).query("is_quiet"):  # noqa: ASYNC110
                        await asyncio.sleep(POLL_SECONDS)
