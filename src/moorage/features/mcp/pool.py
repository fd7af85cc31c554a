"""Starts MCP servers, shares them between sessions, and stops them.

Each server has one task, which starts it, holds it until it is idle or lost, and stops it. A server leaves the pool
when it begins to stop, so a later request starts a new one.
"""

import asyncio
import contextlib
import importlib
import logging
import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from moorage.core.text import duration
from moorage.features.mcp import sandboxing
from moorage.features.mcp.definitions import ServerLaunch, ServerListing
from moorage.features.mcp.store import Bookmarks, KnownPrompts
from moorage.runtime.services import Services
from moorage.runtime.sessions import LoadedSessions
from moorage.workspace.errors import ToolError

if TYPE_CHECKING:
    from moorage.features.mcp.connection import ServerConnection
    from moorage.features.mcp.signin import TokenStore
    from moorage.features.mcp.stdio import StdioServer

MAX_RUNNING_SERVERS = 256
SHUTDOWN_SECONDS = 3
MAX_START_TIMEOUTS = 2  # before a cooldown, since a server that hangs delays every turn that has it loaded
COOLDOWN_SECONDS = 300

log = logging.getLogger(__name__)


class RunningServer:
    connection: "ServerConnection"  # these two are set once it has started
    listing: ServerListing

    def __init__(self, launch: ServerLaunch) -> None:
        self.launch = launch
        self.users: set[str] = set()  # the ids of the sessions that use it
        self.requests = 0
        self.used_at = time.monotonic()
        self.started = asyncio.Event()
        self.ending = asyncio.Event()
        self.drained = asyncio.Event()  # it is ending, and its last request is over
        self.problem: ToolError | None = None
        self.limit: asyncio.Timeout | None = None  # the timeout of its start or its shutdown

    @property
    def stdio(self) -> "StdioServer | None":
        """The server's process, unless it is an HTTP server."""
        return self.connection.stdio if hasattr(self, "connection") else None

    async def fresh_listing(self) -> ServerListing:
        if self.connection.is_stale:
            with contextlib.suppress(ToolError, TimeoutError):
                self.listing = await asyncio.wait_for(
                    self.connection.listing(), self.launch.definition.startup_timeout_seconds
                )
        return self.listing


