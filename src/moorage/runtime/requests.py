"""Turning a session's history into the body of a request. Each entry is encoded once."""

import asyncio
import base64
from collections.abc import Awaitable, Callable
from typing import TypeVar

from moorage.config.endpoint import Endpoint
from moorage.core.history import Exchange, Said, repair
from moorage.core.state import State
from moorage.core.values import Image
from moorage.providers.formats import FORMATS
from moorage.store.packing import digest

OFF_LOOP_BYTES = 256 << 10
OFF_LOOP_ENTRIES = 50

T = TypeVar("T")


class RequestBuilder:
    def __init__(self, load_blob: Callable[[str], Awaitable[bytes]]) -> None:
        self._load_blob = load_blob
        self._encoded_for: object = None
        self._done = 0
        self._entries: list[bytes] = []
        self._size = 0
        self.has_images = False

    async def build(self, state: State, endpoint: Endpoint) -> tuple[bytes, str]:
        """The body and its SHA-256."""
        assert state.context is not None
        wire, context = FORMATS[endpoint.connection.api], state.context
        sees_images = endpoint.model.images and endpoint.name not in state.models_without_images
        if self._encoded_for != (target := (endpoint.name, endpoint.connection.api, sees_images)):
            self._encoded_for, self._done, self._entries, self._size, self.has_images = target, 0, [], 0, False
        fresh = state.history[self._done :]
        repaired = await _maybe_off_loop(
            len(fresh) > OFF_LOOP_ENTRIES, lambda: [repair(entry, endpoint.name, sees_images) for entry in fresh]
        )
        items = [item for item in repaired if item is not None]
        images = {image.blob: await self._load_blob(image.blob) for item in items for image in _images(item)}

        def encode() -> tuple[list[bytes], bytes, str]:
            pictures = {name: base64.b64encode(data).decode() for name, data in images.items()}
            entries = [*self._entries, *(wire.encode(item, pictures) for item in items)]
            body = wire.assemble(endpoint, context, entries)
            return entries, body, digest(body)

        size = self._size + sum(len(item.text) for item in items)
        is_large = bool(images) or size > OFF_LOOP_BYTES or len(items) > OFF_LOOP_ENTRIES
        self._entries, body, sha256 = await _maybe_off_loop(is_large, encode)
        self._done, self._size, self.has_images = self._done + len(fresh), len(body), self.has_images or bool(images)
        return body, sha256


def _images(item: Said | Exchange) -> list[Image]:
    return list(item.images) if isinstance(item, Said) else [image for _, said in item.calls for image in said.images]


async def _maybe_off_loop(is_large: bool, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if is_large else work()
