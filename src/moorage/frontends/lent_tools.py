"""The MCP server that an engine starts for Moorage's own tools. It passes each call on to the host."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Iterator

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from moorage import protocol as p
from moorage.client import Client, MoorageError
from moorage.protocol.agents import CREDENTIAL_VARIABLE
from moorage.version import VERSION


async def serve(root: str, credential: str) -> None:
    async with Client(root, start=False, surface="engine") as client, stdio_server() as (reader, writer):

        async def list_tools(*_: object) -> types.ListToolsResult:
            with _explained():
                specs = (await client.call(p.LentToolList(credential=credential))).tools
            tools = [types.Tool(name=s.name, description=s.description, input_schema=s.parameters) for s in specs]
            return types.ListToolsResult(tools=tools)

        async def call_tool(_: object, asked: types.CallToolRequestParams) -> types.CallToolResult:
            async with Client(root, start=False, surface="engine") as own:  # so that a cancel ends it in the host too
                with _explained():
                    call = p.LentToolCall(credential=credential, name=asked.name, arguments=asked.arguments or {})
                    result = await own.call(call)
            return types.CallToolResult(content=[types.TextContent(text=result.text)], is_error=result.is_error)

        server = Server("moorage", version=VERSION, on_list_tools=list_tools, on_call_tool=call_tool)
        await server.run(reader, writer, server.create_initialization_options())


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except MoorageError as error:
        raise MCPError(types.INVALID_REQUEST, f"{error.code}: {error.message}") from None


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], os.environ.get(CREDENTIAL_VARIABLE, "")))
