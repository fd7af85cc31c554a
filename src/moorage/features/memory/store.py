"""The table of notes. Every change names the revision that it expects, so none overwrites another unseen.

A note belongs to one project's folder or, if its `workspace` is empty, to the user.
"""

from itertools import starmap
from pathlib import Path

import apsw
from msgspec import Struct
from msgspec.structs import astuple, replace

from moorage.config.project import main_checkout, project_folder
from moorage.core.errors import MoorageError
from moorage.core.text import clean
from moorage.features.memory.api import NoteScope

MAX_NOTE_CHARACTERS = 2000
MAX_NOTES = 1000  # of one workspace, or of the user
ID_DIGITS = 8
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
    def scope(self) -> NoteScope:
        return "workspace" if self.workspace else "user"

    @property
    def line(self) -> str:
        """The note as the model sees it. Its name includes the revision, so the model changes only what it saw."""
        return f"- [{self.id}.{self.revision}] ({self.scope}) {' '.join(self.text.split())}"


def workspace_of(cwd: str) -> str:
    """Return the key under which all folders and worktrees of a repository share their notes. It blocks."""
    return str(main_checkout(project_folder(Path(cwd))))


def notes_of(db: apsw.Connection, workspace: str) -> list[Note]:
    """Return the workspace's notes and the user's, the latest first."""
    query = f"SELECT {_COLUMNS} FROM memories WHERE workspace IN (?, ?) ORDER BY updated_at DESC, rowid DESC"
    return list(starmap(Note, db.execute(query, (workspace, USER))))


def has_notes(db: apsw.Connection) -> bool:
    return db.execute("SELECT 1 FROM memories LIMIT 1").get is not None


def add_note(db: apsw.Connection, note_id: str, workspace: str, text: str, now: float) -> Note:
    if db.execute("SELECT count(*) FROM memories WHERE workspace = ?", (workspace,)).get >= MAX_NOTES:
        raise MoorageError("invalid_request", f"That scope has {MAX_NOTES:,} notes already. Remove some first.")
    note = Note(note_id, workspace, _clean_text(text), 1, now)
    db.execute(f"INSERT INTO memories ({_COLUMNS}) VALUES (?, ?, ?, ?, ?)", astuple(note))
    return note


def update_note(db: apsw.Connection, note_id: str, revision: int, text: str, now: float) -> Note:
    note = replace(_at_revision(db, note_id, revision), text=_clean_text(text), revision=revision + 1, updated_at=now)
    query = "UPDATE memories SET text = ?, revision = ?, updated_at = ? WHERE id = ?"
    db.execute(query, (note.text, note.revision, now, note_id))
    return note


def delete_note(db: apsw.Connection, note_id: str, revision: int) -> Note:
    note = _at_revision(db, note_id, revision)
    db.execute("DELETE FROM memories WHERE id = ?", (note_id,))
    return note


def _at_revision(db: apsw.Connection, note_id: str, revision: int) -> Note:
    row = db.execute(f"SELECT {_COLUMNS} FROM memories WHERE id = ?", (note_id,)).get
    if row is None:
        raise MoorageError("not_found", f"There is no note {note_id}. It may have been removed.")
    if (note := Note(*row)).revision != revision:
        message = (
            f"The note {note_id} has changed since it was read, and is at revision {note.revision}. Read it again."
        )
        raise MoorageError("stale_revision", message)
    return note


def _clean_text(text: str) -> str:
    text = clean(text).replace("\r\n", "\n").replace("\0", "").strip("\ufeff").strip()
    if not text:
        raise MoorageError("invalid_request", "The note is empty. Give its text.")
    if len(text) > MAX_NOTE_CHARACTERS:
        message = f"A note may have {MAX_NOTE_CHARACTERS:,} characters. Split this one, or put it in AGENTS.md."
        raise MoorageError("invalid_request", message)
    return text
