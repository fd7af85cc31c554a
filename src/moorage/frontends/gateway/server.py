"""Runs the gateway's HTTP server, and records its address for `moorage pair`."""

import asyncio
import contextlib
import dataclasses
import errno
import signal
import socket
from collections.abc import Callable

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from moorage.core.errors import MoorageError
from moorage.frontends.common.gateway_site import Site, advertised
from moorage.frontends.gateway.app import build
from moorage.frontends.gateway.authenticator import Authenticator
from moorage.protocol.frames import MAX_FRAME_BYTES
from moorage.root import Root

MAX_CONNECTIONS = 400  # each may hold a second descriptor, to the host, and 1,024 is a common limit
SHUTDOWN_SECONDS = 2
HEAD_SECONDS = 10


class _WithHeadTimeout(H11Protocol):
    """Uvicorn waits for ever for a request's head, so silent connections would in time take up every place."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.loop.call_later(HEAD_SECONDS, self._check, None)

    def _check(self, answered: object) -> None:
        """Closes a silent connection. `answered` is the request that had been answered at the previous check."""
        if self.transport.is_closing() or self.transport.get_protocol() is not self:  # gone, or now a WebSocket
            return
        if self.cycle is answered:
            self.transport.close()
        else:
            self.loop.call_later(HEAD_SECONDS, self._check, self.cycle if self.cycle.response_complete else None)


def serve(root: Root, site: Site, on_listening: Callable[[str], None]) -> None:
    with _listen(site) as listener:
        site = dataclasses.replace(site, port=listener.getsockname()[1])
        config = uvicorn.Config(
            build(Authenticator(root), site),
            http=_WithHeadTimeout,
            ws="websockets-sansio",
            ws_max_size=MAX_FRAME_BYTES,
            ssl_certfile=site.certificate,
            ssl_keyfile=site.key,
            limit_concurrency=MAX_CONNECTIONS,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
            proxy_headers=False,  # anyone can write them
            server_header=False,
            access_log=False,
            log_level="error",
        )
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn raises it again once it has shut down
        with advertised(root, site.url), contextlib.suppress(KeyboardInterrupt):
            on_listening(site.url)
            uvicorn.Server(config).run([listener])


def _listen(site: Site) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in site.bind else socket.AF_INET
        listener = socket.create_server((site.bind, site.port), family=family)
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise MoorageError("usage", f"Port {site.port} is in use, perhaps by a gateway. Try --port.") from None
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise MoorageError("usage", f"Cannot listen on {site.bind[:100]}, port {site.port}: {cause}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
