"""The step to format 2, which adds to each session's row its project, its outcome and whether that is unread."""

import contextlib

import apsw
import msgspec

from moorage.config.project import project_of
from moorage.store.packing import DamagedRowError, unpack_event

MAX_READ_EVENTS = 1000  # from the end of each log


class _Event(msgspec.Struct):
    type: str
    outcome: str | None = None


def add_session_columns(db: apsw.Connection) -> None:
    db.execute(
        """
        ALTER TABLE sessions ADD COLUMN project TEXT NOT NULL DEFAULT '';
        ALTER TABLE sessions ADD COLUMN outcome TEXT;
        ALTER TABLE sessions ADD COLUMN unread_seq INTEGER; -- the end of a turn that nobody has seen
        """
    ).fetchall()
    rows = db.execute("SELECT key, cwd, status FROM sessions").fetchall()
    projects = {cwd: project_of(str(cwd)) for cwd in {cwd for _, cwd, _ in rows}}
    for key, cwd, status in rows:
        outcome = _last_outcome(db, key) if status == "idle" else None
        db.execute("UPDATE sessions SET project = ?, outcome = ? WHERE key = ?", (projects[cwd], outcome, key))


def _last_outcome(db: apsw.Connection, key: "apsw.SQLiteValue") -> str | None:
    query = "SELECT body FROM events WHERE session = ? ORDER BY seq DESC LIMIT ?"
    with (
        contextlib.suppress(DamagedRowError, apsw.CorruptError, ValueError, msgspec.DecodeError),
        contextlib.closing(db.execute(query, (key, MAX_READ_EVENTS))) as rows,
    ):
        for (body,) in rows:
            event = msgspec.json.decode(unpack_event(db, body), type=_Event)
            if event.type in ("turn.ended", "turn.undone"):
                return event.outcome
    return None
