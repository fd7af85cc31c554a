"""The way out of a sandbox: an HTTP proxy that lets only allowed hosts through.

A connection to a place that the policy does not name is held until it does. Commands that nobody attends get a proxy
that refuses instead.
"""

import asyncio
import base64
import contextlib
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from moorage.workspace.sandbox.policy import LOOPBACK, allows, denies, join_place, place_to_ask, read_policy

POLL_SECONDS = 0.1
CONNECT_SECONDS = 30
MAX_OPEN_ASKS = 16
CHUNK_BYTES = 1 << 16

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_HOST = re.compile(r"[a-z0-9:_][a-z0-9.:_-]{0,240}")  # with a port, it must fit in a file's name


async def splice(one: Streams, opening: Awaitable[Streams]) -> None:
    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while data := await reader.read(CHUNK_BYTES):
                writer.write(data)
                await writer.drain()
            writer.write_eof()
        except OSError:
            writer.close()

    with contextlib.closing(one[1]), contextlib.suppress(OSError):
        other = await opening
        with contextlib.closing(other[1]):
            await asyncio.gather(copy(one[0], other[1]), copy(other[0], one[1]))


class Proxy:
    def __init__(self, folder: Path, dial_inside: Callable[[int], Awaitable[Streams]], *, may_ask: bool) -> None:
        self._folder, self._may_ask = folder, may_ask
        self._dial_inside = dial_inside

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await splice((reader, writer), self._open(reader, writer))

    async def _open(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Streams:
        try:
            first, *headers = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
            method, target, version = first.split(" ")
            url = urlsplit(f"//{target}" if method == "CONNECT" else target)
            host, port = (url.hostname or "").rstrip("."), url.port or 80
            if not _HOST.fullmatch(host):
                raise ValueError(host)
            onward = await self._dial(host, port, reader)
        except PermissionError as error:
            raise _answer(writer, "403 Forbidden", f"The sandbox does not allow {error}.") from None
        except OSError:
            raise _answer(writer, "502 Bad Gateway", "The sandbox's proxy could not reach that host.") from None
        except (ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            raise _answer(writer, "400 Bad Request", "That is not a proxy request.") from None
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:  # one request a connection, since the next one might be for another host
            kept = [line for line in headers if not line.lower().startswith(("proxy-", "connection:"))]
            path = url._replace(scheme="", netloc="").geturl() or "/"
            onward[1].write(
                "\r\n".join([f"{method} {path} {version}", *kept, "Connection: close\r\n\r\n"]).encode("latin-1")
            )
        return onward

    async def _dial(self, host: str, port: int, client: asyncio.StreamReader) -> Streams:
        if host in LOOPBACK:
            with contextlib.suppress(OSError):
                return await self._dial_inside(port)
        await self._permit(host, port, client)
        proxies = read_policy(self._folder)["upstream"]
        upstream = None if host in LOOPBACK or proxy_bypass_environment(host, proxies) else proxies.get("https")
        async with asyncio.timeout(CONNECT_SECONDS):
            return await (
                _through(upstream, join_place(host, port)) if upstream else asyncio.open_connection(host, port)
            )

    async def _permit(self, host: str, port: int, client: asyncio.StreamReader) -> None:
        ask = self._folder / "asks" / place_to_ask(host, port)
        try:
            while not allows(policy := read_policy(self._folder), host, port):
                is_crowded = not ask.exists() and len(list(ask.parent.iterdir())) >= MAX_OPEN_ASKS
                can_ask = self._may_ask and policy["asks"] and not is_crowded
                if not can_ask or denies(policy, host, port) or client.at_eof() or client.exception():
                    raise PermissionError(ask.name)
                ask.touch()
                await asyncio.sleep(POLL_SECONDS)
        finally:
            if self._may_ask:
                ask.unlink(missing_ok=True)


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
