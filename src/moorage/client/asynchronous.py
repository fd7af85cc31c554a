"""The asyncio client. Any number of tasks may share one, and with it one connection."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Self, TypeVar

from moorage.client import launch
from moorage.client.conversation import (
    PASSING,
    Conversation,
    Cursor,
    Inbox,
    Item,
    Live,
    Logged,
    Pages,
    Pending,
    Position,
    Received,
    ViewChange,
    ViewPosition,
    decode_result,
)
from moorage.client.offering import AsyncOffering
from moorage.client.retrying import RETRY_SECONDS, Patience
from moorage.core.errors import MoorageError
from moorage.protocol.base import Operation
from moorage.protocol.sessions import SubscriptionOpen, SubscriptionOpened, TranscriptQuery
from moorage.protocol.snapshot import Snapshot
from moorage.protocol.view import PAGE_ITEMS, ViewSubscribe

R = TypeVar("R")


class _Link(asyncio.Protocol):
    def __init__(self) -> None:
        self.conversation = Conversation()
        self._transport: asyncio.Transport | None = None
        self._waiters: dict[Pending | Inbox, asyncio.Event] = {}
        self._abandoned: set[Pending] = set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        for subject in self.conversation.receive(data):
            self.notify(subject)
            if isinstance(subject, Pending) and subject in self._abandoned:
                self._abandoned.remove(subject)
                if subject.inbox:
                    self.conversation.unsubscribe(subject.inbox)
        self.flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def close(self) -> None:
        self.data_received(b"")

    def flush(self) -> None:
        assert self._transport is not None
        if self.conversation.is_closed:
            self._transport.close()
        elif self.conversation.outgoing:
            self._transport.write(bytes(self.conversation.outgoing))
        self.conversation.outgoing.clear()

    def notify(self, subject: Pending | Inbox) -> None:
        if waiter := self._waiters.pop(subject, None):
            waiter.set()

    async def news_of(self, subject: Pending | Inbox) -> None:
        await self._waiters.setdefault(subject, asyncio.Event()).wait()

    async def request(self, operation: Operation[R]) -> Pending:
        pending = self.conversation.request(operation.operation, operation)
        self.flush()
        try:
            await self.news_of(pending)
        except asyncio.CancelledError:
            if pending.inbox:
                self.conversation.unsubscribe(pending.inbox)
            elif pending.response is None:
                self._abandoned.add(pending)
            raise
        pending.raw_result()
        return pending


class Subscription:
    """One subscription, as the host sends it. Iterating raises `MoorageError` when it ends for any other
    reason than `close`. `Client.follow` carries on through such ends."""

    def __init__(self, link: _Link, inbox: Inbox) -> None:
        self._link = link
        self._inbox = inbox
        self.opened = inbox.opened
        self._is_closed = False

    @property
    def snapshot(self) -> Snapshot:
        return self.opened.snapshot

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Received:
        while not self._is_closed:
            if (item := self._inbox.take()) is not None:
                return item
            await self._link.news_of(self._inbox)
        raise StopAsyncIteration

    def close(self) -> None:
        self._is_closed = True
        self._link.conversation.unsubscribe(self._inbox)
        self._link.notify(self._inbox)
        self._link.flush()


class Client(AsyncOffering):
    """Connects on first use, and again whenever the host has gone. With `start`, it starts a host if need be.

    `root` is a root's folder, or a gateway's URL. Its `token` defaults to the one that `moorage connect` kept.
    """

    def __init__(
        self,
        root: launch.RootLike | launch.Local = None,
        *,
        start: bool = True,
        surface: str = "python",
        token: str | None = None,
    ) -> None:
        self._host = launch.destination(root, surface, start=start, token=token)
        self.url = self._host.url  # None for a host on this machine
        self._link: _Link | None = None
        self._connecting = asyncio.Lock()
        self._is_closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Whatever is still waiting on this client fails with `client_closed`. Turns go on."""
        self._is_closed = True
        async with self._connecting:
            if self._link:
                self._link.close()

    async def call(self, operation: Operation[R]) -> R:
        """The operation's result. If the host dies meanwhile it is sent again, which a command's id makes safe."""
        return decode_result(operation, (await self._request(operation))[1].raw_result())

    async def subscribe(self, session_id: str, *, after: int | None = None) -> Subscription:
        return await self._subscribe(SubscriptionOpen(session_id=session_id, after=after))

    async def _subscribe(self, opening: Operation[SubscriptionOpened]) -> Subscription:
        link, pending = await self._request(opening)
        assert pending.inbox is not None
        return Subscription(link, pending.inbox)

    async def transcript(self, session_id: str, *, after: int = 0) -> AsyncIterator[Logged]:
        """The events stored so far."""
        pages, cursor = Pages(), None
        while True:
            page = await self.call(TranscriptQuery(session_id=session_id, after=after, cursor=cursor))
            for event in pages.events(page):
                yield event
            if (cursor := page.cursor) is None:
                return

    def follow(
        self,
        session_id: str,
        *,
        after: int | None = 0,
        insist: bool = True,
        on_live: Callable[[Live], object] | None = None,
    ) -> AsyncGenerator[Item]:
        """Every event after `after` (None is now), once and in order, with live text between them, for ever.

        Without `insist`, a host that was stopped on purpose is waited for, and not started again. `on_live` is given
        the frames of terminals and of the agent graph, which are not sent again after a gap.
        """
        return self._follow(Position(session_id, after, on_live), insist=insist)

    def follow_view(
        self,
        session_id: str,
        *,
        after: int | None = None,
        limit: int = PAGE_ITEMS,
        insist: bool = True,
        on_live: Callable[[Live], object] | None = None,
    ) -> AsyncGenerator[ViewChange]:
        """The latest page of items or, with `after`, what changed since that `seq`. Then every change, for ever.

        `SessionView.apply` takes what it yields. Live text may come again after a gap. The rest is as for `follow`.
        """
        request = ViewSubscribe(session_id=session_id, after=after, limit=limit)
        return self._follow(ViewPosition(request, on_live), insist=insist)

    async def _follow(self, position: Cursor[R], *, insist: bool) -> AsyncGenerator[R]:
        while True:
            subscription = await self._subscribe(position.opening())
            position.opened(subscription.opened)
            try:
                with contextlib.closing(subscription):
                    async for item in subscription:
                        if fresh := position.fresh(item):
                            yield fresh
            except MoorageError as error:
                if error.code not in PASSING:
                    raise
            while not insist and not self._is_closed and self._host.was_stopped():  # noqa: ASYNC110
                await asyncio.sleep(RETRY_SECONDS)

    async def _request(self, operation: Operation[R]) -> tuple[_Link, Pending]:
        patience = Patience(operation.operation)
        while True:
            try:
                link = await self._connect(operation.operation)
                return link, await link.request(operation)
            except MoorageError as error:
                await asyncio.sleep(patience.delay_after(error, was_connected=self._link is not None))

    async def _connect(self, operation: str) -> _Link:
        async with self._connecting:
            if self._is_closed:
                raise MoorageError("client_closed", "This client has been closed.")
            if self._link is None or self._link.conversation.is_closed:
                connection = await asyncio.to_thread(self._host.connect, operation)
                _, self._link = await asyncio.get_running_loop().create_unix_connection(_Link, sock=connection)
                self._joined(self._link.conversation, self._link.flush)
            return self._link
