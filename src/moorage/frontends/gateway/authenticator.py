"""Identifies callers: a pairing code becomes a token, and a token becomes a caller with an access level.

The authenticator connects as the owner. It sends only pairing operations and sealed requests, never a caller's own.
"""

import secrets
import time
from collections import deque
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace
from starlette.requests import HTTPConnection, Request

from moorage import protocol as p
from moorage.client import Client, local_environment
from moorage.client.launch import LocalConnector
from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.features.links.api import MAX_SEAL_CHARACTERS, SIGNED_IN, SIGNING_IN
from moorage.frontends.common.output import note
from moorage.frontends.gateway.guard import MAX_BODY_BYTES
from moorage.protocol.frames import Caller
from moorage.protocol.pairing import MAX_CODE_CHARACTERS, MAX_LABEL_CHARACTERS, MAX_TOKEN_CHARACTERS, Paired
from moorage.root import Root

ATTEMPT_WINDOW_SECONDS = 60
MAX_ATTEMPTS_FROM_ONE_ADDRESS = 10
MAX_ATTEMPTS = 100

TOKEN_PROTOCOL = "moorage.token."  # a browser can set no header on a WebSocket but the list of protocols
OAUTH = "mcp"  # the kind of pairing that OAuth makes, which opens /mcp alone

R = TypeVar("R")


class _Attempts:
    """Limits recent failed attempts at a code. Each counts from its start, since many may run at once."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, str]] = deque()

    def begin(self, request: HTTPConnection) -> tuple[float, str]:
        now, address = time.monotonic(), request.client.host if request.client else ""
        while self._recent and self._recent[0][0] < now - ATTEMPT_WINDOW_SECONDS:
            self._recent.popleft()
        own = sum(source == address for _, source in self._recent)
        if own >= MAX_ATTEMPTS_FROM_ONE_ADDRESS or len(self._recent) >= MAX_ATTEMPTS:
            raise MoorageError("too_many_attempts", "Too many wrong codes were tried. Wait a minute, and try again.")
        self._recent.append((now, address))
        return now, address

    def succeed(self, attempt: tuple[float, str]) -> None:
        if attempt in self._recent:
            self._recent.remove(attempt)


class Authenticator:
    def __init__(self, root: Root) -> None:
        self._root = root
        self._folder = str(Path.cwd())
        self._owner = Client(root, surface="gateway")
        self._attempts = _Attempts()
        self._machine: p.MachineInfo | None = None

    async def aclose(self) -> None:
        await self._owner.close()

    async def pair(self, request: HTTPConnection, code: str, label: str, kind: str) -> Paired:
        attempt = self._attempts.begin(request)
        token = f"moorage_{secrets.token_urlsafe(32)}"
        label = one_line(label, MAX_LABEL_CHARACTERS) or "Unnamed"
        finish = p.PairingFinish(code=code[:MAX_CODE_CHARACTERS], token=token, label=label, kind=kind)
        pairing = await self._call_as_owner(finish)
        self._attempts.succeed(attempt)
        return Paired(token=token, pairing=pairing)

    async def identify(self, request: HTTPConnection, *, is_mcp: bool = False) -> p.PairingInfo:
        token = _token_of(request)
        if not 0 < len(token) <= MAX_TOKEN_CHARACTERS:
            raise MoorageError("unauthorized", "This needs a credential. `moorage pair` gives a code for one.")
        pairing = await self._call_as_owner(p.PairingCheck(token=token))
        if pairing.kind == OAUTH and not is_mcp:
            raise MoorageError("forbidden", "This credential was given for /mcp alone.")
        return pairing

    async def machine(self) -> p.MachineInfo:
        self._machine = self._machine or await self._call_as_owner(p.MachineQuery())
        return self._machine

    async def relay_sealed(self, request: Request) -> bytes | None:
        """Relays a linked machine's encrypted request, and returns the reply. Returns None for any other request."""
        scheme, _, seal = request.headers.get("authorization", "").partition(" ")
        if scheme not in (SIGNING_IN, SIGNED_IN):
            return None
        asked = p.LinkReceive(seal=seal[:MAX_SEAL_CHARACTERS], body=None, is_sign_in=scheme == SIGNING_IN)
        attempt = self._attempts.begin(request) if asked.is_sign_in else None
        if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            if asked.is_sign_in:
                raise MoorageError("too_large", f"A sign-in may have at most {MAX_BODY_BYTES >> 10} KiB.")
            if (checked := await self._call_as_owner(asked)).is_refusal:  # before a large body is read
                return checked.body
        reply = await self._call_as_owner(replace(asked, body=await request.body(), environment=local_environment()))
        if attempt and not reply.is_refusal:
            self._attempts.succeed(attempt)
        return reply.body

    async def sign_out(self, pairing: p.PairingInfo) -> None:
        await self._owner.call(p.PairingRevoke(pairing_id=pairing.id))

    def host_for(self, pairing: p.PairingInfo, surface: str) -> LocalConnector:
        """Returns a connector on which the host enforces this caller's access level."""
        caller = Caller(id=pairing.id, access=pairing.access, folder=self._folder)
        return LocalConnector(self._root, surface, caller=caller, environment=local_environment())

    async def _call_as_owner(self, operation: p.Operation[R]) -> R:
        """The caller may be anyone, so the details of a failure go only to the gateway's own output."""
        try:
            return await self._owner.call(operation)
        except MoorageError as error:
            if error.code in ("unauthorized", "invalid_code", "too_many_pairings"):
                raise
            note(f"moorage: {error.message}")
            raise MoorageError("unavailable", "The host cannot answer. The gateway's output says why.") from None


def _token_of(request: HTTPConnection) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    offered: list[str] = request.scope.get("subprotocols", [])
    return next((name.removeprefix(TOKEN_PROTOCOL) for name in offered if name.startswith(TOKEN_PROTOCOL)), "")
