"""Offers each server as a group of tools. Nothing is started or imported until a session loads a group."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from moorage.config.other_agents import SetupItem, not_honoured
from moorage.config.project import ProjectFile
from moorage.core.events import Event, SessionArchived, SessionConfigured, TurnEnded
from moorage.core.permissions import loses_rights
from moorage.core.rules import EXTERNAL_PREFIX
from moorage.core.state import SessionState
from moorage.features.mcp.api import MCP, McpAttach
from moorage.features.mcp.definitions import ServerEntry, ServerLaunch, find_servers, project_files
from moorage.features.mcp.operations import ServerOperations
from moorage.features.mcp.pool import ServerPool
from moorage.features.mcp.state import ServerQuestions
from moorage.features.mcp.store import ToolSummaries
from moorage.features.mcp.tools import McpTool, ServerTools
from moorage.features.mcp.view import McpView
from moorage.protocol.base import Done
from moorage.runtime.callbacks import PromptParts
from moorage.runtime.feature import Feature
from moorage.runtime.handlers import IdempotencyKey, OperationHandler, handlers_of, handles
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions
from moorage.store.attached_servers import AttachedServers
from moorage.tools.base import ToolGroup
from moorage.tools.external import group_names


class Mcp(Feature):
    config_tables = (MCP,)
    slice = ServerQuestions

    def __init__(self, services: Services, sessions: LoadedSessions) -> None:
        super().__init__(services, sessions)
        self._pool = ServerPool(services, sessions)
        self._attached, self._summaries = AttachedServers(services.root), ToolSummaries(services.root)

    def view(self) -> McpView:
        return McpView()

    def handlers(self) -> Sequence[OperationHandler]:
        return [*handlers_of(self), *handlers_of(ServerOperations(self.services, self._pool, self._summaries))]

    def project_files(self, cwd: Path) -> Sequence[ProjectFile]:
        return project_files(cwd, os.environ)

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
        if not _has_servers(session.state):
            return PromptParts()
        entries = await self._this_turns_entries(session)
        names = group_names(entry.name for entry in entries if entry.launch)

        def describe() -> list[ToolGroup]:
            return [self._group(e, e.launch, names[e.name], session.state.id) for e in entries if e.launch]

        groups = await asyncio.to_thread(describe) if names else []
        return PromptParts(groups=groups, warnings=dict(filter(None, map(_warning, entries))))

    async def group_names(self, session: Session) -> set[str]:
        return set(group_names(entry.name for entry in await self._entries(session) if entry.launch).values())

    async def setup(self, session: Session) -> Sequence[SetupItem]:
        items = []
        for entry in await self._this_turns_entries(session) if _has_servers(session.state) else ():
            if entry.status == "broken":
                items.append(SetupItem(entry.source, problem=f"{entry.name} is left out: {entry.problem}."))
            elif entry.status != "disabled":
                items.append(SetupItem(entry.source, "MCP server", entry.name, needs_trust=entry.status == "untrusted"))
                items += not_honoured(entry.source, list(entry.unused), f"the server {entry.name}")
        return items

    async def notices(self, session: Session) -> Mapping[str, str]:
        """A prompt that a model wrote is not expanded, since that would spare it an approval."""
        notices, state = {}, session.state
        for message in state.unanswered_prompts if _has_servers(state) else ():
            topic = f"mcp {message.message_id}"
            may_mention = "@" in message.text or f"/{EXTERNAL_PREFIX}" in message.text
            if may_mention and message.origin != "parent" and topic not in state.last_notices:
                from moorage.features.mcp.mentions import Mentions  # most hosts never need it

                launches = [entry.launch for entry in await self._this_turns_entries(session) if entry.launch]
                names = group_names(launch.name for launch in launches)
                by_group = {names[launch.name]: launch for launch in launches}
                notices[topic] = await Mentions(session, self._pool, by_group).expand(message)
        return notices

    async def _this_turns_entries(self, session: Session) -> list[ServerEntry]:
        return await session.once_a_turn("mcp servers", lambda: self._entries(session))

    async def _entries(self, session: Session) -> list[ServerEntry]:
        connections, cwd, root_state = await session.connections(), Path(session.state.cwd), session.state
        while root_state.parent_id:  # a child agent has the servers that the editor gave its parent
            root_state = (await self.sessions.open(root_state.parent_id)).state

        def find() -> list[ServerEntry]:
            return find_servers(cwd, connections, self.services.projects, self._attached.get(root_state.id))

        roots = (session.state.cwd, *session.state.settings.add_dirs)
        entries = await asyncio.to_thread(find)
        return [replace(e, launch=replace(e.launch, roots=roots)) if e.launch else e for e in entries]

    def _group(self, entry: ServerEntry, launch: ServerLaunch, name: str, session_id: str) -> ToolGroup:
        async def load() -> list[McpTool]:
            async with self._pool.use(launch, session_id) as server:
                listing = await server.fresh_listing()
            tools = await asyncio.to_thread(ServerTools(self._pool, launch, name, reload, self.sessions).tools, listing)
            await asyncio.to_thread(self._summaries.remember, entry, [tool.declared.name for tool in tools])
            return tools

        async def reload() -> None:
            (await (await self.sessions.open(session_id)).turn_tools()).replace(group)

        group = ToolGroup(name, self._summaries.get(entry), load)
        return group

    @handles(McpAttach)
    async def _attach(self, request: McpAttach, idempotency: IdempotencyKey) -> Done:
        session_id = (await self.services.index.find(request.session_id)).id
        await asyncio.to_thread(self._attached.put, session_id, request.servers)
        return await self.services.acknowledge(idempotency, Done())


def _has_servers(state: SessionState) -> bool:
    tools = state.settings.tools
    return tools is None or any(name.lower().startswith(EXTERNAL_PREFIX) for name in tools)


def _warning(entry: ServerEntry) -> tuple[str, str] | None:
    if entry.status == "broken":
        what = (
            entry.source
            if entry.source.endswith(f"/{entry.name}")
            else f"The MCP server {entry.name}, from {entry.source},"
        )
        return f"mcp {entry.name}: {entry.problem}", f"{what} is left out: {entry.problem}."
    if entry.status == "untrusted" and not entry.source.endswith(".moorage/config.toml"):
        return f"untrusted {entry.source}", f"{entry.source} is not in use. Read it, and run `moorage trust` to use it."
    return None
