"""The language servers of all sessions: which ones a session can have, and how long they are kept."""

import asyncio
import time
from pathlib import Path

from msgspec.structs import replace

from moorage import plugin
from moorage.features.diagnostics.server import LanguageServer
from moorage.features.diagnostics.settings import DIAGNOSTICS, SERVERS, LanguageServerDefinition, definitions

MAX_SERVERS = 8
IDLE_SECONDS = 600


async def available(session: plugin.Session) -> tuple[list[LanguageServerDefinition], dict[str, str]]:
    """Return the servers that are installed, and warnings about those that are configured but are not.

    A bare name is never looked up in the workspace, so a project chooses no program unless the user trusts it.
    """
    if not (await session.config(DIAGNOSTICS)).servers:
        return [], {}
    tables = await session.config(SERVERS)
    try:
        wanted = definitions(tables)
    except plugin.MoorageError as error:
        return [], {"lsp": f"No language server is used. {error.message}"}
    names = [command[0] for server in wanted for command in server.commands]
    home = (await session.environment()).get("HOME", "~")
    paths = {name: home + name[1:] if name.startswith("~/") else name for name in names if "/" in name}
    paths |= await session.find_programs([name for name in names if name not in paths])
    found, warnings = [], {}
    for server in wanted:
        if commands := tuple((paths[program], *words) for program, *words in server.commands if program in paths):
            found.append(replace(server, commands=commands))
        elif server.name in map(str.lower, tables) or server.name in tables:
            problem = f"{server.commands[0][0]} is not on your PATH, outside the workspace. Give its path"
            warnings[f"lsp {server.name}"] = f"[lsp.{server.name}] is not used: {problem}."
    return found, warnings


class LanguageServerPool:
    def __init__(self) -> None:
        self._servers: dict[tuple[str, str], tuple[object, LanguageServer]] = {}  # by session and name

    async def server(self, call: plugin.CallContext, definition: LanguageServerDefinition) -> LanguageServer:
        """Return the session's server. It is replaced when its settings change, or what its sandbox may show."""
        key = (call.session_id, definition.name)
        terms = (definition, call.state.cwd, call.guard.mode == "full", call.guard.rules.deny, call.scope.folders)
        old_terms, old = self._servers.get(key, (None, None))
        if old and old_terms == terms:
            old.used_at = time.monotonic()
            return old
        server = LanguageServer(definition, Path(call.state.cwd))
        self._servers[key] = (terms, server)
        if old:
            await old.retire()
        if len(self._servers) > MAX_SERVERS:
            await self._drop([min(self._servers, key=lambda key: self._servers[key][1].used_at)])
        return server

    async def stop_when_idle(self) -> None:
        while self._servers:
            await asyncio.sleep(IDLE_SECONDS / 10)
            oldest = time.monotonic() - IDLE_SECONDS
            await self._drop([key for key, (_, server) in self._servers.items() if server.used_at < oldest])

    async def stop(self, session_id: str | None = None) -> None:
        """Stop one session's servers, or all of them."""
        await self._drop([key for key in self._servers if session_id in (None, key[0])])

    async def _drop(self, keys: list[tuple[str, str]]) -> None:
        servers = [self._servers.pop(key)[1] for key in keys]
        await asyncio.gather(*(server.retire() for server in servers))
