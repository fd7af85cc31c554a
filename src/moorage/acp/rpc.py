"""One end of a JSON-RPC 2.0 connection, with one message per line.

Messages take effect in the order in which they arrive: before the next one is read, a notification is handled
completely, and a request up to its first await. Messages leave in the order in which they were sent. Every request gets
exactly one response, and no incoming message can end the connection.
"""

import asyncio
import codecs
import contextlib
import logging
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any, TypeVar

import msgspec

from moorage.core.text import clean_json, parse_json
from moorage.protocol.frames import LineSplitter

MAX_LINE_BYTES = 64 << 20
MAX_UNSENT_BYTES = 1 << 20  # `drain` waits above this
MAX_OPEN_REQUESTS = 4096

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
CANCELLED = -32800
AUTH_REQUIRED = -32000
NOT_FOUND = -32002

CANCEL_REQUEST = "$/cancel_request"

T = TypeVar("T")
RequestId = str | int | None
Handler = Callable[[str, Any], Awaitable[object]]

log = logging.getLogger(__name__)


class RpcError(Exception):
    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code, self.message, self.data = code, message, data


class ConnectionClosedError(Exception):
    """The peer has closed the connection."""


def convert(value: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert({} if value is None else value, kind)
    except msgspec.ValidationError as error:
        with contextlib.suppress(msgspec.ValidationError):
            return msgspec.convert(_without_blanks(value), kind)
        raise RpcError(INVALID_PARAMS, f"Invalid params: {error}.") from None


def _without_blanks(value: Any) -> Any:
    """Drop empty values, since Go writes an empty list as null, and Lua cannot tell one from an empty object."""
    if isinstance(value, dict):
        return {key: _without_blanks(item) for key, item in value.items() if item not in (None, [], {})}
    return [_without_blanks(item) for item in value] if isinstance(value, list) else value


class RpcConnection:
    """A line that is not JSON-RPC gets an error. If `lenient`, it is skipped, since agents may print banners."""

    def __init__(
        self,
        read: Callable[[], Awaitable[bytes]],
        write: Callable[[bytes], Awaitable[None]],
        *,
        lenient: bool = False,
    ) -> None:
        self.is_closed = False
        self._read, self._write, self._lenient = read, write, lenient
        self._ids = count(1)
        self._pending: dict[RequestId, asyncio.Future[Any]] = {}
        self._serving: dict[asyncio.Task[None], RequestId] = {}
        self._unsent = bytearray()
        self._writer: asyncio.Task[None] | None = None
        self._is_unwritable = asyncio.Event()

    async def serve(self, on_request: Handler, on_notification: Handler) -> None:
        """Handle messages until the input ends or a write fails. Requests that are being handled keep running."""
        reading = asyncio.create_task(self._receive(on_request, on_notification))
        broken = asyncio.create_task(self._is_unwritable.wait())
        try:
            await asyncio.wait([reading, broken], return_when=asyncio.FIRST_COMPLETED)
        finally:
            reading.cancel()
            broken.cancel()
            self.is_closed = True
            for answer in self._pending.values():
                if not answer.done():
                    answer.set_exception(ConnectionClosedError())

    async def finish(self) -> None:
        """Wait until every open request has been answered and all output has been written."""
        while pending := [task for task in (*self._serving, self._writer) if task and not task.done()]:
            await asyncio.wait(pending)

    def abandon(self) -> None:
        """Cancel the requests that are being handled, and write nothing more."""
        self._is_unwritable.set()
        for task in self._serving:
            task.cancel()

    async def request(self, method: str, params: object, result: type[T], key: int | None = None) -> T:
        """Send a request and wait for its result. Cancelling the call withdraws it, and ignores any late response."""
        if self.is_closed:
            raise ConnectionClosedError
        key = key or next(self._ids)
        answer = self._pending[key] = asyncio.get_running_loop().create_future()
        self._send({"id": key, "method": method, "params": params})
        try:
            return convert(await answer, result)
        except asyncio.CancelledError:
            if answer.cancelled():
                self.notify(CANCEL_REQUEST, {"requestId": key})
            raise
        finally:
            del self._pending[key]

    def notify(self, method: str, params: object) -> None:
        self._send({"method": method, "params": params})

    async def drain(self) -> None:
        """Wait while too much output is still unsent."""
        if self._writer and len(self._unsent) > MAX_UNSENT_BYTES:
            await asyncio.wait([self._writer])

    def _send(self, message: dict[str, Any]) -> None:
        if self._is_unwritable.is_set():
            return
        message = {"jsonrpc": "2.0", **message}
        try:
            line = msgspec.json.encode(message)
        except UnicodeError:
            line = msgspec.json.encode(clean_json(msgspec.to_builtins(message)))
        if not line.isascii():
            for separator in ("\x85", "\u2028", "\u2029"):  # some readers would end the line there
                line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
        self._unsent += line + b"\n"
        self._writer = self._writer or asyncio.create_task(self._flush())

    async def _flush(self) -> None:
        try:
            while self._unsent:
                data, self._unsent = bytes(self._unsent), bytearray()
                await self._write(data)
        except OSError:
            self._unsent.clear()
            self._is_unwritable.set()
        finally:
            self._writer = None

    async def _receive(self, on_request: Handler, on_notification: Handler) -> None:
        splitter = LineSplitter(MAX_LINE_BYTES)
        with contextlib.suppress(OSError):
            while data := await self._read():
                for line in splitter.feed(data):
                    await self._dispatch(line, on_request, on_notification)
                await self.drain()
        for line in splitter.feed(b"\n"):
            await self._dispatch(line, on_request, on_notification)

    async def _dispatch(self, line: bytes | None, on_request: Handler, on_notification: Handler) -> None:
        if line is None:
            return self._reject_line(None, INVALID_REQUEST, f"A message may have at most {MAX_LINE_BYTES >> 20} MiB.")
        try:
            message = parse_json(line.removeprefix(codecs.BOM_UTF8))
        except ValueError as error:
            return self._reject_line(None, PARSE_ERROR, f"That line is not JSON: {error}.")
        if not isinstance(message, dict):
            return self._reject_line(None, INVALID_REQUEST, "A message must be one JSON object.")
        key, method = message.get("id"), message.get("method")
        if key is not None and type(key) not in (str, int):
            return self._reject_line(None, INVALID_REQUEST, "An id must be a string or a whole number.")
        if message.get("jsonrpc") != "2.0":
            return self._reject_line(key, INVALID_REQUEST, 'A message must have "jsonrpc": "2.0".')
        if "method" not in message and ("result" in message or "error" in message):
            return self._resolve(key, message)
        if not isinstance(method, str):
            return self._reject_line(key, INVALID_REQUEST, "A message must have a method, a result or an error.")
        if "id" not in message:
            return await self._handle_notification(on_notification, method, message.get("params"))
        if len(self._serving) >= MAX_OPEN_REQUESTS:
            return self._send_error(key, RpcError(INTERNAL_ERROR, f"{MAX_OPEN_REQUESTS:,} requests are open already."))
        task = asyncio.create_task(self._handle_request(on_request, key, method, message.get("params")))
        self._serving[task] = key
        task.add_done_callback(self._serving.pop)
        return await asyncio.sleep(0)

    async def _handle_notification(self, handle: Handler, method: str, params: Any) -> None:
        if method == CANCEL_REQUEST:
            for task, key in self._serving.items():
                if isinstance(params, dict) and params.get("requestId", ...) == key:
                    task.cancel()
            return
        try:
            await handle(method, params)
        except RpcError:
            pass  # a notification has no response that could carry the error
        except Exception:
            log.exception("%s failed", method)

    async def _handle_request(self, handle: Handler, key: RequestId, method: str, params: Any) -> None:
        try:
            self._send({"id": key, "result": await handle(method, params)})
        except RpcError as error:
            self._send_error(key, error)
        except asyncio.CancelledError:
            self._send_error(key, RpcError(CANCELLED, "The request was cancelled."))
        except Exception as error:
            log.exception("%s failed", method)
            self._send_error(key, RpcError(INTERNAL_ERROR, f"A fault in Moorage ({type(error).__name__}: {error})."))

    def _resolve(self, key: RequestId, message: dict[str, Any]) -> None:
        if (answer := self._pending.get(key)) is None or answer.done():
            return None
        if (error := message.get("error")) is None:
            return answer.set_result(message.get("result"))
        fields = error if isinstance(error, dict) else {"message": error}
        code = fields["code"] if isinstance(fields.get("code"), int) else INTERNAL_ERROR
        return answer.set_exception(RpcError(code, str(fields.get("message")), fields.get("data")))

    def _reject_line(self, key: RequestId, code: int, message: str) -> None:
        if not self._lenient:
            self._send_error(key, RpcError(code, message))

    def _send_error(self, key: RequestId, error: RpcError) -> None:
        data = {} if error.data is None else {"data": error.data}
        self._send({"id": key, "error": {"code": error.code, "message": error.message, **data}})
