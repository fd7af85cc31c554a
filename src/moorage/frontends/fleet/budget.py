"""Enforces a job's own limits and its batch's cost ceiling, over all of the job's attempts together."""

import math

from msgspec.structs import replace

from moorage import protocol as p
from moorage.core.text import count, dollars, duration
from moorage.frontends.fleet.heartbeat import Heartbeat
from moorage.frontends.fleet.jobs import JobSpec
from moorage.frontends.fleet.tally import Tally

PRECISION = 1e-9  # sums of dollars that differ by less are equal


class Budget:
    def __init__(self, heartbeat: Heartbeat, job: JobSpec) -> None:
        self._heartbeat, self._job = heartbeat, job
        self._allowance = math.inf

    @property
    def _budget_left(self) -> float:
        return (self._job.budget or math.inf) - self._heartbeat.trail.cost

    def record_cost(self, tally: Tally) -> None:
        """Also count the steps after the last checkpoint, which were paid for but which a restored session lacks."""
        trail = self._heartbeat.trail
        lost = max(trail.lost_cost, trail.cost - tally.usage.cost)
        self._heartbeat.trail = replace(trail, lost_cost=lost, cost=tally.usage.cost + lost)

    async def is_at_ceiling(self) -> bool:
        """Report this job's cost to the batch, and ask whether anything is left."""
        if self._heartbeat.batch.max_cost:
            self._allowance = await self._heartbeat.spend()
        return self._allowance <= 0

    def limits(self, tally: Tally) -> p.Limits:
        job, money = self._job, min(self._allowance, self._budget_left)
        return p.Limits(
            max_cost=None if money == math.inf else money,
            max_steps=job.max_steps and job.max_steps - tally.steps,
            timeout_seconds=job.timeout and job.timeout - tally.seconds,
            unattended=True,
        )

    def exceeded_limit(self, tally: Tally) -> p.Failure | None:
        job = self._job
        if job.budget and self._budget_left < PRECISION:
            cost = dollars(self._heartbeat.trail.cost)
            message = f"The job has cost {cost}, and its budget is {dollars(job.budget)}."
            return p.Failure(code="max_cost", message=message)
        if job.max_steps and tally.steps >= job.max_steps:
            return p.Failure(code="max_steps", message=f"The job reached its limit of {count(job.max_steps, 'step')}.")
        if job.timeout and tally.seconds >= job.timeout:
            return p.Failure(code="timeout", message=f"The job reached its time limit of {duration(job.timeout)}.")
        return None

    def ended_at_ceiling(self, tally: Tally) -> bool:
        """Whether the turn hit the batch's ceiling and not the job's budget. The host sees only one limit."""
        error = tally.end.error if tally.end else None
        return bool(error and error.code == "max_cost" and not tally.usage.unpriced and self._budget_left >= PRECISION)
