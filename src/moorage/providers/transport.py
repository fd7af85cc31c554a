"""Sends HTTP requests to model servers. It never retries: the session's loop does, so that each attempt is logged."""

import asyncio
import contextlib
import io
import os
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any
from urllib.parse import urlencode

import aiohttp
import msgspec
from yarl import URL

from moorage.config.endpoint import Endpoint
from moorage.config.schema import ConnectionSettings
from moorage.core.text import TooDeepError, duration, one_line, parse_json, parse_loosely
from moorage.providers.errors import ProviderError, from_response
from moorage.providers.formats import format_of
from moorage.providers.pools import ConnectionPools
from moorage.providers.wire import Framing, ListedModel, ModelReply, ReplyReader

MAX_RESPONSE_BYTES = 128 << 20
MAX_ERROR_BYTES = 64 << 10
SHOW_SILENCE_SECONDS = 10.0
LINGER_SECONDS = 0.1  # how long to wait for the body's end after the reply's, to reuse the connection
SHORT_REQUEST_SECONDS = 30
UNPACED_STREAMS = 64
UNPACED_READS = 32
FULL_READ_BYTES = 32 << 10
MIN_PAUSE_SECONDS = 0.005
PACED_READS_PER_SECOND = 1500


class Transport:
    def __init__(self) -> None:
        self.pools = ConnectionPools()
        self._streams = 0

    async def close(self) -> None:
        await self.pools.close()

    async def ask(
        self, endpoint: Endpoint, body: bytes, reply: ModelReply, on_silence: Callable[[float], None], *, stream: bool
    ) -> None:
        """Send a request and fill `reply`, or raise `ProviderError`. Cancelling the call closes the socket."""
        wire = format_of(endpoint)
        address = wire.address(endpoint, stream=stream)
        request = self._request(endpoint, address, body, await _headers(endpoint, address, body))
        timeout = asyncio.timeout(None)
        with contextlib.closing(_StallTimer(endpoint.connection, timeout, on_silence)) as stall_timer:
            self._streams += 1
            try:
                async with timeout, request as response:
                    await _raise_for_status(response)
                    framing = wire.framing(response.content_type)
                    await _read(response, framing, wire.reader(reply), reply, stall_timer, self._pace)
            except TimeoutError:
                if reply.finish is None:
                    raise ProviderError("stalled", f"nothing for {duration(stall_timer.limit)}") from None
            finally:
                self._streams -= 1

    async def _pace(self, response: aiohttp.ClientResponse, reads: int) -> None:
        """Pause so that chunks arrive in batches, since each read is costly. More streams mean longer pauses."""
        transport = response.connection and response.connection.transport
        if (self._streams <= UNPACED_STREAMS and reads <= UNPACED_READS) or not transport or not transport.is_reading():
            return
        transport.pause_reading()
        try:
            pause = max(MIN_PAUSE_SECONDS, self._streams / PACED_READS_PER_SECOND)
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))
        finally:
            if not transport.is_closing():
                transport.resume_reading()

    async def list_models(self, endpoint: Endpoint, seconds: float = SHORT_REQUEST_SECONDS) -> list[ListedModel]:
        wire = format_of(endpoint)
        if (address := wire.listing_address(endpoint)) is None:
            usual = endpoint.provider and endpoint.provider.model_for(endpoint.environment)
            return [ListedModel(usual)] if usual else []
        listing = await self.fetch(endpoint, address, None, seconds)
        try:
            return await asyncio.to_thread(wire.listed, listing)
        except (LookupError, TypeError, AttributeError):
            raise ProviderError("bad_response", "its list of models cannot be read") from None

    async def fetch(
        self, endpoint: Endpoint, address: str, payload: object, seconds: float, *, may_fail: bool = False
    ) -> Any:
        """Call one of the server's metadata endpoints. Return None if the response is not JSON."""
        body = None if payload is None else msgspec.json.encode(payload)
        headers = await _headers(endpoint, address, body)
        async with self._short_request(endpoint, address, body, headers, seconds) as response:
            if not may_fail:
                await _raise_for_status(response)
            answer = await read_up_to(response, MAX_RESPONSE_BYTES)
        try:
            return await asyncio.to_thread(parse_json, answer)
        except ValueError:
            return None

    async def post_form(self, endpoint: Endpoint, address: str, fields: dict[str, str]) -> tuple[int, bytes]:
        """Post to the connection's OAuth server, through the connection's proxy and certificate settings."""
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
        body = urlencode(fields).encode()
        async with self._short_request(endpoint, address, body, headers, SHORT_REQUEST_SECONDS) as response:
            return response.status, await read_up_to(response, MAX_ERROR_BYTES)

    @contextlib.asynccontextmanager
    async def _short_request(
        self, endpoint: Endpoint, address: str, body: bytes | None, headers: dict[str, str], seconds: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with asyncio.timeout(seconds), self._request(endpoint, address, body, headers) as response:
                yield response
        except TimeoutError:
            raise ProviderError("stalled", f"nothing for {duration(seconds)}") from None

    @contextlib.asynccontextmanager
    async def _request(
        self, endpoint: Endpoint, address: str, body: bytes | None, headers: dict[str, str]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        limit = endpoint.connection.connect_timeout_seconds
        try:
            http, proxy = await self.pools.for_address(address, endpoint.proxy_for(address), endpoint.ca_file)
            async with http.request(
                "GET" if body is None else "POST",
                URL(address, encoded=True) if endpoint.credentials else address,  # a signature covers its spelling
                # aiohttp writes plain bytes in one piece, and a large body would block the event loop.
                data=io.BytesIO(body) if body and len(body) >= 1 << 20 else body,
                headers=headers,
                proxy=proxy,
                timeout=aiohttp.ClientTimeout(total=None, connect=limit),
                allow_redirects=False,  # a redirect would take the key and the conversation elsewhere
            ) as response:
                yield response
        except (aiohttp.ClientProxyConnectionError, aiohttp.ClientHttpProxyError) as error:
            how = f"HTTP {error.status}" if isinstance(error, aiohttp.ClientHttpProxyError) else "no connection"
            raise ProviderError("unreachable", f"the proxy failed: {how}") from None
        except aiohttp.ClientConnectorCertificateError as error:
            raise ProviderError("untrusted", str(error.certificate_error)) from None
        except aiohttp.ClientSSLError:
            raise ProviderError("bad_response", "it does not speak TLS") from None
        except aiohttp.ClientConnectorError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise ProviderError("unreachable", (cause or "no connection").lower()) from None
        except aiohttp.ConnectionTimeoutError:
            raise ProviderError("unreachable", f"no connection in {duration(limit)}") from None
        except aiohttp.InvalidURL:
            raise ProviderError("bad_response", "the address is not valid") from None
        except aiohttp.ClientResponseError:
            raise ProviderError("bad_response", "it does not speak HTTP") from None
        except (aiohttp.ClientError, ConnectionError):
            raise ProviderError("stream_cut", "the connection closed") from None
        except Exception as error:
            if type(error).__module__.startswith(("aiohttp_socks", "python_socks")):  # these are imported lazily
                raise ProviderError("unreachable", f"the proxy failed: {error}") from None
            raise


async def _headers(endpoint: Endpoint, address: str, body: bytes | None) -> dict[str, str]:
    """Merge the format's headers with the user's, which win."""
    wire = format_of(endpoint)
    ours = wire.headers(endpoint) | await wire.sign(endpoint, address, body)
    return {name: value for name, value in ours.items() if name.lower() not in endpoint.headers} | {**endpoint.headers}


async def _raise_for_status(response: aiohttp.ClientResponse) -> None:
    if response.status >= 400:
        body = await read_up_to(response, MAX_ERROR_BYTES)
        raise from_response(response.status, body, response.headers, time.time())
    if response.status >= 300:
        raise ProviderError("bad_response", f"it redirects to {response.headers.get('Location')}")


class _StallTimer:
    """Reports a server's silence, and times the request out if it lasts. Keep-alives do not count as data."""

    def __init__(
        self, connection: ConnectionSettings, timeout: asyncio.Timeout, on_silence: Callable[[float], None]
    ) -> None:
        self._connection, self._timeout, self._on_silence = connection, timeout, on_silence
        self._loop = asyncio.get_running_loop()
        self._last_data_at = self._loop.time()
        self._timer = self._loop.call_soon(self._check)
        self.limit = connection.first_token_timeout_seconds

    def note_data(self, *, has_begun: bool) -> None:
        self._last_data_at = self._loop.time()
        if has_begun and self.limit != self._connection.idle_timeout_seconds:
            self.limit = self._connection.idle_timeout_seconds
            self._check()

    def close(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        self._timer.cancel()
        silent = self._loop.time() - self._last_data_at
        if silent >= self.limit:
            self._timeout.reschedule(self._loop.time())
            return
        period = min(SHOW_SILENCE_SECONDS, self.limit / 2)
        if silent >= period:
            self._on_silence(silent)
        self._timer = self._loop.call_later(min(self.limit - silent, period - silent % period), self._check)


async def _read(
    response: aiohttp.ClientResponse,
    stream: Framing,
    reader: ReplyReader,
    reply: ModelReply,
    stall_timer: _StallTimer,
    pace: Callable[[aiohttp.ClientResponse, int], Awaitable[None]],
) -> None:
    unframed: list[bytes] | None = []  # the body so far, while it shows no sign of being a stream
    size = reads = 0
    try:
        while chunk := await response.content.readany():
            if (size := size + len(chunk)) > MAX_RESPONSE_BYTES:
                raise ProviderError("bad_response", f"it sent more than {MAX_RESPONSE_BYTES >> 20} MiB")
            if events := stream.feed(chunk):
                unframed = None
                if any(_read_event(data, reader, reply) for data in events):
                    await _linger(response)
                    return
                stall_timer.note_data(has_begun=reply.has_begun)
                if len(chunk) < FULL_READ_BYTES:
                    await pace(response, reads := reads + 1)
            elif unframed is not None:
                unframed.append(chunk)
    except aiohttp.ClientError:
        if reply.finish is None:
            raise
        return
    for data in stream.close():
        unframed = None
        _read_event(data, reader, reply)
    if unframed and (whole := b"".join(unframed).strip()).startswith((b"{", b"<")):
        _read_unstreamed(whole, reader, reply)
    if reply.finish is None:
        raise ProviderError("stream_cut", "it ended with no end signal")


def _read_event(data: bytes, reader: ReplyReader, reply: ModelReply) -> bool:
    if data.strip() == b"[DONE]":
        reader.end()
        reply.finish = reply.finish or "stop"
        return True
    try:
        event = parse_loosely(data) if data.strip() else None
    except TooDeepError as error:
        raise ProviderError("bad_response", f"an event cannot be read: {error}") from None
    except ValueError:
        if b"\n" in data:  # a server that leaves out the blank line between events
            return any(_read_event(line, reader, reply) for line in data.split(b"\n"))
        if data.lstrip().startswith(b"{"):
            raise ProviderError("stream_cut", "an event was not whole") from None
        return False
    try:
        return isinstance(event, dict) and reader.read(event)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise ProviderError("bad_response", f"it sent {one_line(data.decode(errors='replace'), 120)}") from None


def _read_unstreamed(body: bytes, reader: ReplyReader, reply: ModelReply) -> None:
    """Read a plain JSON response. A server may ignore `stream`, or send an error with status 200."""
    _read_event(body.replace(b"\n", b" "), reader, reply)
    reader.end()
    if not reply.has_begun and reply.finish is None:
        raise ProviderError("bad_response", f"it sent {one_line(body.decode(errors='replace'), 120)}")
    reply.finish = reply.finish or "stop"
    with contextlib.suppress(ValueError):
        reply.response = parse_loosely(body)


async def _linger(response: aiohttp.ClientResponse) -> None:
    if not response.content.is_eof():
        with contextlib.suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(LINGER_SECONDS):
                await read_up_to(response, MAX_ERROR_BYTES)


async def read_up_to(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    while len(body) < limit and (chunk := await response.content.readany()):
        body += chunk
    return bytes(body[:limit])
