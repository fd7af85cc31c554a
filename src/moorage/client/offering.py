"""The `offer` method of both clients. Its machinery is imported on first use, to keep start-up short."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from moorage.client.conversation import Conversation
from moorage.protocol.base import Operation

if TYPE_CHECKING:
    from moorage.client.serving import Desk

R = TypeVar("R")


class _Offering:
    _desk: "Desk | None" = None
    _line: tuple[Conversation, Callable[[], None] | None] | None = None

    def _joined(self, conversation: Conversation, flush: Callable[[], None] | None = None) -> None:
        """The client has a new connection. With `flush` it is on an event loop, and that sends what is waiting."""
        self._line = (conversation, flush)
        if self._desk:
            self._desk.join(conversation, flush)

    def _open_desk(self) -> "Desk":
        from moorage.client.serving import Desk

        if self._desk is None:
            self._desk = Desk()
            if self._line:
                self._desk.join(*self._line)
        return self._desk


class BlockingOffering(_Offering):
    def call(self, operation: Operation[R]) -> R:
        raise NotImplementedError

    def offer(
        self, session_id: str, group: str, *functions: Callable[..., Any], summary: str = "", read_only: bool = False
    ) -> None:
        """Gives the session these typed functions as tools, in place of any that `group` had.

        They run on this thread, while the client waits in `call` or `follow`.
        """
        from moorage.protocol.sessions import SessionFind

        desk, session = self._open_desk(), self.call(SessionFind(session_id=session_id))
        with desk.replacing(session.id, group, functions, summary, read_only) as operation:
            self.call(operation)


class AsyncOffering(_Offering):
    async def call(self, operation: Operation[R]) -> R:
        raise NotImplementedError

    async def offer(
        self, session_id: str, group: str, *functions: Callable[..., Any], summary: str = "", read_only: bool = False
    ) -> None:
        """Gives the session these typed functions as tools, in place of any that `group` had.

        A coroutine function runs as a task, which a stop cancels. Any other runs on a thread.
        """
        from moorage.protocol.sessions import SessionFind

        desk, session = self._open_desk(), await self.call(SessionFind(session_id=session_id))
        with desk.replacing(session.id, group, functions, summary, read_only) as operation:
            await self.call(operation)
