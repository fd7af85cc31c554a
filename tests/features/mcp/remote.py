"""`server.py` over streamable HTTP, with an OAuth server of its own, on loopback."""

import base64
import contextlib
import hashlib
import json
import threading
from concurrent.futures import Future
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.features.mcp.server import Server


class Remote(ThreadingHTTPServer):
    """`token` is what it demands, if anything. `failures` are the statuses for the next calls, after they act."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url, self.server = f"{self.origin}/mcp", Server({}, folder)
        self.token, self.session, self.failures = None, "first", []
        self.streams = None  # with a dict, calls are answered on streams that can be resumed
        self.registers, self.asked, self.grants, self.revoked = True, {}, [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def calls(self):
        return (self.server.folder / "calls").read_text().split()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        remote, address = self.server, urlsplit(self.path)
        if address.path == "/about":
            return self.reply(200, {"resource": remote.url, "authorization_servers": [f"{remote.origin}/issuer"]})
        if address.path == "/.well-known/oauth-authorization-server/issuer":
            names = ["authorization", "token", "revocation", *["registration"] * remote.registers]
            about = {"issuer": f"{remote.origin}/issuer", "response_types_supported": ["code"]}
            about["code_challenge_methods_supported"] = ["S256"]
            return self.reply(200, about | {f"{name}_endpoint": f"{remote.origin}/{name}" for name in names})
        if address.path == "/authorization":
            remote.asked = dict(parse_qsl(address.query))
            back = urlencode({"code": "the-code", "state": remote.asked["state"]})
            return self.reply(302, None, Location=f"{remote.asked['redirect_uri']}?{back}")
        if (last := self.headers.get("Last-Event-ID")) and self.headers["Mcp-Session-Id"] == remote.session:
            return self.stream(remote.streams[last].result())
        return self.reply(405 if address.path == "/mcp" else 404)

    def do_DELETE(self):
        self.reply(200)

    def do_POST(self):
        remote, body = self.server, self.rfile.read(int(self.headers["Content-Length"])).decode()
        match self.path:
            case "/registration":
                self.reply(201, json.loads(body) | {"client_id": "registered"})
            case "/token":
                self.grant(dict(parse_qsl(body)))
            case "/revocation":
                remote.revoked.append(dict(parse_qsl(body))["token"])
                self.reply(200)
            case "/mcp":
                self.serve(json.loads(body))
            case _:
                self.reply(404)

    def grant(self, form):
        remote = self.server
        proof = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest()).rstrip(b"=")
        is_proved = form.get("code") == "the-code" and proof.decode() == remote.asked["code_challenge"]
        if not is_proved and form.get("refresh_token") != f"refresh-{len(remote.grants)}":
            return self.reply(400, {"error": "invalid_grant"})
        remote.grants.append(form["grant_type"])
        remote.token, refresh = f"access-{len(remote.grants)}", f"refresh-{len(remote.grants)}"
        return self.reply(200, {"access_token": remote.token, "refresh_token": refresh, "token_type": "Bearer"})

    def serve(self, message):
        remote = self.server
        if remote.token and self.headers["Authorization"] != f"Bearer {remote.token}":
            return self.reply(401, None, **{"WWW-Authenticate": f'Bearer resource_metadata="{remote.origin}/about"'})
        if self.headers.get("Mcp-Session-Id", remote.session) != remote.session:
            return self.reply(404)
        if message["method"] == "tools/call" and remote.streams is not None:
            remote.streams[first := f"{message['id']}/1"] = later = Future()
            self.stream(None, first)
            later.set_result(remote.server.answer(message))
            return self.send_event(later.result())
        answer = remote.server.answer(message)
        if message["method"] == "tools/call" and remote.failures:
            return (status := remote.failures.pop(0)) and self.reply(status)
        return self.reply(200 if answer else 202, answer, **{"Mcp-Session-Id": remote.session})

    def stream(self, message, event_id="last"):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.send_event(message, event_id)

    def send_event(self, message, event_id="last"):
        with contextlib.suppress(ConnectionError):
            self.wfile.write(f"id: {event_id}\ndata: {json.dumps(message) if message else ''}\n\n".encode())

    def reply(self, status, value=None, **headers):
        body = b"" if value is None else json.dumps(value).encode()
        self.send_response(status)
        for name, text in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
            self.send_header(name, text)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass
