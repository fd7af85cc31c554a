"""The MCP server that an engine starts for Moorage's own tools. It passes each call on to the host."""

import asyncio
import os
import sys
import time
from typing import TypeVar

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from moorage import protocol as p
from moorage.client import Client, MoorageError
from moorage.features.engines.api import CREDENTIAL_VARIABLE
from moorage.version import VERSION

HOST_WAIT_SECONDS = 30
RETRY_SECONDS = 0.1

R = TypeVar("R")


async def serve(root: str, credential: str) -> None:
    async with stdio_server() as (reader, writer):

        async def list_tools(*_: object) -> types.ListToolsResult:
            specs = (await _ask(root, p.LentToolList(credential=credential))).tools
            tools = [types.Tool(name=s.name, description=s.description, input_schema=s.parameters) for s in specs]
            return types.ListToolsResult(tools=tools)

        async def call_tool(_: object, asked: types.CallToolRequestParams) -> types.CallToolResult:
            call = p.LentToolCall(credential=credential, name=asked.name, arguments=asked.arguments or {})
            result = await _ask(root, call)
            return types.CallToolResult(content=[types.TextContent(text=result.text)], is_error=result.is_error)

        server = Server("moorage", version=VERSION, on_list_tools=list_tools, on_call_tool=call_tool)
        await server.run(reader, writer, server.create_initialization_options())


async def _ask(root: str, operation: p.Operation[R]) -> R:
    """Calls the host on a new connection, so that a cancel ends the call there too. Waits out a restart."""
    deadline = None
    while True:
        try:
            async with Client(root, start=False, surface="engine") as client:
                return await client.call(operation)
        except MoorageError as error:
            deadline = deadline or time.monotonic() + HOST_WAIT_SECONDS
            if error.code != "host_not_running" or time.monotonic() > deadline:
                raise MCPError(types.INVALID_REQUEST, f"{error.code}: {error.message}") from None
        await asyncio.sleep(RETRY_SECONDS)


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], os.environ.get(CREDENTIAL_VARIABLE, "")))
