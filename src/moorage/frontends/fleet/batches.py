"""Reads batches' status from their Temporal memos and open activities, which works even with no worker running."""

import asyncio
from typing import Literal

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from moorage.core.values import Value
from moorage.frontends.fleet.records import Progress, Trail
from moorage.frontends.fleet.temporal import trail_in
from moorage.frontends.fleet.workflows import BATCH, MEMO

MAX_LISTED = 100

_OPEN = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
_WORKING = (
    PendingActivityState.PENDING_ACTIVITY_STATE_STARTED,
    PendingActivityState.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED,
)


class BatchStatus(Value, frozen=True, kw_only=True):
    progress: Progress
    is_open: bool

    @property
    def state(self) -> Literal["running", "stopping", "finished", "ceiling", "cancelled"]:
        progress = self.progress
        if self.is_open:
            return "stopping" if progress.stop_reason else "running"
        if progress.completed + progress.failed == progress.batch.jobs:
            return "finished"
        return "ceiling" if progress.stop_reason == "max_cost" else "cancelled"


class RunningJob(Value, frozen=True, kw_only=True):
    number: int
    worker: str
    attempt: int
    cost: float


class Workload(Value, frozen=True, kw_only=True):
    """`retry_reasons` says why attempts at unfinished jobs were given back or lost."""

    running: tuple[RunningJob, ...] = ()
    retry_reasons: frozenset[str] = frozenset()

    @property
    def cost(self) -> float:
        return sum(job.cost for job in self.running)


async def status_of(temporal: Client, batch_id: str) -> BatchStatus | None:
    described = await _describe(temporal, batch_id)
    if described is None or described.workflow_type != BATCH:
        return None
    return BatchStatus(progress=await described.memo_value(MEMO, type_hint=Progress), is_open=described.status in _OPEN)


async def all_statuses(temporal: Client) -> list[BatchStatus]:
    """List the open batches first, and then the latest."""
    query = f"WorkflowType = '{BATCH}' AND ExecutionStatus != 'ContinuedAsNew'"
    names = dict.fromkeys([found.id async for found in temporal.list_workflows(query, limit=MAX_LISTED)])
    return list(filter(None, await asyncio.gather(*(status_of(temporal, name) for name in names))))  # lists lag behind


async def workload_of(temporal: Client, progress: Progress) -> Workload:
    pages = await asyncio.gather(*(_describe(temporal, progress.batch.page_id(page)) for page in progress.open_pages))
    running, retry_reasons = [], set()
    for job in (job for page in pages if page for job in page.raw_description.pending_activities):
        if job.state in _WORKING:
            cost = (trail_in(job.heartbeat_details) or Trail()).cost_in_batch
            worker = job.last_worker_identity
            running.append(RunningJob(number=int(job.activity_id), worker=worker, attempt=job.attempt, cost=cost))
        if job.last_failure.HasField("timeout_failure_info"):
            retry_reasons.add("A worker fell silent.")
        elif job.last_failure.message:
            retry_reasons.add(job.last_failure.message)
    return Workload(running=tuple(sorted(running, key=lambda job: job.number)), retry_reasons=frozenset(retry_reasons))


async def has_workers(temporal: Client, queue: str) -> bool:
    """Whether any worker has polled this queue in the last few minutes."""
    request = DescribeTaskQueueRequest(namespace=temporal.namespace, task_queue=TaskQueue(name=queue))
    return bool((await temporal.workflow_service.describe_task_queue(request)).pollers)


async def _describe(temporal: Client, workflow_id: str) -> WorkflowExecutionDescription | None:
    try:
        return await temporal.get_workflow_handle(workflow_id).describe()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None
