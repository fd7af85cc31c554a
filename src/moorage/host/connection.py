"""One client's connection: the handshake, then requests that are served side by side.

Whatever a client sends or fails to read, it costs the host a bounded amount of memory.
"""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from functools import partial
from typing import Any

import msgspec

from moorage import protocol as op
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.text import parse_json
from moorage.core.values import Failure
from moorage.host import access
from moorage.host.core import HostCore
from moorage.host.dispatch import Dispatcher, parse_operation
from moorage.host.live_queries import QuerySubscription
from moorage.host.subscription import Outbox, SessionSubscription
from moorage.host.views import Views, ViewSubscription
from moorage.protocol import frames
from moorage.runtime.handlers import handlers_of, handles
from moorage.version import VERSION, is_outdated

MAX_OPEN_REQUESTS = 4096
MAX_SUBSCRIPTIONS = 4096
MAX_LIVE_QUERIES = 32
HANDSHAKE_SECONDS = 30
LAST_ANSWERS_SECONDS = 2  # for a client that closes its side and then reads, as a shell pipe does
READ_BYTES = 1 << 18

_ALWAYS_SERVED = (op.HostStatus, op.HostStop)
_LARGE_RESULTS = (
    op.BlobQuery,
    op.InteractionList,
    op.RequestQuery,
    op.SessionList,
    op.SessionQuery,
    op.SubscriptionOpen,
    op.TranscriptQuery,
    op.UsageQuery,
    op.ViewQuery,
    op.ViewSubscribe,
)

log = logging.getLogger(__name__)