class ServerPool:
    def __init__(self, services: Services, sessions: LoadedSessions) -> None:
        self.servers: dict[str, RunningServer] = {}
        self._services, self._sessions = services, sessions
        self.bookmarks = Bookmarks(services.root.run / "mcp-calls")
        self.prompts = KnownPrompts(services.root)
        self._tasks: set[asyncio.Task[None]] = set()
        self._start_timeouts: dict[str, list[float]] = {}  # when each recent start timed out
        self._tokens: TokenStore | None = None

    async def tokens(self) -> "TokenStore":
        """Return the token store. The SDK takes a second to import, so that is done in a thread."""
        await asyncio.to_thread(importlib.import_module, "moorage.features.mcp.connection")
        from moorage.features.mcp.signin import TokenStore

        self._tokens = self._tokens or TokenStore(self._services)
        return self._tokens

    @contextlib.asynccontextmanager
    async def use(self, launch: ServerLaunch, session_id: str | None) -> AsyncIterator[RunningServer]:
        """Hold a server for one request, starting it if necessary. One that no session uses stops afterwards."""
        launch = await sandboxing.place(self._sessions, launch, session_id) if session_id else launch
        if (key := launch.key) not in self.servers and session_id and self._is_cooling_down(key):
            raise ToolError(f"it hangs as it starts, so it is left alone for {duration(COOLDOWN_SECONDS)}")
        server = self.servers.get(key) or self._start(key, launch)
        server.users.update([session_id] if session_id else [])
        server.requests += 1
        try:
            await server.started.wait()
            if server.problem:
                raise server.problem.with_traceback(None)
            yield server
        finally:
            server.requests -= 1
            server.used_at = time.monotonic()
            if not server.requests and (server.ending.is_set() or not server.users):
                self._end(server)
                server.drained.set()

    def touch(self, session_id: str) -> None:
        for server in self.servers.values():
            if session_id in server.users:
                server.used_at = time.monotonic()

    def release(self, session_id: str) -> None:
        for server in list(self.servers.values()):
            server.users.discard(session_id)
            if not (server.users or server.requests):
                self._end(server)

    def release_call(self, key: str) -> None:
        """Drop what was kept to recover a call, once its result is in the log."""
        self.bookmarks.remove(key)
        for server in self.servers.values():
            if server.stdio:
                server.stdio.release(key)

    async def close(self) -> None:
        """A server that an open turn uses is left running for the next host."""
        for server in list(self.servers.values()):
            if server.stdio and self._is_needed(server):
                server.stdio.relay.detach()
            self._end(server)
        await asyncio.gather(*self._tasks)

    def _start(self, key: str, launch: ServerLaunch) -> RunningServer:
        if len(self.servers) >= MAX_RUNNING_SERVERS:
            if not (idle := [server for server in self.servers.values() if not self._is_needed(server)]):
                raise ToolError(f"{MAX_RUNNING_SERVERS} MCP servers are in use already")
            self._end(min(idle, key=lambda server: server.used_at))
        server = self.servers[key] = RunningServer(launch)
        self._tasks.add(task := asyncio.create_task(self._run(server)))
        task.add_done_callback(self._tasks.remove)
        return server

    def _end(self, server: RunningServer) -> None:
        if server.limit and not server.limit.expired() and not server.requests:
            server.limit.reschedule(0)
        self.servers = {key: other for key, other in self.servers.items() if other is not server}
        server.ending.set()

    def _is_cooling_down(self, key: str) -> bool:
        since = time.monotonic() - COOLDOWN_SECONDS
        self._start_timeouts = {other: times for other, times in self._start_timeouts.items() if times[-1] > since}
        return len(self._start_timeouts.get(key, ())) >= MAX_START_TIMEOUTS

    def _is_needed(self, server: RunningServer) -> bool:
        """A server may hold state, such as an open page, so it runs while one of its sessions is in a turn."""
        users = map(self._sessions.loaded, server.users)
        return bool(server.requests) or any(session and session.state.turn for session in users)

    async def _run(self, server: RunningServer) -> None:
        start_seconds = server.launch.definition.startup_timeout_seconds
        problem = ToolError("it was stopped as it started")
        try:
            tokens = await self.tokens()
            from moorage.features.mcp.connection import ServerConnection

            launch = await sandboxing.enter(self._sessions, server.launch)
            connection = server.connection = ServerConnection(launch, self.bookmarks, lambda: self._end(server))
            async with asyncio.timeout(0 if server.ending.is_set() else start_seconds) as limit:
                server.limit = limit
                async with connection.opened(tokens, self._services.relays):
                    try:
                        server.listing = await connection.listing()
                        await asyncio.to_thread(self.prompts.remember, server.launch, server.listing.prompts)
                    except ToolError as error:
                        problem = error  # the SDK's task groups would wrap it
                    else:
                        server.limit = None
                        limit.reschedule(None)
                        server.started.set()
                        await self._until_idle(server)
                    server.limit = None
                    limit.reschedule(asyncio.get_running_loop().time() + SHUTDOWN_SECONDS)
        except TimeoutError:
            if not server.ending.is_set():
                self._start_timeouts.setdefault(server.launch.key, []).append(time.monotonic())
            problem = ToolError(f"it did not start in {duration(start_seconds)}{server.connection.stderr_note()}")
        except ToolError as error:
            problem = error
        except Exception as error:
            log.exception("the MCP server %s failed", server.launch.name)
            problem = ToolError(f"the connection to it failed ({type(error).__name__})")
        finally:
            server.limit, server.problem = None, None if server.started.is_set() else problem
            self._end(server)
            server.started.set()

    async def _until_idle(self, server: RunningServer) -> None:
        idle = server.launch.definition.idle_seconds
        while not server.ending.is_set():
            server.used_at = time.monotonic() if self._is_needed(server) else server.used_at
            if (left := server.used_at + idle - time.monotonic()) <= 0:
                return self._end(server)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(server.ending.wait(), left)
        if server.requests:  # each is about to get its answer, or to learn why there is none
            await server.drained.wait()
        return None
