"""Sends a session's events and live text to its subscribers. Publishing never waits, so no reader can slow a turn.

Text that is still streaming exists only here. It is sent in batches, and a late subscriber gets what it missed.
"""

import asyncio
from typing import Protocol

from msgspec import Struct

from moorage.core.errors import MoorageError
from moorage.core.events import Event, ModelFinished, ToolFinished
from moorage.core.text import clean
from moorage.protocol.frames import SubscriptionFrame

BATCH_SECONDS = 0.02
MAX_KEPT_CHARACTERS = 128_000


class Subscriber(Protocol):
    def send_event(self, seq: int, encoded: bytes) -> None: ...

    def send_delta(self, stream_id: str, channel: str, offset: int, text: str) -> None: ...

    def send_live(self, kind: type[SubscriptionFrame], **fields: object) -> None: ...

    def end(self, reason: MoorageError) -> None: ...


class _Stream(Struct):
    length: int = 0
    kept: str = ""
    unsent: list[str] = []


class Feed:
    def __init__(self) -> None:
        self._subscribers: dict[Subscriber, None] = {}
        self._streams: dict[tuple[str, str], _Stream] = {}
        self._batch: asyncio.TimerHandle | None = None

    @property
    def is_followed(self) -> bool:
        return bool(self._subscribers)

    def join(self, subscriber: Subscriber) -> None:
        self._subscribers[subscriber] = None
        for (stream_id, channel), stream in self._streams.items():
            if stream.kept:
                subscriber.send_delta(stream_id, channel, stream.length - len(stream.kept), stream.kept)

    def leave(self, subscriber: Subscriber) -> None:
        self._subscribers.pop(subscriber, None)

    def end_all(self, reason: MoorageError) -> None:
        for subscriber in list(self._subscribers):
            subscriber.end(reason)

    def publish(self, event: Event, encoded: bytes) -> None:
        self._flush()
        for subscriber in list(self._subscribers):
            subscriber.send_event(event.seq, encoded)
        if isinstance(event, ModelFinished | ToolFinished):
            self.forget(event.request_id if isinstance(event, ModelFinished) else event.call_id)

    def broadcast(self, kind: type[SubscriptionFrame], **fields: object) -> None:
        """Send a frame to the current subscribers, without keeping it for later ones."""
        for subscriber in list(self._subscribers):
            subscriber.send_live(kind, **fields)

    def show(self, stream_id: str, channel: str, text: str) -> None:
        if (stream := self._streams.get((stream_id, channel))) is None:
            stream = self._streams[stream_id, channel] = _Stream()
        stream.unsent.append(text)
        if self._batch is None:
            self._batch = asyncio.get_running_loop().call_later(BATCH_SECONDS, self._flush)

    def forget(self, stream_id: str) -> None:
        self._streams = {key: stream for key, stream in self._streams.items() if key[0] != stream_id}

    def _flush(self) -> None:
        if self._batch is None:
            return
        self._batch.cancel()
        self._batch = None
        for (stream_id, channel), stream in self._streams.items():
            text, stream.unsent = "".join(stream.unsent), []
            if "\ud800" <= text[-1:] <= "\udbff":  # half of a surrogate pair; the rest is in the next piece
                text, stream.unsent = text[:-1], [text[-1]]
            if text := clean(text):
                for subscriber in list(self._subscribers):
                    subscriber.send_delta(stream_id, channel, stream.length, text)
                stream.length += len(text)
                stream.kept = (stream.kept + text)[-MAX_KEPT_CHARACTERS:]
