"""The two workflows. A batch starts pages of jobs, and a page runs each of its jobs as one activity.

A page's history is bounded by its size. A batch holds only its open pages, which report by signal and outlive its
runs, so it can continue as new at any time. Temporal accepts an activity's result only from its current attempt,
and the batch writes only accepted results to the ledger: that is why a replaced attempt cannot publish.

Running batches replay this code, so a change to the order of its commands needs `workflow.patched`.
"""

import asyncio
from collections.abc import Awaitable
from datetime import timedelta

from msgspec import Struct, convert, field
from msgspec.structs import replace
from temporalio import exceptions, workflow
from temporalio.common import RetryPolicy

from moorage.frontends.fleet import records
from moorage.frontends.fleet.records import Batch, JobOutcome, PageReport, Progress, Status, StopReason, Trail

BATCH, PAGE, JOB, PUBLISH, MEMO = "MoorageBatch", "MooragePage", "MoorageJob", "MooragePublish", "progress"

MAX_HISTORY_EVENTS = 1000
MAX_COMMANDS_AT_ONCE = 50
MAX_ENTRY_OUTCOMES = 500
MAX_PAGES_SHOWN = 100
MAX_ATTEMPTS = 10
MAX_ATTEMPT_TIME = timedelta(days=30)
PUBLISH_TIME = timedelta(seconds=10)
TASK_TIME = timedelta(seconds=5)  # how long a worker that died can hold a workflow up
RETRY_TIME = timedelta(seconds=20)


def jobs_queue(queue: str) -> str:
    return f"{queue}-jobs"


class BatchState(Struct, kw_only=True):
    """Everything that one run of a batch's workflow passes to the next. None of it grows with the number of jobs."""

    progress: Progress
    next_page: int = 0
    left: dict[int, int] = field(default_factory=dict)  # by open page
    unstopped: list[int] = field(default_factory=list)  # pages that have yet to hear of the stop
    unpublished: list[JobOutcome] = field(default_factory=list)
    settled_cost: float = 0
    running_costs: dict[int, float] = field(default_factory=dict)  # by job


@workflow.defn(name=BATCH)
class BatchWorkflow:
    @workflow.init
    def __init__(self, state: BatchState) -> None:
        self._state = state
        self._batch = state.progress.batch

    @workflow.run
    async def run(self, state: BatchState) -> None:
        work = asyncio.gather(self._manage_pages(), self._publish())
        while not work.done():
            try:
                await asyncio.shield(work)
            except asyncio.CancelledError:
                self._stop("cancelled")
        self._publish_memo()
        if not self._is_over():
            workflow.continue_as_new(state)

    @workflow.signal
    def report(self, report: PageReport) -> None:
        state = self._state
        state.left[report.page] = report.left
        if not report.left:
            del state.left[report.page]
        state.unpublished += report.outcomes
        for outcome in report.outcomes:
            state.settled_cost += max(outcome.cost, state.running_costs.pop(outcome.number, 0))
        self._allowance()

    @workflow.update
    def spend(self, spending: records.Spending) -> float:
        """Record a running job's cost, and return what is left under the ceiling."""
        costs = self._state.running_costs
        if spending.cost > costs.get(spending.number, 0):
            costs[spending.number] = spending.cost
        return self._allowance()

    @workflow.query
    def is_quiet(self) -> bool:
        return not self._state.unpublished

    async def _manage_pages(self) -> None:
        state = self._state
        while True:
            await workflow.wait_condition(lambda: self._must_end_run() or self._has_room() or bool(state.unstopped))
            if self._must_end_run():
                return
            commands: list[Awaitable[None]] = []
            while self._has_room() and len(commands) < MAX_COMMANDS_AT_ONCE:
                page, state.next_page = state.next_page, state.next_page + 1
                state.left[page] = len(self._batch.jobs_of(page))
                commands.append(self._start_page(page))
            while state.unstopped and len(commands) < MAX_COMMANDS_AT_ONCE:
                commands.append(self._stop_page(state.unstopped.pop()))
            self._publish_memo()
            await asyncio.gather(*commands)

    async def _start_page(self, page: int) -> None:
        await workflow.start_child_workflow(
            PageWorkflow.run,
            args=[self._batch, page],
            id=self._batch.page_id(page),
            task_timeout=TASK_TIME,
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
        )

    async def _stop_page(self, page: int) -> None:
        try:
            await workflow.get_external_workflow_handle(self._batch.page_id(page)).signal(PageWorkflow.stop)
        except exceptions.FailureError:  # it has ended
            self._state.left.pop(page, None)

    async def _publish(self) -> None:
        state = self._state
        while True:
            await workflow.wait_condition(lambda: self._must_end_run() or bool(state.unpublished))
            if self._must_end_run():
                return
            outcomes = state.unpublished[:MAX_ENTRY_OUTCOMES]
            await workflow.execute_activity(
                PUBLISH,
                records.LedgerEntry(batch=self._batch, number=state.progress.entries, outcomes=outcomes),
                start_to_close_timeout=PUBLISH_TIME,
                retry_policy=RetryPolicy(maximum_interval=RETRY_TIME),
            )
            del state.unpublished[: len(outcomes)]
            state.progress = _add_outcomes(state.progress, outcomes)
            self._publish_memo()

    def _allowance(self) -> float:
        if self._batch.max_cost is None:
            return 0
        cost = self._batch.cost_before + self._state.settled_cost + sum(self._state.running_costs.values())
        if (allowance := round(self._batch.max_cost - cost, 9)) <= 0:
            self._stop("max_cost")
        return allowance

    def _stop(self, reason: StopReason) -> None:
        state = self._state
        if state.progress.stop_reason is None:
            state.progress, state.unstopped = replace(state.progress, stop_reason=reason), list(state.left)

    def _has_more(self) -> bool:
        return self._state.progress.stop_reason is None and self._state.next_page < self._batch.pages

    def _has_room(self) -> bool:
        return self._has_more() and sum(self._state.left.values()) + self._batch.page_size <= self._batch.parallel

    def _is_over(self) -> bool:
        return not (self._has_more() or self._state.left or self._state.unpublished)

    def _must_end_run(self) -> bool:
        info = workflow.info()
        is_long = info.get_current_history_length() >= MAX_HISTORY_EVENTS or info.is_continue_as_new_suggested()
        return is_long or self._is_over()

    def _publish_memo(self) -> None:
        """Unlike a query, a memo can be read while no worker is running."""
        pages = sorted(self._state.left)[:MAX_PAGES_SHOWN]
        workflow.upsert_memo({MEMO: replace(self._state.progress, open_pages=pages)})


