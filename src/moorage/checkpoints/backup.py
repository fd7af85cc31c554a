"""Copies the turns' records and the trash into one SQLite file, and adds such a file to a root's checkpoints.

Baselines and mirrors are left out, since a scan rebuilds them. So a backup grows with what the agents changed, and not
with the projects. It is written without any lock, so a content that is tidied away meanwhile is simply left out.
"""

import contextlib
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import apsw

from moorage.checkpoints import records
from moorage.checkpoints.database import SCHEMA, from_json, to_json
from moorage.checkpoints.tracker import Tracker
from moorage.checkpoints.versions import is_linked, linked_name
from moorage.checkpoints.windows import Author, CommandWindow
from moorage.store.backup import new_backup
from moorage.store.database import BUSY_TIMEOUT_MS
from moorage.store.disk import create_private, scratch_name, sync
from moorage.store.migrations import migrate
from moorage.store.transactions import transaction
from moorage.workspace.errors import ToolError

PIECE_BYTES = 1 << 20

_COPY = """
    CREATE TABLE files (name TEXT PRIMARY KEY, mode INTEGER NOT NULL, modified INTEGER NOT NULL);
    CREATE TABLE pieces (name TEXT NOT NULL, body BLOB NOT NULL); -- of the files, in order
    CREATE INDEX pieces_by_name ON pieces (name);
    INSERT INTO turns SELECT * FROM live.turns;
    INSERT INTO folders SELECT * FROM live.folders;
    INSERT INTO notes SELECT * FROM live.notes ORDER BY rowid;
    INSERT INTO heads SELECT * FROM live.heads ORDER BY rowid;
    INSERT INTO claims SELECT * FROM live.claims;
    INSERT INTO changes SELECT * FROM live.changes WHERE id IN (SELECT change FROM main.claims);
    INSERT INTO trash SELECT * FROM live.trash;
    CREATE TEMP TABLE needed AS
        SELECT before AS name FROM main.changes UNION SELECT after FROM main.changes
        UNION SELECT content FROM main.trash;
    INSERT INTO contents SELECT * FROM live.contents WHERE name IN needed;
"""
_CHOOSE = """
    CREATE TEMP TABLE known AS SELECT value AS session FROM json_each(:sessions) UNION SELECT '';
    CREATE TEMP TABLE new_turns AS
        SELECT session, turn FROM saved.turns WHERE session IN known EXCEPT SELECT session, turn FROM main.turns;
    INSERT INTO new_turns -- those of which the root knows only that their changes are lost
        SELECT session, turn FROM main.turns WHERE NOT is_whole INTERSECT SELECT session, turn FROM saved.claims
        EXCEPT SELECT session, turn FROM main.claims;
    CREATE TEMP TABLE new_claims AS SELECT * FROM saved.claims WHERE (session, turn) IN new_turns;
    CREATE TEMP TABLE new_changes AS SELECT * FROM saved.changes WHERE id IN (SELECT change FROM new_claims);
    CREATE TEMP TABLE new_trash AS
        SELECT * FROM saved.trash WHERE session IN known AND id NOT IN (SELECT id FROM main.trash);
    CREATE TEMP TABLE needed AS
        SELECT before AS name FROM new_changes UNION SELECT after FROM new_changes UNION SELECT content FROM new_trash;
"""
_RENAME = """
    UPDATE new_changes SET before = :new WHERE before = :old;
    UPDATE new_changes SET after = :new WHERE after = :old;
    UPDATE new_trash SET content = :new WHERE content = :old;
"""
# A change's id gives its order. The turns that a root lacks are older than those that it has.
_SHIFT = "SELECT ifnull(min(0, (SELECT min(id) FROM main.changes)) - 1 - (SELECT max(id) FROM new_changes), 0)"
_ADD = """
    INSERT OR IGNORE INTO main.contents SELECT * FROM saved.contents WHERE name IN needed;
    REPLACE INTO main.turns SELECT * FROM saved.turns WHERE (session, turn) IN new_turns;
    INSERT OR IGNORE INTO main.folders SELECT * FROM saved.folders WHERE session IN known;
    INSERT OR IGNORE INTO main.notes SELECT * FROM saved.notes WHERE (session, turn) IN new_turns ORDER BY rowid;
    INSERT OR IGNORE INTO main.heads SELECT * FROM saved.heads WHERE (session, turn) IN new_turns ORDER BY rowid;
    INSERT INTO main.changes
        SELECT id + :shift, path, before_mode, before, after_mode, after, is_private, at, batch + :shift
        FROM new_changes;
    INSERT INTO main.claims SELECT session, turn, change + :shift, source, certainty FROM new_claims;
    INSERT OR IGNORE INTO main.trash SELECT * FROM new_trash;
"""


