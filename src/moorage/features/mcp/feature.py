"""MCP servers. Each is a group in the catalog, and nothing is started or imported until a session loads one."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from moorage.config.project import ProjectFile
from moorage.core.events import Event, SessionArchived, SessionConfigured, TurnEnded
from moorage.core.permissions import loses_rights
from moorage.core.rules import EXTERNAL_PREFIX
from moorage.core.state import SessionState
from moorage.features.mcp.api import MCP, McpAttach
from moorage.features.mcp.definitions import Entry, Launch, find_servers, servers_file
from moorage.features.mcp.operations import Manager
from moorage.features.mcp.pool import Pool
from moorage.features.mcp.sandboxing import Placer
from moorage.features.mcp.store import Summaries
from moorage.features.mcp.tools import McpTool, Source
from moorage.protocol.base import Done
from moorage.runtime.feature import Feature, PromptParts
from moorage.runtime.handlers import Handler, IdempotencyKey, handlers_of, handles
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
        self._pool = Pool(services, self._is_in_a_turn, Placer(sessions))
        self._attached, self._summaries = AttachedServers(services.root), Summaries(services.root)

    def handlers(self) -> Sequence[Handler]:
        return [*handlers_of(self), *handlers_of(Manager(self.services, self._pool, self._summaries))]

    def project_files(self, cwd: Path) -> Sequence[ProjectFile]:
        return [file] if (file := servers_file(cwd)) else []

    async def close(self) -> None:
        await self._pool.close()

    async def forget(self, session_id: str) -> None:
        self._pool.release(session_id)
        await asyncio.to_thread(self._attached.put, session_id, ())

    async def before_commit(self, session: Session, after: SessionState, event: Event) -> Sequence[Event]:
        """A server is started anew for a mode that places it otherwise."""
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
        exact = session.state.settings.tools
        if exact is not None and not any(name.lower().startswith(EXTERNAL_PREFIX) for name in exact):
            return PromptParts()
        return await self._survey(session)

    async def group_names(self, session: Session) -> set[str]:
        return {group.name for group in (await self._survey(session)).groups}

    async def _survey(self, session: Session) -> PromptParts:
        connections, cwd, eldest = await session.connections(), Path(session.state.cwd), session.state
        while eldest.parent_id:  # a child agent has the servers that the editor gave its parent
            eldest = (await self.sessions.open(eldest.parent_id)).state

        def survey() -> PromptParts:
            entries = find_servers(cwd, connections, self.services.projects, self._attached.get(eldest.id))
            names = group_names(entry.name for entry in entries if entry.launch)
            groups = [self._group(e, e.launch, names[e.name], session.state.id) for e in entries if e.launch]
            return PromptParts(groups=groups, warnings=dict(filter(None, map(_warning, entries))))

        return await asyncio.to_thread(survey)

    def _group(self, entry: Entry, launch: Launch, name: str, session_id: str) -> ToolGroup:
        async def load() -> list[McpTool]:
            async with self._pool.use(launch, session_id) as server:
                listing = await server.fresh_listing()
            tools = await asyncio.to_thread(Source(self._pool, launch, name, reload).tools, listing)
            await asyncio.to_thread(self._summaries.note, entry, [tool.declared.name for tool in tools])
            return tools

        async def reload() -> None:
            (await (await self.sessions.open(session_id)).offer()).replace(group)

        group = ToolGroup(name, self._summaries.get(entry), load)
        return group

    def _is_in_a_turn(self, session_id: str) -> bool:
        return (session := self.sessions.loaded(session_id)) is not None and session.state.turn is not None

    @handles(McpAttach)
    async def _attach(self, request: McpAttach, idempotency: IdempotencyKey) -> Done:
        session_id = (await self.services.index.find(request.session_id)).id
        await asyncio.to_thread(self._attached.put, session_id, request.servers)
        await self.services.log.keep_receipt(idempotency.receipt(Done()))
        return Done()


def _warning(entry: Entry) -> tuple[str, str] | None:
    if entry.status == "broken":
        what = entry.source if entry.name == ".mcp.json" else f"The MCP server {entry.name}, from {entry.source},"
        return f"mcp {entry.name}: {entry.problem}", f"{what} is left out: {entry.problem}."
    if entry.status == "untrusted" and entry.source.endswith(".json"):
        return "untrusted servers", f"{entry.source} is not in use. Read it, and run `moorage trust` to use it."
    return None
