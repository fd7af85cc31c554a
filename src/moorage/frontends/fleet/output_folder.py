"""The output folder holds the results, and is all that `fleet run` needs to find what is unfinished.

A job's `ID.json` is written after its patch and its session, and each file is replaced atomically. Every method blocks.
"""

import contextlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from moorage.core.errors import MoorageError
from moorage.core.values import Failure
from moorage.frontends.fleet.disk import write_atomically
from moorage.frontends.fleet.jobs import JobSpec
from moorage.frontends.fleet.records import Batch, JobOutcome, JobResult, JobUsage, PlannedJob, Trail
from moorage.frontends.fleet.store import PATCH, SESSION, MissingObjectError, Store
from moorage.frontends.fleet.workflows import MAX_ATTEMPTS

_LOST = f"None of its {MAX_ATTEMPTS} attempts reached an end. The workers' logs say why."


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.own = path / ".fleet"  # no job's id starts with a dot

    def batch(self) -> Batch | None:
        """Return the latest batch that was started for this folder."""
        try:
            return msgspec.json.decode((self.own / "batch.json").read_bytes(), type=Batch)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except msgspec.DecodeError:
            message = f"{self.own / 'batch.json'} is damaged. If `moorage fleet status` shows no batch, remove it."
            raise MoorageError("damaged", message) from None

    def begin(self, batch: Batch) -> None:
        write_atomically(self.own / "batch.json", msgspec.json.encode(batch), durable=True)

    def require_no_clash(self, jobs: Iterable[JobSpec]) -> None:
        """A job named `package` must not replace package.json. Before the first batch, every file is the user's."""
        is_new = self.batch() is None
        paths = {path.name.casefold(): path for path in self.path.iterdir()}
        for name in (job.id + end for job in jobs for end in (".json", ".patch", ".session.jsonl")):
            if (path := paths.get(name.casefold())) and (is_new or _is_other_json(path)):
                raise MoorageError("usage", f"A result would replace {path}. Move it, or use another --out.")

    def collected(self, batch: Batch) -> int:
        """Return how many entries of the batch's ledger have been copied here."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            return int((self.own / batch.id).read_text())
        return 0

    def set_collected(self, batch: Batch, entries: int) -> None:
        write_atomically(self.own / batch.id, b"%d" % entries)

    def collect(self, store: Store, batch: Batch, outcome: JobOutcome) -> JobResult:
        result = store.load(outcome.result, JobResult) if outcome.result else _lost(store, batch, outcome)
        session = self.path / f"{result.id}.session.jsonl"
        if result.checkpoint:
            write_atomically(session, store.get(result.checkpoint + SESSION), durable=True)
        else:
            session.unlink(missing_ok=True)
        patch = store.get(result.checkpoint + PATCH) if result.checkpoint else b""
        write_atomically(self.path / f"{result.id}.patch", patch, durable=True)
        text = msgspec.json.format(msgspec.json.encode(result)) + b"\n"
        write_atomically(self.path / f"{result.id}.json", text, durable=True)
        if result.checkpoint:
            store.discard_trail(result.checkpoint)
        return result

    def collect_unfinished(self, store: Store, batch: Batch) -> None:
        """Collect the jobs that have a checkpoint but no outcome, after the ended batch's ledger was collected."""
        for number, trail in sorted(store.trails(batch), key=lambda found: -found[1].cost):
            job = store.planned(batch, number).job
            if (result := self.results([job]).get(job.id)) is None or result.batch != batch.id:
                with contextlib.suppress(MissingObjectError):
                    self.collect(store, batch, JobOutcome(number=number, status="cancelled", trail=trail))

    def results(self, jobs: Iterable[JobSpec]) -> dict[str, JobResult]:
        """Return the results of these jobs, except those for a job that has been edited since."""
        found = {}
        for job in jobs:
            with contextlib.suppress(FileNotFoundError, msgspec.DecodeError, UnicodeError):
                result = msgspec.json.decode((self.path / f"{job.id}.json").read_bytes(), type=JobResult)
                if result.digest == job.digest:
                    found[job.id] = result
        return found

    def plan_job(self, store: Store, name: str, job: JobSpec, result: JobResult | None) -> PlannedJob:
        """Resume a stopped job from its files in this folder, since its earlier store may be gone."""
        if result is None or not result.can_resume:
            return PlannedJob(job=job)
        try:
            patch, session = ((self.path / f"{job.id}{end}").read_bytes() for end in (".patch", ".session.jsonl"))
        except FileNotFoundError:
            return PlannedJob(job=job)
        store.put(name + PATCH, patch)
        store.put(name + SESSION, session)
        cost = result.usage.cost
        return PlannedJob(job=job, trail=Trail(checkpoint=name, commit=result.commit, cost=cost, earlier_cost=cost))


def _is_other_json(path: Path) -> bool:
    try:
        if path.suffix.lower() == ".json":
            msgspec.json.decode(path.read_bytes(), type=JobResult)
    except (msgspec.DecodeError, UnicodeError) as error:
        return isinstance(error, msgspec.ValidationError)  # a result that was cut short is done again
    return False


def _lost(store: Store, batch: Batch, outcome: JobOutcome) -> JobResult:
    planned = store.planned(batch, outcome.number)
    trail = outcome.trail or planned.trail
    return JobResult(
        id=planned.job.id,
        status=outcome.status,
        error=Failure(code="attempts_lost", message=_LOST) if outcome.status == "failed" else None,
        usage=JobUsage(cost=trail.cost),
        commit=trail.commit,
        batch=batch.id,
        digest=planned.job.digest,
        checkpoint=trail.checkpoint,
    )