def beside(log: Path) -> Path:
    """Return the name of the file that holds the checkpoints of a backup of the log."""
    return log.with_name(f"{log.name}.checkpoints")


def write(database: Path, contents: Path, target: Path, at_work: Iterable[Author]) -> None:
    """Write a backup. The turns that are `at_work`, or have a command running, are marked in it as incomplete."""
    with new_backup(target) as scratch, contextlib.closing(apsw.Connection(str(scratch))) as db:
        db.execute("PRAGMA journal_mode = off; PRAGMA synchronous = off").fetchall()
        migrate(db, target.parent, SCHEMA)
        db.set_busy_timeout(BUSY_TIMEOUT_MS)
        db.execute("ATTACH ? AS live", (str(database),))
        with transaction(db):
            db.execute(_COPY)
            windows = [from_json(body, CommandWindow) for (body,) in _rows(db, "SELECT body FROM live.windows")]
        db.execute("DETACH live")
        with transaction(db):
            records.mark_incomplete(db, {*at_work, *(author for window in windows for author in window.authors)})
            query = "SELECT name FROM contents WHERE body IS NULL UNION SELECT name FROM needed WHERE name LIKE '@%'"
            for (name,) in _rows(db, query):
                _save_file(db, contents / name)


def _save_file(db: apsw.Connection, path: Path) -> None:
    """Save a content that is a file. A linked one is saved only if the link is its last copy."""
    try:
        with path.open("rb") as file:
            info = os.fstat(file.fileno())
            if not is_linked(path.name) or (info.st_nlink == 1 and linked_name(info) == path.name):
                db.execute("INSERT INTO files VALUES (?, ?, ?)", (path.name, info.st_mode, info.st_mtime_ns))
                while piece := file.read(PIECE_BYTES):
                    db.execute("INSERT INTO pieces VALUES (?, ?)", (path.name, piece))
    except FileNotFoundError:
        db.execute("DELETE FROM contents WHERE name = ?", (path.name,))


def restore(tracker: Tracker, file: Path, sessions: Collection[str]) -> None:
    """Add the turns and trash of these sessions that the root lacks. The caller holds the lock on every folder."""
    try:
        with contextlib.closing(apsw.Connection(str(tracker.database.path))) as db:
            db.set_busy_timeout(BUSY_TIMEOUT_MS)
            db.execute("ATTACH ? AS saved", (str(file),))
            if db.pragma("user_version", schema="saved") != len(SCHEMA):
                raise ToolError("it is not in the format of this Moorage's checkpoints")
            db.execute(_CHOOSE, {"sessions": to_json(list(sessions))})
            for name, mode, modified in _rows(db, "SELECT * FROM saved.files WHERE name IN needed"):
                if tracker.contents.size(name) is None:
                    placed = _place_file(_pieces(db, name), tracker.contents.folder / name, mode, modified)
                    if placed != name:
                        db.execute(_RENAME, {"old": name, "new": placed})
            with transaction(db):
                db.execute(_ADD, {"shift": db.execute(_SHIFT).get})
    except apsw.Error as error:
        raise ToolError(str(error).rpartition("Error: ")[2]) from None


def _pieces(db: apsw.Connection, name: str) -> Iterator[Any]:
    return (body for (body,) in db.execute("SELECT body FROM saved.pieces WHERE name = ? ORDER BY rowid", (name,)))


def _place_file(pieces: Iterable[bytes], path: Path, mode: int, modified: int) -> str:
    """Write a content, and return its name. A linked one is named after its inode, so it gets a new name."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    scratch = scratch_name(path)
    try:
        with os.fdopen(create_private(scratch), "wb") as file:
            file.writelines(pieces)
        sync(scratch)
        scratch.chmod(stat.S_IMODE(mode) & 0o777)
        os.utime(scratch, ns=(modified, modified))
        placed = scratch.replace(path.with_name(linked_name(scratch.stat())) if is_linked(path.name) else path)
    finally:
        scratch.unlink(missing_ok=True)
    sync(path.parent)
    return placed.name


def _rows(db: apsw.Connection, query: str) -> list[Any]:
    return db.execute(query).fetchall()
