"""Stores and reads the changes of each turn. A child agent's change is listed for its parent's turn as well."""

import os
import stat
import time
from collections.abc import Iterable, Sequence
from typing import Any

import apsw
from msgspec import Struct
from msgspec.structs import replace

from moorage.checkpoints.database import CheckpointDatabase, from_json, to_json
from moorage.checkpoints.history import MovedHead
from moorage.checkpoints.repositories import Head
from moorage.checkpoints.versions import FileChange, Version
from moorage.checkpoints.windows import Author, Claim

_TYPE_BITS = 0o170000


class TurnRecord(Struct, frozen=True):
    """`changes` are in the order in which they were made. `notes` say how to recover what undo cannot restore."""

    changes: list[FileChange]
    notes: list[str]
    moved_heads: list[MovedHead]
    is_whole: bool


def add_turn(db: apsw.Connection, author: Author, *, is_whole: bool = False) -> None:
    """Register a turn. One that is first seen midway, as after the database was replaced, is incomplete."""
    db.execute("INSERT OR IGNORE INTO turns VALUES (?, ?, ?, ?)", (*_key(author), time.time(), is_whole))
    folders = [(author.session, os.fsencode(folder)) for folder in author.folders]
    db.executemany("INSERT OR IGNORE INTO folders VALUES (?, ?)", folders)


def add_changes(db: apsw.Connection, claimed: Sequence[tuple[FileChange, Sequence[Claim]]]) -> None:
    """Store changes with their claims, as one batch."""
    for author in {claim.author for _, claims in claimed for claim in claims}:
        add_turn(db, author)
    first = (db.execute("SELECT max(id) FROM changes").get or 0) + 1
    changes = [
        (key, os.fsencode(change.path), *_columns(change.before), *_columns(change.after), change.is_private, change.at)
        for key, (change, _) in enumerate(claimed, first)
    ]
    db.executemany("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", [(*row, first) for row in changes])
    rows = [
        (*_key(claim.author), key, claim.source, claim.certainty)
        for key, (_, claims) in enumerate(claimed, first)
        for claim in claims
    ]
    db.executemany("INSERT OR IGNORE INTO claims VALUES (?, ?, ?, ?, ?)", rows)


def undo_log(turn: str) -> str:
    """Return the name under which a turn's undos and redos are recorded, as if they were a turn of their own."""
    return f"{turn}/undo"


def add_undo(db: apsw.Connection, turns: Sequence[Author], source: str, moves: Sequence[FileChange]) -> None:
    """Record an undo or a redo, with the changes that the turns had made to the files which it moved."""
    logs = [replace(turn, turn=undo_log(turn.turn)) for turn in turns]
    paths = {os.fsencode(move.path) for move in moves}
    query = """SELECT id, path FROM claims JOIN changes ON id = change
        WHERE session = ? AND turn = ? AND certainty = 'sure'"""
    for turn, log in zip(turns, logs, strict=True):
        add_turn(db, log, is_whole=True)
        rows = [(*_key(log), key, source) for key, path in db.execute(query, _key(turn)).fetchall() if path in paths]
        db.executemany("INSERT OR IGNORE INTO claims VALUES (?, ?, ?, ?, 'sure')", rows)
    add_changes(db, [(move, [Claim(log, source, "sure") for log in logs[:1]]) for move in moves])


def undo_logs(database: CheckpointDatabase, session: str) -> list[str]:
    return [turn for turn in recorded_turns(database, session) if turn.endswith(undo_log(""))]


def add_note(db: apsw.Connection, author: Author, text: str) -> None:
    add_turn(db, author)
    db.execute("INSERT OR IGNORE INTO notes VALUES (?, ?, ?)", (*_key(author), text))


def add_moved_head(db: apsw.Connection, authors: Iterable[Author], move: MovedHead) -> None:
    for author in authors:
        add_turn(db, author)
        db.execute(
            "INSERT INTO heads VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET after = excluded.after",
            (*_key(author), os.fsencode(move.repository), to_json(move.before), to_json(move.after)),
        )


def drop_turns(db: apsw.Connection, turns: Sequence[tuple[str, str]]) -> None:
    """Drop these turns' changes. Each turn keeps its row, so that undo can say that they are no longer known."""
    db.executemany("DELETE FROM claims WHERE session = ? AND turn = ?", turns)
    db.executemany("UPDATE turns SET is_whole = 0 WHERE session = ? AND turn = ?", turns)


def mark_incomplete(db: apsw.Connection, authors: Iterable[Author]) -> None:
    for author in authors:
        add_turn(db, author)
        db.execute("UPDATE turns SET is_whole = 0 WHERE session = ? AND turn = ?", _key(author))


def confirm(db: apsw.Connection, author: Author, source: str, since: float, until: float) -> None:
    """Make a window's pending claims sure, for the changes that were made between these times."""
    db.execute(
        """UPDATE claims SET certainty = 'sure'
        WHERE session = ? AND turn = ? AND source = ? AND certainty = 'pending'
        AND (SELECT at FROM changes WHERE id = change) BETWEEN ? AND ?""",
        (*_key(author), source, since, until),
    )


def has_source(database: CheckpointDatabase, author: Author, source: str) -> bool:
    query = "SELECT 1 FROM claims WHERE session = ? AND turn = ? AND source = ? LIMIT 1"
    return bool(database.rows(query, *_key(author), source))


