"""Moorage as an MCP server, on stdio or at /mcp. It keeps no state: each call opens its own connection to the host."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.transport_security import TransportSecuritySettings
from mcp.types import ToolAnnotations
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from moorage.client.launch import LocalConnector
from moorage.frontends.gateway.authenticator import Authenticator
from moorage.frontends.gateway.guard import MAX_LARGE_BODY_BYTES
from moorage.frontends.gateway.mcp_tools import Tools
from moorage.version import VERSION

_INSTRUCTIONS = (
    "Moorage runs coding agents in durable sessions. Call start_session, and then wait_for_session until `done` is "
    "true. Work goes on when you disconnect. Only a person can answer what a session is waiting for."
)


def build(host_of: Callable[[Context[Any, Any]], LocalConnector]) -> MCPServer[Any]:
    # With no subscriptions, no request outlasts a wait, and so none outlasts its credential.
    server: MCPServer[Any] = MCPServer(
        "moorage", version=VERSION, instructions=_INSTRUCTIONS, log_level="ERROR", subscriptions=False
    )
    tools = Tools(host_of)
    for reader in (tools.list_sessions, tools.read_session, tools.wait_for_session):
        server.add_tool(reader, annotations=ToolAnnotations(read_only_hint=True))
    for driver in (tools.start_session, tools.send_message, tools.stop_session):
        server.add_tool(driver)
    return server


class McpEndpoint:
    def __init__(self, authenticator: Authenticator) -> None:
        self._authenticator = authenticator
        server = build(lambda context: context.request_context.request.scope["host"])  # type: ignore[union-attr]
        server.streamable_http_app(
            stateless_http=True,
            max_request_body_size=MAX_LARGE_BODY_BYTES,
            transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),  # the guard's job
        )
        self._manager = server.session_manager

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._manager.run():
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (sealed := await self._authenticator.relay_sealed(Request(scope, receive))) is not None:
            return await Response(sealed, media_type="application/octet-stream")(scope, receive, send)
        scope["host"] = self._authenticator.host_for(
            await self._authenticator.identify(Request(scope), is_mcp=True), "mcp"
        )
        return await self._manager.handle_request(scope, receive, send)