def _add_outcomes(progress: Progress, outcomes: list[JobOutcome]) -> Progress:
    statuses = [outcome.status for outcome in outcomes]
    return replace(
        progress,
        completed=progress.completed + statuses.count("completed"),
        failed=progress.failed + statuses.count("failed"),
        cancelled=progress.cancelled + statuses.count("cancelled"),
        failed_checks=progress.failed_checks + sum(outcome.check_passed is False for outcome in outcomes),
        cost=progress.cost + sum(outcome.cost for outcome in outcomes),
        entries=progress.entries + 1,
    )


@workflow.defn(name=PAGE)
class PageWorkflow:
    def __init__(self) -> None:
        self._open: dict[int, workflow.ActivityHandle[JobOutcome | None]] = {}
        self._is_stopped = False
        self._is_reporting = False

    @workflow.run
    async def run(self, batch: Batch, page: int) -> None:
        if not self._is_stopped:
            self._open = {number: _start_job(batch, number) for number in batch.jobs_of(page)}
        while True:
            await workflow.wait_condition(lambda: not self._open or bool(self._ended()))
            outcomes = [_outcome_of(number, self._open.pop(number)) for number in self._ended()]
            report = PageReport(page=page, outcomes=list(filter(None, outcomes)), left=len(self._open))
            self._is_reporting = True
            try:
                await workflow.get_external_workflow_handle(batch.id).signal(BatchWorkflow.report, report)
            except exceptions.FailureError:
                return  # the batch was terminated, and the open attempts learn that from their next heartbeat
            finally:
                self._is_reporting = False
            if not report.left:
                return

    @workflow.signal
    def stop(self) -> None:
        self._is_stopped = True
        for job in self._open.values():
            job.cancel()

    @workflow.query
    def is_quiet(self) -> bool:
        return not self._is_reporting

    def _ended(self) -> list[int]:
        return [number for number, job in self._open.items() if job.done()]


def _start_job(batch: Batch, number: int) -> workflow.ActivityHandle[JobOutcome | None]:
    return workflow.start_activity(
        JOB,
        records.JobRef(batch=batch, number=number),
        result_type=JobOutcome | None,  # type: ignore[arg-type]
        activity_id=str(number),
        task_queue=jobs_queue(batch.queue),
        start_to_close_timeout=MAX_ATTEMPT_TIME,
        heartbeat_timeout=timedelta(seconds=batch.lease_seconds),
        retry_policy=RetryPolicy(maximum_attempts=MAX_ATTEMPTS, maximum_interval=RETRY_TIME),
        cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
    )


def _outcome_of(number: int, job: workflow.ActivityHandle[JobOutcome | None]) -> JobOutcome | None:
    """Return None for a job that was stopped before any worker took it."""
    try:
        return job.result()
    except asyncio.CancelledError:
        return None
    except exceptions.ActivityError as error:
        match error.cause:
            case exceptions.CancelledError():
                return None
            case exceptions.TimeoutError(last_heartbeat_details=[left]) | exceptions.ApplicationError(details=[left]):
                trail: Trail | None = convert(left, Trail)
            case _:
                trail = None
        status: Status = "cancelled" if error.retry_state == exceptions.RetryState.CANCEL_REQUESTED else "failed"
        return JobOutcome(number=number, status=status, cost=trail.cost_in_batch if trail else 0, trail=trail)
