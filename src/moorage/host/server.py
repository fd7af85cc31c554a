"""The host's socket server and lifecycle. A host is ready, then draining, and then exits; it is never ready again.

A draining host takes no new work and begins no new action. What is open stays open in the log, and the
next host goes on with it.
"""

import asyncio
import contextlib
import logging
import os
import socket
import time
from pathlib import Path
from typing import Any

import msgspec

from moorage import protocol as op
from moorage.config.schema import Config
from moorage.core.codec import LOG_DECODER
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.host import heap, maintenance
from moorage.host.connection import Connection
from moorage.host.core import HostCore
from moorage.host.dispatch import Dispatcher
from moorage.host.views import Views
from moorage.protocol import frames
from moorage.protocol.schema import json_schema
from moorage.root import Root
from moorage.runtime.handlers import handlers_of, handles
from moorage.store.database import Database, StoreError
from moorage.store.disk import replace_file
from moorage.store.reserve import Reserve
from moorage.version import VERSION

DRAIN_SECONDS = 10  # for a model's reply that is under way
HANDOVER_SECONDS = 3  # for the client that asked for a restart to start its own host, before the keeper does
HOLD_SECONDS = 5
WATCH_SECONDS = 5.0
SPACE_POLL_SECONDS = 1.0
FLUSH_SECONDS = 1.0
BACKLOG = 1024

log = logging.getLogger(__name__)


