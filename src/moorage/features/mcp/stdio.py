"""A transport for the SDK to a stdio server, which runs under a relay and so can outlive the host.

The SDK treats each connection as new. So when a host takes over a server from an earlier host, the handshake and the
list of tools are answered from the relay's note. A tool call's request id follows from its key, so any host
recognises its answer.
"""

import asyncio
import contextlib
import random
import re
import zlib
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio
import msgspec
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import PARSE_ERROR, jsonrpc_message_adapter

from moorage.core.text import mask, one_line, parse_json
from moorage.features.mcp.definitions import ServerLaunch
from moorage.keeper.relay import MAX_LINE_BYTES
from moorage.keeper.relay_link import NotStartedError, RelayLink, Relays
from moorage.workspace.errors import ToolError

MAX_MESSAGE_BYTES = MAX_LINE_BYTES
SHOWN_STDERR_CHARACTERS = 500
OFF_LOOP_BYTES = 256 << 10
GRACE_SECONDS = 1.0
CLAIM_SECONDS = 30
FIRST_CALL_ID = 1 << 30  # ids stay below 2³¹, which some servers need

TOO_LARGE = f"it sent a message of more than {MAX_MESSAGE_BYTES >> 20} MiB"
CALL_KEY = "moorage/call"  # in a request's `_meta`. It is taken out before the request is sent

_NUMERIC_ID = re.compile(r"[0-9]{1,20}")
_NOTED_METHODS = ("initialize", "server/discover", "tools/list")

Json = dict[str, Any]
Streams = tuple[ObjectReceiveStream[SessionMessage | Exception], ObjectSendStream[SessionMessage]]


class StdioServer:
    def __init__(self, relay: RelayLink, launch: ServerLaunch, on_end: Callable[[], None]) -> None:
        self.relay = relay
        self._launch, self._on_end = launch, on_end
        self._noted: Json = dict(relay.note or {})
        self._inherited: dict[str, Json] = dict(relay.note or {})  # answers that an earlier host noted, each used once
        self._is_inherited = relay.note is not None
        self._id_offset = random.randrange(1 << 20, 1 << 29) if self._is_inherited else 0
        self._pending: dict[int, tuple[int, str | None]] = {}  # by sent id: the SDK's id, and the key in the note
        self._answers: dict[int, tuple[int, Json]] = {}  # by sent id: a call's line number and answer
        self._delivered: set[int] = set()  # the answers that the SDK has received
        self._questions: dict[str, int] = {}  # the line number of each request for input that has no answer yet
        self._is_all_delivered = asyncio.Event()

    async def exit_reason(self) -> str:
        """Describe how the server ended."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.relay.is_over.wait(), GRACE_SECONDS)
        return (TOO_LARGE if self.relay.is_overlong else f"it {self.relay.how_it_ended()}") + self.stderr_note()

    def stderr_note(self) -> str:
        said = one_line(mask(self.relay.stderr, self._launch.secrets), len(self.relay.stderr) + 1)
        cut = "…" if len(said) > SHOWN_STDERR_CHARACTERS else ""
        return f", and said: {cut}{said[-SHOWN_STDERR_CHARACTERS:]}" if said else ""

    def release(self, key: str) -> None:
        """Drop a call's answer once its result is in the log, or cancel the call if it has none."""
        if key in self.relay.keys:
            if answer := self._answers.pop(_id_of(key), None):
                self.relay.drop([answer[0]])
            else:  # it was stopped, or has timed out
                cancelled = {"method": "notifications/cancelled", "params": {"requestId": _id_of(key)}}
                self.relay.send(msgspec.json.encode({"jsonrpc": "2.0", **cancelled}))
                self._pending.pop(_id_of(key), None)
            self._delivered.discard(_id_of(key))
            self.relay.forget(key)

    @contextlib.asynccontextmanager
    async def transport(self) -> AsyncIterator[Streams]:
        to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
        async with to_client, incoming, outgoing, from_client, anyio.create_task_group() as tasks:
            tasks.start_soon(self._read, to_client)
            tasks.start_soon(self._write, from_client, to_client)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()

    async def _read(self, to_client: ObjectSendStream[SessionMessage | Exception]) -> None:
        with contextlib.suppress(anyio.BrokenResourceError):
            while numbered := await self.relay.next_line():
                number, line = numbered
                message = await asyncio.to_thread(_parse, line) if len(line) > OFF_LOOP_BYTES else _parse(line)
                await _pass_on(to_client, self._incoming(number, message))
            if self._answers.keys() - self._delivered:  # it answered and then exited, while no host was there
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._is_all_delivered.wait(), CLAIM_SECONDS)
            await to_client.aclose()
            self._on_end()

    async def _write(
        self, from_client: ObjectReceiveStream[SessionMessage], to_client: ObjectSendStream[SessionMessage | Exception]
    ) -> None:
        with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for item in from_client:
                message = item.message.model_dump(mode="json", by_alias=True, exclude_unset=True)
                await _pass_on(to_client, self._outgoing(message))
                if self._answers and self._answers.keys() <= self._delivered:
                    self._is_all_delivered.set()

    def _incoming(self, number: int, message: Json | None) -> Json | None:
        """Translate a message from the server for the SDK. Returns None if the SDK is not waiting for it."""
        sent_id = message.get("id") if message and "method" not in message else None
        sent_id = int(sent_id) if isinstance(sent_id, str) and _NUMERIC_ID.fullmatch(sent_id) else sent_id
        if message and isinstance(sent_id, int) and sent_id in map(_id_of, self.relay.keys):
            self._answers[sent_id] = (number, message)
        elif message and message.get("method") == "elicitation/create":  # kept, so that the next host can answer it
            self._questions[str(message.get("id"))] = number
        else:
            self.relay.drop([number])
        if message is None or sent_id is None:
            return message
        if not isinstance(sent_id, int) or sent_id not in self._pending:
            return None
        own_id, subject = self._pending.pop(sent_id)
        if subject:
            self._noted[subject] = message
            self.relay.set_note(self._noted)
        self._delivered.update([sent_id] if sent_id in self._answers else [])
        return message | {"id": own_id}

    def _outgoing(self, message: Json) -> Json | None:
        """Send a message to the server, or return its answer if that is known already."""
        method, params, own_id = message.get("method"), message.get("params") or {}, message.get("id")
        key = params.get("_meta", {}).pop(CALL_KEY, None)
        if method == "notifications/initialized" and self._is_inherited:
            return None
        if method == "notifications/cancelled":
            params["requestId"] = params.get("requestId", 0) + self._id_offset
            if self._pending.pop(params["requestId"], None) is None:
                return None  # a call goes on until it is released, since the next host may want its answer
        if method and isinstance(own_id, int):
            if key and (params.get("requestState") or params.get("inputResponses")):  # a further round of the call
                self.release(key)
            subject = f"{method} {params.get('cursor')}" if method in _NOTED_METHODS else None
            sent_id = message["id"] = _id_of(key) if key else own_id + self._id_offset
            if subject in self._inherited:
                return self._inherited.pop(subject) | {"id": own_id}
            if sent_id in self._answers:
                self._delivered.add(sent_id)
                return self._answers[sent_id][1] | {"id": own_id}
            self._pending[sent_id] = (own_id, subject)
        self.relay.send(msgspec.json.encode(message), key)
        if method is None and str(own_id) in self._questions:
            self.relay.drop([self._questions.pop(str(own_id))])
        return None


