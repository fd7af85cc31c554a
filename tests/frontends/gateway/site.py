"""A real `moorage serve`, and the plainest ways to call it."""

import contextlib
import http.client
import json
import os
import secrets
import subprocess
from dataclasses import dataclass
from urllib.parse import urlsplit

from websockets.sync.client import connect

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.client.launch import LocalConnector
from moorage.host.core import HostCore
from moorage.protocol.frames import Caller
from moorage.store.database import Database
from tests.rig import BIN, PATIENCE

HELLO = {"kind": "hello", "protocolMin": 1, "protocolMax": 1, "surface": "test"}


def paired(rig, access="auto", **options):
    """A token, and its pairing."""
    code, token = rig.client.call(p.PairingBegin(mode=access, **options)).code, secrets.token_hex(16)
    return token, rig.client.call(p.PairingFinish(code=code, token=token, label="A test"))


def as_caller(rig, access, pairing=None):
    """A client on the host's own socket, with the handshake that a gateway would make for it."""
    caller = Caller(id=(pairing or paired(rig, access)[1]).id, access=access)
    return BlockingClient(LocalConnector(rig.root, "test", caller=caller, environment=rig.environment))


@contextlib.asynccontextmanager
async def socketless_host(root, clock=None):
    engine = HostCore(root, Database(root.database, root.backups), None, clock)
    try:
        yield engine
    finally:
        await engine.close()


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Gateway:
    def __init__(self, root, *flags, cwd=None):
        self._command = [BIN / "moorage", "serve", *map(str, flags)]
        self._options = {"env": {**os.environ, "MOORAGE_HOME": str(root), "WHOSE": "gateway"}, "cwd": cwd or root}
        self.port = 0
        self.start()

    def start(self):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([*self._command, f"--port={self.port}"], **pipes, **self._options)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        self.url = line.split()[-1]
        self.port = urlsplit(self.url).port

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def close(self):
        self.process.terminate()
        assert (self.process.communicate(timeout=PATIENCE)[1], self.process.returncode) == ("", 0)

    def request(self, method, path, body=None, *, token=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        if isinstance(body, dict | list):
            body, headers = json.dumps(body), {"Content-Type": "application/json", **headers}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode(errors="replace"))

    def websocket(self, token=None, **options):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return connect(f"ws://127.0.0.1:{self.port}/ws", additional_headers=headers, proxy=None, **options)


def exchange(websocket, frame):
    websocket.send(json.dumps(frame))
    return json.loads(websocket.recv(PATIENCE))
