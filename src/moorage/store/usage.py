"""Stores usage and cost, with one row for each model request. The rows hold no content, and outlive their session."""

from typing import Any

import apsw

from moorage.core import events as ev
from moorage.core.values import Usage
from moorage.store.database import as_dicts

GROUPS = {
    "session": "ifnull(top, session_id)",
    "project": "ifnull(project, '')",
    "model": "connection || '/' || model",
    "day": "date(at + :offset, 'unixepoch')",
    "kind": "kind",
    "request": "request_id",
}
_SUMS = """
    count(*) AS requests, total(input) AS input, total(cache_read) AS cacheRead, total(cache_write) AS cacheWrite,
    total(output) AS output, sum(cost) AS cost, count(*) - count(cost) AS unpriced
"""
_DETAILS = {"request": ", session_id AS sessionId, connection, provider, model, kind, status, at", "session": ", title"}
# Each request, with the session at the top of its tree. That is the one that was asked about, if any was.
_REQUESTS = """(
    WITH RECURSIVE tree (member, top, title, project) AS (
        SELECT id, id, title, project FROM sessions WHERE iif(:session IS NULL, parent_id IS NULL, id = :session)
        UNION ALL
        SELECT id, top, tree.title, tree.project FROM sessions JOIN tree ON parent_id = member
        WHERE :session IS NULL OR :children
    )
    SELECT usage.*, usage.rowid AS number, top, title, project FROM usage {join} JOIN tree ON member = session_id
    WHERE at >= :since
)"""


def record_usage(db: apsw.Connection, session_id: str, event: ev.Event) -> None:
    if isinstance(event, ev.ModelRequested):
        connection, _, model = event.model.partition("/")
        row = (session_id, event.request_id, event.at, connection, event.provider, model, event.kind)
        db.execute("INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, 'open', 0, 0, 0, 0, NULL)", row)
    elif isinstance(event, ev.ModelFinished):
        used = event.usage or Usage()
        counts = (used.input, used.cache_read, used.cache_write, used.output)
        db.execute(
            "UPDATE usage SET (status, input, cache_read, cache_write, output, cost) = (?, ?, ?, ?, ?, ?) "
            "WHERE session_id = ? AND request_id = ?",
            (event.status, *counts, event.cost, session_id, event.request_id),
        )


def sum_usage(db: apsw.Connection, by: str | None, limit: int, **filters: Any) -> list[dict[str, Any]]:
    """Return the latest `limit` groups, oldest first. If `by` is None, return one row of totals."""
    requests = _REQUESTS.format(join="INNER" if filters["session"] else "LEFT")
    if by is None:
        query = f"SELECT 'total' AS key, {_SUMS} FROM {requests}"
    else:
        query = f"SELECT {GROUPS[by]} AS key, {_SUMS}{_DETAILS.get(by, '')} FROM {requests} GROUP BY 1 "
        query += "ORDER BY max(at) DESC, max(number) DESC LIMIT :limit"
    return as_dicts(db.execute(query, filters | {"limit": limit}))[::-1]
