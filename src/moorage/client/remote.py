"""Connects to another machine's host through its gateway.

A connection is one end of a socket pair, whose other end is joined to a WebSocket. So both clients drive a
remote host exactly as they drive a local one. A token goes only to the address that it came from: nothing here follows
a redirect or uses a proxy.
"""

import contextlib
import hashlib
import http.client
import os
import socket
import ssl
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from websockets.exceptions import InvalidStatus, WebSocketException

from moorage.client.launch import ANSWER_SECONDS, exchange_hellos
from moorage.client.websocket_bridge import open_bridge
from moorage.core.addresses import gateway_address
from moorage.core.errors import MoorageError
from moorage.core.values import Failure
from moorage.protocol import frames
from moorage.protocol.pairing import Paired, PairingRequest
from moorage.root import Root

CONNECT_SECONDS = 10
MAX_REPLY_BYTES = 1 << 16


class RemoteConnector:
    def __init__(self, url: str, surface: str, token: str | None = None) -> None:
        self.url = gateway_address(url)
        parts = urlsplit(self.url)
        self._is_secure = parts.scheme == "https"
        self._address = (parts.hostname or "", parts.port or (443 if self._is_secure else 80))
        self._surface, self._token = surface, token

    def pair(self, code: str, label: str) -> Paired:
        """Exchanges the code for a token, and stores it for later connections."""
        kind = http.client.HTTPSConnection if self._is_secure else http.client.HTTPConnection
        body = msgspec.json.encode(PairingRequest(code=code, label=label))
        with self._translate_errors(), contextlib.closing(kind(*self._address, timeout=ANSWER_SECONDS)) as connection:
            connection.request("POST", "/pair", body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            reply = response.read(MAX_REPLY_BYTES)
        try:
            paired = msgspec.json.decode(reply, type=Paired)
        except (ValueError, msgspec.DecodeError):
            raise self._refusal(response.status, reply) from None
        Root.from_environment().create()
        self._token_file.parent.mkdir(mode=0o700, exist_ok=True)
        with os.fdopen(os.open(self._token_file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(paired.token)
        return paired

    def connect(self, operation: str) -> socket.socket:
        headers = {"Authorization": f"Bearer {self._credential()}"}
        with self._translate_errors():
            tcp = socket.create_connection(self._address, CONNECT_SECONDS)
            tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            near = open_bridge(tcp, f"ws{self.url.removeprefix('http')}/ws", headers)
        reply = exchange_hellos(near, self._surface)
        if isinstance(reply, frames.Accepted):
            return near
        near.close()
        if reply is None:
            raise MoorageError("unreachable", f"The host behind {self.url} did not answer.")
        older = "that machine" if reply.replacement == "handover" else "this machine"
        raise MoorageError("incompatible", f"{self.url} speaks another protocol. Upgrade Moorage on {older}.")

    def was_stopped(self) -> bool:
        return False

    @property
    def _token_file(self) -> Path:
        return Root.from_environment().secrets / "remotes" / hashlib.sha256(self.url.encode()).hexdigest()[:32]

    def _credential(self) -> str:
        with contextlib.suppress(OSError, ValueError):
            token = (self._token or self._token_file.read_text()).strip()
            if token and token.isascii() and token.isprintable():
                return token
        raise self._unpaired("This machine is not paired with")

    def _unpaired(self, what: str) -> MoorageError:
        how = f"Run `moorage pair` there, and `moorage connect {self.url}` here."
        return MoorageError("unauthorized", f"{what} {self.url}. {how}")

    def _refusal(self, status: int, body: bytes) -> MoorageError:
        with contextlib.suppress(ValueError, msgspec.DecodeError):
            failure = msgspec.json.decode(body, type=Failure)
            if failure.code == "unauthorized":
                return self._unpaired("The credential has expired or was revoked at")
            return MoorageError("unreachable" if status >= 500 else failure.code, failure.message)
        code = "unreachable" if status >= 500 else "not_a_gateway"  # a proxy answers so while the gateway restarts
        return MoorageError(code, f"{self.url} answered with HTTP {status}. Is `moorage serve` running there?")

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except InvalidStatus as error:
            raise self._refusal(error.response.status_code, bytes(error.response.body)) from None
        except ssl.SSLCertVerificationError as error:
            how = "For a private authority, name its certificate in SSL_CERT_FILE."
            raise MoorageError("untrusted", f"{self.url} is not trusted: {error.verify_message}. {how}") from None
        except (OSError, WebSocketException, http.client.HTTPException) as error:
            if getattr(error, "reason", None) == "WRONG_VERSION_NUMBER":
                raise MoorageError(
                    "not_a_gateway", f"{self.url} does not speak TLS. Through a tunnel, use http."
                ) from None
            cause = getattr(error, "strerror", None) or str(error) or "no answer"
            message = f"{self.url} cannot be reached: {cause}. Is `moorage serve` running there?"
            raise MoorageError("unreachable", message) from None
