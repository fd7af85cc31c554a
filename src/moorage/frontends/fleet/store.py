"""The store that a batch's machines share: a folder, or anything that fsspec can open.

A file is written once and never changed, and a reader learns its name only after it is complete. So nothing here
needs a lock. Every method blocks.

    BATCH/jobs/PAGE.json                        a page of planned jobs
    BATCH/jobs/NUMBER-carried.{patch,jsonl}     where an earlier batch left a job
    BATCH/work/NUMBER/NAME.{patch,jsonl,json}   a checkpoint's patch and session, or a result
    BATCH/trails/NUMBER-NAME                    a checkpoint that Temporal accepted, until its job is collected
    BATCH/ledger/NUMBER.json                    outcomes that Temporal accepted
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import fsspec
import msgspec
from fsspec.implementations.local import LocalFileSystem

from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.frontends.fleet.disk import write_atomically
from moorage.frontends.fleet.records import Batch, LedgerEntry, PlannedJob, Trail

T = TypeVar("T")

PATCH, SESSION, RESULT = ".patch", ".jsonl", ".json"


class MissingObjectError(MoorageError):
    def __init__(self, message: str) -> None:
        super().__init__("not_in_store", message)


def without_credentials(text: str) -> str:
    return re.sub(r"://[^/@\s]*@", "://", text)


class Store:
    def __init__(self, url: str) -> None:
        self.address = without_credentials(url).partition("?")[0] if "://" in url else url
        with self._translating_errors():
            self._files, self._base = fsspec.url_to_fs(url)
        self._is_folder = isinstance(self._files, LocalFileSystem)
        if self._is_folder:
            self.address = self._base

    def put(self, name: str, data: bytes) -> None:
        path = f"{self._base}/{name}"
        with self._translating_errors():
            if self._is_folder:
                write_atomically(Path(path), data, durable=True)
                return
            with contextlib.suppress(OSError):  # an object store has no folders, and may refuse to make its bucket
                self._files.makedirs(path.rpartition("/")[0], exist_ok=True)
            self._files.pipe_file(path, data)

    def get(self, name: str) -> bytes:
        with self._translating_errors():
            try:
                return bytes(self._files.cat_file(f"{self._base}/{name}"))
            except FileNotFoundError:
                message = f"The store {self.address} has no {name}. Every machine needs the same --store."
                raise MissingObjectError(message) from None

    def load(self, name: str, kind: type[T]) -> T:
        with self._translating_errors():
            return msgspec.json.decode(self.get(name), type=kind)

    def discard(self, checkpoint: str) -> None:
        self.discard_trail(checkpoint)
        for suffix in (PATCH, SESSION):
            self._remove(checkpoint + suffix)

    def put_trail(self, checkpoint: str, trail: Trail) -> None:
        """Keep a copy, since Temporal forgets the trail of a job that is cancelled between two attempts."""
        self.put(_trail_name(checkpoint), msgspec.json.encode(trail))

    def discard_trail(self, checkpoint: str) -> None:
        self._remove(_trail_name(checkpoint))

    def trails(self, batch: Batch) -> Iterator[tuple[int, Trail]]:
        """Yield each trail with its job's number. A crash can leave a job with more than one."""
        paths = []
        with self._translating_errors(), contextlib.suppress(FileNotFoundError):
            self._files.invalidate_cache()
            paths = self._files.ls(f"{self._base}/{batch.id}/trails", detail=False)
        for path in paths:
            if found := re.search(r"/((\d+)-[^/]+)$", path):
                with contextlib.suppress(MissingObjectError):
                    yield int(found[2]), self.load(f"{batch.id}/trails/{found[1]}", Trail)

    def put_page(self, batch: Batch, page: int, jobs: list[PlannedJob]) -> None:
        self.put(f"{batch.id}/jobs/{page}.json", msgspec.json.encode(jobs))

    def planned(self, batch: Batch, number: int) -> PlannedJob:
        page, place = divmod(number, batch.page_size)
        return msgspec.json.decode(self.load(f"{batch.id}/jobs/{page}.json", list[msgspec.Raw])[place], type=PlannedJob)

    def put_entry(self, entry: LedgerEntry) -> None:
        self.planned(entry.batch, 0)  # a ledger in the wrong store would be read by nobody
        self.put(f"{entry.batch.id}/ledger/{entry.number}.json", msgspec.json.encode(entry))

    def entry(self, batch: Batch, number: int) -> LedgerEntry:
        return self.load(f"{batch.id}/ledger/{number}.json", LedgerEntry)

    def _remove(self, name: str) -> None:
        with contextlib.suppress(MoorageError), self._translating_errors():  # a leftover file only takes up space
            self._files.rm_file(f"{self._base}/{name}")

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except MoorageError:
            raise
        except Exception as error:  # each of fsspec's backends has errors of its own
            why = one_line(without_credentials(getattr(error, "strerror", None) or str(error)), 300).rstrip(".")
            raise MoorageError("store_failed", f"The store {self.address} cannot be used: {why}.") from None


def _trail_name(checkpoint: str) -> str:
    return re.sub(r"/work/(\d+)/", r"/trails/\1-", checkpoint)