class Connection(Outbox):
    def __init__(self, core: HostCore, dispatcher: Dispatcher, views: Views, writer: asyncio.StreamWriter) -> None:
        super().__init__(core.epoch, writer)
        self.id = new_id(12)
        self.hello = frames.Hello(protocol_min=0, protocol_max=0)
        self._core = core
        self._dispatcher = dispatcher
        self._views = views
        self._features = core.services.features
        self._own_handlers = {handler.operation: handler for handler in handlers_of(self)}
        self._is_compatible: bool | None = None  # None until the handshake
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(self, reader: asyncio.StreamReader) -> None:
        splitter = frames.LineSplitter(frames.MAX_FRAME_BYTES)
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS) as handshake:
                while data := await reader.read(READ_BYTES):
                    for line in splitter.feed(data):
                        self._receive(line)
                    if self._is_compatible is not None:
                        handshake.reschedule(None)
                    await self._writer.drain()
                    await asyncio.sleep(0)  # a client that never pauses must not starve the event loop
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=LAST_ANSWERS_SECONDS)
        except OSError:
            pass
        finally:
            self.close()

    def close(self) -> None:
        for subscription in list(self.subscriptions.values()):
            subscription.close()
        for task in self._tasks:
            task.cancel()
        self._flush()
        self._writer.close()
        for feature in self._features:
            feature.peer_left(self)

    def _receive(self, line: bytes | None) -> None:
        frame: Any = None
        try:
            if line is None:
                raise MoorageError("frame_too_large", f"A frame may have at most {frames.MAX_FRAME_BYTES >> 20} MiB.")
            frame = parse_json(line)
            if self._is_compatible is None:
                self._handshake(frame)
            elif isinstance(frame, dict) and "kind" in frame and any(f.receive(self, frame) for f in self._features):
                pass
            elif len(self._tasks) >= MAX_OPEN_REQUESTS:
                raise MoorageError("too_many_requests", f"A connection may have {MAX_OPEN_REQUESTS} requests open.")
            else:
                self._spawn(self._answer(msgspec.convert(frame, frames.RequestFrame)))
        except (ValueError, msgspec.ValidationError) as error:
            self._refuse(frame, MoorageError("invalid_frame", f"This frame cannot be read: {str(error)[:300]}."))
        except MoorageError as error:
            self._refuse(frame, error)

    def _refuse(self, frame: Any, error: MoorageError) -> None:
        given = frame.get("requestId") if isinstance(frame, dict) else None
        request_id = given if isinstance(given, str | int) else None
        failure = Failure(code=error.code, message=error.message)
        self.send(frames.Response(request_id=request_id, operation=None, ok=False, error=failure))

    def _handshake(self, frame: Any) -> None:
        if not isinstance(frame, dict) or frame.get("kind") != "hello":
            raise MoorageError("handshake_required", 'The first frame must have "kind": "hello".')
        hello = self.hello = msgspec.convert(frame, frames.Hello)
        selected = min(hello.protocol_max, frames.PROTOCOL_MAX)
        self._is_compatible = selected >= max(hello.protocol_min, frames.PROTOCOL_MIN)
        if self._is_compatible:
            reply: object = frames.Accepted(
                host_epoch=self.host_epoch,
                connection_id=self.id,
                selected_protocol=selected,
                compatibility_epoch=frames.COMPATIBILITY_EPOCH,
                state=self._dispatcher.state,
                version=VERSION,
                outdated=is_outdated(),
                caller=hello.caller,
            )
        else:
            reply = frames.Incompatible(
                host_epoch=self.host_epoch,
                protocol_min=frames.PROTOCOL_MIN,
                protocol_max=frames.PROTOCOL_MAX,
                compatibility_epoch=frames.COMPATIBILITY_EPOCH,
                replacement="handover" if hello.protocol_min > frames.PROTOCOL_MAX else "upgrade_client",
            )
        self.send(reply)
        if hello.caller:
            self._spawn(self._close_once_revoked(hello.caller))

    async def _close_once_revoked(self, caller: frames.Caller) -> None:
        await access.until_revoked(self._core, caller)
        self.close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._core.services.activity.spawn(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _answer(self, request: frames.RequestFrame) -> None:
        envelope: dict[str, Any] = {"request_id": request.request_id, "operation": request.operation}
        try:
            given = parse_operation(request.operation, request.input, self._dispatcher.operations)
            operation = await access.admit(self._core, self.hello, given)
            async with self.backpressure() if isinstance(operation, _LARGE_RESULTS) else contextlib.nullcontext():
                result = msgspec.Raw(msgspec.json.encode(await self._perform(operation)))
                self.send(frames.Response(**envelope, ok=True, result=result))
            return
        except MoorageError as error:
            failure = Failure(code=error.code, message=error.message)
        except Exception as error:
            log.exception("%s failed", request.operation)
            message = f"A fault in Moorage ({type(error).__name__}). See {self._core.services.root.logs}."
            failure = Failure(code="internal", message=message)
        self.send(frames.Response(**envelope, ok=False, error=failure))

    async def _perform(self, operation: op.Operation[Any]) -> object:
        if not self._is_compatible and not isinstance(operation, _ALWAYS_SERVED):
            raise MoorageError("incompatible", "This connection serves only host.status and host.stop.")
        if handler := self._own_handlers.get(type(operation)):
            return await handler.run(operation)
        return await self._dispatcher.perform(operation, self)

    @handles(op.SlashList)
    async def _list_commands(self, request: op.SlashList) -> op.SlashCommands:
        return await self._views.list_commands(request, self._perform_for_command)

    @handles(op.SlashRun)
    async def _run_command(self, request: op.SlashRun) -> op.SlashResult:
        return await self._views.run_command(request, self._perform_for_command)

    async def _perform_for_command(self, operation: op.Operation[Any]) -> Any:
        """Checks what a slash command performs as if the client had sent it."""
        given = parse_operation(operation.operation, msgspec.to_builtins(operation), self._dispatcher.operations)
        return await self._perform(await access.admit(self._core, self.hello, given))

    @handles(op.SubscriptionOpen)
    async def _subscribe_to_events(self, request: op.SubscriptionOpen) -> op.SubscriptionOpened:
        session = await self._core.sessions.open(request.session_id)
        snapshot = await session.snapshot()
        after = snapshot.session.last_seq if request.after is None else request.after
        return self._open(SessionSubscription(self, session, after), snapshot)

    @handles(op.ViewSubscribe)
    async def _subscribe_to_view(self, request: op.ViewSubscribe) -> op.SubscriptionOpened:
        session = await self._core.sessions.open(request.session_id)
        snapshot = await session.snapshot()
        return self._open(ViewSubscription(self, session, self._views, request), snapshot)

    @handles(op.SubscriptionClose)
    async def _unsubscribe(self, request: op.SubscriptionClose) -> op.Done:
        if subscription := self.subscriptions.get(request.subscription_id):
            subscription.close()
        return op.Done()

    def _open(self, subscription: SessionSubscription, snapshot: op.Snapshot) -> op.SubscriptionOpened:
        self._require_room(MAX_SUBSCRIPTIONS, len(self.subscriptions))
        self.subscriptions[subscription.id] = subscription
        self._spawn(subscription.catch_up())  # it first runs after the response has been written
        return op.SubscriptionOpened(
            subscription_id=subscription.id, host_epoch=self.host_epoch, next_sequence=1, snapshot=snapshot
        )

    @handles(op.QuerySubscribe)
    async def _subscribe_to_query(self, request: op.QuerySubscribe) -> op.QuerySubscribed:
        given = parse_operation(request.query, request.input, self._dispatcher.operations)
        if not given.is_subscribable:
            names = ", ".join(name for name, kind in self._dispatcher.operations.items() if kind.is_subscribable)
            raise MoorageError("invalid_request", f"{request.query} cannot be subscribed to. These can: {names}.")
        query = await access.admit(self._core, self.hello, given)
        self._require_room(MAX_LIVE_QUERIES, sum(isinstance(s, QuerySubscription) for s in self.subscriptions.values()))
        subscription = QuerySubscription(self, self._core.database, partial(self._dispatcher.perform, query, self))
        self.subscriptions[subscription.id] = subscription
        self._spawn(subscription.serve())
        return op.QuerySubscribed(subscription_id=subscription.id, host_epoch=self.host_epoch, next_sequence=1)

    @staticmethod
    def _require_room(limit: int, used: int) -> None:
        if used >= limit:
            raise MoorageError("too_many_requests", f"A connection may have {limit} subscriptions of this kind.")
