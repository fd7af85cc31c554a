"""The client's side of one connection, with no I/O. Both clients drive it.

Bytes go in through `receive`. Each subscription's frames are checked and put in its queue. A queue is
made while its response is read, so a frame that follows in the same read has somewhere to go.
"""

from collections import deque
from collections.abc import Callable
from itertools import count
from typing import Any, Generic, Protocol, TypeVar

import msgspec
from msgspec import Struct

from moorage.core.errors import MoorageError
from moorage.core.events import Event, UnknownEvent
from moorage.protocol import frames
from moorage.protocol.base import Operation, result_type
from moorage.protocol.decoding import decode_event
from moorage.protocol.frames import Delta
from moorage.protocol.items import ViewDelta, ViewUpdate
from moorage.protocol.sessions import (
    QuerySubscribe,
    QuerySubscribed,
    SubscriptionClose,
    SubscriptionOpen,
    SubscriptionOpened,
    TranscriptPage,
)
from moorage.protocol.view import ViewDeltaFrame, ViewFrame, ViewSubscribe

MAX_UNREAD_BYTES = 16 << 20

R = TypeVar("R")
T_co = TypeVar("T_co", covariant=True)
Logged = Event | UnknownEvent
EventOrDelta = Logged | Delta
Live = frames.PtyData | frames.GraphFrame
ViewChange = ViewUpdate | ViewDelta
Received = EventOrDelta | Live | ViewChange | frames.ResultFrame
Opened = SubscriptionOpened | QuerySubscribed

SUBSCRIBING = {kind.operation: result_type(kind) for kind in (SubscriptionOpen, ViewSubscribe, QuerySubscribe)}

_UNLOGGED: msgspec.json.Decoder[Delta | Live] = msgspec.json.Decoder(Delta | Live)

# When a subscription ends with one of these errors, `follow` opens another.
TRANSIENT_CODES = frozenset(
    {"connection_closed", "slow_consumer", "sequence_gap", "host_epoch_changed", "correlation_changed"}
)


def connection_closed() -> MoorageError:
    return MoorageError("connection_closed", "The connection to the host closed.")


class _Head(Struct):
    kind: str | None = None


class FrameQueue:
    def __init__(self, opened: Opened) -> None:
        self.opened = opened
        self._session_id = opened.snapshot.session.id if isinstance(opened, SubscriptionOpened) else ""
        self.end: MoorageError | None = None
        self._next = opened.next_sequence
        self._items: deque[tuple[Received, int]] = deque()
        self._unread = 0

    def take(self) -> Received | None:
        """Returns the next item, or None if none has come. After the last one, raises the error that ended them."""
        if self._items:
            item, size = self._items.popleft()
            self._unread -= size
            return item
        if self.end:
            raise self.end
        return None

    def put(self, kind: str, frame: frames.SubscriptionFrame, line: bytes) -> None:
        if frame.host_epoch != self.opened.host_epoch:
            self.end = MoorageError("host_epoch_changed", "A frame came from another host process.")
        elif frame.sequence != self._next:
            self.end = MoorageError("sequence_gap", f"Frame {frame.sequence} came in place of frame {self._next}.")
        elif frame.session_id != self._session_id:
            self.end = MoorageError("correlation_changed", f"A frame came for session {frame.session_id}.")
        elif self._unread > MAX_UNREAD_BYTES:
            self.end = MoorageError("slow_consumer", "This subscription was not read fast enough.")
        elif kind == "subscription.closed":
            closed = msgspec.json.decode(line, type=frames.ClosedFrame)
            self.end = MoorageError(closed.reason, closed.message)
        elif kind == "subscription.event":
            self._add(decode_event(msgspec.json.decode(line, type=frames.EventFrame).event), len(line))
        elif kind in ("subscription.delta", "subscription.pty", "subscription.graph"):
            self._add(_UNLOGGED.decode(line), len(line))
        elif kind == "subscription.view":
            self._add(msgspec.json.decode(line, type=ViewFrame).update, len(line))
        elif kind == "subscription.view.delta":
            self._add(msgspec.json.decode(line, type=ViewDeltaFrame).delta, len(line))
        elif kind == "subscription.result":
            self._add(msgspec.json.decode(line, type=frames.ResultFrame), len(line))
        self._next += 1

    def _add(self, item: Received, size: int) -> None:
        self._items.append((item, size))
        self._unread += size


