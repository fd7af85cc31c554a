"""The format of the database, as the steps that build it.

The format version is the number of steps applied. A released step never changes; a new format is a new step.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import apsw

from moorage.core.errors import MoorageError
from moorage.store.backup import write_backup
from moorage.store.format2 import add_session_columns
from moorage.store.transactions import transaction

Migration = str | Callable[[apsw.Connection], None]

MIGRATIONS: Sequence[Migration] = (
    """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID;
    INSERT INTO meta VALUES ('root_id', lower(hex(randomblob(16)))), ('running', 0), ('is_backup', 0);

    CREATE TABLE sessions (
        key INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        title TEXT NOT NULL,
        status TEXT NOT NULL,
        cwd TEXT NOT NULL,
        model TEXT NOT NULL,
        mode TEXT NOT NULL,
        archived INTEGER NOT NULL,
        created_at REAL NOT NULL,
        updated_at REAL NOT NULL,
        last_seq INTEGER NOT NULL,
        snoozed_until REAL,
        parent_id TEXT,
        has_work INTEGER NOT NULL,          -- a host must load it at start-up
        crashes INTEGER NOT NULL DEFAULT 0, -- since it last made progress
        searched_seq INTEGER NOT NULL DEFAULT 0,
        set_aside TEXT                      -- the reason
    );
    CREATE INDEX sessions_by_time ON sessions (updated_at);
    CREATE INDEX sessions_by_parent ON sessions (parent_id) WHERE parent_id IS NOT NULL;
    CREATE INDEX sessions_with_work ON sessions (key) WHERE has_work;

    CREATE TABLE events (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        seq INTEGER NOT NULL,
        body BLOB NOT NULL,
        UNIQUE (session, seq)
    );

    -- The bytes of the request logged at `seq`: the first `kept` bytes of the one at `base`, then `rest`.
    CREATE TABLE requests (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        seq INTEGER NOT NULL,
        base INTEGER,
        kept INTEGER NOT NULL,
        rest BLOB NOT NULL,
        UNIQUE (session, seq)
    );

    CREATE TABLE blobs (hash TEXT NOT NULL UNIQUE, body BLOB NOT NULL);
    CREATE TABLE blob_uses (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        hash TEXT NOT NULL,
        PRIMARY KEY (session, hash)
    ) WITHOUT ROWID;
    CREATE INDEX blob_uses_by_hash ON blob_uses (hash);

    CREATE TABLE interactions (
        id TEXT NOT NULL UNIQUE,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        body BLOB -- null once closed
    );
    CREATE INDEX interactions_by_session ON interactions (session);
    CREATE INDEX open_interactions ON interactions (session) WHERE body IS NOT NULL;

    CREATE TABLE usage (
        session_id TEXT NOT NULL,
        request_id TEXT NOT NULL,
        at REAL NOT NULL,
        connection TEXT NOT NULL,
        provider TEXT NOT NULL,
        model TEXT NOT NULL,
        kind TEXT NOT NULL,
        status TEXT NOT NULL,
        input INTEGER NOT NULL,
        cache_read INTEGER NOT NULL,
        cache_write INTEGER NOT NULL,
        output INTEGER NOT NULL,
        cost REAL, -- null if unknown
        UNIQUE (session_id, request_id)
    );

    -- A row's id is its session's key, shifted left by 32 bits, plus its event's sequence.
    CREATE VIRTUAL TABLE search USING fts5 (text, content='', contentless_delete=1);

    CREATE TABLE receipts (
        command_id TEXT NOT NULL UNIQUE,
        digest BLOB NOT NULL,
        result BLOB NOT NULL,
        session INTEGER REFERENCES sessions ON DELETE CASCADE
    );
    CREATE INDEX receipts_by_session ON receipts (session);
    """,
    add_session_columns,
)
FEATURE_MIGRATIONS: dict[str, Sequence[Migration]] = {}  # the host adds each feature's, before it opens the database


def migrate(db: apsw.Connection, backups: Path, steps: Sequence[Migration] = MIGRATIONS) -> None:
    """Back the database up, and bring it to the latest format in one transaction."""
    version = db.pragma("user_version")
    if version > len(steps):
        raise _too_new(f"{db.filename} is in format {version}", len(steps), backups)
    if version < len(steps):
        if version:
            write_backup(db, backups / f"before-format-{len(steps)}.db", replace=True)
        with transaction(db):
            _run(db, steps[version:])
            db.pragma("user_version", len(steps))


def migrate_features(db: apsw.Connection, backups: Path) -> None:
    """Do the same for the features' own tables, whose versions are rows of `meta`."""
    query = "SELECT value FROM meta WHERE key = 'format of ' || ?"
    versions = {name: db.execute(query, (name,)).get or 0 for name in FEATURE_MIGRATIONS}
    for name, steps in FEATURE_MIGRATIONS.items():
        if versions[name] > len(steps):
            raise _too_new(f"The tables of {name} are in format {versions[name]}", len(steps), backups)
    if behind := {name: steps for name, steps in FEATURE_MIGRATIONS.items() if versions[name] < len(steps)}:
        if any(versions[name] for name in behind):  # a feature's first step only adds tables
            write_backup(db, backups / "before-feature-formats.db", replace=True)
        with transaction(db):
            for name, steps in behind.items():
                _run(db, steps[versions[name] :])
                db.execute("INSERT OR REPLACE INTO meta VALUES ('format of ' || ?, ?)", (name, len(steps)))


def _run(db: apsw.Connection, steps: Sequence[Migration]) -> None:
    for step in steps:
        if isinstance(step, str):
            db.execute(step).fetchall()
        else:
            step(db)


def _too_new(found: str, known: int, backups: Path) -> MoorageError:
    fix = f"Upgrade Moorage, or restore a copy from {backups}."
    return MoorageError("newer_format", f"{found}, and this Moorage knows formats up to {known}. {fix}")
