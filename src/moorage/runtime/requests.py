"""Builds the body of a model request from a session's history. Each entry is encoded only once."""

import asyncio
import base64
import hashlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from moorage.config.endpoint import Endpoint
from moorage.core.history import InputEntry, RepairedStep, RequestTarget, repair
from moorage.core.state import SessionState
from moorage.core.values import Image
from moorage.providers.formats import format_of
from moorage.providers.models import traits_of
from moorage.providers.quirks import ADJACENT_MESSAGES
from moorage.providers.wire import RequestEntry, RequestOptions, allows

OFF_LOOP_BYTES = 1 << 20
OFF_LOOP_ENTRIES = 50
CLOSING_BYTES = len(b"]}")

T = TypeVar("T")


class _Digest:
    """The SHA-256 of a body. The next body repeats all but the closing brackets, so only its new part is hashed."""

    def __init__(self, body: bytes = b"", previous: "_Digest | None" = None) -> None:
        self.stem: memoryview = memoryview(body)[:-CLOSING_BYTES]
        if previous and len(previous.stem) <= len(self.stem) and body.startswith(previous.stem):
            self.stem_hash: hashlib._Hash = previous.stem_hash.copy()
            self.stem_hash.update(self.stem[len(previous.stem) :])
        else:
            self.stem_hash = hashlib.sha256(self.stem)
        whole = self.stem_hash.copy()
        whole.update(body[-CLOSING_BYTES:])
        self.text = whole.hexdigest()


class RequestBuilder:
    def __init__(self, load_blob: Callable[[str], Awaitable[bytes]]) -> None:
        self._load_blob = load_blob
        self._encoded_for: object = None
        self._size = 0
        self._digest = _Digest()
        self.has_images = False
        self._forget_entries()

    def _forget_entries(self) -> None:
        self._entries: list[bytes] = []
        self._encoded_count = 0  # of the history's entries, some of which are left out of `_entries`
        self._ends_in_results = False

    async def build(self, state: SessionState, endpoint: Endpoint) -> tuple[bytes, str]:
        """Return the body and its SHA-256."""
        assert state.prefix_context is not None
        wire, context = format_of(endpoint), state.prefix_context
        sees_images = endpoint.model.images and endpoint.name not in state.models_without_images
        target = RequestTarget(endpoint.name, sees_images, state.stale_seq, state.unsigned_seq, state.imageless_seq)
        cache_key = (target, state.rewritten_seq, endpoint.api, endpoint.provider_id, endpoint.quirks)
        if self._encoded_for != cache_key:
            self._encoded_for = cache_key
            self._forget_entries()
            self._size = 0
            self.has_images = False
        options = RequestOptions(
            endpoint=endpoint,
            system=context.system,
            tools=context.tools,
            cache_key=state.id,
            max_tokens=endpoint.model.max_output_tokens,
            output_schema=state.turn.limits.output_schema if state.turn else None,
        )
        joins_messages = not allows(endpoint, ADJACENT_MESSAGES)
        if joins_messages:  # a new message may join the last, so no entry is final
            self._forget_entries()
        fresh = state.history[self._encoded_count :]
        is_long = len(fresh) > OFF_LOOP_ENTRIES
        repaired = await _maybe_off_loop(lambda: [repair(entry, target) for entry in fresh], is_large=is_long)
        items = [item for item in repaired if item is not None]
        items = _joined(items) if joins_messages else items
        images = {image.blob: await self._load_blob(image.blob) for item in items for image in _images(item)}
        ends = [self._ends_in_results, *(isinstance(item, RepairedStep) and bool(item.calls) for item in items)]

        def encode() -> tuple[list[bytes], bytes, _Digest]:
            image_data = {name: base64.b64encode(data).decode() for name, data in images.items()}
            pairs = zip(items, ends, strict=False)
            encoded = (wire.encode(item, image_data, endpoint, after_results=after) for item, after in pairs)
            body = wire.assemble(options, entries := [*self._entries, *encoded])
            return entries, body, _Digest(body, self._digest)

        size = self._size + sum(len(item.text) for item in items)
        is_large = bool(images) or size > OFF_LOOP_BYTES or len(items) > OFF_LOOP_ENTRIES
        self._entries, body, self._digest = await _maybe_off_loop(encode, is_large=is_large)
        self._encoded_count += len(fresh)
        self._size = len(body)
        self.has_images |= bool(images)
        self._ends_in_results = ends[-1]
        return body, self._digest.text


def _joined(items: list[RequestEntry]) -> list[RequestEntry]:
    """Join each run of consecutive user and host messages into one."""
    joined: list[RequestEntry] = []
    for item in items:
        if isinstance(item, InputEntry) and joined and isinstance(last := joined[-1], InputEntry):
            joined[-1] = InputEntry(f"{last.text}\n\n{item.text}", last.images + item.images)
        else:
            joined.append(item)
    return joined


def _images(item: RequestEntry) -> list[Image]:
    inputs = [item] if isinstance(item, InputEntry) else [result for _, result in item.calls]
    return [image for entry in inputs for image in entry.images]


async def _maybe_off_loop(work: Callable[[], T], *, is_large: bool) -> T:
    return await asyncio.to_thread(work) if is_large else work()


def side_request(endpoint: Endpoint, session_id: str, system: str, prompt: str, max_tokens: int) -> bytes:
    """Build the body of a request that has no history and is not streamed."""
    most = endpoint.model.max_output_tokens or traits_of(endpoint).max_output
    wire, limit = format_of(endpoint), min(max_tokens, most or max_tokens)
    options = RequestOptions(
        endpoint=endpoint, system=system, tools=(), cache_key=session_id, max_tokens=limit, stream=False
    )
    return wire.assemble(options, [wire.encode(InputEntry(prompt), {}, endpoint, after_results=False)])
