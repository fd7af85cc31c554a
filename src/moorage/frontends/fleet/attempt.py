"""One attempt at a job, from Temporal assigning it to this worker until Temporal accepts its outcome.

Everything that an attempt writes to the store has a unique name, and counts only once Temporal has accepted that name,
in a heartbeat or in the outcome. An error in the job ends the job. An error of this machine's returns it to the queue.
"""

import asyncio
import contextlib
import time
from collections.abc import Coroutine
from typing import Any, NoReturn, TypeVar

import msgspec
from msgspec.structs import replace

from moorage import protocol as p
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.values import MODES
from moorage.frontends.fleet.budget import Budget
from moorage.frontends.fleet.checkpointer import Checkpointer
from moorage.frontends.fleet.disk import locked
from moorage.frontends.fleet.heartbeat import Heartbeat, ReplacedError
from moorage.frontends.fleet.job_session import JobSession
from moorage.frontends.fleet.jobs import JobSpec
from moorage.frontends.fleet.machine import AttemptRecord, Machine, log
from moorage.frontends.fleet.records import CheckResult, JobOutcome, JobResult, Status
from moorage.frontends.fleet.store import RESULT, Store
from moorage.frontends.fleet.tally import Tally

End = tuple[Status, p.Failure | None]

RENEW_AFTER = 0.2  # the part of a lease between renewals, each of which is a logged event

_JOB_ERRORS = ("repository", "mode", "no_model", "invalid_config", "invalid_request", "session_set_aside")
_WORKER_ERRORS = ("no_model", "unauthorized", "quota", "unreachable", "untrusted")  # the next job would fail too
_CANCELLED: End = ("cancelled", None)
_AT_CEILING: End = ("cancelled", p.Failure(code="max_cost", message="The batch reached its cost ceiling."))

T = TypeVar("T")


class HandedOverError(Exception):
    """The worker is shutting down, so another must continue the job."""


