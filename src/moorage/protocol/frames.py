"""The frames that cross the socket, one JSON object a line.

Both sides ignore fields that they do not know. The handshake, `host.status` and `host.stop` never
change, so that any client can find out about any host, and replace it.
"""

from typing import Any, Literal

import msgspec
from msgspec import Raw, field

from moorage.core.agents import Agent
from moorage.core.values import Failure, Mode, Open, Value

HostState = Open[Literal["ready", "draining"]]

PROTOCOL_MIN = 1
PROTOCOL_MAX = 1
COMPATIBILITY_EPOCH = 1  # a client replaces a host whose epoch is lower than its own

MAX_FRAME_BYTES = 64 << 20


class Registration(Value, frozen=True, kw_only=True):
    """The file `registration.json`, which says how to reach the root's host."""

    root_id: str
    host_epoch: str
    endpoint: str
    protocol_min: int
    protocol_max: int
    compatibility_epoch: int
    state: HostState
    pid: int


class Caller(Value, frozen=True, kw_only=True):
    """The remote caller behind a gateway: its pairing, and the highest mode that it may start, drive or approve."""

    id: str
    access: Mode
    folder: str | None = None
    """The folder in which the owner started the gateway. It counts as a project that the owner has used."""


class Hello(Value, frozen=True, kw_only=True, tag_field="kind", tag="hello"):
    """The client's first frame. `surface` names the kind of client.

    A gateway adds its `caller`, and its own `environment`, which that caller's sessions get.
    """

    protocol_min: int
    protocol_max: int
    surface: str = "unknown"
    caller: Caller | None = None
    environment: dict[str, str] | None = None


class Accepted(Value, frozen=True, kw_only=True, tag_field="kind", tag="accepted"):
    """`outdated` means that the host's own files have been replaced since it started.

    `caller` repeats the hello's, so that a gateway knows that this host enforces that caller's access.
    """

    host_epoch: str
    connection_id: str
    selected_protocol: int
    state: HostState
    compatibility_epoch: int = 0
    version: str = "0"
    outdated: bool = False
    caller: Caller | None = None


class Incompatible(Value, frozen=True, kw_only=True, tag_field="kind", tag="incompatible"):
    """`replacement` is handover (stop this host and start your own) or upgrade_client.

    The connection stays open for `host.status` and `host.stop`.
    """

    host_epoch: str = ""
    protocol_min: int = 0
    protocol_max: int = 0
    compatibility_epoch: int = 0
    replacement: str | None = None


class RequestFrame(Value, frozen=True, kw_only=True):
    request_id: str | int
    operation: str
    input: Any = None


class Response(Value, frozen=True, kw_only=True, omit_defaults=True):
    """`requestId` and `operation` are null if the frame was too broken to tell them."""

    request_id: str | int | None
    operation: str | None
    ok: bool
    result: Raw = field(default_factory=lambda: Raw(b"null"))
    error: Failure | None = None


class SubscriptionFrame(Value, frozen=True, kw_only=True):
    """What every `subscription.*` frame has. `sequence` counts this subscription's frames from 1."""

    host_epoch: str
    subscription_id: str
    sequence: int
    session_id: str


class EventFrame(SubscriptionFrame, frozen=True, kw_only=True, tag_field="kind", tag="subscription.event"):
    event: Raw


class Delta(SubscriptionFrame, frozen=True, kw_only=True, tag_field="kind", tag="subscription.delta"):
    """Live text, which is not in the log. `startOffset` counts the characters that came before it.

    `streamId` is a request's id for the channels text, reasoning and status, and a call's id for output.
    """

    stream_id: str
    channel: str
    start_offset: int
    text: str


class PtyData(SubscriptionFrame, frozen=True, kw_only=True, tag_field="kind", tag="subscription.pty"):
    """What a job wrote to its terminal. `ptySequence` counts that job's frames, and `startOffset` its bytes."""

    job_id: str
    pty_sequence: int
    start_offset: int
    data: bytes


class GraphFrame(SubscriptionFrame, frozen=True, kw_only=True, tag_field="kind", tag="subscription.graph"):
    """An agent changed, anywhere below this session."""

    agent: Agent


class ResultFrame(SubscriptionFrame, frozen=True, kw_only=True, tag_field="kind", tag="subscription.result"):
    """The present result of a query. Its `sessionId` is empty."""

    result: Raw


class ClosedFrame(SubscriptionFrame, frozen=True, kw_only=True, tag_field="kind", tag="subscription.closed"):
    reason: str
    message: str


def encode_frame(frame: object) -> bytes:
    return msgspec.json.encode(frame) + b"\n"


class LineSplitter:
    """Splits a byte stream into lines. A line over the limit yields one None at once, and is then skipped."""

    def __init__(self, limit: int | None = None) -> None:
        self._limit = limit
        self._pending = bytearray()
        self._skipping = False

    def feed(self, data: bytes) -> list[bytes | None]:
        lines: list[bytes | None] = []
        pieces = data.split(b"\n")
        for number, piece in enumerate(pieces, 1):
            if not self._skipping:
                self._pending += piece
                if self._limit is not None and len(self._pending) > self._limit:
                    self._pending.clear()
                    self._skipping = True
                    lines.append(None)
            if number < len(pieces):
                if self._pending and not self._pending.isspace():
                    lines.append(bytes(self._pending))
                self._pending.clear()
                self._skipping = False
        return lines
