"""The asyncio client. Any number of tasks may share one, and with it one connection."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from functools import cached_property
from typing import Any, Self, TypeVar

from moorage.client.base import BaseClient
from moorage.client.connection import (
    TRANSIENT_CODES,
    ConnectionState,
    Cursor,
    EventOrDelta,
    FrameQueue,
    Logged,
    PageJoiner,
    PendingRequest,
    QueryCursor,
    Received,
    ViewChange,
    decode_result,
)
from moorage.client.retries import RETRY_SECONDS, RetryPolicy
from moorage.core.errors import MoorageError
from moorage.protocol.base import Operation
from moorage.protocol.sessions import SessionFind, SubscriptionOpen, SubscriptionOpened, TranscriptQuery
from moorage.protocol.snapshot import Snapshot

R = TypeVar("R")


class _Link(asyncio.Protocol):
    def __init__(self) -> None:
        self.state = ConnectionState()
        self._transport: asyncio.Transport | None = None
        self._waiters: dict[PendingRequest | FrameQueue, asyncio.Event] = {}
        self._abandoned: set[PendingRequest] = set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        for subject in self.state.receive(data):
            self.notify(subject)
            if isinstance(subject, PendingRequest) and subject in self._abandoned:
                self._abandoned.remove(subject)
                if subject.queue:
                    self.state.unsubscribe(subject.queue)
        self.flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def close(self) -> None:
        self.data_received(b"")

    def flush(self) -> None:
        assert self._transport is not None
        if self.state.is_closed:
            self._transport.close()
        elif self.state.outgoing:
            self._transport.write(bytes(self.state.outgoing))
        self.state.outgoing.clear()

    def notify(self, subject: PendingRequest | FrameQueue) -> None:
        if waiter := self._waiters.pop(subject, None):
            waiter.set()

    async def wait_for_change(self, subject: PendingRequest | FrameQueue) -> None:
        await self._waiters.setdefault(subject, asyncio.Event()).wait()

    async def request(self, operation: Operation[R]) -> PendingRequest:
        pending = self.state.request(operation.operation, operation)
        self.flush()
        try:
            await self.wait_for_change(pending)
        except asyncio.CancelledError:
            if pending.queue:
                self.state.unsubscribe(pending.queue)
            elif pending.response is None:
                self._abandoned.add(pending)
            raise
        pending.raw_result()
        return pending


class Subscription:
    """One subscription, as the host sends it. Iterating raises `MoorageError` when it ends for any other
    reason than `close`. `Client.follow` carries on through such ends."""

    def __init__(self, link: _Link, queue: FrameQueue) -> None:
        self._link = link
        self._inbox = queue
        self.opened = queue.opened
        self._is_closed = False

    @property
    def snapshot(self) -> Snapshot:
        assert isinstance(self.opened, SubscriptionOpened)
        return self.opened.snapshot

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Received:
        while not self._is_closed:
            if (item := self._inbox.take()) is not None:
                return item
            await self._link.wait_for_change(self._inbox)
        raise StopAsyncIteration

    def close(self) -> None:
        self._is_closed = True
        self._link.state.unsubscribe(self._inbox)
        self._link.notify(self._inbox)
        self._link.flush()


class Client(BaseClient[AsyncGenerator[EventOrDelta], AsyncGenerator[ViewChange]]):
    """The client for asyncio. See `BaseClient` for its arguments."""

    _link: _Link | None = None
    _is_closed = False

    @cached_property
    def _connecting(self) -> asyncio.Lock:
        return asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Calls that are still waiting fail with `client_closed`. Turns go on."""
        self._is_closed = True
        async with self._connecting:
            if self._link:
                self._link.close()

    async def call(self, operation: Operation[R]) -> R:
        """Returns the operation's result. If the host dies, it is sent again, which a command's id makes safe."""
        return decode_result(operation, (await self._request(operation))[1].raw_result())

    async def subscribe(self, session_id: str, *, after: int | None = None) -> Subscription:
        return await self._subscribe(SubscriptionOpen(session_id=session_id, after=after))

    async def _subscribe(self, opening: Operation[Any]) -> Subscription:
        link, pending = await self._request(opening)
        assert pending.queue is not None
        return Subscription(link, pending.queue)

    def follow_query(self, query: Operation[R], *, insist: bool = True) -> AsyncGenerator[R]:
        """Yields the result of a query such as `SessionList`, now and whenever it changes."""
        cursor = QueryCursor(query)
        return self._follow(cursor, insist=insist)

    async def transcript(self, session_id: str, *, after: int = 0) -> AsyncIterator[Logged]:
        """Yields the events that are stored so far."""
        pages, cursor = PageJoiner(), None
        while True:
            page = await self.call(TranscriptQuery(session_id=session_id, after=after, cursor=cursor))
            for event in pages.events(page):
                yield event
            if (cursor := page.cursor) is None:
                return

    async def offer(
        self, session_id: str, group: str, *functions: Callable[..., Any], summary: str = "", read_only: bool = False
    ) -> None:
        """Gives the session these typed functions as tools, in place of any that `group` had.

        A coroutine function runs as a task, which a stop cancels. Any other runs on a thread.
        """
        session = await self.call(SessionFind(session_id=session_id))
        with self._tool_server().replacing(session.id, group, functions, summary, is_read_only=read_only) as operation:
            await self.call(operation)

    async def _follow(self, cursor: Cursor[R], *, insist: bool) -> AsyncGenerator[R]:
        while True:
            subscription = await self._subscribe(cursor.subscribe_request())
            cursor.on_subscribed(subscription.opened)
            try:
                with contextlib.closing(subscription):
                    async for item in subscription:
                        if fresh := cursor.advance(item):
                            yield fresh
            except MoorageError as error:
                if error.code not in TRANSIENT_CODES:
                    raise
            while not insist and not self._is_closed and self._host.was_stopped():  # noqa: ASYNC110
                await asyncio.sleep(RETRY_SECONDS)

    async def _request(self, operation: Operation[R]) -> tuple[_Link, PendingRequest]:
        retries = RetryPolicy(operation.operation)
        while True:
            try:
                link = await self._connect(operation.operation)
                return link, await link.request(operation)
            except MoorageError as error:
                await asyncio.sleep(retries.delay_after(error, was_connected=self._link is not None))

    async def _connect(self, operation: str) -> _Link:
        async with self._connecting:
            if self._is_closed:
                raise MoorageError("client_closed", "This client has been closed.")
            if self._link is None or self._link.state.is_closed:
                connection = await asyncio.to_thread(self._host.connect, operation)
                _, self._link = await asyncio.get_running_loop().create_unix_connection(_Link, sock=connection)
                self._on_connected(self._link.state, self._link.flush)
            return self._link
