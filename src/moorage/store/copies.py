"""A whole session as one value: what a fork copies, and what an export holds.

The export format is JSON Lines: a header, then the events, the requests and the blobs, then a count of them.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import apsw
import msgspec
from msgspec import Meta, Raw, Struct

from moorage.core import events as ev
from moorage.core.codec import decode_event, encode_event
from moorage.core.errors import MoorageError
from moorage.core.state import SessionState
from moorage.core.text import mask
from moorage.store.log import Commit, Receipt, events_between, fold_events, session_key, write_commit
from moorage.store.packing import DamagedRowError, digest, get_blob, is_private, pack, unpack

FORMAT, FORMAT_VERSION = "moorage-session", 1
MAX_EXPORT_BYTES = 1 << 30

_HASH = re.compile(rb'"([0-9a-f]{64})"')
_Count = Annotated[int, Meta(ge=0, le=1 << 53)]


class Header(Struct, frozen=True):
    format: str
    version: int
    id: str


class RequestRow(Struct, frozen=True):
    seq: _Count
    base: _Count | None
    kept: _Count
    rest: str


class ExportLine(Struct, frozen=True, omit_defaults=True):
    event: Raw = Raw()
    request: RequestRow | None = None
    blob: bytes | None = None
    end: int | None = None


class SessionCopy(Struct):
    id: str
    events: list[ev.Event] = []
    requests: list[RequestRow] = []
    blobs: list[bytes] = []


def read_copy(db: apsw.Connection, session_id: str, through: int | None) -> SessionCopy:
    key = session_key(db, session_id)
    through = through or db.execute("SELECT last_seq FROM sessions WHERE key = ?", (key,)).get
    encoded = list(events_between(db, key, 0, through))
    named = {name.decode() for event in encoded for name in _HASH.findall(event)}
    used = [str(name) for (name,) in db.execute("SELECT hash FROM blob_uses WHERE session = ?", (key,))]
    rows = db.execute("SELECT seq, base, kept, rest FROM requests WHERE session = ? AND seq <= ?", (key, through))
    # A request may be split inside a character, so `rest` holds one byte per character.
    requests = [RequestRow(seq, base, kept, unpack(rest).decode("latin-1")) for seq, base, kept, rest in rows]
    blobs = [get_blob(db, name) for name in used if name in named]
    return SessionCopy(session_id, [decode_event(event) for event in encoded], requests, blobs)


def write_copy(db: apsw.Connection, copy: SessionCopy, state: SessionState, project: str, receipt: Receipt) -> None:
    """Write no usage or interaction rows: the requests were billed to the original, and interactions are closed."""
    encoded = [encode_event(event) for event in copy.events]
    commit = Commit(
        info=state.info(),
        has_work=False,
        events=copy.events,
        encoded=encoded,
        project=project,
        blobs=tuple(copy.blobs),
        receipt=receipt,
    )
    key = write_commit(db, commit, is_copy=True)
    for row in copy.requests:
        values = (key, row.seq, row.base, row.kept, pack(row.rest.encode("latin-1", "replace")))
        db.execute("INSERT OR REPLACE INTO requests VALUES (?, ?, ?, ?, ?)", values)


def export_lines(copy: SessionCopy, secrets: Sequence[str]) -> Iterator[bytes]:
    """Leave out blobs that are private or hold a key, and mask keys that were logged before they were known."""
    hidden = [secret.replace("\0", "").encode(errors="surrogateescape") for secret in secrets]
    lines = [
        *(ExportLine(event=Raw(encode_event(event))) for event in copy.events),
        *(ExportLine(request=request) for request in copy.requests),
        *(ExportLine(blob=blob) for blob in copy.blobs if not (is_private(blob) or any(key in blob for key in hidden))),
    ]
    for line in (Header(FORMAT, FORMAT_VERSION, copy.id), *lines, ExportLine(end=len(lines))):
        yield mask(msgspec.json.encode(line).decode(), secrets).encode() + b"\n"


def read_export(path: Path) -> SessionCopy:
    def import_error(why: str) -> MoorageError:
        return MoorageError("invalid_request", f"{path} cannot be imported: {why}.")

    try:
        if not path.is_file() or path.stat().st_size > MAX_EXPORT_BYTES:
            raise import_error(f"it is not a file of at most {MAX_EXPORT_BYTES >> 30} GiB")
        data = path.read_bytes()
    except OSError as error:
        raise import_error(str(error.strerror)) from None
    if data[:2] in (b"\xff\xfe", b"\xfe\xff"):  # as PowerShell redirects it
        data = data.decode("utf-16", "replace").encode()
    rows = [(n, row) for n, row in enumerate(data.removeprefix(b"\xef\xbb\xbf").split(b"\n"), 1) if row.strip()]
    try:
        header = msgspec.json.decode(rows[0][1], type=Header)
    except (IndexError, ValueError, msgspec.DecodeError, RecursionError):
        header = None
    if header is None or header.format != FORMAT:
        raise import_error("it is not what `moorage sessions export` writes in its default format")
    if header.version > FORMAT_VERSION:
        raise import_error(f"it is in format {header.version}. Upgrade Moorage")
    copy, end = SessionCopy(header.id), None
    for number, row in rows[1:]:
        try:
            line = msgspec.json.decode(row, type=ExportLine)
            copy.events += [decode_event(line.event)] if line.event else []
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise import_error(f"line {number} is not valid ({str(error)[:200]})") from None
        copy.requests += [line.request] if line.request else []
        copy.blobs += [] if line.blob is None else [line.blob]
        end = line.end
    if end != len(rows) - 2:
        raise import_error("it is cut short, or lines are missing")
    present = set(map(digest, copy.blobs))
    try:
        fold_events(copy.id, iter(copy.events))
        if any(image.blob not in present for event in copy.events for image in getattr(event, "images", ())):
            raise DamagedRowError("an image is missing")
    except DamagedRowError as damage:
        raise import_error(str(damage)) from None
    return copy
