"""The host protocol over a WebSocket: one frame a message.

The gateway writes the handshake itself, with the caller in it, and from then on passes frames through unread. When one
side closes it closes the other, so a revoked credential loses its WebSocket as soon as the host hangs up.
"""

import asyncio
import contextlib

import msgspec
from starlette.websockets import WebSocket, WebSocketDisconnect

from moorage.core.errors import MoorageError
from moorage.frontends.gateway.authenticator import Authenticator
from moorage.protocol import frames

HELLO_SECONDS = 10
READ_BYTES = 1 << 18
MAX_SURFACE_CHARACTERS = 40
PROTOCOL = "moorage"

_POLICY_VIOLATION, _TRY_AGAIN_LATER = 1008, 1013


async def relay(websocket: WebSocket, authenticator: Authenticator) -> None:
    pairing = await authenticator.identify(websocket)
    await websocket.accept(PROTOCOL if PROTOCOL in websocket.scope.get("subprotocols", ()) else None)
    with contextlib.suppress(WebSocketDisconnect, OSError):
        try:
            hello = msgspec.json.decode(
                await asyncio.wait_for(_next_frame(websocket), HELLO_SECONDS), type=frames.Hello
            )
            host = authenticator.host_for(pairing, hello.surface[:MAX_SURFACE_CHARACTERS])
            connection, accepted = await asyncio.to_thread(host.handshake)
        except (TimeoutError, ValueError, msgspec.DecodeError, RecursionError):
            return await websocket.close(_POLICY_VIOLATION, 'The first frame must have "kind": "hello".')
        except MoorageError as error:
            return await websocket.close(_TRY_AGAIN_LATER, error.code)
        reader, writer = await asyncio.open_unix_connection(sock=connection)
        with contextlib.closing(writer):
            reply = _reply(hello, accepted)
            await websocket.send_text(msgspec.json.encode(reply).decode())
            if reply is accepted:
                await _forward(websocket, reader, writer)
        with contextlib.suppress(RuntimeError):  # the other side has closed it already
            await websocket.close()
    return None


def _reply(hello: frames.Hello, accepted: frames.Accepted | frames.Incompatible) -> object:
    if not isinstance(accepted, frames.Accepted) or hello.protocol_min > accepted.selected_protocol:
        replacement = "handover"
    elif hello.protocol_max < accepted.selected_protocol:
        replacement = "upgrade_client"
    else:
        return accepted
    return frames.Incompatible(
        host_epoch=accepted.host_epoch,
        protocol_min=frames.PROTOCOL_MAX,
        protocol_max=frames.PROTOCOL_MAX,
        compatibility_epoch=accepted.compatibility_epoch,
        replacement=replacement,
    )


async def _next_frame(websocket: WebSocket) -> bytes:
    message = await websocket.receive()
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    frame: bytes = message.get("bytes") or (message.get("text") or "").encode()
    return frame


async def _forward(websocket: WebSocket, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    async def inward() -> None:
        while True:
            writer.write((await _next_frame(websocket)).replace(b"\n", b" ") + b"\n")
            await writer.drain()

    async def outward() -> None:
        splitter = frames.LineSplitter()
        while data := await reader.read(READ_BYTES):
            for line in filter(None, splitter.feed(data)):
                await websocket.send_text(line.decode())

    both = [asyncio.create_task(inward()), asyncio.create_task(outward())]
    try:
        await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in both:
            task.cancel()
        await asyncio.gather(*both, return_exceptions=True)
