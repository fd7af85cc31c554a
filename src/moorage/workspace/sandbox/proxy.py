"""The way out of a sandbox: an HTTP proxy, and the mirrors of the machine's ports.

A connection to a place that the policy does not name is held while the host decides.
"""

import asyncio
import base64
import contextlib
import re
import select
from collections.abc import Awaitable, Callable
from urllib.parse import unquote, urlsplit

from moorage.workspace.sandbox.host_channel import HostChannel
from moorage.workspace.sandbox.logins import Login, Logins
from moorage.workspace.sandbox.namespace import Namespace, Streams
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

    with contextlib.closing(one[1]), contextlib.suppress(OSError, *_MALFORMED):
        other = await opening
        with contextlib.closing(other[1]):
            await asyncio.gather(copy(one[0], other[1]), copy(other[0], one[1]))


class Proxy:
    def __init__(
        self, gate: HostChannel, namespace: Namespace, logins: Logins, dial_inside: Callable[[int], Awaitable[Streams]]
    ) -> None:
        self._gate, self._namespace, self._logins = gate, namespace, logins
        self._dial_inside = dial_inside

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await splice((reader, writer), self._open((reader, writer)))

    async def serve_mirror(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def open_it() -> Streams:
            await self._permit("localhost", port, writer)
            onward = await asyncio.open_connection("localhost", port)
            return await self._tunnel("localhost", port, (reader, writer), onward)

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
            onward = await self._dial(host, port, writer)
        except PermissionError as error:
            raise _answer(writer, "403 Forbidden", f"The sandbox does not allow {error}.") from None
        except OSError:
            raise _answer(writer, "502 Bad Gateway", "The sandbox's proxy could not reach that host.") from None
        except _MALFORMED:
            raise _answer(writer, "400 Bad Request", "That is not a proxy request.") from None
        if method == "CONNECT":
            writer.transport.pause_reading()  # type: ignore[attr-defined]
            await self._logins.prepare()
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            return await self._tunnel(host, port, client, onward)
        path = url._replace(scheme="", netloc="").geturl() or "/"
        logins = [login for login in self._logins.at(host, port) if not login.is_tls]
        _send_head(onward[1], [method, path, version], headers, logins)
        return onward

    async def _tunnel(self, host: str, port: int, client: Streams, onward: Streams) -> Streams:
        """Git's request to a server for which it was lent a login is read, so that the real one can be put in."""
        reader, writer = client
        logins = self._logins.at(host, port)
        if not (logins and self._is_git(writer, logins)):
            self._logins.note_tunnel(host, port, writer)
            writer.transport.resume_reading()  # type: ignore[attr-defined]
            return onward
        logins = [login for login in logins if login.is_tls == logins[-1].is_tls]
        if logins[-1].is_tls:
            await writer.start_tls(self._logins.as_server(logins[-1].host))
            await onward[1].start_tls(self._logins.as_client(), server_hostname=logins[-1].host)
        else:
            writer.transport.resume_reading()  # type: ignore[attr-defined]
        _send_head(onward[1], *await _read_head(reader), logins)
        return onward

    def _is_git(self, client: asyncio.StreamWriter, logins: list[Login]) -> bool:
        key, program = self._namespace.owner(client)
        return program.startswith("git") if program else self._gate.key_or_latest(key) == logins[-1].key

    async def _dial(self, host: str, port: int, client: asyncio.StreamWriter) -> Streams:
        if host in LOOPBACK:
            with contextlib.suppress(OSError):
                return await self._dial_inside(port)
        await self._permit(host, port, client)
        proxies = self._gate.policy["upstream"]
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]  # it is slow to load

        upstream = None if host in LOOPBACK or proxy_bypass_environment(host, proxies) else proxies.get("https")
        async with asyncio.timeout(CONNECT_SECONDS):
            return await (
                _through(upstream, join_address(host, port)) if upstream else asyncio.open_connection(host, port)
            )

    async def _permit(self, host: str, port: int, client: asyncio.StreamWriter) -> None:
        gate, place = self._gate, address_to_ask(host, port)
        if allows(gate.policy, host, port):
            return
        key = self._namespace.owner(client)[0]
        if denies(gate.policy, host, port) or not await gate.ask("Network", place, key, lambda: _is_open(client)):
            gate.report(key, f"blocked a connection to {place}")
            raise PermissionError(place)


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


def _send_head(onward: asyncio.StreamWriter, first: list[str], headers: list[str], logins: list[Login]) -> None:
    """One request a connection, since the next one might be for another host."""
    kept = [line for line in headers if not line.lower().startswith(("proxy-", "connection:"))]
    for login in logins:
        kept = login.put_into(first[1], kept)
    onward.write("\r\n".join([" ".join(first), *kept, "Connection: close\r\n\r\n"]).encode("latin-1"))


def _answer(writer: asyncio.StreamWriter, status: str, text: str) -> OSError:
    writer.write(f"HTTP/1.1 {status}\r\nContent-Length: {len(text) + 1}\r\nConnection: close\r\n\r\n{text}\n".encode())
    return OSError(status)


async def _through(proxy: str, place: str) -> Streams:
    """By way of the user's own HTTP proxy."""
    address = urlsplit(proxy)
    reader, writer = await asyncio.open_connection(address.hostname, address.port or 80)
    login = base64.b64encode(unquote(address.netloc.rpartition("@")[0]).encode()).decode()
    authority = f"Proxy-Authorization: Basic {login}\r\n" if login else ""
    writer.write(f"CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n{authority}\r\n".encode())
    if (await reader.readuntil(b"\r\n\r\n"))[9:12] != b"200":
        writer.close()
        raise ConnectionRefusedError(proxy)
    return reader, writer
