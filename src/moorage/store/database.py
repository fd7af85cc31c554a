"""Runs SQLite off the event loop.

One thread writes, on the only writing connection. Writes that queue up during a commit share the next one, so many
sessions cost one sync. A write's future resolves only once the write is on disk.
"""

import asyncio
import errno
import os
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import apsw

from moorage.core.errors import MoorageError
from moorage.store import erasing
from moorage.store.migrations import migrate, migrate_features
from moorage.store.transactions import transaction

READERS = 2
MAX_WRITES_PER_COMMIT = 256
BUSY_TIMEOUT_MS = 5000
CHECKPOINT_WAIT_MS = 50
WAL_KEPT_BYTES = 8 << 20

T = TypeVar("T")
Work = Callable[[apsw.Connection], T]

_STORAGE_FAULTS = (
    apsw.FullError,
    apsw.IOError,
    apsw.CantOpenError,
    apsw.ReadOnlyError,
    apsw.BusyError,
    apsw.CorruptError,
    apsw.NotADBError,
)


class StoreError(MoorageError):
    """The disk or the database file failed. An error in one write's own content is not a `StoreError`."""

    def __init__(self, path: Path, cause: Exception) -> None:
        damaged = isinstance(cause, apsw.CorruptError | apsw.NotADBError)
        fix = "Restore a backup of it" if damaged else "Free some space there, or check the disk"
        detail = cause.strerror if isinstance(cause, OSError) else str(cause).rpartition("Error: ")[2]
        super().__init__("store_failed", f"{path} could not be {'used' if damaged else 'written'}: {detail}. {fix}.")


class _Write(NamedTuple):
    work: Work[Any]
    done: asyncio.Future[Any]
    in_transaction: bool


class Database:
    def __init__(self, path: Path, backups: Path) -> None:
        self.path = path
        self.write_listeners: set[Callable[[], None]] = set()  # called on the event loop after each commit
        self.on_failure: Callable[[StoreError], None] = lambda _: None
        try:
            self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)  # closing it early would drop SQLite's locks
            self._writer = _connect(path)
            configure(self._writer, WAL_KEPT_BYTES)
            self._writer.pragma("synchronous", "full")
            self._writer.pragma("fullfsync", "on")
            migrate(self._writer, backups)
            migrate_features(self._writer, backups)
            self._page_bytes: int = self._writer.pragma("page_size")
        except (OSError, *_STORAGE_FAULTS) as error:
            raise StoreError(path, error) from None
        self._readers: queue.SimpleQueue[apsw.Connection] = queue.SimpleQueue()
        for _ in range(READERS):
            self._readers.put(self.open_reader())
        self._reading = ThreadPoolExecutor(READERS, "store-read")
        self._writes: queue.SimpleQueue[_Write | None] = queue.SimpleQueue()
        self._loop = asyncio.get_running_loop()
        self._writing = threading.Thread(target=self._serve_writes, name="store-write", daemon=True)
        self._writing.start()

    def open_reader(self) -> apsw.Connection:
        """Open a separate read-only connection, for work that takes long."""
        return _connect(self.path, apsw.SQLITE_OPEN_READONLY)

    async def read(self, work: Work[T]) -> T:
        """Run `work` on one snapshot."""
        return await self._loop.run_in_executor(self._reading, self._read, work)

    async def write(self, work: Work[T], *, in_transaction: bool = True) -> T:
        """Run `work` atomically. Once this is called, the work runs even if the caller is cancelled."""
        done: asyncio.Future[T] = self._loop.create_future()
        self._writes.put(_Write(work, done, in_transaction))
        return await done

    async def shrink(self) -> None:
        """Free the space of deleted rows."""

        def shrink(db: apsw.Connection) -> None:
            db.set_busy_timeout(CHECKPOINT_WAIT_MS)  # every session's writes wait while this waits for a reader
            try:
                erasing.shrink(db)
            finally:
                db.set_busy_timeout(BUSY_TIMEOUT_MS)

        await self.write(shrink, in_transaction=False)

    def close(self) -> None:
        self._writes.put(None)
        self._writing.join()
        self._reading.shutdown()
        for _ in range(READERS):
            self._readers.get().close()
        self._writer.close(force=True)
        os.close(self._file)

    def _read(self, work: Work[T]) -> T:
        db = self._readers.get()
        try:
            with transaction(db):
                return work(db)
        finally:
            self._readers.put(db)

    def _serve_writes(self) -> None:
        while first := self._writes.get():
            batch = [first]
            while len(batch) < MAX_WRITES_PER_COMMIT and not self._writes.empty():
                if (write := self._writes.get()) is None:
                    self._writes.put(None)
                    break
                batch.append(write)
            self._loop.call_soon_threadsafe(self._resolve, batch, self._commit(batch))

    def _commit(self, batch: list[_Write]) -> list[Any]:
        """Return each write's result or exception. If a group fails, its writes are retried one by one."""
        try:
            if all(write.in_transaction for write in batch):
                with transaction(self._writer):
                    results = [write.work(self._writer) for write in batch]
                    self._allocate()
                return results
            if len(batch) == 1:
                return [batch[0].work(self._writer)]
        except Exception as error:
            if len(batch) == 1:
                return [StoreError(self.path, error) if isinstance(error, _STORAGE_FAULTS) else error]
        return [self._commit([write])[0] for write in batch]

    def _allocate(self) -> None:
        """Reserve space for all pages now, so that a full disk never stops the write-ahead log from being emptied."""
        size = self._writer.pragma("page_count") * self._page_bytes
        if sys.platform == "linux" and size > (present := os.fstat(self._file).st_size):
            try:
                os.posix_fallocate(self._file, present, size - present)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise apsw.FullError("database or disk is full") from None

    def _resolve(self, batch: list[_Write], outcomes: list[Any]) -> None:
        for write, outcome in zip(batch, outcomes, strict=True):
            if isinstance(outcome, StoreError):
                self.on_failure(outcome)
            if write.done.cancelled():
                continue
            if isinstance(outcome, Exception):
                write.done.set_exception(outcome)
            else:
                write.done.set_result(outcome)
        for listener in self.write_listeners:
            listener()


def configure(db: apsw.Connection, wal_bytes: int) -> None:
    """Set the pragmas that each of Moorage's databases needs on its writing connection."""
    if db.pragma("page_count") == 0:
        db.pragma("auto_vacuum", "incremental")
    db.pragma("journal_mode", "wal")
    db.pragma("journal_size_limit", wal_bytes)
    db.pragma("secure_delete", "on")
    db.pragma("foreign_keys", "on")


def as_dicts(cursor: apsw.Cursor) -> list[dict[str, Any]]:
    return [dict(zip((column[0] for column in cursor.get_description()), row, strict=True)) for row in cursor]


def _connect(path: Path, flags: int = apsw.SQLITE_OPEN_READWRITE) -> apsw.Connection:
    db = apsw.Connection(str(path), flags=flags)
    db.set_busy_timeout(BUSY_TIMEOUT_MS)
    return db
