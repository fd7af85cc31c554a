"""Serves a session's events in pages. The first page fixes the last event of them all.

The cursor holds the whole position, so it outlives the connection and the host. It names its last event
by a hash, since a restored backup can have other events under the same numbers.
"""

import msgspec
from msgspec import Raw, Struct

from moorage.core.errors import MoorageError
from moorage.host.core import HostCore
from moorage.protocol.base import Seq
from moorage.protocol.sessions import Fragment, TranscriptPage, TranscriptQuery
from moorage.runtime.handlers import handles
from moorage.store.packing import digest

PAGE_BYTES = 512 << 10


class _Cursor(Struct, array_like=True, frozen=True):
    session_id: str
    through: Seq
    mark: str
    after: Seq
    offset: Seq = 0  # into the next event, if it is being split


@handles(TranscriptQuery)
async def read_page(core: HostCore, request: TranscriptQuery) -> TranscriptPage:
    at = await (_resume(core, request.cursor) if request.cursor else _begin(core, request))
    events = await core.services.log.read(at.session_id, at.after, at.through, PAGE_BYTES)
    fragment, after, offset = None, at.after + len(events), 0
    if events and len(events[0]) > PAGE_BYTES:
        whole, end = events.pop(), at.offset + PAGE_BYTES
        while end < len(whole) and whole[end] & 0xC0 == 0x80:  # never in the middle of a character
            end -= 1
        fragment = Fragment(seq=after, text=whole[at.offset : end].decode(errors="replace"), last=end >= len(whole))
        if not fragment.last:
            after, offset = at.after, end
    onward = msgspec.json.encode(msgspec.structs.replace(at, after=after, offset=offset)).hex()
    cursor = onward if after < at.through else None
    return TranscriptPage(through_seq=at.through, events=tuple(map(Raw, events)), fragment=fragment, cursor=cursor)


async def _begin(core: HostCore, request: TranscriptQuery) -> _Cursor:
    info = await core.services.index.find(request.session_id)
    return _Cursor(info.id, info.last_seq, await _mark(core, info.id, info.last_seq), request.after)


async def _resume(core: HostCore, cursor: str) -> _Cursor:
    try:
        at = msgspec.json.decode(bytes.fromhex(cursor), type=_Cursor)
    except (ValueError, msgspec.DecodeError):
        raise MoorageError("invalid_request", "That is not a cursor from an earlier page.") from None
    try:
        is_there = 0 < at.through <= (await core.services.index.find(at.session_id)).last_seq
    except MoorageError:
        is_there = False
    if not is_there or await _mark(core, at.session_id, at.through) != at.mark:
        raise MoorageError(
            "transcript_expired", "The session's log has changed since the first page was read. Load it again."
        )
    return at


async def _mark(core: HostCore, session_id: str, seq: int) -> str:
    return digest(await core.services.log.stored_row(session_id, seq))[:16]
