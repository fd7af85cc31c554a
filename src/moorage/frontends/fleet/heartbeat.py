"""Keeps an attempt's job assigned to it, by sending heartbeats to Temporal.

Temporal reassigns a job only after a whole lease without a heartbeat. So a heartbeat that was sent at T and
acknowledged keeps the job until T plus a lease. `until` is always a little before that, and the host is never told a
later time. The SDK's own heartbeats are not acknowledged, so they are not used.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from pathlib import Path
from typing import NoReturn, TypeVar

import msgspec
from msgspec.structs import replace
from temporalio.client import AsyncActivityCancelledError, Client, WorkflowUpdateRPCTimeoutOrCancelledError
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from moorage.frontends.fleet.disk import write_atomically
from moorage.frontends.fleet.machine import AttemptRecord
from moorage.frontends.fleet.records import JobOutcome, Spending, Trail
from moorage.frontends.fleet.temporal import is_transient, translating_errors
from moorage.frontends.fleet.workflows import BatchWorkflow

T = TypeVar("T")

USABLE_PART = 0.8  # the rest of a lease is the host's time to end the job's commands
BEATS_PER_LEASE = 10
LONGEST_BEAT_SECONDS = 5
RETRY_SECONDS = 0.5
CALL_TIME = timedelta(seconds=10)


class ReplacedError(Exception):
    """The job was reassigned to another attempt, or its batch no longer exists."""


class Heartbeat:
    def __init__(self, temporal: Client, claim: AttemptRecord, record_file: Path) -> None:
        self.batch = claim.order.batch
        self.store_folder = f"{self.batch.id}/work/{claim.order.number}"
        self.trail = claim.trail or Trail()
        self.until = 0.0
        self.is_cancelled = asyncio.Event()
        self._claim, self._record_file = claim, record_file
        self._has_trail = claim.trail is not None
        self._activity = temporal.get_async_activity_handle(task_token=claim.token)
        self._batch = temporal.get_workflow_handle(self.batch.id)
        self._beating = asyncio.Lock()  # or else an old trail could overtake a new one

    async def run_forever(self, on_beat: Callable[[], Awaitable[None]]) -> NoReturn:
        while True:
            await asyncio.sleep(min(self.batch.lease_seconds / BEATS_PER_LEASE, LONGEST_BEAT_SECONDS))
            await self.beat()
            await on_beat()

    async def beat(self) -> None:
        """Send a heartbeat with the trail, and return once Temporal has it."""

        async def send() -> None:
            sent = time.time()
            try:
                await self._activity.heartbeat(*self._details(), rpc_timeout=CALL_TIME)
            except AsyncActivityCancelledError:
                self.is_cancelled.set()
            self.until = sent + USABLE_PART * self.batch.lease_seconds

        async with self._beating:
            await _retry(send)

    async def save_trail(self, trail: Trail) -> None:
        """Save the trail on disk for this machine's next worker, and then in Temporal for any other."""
        self.trail, self._has_trail = trail, True
        write_atomically(self._record_file, msgspec.json.encode(replace(self._claim, trail=trail)))
        await self.beat()

    def forget(self) -> None:
        self._record_file.unlink(missing_ok=True)

    async def spend(self) -> float:
        """Tell the batch what this job has cost, and return what is left under its ceiling."""
        spending = Spending(number=self._claim.order.number, cost=self.trail.cost_in_batch)
        return await _retry(lambda: self._batch.execute_update(BatchWorkflow.spend, spending, rpc_timeout=CALL_TIME))

    async def complete(self, outcome: JobOutcome | None) -> None:
        await _retry(lambda: self._activity.complete(outcome, rpc_timeout=CALL_TIME))

    async def give_back(self, why: str) -> None:
        """Return the job to the queue. `why` is stored in Temporal, so it must not quote a job or an agent."""
        error = ApplicationError(why, *self._details())
        await _retry(lambda: self._activity.fail(error, last_heartbeat_details=self._details(), rpc_timeout=CALL_TIME))

    def _details(self) -> list[Trail]:
        """Send no trail until the job's plan has been read, since an empty one would hide the one in the plan."""
        return [self.trail] if self._has_trail else []


async def _retry(call: Callable[[], Awaitable[T]]) -> T:
    with translating_errors():
        while True:
            try:
                return await call()
            except WorkflowUpdateRPCTimeoutOrCancelledError:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from None
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND:
                    raise ReplacedError from None
                if not is_transient(error):
                    raise
            await asyncio.sleep(RETRY_SECONDS)