def _id_of(key: str) -> int:
    return FIRST_CALL_ID + zlib.crc32(key.encode()) % FIRST_CALL_ID


def _parse(line: bytes) -> Json | None:
    """Return None for a banner or a stray print. One without a newline may directly precede a message."""
    start = max(0, line.find(b'{"'))
    try:
        value = parse_json(line[0 if line.lstrip().startswith(b"{") else start :].decode(errors="replace"))
    except ValueError:
        return None
    return value if isinstance(value, dict) and "jsonrpc" in value else None


async def _pass_on(to_client: ObjectSendStream[SessionMessage | Exception], message: Json | None) -> None:
    for form in (message, _as_failure(message)) if message else ():
        with contextlib.suppress(ValueError):
            return await to_client.send(SessionMessage(jsonrpc_message_adapter.validate_python(form, by_name=False)))
    return await asyncio.sleep(0)


def _as_failure(value: Json) -> object:
    """Turn a malformed answer into an error, so that the SDK stops waiting for it."""
    if "method" in value or "id" not in value:
        return None
    said = msgspec.json.encode({key: value[key] for key in ("error", "result") if key in value}).decode()
    return {"jsonrpc": "2.0", "id": value["id"], "error": {"code": PARSE_ERROR, "message": said}}


@contextlib.asynccontextmanager
async def spawned(launch: ServerLaunch, relays: Relays, on_end: Callable[[], None]) -> AsyncIterator[StdioServer]:
    """Start or take over a server. Leaving the context ends all its processes, unless its relay was detached."""
    definition, name = launch.definition, f"mcp {launch.key}"
    own = {**launch.environment, "PWD": launch.cwd, **definition.env}
    command, environment = launch.entered or (definition.command, own)
    if (relay := await relays.take(name)) and not any(key.startswith("tools/list") for key in relay.note or ()):
        await relay.end()  # the host died while it was starting
        relay = None
    try:
        relay = relay or await relays.start(name, command, launch.cwd, environment, GRACE_SECONDS)
    except NotStartedError as error:
        raise ToolError(f"it cannot be started ({error.file or definition.command[0]}: {error.cause})") from None
    try:
        yield StdioServer(relay, launch, on_end)
    finally:
        await relay.end()
