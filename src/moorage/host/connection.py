"""One client's connection: the handshake, then requests that are served side by side.

Whatever a client sends or fails to read, it costs the host a bounded amount of memory.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Coroutine
from typing import TYPE_CHECKING, Any

import msgspec

from moorage import protocol as op
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.text import parse_json
from moorage.core.values import Failure
from moorage.host import access
from moorage.host.dispatch import parse_operation
from moorage.host.subscription import Subscription
from moorage.host.views import ViewSubscription
from moorage.protocol import frames
from moorage.version import VERSION, is_outdated

if TYPE_CHECKING:
    from moorage.host.server import Host

MAX_OPEN_REQUESTS = 4096
MAX_SUBSCRIPTIONS = 4096
PARALLEL_READS = 4
HANDSHAKE_SECONDS = 30
LAST_ANSWERS_SECONDS = 2  # for a client that closes its side and then reads, as a shell pipe does
READ_BYTES = 1 << 18
FLUSH_DELAY_SECONDS = 0.001
MAX_BUFFER_BYTES = 64 << 10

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


class Connection:
    def __init__(self, host: "Host", reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.id = new_id(12)
        self.hello = frames.Hello(protocol_min=0, protocol_max=0)
        self.subscriptions: dict[str, Subscription] = {}
        self._host = host
        self._features = host.core.services.features
        self._reader = reader
        self._writer = writer
        self._is_compatible: bool | None = None  # None until the handshake
        self._tasks: set[asyncio.Task[None]] = set()
        self._reads = asyncio.Semaphore(PARALLEL_READS)
        self._buffer = bytearray()
        self._flush_timer: asyncio.TimerHandle | None = None

    @property
    def unsent_bytes(self) -> int:
        return self._writer.transport.get_write_buffer_size()

    async def serve(self) -> None:
        splitter = frames.LineSplitter(frames.MAX_FRAME_BYTES)
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS) as handshake:
                while data := await self._reader.read(READ_BYTES):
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

    def send(self, frame: object) -> None:
        self._buffer += frames.encode_frame(frame)
        self._flush()

    def send_soon(self, frame: object) -> None:
        """Sends the frame together with those that follow closely. Waking the client for each would slow the turn."""
        self._buffer += frames.encode_frame(frame)
        if len(self._buffer) > MAX_BUFFER_BYTES:
            self._flush()
        elif self._flush_timer is None:
            self._flush_timer = asyncio.get_running_loop().call_later(FLUSH_DELAY_SECONDS, self._flush)

    @contextlib.asynccontextmanager
    async def backpressure(self) -> AsyncIterator[None]:
        """Waits until the client has read what it was sent, before more is fetched for it."""
        async with self._reads:
            try:
                await self._writer.drain()
            except OSError:
                raise MoorageError("connection_closed", "The client is gone.") from None
            yield

    def close(self) -> None:
        for subscription in list(self.subscriptions.values()):
            subscription.close()
        for task in self._tasks:
            task.cancel()
        self._flush()
        self._writer.close()
        for feature in self._features:
            feature.peer_left(self)

    def _flush(self) -> None:
        if self._flush_timer:
            self._flush_timer.cancel()
        data, self._buffer, self._flush_timer = self._buffer, bytearray(), None
        if data and not self._writer.is_closing():
            self._writer.write(data)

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
                self._spawn(self._answer(msgspec.convert(frame, frames.Request)))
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
                host_epoch=self._host.epoch,
                connection_id=self.id,
                selected_protocol=selected,
                compatibility_epoch=frames.COMPATIBILITY_EPOCH,
                state=self._host.state,
                version=VERSION,
                outdated=is_outdated(),
                caller=hello.caller,
            )
        else:
            reply = frames.Incompatible(
                host_epoch=self._host.epoch,
                protocol_min=frames.PROTOCOL_MIN,
                protocol_max=frames.PROTOCOL_MAX,
                compatibility_epoch=frames.COMPATIBILITY_EPOCH,
                replacement="handover" if hello.protocol_min > frames.PROTOCOL_MAX else "upgrade_client",
            )
        self.send(reply)
        if hello.caller:
            self._spawn(self._close_once_revoked(hello.caller))

    async def _close_once_revoked(self, caller: frames.Caller) -> None:
        await access.until_revoked(self._host.core, caller)
        self.close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._host.core.services.activity.spawn(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _answer(self, request: frames.Request) -> None:
        envelope: dict[str, Any] = {"request_id": request.request_id, "operation": request.operation}
        try:
            given = parse_operation(request.operation, request.input, self._host.dispatcher.operations)
            operation = await access.admit(self._host.core, self.hello, given)
            async with self.backpressure() if isinstance(operation, _LARGE_RESULTS) else contextlib.nullcontext():
                result = msgspec.Raw(msgspec.json.encode(await self._perform(operation)))
                self.send(frames.Response(**envelope, ok=True, result=result))
            return
        except MoorageError as error:
            failure = Failure(code=error.code, message=error.message)
        except Exception as error:
            log.exception("%s failed", request.operation)
            message = f"A fault in Moorage ({type(error).__name__}). See {self._host.root.logs}."
            failure = Failure(code="internal", message=message)
        self.send(frames.Response(**envelope, ok=False, error=failure))

    async def _perform(self, operation: op.Operation[Any]) -> object:
        if not self._is_compatible and not isinstance(operation, _ALWAYS_SERVED):
            raise MoorageError("incompatible", "This connection serves only host.status and host.stop.")
        if isinstance(operation, op.SubscriptionOpen | op.ViewSubscribe):
            return await self._subscribe(operation)
        if isinstance(operation, op.SubscriptionClose):
            if subscription := self.subscriptions.get(operation.subscription_id):
                subscription.close()
            return op.Done()
        if isinstance(operation, op.SlashList):
            return await self._host.views.list_commands(operation, self._perform_for_command)
        if isinstance(operation, op.SlashRun):
            return await self._host.views.run_command(operation, self._perform_for_command)
        return await self._host.dispatcher.perform(operation, self)

    async def _perform_for_command(self, operation: op.Operation[Any]) -> Any:
        """Checks what a slash command performs as if the client had sent it."""
        given = parse_operation(operation.operation, msgspec.to_builtins(operation), self._host.dispatcher.operations)
        return await self._perform(await access.admit(self._host.core, self.hello, given))

    async def _subscribe(self, request: op.SubscriptionOpen | op.ViewSubscribe) -> op.SubscriptionOpened:
        session = await self._host.core.sessions.open(request.session_id)
        snapshot = await session.snapshot()
        if len(self.subscriptions) >= MAX_SUBSCRIPTIONS:
            raise MoorageError("too_many_requests", f"A connection may have {MAX_SUBSCRIPTIONS} subscriptions.")
        if isinstance(request, op.ViewSubscribe):
            subscription: Subscription = ViewSubscription(self, session, self._host.epoch, self._host.views, request)
        else:
            after = snapshot.session.last_seq if request.after is None else request.after
            subscription = Subscription(self, session, self._host.epoch, after)
        self.subscriptions[subscription.id] = subscription
        self._spawn(subscription.catch_up())  # it first runs after the response has been written
        return op.SubscriptionOpened(
            subscription_id=subscription.id, host_epoch=self._host.epoch, next_sequence=1, snapshot=snapshot
        )
