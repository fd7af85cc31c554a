"""Encodes bytes, blobs and events for their rows in the database.

The first byte of a packed value says what follows: plain bytes, zlib, or (for an event) JSON whose long strings were
moved to blobs. So a long prompt that is queued and then delivered is stored once.
"""

import hashlib
import zlib
from collections.abc import Iterator
from typing import Any

import apsw
import msgspec

COMPRESS_FROM_BYTES = 256
BLOB_FROM_CHARACTERS = 16 << 10

_PLAIN, _ZLIB, _WITH_BLOBS = b"p", b"z", b"b"
_PRIVATE = b"\0moorage private\0"

JsonPath = list[str | int]


class DamagedRowError(Exception):
    """A row differs from what was written."""


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def as_private(content: bytes) -> bytes:
    """Mark a blob that only the host may read, so that it is neither served nor exported. A fork keeps the mark."""
    return _PRIVATE + content


def is_private(blob: bytes) -> bool:
    return blob.startswith(_PRIVATE)


def private_content(blob: bytes) -> bytes:
    return blob.removeprefix(_PRIVATE)


def pack(data: bytes) -> bytes:
    if len(data) >= COMPRESS_FROM_BYTES and len(small := zlib.compress(data, 1)) < len(data):
        return _ZLIB + small
    return _PLAIN + data


def unpack(row: object) -> bytes:
    if not isinstance(row, bytes) or row[:1] not in (_PLAIN, _ZLIB):
        raise DamagedRowError("a row has an unknown form")
    try:
        return zlib.decompress(row[1:]) if row[:1] == _ZLIB else row[1:]
    except zlib.error as error:
        raise DamagedRowError(f"a row does not decompress ({error})") from None


def put_blob(db: apsw.Connection, session_key: int, data: bytes) -> str:
    name = digest(data)
    if not db.execute("SELECT 1 FROM blobs WHERE hash = ?", (name,)).get:
        db.execute("INSERT INTO blobs VALUES (?, ?)", (name, pack(data)))
    db.execute("INSERT OR IGNORE INTO blob_uses VALUES (?, ?)", (session_key, name))
    return name


def get_blob(db: apsw.Connection, name: str) -> bytes:
    row = db.execute("SELECT body FROM blobs WHERE hash = ?", (name,)).get
    if row is None or digest(data := unpack(row)) != name:
        raise DamagedRowError(f"blob {name[:12]} is missing or altered")
    return data


def pack_event(db: apsw.Connection, session_key: int, encoded: bytes) -> bytes:
    if len(encoded) < BLOB_FROM_CHARACTERS:
        return pack(encoded)
    event = msgspec.json.decode(encoded)
    moved = list(_long_strings(event, []))
    for path in moved:
        parent = _parent_of(event, path)
        parent[path[-1]] = put_blob(db, session_key, parent[path[-1]].encode())
    return _WITH_BLOBS + pack(msgspec.json.encode([event, moved]))


def unpack_event(db: apsw.Connection, row: object) -> bytes:
    if not (isinstance(row, bytes) and row[:1] == _WITH_BLOBS):
        return unpack(row)
    try:
        event, moved = msgspec.json.decode(unpack(row[1:]))
        for path in moved:
            parent = _parent_of(event, path)
            parent[path[-1]] = get_blob(db, parent[path[-1]]).decode()
    except (ValueError, LookupError, TypeError, msgspec.DecodeError) as error:
        raise DamagedRowError(f"a row cannot be read ({error})") from None
    return msgspec.json.encode(event)


def _long_strings(value: object, path: JsonPath) -> Iterator[JsonPath]:
    if isinstance(value, str) and len(value) >= BLOB_FROM_CHARACTERS:
        yield path
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _long_strings(item, [*path, key])


def _parent_of(value: Any, path: JsonPath) -> Any:
    for key in path[:-1]:
        value = value[key]
    return value
