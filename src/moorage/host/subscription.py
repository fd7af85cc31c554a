"""One client's subscription to one session's events.

It first reads the log at the client's own pace, and joins the live feed as soon as it has caught up, with no
wait in between. So it sends each event once, in order, and the host buffers only live frames.
"""

from typing import TYPE_CHECKING, Any

from msgspec import Raw

from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.protocol.frames import ClosedFrame, Delta, EventFrame, SubscriptionFrame
from moorage.runtime.session import Session
from moorage.store.packing import DamagedRowError

if TYPE_CHECKING:
    from moorage.host.connection import Connection

MAX_UNSENT_BYTES = 8 << 20
CATCH_UP_BYTES = 256 << 10


class Subscription:
    def __init__(self, connection: "Connection", session: Session, host_epoch: str, after: int) -> None:
        self.id = new_id(12)
        self._connection = connection
        self._session = session
        self._host_epoch = host_epoch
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
            async with self._connection.backpressure():
                log = session.services.log
                for encoded in await log.read(session.state.id, self._after, session.stored_seq, CATCH_UP_BYTES):
                    self.send_event(self._after + 1, encoded)

    def send_event(self, seq: int, encoded: bytes) -> None:
        if seq > self._after and self._has_room():
            self._after = seq
            self._connection.send_soon(EventFrame(**self._envelope(), event=Raw(encoded)))

    def send_delta(self, stream_id: str, channel: str, offset: int, text: str) -> None:
        if self._has_room():
            delta = Delta(**self._envelope(), stream_id=stream_id, channel=channel, start_offset=offset, text=text)
            self._connection.send_soon(delta)

    def send_live(self, kind: type[SubscriptionFrame], **fields: Any) -> None:
        if self._has_room():
            self._connection.send(kind(**self._envelope(), **fields))

    def end(self, reason: MoorageError) -> None:
        if self._is_open:
            self._connection.send(ClosedFrame(**self._envelope(), reason=reason.code, message=reason.message))
            self.close()

    def close(self) -> None:
        self._is_open = False
        self._session.feed.leave(self)
        self._connection.subscriptions.pop(self.id, None)

    def _has_room(self) -> bool:
        if self._connection.unsent_bytes > MAX_UNSENT_BYTES:
            self.end(MoorageError("slow_consumer", "This client fell too far behind. Subscribe again with `after`."))
        return self._is_open

    def _envelope(self) -> dict[str, Any]:
        self._sequence += 1
        return {
            "host_epoch": self._host_epoch,
            "subscription_id": self.id,
            "sequence": self._sequence,
            "session_id": self._session.state.id,
        }
