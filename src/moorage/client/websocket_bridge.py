"""Joins a local socket to a WebSocket, with one line for each message.

One thread runs both directions, because a TLS session breaks when one thread reads it while another writes.
"""

import asyncio
import contextlib
import socket
import threading
from concurrent.futures import Future

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from moorage.client.launch import ANSWER_SECONDS
from moorage.protocol.frames import MAX_FRAME_BYTES


class _ConnectWithoutRedirects(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc


def open_bridge(tcp: socket.socket, uri: str, headers: dict[str, str]) -> socket.socket:
    """Opens a WebSocket over `tcp`, and returns the local socket. Closing either one closes the other."""
    opened: Future[socket.socket] = Future()
    threading.Thread(target=asyncio.run, args=(_bridge(tcp, uri, headers, opened),), daemon=True).start()
    return opened.result()


async def _bridge(tcp: socket.socket, uri: str, headers: dict[str, str], opened: Future[socket.socket]) -> None:
    try:
        websocket = await _ConnectWithoutRedirects(
            uri, sock=tcp, additional_headers=headers, max_size=None, open_timeout=ANSWER_SECONDS
        )
        near, far = socket.socketpair()
        reader, writer = await asyncio.open_unix_connection(sock=far, limit=MAX_FRAME_BYTES)
    except Exception as error:
        tcp.close()
        opened.set_exception(error)
    else:
        opened.set_result(near)
        await asyncio.gather(_send(reader, websocket), _receive(websocket, writer))


async def _send(reader: asyncio.StreamReader, websocket: ClientConnection) -> None:
    with contextlib.suppress(OSError, ValueError, WebSocketException):
        async for line in reader:
            await websocket.send(line.rstrip(b"\n"), text=True)
    await websocket.close()


async def _receive(websocket: ClientConnection, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError, WebSocketException):
        while True:
            writer.write(await websocket.recv(decode=False) + b"\n")
            await writer.drain()
