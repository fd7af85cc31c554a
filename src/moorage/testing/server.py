import contextlib
import json
import select
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from moorage.testing import chat
from moorage.testing.script import Reply, Request

Script = Callable[[Request], Reply | str] | Iterable[Reply | str]

POLL_SECONDS = 0.01
BYTES_PER_TOKEN = 4


class ScriptedModel:
    """Answers each request with the script's next reply or, if the script is a function, with what it returns.

    A history that a real provider would refuse gets HTTP 400. With `key`, so does any other key, as 401.
    """

    def __init__(self, script: Script = (), *, key: str | None = None) -> None:
        self.requests: list[Request] = []
        self._key = key
        self._arrived = threading.Condition()
        self.play(script)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(POLL_SECONDS,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def play(self, script: Script) -> None:
        """Replaces the script."""
        if callable(script):
            self._script = script
        else:
            replies = iter(script)
            self._script = lambda _: next(replies, Reply("The script has no more replies.", status=400))

    def config(self) -> str:
        """The text of a `config.toml` that uses this model. Lines added to its end belong to the connection."""
        return f'model = "scripted/model"\n\n[connections.scripted]\nbase_url = "{self.url}"\n'

    def wait_for_request(self, number: int, timeout: float = 30) -> Request:
        """The request with this number, counting from 1, as soon as it has arrived."""
        with self._arrived:
            if not self._arrived.wait_for(lambda: len(self.requests) >= number, timeout):
                raise TimeoutError(f"{len(self.requests)} of {number} requests arrived")
            return self.requests[number - 1]

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _answer(self, request: Request) -> tuple[Reply, int]:
        with self._arrived:
            self.requests.append(request)
            serial = len(self.requests)
            self._arrived.notify_all()
        if refusal := self._key_refusal(request.headers.get("authorization")):
            return refusal, serial
        if request.refusal:
            return Reply(f"Invalid history: {request.refusal}.", status=400), serial
        reply = self._script(request)
        return Reply(reply) if isinstance(reply, str) else reply, serial

    def _key_refusal(self, given: str | None) -> Reply | None:
        is_wrong = self._key is not None and given != f"Bearer {self._key}"
        return Reply(f"Incorrect API key provided: {given}", status=401) if is_wrong else None


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    model: ScriptedModel

    def server_bind(self) -> None:
        self.socket.bind(self.server_address)  # the base class would look the address up in DNS
        self.server_port = self.socket.getsockname()[1]
        self.connections: set[socket.socket] = set()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            super().handle()
        except ConnectionError:
            pass  # a client that is stopped or killed hangs up
        finally:
            self.server.connections.discard(self.connection)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        if refusal := self.server.model._key_refusal(self.headers.get("Authorization")):
            self._send(refusal, [chat.error("".join(refusal.text))], "application/json")
        else:
            self._send(Reply(), [b'{"object":"list","data":[{"id":"model","object":"model"}]}'], "application/json")

    def do_POST(self) -> None:
        size = int(self.headers["Content-Length"])
        if len(raw := self.rfile.read(size)) < size:
            raise ConnectionResetError
        request = self._describe(raw)
        reply, serial = self.server.model._answer(request)
        if reply.status != 200:
            self._send(reply, reply.raw or [chat.error("".join(reply.text))], "application/json")
        else:
            self._send(reply, self._stream(request, reply, serial), "text/event-stream")

    def _describe(self, raw: bytes) -> Request:
        body, prompts, results, tools = {}, [], [], []
        try:
            body = json.loads(raw)
            json.dumps(body, ensure_ascii=False).encode()  # raises on a lone surrogate
            prompts, results, tools = chat.texts(body, "user"), chat.texts(body, "tool"), chat.tool_names(body)
            refusal = next(chat.faults(body), None)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            refusal = f"the body is malformed ({type(error).__name__})"
        headers = {name.lower(): value for name, value in self.headers.items()}
        return Request(
            path=self.path,
            headers=headers,
            raw=raw,
            body=body,
            prompts=prompts,
            results=results,
            tools=tools,
            refusal=refusal,
        )

    def _stream(self, request: Request, reply: Reply, serial: int) -> Iterator[bytes]:
        written = sum(len(chat.arguments_of(call)) for call in reply.calls)

        def pieces() -> Iterator[str]:
            nonlocal written
            for piece in filter(None, [reply.text] if isinstance(reply.text, str) else reply.text):
                written += len(piece)
                yield piece

        yield from chat.opening(reply, pieces()) if reply.raw is None else reply.raw
        while reply.stall and not reply.stall.wait(POLL_SECONDS):
            if select.select([self.connection], [], [], 0)[0]:
                request.hung_up.set()
                raise ConnectionResetError
        if reply.cut:
            raise ConnectionResetError
        if reply.raw is None:
            yield from chat.closing(reply, serial, (len(request.raw) // BYTES_PER_TOKEN, written // BYTES_PER_TOKEN))

    def _send(self, reply: Reply, parts: Iterable[bytes], content_type: str) -> None:
        self.send_response(reply.status)
        for name, value in {"Content-Type": content_type, "Transfer-Encoding": "chunked", **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for part in filter(None, parts):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
        self.wfile.write(b"0\r\n\r\n")
