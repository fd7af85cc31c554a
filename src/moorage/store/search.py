"""Full-text search of conversations. The index is updated on each search, so turns never pay for it."""

import re
from typing import NamedTuple

import apsw
import msgspec

from moorage.core import events as ev
from moorage.core.codec import decode_event
from moorage.core.text import one_line
from moorage.store.database import Database
from moorage.store.log import SEQ_BITS, events_between
from moorage.store.packing import DamagedRowError

EVENTS_PER_WRITE = 500  # other sessions' commits wait behind each write
MAX_INDEXED_CHARACTERS = 200_000
MAX_TERMS = 32
SNIPPET_CHARACTERS = 160

# These scripts put no spaces between words, so each character is indexed as one.
_UNSPACED = "([\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff])"
_BEHIND = "SELECT key, searched_seq, last_seq FROM sessions WHERE searched_seq < last_seq"


class SearchMatch(NamedTuple):
    """A session's best event. `total` counts all the sessions that match."""

    session_id: str
    seq: int
    snippet: str
    total: int


def terms_of(query: str) -> list[str]:
    terms = [phrase or word for phrase, word in re.findall(r'"([^"]+)"|(\S+)', query.replace("\0", " "))][:MAX_TERMS]
    return [term for term in terms if any(map(str.isalnum, term))]


async def search(database: Database, terms: list[str], project: str | None, skip: int, limit: int) -> list[SearchMatch]:
    """Find the sessions with an event that has every term, the best first."""
    if not terms:
        return []
    for key, *_ in await database.read(lambda db: db.execute(_BEHIND).fetchall()):
        while await database.write(lambda db, key=key: _catch_up(db, key)):  # type: ignore[misc]
            pass
    return await database.read(lambda db: _find(db, terms, project, skip, limit))


def _catch_up(db: apsw.Connection, key: int) -> bool:
    """Index some more of a session's events, and return whether any are left."""
    if (row := db.execute(f"{_BEHIND} AND key = ?", (key,)).get) is None:
        return False
    _, done, last = row
    through = min(last, done + EVENTS_PER_WRITE)
    try:
        for seq, encoded in enumerate(events_between(db, key, done, through), done + 1):
            if text := _text(decode_event(encoded)):
                db.execute("INSERT INTO search (rowid, text) VALUES (?, ?)", (key << SEQ_BITS | seq, _spaced(text)))
    except (DamagedRowError, msgspec.DecodeError):
        through = last
    db.execute("UPDATE sessions SET searched_seq = ? WHERE key = ?", (through, key))
    return bool(through < last)


def _find(db: apsw.Connection, terms: list[str], project: str | None, skip: int, limit: int) -> list[SearchMatch]:
    match = " ".join('"{}"*'.format(_spaced(term).replace('"', '""')) for term in terms)
    rows = db.execute(
        f"""
        WITH hits AS MATERIALIZED (SELECT rowid, rank FROM search WHERE search MATCH ?1)
        SELECT s.id, s.key, hits.rowid & {(1 << SEQ_BITS) - 1}, min(rank), count(*) OVER ()
        FROM hits JOIN sessions s ON s.key = hits.rowid >> {SEQ_BITS} WHERE ?2 IS NULL OR s.project = ?2
        GROUP BY s.key ORDER BY 4, s.key DESC LIMIT ?3 OFFSET ?4
        """,
        (match, project, limit, skip),
    )
    found = []
    for session_id, key, seq, _, total in list(rows):
        text = _text(decode_event(next(events_between(db, key, seq - 1, seq))))
        start = max(0, text.lower().find(terms[0].lower()) - SNIPPET_CHARACTERS // 3)
        snippet = ("…" if start else "") + one_line(text[start:], SNIPPET_CHARACTERS)
        found.append(SearchMatch(session_id, seq, snippet, total))
    return found


def _text(event: ev.Event) -> str:
    if isinstance(event, ev.ToolDispatched | ev.SessionRenamed):
        return event.title
    if isinstance(event, ev.UserMessage | ev.AssistantMessage | ev.ToolFinished):
        return event.text[:MAX_INDEXED_CHARACTERS]
    return ""


def _spaced(text: str) -> str:
    return text if text.isascii() else re.sub(_UNSPACED, r" \1 ", text)
