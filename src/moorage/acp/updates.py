"""Content, and the updates that an agent sends about a session. Only the fields that we use are declared."""

from typing import Any

from msgspec import Struct, field


class Shape(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class Text(Shape, frozen=True, tag="text"):
    text: str


class Image(Shape, frozen=True, kw_only=True, tag="image"):
    """`data` is base64, here and in `Contents.blob`."""

    data: str
    mime_type: str


class Audio(Shape, frozen=True, tag="audio"):
    pass


class Link(Shape, frozen=True, kw_only=True, tag="resource_link"):
    uri: str
    name: str = ""


class Contents(Shape, frozen=True, kw_only=True):
    uri: str
    text: str | None = None
    blob: str | None = None
    mime_type: str | None = None


class Resource(Shape, frozen=True, tag="resource"):
    resource: Contents


Block = Text | Image | Audio | Link | Resource


class Content(Shape, frozen=True, tag="content"):
    content: Block


class Diff(Shape, frozen=True, kw_only=True, tag="diff"):
    """A new file has no `oldText`."""

    path: str
    old_text: str | None = None
    new_text: str


class Terminal(Shape, frozen=True, tag="terminal"):
    pass


CallContent = Content | Diff | Terminal


class Location(Shape, frozen=True, kw_only=True):
    path: str
    line: int | None = None


class Call(Shape, frozen=True, kw_only=True):
    """What is known of a tool call. A field that is left out keeps its last value."""

    tool_call_id: str
    title: str | None = None
    name: str | None = None
    kind: str | None = None
    status: str | None = None
    content: tuple[CallContent, ...] | None = None
    locations: tuple[Location, ...] | None = None
    raw_input: Any = None
    raw_output: Any = None
    meta: Any = field(default=None, name="_meta")


class CallBegun(Call, frozen=True, tag_field="sessionUpdate", tag="tool_call"):
    pass


class CallChanged(Call, frozen=True, tag_field="sessionUpdate", tag="tool_call_update"):
    pass


class BaseUpdate(Shape, frozen=True, tag_field="sessionUpdate"):
    pass


class Chunk(BaseUpdate, frozen=True, kw_only=True):
    content: Block
    message_id: str | None = None


class UserChunk(Chunk, frozen=True, tag="user_message_chunk"):
    pass


class MessageChunk(Chunk, frozen=True, tag="agent_message_chunk"):
    pass


class ThoughtChunk(Chunk, frozen=True, tag="agent_thought_chunk"):
    pass


class PlanEntry(Shape, frozen=True, kw_only=True):
    content: str
    priority: str
    status: str


class Plan(BaseUpdate, frozen=True, tag="plan"):
    entries: tuple[PlanEntry, ...]


class Hint(Shape, frozen=True):
    hint: str


class Command(Shape, frozen=True, kw_only=True):
    name: str
    description: str
    input: Hint | None = None


class Commands(BaseUpdate, frozen=True, tag="available_commands_update"):
    available_commands: tuple[Command, ...]


class ModeChanged(BaseUpdate, frozen=True, tag="current_mode_update"):
    current_mode_id: str


class Choice(Shape, frozen=True, kw_only=True):
    """One value of an option or, with `options`, a group of them."""

    name: str
    value: str | None = None
    description: str | None = None
    options: "tuple[Choice, ...]" = ()


class Option(Shape, frozen=True, kw_only=True):
    id: str
    name: str
    type: str
    category: str | None = None
    current_value: Any
    options: tuple[Choice, ...] = ()


class OptionsChanged(BaseUpdate, frozen=True, tag="config_option_update"):
    config_options: tuple[Option, ...]


class InfoChanged(BaseUpdate, frozen=True, kw_only=True, tag="session_info_update"):
    title: str | None = None


class Cost(Shape, frozen=True, kw_only=True):
    amount: float
    currency: str


class UsageChanged(BaseUpdate, frozen=True, kw_only=True, tag="usage_update"):
    """`used` of `size` tokens are in the context. `cost` is the whole session's."""

    used: int
    size: int
    cost: Cost | None = None


class Notice(BaseUpdate, frozen=True, kw_only=True, tag="notice"):
    severity: str
    title: str


Update = (
    UserChunk
    | MessageChunk
    | ThoughtChunk
    | CallBegun
    | CallChanged
    | Plan
    | Commands
    | ModeChanged
    | OptionsChanged
    | InfoChanged
    | UsageChanged
    | Notice
)


class SessionUpdate(Shape, frozen=True, kw_only=True):
    session_id: str
    update: Update
