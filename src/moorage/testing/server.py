"""The scripted model's HTTP server."""

import contextlib
import json
import select
import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from moorage.testing import anthropic, chat, gemini, responses
from moorage.testing.dialect import Dialect, RenderedReply, RequestRefusedError, faults, with_appended
from moorage.testing.script import Reply, Request

Script = Callable[[Request], Reply | str] | Iterable[Reply | str]

POLL_SECONDS = 0.01

DIALECTS: dict[str, Dialect] = {
    "openai-chat": chat,
    "openai-responses": responses,
    "anthropic": anthropic,
    "gemini": gemini,
}


class ScriptedModel:
    """Answers each request with the script's next reply or, if the script is a function, with what it returns.

    It speaks all four wire formats. `side` answers the calls that are not steps, such as summaries. A history that
    a real provider would refuse gets HTTP 400. With `key`, any other key gets 401.
    """

    def __init__(self, script: Script = (), *, side: Script = lambda _: "Notes.", key: str | None = None) -> None:
        self.requests: list[Request] = []
        self._key = key
        self._arrived = threading.Condition()
        self.play(script, side=side)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.answer = self._answer
        self._server.key_refusal = self._key_refusal
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        closed, self._open = socket.socketpair()
        self._serving = threading.Thread(target=self._server.serve_until, args=(closed,), daemon=True)
        self._serving.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def play(self, script: Script, *, side: Script | None = None) -> None:
        """Replaces the script."""
        self._script = _as_function(script)
        if side is not None:
            self._side = _as_function(side)

    def config(self, api: str = "openai-chat") -> str:
        """Returns the text of a `config.toml` that uses this model. Lines added to its end belong to the connection."""
        return f'model = "scripted/model"\n\n[connections.scripted]\napi = "{api}"\nbase_url = "{self.url}"\n'

    def wait_for_request(self, number: int, timeout: float = 30) -> Request:
        """Returns the request with this number, counting from 1, as soon as it has arrived."""
        with self._arrived:
            if not self._arrived.wait_for(lambda: len(self.requests) >= number, timeout):
                raise TimeoutError(f"{len(self.requests)} of {number} requests arrived")
            return self.requests[number - 1]

    def close(self) -> None:
        with contextlib.suppress(OSError), self._open:
            self._open.shutdown(socket.SHUT_RDWR)  # a forked child may hold a copy
        self._serving.join()
        self._server.server_close()
        for connection in list(self._server.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _answer(self, request: Request) -> tuple[Reply, int]:
        with self._arrived:
            self.requests.append(request)
            serial = len(self.requests)
            self._arrived.notify_all()
        if refusal := self._key_refusal(request.headers):
            return refusal, serial
        if request.refusal:
            return Reply(f"Invalid history: {request.refusal}.", status=400), serial
        reply = (self._script if request.is_main else self._side)(request)
        return Reply(reply) if isinstance(reply, str) else reply, serial

    def _key_refusal(self, headers: Mapping[str, str]) -> Reply | None:
        given = next(filter(None, map(headers.get, ("authorization", "x-api-key", "x-goog-api-key"))), "")
        is_wrong = self._key not in (None, given.removeprefix("Bearer "))
        return Reply(f"Incorrect API key provided: {given}", status=401) if is_wrong else None


def _as_function(script: Script) -> Callable[[Request], Reply | str]:
    if callable(script):
        return script
    replies = iter(script)
    return lambda _: next(replies, Reply("The script has no more replies.", status=400))


def _error(reply: Reply) -> list[bytes]:
    return [json.dumps({"error": {"message": "".join(reply.text), "type": "error"}}).encode()]


class _Server(ThreadingHTTPServer):
    timeout = 0  # of `handle_request`
    request_queue_size = 1024
    answer: Callable[[Request], tuple[Reply, int]]
    key_refusal: Callable[[Mapping[str, str]], Reply | None]

    def server_bind(self) -> None:
        self.socket.bind(self.server_address)  # the base class would look the address up in DNS
        self.server_port = self.socket.getsockname()[1]
        self.connections: set[socket.socket] = set()

    def serve_until(self, closed: socket.socket) -> None:
        """Serves until the other end of `closed` is shut. `serve_forever` would have to poll for that."""
        with closed, selectors.DefaultSelector() as selector:
            for source in (self.socket, closed):
                selector.register(source, selectors.EVENT_READ)
            while all(key.fileobj is not closed for key, _ in selector.select()):
                self.handle_request()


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
        if refusal := self.server.key_refusal(self._headers()):
            self._send(refusal, _error(refusal), "application/json")
        else:
            self._send(Reply(), [b'{"object":"list","data":[{"id":"model","object":"model"}]}'], "application/json")

    def do_POST(self) -> None:
        size = int(self.headers["Content-Length"])
        if len(raw := self.rfile.read(size)) < size:
            raise ConnectionResetError
        request = self._describe(raw)
        reply, serial = self.server.answer(request)
        if reply.status != 200:
            self._send(reply, reply.raw or _error(reply), "application/json")
        else:
            content_type = "text/event-stream" if request.is_main else "application/json"
            self._send(reply, self._body(request, reply, serial), content_type)

    def _headers(self) -> dict[str, str]:
        return {name.lower(): value for name, value in self.headers.items()}

    def _describe(self, raw: bytes) -> Request:
        arrived_at = time.monotonic()
        api = next((name for name, dialect in DIALECTS.items() if dialect.PATH in self.path), "openai-chat")
        body, turns, tools = {}, [], []
        try:
            body = json.loads(raw)
            json.dumps(body, ensure_ascii=False).encode()  # raises on a lone surrogate
            turns, tools = list(DIALECTS[api].turns(body)), DIALECTS[api].tool_names(body)
            refusal = next(faults(body, turns, tools), None)
        except RequestRefusedError as error:
            refusal = str(error)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            refusal = f"the body is malformed ({type(error).__name__})"
        return Request(
            api=api,
            is_main=bool(body.get("stream") or ":stream" in self.path),
            path=self.path,
            headers=self._headers(),
            raw=raw,
            body=body,
            prompts=[turn.text for turn in turns if turn.role == "user"],
            results=[turn.text for turn in turns if turn.role == "tool"],
            tools=with_appended(tools, turns),
            refusal=refusal,
            arrived_at=arrived_at,
        )

    def _body(self, request: Request, reply: Reply, serial: int) -> Iterator[bytes]:
        dialect, answer = DIALECTS[request.api], RenderedReply(reply, serial, len(request.raw))
        if reply.raw is not None or request.is_main:
            yield from dialect.opening(answer) if reply.raw is None else reply.raw
        while reply.stall and not reply.stall.wait(POLL_SECONDS):
            if select.select([self.connection], [], [], 0)[0]:
                request.hung_up.set()
                raise ConnectionResetError
        if reply.cut:
            raise ConnectionResetError
        if reply.raw is None:
            yield from dialect.closing(answer) if request.is_main else [json.dumps(dialect.whole(answer)).encode()]

    def _send(self, reply: Reply, parts: Iterable[bytes], content_type: str) -> None:
        self.send_response(reply.status)
        for name, value in {"Content-Type": content_type, "Transfer-Encoding": "chunked", **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for part in filter(None, parts):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
        self.wfile.write(b"0\r\n\r\n")
