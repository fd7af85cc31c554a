"""A server that stands in for Bedrock, Vertex and the services that give out their credentials."""

import base64
import hashlib
import hmac
import json
import re
import struct
import threading
import zlib
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import quote

from moorage.testing import anthropic, gemini
from moorage.testing.dialect import RenderedReply

AWS_STREAM = "application/vnd.amazon.eventstream"


def aws_message(headers, payload):
    fields = b"".join(
        struct.pack(f"!B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode())
        for name, value in headers.items()
    )
    prelude = struct.pack("!II", len(fields) + len(payload) + 16, len(fields))
    message = prelude + struct.pack("!I", zlib.crc32(prelude)) + fields + payload
    return message + struct.pack("!I", zlib.crc32(message))


def aws_exception(name, message):
    return aws_message(
        {":message-type": "exception", ":exception-type": name}, json.dumps({"message": message}).encode()
    )


def aws_stream(events):
    headers = {":message-type": "event", ":event-type": "chunk", ":content-type": "application/json"}
    payloads = ({"bytes": base64.b64encode(data).decode(), "p": "abc"} for data in re.findall(rb"data: (.*)", events))
    return b"".join(aws_message(headers, json.dumps(payload).encode()) for payload in payloads)


def signer_of(request, secrets):
    """The key id and region of a correct Signature Version 4, or None. It shares no code with botocore."""
    pattern = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    if not (found := re.fullmatch(pattern, request.headers.get("authorization", ""))) or found[1] not in secrets:
        return None
    key_id, scope, names, signature = found.groups()
    path, _, query = request.path.partition("?")
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = [request.method, quote(path), query, headers, names, hashlib.sha256(request.raw).hexdigest()]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{secrets[key_id]}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{digest}"]:
        key = hmac.digest(key, part.encode(), "sha256")
    return (key_id, scope.split("/")[1]) if key.hex() == signature and scope.split("/")[2] == "bedrock" else None


class Cloud(ThreadingHTTPServer):
    """Answers each request to a model with the next of `replies`: a `Reply`, or a status, a type and a body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies, self.requests = [], []
        self.secrets, self.tokens, self.issued = {}, set(), 0
        self.lifetime = 3600
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, request):
        if request.path in ("/aws-login", "/token"):
            return 200, "application/json", json.dumps(self._issue()).encode()
        request.signer = signer_of(request, self.secrets)
        request.body = json.loads(request.raw or "{}")
        self.requests.append(request)
        if not request.signer and request.headers.get("authorization", "").removeprefix("Bearer ") not in self.tokens:
            quoted = {"message": f"The token is not valid: {request.headers.get('x-amz-security-token')}"}
            return 403, "application/json", json.dumps(quoted).encode()
        if request.path.startswith("/inference-profiles"):
            names = ["us.anthropic.claude-opus-5-5", "us.amazon.nova-pro-v1:0"]
            listing = {"inferenceProfileSummaries": [{"inferenceProfileId": name} for name in names]}
            return 200, "application/json", json.dumps(listing).encode()
        if isinstance(reply := self.replies.pop(0), tuple):
            return reply
        dialect, answer = gemini if "/google/" in request.path else anthropic, RenderedReply(reply, 1, 400)
        if "stream" not in request.path:
            return 200, "application/json", json.dumps(dialect.whole(answer)).encode()
        events = b"".join([*dialect.opening(answer), *dialect.closing(answer)])
        return (
            (200, AWS_STREAM, aws_stream(events)) if "/invoke" in request.path else (200, "text/event-stream", events)
        )

    def _issue(self):
        self.issued += 1
        key_id, secret, token = f"ASIA{self.issued}", f"secret-{self.issued}", f"issued-token-{self.issued}"
        self.secrets[key_id] = secret
        self.tokens.add(token)
        expiry = (datetime.now(UTC) + timedelta(seconds=self.lifetime)).isoformat()
        aws = {"AccessKeyId": key_id, "SecretAccessKey": secret, "Token": token, "Expiration": expiry}
        return aws | {"access_token": token, "expires_in": self.lifetime}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        raw = self.rfile.read(int(headers.get("content-length", 0)))
        request = SimpleNamespace(method=self.command, path=self.path, headers=headers, raw=raw)
        status, kind, body = self.server.answer(request)
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        for start in range(0, len(body), 97):  # so that messages arrive in pieces
            self.wfile.write(body[start : start + 97])

    do_GET = do_POST
