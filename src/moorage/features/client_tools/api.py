"""The tools that clients offer, and the frames with which the host calls them."""

from typing import Annotated, Any

from msgspec import Meta, field

from moorage.core.values import MAX_TIMEOUT_SECONDS, Value
from moorage.protocol.base import Done, Id, Needs, Operation

MAX_OFFERED_TOOLS = 1000


class ClientTool(Value, frozen=True, kw_only=True):
    """`parameters` is a JSON Schema. A tool that `isReadOnly` runs without approval in every mode."""

    name: Id
    description: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)
    is_read_only: bool = False


class CapabilityReplace(Operation[Done], frozen=True, kw_only=True):
    """Offers a session a `group` of tools, for as long as this connection lasts. With no tools, withdraws it."""

    operation = "client.capability.replace"
    access = "drive"
    session_id: Id
    group: Id
    tools: Annotated[tuple[ClientTool, ...], Meta(max_length=MAX_OFFERED_TOOLS)]
    summary: str = ""
    timeout_seconds: Annotated[float, Meta(gt=0, le=MAX_TIMEOUT_SECONDS)] = 600

    def needs(self) -> Needs:
        return Needs(session_id=self.session_id)


class CapabilityCall(Value, frozen=True, kw_only=True, tag_field="kind", tag="client.capability.call"):
    """The host calls a tool. It has checked the arguments against the tool's schema."""

    call_id: str
    session_id: str
    group: str
    tool: str
    arguments: dict[str, Any]


class CapabilityCancel(Value, frozen=True, kw_only=True, tag_field="kind", tag="client.capability.cancel"):
    """The host no longer waits for this call."""

    call_id: str


class CapabilityAccepted(Value, frozen=True, kw_only=True, tag_field="kind", tag="client.capability.accepted"):
    """The client sends this before it acts. If the client is lost afterwards, the outcome is unknown."""

    call_id: str


class CapabilityResult(Value, frozen=True, kw_only=True, tag_field="kind", tag="client.capability.result"):
    call_id: str
    text: str = ""
    images: tuple[bytes, ...] = ()


class CapabilityFailed(Value, frozen=True, kw_only=True, tag_field="kind", tag="client.capability.failed"):
    call_id: str
    message: str = ""