def drop_source(db: apsw.Connection, session: str, source: str) -> None:
    db.execute("DELETE FROM claims WHERE session = ? AND source = ?", (session, source))


def changing_turns(database: CheckpointDatabase, session: str, path: str | None) -> set[str]:
    """Return the turns that are known to have changed this path or, with none, any path."""
    query = """SELECT DISTINCT turn FROM claims JOIN changes ON id = change
        WHERE session = ? AND certainty = 'sure' AND (NOT length(?2) OR path = ?2)"""
    return {turn for (turn,) in database.rows(query, session, os.fsencode(path or ""))}


def count_files(database: CheckpointDatabase, session: str, turns: Sequence[str]) -> int:
    query = f"""SELECT count(DISTINCT path) FROM claims JOIN changes ON id = change
        WHERE session = ? AND turn IN ({", ".join("?" * len(turns))}) AND certainty = 'sure'
        AND coalesce(after_mode, before_mode) & {_TYPE_BITS} != {stat.S_IFDIR}"""
    return int(database.rows(query, session, *turns)[0][0])


def notes_of(database: CheckpointDatabase, session: str, turn: str) -> list[str]:
    query = "SELECT text FROM notes WHERE session = ? AND turn = ? ORDER BY rowid"
    return [text for (text,) in database.rows(query, session, turn)]


def recorded_turns(database: CheckpointDatabase, session: str) -> set[str]:
    return {turn for (turn,) in database.rows("SELECT turn FROM turns WHERE session = ?", session)}


def read_turns(database: CheckpointDatabase, session: str, turns: Sequence[str]) -> TurnRecord:
    """Read several turns as one record, since a job's changes may be interleaved with those of later turns."""
    among = f"session = ? AND turn IN ({', '.join('?' * len(turns))})"
    rows = database.rows(
        f"""SELECT path, before_mode, before, after_mode, after, is_private, at, batch, max(certainty = 'sure')
        FROM claims JOIN changes ON id = change WHERE {among} GROUP BY id ORDER BY id""",
        session,
        *turns,
    )
    notes = [note for turn in turns for note in notes_of(database, session, turn)]
    heads = database.rows(f"SELECT repository, before, after FROM heads WHERE {among} ORDER BY rowid", session, *turns)
    is_whole = not database.rows(f"SELECT 1 FROM turns WHERE {among} AND NOT is_whole", session, *turns)
    return TurnRecord(_without_repeats(_change(*row) for row in rows), notes, _joined(heads), is_whole)


def private_changes(database: CheckpointDatabase, session: str) -> list[FileChange]:
    """Return the changes to private files in all of a session's turns."""
    rows = database.rows(
        """SELECT DISTINCT path, before_mode, before, after_mode, after, is_private, 0.0, 0, 1
        FROM claims JOIN changes ON id = change WHERE session = ? AND is_private""",
        session,
    )
    return [_change(*row) for row in rows]


def copy_turns(db: apsw.Connection, source: str, copy: str, turns: Sequence[str]) -> None:
    """Give a fork the records of the turns that it shares with its source."""
    db.execute("INSERT OR IGNORE INTO folders SELECT ?, path FROM folders WHERE session = ?", (copy, source))
    columns = {
        "turns": "at, is_whole",
        "claims": "change, source, certainty",
        "notes": "text",
        "heads": "repository, before, after",
    }
    for table, rest in columns.items():
        query = f"INSERT OR IGNORE INTO {table} SELECT ?, turn, {rest} FROM {table} WHERE session = ? AND turn = ?"
        db.executemany(query, [(copy, source, name) for turn in turns for name in (turn, undo_log(turn))])


def _without_repeats(changes: Iterable[FileChange]) -> list[FileChange]:
    """Join the copies of a change that overlapping baselines have each found, and the batches that hold them."""
    kept: list[FileChange] = []
    latest: dict[str, int] = {}  # each path's place in `kept`
    batches: dict[int, int] = {}
    for change in changes:
        first = kept[latest[change.path]] if change.path in latest else None
        if first and (first.before, first.after) == (change.before, change.after):
            kept[latest[change.path]] = replace(
                first, is_sure=first.is_sure or change.is_sure, is_private=first.is_private or change.is_private
            )
            batches[change.batch] = batches.get(first.batch, first.batch)
        else:
            latest[change.path] = len(kept)
            kept.append(change)
    return [replace(change, batch=batches[change.batch]) if change.batch in batches else change for change in kept]


def _joined(rows: Sequence[tuple[bytes, str, str]]) -> list[MovedHead]:
    """Join each repository's moves into one, and drop it if HEAD ended where it began."""
    first = {repository: before for repository, before, _ in reversed(rows)}
    last = {repository: after for repository, _, after in rows}
    return [
        MovedHead(os.fsdecode(repository), from_json(first[repository], Head), from_json(after, Head))
        for repository, after in last.items()
        if first[repository] != after
    ]


def _key(author: Author) -> tuple[str, str]:
    return author.session, author.turn


def _columns(version: Version | None) -> tuple[int | None, str | None]:
    return (version.mode, version.content) if version else (None, None)


def _change(path: bytes, *columns: Any) -> FileChange:
    *sides, is_private, at, batch, is_sure = columns
    before, after = _version(*sides[:2]), _version(*sides[2:])
    return FileChange(os.fsdecode(path), before, after, bool(is_private), at, batch, bool(is_sure))


def _version(mode: int | None, content: str | None) -> Version | None:
    return None if mode is None else Version(mode, content or "")
