"""Running the workflows, which every worker does beside its jobs, so that a fleet needs no process of its own."""

import asyncio
import contextlib
from collections.abc import Iterable
from datetime import timedelta

from temporalio import activity
from temporalio.client import Client, WorkflowQueryFailedError
from temporalio.service import RPCError
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from moorage.frontends.fleet.records import Entry, Order
from moorage.frontends.fleet.store import Store
from moorage.frontends.fleet.workflows import PUBLISH, BatchWorkflow, PageWorkflow

STICKY_TIME = timedelta(seconds=2)  # how long a workflow waits for the worker that has it in memory
FLUSH_SECONDS = 15
POLL_SECONDS = 0.1


def coordinator(temporal: Client, queue: str, store_url: str | None) -> Worker:
    @activity.defn(name=PUBLISH)
    async def publish(entry: Entry) -> None:
        await asyncio.to_thread(lambda: Store(store_url or entry.batch.store).put_entry(entry))

    return Worker(
        temporal,
        task_queue=queue,
        workflows=[BatchWorkflow, PageWorkflow],
        activities=[publish],
        workflow_runner=UnsandboxedWorkflowRunner(),  # its sandbox would import our modules anew for each page
        # Each poll of a machine that is lost swallows a task until that times out, so there are as few as can be.
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        sticky_queue_schedule_to_start_timeout=STICKY_TIME,
        disable_eager_activity_execution=True,  # a worker that cannot reach the store must not get every retry
        graceful_shutdown_timeout=timedelta(seconds=FLUSH_SECONDS),
    )


async def flush(temporal: Client, orders: Iterable[Order]) -> None:
    """Waits for the outcomes of these jobs to reach the ledger. The last worker to leave must see to that itself."""
    pages = {order.batch.page_id(order.number // order.batch.page_size): order.batch.id for order in orders}
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(FLUSH_SECONDS):
            for workflow_id in (*pages, *set(pages.values())):
                with contextlib.suppress(RPCError, WorkflowQueryFailedError):
                    while not await temporal.get_workflow_handle(workflow_id).query("is_quiet"):  # noqa: ASYNC110
                        await asyncio.sleep(POLL_SECONDS)