class PendingRequest:
    def __init__(self, request_id: int) -> None:
        self.request_id = request_id
        self.response: frames.Response | MoorageError | None = None
        self.queue: FrameQueue | None = None
        self.on_response: Callable[[], None] | None = None

    def raw_result(self) -> msgspec.Raw:
        assert self.response is not None
        if isinstance(self.response, MoorageError):
            raise self.response
        if error := self.response.error:
            raise MoorageError(error.code, error.message)
        return self.response.result


def decode_result(operation: Operation[R], raw: msgspec.Raw) -> R:
    result: R = msgspec.json.decode(raw, type=result_type(type(operation)))
    return result


class ConnectionState:
    def __init__(self) -> None:
        self.outgoing = bytearray()
        self.is_closed = False
        self.on_capability: Callable[[str, bytes], None] | None = None
        self._splitter = frames.LineSplitter()
        self._ids = count(1)
        self._pending: dict[str | int | None, PendingRequest] = {}
        self._queues: dict[str, FrameQueue] = {}

    def request(self, name: str, given: object) -> PendingRequest:
        pending = PendingRequest(next(self._ids))
        try:
            self.send(frames.RequestFrame(request_id=pending.request_id, operation=name, input=given))
        except UnicodeError:
            raise MoorageError("invalid_request", f"The input of {name} holds text that is not valid UTF-8.") from None
        if self.is_closed:
            raise connection_closed()
        self._pending[pending.request_id] = pending
        return pending

    def send(self, frame: object) -> None:
        if len(line := frames.encode_frame(frame)) > frames.MAX_FRAME_BYTES:
            raise MoorageError("frame_too_large", f"A request may have at most {frames.MAX_FRAME_BYTES >> 20} MiB.")
        if not self.is_closed:
            self.outgoing += line

    def unsubscribe(self, queue: FrameQueue) -> None:
        key = queue.opened.subscription_id
        queue.end = queue.end or MoorageError("closed", "The subscription was closed.")
        if self._queues.pop(key, None) and not self.is_closed:
            self.request(SubscriptionClose.operation, SubscriptionClose(subscription_id=key))

    def receive(self, data: bytes) -> set[PendingRequest | FrameQueue]:
        """Takes bytes, empty at the end of the connection, and returns the requests and queues that changed."""
        try:
            if data:
                changed = {found for line in self._splitter.feed(data) if line and (found := self._route(line))}
                for subject in changed:  # after the routing, since a callback may use the connection
                    if isinstance(subject, PendingRequest) and subject.on_response:
                        subject.on_response()
                return changed
        except msgspec.DecodeError:
            pass  # nothing that follows can be trusted
        self.is_closed = True
        for pending in self._pending.values():
            pending.response = connection_closed()
        for queue in self._queues.values():
            queue.end = connection_closed()
        ended: set[PendingRequest | FrameQueue] = {*self._pending.values(), *self._queues.values()}
        self._pending.clear()
        self._queues.clear()
        return ended

    def _route(self, line: bytes) -> PendingRequest | FrameQueue | None:
        kind = msgspec.json.decode(line, type=_Head).kind
        if kind is None:
            return self._resolve(msgspec.json.decode(line, type=frames.Response))
        if kind.startswith("client.capability.") and self.on_capability:
            self.on_capability(kind, line)
        if not kind.startswith("subscription."):
            return None
        frame = msgspec.json.decode(line, type=frames.SubscriptionFrame)
        if queue := self._queues.get(frame.subscription_id):
            queue.put(kind, frame, line)
            if queue.end:
                self.unsubscribe(queue)
        return queue

    def _resolve(self, response: frames.Response) -> PendingRequest | None:
        if pending := self._pending.pop(response.request_id, None):
            pending.response = response
            if response.ok and response.operation in SUBSCRIBING:
                pending.queue = FrameQueue(msgspec.json.decode(response.result, type=SUBSCRIBING[response.operation]))
                self._queues[pending.queue.opened.subscription_id] = pending.queue
        return pending


