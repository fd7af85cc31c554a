"""Deletes rows on a disk that is almost full.

SQLite first writes each changed page to its write-ahead log, so one large delete needs as much space as it frees. Here
rows are deleted a few at a time, and that log is emptied after each step. Overwriting their pages would need space too,
so the pages are cut off the end of the file instead.
"""

import contextlib
from collections.abc import Iterator

import apsw

from moorage.store.transactions import transaction

ROWS_PER_STEP = 8
PAGES_PER_STEP = 16


def delete_rows(db: apsw.Connection, table: str, rowids: list[int]) -> None:
    db.executemany(f"DELETE FROM {table} WHERE rowid = ?", [(rowid,) for rowid in rowids])


def erase_in_steps(db: apsw.Connection, table: str, rowids: list[int]) -> None:
    """Do not call this inside a transaction."""
    with _without_overwriting(db):
        for start in range(0, len(rowids), ROWS_PER_STEP):
            empty_wal(db)
            with transaction(db):
                delete_rows(db, table, rowids[start : start + ROWS_PER_STEP])
        _shrink_in_steps(db)


def shrink(db: apsw.Connection) -> None:
    """Free the space of deleted rows, and leave no trace of them in the write-ahead log."""
    empty_wal(db)
    try:
        db.execute("PRAGMA incremental_vacuum").fetchall()
    except apsw.FullError:
        with contextlib.suppress(apsw.FullError), _without_overwriting(db):
            _shrink_in_steps(db)
    empty_wal(db)


def _shrink_in_steps(db: apsw.Connection) -> None:
    for _ in range(0, db.pragma("freelist_count"), PAGES_PER_STEP):
        empty_wal(db)
        db.execute(f"PRAGMA incremental_vacuum({PAGES_PER_STEP})").fetchall()
    empty_wal(db)


def empty_wal(db: apsw.Connection) -> None:
    with contextlib.suppress(apsw.FullError):
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


@contextlib.contextmanager
def _without_overwriting(db: apsw.Connection) -> Iterator[None]:
    db.execute("PRAGMA secure_delete = fast").fetchall()
    try:
        yield
    finally:
        db.execute("PRAGMA secure_delete = on").fetchall()
