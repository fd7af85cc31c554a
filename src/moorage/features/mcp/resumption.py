"""Resumes a call that an earlier host made to an HTTP server.

A server that gives ids to the events of a stream can be asked for the events after any id. So the first id of a
call's stream is stored as a bookmark, with its MCP session.
"""

import contextlib
import re
from collections.abc import AsyncIterator
from typing import Any

import httpx2

from moorage.core.text import parse_json
from moorage.features.mcp.store import Bookmark, Bookmarks
from moorage.providers.sse import EventStream

MAX_HEAD_BYTES = 64 << 10

_EVENT_ID = re.compile(rb"(?m)^id: ?([\x20-\x7e]+)\r?\n")
_SESSION_HEADERS = ("mcp-session-id", "mcp-protocol-version")


class BookmarkingStream(httpx2.AsyncByteStream):
    """Passes a call's event stream through, and stores its first event id."""

    def __init__(self, stream: httpx2.AsyncByteStream, request: httpx2.Request, bookmarks: Bookmarks, key: str) -> None:
        self._stream, self._bookmarks, self._key = stream, bookmarks, key
        self._headers = {name: request.headers[name] for name in _SESSION_HEADERS if name in request.headers}

    async def __aiter__(self) -> AsyncIterator[bytes]:
        head: bytes | None = b""
        async for chunk in self._stream:
            if head is not None and (found := _EVENT_ID.search(head := head + chunk[:MAX_HEAD_BYTES])):
                self._bookmarks.put(self._key, Bookmark(self._headers | {"last-event-id": found[1].decode()}))
                head = None
            head = head if head is None or len(head) < MAX_HEAD_BYTES else None
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


async def answer_after(http: httpx2.AsyncClient, url: str, bookmark: Bookmark, max_bytes: int) -> dict[str, Any] | None:
    """Return the JSON-RPC response on the bookmarked stream, or None if the server does not send it."""
    headers, events, size = bookmark.headers | {"accept": "text/event-stream"}, EventStream(), 0
    async with http.stream("GET", url, headers=headers, timeout=None) as response:
        if response.status_code != 200:
            return None
        async for chunk in response.aiter_bytes():
            if (size := size + len(chunk)) > max_bytes:
                return None
            for data in events.feed(chunk):
                with contextlib.suppress(ValueError):
                    message = parse_json(data)
                    if isinstance(message, dict) and "method" not in message and "id" in message:
                        return message
    return None
