"""Sends a request to another machine's gateway.

Only a reply that decrypts is trusted. Any other response, whatever it says, counts as the machine being unreachable.
"""

import asyncio
import importlib
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import aiohttp
import msgspec

from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.core.values import Failure
from moorage.features.links import wire
from moorage.features.links.api import SIGNED_IN, SIGNING_IN

if TYPE_CHECKING:
    from moorage.features.links.encryption import SealedExchange

CONNECT_SECONDS = 5
ANSWER_SECONDS = wire.FOLLOW_SECONDS + 10
TRANSFER_SECONDS = 600  # for requests that run git or carry a large body
MAX_DESCRIPTOR_BYTES = 1 << 14
MAX_REPLY_BYTES = wire.MAX_TRANSFER_BYTES + (1 << 20)
ERROR_WIDTH = 600
REQUEST_LABEL, REPLY_LABEL = b"request", b"reply"

_SLOW = (wire.LocateProject, wire.UploadPiece, wire.CreateSession, wire.CollectPatch)
_HINTS = {403: " (give that address to its `moorage serve --url`)", 429: " (too many wrong codes: wait a minute)"}

R = TypeVar("R")


class UnreachableError(MoorageError):
    def __init__(self, message: str) -> None:
        super().__init__("machine_unreachable", message)


class _Descriptor(msgspec.Struct):
    key: bytes


async def load_exchange() -> "type[SealedExchange]":
    """Import it in a thread, since `cryptography` is slow to load."""
    await asyncio.to_thread(importlib.import_module, "moorage.features.links.encryption")
    from moorage.features.links.encryption import SealedExchange

    return SealedExchange


async def key_at(address: str) -> bytes:
    """Return the public key that the gateway at this address claims. It is not verified here."""
    body = await _fetch("GET", address, "/.well-known/moorage", {}, None, ANSWER_SECONDS, MAX_DESCRIPTOR_BYTES)
    try:
        return msgspec.json.decode(body, type=_Descriptor).key
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise UnreachableError(f"{address} is not a Moorage gateway that can be linked") from None


async def ask(address: str, key: bytes, token: str, request: wire.RemoteRequest[R]) -> R:
    exchange, plain = (await load_exchange())(token), msgspec.msgpack.encode(request)
    if len(body := exchange.encrypt(plain, REQUEST_LABEL)) > wire.MAX_REQUEST_BYTES:
        raise MoorageError("too_large", f"A message to another machine may have {wire.MAX_REQUEST_BYTES >> 20} MiB.")
    seconds = TRANSFER_SECONDS if isinstance(request, _SLOW) else ANSWER_SECONDS
    result: Any = get_args(type(request).__orig_bases__[0])[0]  # type: ignore[attr-defined]
    try:
        headers = {"Authorization": f"{SIGNED_IN if token else SIGNING_IN} {exchange.seal(key)}"}
        sealed = await _fetch("POST", address, "/mcp", headers, body, seconds, MAX_REPLY_BYTES)
        plain = await asyncio.to_thread(exchange.decrypt, sealed, REPLY_LABEL)
    except ValueError:
        raise UnreachableError(f"the server at {address} does not hold the machine's key") from None
    try:
        reply: wire.RemoteResponse[R] = msgspec.msgpack.decode(plain, type=wire.RemoteResponse[result])
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise MoorageError("incompatible", "Its reply cannot be read. Upgrade Moorage on both machines.") from None
    if reply.result is None:
        error = reply.error or Failure(code="incompatible", message="Its reply is empty.")
        raise MoorageError(one_line(error.code, 40), one_line(error.message, ERROR_WIDTH))
    return reply.result


async def _fetch(
    method: str, address: str, path: str, headers: dict[str, str], body: bytes | None, seconds: float, limit: int
) -> bytes:
    """Accept any certificate, since the encryption proves who answers. Use no proxy, and follow no redirect."""
    timeout = aiohttp.ClientTimeout(total=seconds, connect=CONNECT_SECONDS)
    try:
        async with (
            aiohttp.ClientSession(
                timeout=timeout, auto_decompress=False, skip_auto_headers=["Accept-Encoding"]
            ) as http,
            http.request(method, address + path, headers=headers, data=body, ssl=False, allow_redirects=False) as reply,
        ):
            if reply.status != 200:
                raise UnreachableError(f"{address} answered with HTTP {reply.status}{_HINTS.get(reply.status, '')}")
            received = bytearray()
            async for piece in reply.content.iter_any():
                received += piece
                if len(received) > limit:
                    raise UnreachableError(f"{address} sent a reply that is too large")
            return bytes(received)
    except TimeoutError:
        raise UnreachableError(f"{address} did not answer in time") from None
    except aiohttp.ClientSSLError:
        raise UnreachableError(f"{address} does not speak TLS") from None
    except (aiohttp.ClientError, OSError):
        raise UnreachableError(f"nothing answers at {address}") from None
