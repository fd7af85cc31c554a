"""The checkpoints' SQLite database. It is separate from the log, so that saving files never delays a session."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import apsw
import msgspec

from moorage.store import erasing
from moorage.store.database import configure
from moorage.store.migrations import Migration, migrate
from moorage.store.transactions import transaction
from moorage.workspace.errors import ToolError

WAL_KEPT_BYTES = 4 << 20

T = TypeVar("T")

# Paths are stored as bytes, since a file's name need not be valid UTF-8.
SCHEMA: Sequence[Migration] = (
    """
    CREATE TABLE contents (name TEXT NOT NULL UNIQUE, size INTEGER NOT NULL, body BLOB); -- no body: it is a file

    CREATE TABLE upkeep (tidied_at REAL NOT NULL, added_bytes INTEGER NOT NULL); -- one row
    INSERT INTO upkeep VALUES (strftime('%s'), 0);

    CREATE TABLE baselines (key TEXT PRIMARY KEY, top BLOB NOT NULL, state TEXT NOT NULL, used_at REAL NOT NULL);
    CREATE TABLE listings (
        baseline TEXT NOT NULL REFERENCES baselines ON DELETE CASCADE,
        folder BLOB NOT NULL,
        body BLOB NOT NULL,
        UNIQUE (baseline, folder)
    );

    CREATE TABLE windows (id TEXT PRIMARY KEY, body TEXT NOT NULL);

    CREATE TABLE turns (
        session TEXT NOT NULL,
        turn TEXT NOT NULL,
        at REAL NOT NULL,
        is_whole INTEGER NOT NULL DEFAULT 1, -- no change of the turn went unrecorded
        PRIMARY KEY (session, turn)
    );
    CREATE TABLE folders (session TEXT NOT NULL, path BLOB NOT NULL, UNIQUE (session, path));
    CREATE TABLE notes (
        session TEXT NOT NULL,
        turn TEXT NOT NULL,
        text TEXT NOT NULL,
        UNIQUE (session, turn, text),
        FOREIGN KEY (session, turn) REFERENCES turns ON DELETE CASCADE
    );

    CREATE TABLE heads ( -- where a turn found a repository's HEAD, and where it left it
        session TEXT NOT NULL,
        turn TEXT NOT NULL,
        repository BLOB NOT NULL,
        before TEXT NOT NULL,
        after TEXT NOT NULL,
        UNIQUE (session, turn, repository),
        FOREIGN KEY (session, turn) REFERENCES turns ON DELETE CASCADE
    );

    CREATE TABLE changes (
        id INTEGER PRIMARY KEY,
        path BLOB NOT NULL,
        before_mode INTEGER,
        before TEXT,
        after_mode INTEGER,
        after TEXT,
        is_private INTEGER NOT NULL,
        at REAL NOT NULL,
        batch INTEGER NOT NULL
    );
    CREATE TABLE claims (
        session TEXT NOT NULL,
        turn TEXT NOT NULL,
        change INTEGER NOT NULL,
        source TEXT NOT NULL, -- the window or the call
        certainty TEXT NOT NULL,
        PRIMARY KEY (session, turn, change, source),
        FOREIGN KEY (session, turn) REFERENCES turns ON DELETE CASCADE
    ) WITHOUT ROWID;

    CREATE TABLE trash (
        id TEXT NOT NULL UNIQUE,
        session TEXT NOT NULL, -- empty if it belongs to none
        path BLOB NOT NULL,
        mode INTEGER NOT NULL,
        content TEXT NOT NULL,
        size INTEGER NOT NULL,
        cause TEXT NOT NULL,
        is_intermediate INTEGER NOT NULL,
        at REAL NOT NULL,
        UNIQUE (session, path, content)
    );
    """,
)


class DamagedError(ToolError):
    """The database cannot be trusted any longer."""


class CheckpointDatabase:
    """Threads share one connection under a lock. SQLite's errors are raised as `ToolError`."""

    def __init__(self, path: Path, backups: Path) -> None:
        self.is_damaged = False
        self.path = path
        self._lock = threading.RLock()
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
        with self._translating_errors(), contextlib.ExitStack() as on_failure:
            self._db = apsw.Connection(str(path))
            on_failure.callback(self._db.close)
            configure(self._db, WAL_KEPT_BYTES)
            migrate(self._db, backups / "checkpoints", SCHEMA)
            on_failure.pop_all()

    def rows(self, query: str, *values: str | bytes | float) -> list[Any]:
        with self._lock:
            try:
                return self._db.execute(query, values).fetchall()
            except apsw.Error as error:
                raise self._translate(error) from None
            except UnicodeDecodeError:
                raise self._mark_damaged() from None

    @contextlib.contextmanager
    def writing(self, *, is_synced: bool = True) -> Iterator[apsw.Connection]:
        """Open a transaction, or join the open one. Unless `is_synced`, a power cut may undo it."""
        with self._lock, self._translating_errors():
            if self._db.in_transaction:
                yield self._db
                return
            self._db.execute("PRAGMA synchronous = full" if is_synced else "PRAGMA synchronous = normal")
            with transaction(self._db):
                yield self._db

    @contextlib.contextmanager
    def decoding(self) -> Iterator[None]:
        """Treat a failure to decode a stored value as damage, which SQLite itself does not notice."""
        try:
            yield
        except (ValueError, msgspec.MsgspecError):
            raise self._mark_damaged() from None

    def check(self) -> None:
        if self.rows("PRAGMA quick_check(1)") != [("ok",)]:
            raise self._mark_damaged()

    def shrink(self) -> None:
        """Free the space of deleted rows, and leave no trace of them in the write-ahead log."""
        with self._lock, self._translating_errors():
            erasing.shrink(self._db)

    def erase(self, table: str, rowids: list[int]) -> None:
        """Delete rows, even if the disk is nearly full."""
        with self._lock, self._translating_errors():
            try:
                with transaction(self._db):
                    erasing.delete_rows(self._db, table, rowids)
            except apsw.FullError:
                erasing.erase_in_steps(self._db, table, rowids)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except apsw.Error as error:
            raise self._translate(error) from None

    def _mark_damaged(self) -> DamagedError:
        self.is_damaged = True
        return DamagedError(f"{self.path} is damaged, so a new one takes its place")

    def _translate(self, error: apsw.Error) -> ToolError:
        if isinstance(error, apsw.CorruptError | apsw.NotADBError):
            return self._mark_damaged()
        if isinstance(error, apsw.FullError):
            return ToolError(f"the disk that holds {self.path.parent} is full")
        return ToolError(f"{self.path} could not be used: {str(error).rpartition('Error: ')[2]}")


def to_json(value: object) -> str:
    """Encode with the standard library, which unlike msgspec accepts file names that are not valid UTF-8."""
    return json.dumps(msgspec.to_builtins(value))


def from_json(text: str | bytes, kind: type[T]) -> T:
    return msgspec.convert(json.loads(text), kind)
