"""One client's subscription to one session's events.

It first reads the log at the client's own pace, and joins the live feed as soon as it has caught up, with no
wait in between. So it sends each event once, in order, and the host buffers only live frames.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any, Protocol

from msgspec import Raw

from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.protocol.frames import ClosedFrame, Delta, EventFrame, SubscriptionFrame, encode_frame
from moorage.runtime.session import Session
from moorage.store.packing import DamagedRowError

MAX_UNSENT_BYTES = 8 << 20
CATCH_UP_BYTES = 256 << 10
FLUSH_DELAY_SECONDS = 0.001
MAX_BUFFER_BYTES = 64 << 10
PARALLEL_READS = 4


class Closable(Protocol):
    def close(self) -> None: ...


class Outbox:
    """The sending half of a client's connection, which its subscriptions share."""

    def __init__(self, host_epoch: str, writer: asyncio.StreamWriter) -> None:
        self.host_epoch = host_epoch
        self.subscriptions: dict[str, Closable] = {}
        self._writer = writer
        self._reads = asyncio.Semaphore(PARALLEL_READS)
        self._buffer = bytearray()
        self._flush_timer: asyncio.TimerHandle | None = None

    @property
    def unsent_bytes(self) -> int:
        return self._writer.transport.get_write_buffer_size()

    def send(self, frame: object) -> None:
        self._buffer += encode_frame(frame)
        self._flush()

    def send_soon(self, frame: object) -> None:
        """Sends the frame together with those that follow closely. Waking the client for each would slow the turn."""
        self._buffer += encode_frame(frame)
        if len(self._buffer) > MAX_BUFFER_BYTES:
            self._flush()
        elif self._flush_timer is None:
            self._flush_timer = asyncio.get_running_loop().call_later(FLUSH_DELAY_SECONDS, self._flush)

    @contextlib.asynccontextmanager
    async def backpressure(self) -> AsyncIterator[None]:
        """Waits until the client has read what it was sent, before more is fetched for it."""
        async with self._reads:
            try:
                await self._writer.drain()
            except OSError:
                raise MoorageError("connection_closed", "The client is gone.") from None
            yield

    def _flush(self) -> None:
        if self._flush_timer:
            self._flush_timer.cancel()
        data, self._buffer, self._flush_timer = self._buffer, bytearray(), None
        if data and not self._writer.is_closing():
            self._writer.write(data)


class SessionSubscription:
    def __init__(self, outbox: Outbox, session: Session, after: int) -> None:
        self.id = new_id(12)
        self._outbox = outbox
        self._session = session
        self._after = after
        self._sequence = 0
        self._is_open = True

    async def catch_up(self) -> None:
        session = self._session
        try:
            await self.send_stored()
            if session.fault:
                raise session.fault
        except DamagedRowError as damage:
            self.end(MoorageError("damaged", f"The session's log is damaged: {damage}."))
        except MoorageError as error:
            self.end(error)
        if self._is_open:
            session.feed.join(self)

    async def send_stored(self) -> None:
        session = self._session
        while self._is_open and self._after < session.stored_seq:
            async with self._outbox.backpressure():
                log = session.services.log
                for encoded in await log.read(session.state.id, self._after, session.stored_seq, CATCH_UP_BYTES):
                    self.send_event(self._after + 1, encoded)

    def send_event(self, seq: int, encoded: bytes) -> None:
        if seq > self._after and self._has_room():
            self._after = seq
            self._outbox.send_soon(EventFrame(**self._envelope(), event=Raw(encoded)))

    def send_delta(self, stream_id: str, channel: str, offset: int, text: str) -> None:
        if self._has_room():
            delta = Delta(**self._envelope(), stream_id=stream_id, channel=channel, start_offset=offset, text=text)
            self._outbox.send_soon(delta)

    def send_live(self, kind: type[SubscriptionFrame], **fields: Any) -> None:
        if self._has_room():
            self._outbox.send(kind(**self._envelope(), **fields))

    def end(self, reason: MoorageError) -> None:
        if self._is_open:
            self._outbox.send(ClosedFrame(**self._envelope(), reason=reason.code, message=reason.message))
            self.close()

    def close(self) -> None:
        self._is_open = False
        self._session.feed.leave(self)
        self._outbox.subscriptions.pop(self.id, None)

    def _has_room(self) -> bool:
        if self._outbox.unsent_bytes > MAX_UNSENT_BYTES:
            self.end(MoorageError("slow_consumer", "This client fell too far behind. Subscribe again with `after`."))
        return self._is_open

    def _envelope(self) -> dict[str, Any]:
        self._sequence += 1
        return {
            "host_epoch": self._outbox.host_epoch,
            "subscription_id": self.id,
            "sequence": self._sequence,
            "session_id": self._session.state.id,
        }