class Host:
    def __init__(self, lock_fd: int, core: HostCore, reserve: Reserve, root_id: str, *, stay: bool) -> None:
        self.root = core.services.root
        self.core = core
        self._lock_fd = lock_fd
        self._reserve = reserve
        self._root_id = root_id
        self._stay = stay
        self.views = Views(core)
        self.dispatcher = Dispatcher(core, [*handlers_of(self), *handlers_of(self.views)])
        self._activity = core.services.activity
        self._started_at = time.time()
        self._server: asyncio.Server | None = None
        self._connections: dict[Connection, asyncio.Task[Any] | None] = {}
        self._last_client_left_at = time.monotonic()
        self._client_left = asyncio.Event()
        self._reason: str | None = None
        self._stop: asyncio.Future[op.HostStop] = asyncio.get_running_loop().create_future()

    @classmethod
    async def start(cls, root: Root, lock_fd: int, *, stay: bool, hold: bool) -> "Host":
        reserve = Reserve(root.database.with_name("reserve"))
        try:
            database = Database(root.database, root.backups)
        except StoreError:
            reserve.release()
            database = Database(root.database, root.backups)
        core = HostCore(root, database, root.host_command())
        host = cls(lock_fd, core, reserve, await core.services.index.meta("root_id"), stay=stay)
        database.on_failure = host._store_failed
        if not reserve.hold():
            host._store_failed(StoreError(root.database, OSError(0, "the disk is full")))
        if hold:
            host._activity.spawn(host._start_after_a_client(), busy=True)
        else:
            await core.start()
        await host._listen()
        log.info("host %s (version %s, pid %s) is %s", core.epoch, VERSION, os.getpid(), host.dispatcher.state)
        return host

    async def run(self) -> bool:
        """Serves until the host is stopped. Returns whether another host should follow."""
        watching = self._activity.spawn(self._watch())
        how = await self._stop
        watching.cancel()
        services = self.core.services
        with self._activity.busy():
            if how.end_work:
                await self._stop_all_work()
            await self.core.wait_for_loops(DRAIN_SECONDS)
            if self._server:
                self._server.close()
            if self._owns_root():
                self.root.registration.unlink(missing_ok=True)
                self.root.socket("host").unlink(missing_ok=True)
            await self._close_connections()
            await self._activity.cancel_all()
            with contextlib.suppress(StoreError):
                await services.index.set_meta("running", 0)
            services.keeper.set_busy(busy=bool(await services.index.open_work()))
            services.keeper.leave(HANDOVER_SECONDS if how.restart else None)
            if how.end_work:
                services.keeper.quit()
            await self.core.close()
        log.info("host %s has stopped", self.core.epoch)
        return how.restart

    def stop(self, reason: str, how: op.HostStop | None = None) -> None:
        self._drain(reason, MoorageError("host_draining", f"The host is stopping, because {reason}. Try again."))
        if not self._stop.done():
            self._stop.set_result(how or op.HostStop())

    async def _stop_all_work(self) -> None:
        for info in await self.core.services.index.with_open_work():
            with contextlib.suppress(MoorageError):
                await self.dispatcher.perform(op.TurnStop(session_id=info.id, withdraw_queued=True))

    @handles(op.HostStop)
    async def _request_stop(self, request: op.HostStop) -> op.HostInfo:
        self.stop("a client asked it to", request)
        return await self._status(op.HostStatus())

    @handles(op.HostCheck)
    async def _check(self, request: op.HostCheck) -> op.Findings:
        return await maintenance.check(self.core, request, self.dispatcher.refusal)

    @handles(op.SchemaQuery)
    async def _schema(self, _: op.SchemaQuery) -> dict[str, Any]:
        return await asyncio.to_thread(json_schema, self.dispatcher.operations, LOG_DECODER.union)

    @handles(op.HostStatus)
    async def _status(self, _: op.HostStatus) -> op.HostInfo:
        return op.HostInfo(
            pid=os.getpid(),
            host_epoch=self.core.epoch,
            state=self.dispatcher.state,
            root_id=self._root_id,
            root=str(self.root.path),
            version=VERSION,
            started_at=self._started_at,
            keeper_pid=self.core.services.keeper.pid,
            connections=len(self._connections),
            running_sessions=len(self.core.sessions.running),
            is_stopping=self._stop.done(),
            reason=self._reason,
        )

    def _drain(self, reason: str, refusal: MoorageError) -> bool:
        """Begins to drain. Returns False if the host was draining already."""
        if self._reason is not None:
            return False
        log.info("host %s is draining, because %s", self.core.epoch, reason)
        self._reason, self.dispatcher.refusal = reason, refusal
        self.core.drain()
        if self._server and self._owns_root():
            with contextlib.suppress(OSError):
                self._register()
        return True

    def _store_failed(self, error: StoreError) -> None:
        self._reserve.release()
        if self._drain(error.message.rstrip("."), error):
            self._activity.spawn(self._restart_once_writable(), busy=True)

    async def _restart_once_writable(self) -> None:
        await self.core.wait_for_loops(None)  # the affected turns have then been recorded as failed
        while True:
            await asyncio.sleep(SPACE_POLL_SECONDS)
            with contextlib.suppress(StoreError):
                if await asyncio.to_thread(self._reserve.hold):
                    await self.core.services.index.set_meta("probe", new_id())
                    return self.stop("the disk can be written again", op.HostStop(restart=True))

    async def _start_after_a_client(self) -> None:
        await self.core.services.keeper.epoch()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._client_left.wait(), HOLD_SECONDS)
        await self.core.start()

    async def _listen(self) -> None:
        path = self.root.socket("host")
        path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(path))
        path.chmod(0o600)
        if self._server:
            self._server.close()
        self._server = await asyncio.start_unix_server(self._accept, sock=listener, backlog=BACKLOG)
        try:
            self._register()
        except OSError as error:
            self._store_failed(StoreError(self.root.registration, error))

    def _register(self) -> None:
        registration = frames.Registration(
            root_id=self._root_id,
            host_epoch=self.core.epoch,
            endpoint=str(self.root.socket("host")),
            protocol_min=frames.PROTOCOL_MIN,
            protocol_max=frames.PROTOCOL_MAX,
            compatibility_epoch=frames.COMPATIBILITY_EPOCH,
            state=self.dispatcher.state,
            pid=os.getpid(),
        )
        replace_file(self.root.registration, msgspec.json.encode(registration), durable=False)

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = Connection(self.core, self.dispatcher, self.views, writer)
        self._connections[connection] = asyncio.current_task()
        try:
            await connection.serve(reader)
        finally:
            del self._connections[connection]
            self._client_left.set()
            self._last_client_left_at = time.monotonic()

    async def _close_connections(self) -> None:
        serving = [task for task in self._connections.values() if task]
        for connection in self._connections:
            connection.close()
        if serving:
            await asyncio.wait(serving, timeout=FLUSH_SECONDS)

    def _owns_root(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._lock_fd), self.root.host_lock.stat())
        except OSError:
            return False

    async def _watch(self) -> None:
        """Stops the host when it is idle or its root is gone, and recreates a deleted socket or registration."""
        limit = Config().host.idle_exit_seconds
        while True:
            with contextlib.suppress(MoorageError):
                limit = (await self.core.services.config()).host.idle_exit_seconds
            await asyncio.sleep(min(WATCH_SECONDS, limit / 2))
            heap.release_free_pages()
            alone = 0 if self._connections else time.monotonic() - self._last_client_left_at
            if not self._owns_root():
                self.stop("its root is gone")
            elif min(alone, self._activity.quiet_seconds) >= limit and not self._stay:
                self.core.services.keeper.doze()
                self.stop("it is idle")
            elif not all(map(Path.exists, (self.root.socket("host"), self.root.registration))):
                await self._listen()
