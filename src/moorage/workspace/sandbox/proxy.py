"""The sandbox's route to the network: an HTTP proxy, and the mirrors of the machine's ports.

A connection to an address that the policy does not cover waits while the host decides.
"""

import asyncio
import base64
import contextlib
import re
import select
from collections.abc import Awaitable, Callable
from urllib.parse import unquote, urlsplit

from moorage.workspace.sandbox.host_channel import HostChannel
from moorage.workspace.sandbox.listeners import Streams, closed_after
from moorage.workspace.sandbox.logins import Login, Logins
from moorage.workspace.sandbox.namespace import Namespace
from moorage.workspace.sandbox.policy import LOOPBACK, address_to_ask, allows, denies, join_address

CONNECT_SECONDS = 30
CHUNK_BYTES = 1 << 16

_HOST = re.compile(r"[a-z0-9:_][a-z0-9.:_-]{0,240}")
_MALFORMED = (ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError)


async def splice(one: Streams, opening: Awaitable[Streams]) -> None:
    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while data := await reader.read(CHUNK_BYTES):
                writer.write(data)
                await writer.drain()
            (writer.write_eof if writer.can_write_eof() else writer.close)()
        except OSError:
            writer.close()

    async with closed_after(one[1]):
        with contextlib.suppress(OSError, *_MALFORMED):
            other = await opening
            async with closed_after(other[1]):
                await asyncio.gather(copy(one[0], other[1]), copy(other[0], one[1]))


class SandboxProxy:
    def __init__(
        self,
        channel: HostChannel,
        namespace: Namespace,
        logins: Logins,
        dial_inside: Callable[[int], Awaitable[Streams]],
    ) -> None:
        self._channel, self._namespace, self._logins = channel, namespace, logins
        self._dial_inside = dial_inside

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await splice((reader, writer), self._open((reader, writer)))

    async def serve_mirror(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def open_it() -> Streams:
            await self._permit("localhost", port, writer)
            server = await asyncio.open_connection("localhost", port)
            return await self._tunnel("localhost", port, (reader, writer), server)

        writer.transport.pause_reading()  # type: ignore[attr-defined]  # TLS may yet have to read from the start
        await splice((reader, writer), open_it())

    async def _open(self, client: Streams) -> Streams:
        reader, writer = client
        try:
            (method, target, version), headers = await _read_head(reader)
            url = urlsplit(f"//{target}" if method == "CONNECT" else target)
            host, port = (url.hostname or "").rstrip("."), url.port or 80
            if not _HOST.fullmatch(host):
                raise ValueError(host)
            server = await self._dial(host, port, writer)
        except PermissionError as error:
            raise _http_error(writer, "403 Forbidden", f"The sandbox does not allow {error}.") from None
        except OSError:
            raise _http_error(writer, "502 Bad Gateway", "The sandbox's proxy could not reach that host.") from None
        except _MALFORMED:
            raise _http_error(writer, "400 Bad Request", "That is not a proxy request.") from None
        if method == "CONNECT":
            writer.transport.pause_reading()  # type: ignore[attr-defined]
            await self._logins.prepare()
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            return await self._tunnel(host, port, client, server)
        path = url._replace(scheme="", netloc="").geturl() or "/"
        logins = [login for login in self._logins.at(host, port) if not login.is_tls]
        _send_head(server[1], [method, path, version], headers, logins)
        return server

    async def _tunnel(self, host: str, port: int, client: Streams, server: Streams) -> Streams:
        """Open a tunnel. If git connects to a server that it has a dummy login for, swap in the real login."""
        reader, writer = client
        logins = self._logins.at(host, port)
        if not (logins and await self._is_git(writer, logins)):
            self._logins.note_tunnel(host, port, writer)
            writer.transport.resume_reading()  # type: ignore[attr-defined]
            return server
        logins = [login for login in logins if login.is_tls == logins[-1].is_tls]
        if logins[-1].is_tls:
            await writer.start_tls(self._logins.as_server(logins[-1].host))
            await server[1].start_tls(await self._logins.as_client(), server_hostname=logins[-1].host)
        else:
            writer.transport.resume_reading()  # type: ignore[attr-defined]
        _send_head(server[1], *await _read_head(reader), logins)
        return server

    async def _is_git(self, client: asyncio.StreamWriter, logins: list[Login]) -> bool:
        key, program = await self._namespace.owner(client)
        return program.startswith("git") if program else self._channel.key_or_latest(key) == logins[-1].key

    async def _dial(self, host: str, port: int, client: asyncio.StreamWriter) -> Streams:
        if host in LOOPBACK:
            with contextlib.suppress(OSError):
                return await self._dial_inside(port)
        await self._permit(host, port, client)
        proxies = self._channel.policy["upstream"]
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]  # it is slow to load

        upstream = None if host in LOOPBACK or proxy_bypass_environment(host, proxies) else proxies.get("https")
        async with asyncio.timeout(CONNECT_SECONDS):
            return await (
                _connect_via_proxy(upstream, join_address(host, port))
                if upstream
                else asyncio.open_connection(host, port)
            )

    async def _permit(self, host: str, port: int, client: asyncio.StreamWriter) -> None:
        channel, address = self._channel, address_to_ask(host, port)
        if allows(channel.policy, host, port):
            return
        key, _ = await self._namespace.owner(client)
        is_denied = denies(channel.policy, host, port)
        if is_denied or not await channel.ask("Network", address, key, lambda: _is_open(client)):
            channel.report(key, f"blocked a connection to {address}")
            raise PermissionError(address)


def _is_open(client: asyncio.StreamWriter) -> bool:
    if client.is_closing():
        return False
    poll = select.poll()
    poll.register(client.get_extra_info("socket").fileno(), getattr(select, "POLLRDHUP", select.POLLHUP))
    return not poll.poll(0)


async def _read_head(reader: asyncio.StreamReader) -> tuple[list[str], list[str]]:
    first, *headers = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
    method, target, version = first.split(" ")
    return [method, target, version], headers


def _send_head(server: asyncio.StreamWriter, first: list[str], headers: list[str], logins: list[Login]) -> None:
    """Send the request's head with `Connection: close`, because a later request might be for another host."""
    kept = [line for line in headers if not line.lower().startswith(("proxy-", "connection:"))]
    for login in logins:
        kept = login.put_into(first[1], kept)
    server.write("\r\n".join([" ".join(first), *kept, "Connection: close\r\n\r\n"]).encode("latin-1"))


def _http_error(writer: asyncio.StreamWriter, status: str, text: str) -> OSError:
    writer.write(f"HTTP/1.1 {status}\r\nContent-Length: {len(text) + 1}\r\nConnection: close\r\n\r\n{text}\n".encode())
    return OSError(status)


async def _connect_via_proxy(proxy: str, address: str) -> Streams:
    """Connect through the user's own HTTP proxy."""
    url = urlsplit(proxy)
    reader, writer = await asyncio.open_connection(url.hostname, url.port or 80)
    login = base64.b64encode(unquote(url.netloc.rpartition("@")[0]).encode()).decode()
    authority = f"Proxy-Authorization: Basic {login}\r\n" if login else ""
    writer.write(f"CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n{authority}\r\n".encode())
    if (await reader.readuntil(b"\r\n\r\n"))[9:12] != b"200":
        writer.close()
        raise ConnectionRefusedError(proxy)
    return reader, writer
