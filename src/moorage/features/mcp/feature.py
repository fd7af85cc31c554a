"""Offers each server as a group of tools. Nothing is started or imported until a session loads a group."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from moorage.config.project import ProjectFile
from moorage.core.events import Event, SessionArchived, SessionConfigured, TurnEnded
from moorage.core.permissions import loses_rights
from moorage.core.rules import EXTERNAL_PREFIX
from moorage.core.state import SessionState
from moorage.features.mcp.api import MCP, McpAttach
from moorage.features.mcp.definitions import ServerEntry, ServerLaunch, find_servers, servers_file
from moorage.features.mcp.operations import ServerOperations
from moorage.features.mcp.pool import ServerPool
from moorage.features.mcp.store import ToolSummaries
from moorage.features.mcp.tools import McpTool, ServerTools
from moorage.features.mcp.view import McpView
from moorage.protocol.base import Done
from moorage.runtime.feature import Feature, PromptParts
from moorage.runtime.handlers import IdempotencyKey, OperationHandler, handlers_of, handles
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import Sessions
from moorage.store.attached_servers import AttachedServers
from moorage.tools.base import ToolGroup
from moorage.tools.external import group_names


class Mcp(Feature):
    config_tables = (MCP,)

    def __init__(self, services: Services, sessions: Sessions) -> None:
        super().__init__(services, sessions)
        self._pool = ServerPool(services, sessions)
        self._attached, self._summaries = AttachedServers(services.root), ToolSummaries(services.root)

    def view(self) -> McpView:
        return McpView()

    def handlers(self) -> Sequence[OperationHandler]:
        return [*handlers_of(self), *handlers_of(ServerOperations(self.services, self._pool, self._summaries))]

    def project_files(self, cwd: Path) -> Sequence[ProjectFile]:
        return [file] if (file := servers_file(cwd)) else []

    async def close(self) -> None:
        await self._pool.close()

    async def forget(self, session_id: str) -> None:
        self._pool.release(session_id)
        await asyncio.to_thread(self._attached.put, session_id, ())

    async def before_commit(self, session: Session, after: SessionState, event: Event) -> Sequence[Event]:
        """Restart the session's servers when its mode is lowered, since they may now need a stricter sandbox."""
        if isinstance(event, SessionConfigured) and loses_rights(session.state.settings.mode, after.settings.mode):
            self._pool.release(after.id)
        return ()

    def after_commit(self, session: Session, events: Sequence[Event]) -> None:
        for event in events if self._pool.servers else ():
            if isinstance(event, TurnEnded):
                self._pool.touch(session.state.id)
            elif isinstance(event, SessionArchived) and event.archived:
                self._pool.release(session.state.id)

    async def prompt_parts(self, session: Session) -> PromptParts:
        allowed_tools = session.state.settings.tools
        if allowed_tools is not None and not any(name.lower().startswith(EXTERNAL_PREFIX) for name in allowed_tools):
            return PromptParts()
        return await self._find_groups(session)

    async def group_names(self, session: Session) -> set[str]:
        return {group.name for group in (await self._find_groups(session)).groups}

    async def _find_groups(self, session: Session) -> PromptParts:
        connections, cwd, root_state = await session.connections(), Path(session.state.cwd), session.state
        while root_state.parent_id:  # a child agent has the servers that the editor gave its parent
            root_state = (await self.sessions.open(root_state.parent_id)).state

        def find() -> PromptParts:
            entries = find_servers(cwd, connections, self.services.projects, self._attached.get(root_state.id))
            names = group_names(entry.name for entry in entries if entry.launch)
            groups = [self._group(e, e.launch, names[e.name], session.state.id) for e in entries if e.launch]
            return PromptParts(groups=groups, warnings=dict(filter(None, map(_warning, entries))))

        return await asyncio.to_thread(find)

    def _group(self, entry: ServerEntry, launch: ServerLaunch, name: str, session_id: str) -> ToolGroup:
        async def load() -> list[McpTool]:
            async with self._pool.use(launch, session_id) as server:
                listing = await server.fresh_listing()
            tools = await asyncio.to_thread(ServerTools(self._pool, launch, name, reload).tools, listing)
            await asyncio.to_thread(self._summaries.remember, entry, [tool.declared.name for tool in tools])
            return tools

        async def reload() -> None:
            (await (await self.sessions.open(session_id)).offer()).replace(group)

        group = ToolGroup(name, self._summaries.get(entry), load)
        return group

    @handles(McpAttach)
    async def _attach(self, request: McpAttach, idempotency: IdempotencyKey) -> Done:
        session_id = (await self.services.index.find(request.session_id)).id
        await asyncio.to_thread(self._attached.put, session_id, request.servers)
        await self.services.log.keep_receipt(idempotency.receipt(Done()))
        return Done()


def _warning(entry: ServerEntry) -> tuple[str, str] | None:
    if entry.status == "broken":
        what = entry.source if entry.name == ".mcp.json" else f"The MCP server {entry.name}, from {entry.source},"
        return f"mcp {entry.name}: {entry.problem}", f"{what} is left out: {entry.problem}."
    if entry.status == "untrusted" and entry.source.endswith(".json"):
        return "untrusted servers", f"{entry.source} is not in use. Read it, and run `moorage trust` to use it."
    return None
