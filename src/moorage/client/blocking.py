"""A small client on a blocking socket, for scripts and the command line. It is for one thread."""

import selectors
import socket
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, Self, TypeVar

import msgspec

from moorage.client import launch
from moorage.client.conversation import (
    PASSING,
    Conversation,
    Cursor,
    Item,
    Live,
    Logged,
    Pages,
    Pending,
    Position,
    ViewChange,
    ViewPosition,
    decode_result,
)
from moorage.client.offering import BlockingOffering
from moorage.client.retrying import RETRY_SECONDS, Patience
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.protocol.base import Operation
from moorage.protocol.sessions import TranscriptQuery
from moorage.protocol.view import PAGE_ITEMS, ViewSubscribe

READ_BYTES = 1 << 18

R = TypeVar("R")


class BlockingClient(BlockingOffering):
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
        self._link: tuple[socket.socket, Conversation] | None = None
        self._was_connected = False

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
        """The operation's result. If the host dies meanwhile it is sent again, which a command's id makes safe."""
        return decode_result(operation, self._request(operation.operation, operation).raw_result())

    def call_json(self, name: str, given: dict[str, Any]) -> Any:
        """Any operation, by name and in plain JSON values, even one that this client is too old to know."""
        return msgspec.json.decode(self._request(name, {"commandId": new_id(), **given}).raw_result())

    def transcript(self, session_id: str, *, after: int = 0) -> Iterator[Logged]:
        """The events stored so far."""
        pages, cursor = Pages(), None
        while True:
            page = self.call(TranscriptQuery(session_id=session_id, after=after, cursor=cursor))
            yield from pages.events(page)
            if (cursor := page.cursor) is None:
                return

    def follow(
        self,
        session_id: str,
        *,
        after: int | None = 0,
        insist: bool = True,
        on_live: Callable[[Live], object] | None = None,
    ) -> Generator[Item]:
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
    ) -> Generator[ViewChange]:
        """The latest page of items or, with `after`, what changed since that `seq`. Then every change, for ever.

        `SessionView.apply` takes what it yields. Live text may come again after a gap. The rest is as for `follow`.
        """
        request = ViewSubscribe(session_id=session_id, after=after, limit=limit)
        return self._follow(ViewPosition(request, on_live), insist=insist)

    def _follow(self, position: Cursor[R], *, insist: bool) -> Generator[R]:
        while True:
            opening = position.opening()
            inbox = self._request(opening.operation, opening).inbox
            assert inbox is not None and self._link is not None
            conversation = self._link[1]
            position.opened(inbox.opened)
            try:
                while True:
                    if (item := inbox.take()) is None:
                        self._pump()
                    elif fresh := position.fresh(item):
                        yield fresh
            except MoorageError as error:
                if error.code not in PASSING:
                    raise
            finally:
                conversation.unsubscribe(inbox)
            while not insist and self._host.was_stopped():
                time.sleep(RETRY_SECONDS)

    def _request(self, name: str, given: object) -> Pending:
        patience = Patience(name)
        while True:
            try:
                pending = self._connect(name).request(name, given)
                while pending.response is None:
                    self._pump()
                pending.raw_result()
                return pending
            except MoorageError as error:
                time.sleep(patience.delay_after(error, was_connected=self._was_connected))

    def _connect(self, operation: str) -> Conversation:
        if self._link is None or self._link[1].is_closed:
            self.close()
            connection = self._host.connect(operation)
            connection.setblocking(False)
            self._link, self._was_connected = (connection, Conversation()), True
            self._joined(self._link[1])
        return self._link[1]

    def _pump(self) -> None:
        assert self._link is not None
        connection, conversation = self._link
        try:
            # The host reads no more from a client that does not read, so both go on at once.
            with selectors.PollSelector() as selector:
                writing = selectors.EVENT_WRITE if conversation.outgoing else 0
                selector.register(connection, selectors.EVENT_READ | writing)
                ((_, ready),) = selector.select()
            if ready & writing:
                del conversation.outgoing[: connection.send(conversation.outgoing)]
            if ready & selectors.EVENT_READ:
                conversation.receive(connection.recv(READ_BYTES))
        except BlockingIOError:
            pass
        except OSError:
            conversation.receive(b"")
        except BaseException:
            self.close()  # a signal may have cut a frame in two
            raise
