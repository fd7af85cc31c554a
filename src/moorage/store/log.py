"""The log: each session's events, and what is committed with them.

Events never change. The index rows (which `index.py` reads), blobs, request bytes and a command's receipt are written
in the same transaction as the events that they belong to.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import apsw
import msgspec
from msgspec import Struct

from moorage.core import events as ev
from moorage.core.codec import decode_event
from moorage.core.errors import MoorageError
from moorage.core.fold import apply
from moorage.core.jobs import JobChanged
from moorage.core.saved_state import decode_state
from moorage.core.state import SessionState
from moorage.core.values import Message, SessionInfo
from moorage.store.cache import LogCache
from moorage.store.database import Database, StoreError, Work
from moorage.store.erasing import empty_wal, erase_in_steps
from moorage.store.packing import DamagedRowError, get_blob, pack, pack_event, put_blob, unpack, unpack_event
from moorage.store.requests import StoredRequest, get_request, put_request
from moorage.store.transactions import transaction
from moorage.store.usage import record_usage

SEQ_BITS = 32

_NOTE_DELETION = "INSERT OR REPLACE INTO meta SELECT 'deleted ' || id, cwd FROM sessions WHERE id = ?"
# The rows that take nearly all of a session's space.
_BULK = {
    "blobs": """hash IN (SELECT hash FROM blob_uses WHERE session = ?1)
        AND NOT EXISTS (SELECT 1 FROM blob_uses u WHERE u.hash = blobs.hash AND u.session != ?1)""",
    "requests": "session = ?1",
    "events": "session = ?1",
}

R = TypeVar("R")


class Receipt(Struct, frozen=True):
    """Proof that a command ran: its id, a digest of its input, and its result as JSON."""

    command_id: str
    digest: bytes
    result: bytes


class Commit(Struct, frozen=True, kw_only=True):
    """`info` and `has_work` describe the session as it is after the events. `encoded` is their JSON.

    `write` changes a feature's own tables in the same transaction. If it raises, nothing is committed. `project` goes
    with a session's first commit.
    """

    info: SessionInfo
    has_work: bool
    events: list[ev.Event]
    encoded: list[bytes]
    project: str = ""
    blobs: tuple[bytes, ...] = ()
    request: StoredRequest | None = None
    previous_request: StoredRequest | None = None
    receipt: Receipt | None = None
    write: Work[object] | None = None


class Log:
    def __init__(self, database: Database, cache: LogCache) -> None:
        self._database = database
        self._cache = cache

    async def commit(self, commit: Commit) -> None:
        await self._database.write(lambda db: write_commit(db, commit))

    async def load(self, session_id: str) -> SessionState:
        def load(db: apsw.Connection) -> SessionState:
            cached = self._cache.read_state(db, session_id, decode_state)
            return fold_events(session_id, all_events(db, session_id, cached.seq if cached else 0), onto=cached)

        return await self._database.read(load)

    async def load_through(self, session_id: str, turn_id: str) -> SessionState | None:
        """Return the state at the end of that turn, or of the turn that took that steer. None if it has not ended."""

        def has_ended(state: SessionState) -> bool:
            return turn_id in state.ended or state.steered.get(turn_id) in state.ended

        state = await self._database.read(lambda db: fold(db, session_id, has_ended))
        return state if has_ended(state) else None

    async def read(self, session_id: str, after: int, through: int, max_bytes: int) -> list[bytes]:
        """Return the JSON of the events from `after + 1` on: at least one, and more while they fit `max_bytes`."""

        def read(db: apsw.Connection) -> list[bytes]:
            page: list[bytes] = []
            size = 0
            for encoded in events_between(db, session_key(db, session_id), after, through):
                size += len(encoded)
                if page and size > max_bytes:
                    break
                page.append(encoded)
            return page

        return await self._database.read(read)

    async def stored_row(self, session_id: str, seq: int) -> bytes:
        """Return an event's packed row, which is small even if the event is large."""
        query = "SELECT CAST(body AS BLOB) FROM events WHERE session = ? AND seq = ?"
        return await self._database.read(lambda db: db.execute(query, (session_key(db, session_id), seq)).get or b"")

    async def blob(self, name: str) -> bytes:
        return await self._database.read(lambda db: get_blob(db, name))

    async def request(self, session_id: str, seq: int) -> StoredRequest:
        return await self._database.read(lambda db: get_request(db, session_key(db, session_id), seq))

    async def receipt(self, command_id: str) -> Receipt | None:
        query = "SELECT digest, result FROM receipts WHERE command_id = ?"
        row = await self._database.read(lambda db: db.execute(query, (command_id,)).get)
        return Receipt(command_id, row[0], unpack(row[1])) if row else None

    async def keep_receipt(self, receipt: Receipt) -> None:
        """Store the receipt of a command that changed something outside the log."""
        await self._database.write(lambda db: put_receipt(db, None, receipt))

    async def write_with_receipt(self, change: Work[R], receipt_for: Callable[[R], Receipt]) -> R:
        """Change a feature's own tables for a command, and store the command's receipt in the same transaction."""

        def write(db: apsw.Connection) -> R:
            result = change(db)
            put_receipt(db, None, receipt_for(result))
            return result

        return await self._database.write(write)

    async def typed_texts(self, session_id: str) -> set[str]:
        """Return the messages and commands that people sent to the session, as far as its log can be read."""

        def read(db: apsw.Connection) -> set[str]:
            texts = set()
            with contextlib.suppress(DamagedRowError, msgspec.DecodeError):
                for event in all_events(db, session_id):
                    match event:
                        case ev.UserMessage(text=text) | ev.MessageQueued(message=Message(text=text)):
                            texts.add(text.strip())
                        case JobChanged(job=job) if job.origin == "user":
                            texts.add(job.command)
                        case _:
                            pass
            return texts

        return await self._database.read(read)

    async def delete(self, session_id: str, receipt: Receipt | None) -> None:
        """Erase the session and the blobs that only it uses, and note that its files have yet to be removed."""

        def delete(db: apsw.Connection) -> None:
            key = session_key(db, session_id)
            db.execute(f"DELETE FROM blobs WHERE {_BULK['blobs']}", (key,))
            if db.execute("SELECT searched_seq FROM sessions WHERE key = ?", (key,)).get:
                rowids = (key << SEQ_BITS, (key + 1) << SEQ_BITS)
                db.execute("DELETE FROM search WHERE rowid >= ? AND rowid < ?", rowids)
                db.execute("INSERT INTO search (search) VALUES ('optimize')")  # else its words stay in the index
            db.execute(_NOTE_DELETION, (session_id,))
            db.execute("DELETE FROM sessions WHERE key = ?", (key,))
            if receipt:
                put_receipt(db, None, receipt)

        def delete_bulk(db: apsw.Connection) -> None:
            """If the host dies after this has begun, the next one finishes the deletion."""
            empty_wal(db)
            with transaction(db):
                db.execute(_NOTE_DELETION, (session_id,))
                db.execute("UPDATE sessions SET set_aside = 'It is being deleted.' WHERE id = ?", (session_id,))
            for table, condition in _BULK.items():
                rows = db.execute(f"SELECT rowid FROM {table} WHERE {condition}", (session_key(db, session_id),))
                erase_in_steps(db, table, [rowid for (rowid,) in rows])

        try:
            await self._database.write(delete)
        except StoreError:
            await self._database.write(delete_bulk, in_transaction=False)
            await self._database.write(delete)


