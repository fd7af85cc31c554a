"""What the blocking client and the asyncio client have in common."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from moorage.client.connection import ConnectionState, Cursor, EventCursor, Live, ViewCursor
from moorage.client.launch import LocalConnector, RootLike, as_root
from moorage.protocol.view import PAGE_ITEMS, ViewSubscribe

if TYPE_CHECKING:
    from moorage.client.remote import RemoteConnector
    from moorage.client.tool_server import ClientToolServer

Events = TypeVar("Events")  # the generators that `follow` and `follow_view` return, blocking or asynchronous
Changes = TypeVar("Changes")


class BaseClient(Generic[Events, Changes]):
    """Connects on first use, and again whenever the host has gone. With `start`, it starts a host if need be.

    `root` is a root's folder, or a gateway's URL. Its `token` defaults to the one that `moorage connect` kept.
    """

    def __init__(
        self,
        root: RootLike | LocalConnector = None,
        *,
        start: bool = True,
        surface: str = "python",
        token: str | None = None,
    ) -> None:
        self._host: LocalConnector | RemoteConnector
        if isinstance(root, str) and "://" in root:
            from moorage.client import remote

            self._host = remote.RemoteConnector(root, surface, token)
        elif isinstance(root, LocalConnector):
            self._host = root
        else:
            self._host = LocalConnector(as_root(root), surface, start=start)
        self.url = self._host.url  # None for a host on this machine
        self._tools: ClientToolServer | None = None
        self._latest: tuple[ConnectionState, Callable[[], None] | None] | None = None

    def follow(
        self,
        session_id: str,
        *,
        after: int | None = 0,
        insist: bool = True,
        on_live: Callable[[Live], object] | None = None,
    ) -> Events:
        """Yields every event after `after` (None is now), once and in order, with live text between them.

        Without `insist`, a host that was stopped on purpose is waited for, and not started again. `on_live` is given
        the frames of terminals and of the agent graph, which are not sent again after a gap.
        """
        return cast("Events", self._follow(EventCursor(session_id, after, on_live), insist=insist))

    def follow_view(
        self,
        session_id: str,
        *,
        after: int | None = None,
        limit: int = PAGE_ITEMS,
        insist: bool = True,
        on_live: Callable[[Live], object] | None = None,
    ) -> Changes:
        """Yields the latest page of items, or what changed since the `seq` in `after`, and then every change.

        `SessionView.apply` takes what it yields. Live text may come again after a gap. The rest is as for `follow`.
        """
        request = ViewSubscribe(session_id=session_id, after=after, limit=limit)
        return cast("Changes", self._follow(ViewCursor(request, on_live), insist=insist))

    def _follow(self, cursor: Cursor[Any], *, insist: bool) -> object:
        raise NotImplementedError

    def _on_connected(self, state: ConnectionState, flush: Callable[[], None] | None = None) -> None:
        """A connection on an event loop comes with `flush`, which sends the frames that are waiting."""
        self._latest = (state, flush)
        if self._tools:
            self._tools.attach(state, flush)

    def _tool_server(self) -> "ClientToolServer":
        from moorage.client.tool_server import ClientToolServer  # most clients offer no tools, and it imports asyncio

        if self._tools is None:
            self._tools = ClientToolServer()
            if self._latest:
                self._tools.attach(*self._latest)
        return self._tools
