"""JSON-RPC with a language server, in frames that start with a Content-Length header."""

import asyncio
import contextlib
import itertools
import re
from collections.abc import Callable
from typing import Any

import msgspec

from moorage import plugin
from moorage.core.text import parse_json

MAX_MESSAGE_BYTES = 16 << 20
MAX_UNSENT_BYTES = 32 << 20
REQUEST_SECONDS = 60
RETRY_SECONDS = 0.1

_TRY_AGAIN = (-32800, -32801, -32802)  # the server was busy with a change, and dropped the request


class ServerGoneError(plugin.ToolError):
    """The server has ended, or cannot be talked to any more."""


class Channel:
    """`on_message` gets the method and parameters of whatever the server sends, and returns the answer to a request."""

    def __init__(self, program: plugin.Program, on_message: Callable[[str, Any], object]) -> None:
        self._program, self._on_message = program, on_message
        self._numbers = itertools.count(1)
        self._replies: dict[int, asyncio.Future[dict[str, Any]]] = {}
        self._reading = asyncio.create_task(self._read())

    async def close(self) -> None:
        self._reading.cancel()
        await self._program.end()

    def require_alive(self) -> None:
        if self._reading.done():
            raise ServerGoneError("it was stopped" if self._reading.cancelled() else self._reading.result())

    def notify(self, method: str, parameters: object) -> None:
        self._send({"method": method, "params": parameters})

    async def request(self, method: str, parameters: object) -> Any:
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                reply = await self._exchange(method, parameters)
                while isinstance(error := reply.get("error"), dict) and error.get("code") in _TRY_AGAIN:
                    await asyncio.sleep(RETRY_SECONDS)
                    reply = await self._exchange(method, parameters)
        except TimeoutError:
            raise ServerGoneError(f"it did not answer within {REQUEST_SECONDS} s") from None
        if isinstance(error, dict):
            raise plugin.ToolError(f"the language server says: {error.get('message')}")
        return reply.get("result")

    async def _exchange(self, method: str, parameters: object) -> dict[str, Any]:
        number = next(self._numbers)
        self._replies[number] = asyncio.get_running_loop().create_future()
        reply = self._replies[number]
        try:
            self._send({"id": number, "method": method, "params": parameters})
            awaited: list[asyncio.Future[Any]] = [reply, self._reading]
            await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._replies[number]
        if not reply.done():
            self.require_alive()
        return reply.result()

    def _send(self, message: dict[str, object]) -> None:
        self.require_alive()
        pipe, body = self._program.input, msgspec.json.encode({"jsonrpc": "2.0", **message})
        if pipe.transport.get_write_buffer_size() > MAX_UNSENT_BYTES:
            raise ServerGoneError("it does not read its input")
        if not pipe.is_closing():
            pipe.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))

    async def _read(self) -> str:
        """Take messages for as long as that is possible, and return why it no longer is."""
        output = self._program.output
        try:
            while True:
                length = re.search(rb"(?i)content-length: *(\d+)", await output.readuntil(b"\r\n\r\n"))
                if length is None or int(length[1]) > MAX_MESSAGE_BYTES:
                    return f"it sent something other than a message of up to {MAX_MESSAGE_BYTES >> 20} MiB"
                self._take(parse_json(await output.readexactly(int(length[1]))))
        except (asyncio.IncompleteReadError, OSError):
            await self._program.end()
            said = self._program.errors.decode(errors="replace").strip().partition("\n")[0]
            return f"it ended, saying: {said}" if said else "it ended"
        except (asyncio.LimitOverrunError, ValueError, LookupError, TypeError, AttributeError):
            return "it does not speak the Language Server Protocol"

    def _take(self, message: dict[str, Any]) -> None:
        if "method" in message:
            answer = self._on_message(message["method"], message.get("params"))
            if "id" in message:
                with contextlib.suppress(ServerGoneError):  # the next request finds that out
                    self._send({"id": message["id"], "result": answer})
        elif (reply := self._replies.get(message["id"])) and not reply.done():
            reply.set_result(message)
