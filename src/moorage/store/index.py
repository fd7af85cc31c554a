"""Queries the index of sessions, which needs none of their events, and the host's notes on their health."""

from typing import Any

import msgspec

from moorage.core.errors import MoorageError
from moorage.core.values import Interaction, SessionInfo
from moorage.protocol.sessions import SessionList
from moorage.store.database import Database, as_dicts
from moorage.store.packing import DamagedRowError, unpack

SqlValue = str | float | None

_INFO = """
    SELECT id, title, iif(set_aside IS NULL, status, 'set_aside') AS status, cwd, model, mode, archived,
        created_at AS createdAt, updated_at AS updatedAt, last_seq AS lastSeq, set_aside AS reason,
        snoozed_until AS snoozedUntil, parent_id AS parentId, outcome, project,
        unread_seq IS NOT NULL AND status = 'idle' AS isUnread
    FROM sessions
"""
_LAST_CHARACTER = "\U0010ffff"


def read_interaction(row: object) -> Interaction | None:
    """Return None for a damaged row, so that it does not hide the others. `moorage doctor` reports it."""
    try:
        return msgspec.json.decode(unpack(row), type=Interaction)
    except (DamagedRowError, ValueError, msgspec.DecodeError):
        return None


class Index:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def _rows(self, query: str, *values: SqlValue) -> list[Any]:
        return await self._database.read(lambda db: db.execute(query, values).fetchall())

    async def _infos(self, condition: str, *values: SqlValue) -> list[SessionInfo]:
        rows = await self._database.read(lambda db: as_dicts(db.execute(f"{_INFO} {condition}", values)))
        return msgspec.convert(rows, list[SessionInfo], strict=False)

    async def find(self, prefix: str) -> SessionInfo:
        start = prefix.strip().lower() or prefix
        found = await self._infos("WHERE id >= ? AND id < ? LIMIT 5", start, start + _LAST_CHARACTER)
        if not found:
            raise MoorageError("not_found", f"No session's id starts with {prefix}. See `moorage sessions list`.")
        if len(found) > 1:
            ids = ", ".join(info.id for info in found)
            raise MoorageError("ambiguous", f"{prefix} matches several sessions ({ids}). Type more of it.")
        return found[0]

    async def has(self, session_id: str) -> bool:
        return bool(await self._rows("SELECT 1 FROM sessions WHERE id = ?", session_id))

    async def ids(self) -> set[str]:
        return {session_id for (session_id,) in await self._rows("SELECT id FROM sessions")}

    async def page(self, wanted: SessionList, now: float, before: tuple[float, str]) -> list[SessionInfo]:
        """Return up to one session more than the limit, which shows whether another page follows."""
        return await self._infos(
            """
            WHERE (?1 IS NULL OR cwd = ?1) AND iif(?9, archived, ?2 OR NOT archived) AND (?3 OR parent_id IS NULL)
                AND (?4 OR ifnull(snoozed_until, 0) <= ?5) AND (updated_at, id) < (?6, ?7)
                AND (?10 IS NULL OR project = ?10)
            ORDER BY updated_at DESC, id DESC LIMIT ?8
            """,
            *(wanted.cwd, wanted.include_archived, wanted.include_children, wanted.include_snoozed, now),
            *(*before, wanted.limit + 1, wanted.only_archived, wanted.project),
        )

    async def folders(self) -> list[str]:
        """Return the workspaces of all sessions, the last used first."""
        return [cwd for (cwd,) in await self._rows("SELECT cwd FROM sessions GROUP BY 1 ORDER BY max(updated_at) DESC")]

    async def children(self, parent_id: str) -> list[SessionInfo]:
        return await self._infos("WHERE parent_id = ?", parent_id)

    async def with_open_work(self) -> list[SessionInfo]:
        return await self._infos("WHERE (has_work OR status != 'idle') AND set_aside IS NULL")

    async def open_interactions(self, session_id: str | None) -> list[Interaction]:
        rows = await self._rows(
            """
            WITH RECURSIVE tree (id) AS (SELECT ?1 UNION SELECT s.id FROM sessions s JOIN tree ON s.parent_id = tree.id)
            SELECT i.body FROM interactions i INDEXED BY open_interactions JOIN sessions s ON s.key = i.session
            WHERE i.body IS NOT NULL AND s.set_aside IS NULL AND (?1 IS NULL OR s.id IN tree) ORDER BY i.rowid
            """,
            session_id,
        )
        return list(filter(None, (read_interaction(body) for (body,) in rows)))

    async def session_of_interaction(self, interaction_id: str) -> str:
        query = "SELECT s.id FROM interactions i JOIN sessions s ON s.key = i.session WHERE i.id = ?"
        for (session_id,) in await self._rows(query, interaction_id):
            return str(session_id)
        raise MoorageError("not_found", f"There is no interaction {interaction_id}. See `moorage pending`.")

    async def open_work(self) -> dict[str, int]:
        """Return the sessions that a new host must resume, each with its crashes since it last made progress."""
        return dict(await self._rows("SELECT id, crashes FROM sessions WHERE has_work AND set_aside IS NULL"))

    async def has_work_set_aside(self) -> bool:
        return bool(await self._rows("SELECT 1 FROM sessions WHERE has_work AND set_aside IS NOT NULL LIMIT 1"))

    async def half_deleted(self) -> list[str]:
        """Return the deleted sessions whose files have not been removed yet."""
        rows = await self._rows("SELECT key FROM meta WHERE key GLOB 'deleted *'")
        return [key.removeprefix("deleted ") for (key,) in rows]

    async def set_fully_deleted(self, session_id: str) -> None:
        await self._update("DELETE FROM meta WHERE key = ?", f"deleted {session_id}")

    async def mark_read(self, session_id: str, through_seq: int) -> None:
        await self._update(
            "UPDATE sessions SET unread_seq = NULL WHERE id = ? AND unread_seq <= ?", session_id, through_seq
        )

    async def mark_unread(self, session_id: str) -> None:
        await self._update("UPDATE sessions SET unread_seq = last_seq WHERE id = ?", session_id)

    async def set_crashes(self, session_id: str, crashes: int) -> None:
        await self._update("UPDATE sessions SET crashes = ? WHERE id = ?", crashes, session_id)

    async def set_aside(self, session_id: str, reason: str) -> None:
        await self._update("UPDATE sessions SET set_aside = ? WHERE id = ?", reason, session_id)

    async def clear_set_aside(self, session_id: str) -> None:
        await self._update("UPDATE sessions SET set_aside = NULL, crashes = 0 WHERE id = ?", session_id)

    async def meta(self, key: str) -> Any:
        return (await self._rows("SELECT value FROM meta WHERE key = ?", key))[0][0]

    async def set_meta(self, key: str, value: SqlValue) -> None:
        await self._update("INSERT OR REPLACE INTO meta VALUES (?, ?)", key, value)

    async def _update(self, statement: str, *values: SqlValue) -> None:
        await self._database.write(lambda db: db.execute(statement, values).fetchall())