def session_key(db: apsw.Connection, session_id: str) -> int:
    key: int | None = db.execute("SELECT key FROM sessions WHERE id = ?", (session_id,)).get
    if key is None:
        raise MoorageError("not_found", f"There is no session {session_id}.")
    return key


def put_receipt(db: apsw.Connection, key: int | None, receipt: Receipt) -> None:
    row = (receipt.command_id, receipt.digest, pack(receipt.result), key)
    db.execute("INSERT INTO receipts VALUES (?, ?, ?, ?)", row)


def fold(db: apsw.Connection, session_id: str, until: Callable[[SessionState], bool] | None = None) -> SessionState:
    return fold_events(session_id, all_events(db, session_id), until)


def all_events(db: apsw.Connection, session_id: str, after: int = 0) -> Iterator[ev.Event]:
    key = session_key(db, session_id)
    last_seq = db.execute("SELECT last_seq FROM sessions WHERE key = ?", (key,)).get
    return map(decode_event, events_between(db, key, after, last_seq))


def fold_events(
    session_id: str,
    events: Iterator[ev.Event],
    until: Callable[[SessionState], bool] | None = None,
    onto: SessionState | None = None,
) -> SessionState:
    """`onto` is the state before these events, if they are not the first."""
    done = 0
    try:
        state = onto or _begin(session_id, next(events, None))
        done = state.seq
        for event in events:
            apply(state, event)
            done += 1
            if until and until(state):
                break
    except (ValueError, LookupError, AssertionError, msgspec.DecodeError) as error:
        raise DamagedRowError(f"event {done + 1} makes no sense ({error})") from None
    return state


