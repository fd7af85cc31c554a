"""The servers that are running.

Each has one task, which starts it, holds it until it is idle or lost, and ends it. A server is in the pool only
until it begins to end, so whoever needs it after that gets a new one.
"""

import asyncio
import contextlib
import importlib
import logging
import time
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

from moorage.core.text import duration
from moorage.features.mcp.definitions import Launch
from moorage.features.mcp.sandboxing import Placer
from moorage.features.mcp.store import Bookmarks
from moorage.features.mcp.values import Listing
from moorage.runtime.services import Services
from moorage.workspace.errors import ToolError

if TYPE_CHECKING:
    from moorage.features.mcp.connection import Link
    from moorage.features.mcp.signin import TokenStore
    from moorage.features.mcp.stdio import Child

MAX_RUNNING_SERVERS = 256
FAREWELL_SECONDS = 3
TRIES_BEFORE_A_REST = 2  # of a server that hangs as it starts, which would hold up each turn that has it loaded
REST_SECONDS = 300

log = logging.getLogger(__name__)


class Server:
    link: "Link"  # these two are set once it has started
    listing: Listing

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.users: set[str] = set()  # sessions
        self.requests = 0
        self.used_at = time.monotonic()
        self.started = asyncio.Event()
        self.ending = asyncio.Event()
        self.drained = asyncio.Event()  # it is ending, and its last request is over
        self.problem: ToolError | None = None
        self.limit: asyncio.Timeout | None = None  # on its start

    @property
    def child(self) -> "Child | None":
        """The process of a stdio server."""
        return self.link.child if hasattr(self, "link") else None

    async def fresh_listing(self) -> Listing:
        if self.link.is_stale:
            with contextlib.suppress(ToolError, TimeoutError):
                self.listing = await asyncio.wait_for(
                    self.link.listing(), self.launch.definition.startup_timeout_seconds
                )
        return self.listing


class Pool:
    def __init__(self, services: Services, is_in_a_turn: Callable[[str], bool], placer: Placer) -> None:
        self._placer = placer
        self.servers: dict[str, Server] = {}
        self._services, self._is_in_a_turn = services, is_in_a_turn
        self.bookmarks = Bookmarks(services.root.run / "mcp-calls")
        self._lives: set[asyncio.Task[None]] = set()
        self._hangs: dict[str, list[float]] = {}  # when each recent start timed out
        self._tokens: TokenStore | None = None

    async def tokens(self) -> "TokenStore":
        """Imports the SDK, off the loop."""
        await asyncio.to_thread(importlib.import_module, "moorage.features.mcp.connection")
        from moorage.features.mcp.signin import TokenStore

        self._tokens = self._tokens or TokenStore(self._services)
        return self._tokens

    @contextlib.asynccontextmanager
    async def use(self, launch: Launch, session_id: str | None) -> AsyncIterator[Server]:
        """Starts the server if need be. One that no session uses ends with its last request."""
        launch = await self._placer.place(launch, session_id) if session_id else launch
        if (key := launch.key) not in self.servers and session_id and self._is_resting(key):
            raise ToolError(f"it hangs as it starts, so it is left alone for {duration(REST_SECONDS)}")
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
        """The call's result is in the log."""
        self.bookmarks.remove(key)
        for server in self.servers.values():
            if server.child:
                server.child.release(key)

    async def close(self) -> None:
        """A server that an open turn uses is left running for the next host."""
        for server in list(self.servers.values()):
            if server.child and self._is_needed(server):
                server.child.relay.detach()
            self._end(server)
        await asyncio.gather(*self._lives)

    def _start(self, key: str, launch: Launch) -> Server:
        if len(self.servers) >= MAX_RUNNING_SERVERS:
            if not (idle := [server for server in self.servers.values() if not self._is_needed(server)]):
                raise ToolError(f"{MAX_RUNNING_SERVERS} MCP servers are in use already")
            self._end(min(idle, key=lambda server: server.used_at))
        server = self.servers[key] = Server(launch)
        self._lives.add(life := asyncio.create_task(self._live(server)))
        life.add_done_callback(self._lives.remove)
        return server

    def _end(self, server: Server) -> None:
        if server.limit and not server.limit.expired() and not server.requests:
            server.limit.reschedule(0)
        self.servers = {key: other for key, other in self.servers.items() if other is not server}
        server.ending.set()

    def _is_resting(self, key: str) -> bool:
        since = time.monotonic() - REST_SECONDS
        self._hangs = {other: moments for other, moments in self._hangs.items() if moments[-1] > since}
        return len(self._hangs.get(key, ())) >= TRIES_BEFORE_A_REST

    def _is_needed(self, server: Server) -> bool:
        """A server may hold state, such as an open page, so it lasts through the turns of those who use it."""
        return bool(server.requests) or any(map(self._is_in_a_turn, server.users))

    async def _live(self, server: Server) -> None:
        patience = server.launch.definition.startup_timeout_seconds
        problem = ToolError("it was stopped as it started")
        try:
            tokens = await self.tokens()
            from moorage.features.mcp.connection import Link

            link = server.link = Link(
                await self._placer.enter(server.launch), self.bookmarks, lambda: self._end(server)
            )
            async with asyncio.timeout(0 if server.ending.is_set() else patience) as limit:
                server.limit = limit
                async with link.opened(tokens, self._services.relays):
                    try:
                        server.listing = await link.listing()
                    except ToolError as error:
                        problem = error  # the SDK's task groups would wrap it
                    else:
                        server.limit = None
                        limit.reschedule(None)
                        server.started.set()
                        await self._until_idle(server)
                    server.limit = None
                    limit.reschedule(asyncio.get_running_loop().time() + FAREWELL_SECONDS)
        except TimeoutError:
            if not server.ending.is_set():
                self._hangs.setdefault(server.launch.key, []).append(time.monotonic())
            problem = ToolError(f"it did not start in {duration(patience)}{server.link.complaint()}")
        except ToolError as error:
            problem = error
        except Exception as error:
            log.exception("the MCP server %s failed", server.launch.name)
            problem = ToolError(f"the connection to it failed ({type(error).__name__})")
        finally:
            server.limit, server.problem = None, None if server.started.is_set() else problem
            self._end(server)
            server.started.set()

    async def _until_idle(self, server: Server) -> None:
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