class Cursor(Protocol[T_co]):
    """Tracks a follower's place in a session across subscriptions."""

    def subscribe_request(self) -> Operation[Any]: ...

    def on_subscribed(self, opened: Any) -> None: ...

    def advance(self, item: Received) -> T_co | None: ...


class QueryCursor(Generic[R]):
    """The cursor of `follow_query`."""

    def __init__(self, query: Operation[R]) -> None:
        self._query = query

    def subscribe_request(self) -> QuerySubscribe:
        return QuerySubscribe(query=self._query.operation, input=msgspec.to_builtins(self._query))

    def on_subscribed(self, opened: QuerySubscribed) -> None:
        pass

    def advance(self, item: Received) -> R | None:
        return decode_result(self._query, item.result) if isinstance(item, frames.ResultFrame) else None


class ViewCursor:
    """The cursor of `follow_view`."""

    def __init__(self, request: ViewSubscribe, on_live: Callable[[Live], object] | None) -> None:
        self._request = request
        self._on_live = on_live

    def subscribe_request(self) -> ViewSubscribe:
        return self._request

    def on_subscribed(self, opened: SubscriptionOpened) -> None:
        self._request = msgspec.structs.replace(self._request, session_id=opened.snapshot.session.id)

    def advance(self, item: Received) -> ViewChange | None:
        if isinstance(item, ViewUpdate):
            self._request = msgspec.structs.replace(self._request, after=item.seq)
        elif isinstance(item, Live) and self._on_live:
            self._on_live(item)
        return item if isinstance(item, ViewChange) else None


class EventCursor:
    """The cursor of `follow`. It drops the live text that a reopened subscription repeats."""

    def __init__(self, session_id: str, after: int | None, on_live: Callable[[Live], object] | None) -> None:
        self._on_live = on_live
        self.session_id = session_id
        self.after = after
        self._host_epoch = ""
        self._shown: dict[tuple[str, str], int] = {}

    def subscribe_request(self) -> SubscriptionOpen:
        return SubscriptionOpen(session_id=self.session_id, after=self.after)

    def on_subscribed(self, opened: SubscriptionOpened) -> None:
        if opened.host_epoch != self._host_epoch:  # a new host counts a command's output from 0 again
            self._host_epoch = opened.host_epoch
            self._shown = {}
        snapshot = opened.snapshot
        self.session_id = snapshot.session.id
        self.after = snapshot.session.last_seq if self.after is None else self.after

    def advance(self, item: Received) -> EventOrDelta | None:
        assert not isinstance(item, ViewChange | frames.ResultFrame)
        if isinstance(item, Live):
            if self._on_live:
                self._on_live(item)
            return None
        if not isinstance(item, Delta):
            self.after = item.seq
            ended: Any = getattr(item, "request_id", None) or getattr(item, "call_id", None)
            self._shown = {key: length for key, length in self._shown.items() if key[0] != ended}
            return item
        key = (item.stream_id, item.channel)
        skip = max(0, self._shown.get(key, 0) - item.start_offset)
        if not item.text[skip:]:
            return None
        self._shown[key] = item.start_offset + len(item.text)
        return msgspec.structs.replace(item, start_offset=item.start_offset + skip, text=item.text[skip:])


class PageJoiner:
    """Joins a transcript's pages into events."""

    def __init__(self) -> None:
        self._pieces: list[str] = []

    def events(self, page: TranscriptPage) -> list[Logged]:
        events = [decode_event(raw) for raw in page.events]
        if page.fragment:
            self._pieces.append(page.fragment.text)
            if page.fragment.last:
                events.append(decode_event("".join(self._pieces)))
                self._pieces.clear()
        return events
