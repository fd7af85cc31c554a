"""Turns a server's tools into tools for the model, and recovers their calls after a crash."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from moorage.features.mcp.definitions import OutcomeUnknownError, ServerLaunch, ServerListing, SessionExpiredError
from moorage.features.mcp.pool import RunningServer, ServerPool
from moorage.plugin import CallContext, Result, ToolError
from moorage.runtime.sessions import LoadedSessions
from moorage.tools.external import ExternalIntent, ExternalTool, ToolDeclaration, tool_names, unknown_outcome

_LIST = ToolDeclaration(
    name="list_resources", description="List this server's resources, by URI.", schema={}, kind="read"
)
_READ = ToolDeclaration(
    name="read_resource",
    description="Read one of this server's resources.",
    schema={"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
    kind="fetch",
)


class ServerTools(Struct, frozen=True):
    """`on_change` is called when a call has made the server change its tools."""

    pool: ServerPool
    launch: ServerLaunch
    group: str
    on_change: Callable[[], Awaitable[None]] | None = None
    sessions: LoadedSessions | None = None  # without them, the tools are only listed

    def tools(self, listing: ServerListing) -> list["McpTool"]:
        """Return the tools that the server's settings allow. It blocks if there are many."""
        own = {tool.name: tool for tool in listing.tools}
        added = (_LIST, _READ) if listing.has_resources else ()
        everything = own | {tool.name: tool for tool in added if tool.name not in own}
        definition = self.launch.definition
        return [
            McpTool(alias, everything[name], self, listing.instructions)
            for name, alias in tool_names(self.group, everything).items()
            if _matches(definition.tools, name, alias) and not _matches(definition.disabled_tools, name, alias)
        ]


class McpTool(ExternalTool):
    beyond = "An MCP server acts outside the sandbox."

    def __init__(self, name: str, declared: ToolDeclaration, source: ServerTools, instructions: str) -> None:
        super().__init__(name, source.launch.name, declared)
        self._source, self.instructions = source, instructions
        self.is_lost_with_host = bool(source.launch.definition.url)

    async def destination(self, call: CallContext) -> ExternalIntent:
        source = self._source
        if source.launch.definition.url:
            return ExternalIntent()
        async with source.pool.use(source.launch, call.session_id) as server:
            return ExternalIntent(server.stdio.relay.id if server.stdio else None)

    async def resume(self, arguments: dict[str, Any], intent: ExternalIntent, call: CallContext) -> Result:
        source, key = self._source, _key_of(call)
        if self.declared.kind != "call":  # it changes nothing
            return await self.perform(arguments, call)
        bookmark = source.pool.bookmarks.get(key)
        async with contextlib.AsyncExitStack() as held:
            try:
                server = await held.enter_async_context(source.pool.use(source.launch, call.session_id))
                if bookmark:
                    return await server.connection.resume(bookmark)
            except ToolError as cause:
                return unknown_outcome(f"the host stopped during the call, and {cause}")
            # If the relay knows the key, it has the answer. If the intended relay lacks it, the call was never sent.
            if (stdio := server.stdio) and (key in stdio.relay.keys or stdio.relay.id == intent.relay_id):
                return await self._attempt(arguments, call, server)
        lost = "its server was lost too" if stdio else "its server cannot be asked for the answer"
        return unknown_outcome(f"the host stopped during the call, and {lost}")

    def release(self, call: CallContext) -> None:
        self._source.pool.release_call(_key_of(call))

    async def perform(self, arguments: dict[str, Any], call: CallContext) -> Result:
        source = self._source
        with contextlib.suppress(SessionExpiredError):
            async with source.pool.use(source.launch, call.session_id) as server:
                return await self._attempt(arguments, call, server)
        async with source.pool.use(source.launch, call.session_id) as server:
            return await self._attempt(arguments, call, server)

    async def _attempt(self, arguments: dict[str, Any], call: CallContext, server: RunningServer) -> Result:
        try:
            result = await self._send(server, arguments, call)
        except OutcomeUnknownError as cause:
            if self.declared.kind != "call":
                raise
            return unknown_outcome(str(cause))
        if server.connection.is_stale and self._source.on_change:
            await self._source.on_change()
        return result

    async def _send(self, server: RunningServer, arguments: dict[str, Any], call: CallContext) -> Result:
        if self.declared is _LIST:
            return await server.connection.resources()
        if self.declared is _READ:
            return await server.connection.read(arguments["uri"])
        from moorage.features.mcp.elicitation import Elicitor  # it was imported with the connection

        assert self._source.sessions is not None
        elicitor = Elicitor(await self._source.sessions.open(call.session_id), self.maker, self.name, call.id)
        return await server.connection.call(self.declared.name, arguments, call.show_output, _key_of(call), elicitor)


def _matches(patterns: Sequence[str], *names: str) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns for name in names)


def _key_of(call: CallContext) -> str:
    return f"{call.session_id}-{call.id}"