def _begin(session_id: str, first: ev.Event | None) -> SessionState:
    if not isinstance(first, ev.SessionCreated) or first.seq != 1:
        raise ValueError("it does not create the session")
    return SessionState.begin(session_id, first)


def events_between(db: apsw.Connection, key: int, after: int, through: int) -> Iterator[bytes]:
    query = "SELECT seq, body FROM events WHERE session = ? AND seq > ? AND seq <= ? ORDER BY seq"
    try:
        for seq, body in db.execute(query, (key, after, through)):
            if seq != after + 1:
                break
            yield unpack_event(db, body)
            after = seq
    except (DamagedRowError, apsw.CorruptError) as error:
        raise DamagedRowError(f"event {after + 1} cannot be read: {error}") from None
    if after < through:
        raise DamagedRowError(f"event {after + 1} is missing")


def write_commit(db: apsw.Connection, commit: Commit, *, is_copy: bool = False) -> int:
    key = _put_session(db, commit)
    for event, encoded in zip(commit.events, commit.encoded, strict=True):
        db.execute("INSERT INTO events VALUES (?, ?, ?)", (key, event.seq, pack_event(db, key, encoded)))
        if not is_copy:
            _index_interaction(db, key, event)
            record_usage(db, commit.info.id, event)
    for blob in commit.blobs:
        put_blob(db, key, blob)
    if commit.request:
        put_request(db, key, commit.request, commit.previous_request)
    if commit.receipt:
        put_receipt(db, key, commit.receipt)
    if commit.write:
        commit.write(db)
    return key


def _index_interaction(db: apsw.Connection, key: int, event: ev.Event) -> None:
    if isinstance(event, ev.InteractionOpened) and not event.interaction.agent:
        body = pack(msgspec.json.encode(event.interaction))
        db.execute("INSERT INTO interactions VALUES (?, ?, ?)", (event.interaction.id, key, body))
    elif isinstance(event, ev.InteractionClosed):
        db.execute("UPDATE interactions SET body = NULL WHERE id = ? AND session = ?", (event.interaction_id, key))


def _put_session(db: apsw.Connection, commit: Commit) -> int:
    row = msgspec.structs.asdict(commit.info) | {"has_work": commit.has_work}
    if commit.events and isinstance(commit.events[0], ev.SessionCreated):
        db.execute(
            """
            INSERT INTO sessions (id, title, status, cwd, model, mode, archived, created_at, updated_at, last_seq,
                has_work, snoozed_until, parent_id, outcome, project)
            VALUES (:id, :title, :status, :cwd, :model, :mode, :archived, :created_at, :updated_at, :last_seq,
                :has_work, :snoozed_until, :parent_id, :outcome, :project)
            """,
            row | {"project": commit.project},
        )
    else:
        ends = [event for event in commit.events if isinstance(event, ev.TurnEnded)]
        is_news = bool(ends) and ends[-1].outcome != "cancelled" and commit.info.parent_id is None
        db.execute(
            """
            UPDATE sessions SET title = :title, status = :status, cwd = :cwd, model = :model, mode = :mode,
                archived = :archived, updated_at = :updated_at, last_seq = :last_seq, has_work = :has_work,
                snoozed_until = :snoozed_until, crashes = iif(:progress, 0, crashes), outcome = :outcome,
                unread_seq = iif(:has_ended, :unread_seq, unread_seq)
            WHERE id = :id
            """,
            row
            | {"progress": any(map(ev.is_progress, commit.events))}
            | {"has_ended": bool(ends), "unread_seq": ends[-1].seq if is_news else None},
        )
    return session_key(db, commit.info.id)
