"""The state that a worker's attempts share, and their folders on its disk.

    fleet/clones/HASH/         a repository's clone
    fleet/jobs/BATCH-NUMBER/   a job's working copy, with records of its attempt (`claim`) and session (`site`)

Whoever uses one of these folders holds its lock.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from temporalio.client import Client as Temporal

from moorage import protocol as p
from moorage.client import Client, local_environment
from moorage.core.errors import MoorageError
from moorage.core.values import Mode, Value
from moorage.frontends.common.output import note
from moorage.frontends.fleet.disk import locked, read_record, remove
from moorage.frontends.fleet.records import JobRef, Trail
from moorage.root import is_locked

KEEP_JOBS_SECONDS = 86400
KEEP_CLONES_SECONDS = 7 * 86400

_PRIVATE_VARIABLES = ("TEMPORAL_", "FSSPEC_")


class AttemptRecord(Value, frozen=True, kw_only=True):
    """An attempt as Temporal assigned it, with its latest trail. It stays on disk until the attempt ends."""

    token: bytes
    attempt: int
    order: JobRef
    trail: Trail | None


class JobSessionRecord(Value, frozen=True, kw_only=True):
    """A working copy and its session. `id` is in their checkpoints' names, and `origin` is the one they began at."""

    id: str
    session_id: str
    commit: str
    origin: str | None

    def is_at_or_past(self, checkpoint: str | None) -> bool:
        return checkpoint is None or checkpoint == self.origin or f"/{self.id}-" in checkpoint


def log(text: str) -> None:
    note(f"{time.strftime('%H:%M:%S')} {text}")


class Machine:
    def __init__(self, temporal: Temporal, host: Client, home: Path, mode: Mode, store_url: str | None) -> None:
        self.temporal, self.host = temporal, host
        self.mode, self.store_url = mode, store_url
        self.clones, self._jobs = home / "clones", home / "jobs"
        self.environment = {k: v for k, v in local_environment().items() if not k.startswith(_PRIVATE_VARIABLES)}
        self.handing_over = asyncio.Event()
        home.mkdir(mode=0o700, exist_ok=True)

    def folder_of(self, order: JobRef) -> Path:
        return self._jobs / f"{order.batch.id}-{order.number}"

    def abandoned_claims(self, queue: str) -> Iterator[AttemptRecord]:
        """Yield a dead worker's attempts. Another queue's are skipped, since its mode and keys may differ."""
        for path in self._jobs.glob("*/claim"):
            claim = None if is_locked(path.with_name("lock")) else read_record(path, AttemptRecord)
            if claim and claim.order.batch.queue == queue:
                yield claim

    async def end_session(self, session_id: str) -> None:
        with contextlib.suppress(MoorageError):  # it is gone already, or is left to the machine's owner
            await self.host.call(p.SessionDelete(session_id=session_id))

    async def clear(self, folder: Path) -> None:
        if record := read_record(folder / "site", JobSessionRecord):
            with contextlib.suppress(MoorageError):
                await self.host.call(p.HooksFinish(session_id=record.session_id))
            await self.end_session(record.session_id)
        await remove(folder)

    async def sweep(self, now: float) -> None:
        """Remove the jobs that continued elsewhere, and the clones that no job has used for a while."""
        for parent, seconds in ((self._jobs, KEEP_JOBS_SECONDS), (self.clones, KEEP_CLONES_SECONDS)):
            for lock in parent.glob("*/lock"):
                with contextlib.suppress(FileNotFoundError):
                    if lock.stat().st_mtime < now - seconds and not is_locked(lock):
                        async with locked(lock.parent):
                            await self.clear(lock.parent)
