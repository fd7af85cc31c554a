"""A job's own limits and its batch's ceiling, which hold over all of its attempts together."""

import math

from msgspec.structs import replace

from moorage import protocol as p
from moorage.core.text import count, dollars, duration
from moorage.frontends.fleet.hold import Hold
from moorage.frontends.fleet.jobs import Job
from moorage.frontends.fleet.tally import Tally

PRECISION = 1e-9  # of sums of dollars


class Budget:
    def __init__(self, hold: Hold, job: Job) -> None:
        self._hold, self._job = hold, job
        self._allowance = math.inf

    @property
    def _own_money(self) -> float:
        return (self._job.budget or math.inf) - self._hold.trail.cost

    def note(self, tally: Tally) -> None:
        """A session from a checkpoint knows nothing of the later steps, which were paid for all the same."""
        trail = self._hold.trail
        lost = max(trail.lost_cost, trail.cost - tally.usage.cost)
        self._hold.trail = replace(trail, lost_cost=lost, cost=tally.usage.cost + lost)

    async def is_at_ceiling(self) -> bool:
        """Asks the batch, which so learns of all that this job has cost."""
        if self._hold.batch.max_cost:
            self._allowance = await self._hold.spend()
        return self._allowance <= 0

    def limits(self, tally: Tally) -> p.Limits:
        job, money = self._job, min(self._allowance, self._own_money)
        return p.Limits(
            max_cost=None if money == math.inf else money,
            max_steps=job.max_steps and job.max_steps - tally.steps,
            timeout_seconds=job.timeout and job.timeout - tally.seconds,
            unattended=True,
        )

    def used_up(self, tally: Tally) -> p.Failure | None:
        job = self._job
        if job.budget and self._own_money < PRECISION:
            message = f"The job has cost {dollars(self._hold.trail.cost)}, and its budget is {dollars(job.budget)}."
            return p.Failure(code="max_cost", message=message)
        if job.max_steps and tally.steps >= job.max_steps:
            return p.Failure(code="max_steps", message=f"The job reached its limit of {count(job.max_steps, 'step')}.")
        if job.timeout and tally.seconds >= job.timeout:
            return p.Failure(code="timeout", message=f"The job reached its time limit of {duration(job.timeout)}.")
        return None

    def ended_at_ceiling(self, tally: Tally) -> bool:
        """The host knows one limit for a turn's cost. This tells which of ours it was."""
        error = tally.end.error if tally.end else None
        return bool(error and error.code == "max_cost" and not tally.usage.unpriced and self._own_money >= PRECISION)
