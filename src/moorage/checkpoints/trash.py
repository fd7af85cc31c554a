"""Keeps the files that undo, redo, apply and restore have replaced or deleted. Later turns do not clear it."""

import os
import time
from collections.abc import Iterable
from typing import Any

import apsw
from msgspec import Struct
from msgspec.structs import astuple

from moorage.checkpoints.contents import ContentStore
from moorage.checkpoints.database import CheckpointDatabase, to_json
from moorage.checkpoints.versions import Version
from moorage.core.ids import new_id

KEPT_SECONDS = 30 * 24 * 3600


class Discarded(Struct, frozen=True):
    """A version to keep in the trash. An intermediate one is one that a turn wrote and then replaced itself."""

    path: str
    version: Version
    is_intermediate: bool = False


class TrashEntry(Struct, frozen=True):
    id: str
    session: str
    path: str
    version: Version
    size: int
    cause: str
    is_intermediate: bool
    at: float


def add(contents: ContentStore, discarded: Iterable[Discarded], session: str, cause: str) -> None:
    """Add versions, skipping any whose content is not saved. One that is already there is kept for another 30 days."""
    now = time.time()
    rows = [
        (new_id(8), session, os.fsencode(each.path), *astuple(each.version), size, cause, each.is_intermediate, now)
        for each in discarded
        if (size := contents.size(each.version.content)) is not None
    ]
    with contents.database.writing() as db:
        db.executemany(
            """INSERT INTO trash VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (session, path, content) DO UPDATE SET
            mode = excluded.mode, cause = excluded.cause, at = excluded.at,
            is_intermediate = is_intermediate AND excluded.is_intermediate""",
            rows,
        )


def items(database: CheckpointDatabase, id_prefix: str = "") -> list[TrashEntry]:
    """List the trash, newest first."""
    rows = database.rows(
        "SELECT * FROM trash WHERE at > ? AND substr(id, 1, length(?2)) = ?2 ORDER BY at DESC, is_intermediate, path",
        time.time() - KEPT_SECONDS,
        id_prefix,
    )
    return [
        TrashEntry(key, session, os.fsdecode(path), Version(mode, content), size, cause, bool(is_intermediate), at)
        for key, session, path, mode, content, size, cause, is_intermediate, at in rows
    ]


def trim(db: apsw.Connection, max_bytes: int) -> None:
    """Drop the items that have expired, or that do not fit beside newer ones.

    The newest item always stays. If it is too large to fit by itself, it does not push out the rest.
    """
    db.execute("DELETE FROM trash WHERE at <= ?", (time.time() - KEPT_SECONDS,))
    rows: list[Any] = list(db.execute("SELECT content, size, max(at) FROM trash GROUP BY content ORDER BY 3 DESC"))
    used = 0
    unfitting = []
    for content, size, at in rows:
        if used + size <= max_bytes:
            used += size
        elif at < rows[0][2]:
            unfitting.append(content)
    db.execute("DELETE FROM trash WHERE content IN (SELECT value FROM json_each(?))", (to_json(unfitting),))
