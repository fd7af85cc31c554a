"""What the blocking client and the asyncio client have in common."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from moorage.client.connection import ConnectionState
from moorage.client.launch import Connector, LocalConnector, RootLike, as_root

if TYPE_CHECKING:
    from moorage.client.tool_server import ClientToolServer


class BaseClient:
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
        self._host: Connector
        if isinstance(root, str) and "://" in root:
            from moorage.client.remote import RemoteConnector

            self._host = RemoteConnector(root, surface, token)
        else:
            self._host = (
                root if isinstance(root, LocalConnector) else LocalConnector(as_root(root), surface, start=start)
            )
        self.url = self._host.url  # None for a host on this machine
        self._tools: ClientToolServer | None = None
        self._latest: tuple[ConnectionState, Callable[[], None] | None] | None = None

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