class Attempt:
    _budget: Budget

    def __init__(self, machine: Machine, claim: AttemptRecord) -> None:
        self._machine, self._claim = machine, claim
        self._batch, self._folder = claim.order.batch, machine.folder_of(claim.order)
        self._heartbeat = Heartbeat(machine.temporal, claim, self._folder / "claim")
        self._name = self._folder.name
        self._session: JobSession | None = None
        self._is_healthy = True
        self._renewal_seconds = RENEW_AFTER * self._batch.lease_seconds

    async def run(self) -> bool:
        """Run the attempt. Return False if it failed because of this machine."""
        async with contextlib.AsyncExitStack() as stack:
            try:
                outcome = await first_of(self._work(stack), self._heartbeat.run_forever(self._renew))
                await self._heartbeat.complete(outcome)
            except ReplacedError:
                log(f"{self._name}: no longer ours, so nothing is published.")
                await self._halt()
            except HandedOverError:
                log(f"{self._name}: handed over.")
                await self._give_back("A worker was shut down.")
            except Exception as error:  # whatever it is, the other slots go on
                code = error.code if isinstance(error, MoorageError) else type(error).__name__
                log(f"{self._name}: given back ({code}). {error}")
                await self._give_back(f"Worker {self._machine.temporal.identity} had a fault ({code}). See its log.")
                return False
            else:
                await self._machine.clear(self._folder)
        return self._is_healthy

    async def _work(self, stack: contextlib.AsyncExitStack) -> JobOutcome | None:
        """Return None if the batch stopped before the job began."""
        claim = self._claim
        await stack.enter_async_context(locked(self._folder))
        stack.callback(self._heartbeat.forget)
        store = await asyncio.to_thread(Store, self._machine.store_url or self._batch.store)
        planned = await asyncio.to_thread(store.planned, self._batch, claim.order.number)
        job, self._name = planned.job, f"{planned.job.id} ({self._batch.id})"
        self._budget = Budget(self._heartbeat, job)
        await self._heartbeat.save_trail(claim.trail or planned.trail)
        if claim.trail is None and await self._reason_to_stop():
            return None
        log(f"{self._name}: {'taken up' if claim.trail else 'begun'}, attempt {claim.attempt}.")
        try:
            session = await first_of(self._open_session(store, job), self._interruption())
            if session is None and claim.attempt == 1:
                return None
            end, check = await self._run_and_check(job, session, store) if session else (_CANCELLED, None)
        except MoorageError as error:
            if error.code not in _JOB_ERRORS:
                raise
            end, check = ("failed", p.Failure(code=error.code, message=error.message)), None
            await self._halt()
        return await self._store_result(store, job, end, check)

    async def _run_and_check(self, job: JobSpec, session: JobSession, store: Store) -> tuple[End, CheckResult | None]:
        checkpointer = Checkpointer(store, self._heartbeat, session)
        end = await first_of(self._drive(session, checkpointer), checkpointer.save_periodically())
        if session.tally.commands and not self._heartbeat.trail.is_final:
            await session.halt()
        await checkpointer.save(is_final=end is not None and end[0] != "cancelled")
        if end is None:
            raise HandedOverError
        if end[0] != "completed" or not job.check:
            return end, None
        if check := await first_of(self._check(session, job.check), self._interruption()):
            return end, check
        await session.halt()
        return _CANCELLED, None

    async def _open_session(self, store: Store, job: JobSpec) -> JobSession:
        machine = self._machine
        if MODES.index(mode := job.mode or machine.mode) > MODES.index(machine.mode):
            how = f"Lower the job's mode, or start the workers with --mode {mode}."
            raise MoorageError("mode", f"The job needs {mode} mode, and its worker allows {machine.mode}. {how}")
        session = await JobSession.open(machine, store, self._claim.order, job, mode, self._heartbeat.trail)
        self._session = session
        self._budget.record_cost(session.tally)
        await self._renew()
        return session

    async def _drive(self, session: JobSession, checkpointer: Checkpointer) -> End | None:
        """Attach to the running work or start it, and follow it to its end. Return None on a handover."""
        tally, budget = session.tally, self._budget
        is_idle = not tally.has_begun or await session.is_idle()
        await session.catch_up()
        is_due = not tally.has_begun or tally.is_cut_short or budget.ended_at_ceiling(tally)
        while is_due or not is_idle:
            if is_idle:
                if failure := budget.exceeded_limit(tally):
                    return "failed", failure
                if (end := await self._reason_to_stop()) or self._machine.handing_over.is_set():
                    return end
                await self._secure_lease(session)
                await session.start(budget.limits(tally))
            await first_of(self._watch(session, checkpointer), self._stop_on_signal(session))
            budget.record_cost(tally)
            is_idle = True
            is_due = tally.has_lapsed or (tally.is_cut_short and self._machine.handing_over.is_set())
        if tally.is_cut_short:
            return await self._reason_to_stop() or _CANCELLED
        assert tally.end is not None, "an idle session's turn has ended"
        return _AT_CEILING if budget.ended_at_ceiling(tally) else (tally.end.outcome, tally.end.error)

    async def _watch(self, session: JobSession, checkpointer: Checkpointer) -> None:
        async with contextlib.aclosing(session.until_idle()) as events:
            async for event in events:
                self._budget.record_cost(session.tally)
                if isinstance(event, p.ToolFinished | p.AgentChanged):
                    checkpointer.has_changes.set()
                # A reply with no calls ends the turn, so it is kept whatever it cost.
                has_calls = isinstance(event, p.AssistantMessage) and event.calls
                will_continue = has_calls or isinstance(event, p.AgentChanged)
                if will_continue and await self._budget.is_at_ceiling():
                    await session.stop()

    async def _stop_on_signal(self, session: JobSession) -> None:
        await first_of(self._heartbeat.is_cancelled.wait(), self._machine.handing_over.wait())
        await session.stop()
        await _wait_forever()

    async def _reason_to_stop(self) -> End | None:
        if await self._budget.is_at_ceiling():
            return _AT_CEILING
        return _CANCELLED if self._heartbeat.is_cancelled.is_set() else None

    async def _interruption(self) -> None:
        """Return when a clone or a check must stop. They cost nothing, so the cost ceiling does not stop them."""

        async def cancellation() -> None:
            await self._heartbeat.is_cancelled.wait()
            if await self._budget.is_at_ceiling():
                await _wait_forever()

        async def handover() -> None:
            await self._machine.handing_over.wait()
            raise HandedOverError

        await first_of(cancellation(), handover())

    async def _check(self, session: JobSession, command: str) -> CheckResult:
        while True:
            await self._secure_lease(session)
            if check := await session.check(command):
                return check

    async def _renew(self) -> None:
        if self._session and self._heartbeat.until - self._session.leased_until >= self._renewal_seconds:
            await self._session.lease(self._heartbeat.until)

    async def _secure_lease(self, session: JobSession) -> None:
        """Wait until the lease has enough time left to start work, for as long as Temporal does not answer."""
        while session.leased_until < time.time() + self._renewal_seconds:
            await self._heartbeat.beat()
            await self._renew()

    async def _store_result(self, store: Store, job: JobSpec, end: End, check: CheckResult | None) -> JobOutcome:
        trail, session, (status, error) = self._heartbeat.trail, self._session, end
        tally = session.tally if session else Tally()
        if error:
            is_misconfigured = error.code == "invalid_config" and not (job.model or job.engine)
            self._is_healthy = not is_misconfigured and error.code not in _WORKER_ERRORS
        result = JobResult(
            id=job.id,
            status=status,
            error=error,
            answer=tally.answer,
            check=check,
            usage=replace(tally.usage, cost=trail.cost),
            steps=tally.steps,
            commit=session.commit if session else trail.commit,
            model=tally.model,
            mode=job.mode or self._machine.mode,
            worker=self._machine.temporal.identity,
            attempts=self._claim.attempt,
            batch=self._batch.id,
            digest=job.digest,
            checkpoint=trail.checkpoint,
        )
        name = f"{self._heartbeat.store_folder}/{new_id()}{RESULT}"
        await asyncio.to_thread(store.put, name, msgspec.json.encode(result))
        await self._budget.is_at_ceiling()  # so that it is counted before this slot's next job asks
        log(f"{self._name}: {status}{f'. {error.message}' if error else '.'}")
        cost, passed = trail.cost_in_batch, check.passed if check else None
        return JobOutcome(number=self._claim.order.number, status=status, cost=cost, check_passed=passed, result=name)

    async def _halt(self) -> bool:
        """Stop the job here, and return whether it is known to have stopped. If not, its lease will stop it."""
        try:
            if self._session:
                await asyncio.wait_for(self._session.halt(), self._batch.lease_seconds)
        except (MoorageError, TimeoutError):
            return False
        return True

    async def _give_back(self, why: str) -> None:
        # Until this attempt has opened the session, an earlier attempt's session may still be working in the folder.
        is_stopped = await self._halt() if self._session else not (self._folder / "site").exists()
        with contextlib.suppress(ReplacedError, MoorageError):
            if is_stopped:
                await self._heartbeat.give_back(why)


async def _wait_forever() -> NoReturn:
    while True:
        await asyncio.Event().wait()


async def first_of(*works: Coroutine[Any, Any, T]) -> T:
    """Return or raise the outcome of the first to end. The others are cancelled and awaited."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
