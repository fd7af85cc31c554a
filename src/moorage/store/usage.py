"""Stores usage and cost, with one row for each model request. The rows hold no content, and outlive their session."""

from typing import Any

import apsw

from moorage.core import events as ev
from moorage.core.values import Usage
from moorage.store.database import as_dicts

GROUPS = {
    "session": "session_id",
    "model": "connection || '/' || model",
    "day": "date(at + :offset, 'unixepoch')",
    "kind": "kind",
    "request": "request_id",
}
_SUMS = """
    count(*) AS requests, total(input) AS input, total(cache_read) AS cacheRead, total(cache_write) AS cacheWrite,
    total(output) AS output, sum(cost) AS cost, count(*) - count(cost) AS unpriced
"""
_DETAILS = "session_id AS sessionId, connection, provider, model, kind, status, at"
_WHERE = "WHERE (:session IS NULL OR session_id = :session) AND at >= :since"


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
    if by is None:
        query = f"SELECT 'total' AS key, {_SUMS} FROM usage {_WHERE}"
    else:
        details = f", {_DETAILS}" if by == "request" else ""
        query = f"SELECT {GROUPS[by]} AS key, {_SUMS}{details} FROM usage {_WHERE} GROUP BY 1 "
        query += "ORDER BY max(at) DESC, max(rowid) DESC LIMIT :limit"
    return as_dicts(db.execute(query, filters | {"limit": limit}))[::-1]
