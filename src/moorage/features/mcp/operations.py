"""Handles the operations that list, check and sign in to servers. They act on a folder, not on a session."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from moorage.core.ids import new_id
from moorage.core.text import did_you_mean, one_line
from moorage.features.mcp import api as op
from moorage.features.mcp.definitions import LoginRequiredError, ServerEntry, find_servers, slash_name
from moorage.features.mcp.pool import ServerPool
from moorage.features.mcp.store import ToolSummaries, prompts_key
from moorage.features.mcp.tools import ServerTools
from moorage.plugin import MoorageError, ToolError, handles
from moorage.protocol.base import Done
from moorage.runtime.services import Services
from moorage.runtime.settings import real_folder
from moorage.tools.external import group_names

if TYPE_CHECKING:
    from moorage.features.mcp.signin import FinishLogin, HttpAccess

CHECKS_AT_ONCE = 8
MAX_OPEN_LOGINS = 20

_FolderRequest = op.McpList | op.McpPromptList | op.McpLoginBegin | op.McpLogout


class ServerOperations:
    def __init__(self, services: Services, pool: ServerPool, summaries: ToolSummaries) -> None:
        self._services, self._pool, self._summaries = services, pool, summaries
        self._logins: dict[str, FinishLogin] = {}
        self._checks = asyncio.Semaphore(CHECKS_AT_ONCE)

    @handles(op.McpList)
    async def _list(self, request: op.McpList) -> op.McpServers:
        entries = await self._entries(request)
        groups = group_names(entry.name for entry in entries if entry.launch)
        chosen = entries if request.name is None else [_find_entry(entries, request.name)]
        rows = await asyncio.gather(
            *(self._row(entry, groups.get(entry.name, ""), check=request.check) for entry in chosen)
        )
        return op.McpServers(servers=tuple(rows))

    @handles(op.McpPromptList)
    async def _list_prompts(self, request: op.McpPromptList) -> op.McpPrompts:
        known = await asyncio.to_thread(self._pool.prompts.all)
        launches = [entry.launch for entry in await self._entries(request) if entry.launch] if known else []
        groups = group_names(launch.name for launch in launches)
        listed = ((groups[launch.name], prompt) for launch in launches for prompt in known.get(prompts_key(launch), ()))
        return op.McpPrompts(prompts=tuple(replace(each, name=slash_name(group, each.name)) for group, each in listed))

    async def _row(self, entry: ServerEntry, group: str, *, check: bool) -> op.McpServerInfo:
        row = op.McpServerInfo(
            name=entry.name, source=entry.source, target=entry.target, status=entry.status, problem=entry.problem
        )
        if (launch := entry.launch) is None:
            return row
        is_running = any(
            (server.launch.name, server.launch.definition) == (launch.name, launch.definition) and server.users
            for server in self._pool.servers.values()
        )
        port = launch.definition.oauth.redirect_port
        row = replace(row, status="running" if is_running else "stopped", redirect_port=port)
        if not check:
            return row
        try:
            async with self._checks, self._pool.use(launch, None) as server:
                listing = await server.fresh_listing()
        except ToolError as problem:
            return replace(
                row, status="needs_login" if isinstance(problem, LoginRequiredError) else "broken", problem=str(problem)
            )
        tools = await asyncio.to_thread(ServerTools(self._pool, launch, group).tools, listing)
        await asyncio.to_thread(self._summaries.remember, entry, [tool.declared.name for tool in tools])
        found = tuple(op.McpToolInfo(name=tool.name, description=one_line(tool.description, 200)) for tool in tools)
        return replace(row, status="running" if is_running else "ready", tools=found)

    @handles(op.McpLoginBegin)
    async def _begin_login(self, request: op.McpLoginBegin) -> op.McpLoginBegun:
        url, finish = await (await self._http_access(request)).begin_login(request.port)
        if len(self._logins) >= MAX_OPEN_LOGINS:
            del self._logins[next(iter(self._logins))]
        self._logins[flow_id := new_id()] = finish
        return op.McpLoginBegun(flow_id=flow_id, url=url)

    @handles(op.McpLoginFinish)
    async def _finish_login(self, request: op.McpLoginFinish) -> Done:
        if (finish := self._logins.pop(request.flow_id, None)) is None:
            raise MoorageError("not_found", "That sign-in is no longer open. Run `moorage mcp login` again.")
        await finish(request.query)
        return Done()

    @handles(op.McpLogout)
    async def _logout(self, request: op.McpLogout) -> Done:
        await (await self._http_access(request)).logout()
        return Done()

    async def _http_access(self, request: op.McpLoginBegin | op.McpLogout) -> "HttpAccess":
        entry = _find_entry(await self._entries(request), request.name)
        try:
            if entry.launch is None:
                raise ToolError(entry.problem or f"it is {entry.status}")
            if not entry.launch.definition.url:
                raise ToolError("it is a command, and takes its keys from `env`")
            tokens = await self._pool.tokens()
            from moorage.features.mcp.signin import HttpAccess

            return await HttpAccess.of(entry.launch, tokens)
        except ToolError as problem:
            raise MoorageError("invalid_request", f"There is no sign-in to {entry.name}: {problem}.") from None

    async def _entries(self, request: _FolderRequest) -> list[ServerEntry]:
        cwd = await asyncio.to_thread(real_folder, request.cwd)
        connections = await self._services.connections(request.environment, cwd)
        return await asyncio.to_thread(find_servers, Path(cwd), connections, self._services.projects)


def _find_entry(entries: list[ServerEntry], name: str) -> ServerEntry:
    if alike := [entry for entry in entries if entry.name.lower() == name.lower()]:
        return next((entry for entry in alike if entry.name == name), alike[0])
    hint = did_you_mean(name, [entry.name for entry in entries], "`moorage mcp list` shows them.")
    raise MoorageError("not_found", f"There is no MCP server {name[:100]}. {hint}")
