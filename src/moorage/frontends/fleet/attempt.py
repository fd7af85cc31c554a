"""One attempt at a job, from Temporal's word that it is ours to Temporal's acceptance of its outcome.

Whatever an attempt writes to the store has a name of its own, and counts only once Temporal has taken that name, in
a heartbeat or in the outcome. A fault of the job's ends the job. A fault of the machine's gives it back.
"""

import asyncio
import contextlib
import time
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from moorage import protocol as p
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.values import MODES
from moorage.frontends.fleet.budget import Budget
from moorage.frontends.fleet.disk import locked
from moorage.frontends.fleet.hold import Hold, ReplacedError
from moorage.frontends.fleet.jobs import Job
from moorage.frontends.fleet.machine import Claim, Machine, log
from moorage.frontends.fleet.racing import first_of
from moorage.frontends.fleet.records import Check, Outcome, Result, Status
from moorage.frontends.fleet.saving import Saver
from moorage.frontends.fleet.site import Site
from moorage.frontends.fleet.store import RESULT, Store
from moorage.frontends.fleet.tally import Tally

End = tuple[Status, p.Failure | None]

RENEW_AFTER = 0.2  # of a lease, since each renewal is an event in the session's log

_JOBS_FAULTS = ("repository", "mode", "no_model", "invalid_config", "invalid_request", "session_set_aside")
_WORKERS_FAULTS = ("no_model", "unauthorized", "quota", "unreachable", "untrusted")  # the next job would fail too
_CANCELLED: End = ("cancelled", None)
_AT_CEILING: End = ("cancelled", p.Failure(code="max_cost", message="The batch reached its cost ceiling."))


class HandedOverError(Exception):
    pass


