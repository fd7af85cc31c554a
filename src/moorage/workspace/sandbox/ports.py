"""Connects a session's loopback network to the machine's.

A server inside is published at the same port of the machine, for the user's browser. A server on the machine is
mirrored inside, so that every connection to it passes through the sandbox process, which can ask for approval.
"""

import asyncio
import contextlib
import math
import random
import socket
import struct
import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from functools import partial

from moorage.root import GATEWAY_PORT
from moorage.workspace.sandbox.listeners import Listeners, Streams, streams_of
from moorage.workspace.sandbox.namespace import Namespace
from moorage.workspace.sandbox.proxy import SandboxProxy, splice

MAX_PUBLISHED_PORTS = 64
MAX_MIRRORED_PORTS = 256
# This backlog marks a sandbox's own sockets. Mirroring them would keep two sessions from using one port.
OWN_BACKLOG = 117
RECENT_SECONDS = 0.1
PROXY_PORTS = range(32768, 61000)
DESCRIPTORS_OF_A_CONNECTION = 2

_SOCK_DIAG, _BY_FAMILY, _DUMP, _LISTEN = 4, 20, 0x301, 10
_HEADER = struct.Struct("=IHHII")
_LOCAL_ADDRESSES = {  # every address, and localhost
    *(socket.inet_pton(socket.AF_INET, address) for address in ("0.0.0.0", "127.0.0.1")),
    *(socket.inet_pton(socket.AF_INET6, address) for address in ("::", "::1", "::ffff:0.0.0.0", "::ffff:127.0.0.1")),
}

Serve = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
ServePort = Callable[[int, asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class Ports:
    """Nothing listens inside before `open`, so a session that only reads needs no sockets."""

    def __init__(self, namespace: Namespace, listeners: Listeners, proxy: SandboxProxy) -> None:
        self.proxy_port = 0
        self._namespace, self._listeners, self._proxy = namespace, listeners, proxy
        self._is_open = False
        self._mirrored: dict[int, socket.socket] = {}
        self._published: dict[int, socket.socket] = {}
        self._following = asyncio.Lock()

    @property
    def has_published(self) -> bool:
        return bool(self._published)

    async def start(self) -> None:
        """Choose the proxy's port. A new network has every port free, but those of the machine are for its mirrors."""
        if not self._namespace.exists:
            await self.open()
            return
        taken = machine_ports()
        self.proxy_port = next(port for port in random.sample(PROXY_PORTS, len(taken) + 1) if port not in taken)

    async def open(self) -> None:
        async with self._following:
            if not self._is_open:
                [sock] = await self._namespace.new_sockets(1)
                self._listen(sock, self.proxy_port, self._proxy.serve)
                self.proxy_port = sock.getsockname()[1]
                self._is_open = True

    async def dial_inside(self, port: int) -> Streams:
        if port == self.proxy_port or port in self._mirrored:  # the caller means the machine's port of that number
            raise ConnectionRefusedError(port)
        return await self._namespace.dial(port)

    async def follow(self, allowed: Collection[int], machine: Callable[[], Collection[int]]) -> None:
        """Update the mirrored and published ports. `allowed` ports are mirrored even while nothing listens on them."""
        if not (self._namespace.exists and self._is_open):
            return
        async with self._following:
            wanted = {*allowed, *machine()} - {self.proxy_port}
            inside = await self._namespace.listening({self.proxy_port, *self._mirrored})
            missing = self._drop_others(self._mirrored, wanted - inside)
            sockets = await self._namespace.new_sockets(len(missing))
            self._add(self._mirrored, dict(zip(missing, sockets, strict=True)), self._proxy.serve_mirror)
            missing = self._drop_others(self._published, ports_to_publish(inside - wanted))
            self._add(self._published, {port: socket.socket() for port in missing}, self._serve_published)

    def _drop_others(self, listening: dict[int, socket.socket], wanted: set[int]) -> set[int]:
        """Stop listening on all but the wanted ports. Return those of them that have no listener yet."""
        for port in listening.keys() - wanted:
            self._listeners.remove(listening.pop(port))
        return wanted - listening.keys()

    def _add(self, listening: dict[int, socket.socket], sockets: dict[int, socket.socket], serve: ServePort) -> None:
        for port, sock in sockets.items():
            with contextlib.suppress(OSError):  # the port is taken on that side
                self._listen(sock, port, partial(serve, port))
                listening[port] = sock

    def _listen(self, sock: socket.socket, port: int, serve: Serve) -> None:
        async def serve_socket(connection: socket.socket) -> None:
            await serve(*await streams_of(connection))

        try:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            sock.bind(("127.0.0.1", port))
            sock.listen(OWN_BACKLOG)
        except OSError:
            sock.close()
            raise
        self._listeners.add(sock, serve_socket, DESCRIPTORS_OF_A_CONNECTION)

    async def _serve_published(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await splice((reader, writer), self.dial_inside(port))


class MachinePorts:
    """The machine's ports that are to be mirrored. The sandboxes of a process share one look at them."""

    def __init__(self) -> None:
        self._ports: list[int] = []
        self._read_at = -math.inf

    def now(self) -> list[int]:
        self._ports, self._read_at = sorted(machine_ports())[:MAX_MIRRORED_PORTS], time.monotonic()
        return self._ports

    def recent(self) -> list[int]:
        return self._ports if time.monotonic() - self._read_at < RECENT_SECONDS else self.now()


def ports_to_publish(listening: set[int]) -> set[int]:
    """A page at the gateway's port could read the token that the user's browser keeps for the web app."""
    return set(sorted(listening - {GATEWAY_PORT})[:MAX_PUBLISHED_PORTS])


def machine_ports() -> set[int]:
    """Return the ports with a server on `localhost`. Asking the kernel for listeners alone takes microseconds."""
    ports: set[int] = set()
    if not hasattr(socket, "AF_NETLINK"):
        return ports
    with contextlib.suppress(OSError), socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG) as netlink:
        for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
            request = struct.pack("=BBxxI48x", family, socket.IPPROTO_TCP, 1 << _LISTEN)
            netlink.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP, 0, 0) + request)
            for row in _rows(netlink):
                if row[8 : 8 + size] in _LOCAL_ADDRESSES and struct.unpack_from("=I", row, 60)[0] != OWN_BACKLOG:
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
