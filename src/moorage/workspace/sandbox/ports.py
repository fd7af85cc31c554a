"""Connects a session's loopback network to the machine's.

A server inside is published at the same port of the machine, for the user's browser. A server on the machine is
mirrored inside, so that every connection to it passes through the sandbox process, which can ask for approval.
"""

import asyncio
import contextlib
import ipaddress
import socket
import struct
from collections.abc import Awaitable, Callable, Collection, Iterator
from functools import partial

from moorage.workspace.sandbox.namespace import Namespace, Streams
from moorage.workspace.sandbox.proxy import splice

MAX_PUBLISHED_PORTS = 64
MAX_MIRRORED_PORTS = 256
# This backlog marks a sandbox's own sockets. Mirroring them would keep two sessions from using one port.
OWN_BACKLOG = 117

_SOCK_DIAG, _BY_FAMILY, _DUMP, _LISTEN = 4, 20, 0x301, 10
_HEADER = struct.Struct("=IHHII")

Serve = Callable[[int, asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class Ports:
    """`serve_mirror` handles each connection to a mirrored port."""

    def __init__(self, namespace: Namespace, serve_mirror: Serve) -> None:
        self._namespace, self._serve_mirror = namespace, serve_mirror
        self._own: set[int] = set()
        self._mirrored: dict[int, asyncio.Server] = {}
        self._published: dict[int, asyncio.Server] = {}
        self._following = asyncio.Lock()

    async def listen_inside(self, serve: Callable[..., Awaitable[None]]) -> int:
        server = await _listen(self._namespace.new_socket(), 0, serve)
        self._own.add(port := int(server.sockets[0].getsockname()[1]))
        return port

    async def dial_inside(self, port: int) -> Streams:
        if port in self._own or port in self._mirrored:  # the caller means the machine's port of that number
            raise ConnectionRefusedError(port)
        return await self._namespace.dial(port)

    async def follow(self, allowed: Collection[int]) -> None:
        """Update the mirrored and published ports. `allowed` ports are mirrored even while nothing listens on them."""
        if not self._namespace.exists:
            return
        async with self._following:
            wanted = {*allowed, *sorted(machine_ports())[:MAX_MIRRORED_PORTS]}
            inside = self._namespace.listening() - self._own - self._mirrored.keys()
            await _sync_servers(self._mirrored, wanted - inside, self._namespace.new_socket, self._serve_mirror)
            published = set(sorted(inside - wanted)[:MAX_PUBLISHED_PORTS])
            await _sync_servers(self._published, published, socket.socket, self._serve_published)

    async def _serve_published(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await splice((reader, writer), self.dial_inside(port))


def machine_ports() -> set[int]:
    """Return the ports with a server on `localhost`. Asking the kernel for listeners alone takes microseconds."""
    ports = set()
    with contextlib.suppress(OSError), socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG) as netlink:
        for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
            request = struct.pack("=BBxxI48x", family, socket.IPPROTO_TCP, 1 << _LISTEN)
            netlink.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP, 0, 0) + request)
            for row in _rows(netlink):
                address = ipaddress.ip_address(row[8 : 8 + size])
                address = getattr(address, "ipv4_mapped", None) or address
                is_local = address.is_unspecified or str(address) in ("127.0.0.1", "::1")
                if is_local and struct.unpack_from("=I", row, 60)[0] != OWN_BACKLOG:
                    ports.add(int.from_bytes(row[4:6], "big"))
    return ports


def _rows(netlink: socket.socket) -> Iterator[bytes]:
    while data := netlink.recv(1 << 16):
        while data:
            length, kind, *_ = _HEADER.unpack_from(data)
            if kind != _BY_FAMILY:
                return
            yield data[_HEADER.size : length]
            data = data[(length + 3) & ~3 :]


async def _sync_servers(
    servers: dict[int, asyncio.Server], wanted: set[int], make: Callable[[], socket.socket], serve: Serve
) -> None:
    for port in set(servers) - wanted:
        servers.pop(port).close()
    for port in wanted - set(servers):
        with contextlib.suppress(OSError):  # the port is taken on that side
            servers[port] = await _listen(make(), port, partial(serve, port))


async def _listen(sock: socket.socket, port: int, serve: Callable[..., Awaitable[None]]) -> asyncio.Server:
    try:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(("127.0.0.1", port))
        return await asyncio.start_server(serve, sock=sock, backlog=OWN_BACKLOG)
    except OSError:
        sock.close()
        raise
