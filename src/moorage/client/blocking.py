"""The client on a blocking socket, which starts faster than one on asyncio."""

import selectors
import socket
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, Self, TypeVar

import msgspec

from moorage.client.base import BaseClient
from moorage.client.connection import (
    TRANSIENT_CODES,
    ConnectionState,
    Cursor,
    EventOrDelta,
    Logged,
    PageJoiner,
    PendingRequest,
    QueryCursor,
    ViewChange,
    decode_result,
)
from moorage.client.retries import RETRY_SECONDS, RetryPolicy
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.protocol.base import Operation
from moorage.protocol.sessions import SessionFind, TranscriptQuery

READ_BYTES = 1 << 18

R = TypeVar("R")


class BlockingClient(BaseClient[Generator[EventOrDelta], Generator[ViewChange]]):
    """The client for scripts, for use from one thread. See `BaseClient` for its arguments."""

    _link: tuple[socket.socket, ConnectionState] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._link:
            self._link[0].close()
            self._link[1].receive(b"")
            self._link = None

    def call(self, operation: Operation[R]) -> R:
        """Returns the operation's result. If the host dies, it is sent again, which a command's id makes safe."""
        return decode_result(operation, self._request(operation.operation, operation).raw_result())

    def call_json(self, name: str, given: dict[str, Any]) -> Any:
        """Calls any operation by name, with plain JSON values, even one that this client does not know."""
        return msgspec.json.decode(self._request(name, {"commandId": new_id(), **given}).raw_result())

    def follow_query(self, query: Operation[R], *, insist: bool = True) -> Generator[R]:
        """Yields the result of a query such as `SessionList`, now and whenever it changes."""
        cursor = QueryCursor(query)
        return self._follow(cursor, insist=insist)

    def transcript(self, session_id: str, *, after: int = 0) -> Iterator[Logged]:
        """Yields the events that are stored so far."""
        pages, cursor = PageJoiner(), None
        while True:
            page = self.call(TranscriptQuery(session_id=session_id, after=after, cursor=cursor))
            yield from pages.events(page)
            if (cursor := page.cursor) is None:
                return

    def offer(
        self, session_id: str, group: str, *functions: Callable[..., Any], summary: str = "", read_only: bool = False
    ) -> None:
        """Gives the session these typed functions as tools, in place of any that `group` had.

        They run on this thread, while the client waits in `call` or `follow`.
        """
        session = self.call(SessionFind(session_id=session_id))
        with self._tool_server().replacing(session.id, group, functions, summary, is_read_only=read_only) as operation:
            self.call(operation)

    def _follow(self, cursor: Cursor[R], *, insist: bool) -> Generator[R]:
        while True:
            opening = cursor.subscribe_request()
            queue = self._request(opening.operation, opening).queue
            assert queue is not None and self._link is not None
            state = self._link[1]
            cursor.on_subscribed(queue.opened)
            try:
                while True:
                    if (item := queue.take()) is None:
                        self._pump()
                    elif fresh := cursor.advance(item):
                        yield fresh
            except MoorageError as error:
                if error.code not in TRANSIENT_CODES:
                    raise
            finally:
                state.unsubscribe(queue)
            while not insist and self._host.was_stopped():
                time.sleep(RETRY_SECONDS)

    def _request(self, name: str, given: object) -> PendingRequest:
        retries = RetryPolicy(name)
        while True:
            try:
                pending = self._connect(name).request(name, given)
                while pending.response is None:
                    self._pump()
                pending.raw_result()
                return pending
            except MoorageError as error:
                time.sleep(retries.delay_after(error, was_connected=self._latest is not None))

    def _connect(self, operation: str) -> ConnectionState:
        if self._link is None or self._link[1].is_closed:
            self.close()
            connection = self._host.connect(operation)
            connection.settimeout(0)
            self._link = (connection, ConnectionState())
            self._on_connected(self._link[1])
        return self._link[1]

    def _pump(self) -> None:
        assert self._link is not None
        connection, state = self._link
        try:
            # The host reads no more from a client that does not read, so both go on at once.
            with selectors.PollSelector() as selector:
                writing = selectors.EVENT_WRITE if state.outgoing else 0
                selector.register(connection, selectors.EVENT_READ | writing)
                ((_, ready),) = selector.select()
            if ready & writing:
                del state.outgoing[: connection.send(state.outgoing)]
            if ready & selectors.EVENT_READ:
                state.receive(connection.recv(READ_BYTES))
        except BlockingIOError:
            pass
        except OSError:
            state.receive(b"")
        except BaseException:
            self.close()  # a signal may have cut a frame in two
            raise
