"""Notes that outlast a session. A change names the revision that it saw, so none is lost unseen.

A note belongs to one project's folder, or to the user, whose `workspace` is empty.
"""

from typing import Any

import apsw
from msgspec import Struct
from msgspec.structs import astuple, replace

from moorage.core.errors import MoorageError
from moorage.core.text import clean

MAX_NOTE_CHARACTERS = 2000
MAX_NOTES = 1000  # of one workspace, or of the user
USER = ""

MIGRATIONS = (
    """
    CREATE TABLE IF NOT EXISTS memories (
        id TEXT NOT NULL UNIQUE,
        workspace TEXT NOT NULL, -- empty for the user's own
        text TEXT NOT NULL,
        revision INTEGER NOT NULL,
        updated_at REAL NOT NULL
    );
    CREATE INDEX IF NOT EXISTS memories_by_workspace ON memories (workspace, updated_at);
    """,
)

_COLUMNS = "id, workspace, text, revision, updated_at"


class Note(Struct, frozen=True):
    id: str
    workspace: str
    text: str
    revision: int
    updated_at: float

    @property
    def scope(self) -> str:
        return "workspace" if self.workspace else "user"


def notes_of(db: apsw.Connection, workspace: str) -> list[Note]:
    """That workspace's and the user's, the latest first."""
    query = f"SELECT {_COLUMNS} FROM memories WHERE workspace IN (?, ?) ORDER BY updated_at DESC, rowid DESC"
    return [_note(row) for row in db.execute(query, (workspace, USER))]


def has_notes(db: apsw.Connection) -> bool:
    return db.execute("SELECT 1 FROM memories LIMIT 1").get is not None


def add_note(db: apsw.Connection, note_id: str, workspace: str, text: str, now: float) -> Note:
    if db.execute("SELECT count(*) FROM memories WHERE workspace = ?", (workspace,)).get >= MAX_NOTES:
        raise MoorageError("invalid_request", f"That scope has {MAX_NOTES:,} notes already. Remove some first.")
    note = Note(note_id, workspace, _checked(text), 1, now)
    db.execute(f"INSERT INTO memories ({_COLUMNS}) VALUES (?, ?, ?, ?, ?)", astuple(note))
    return note


def update_note(db: apsw.Connection, note_id: str, revision: int, text: str, now: float) -> Note:
    note = replace(_current(db, note_id, revision), text=_checked(text), revision=revision + 1, updated_at=now)
    query = "UPDATE memories SET text = ?, revision = ?, updated_at = ? WHERE id = ?"
    db.execute(query, (note.text, note.revision, now, note_id))
    return note


def delete_note(db: apsw.Connection, note_id: str, revision: int) -> Note:
    note = _current(db, note_id, revision)
    db.execute("DELETE FROM memories WHERE id = ?", (note_id,))
    return note


def _current(db: apsw.Connection, note_id: str, revision: int) -> Note:
    if (row := db.execute(f"SELECT {_COLUMNS} FROM memories WHERE id = ?", (note_id,)).fetchone()) is None:
        raise MoorageError("not_found", f"There is no note {note_id}. It may have been removed.")
    if (note := _note(row)).revision != revision:
        message = (
            f"The note {note_id} has changed since it was read, and is at revision {note.revision}. Read it again."
        )
        raise MoorageError("stale_revision", message)
    return note


def _note(row: tuple[Any, ...]) -> Note:
    return Note(*row)


def _checked(text: str) -> str:
    text = clean(text).replace("\r\n", "\n").replace("\0", "").strip("\ufeff").strip()
    if not text:
        raise MoorageError("invalid_request", "The note is empty. Give its text.")
    if len(text) > MAX_NOTE_CHARACTERS:
        message = f"A note may have {MAX_NOTE_CHARACTERS:,} characters. Split this one, or put it in AGENTS.md."
        raise MoorageError("invalid_request", message)
    return text
