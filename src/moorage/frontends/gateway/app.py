"""The gateway's routes. Those that are open to anyone hold nothing about the user or their work."""

import contextlib
import socket
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TypeVar

import msgspec
from mcp.server.auth.routes import AUTHORIZATION_PATH, REGISTRATION_PATH, TOKEN_PATH
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from moorage.core.errors import MoorageError
from moorage.core.text import clean, parse_json
from moorage.frontends.common.gateway_site import Site
from moorage.frontends.gateway.authenticator import Authenticator
from moorage.frontends.gateway.guard import RequestGuard, json_response
from moorage.frontends.gateway.mcp_server import McpEndpoint
from moorage.frontends.gateway.oauth import CONSENT_PATH, OAuthEndpoints
from moorage.frontends.gateway.relay import relay
from moorage.frontends.gateway.web_files import WebFiles
from moorage.protocol import frames
from moorage.protocol.pairing import PairingRequest
from moorage.version import VERSION

T = TypeVar("T")


def build(authenticator: Authenticator, site: Site) -> Starlette:
    files = WebFiles()
    pages = _Pages(authenticator)
    sign_in = OAuthEndpoints(authenticator)
    mcp = McpEndpoint(authenticator)

    @contextlib.asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with contextlib.aclosing(authenticator), mcp.running():
            yield

    async def serve_websocket(websocket: WebSocket) -> None:
        await relay(websocket, authenticator)

    routes = [
        Route("/", files.serve),
        Route("/worker.js", files.serve),  # a service worker serves only the paths below its own
        Route("/static/{name}", files.serve),
        Route("/.well-known/moorage", pages.descriptor),
        Route("/pair", pages.pair, methods=["POST"]),
        Route("/pairing", pages.pairing, methods=["GET", "DELETE"]),
        WebSocketRoute("/ws", serve_websocket),
        Route("/mcp", mcp, methods=["GET", "POST", "DELETE"]),
        Route("/.well-known/oauth-protected-resource", sign_in.describe_resource),
        Route("/.well-known/oauth-protected-resource/mcp", sign_in.describe_resource),
        Route("/.well-known/oauth-authorization-server", sign_in.describe_server),
        Route(REGISTRATION_PATH, sign_in.register, methods=["POST"]),
        Route(AUTHORIZATION_PATH, sign_in.begin, methods=["GET", "POST"]),
        Route(CONSENT_PATH, sign_in.consent, methods=["GET", "POST"]),
        Route(TOKEN_PATH, sign_in.exchange, methods=["POST"]),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(RequestGuard, site)],
        exception_handlers={ClientDisconnect: lambda *_: Response()},
        lifespan=lifespan,
    )


class _Pages:
    def __init__(self, authenticator: Authenticator) -> None:
        self._authenticator = authenticator
        self._folder = clean(str(Path.cwd()))

    async def descriptor(self, request: Request) -> Response:
        origin, machine = request.scope["origin"], await self._authenticator.machine()
        return json_response(
            {
                "name": "moorage",
                "id": machine.id,
                "key": machine.key,
                "version": VERSION,
                "protocolMin": frames.PROTOCOL_MIN,
                "protocolMax": frames.PROTOCOL_MAX,
                "mcp": f"{origin}/mcp",
                "websocket": f"ws{origin.removeprefix('http')}/ws",
            }
        )

    async def pair(self, request: Request) -> Response:
        asked = await _body(request, PairingRequest)
        return json_response(await self._authenticator.pair(request, asked.code, asked.label, "device"))

    async def pairing(self, request: Request) -> Response:
        pairing = await self._authenticator.identify(request)
        if request.method == "DELETE":
            await self._authenticator.sign_out(pairing)
        return json_response({"pairing": pairing, "machine": socket.gethostname(), "folder": self._folder})


async def _body(request: Request, kind: type[T]) -> T:
    try:
        return msgspec.convert(parse_json(await request.body()), kind)
    except (ValueError, msgspec.ValidationError) as error:
        raise MoorageError("invalid_request", f"The request's JSON is wrong: {str(error)[:200]}.") from None
