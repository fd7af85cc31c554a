"""Stores the exact bytes of every model request, each as its difference from the previous one.

A request repeats the whole conversation, so storing each one whole would make a session's size quadratic.
"""

from typing import cast

import apsw
from msgspec import Struct

from moorage.store.packing import DamagedRowError, pack, unpack


class StoredRequest(Struct, frozen=True):
    """A request's bytes, and the `seq` of the event that logged it."""

    seq: int
    body: bytes


def put_request(db: apsw.Connection, session_key: int, sent: StoredRequest, previous: StoredRequest | None) -> None:
    base, kept = None, 0
    # A request that shares little starts a new chain, which keeps chains short across compactions.
    if previous and (shared := _shared_prefix(previous.body, sent.body)) > len(previous.body) // 4:
        base, kept = previous.seq, shared
    row = (session_key, sent.seq, base, kept, pack(sent.body[kept:]))
    db.execute("INSERT INTO requests VALUES (?, ?, ?, ?, ?)", row)


def get_request(db: apsw.Connection, session_key: int, seq: int) -> StoredRequest:
    chain = db.execute(
        """
        WITH RECURSIVE chain AS (
            SELECT * FROM requests WHERE session = ?1 AND seq = ?2
            UNION ALL
            SELECT r.* FROM requests r JOIN chain c ON r.session = ?1 AND r.seq = c.base AND r.seq < c.seq
        )
        SELECT base, kept, rest FROM chain ORDER BY seq
        """,
        (session_key, seq),
    ).fetchall()
    if not chain or chain[0][0] is not None:
        raise DamagedRowError(f"the request of event {seq} is missing")
    body = bytearray()
    for _, kept, rest in chain:
        body[cast(int, kept) :] = unpack(rest)
    return StoredRequest(seq, bytes(body))


def _shared_prefix(one: bytes, other: bytes) -> int:
    view = memoryview(one)
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        if other.startswith(view[low:middle], low):
            low = middle
        else:
            high = middle - 1
    return low