class Attempt:
    _budget: Budget

    def __init__(self, machine: Machine, claim: Claim) -> None:
        self._machine, self._claim = machine, claim
        self._batch, self._folder = claim.order.batch, machine.folder_of(claim.order)
        self._hold = Hold(machine.temporal, claim, self._folder / "claim")
        self._name = self._folder.name
        self._site: Site | None = None
        self._is_well = True

    async def run(self) -> bool:
        """False if this machine was at fault."""
        async with contextlib.AsyncExitStack() as held:
            try:
                outcome = await first_of(self._work(held), self._hold.keep(self._renew))
                await self._hold.complete(outcome)
            except ReplacedError:
                log(f"{self._name}: no longer ours, so nothing is published.")
                await self._let_go()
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
        return self._is_well

    async def _work(self, held: contextlib.AsyncExitStack) -> Outcome | None:
        """None if the batch stopped before the job began."""
        claim = self._claim
        await held.enter_async_context(locked(self._folder))
        held.callback(self._hold.forget)
        store = await asyncio.to_thread(Store, self._machine.store_url or self._batch.store)
        planned = await asyncio.to_thread(store.planned, self._batch, claim.order.number)
        job, self._name = planned.job, f"{planned.job.id} ({self._batch.id})"
        self._budget = Budget(self._hold, job)
        await self._hold.leave(claim.trail or planned.trail)
        if claim.trail is None and await self._reason_to_stop():
            return None
        log(f"{self._name}: {'taken up' if claim.trail else 'begun'}, attempt {claim.attempt}.")
        try:
            site = await first_of(self._open_site(store, job), self._interruption())
            if site is None and claim.attempt == 1:
                return None
            end, check = await self._see_through(job, site, store) if site else (_CANCELLED, None)
        except MoorageError as fault:
            if fault.code not in _JOBS_FAULTS:
                raise
            end, check = ("failed", p.Failure(code=fault.code, message=fault.message)), None
            await self._let_go()
        return await self._conclude(store, job, end, check)

    async def _see_through(self, job: Job, site: Site, store: Store) -> tuple[End, Check | None]:
        saver = Saver(store, self._hold, site)
        end = await first_of(self._drive(site, saver), saver.now_and_then())
        if site.tally.commands and not self._hold.trail.is_final:
            await site.halt()
        await saver.save(is_final=end is not None and end[0] != "cancelled")
        if end is None:
            raise HandedOverError
        if end[0] != "completed" or not job.check:
            return end, None
        if check := await first_of(self._check(site, job.check), self._interruption()):
            return end, check
        await site.halt()
        return _CANCELLED, None

    async def _open_site(self, store: Store, job: Job) -> Site:
        machine = self._machine
        if MODES.index(mode := job.mode or machine.mode) > MODES.index(machine.mode):
            how = f"Lower the job's mode, or start the workers with --mode {mode}."
            raise MoorageError("mode", f"The job needs {mode} mode, and its worker allows {machine.mode}. {how}")
        self._site = site = await Site.open(machine, store, self._claim.order, job, mode, self._hold.trail)
        self._budget.note(site.tally)
        await self._renew()
        return site

    async def _drive(self, site: Site, saver: Saver) -> End | None:
        """Attaches to the work under way, or else sets it going, and follows it to its end. None is a handover."""
        tally, budget = site.tally, self._budget
        is_idle = not tally.has_begun or await site.is_idle()
        await site.catch_up()
        is_due = not tally.has_begun or tally.is_cut_short or budget.ended_at_ceiling(tally)
        while is_due or not is_idle:
            if is_idle:
                if failure := budget.used_up(tally):
                    return "failed", failure
                if (end := await self._reason_to_stop()) or self._machine.handing_over.is_set():
                    return end
                await self._secure_lease(site)
                await site.start(budget.limits(tally))
            await first_of(self._watch(site, saver), self._stop_when_told(site))
            budget.note(tally)
            is_idle = True
            is_due = tally.has_lapsed or (tally.is_cut_short and self._machine.handing_over.is_set())
        if tally.is_cut_short:
            return await self._reason_to_stop() or _CANCELLED
        assert tally.end is not None, "an idle session's turn has ended"
        return _AT_CEILING if budget.ended_at_ceiling(tally) else (tally.end.outcome, tally.end.error)

    async def _watch(self, site: Site, saver: Saver) -> None:
        async with contextlib.aclosing(site.until_idle()) as events:
            async for event in events:
                self._budget.note(site.tally)
                if isinstance(event, p.ToolFinished | p.AgentChanged):
                    saver.has_news.set()
                # A reply with no calls is the last, and is let stand whatever it cost.
                goes_on = isinstance(event, p.AgentChanged) or (isinstance(event, p.AssistantMessage) and event.calls)
                if goes_on and await self._budget.is_at_ceiling():
                    await site.stop()

    async def _stop_when_told(self, site: Site) -> None:
        await first_of(self._hold.is_cancelled.wait(), self._machine.handing_over.wait())
        await site.stop()
        await _for_ever()

    async def _reason_to_stop(self) -> End | None:
        if await self._budget.is_at_ceiling():
            return _AT_CEILING
        return _CANCELLED if self._hold.is_cancelled.is_set() else None

    async def _interruption(self) -> None:
        """Of a clone or a check. These cost nothing, so the ceiling lets them be."""

        async def cancellation() -> None:
            await self._hold.is_cancelled.wait()
            if await self._budget.is_at_ceiling():
                await _for_ever()

        async def handover() -> None:
            await self._machine.handing_over.wait()
            raise HandedOverError

        await first_of(cancellation(), handover())

    async def _check(self, site: Site, command: str) -> Check:
        while True:
            await self._secure_lease(site)
            if check := await site.check(command):
                return check

    async def _renew(self) -> None:
        if self._site and self._hold.until - self._site.leased_until >= RENEW_AFTER * self._batch.lease_seconds:
            await self._site.lease(self._hold.until)

    async def _secure_lease(self, site: Site) -> None:
        """Work begins only with time in hand. While Temporal does not answer, this waits."""
        while site.leased_until < time.time() + RENEW_AFTER * self._batch.lease_seconds:
            await self._hold.beat()
            await self._renew()

    async def _conclude(self, store: Store, job: Job, end: End, check: Check | None) -> Outcome:
        trail, site, (status, error) = self._hold.trail, self._site, end
        tally = site.tally if site else Tally()
        if error:
            is_misconfigured = error.code == "invalid_config" and not (job.model or job.engine)
            self._is_well = not is_misconfigured and error.code not in _WORKERS_FAULTS
        result = Result(
            id=job.id,
            status=status,
            error=error,
            answer=tally.answer,
            check=check,
            usage=replace(tally.usage, cost=trail.cost),
            steps=tally.steps,
            commit=site.commit if site else trail.commit,
            model=tally.model,
            mode=job.mode or self._machine.mode,
            worker=self._machine.temporal.identity,
            attempts=self._claim.attempt,
            batch=self._batch.id,
            digest=job.digest,
            checkpoint=trail.checkpoint,
        )
        name = f"{self._hold.store_folder}/{new_id()}{RESULT}"
        await asyncio.to_thread(store.put, name, msgspec.json.encode(result))
        await self._budget.is_at_ceiling()  # so that it is counted before this slot's next job asks
        log(f"{self._name}: {status}{f'. {error.message}' if error else '.'}")
        cost, passed = trail.cost_in_batch, check.passed if check else None
        return Outcome(number=self._claim.order.number, status=status, cost=cost, check_passed=passed, result=name)

    async def _let_go(self) -> bool:
        """Whether the job is known to have stopped here. If not, its lease will see to that."""
        try:
            if self._site:
                await asyncio.wait_for(self._site.halt(), self._batch.lease_seconds)
        except (MoorageError, TimeoutError):
            return False
        return True

    async def _give_back(self, why: str) -> None:
        # Until the site is open, an earlier attempt's session may be at work in it.
        is_stopped = await self._let_go() if self._site else not (self._folder / "site").exists()
        with contextlib.suppress(ReplacedError, MoorageError):
            if is_stopped:
                await self._hold.give_back(why)


async def _for_ever() -> NoReturn:
    while True:
        await asyncio.Event().wait()
