"""Files that hold what the start of a long log folds to, so that opening its session applies only the rest.

The log stays the only truth. A file is used only if it is whole, this build wrote it, and the rows that it was made
from are still in the log, byte for byte. So a file may be stale, damaged or deleted at any time, and is never synced.
"""

import contextlib
import hashlib
import logging
import os
import shutil
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

import apsw
import msgspec
from msgspec import Struct

from moorage.store.disk import create_private

MAX_CACHE_BYTES = 1 << 30  # of all files. The oldest make room
LEFT_FREE_BYTES = 200 << 20  # the log needs the disk more
ROWS_PER_READ = 2000

T = TypeVar("T")

log = logging.getLogger(__name__)


class Folded(NamedTuple):
    """A session's state and view after the event `seq`, as JSON."""

    seq: int
    state: bytes
    view: bytes


class _Part(Struct, frozen=True):
    size: int
    checksum: int


class _Header(Struct, frozen=True):
    """A file's first line. The state and then the view follow it."""

    build: str
    seq: int
    log_digest: str
    parts: tuple[_Part, _Part]


class LogCache:
    def __init__(self, folder: Path, build: str) -> None:
        self._folder = folder
        self._build = build
        self._changing = threading.Lock()
        self._last_checked: tuple[str, int, str | None] | None = None

    def read_state(self, db: apsw.Connection, session_id: str, decode: Callable[[bytes], T]) -> T | None:
        """Return None if the session has no file that can be trusted."""
        return self._read(db, session_id, decode, parts=1, after_load=False)

    def read_both(
        self, db: apsw.Connection, session_id: str, decode: Callable[[bytes, bytes], T], *, after_load: bool
    ) -> T | None:
        """The same for the state and the view. With `after_load`, rows that the load has just hashed are not read."""
        return self._read(db, session_id, decode, parts=2, after_load=after_load)

    def write(self, db: apsw.Connection, session_id: str, folded: Folded) -> None:
        """Call this outside a transaction, so that it sees whether the session has been deleted meanwhile."""
        with self._changing:
            if (digest := _log_digest(db, session_id, folded.seq)) is None:
                return
            state, view = (_Part(len(part), zlib.crc32(part)) for part in (folded.state, folded.view))
            header = _Header(self._build, folded.seq, digest, (state, view))
            parts = (msgspec.json.encode(header), b"\n", folded.state, folded.view)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            path = self._folder / session_id
            path.unlink(missing_ok=True)  # a reader keeps the old file, or rejects the unfinished one
            self._make_room(sum(map(len, parts)))
            with os.fdopen(create_private(path), "wb") as file:
                file.writelines(parts)

    def remove(self, session_id: str) -> None:
        with self._changing, contextlib.suppress(FileNotFoundError, NotADirectoryError):
            (self._folder / session_id).unlink()

    def _read(
        self, db: apsw.Connection, session_id: str, decode: Callable[..., T], *, parts: int, after_load: bool
    ) -> T | None:
        try:
            with (self._folder / session_id).open("rb") as file:
                header = msgspec.json.decode(file.readline(), type=_Header)
                if header.build != self._build:
                    return None
                claimed = (session_id, header.seq, header.log_digest)
                if not (after_load and claimed == self._last_checked):
                    found = self._last_checked = (session_id, header.seq, _log_digest(db, session_id, header.seq))
                    if found != claimed:
                        return None
                return decode(*(_read_part(file, part) for part in header.parts[:parts]))
        except FileNotFoundError:
            return None
        except Exception as error:  # whatever it is, the log can still be folded
            log.warning("the cache of session %s is not used: %r", session_id, error)
            return None

    def _make_room(self, size: int) -> None:
        if size > min(MAX_CACHE_BYTES, shutil.disk_usage(self._folder).free - LEFT_FREE_BYTES):
            raise OSError(f"there is no room for {size:,} bytes")
        for path in sorted(self._folder.iterdir(), key=lambda path: -path.stat().st_mtime_ns):
            size += path.stat().st_size
            if size > MAX_CACHE_BYTES:
                path.unlink()


def _read_part(file: BinaryIO, part: _Part) -> bytes:
    if zlib.crc32(data := file.read(part.size)) != part.checksum:
        raise ValueError("its checksum is wrong")
    return data


def _log_digest(db: apsw.Connection, session_id: str, through: int) -> str | None:
    """Hash the packed rows, which is quick, and shows a restored backup or a damaged row. None if a row is missing."""
    query = """
        SELECT count(*), CAST(group_concat(body) AS BLOB) FROM events
        WHERE session = (SELECT key FROM sessions WHERE id = ?) AND seq > ? AND seq <= ?
    """
    digest = hashlib.sha256(session_id.encode())
    for after in range(0, through, ROWS_PER_READ):
        last = min(after + ROWS_PER_READ, through)
        count, rows = db.execute(query, (session_id, after, last)).get
        if count != last - after:
            return None
        digest.update(rows)
    return digest.hexdigest()
