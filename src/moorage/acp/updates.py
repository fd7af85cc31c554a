"""Content, and the updates that an agent sends about a session. Only the fields that we use are declared."""

from typing import Any, Literal

from msgspec import Struct, field

from moorage.core.values import Open

PlanStatus = Open[Literal["pending", "in_progress", "completed"]]


class AcpStruct(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class Text(AcpStruct, frozen=True, tag="text"):
    text: str


class ImageContent(AcpStruct, frozen=True, kw_only=True, tag="image"):
    """`data` is base64, here and in `Contents.blob`."""

    data: str
    mime_type: str


class Audio(AcpStruct, frozen=True, tag="audio"):
    pass


class ResourceLink(AcpStruct, frozen=True, kw_only=True, tag="resource_link"):
    uri: str
    name: str = ""


class ResourceContents(AcpStruct, frozen=True, kw_only=True):
    uri: str
    text: str | None = None
    blob: str | None = None
    mime_type: str | None = None


class Resource(AcpStruct, frozen=True, tag="resource"):
    resource: ResourceContents


Block = Text | ImageContent | Audio | ResourceLink | Resource


class ContentItem(AcpStruct, frozen=True, tag="content"):
    content: Block


class Diff(AcpStruct, frozen=True, kw_only=True, tag="diff"):
    """A new file has no `oldText`."""

    path: str
    old_text: str | None = None
    new_text: str


class Terminal(AcpStruct, frozen=True, tag="terminal"):
    pass


CallContent = ContentItem | Diff | Terminal


class Location(AcpStruct, frozen=True, kw_only=True):
    path: str
    line: int | None = None


class CallFields(AcpStruct, frozen=True, kw_only=True):
    """The fields of a tool call. In an update, a field that is left out keeps its last value."""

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


class CallBegun(CallFields, frozen=True, tag_field="sessionUpdate", tag="tool_call"):
    pass


class CallChanged(CallFields, frozen=True, tag_field="sessionUpdate", tag="tool_call_update"):
    pass


class BaseUpdate(AcpStruct, frozen=True, tag_field="sessionUpdate"):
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


class PlanEntry(AcpStruct, frozen=True, kw_only=True):
    content: str
    priority: str
    status: PlanStatus


class PlanChanged(BaseUpdate, frozen=True, tag="plan"):
    entries: tuple[PlanEntry, ...]


class CommandInput(AcpStruct, frozen=True):
    hint: str


class AvailableCommand(AcpStruct, frozen=True, kw_only=True):
    name: str
    description: str
    input: CommandInput | None = None


class CommandsChanged(BaseUpdate, frozen=True, tag="available_commands_update"):
    available_commands: tuple[AvailableCommand, ...]


class ModeChanged(BaseUpdate, frozen=True, tag="current_mode_update"):
    current_mode_id: str


class ConfigChoice(AcpStruct, frozen=True, kw_only=True):
    """One value of a config option or, if it has `options`, a group of values."""

    name: str
    value: str | None = None
    description: str | None = None
    options: "tuple[ConfigChoice, ...]" = ()


class ConfigOption(AcpStruct, frozen=True, kw_only=True):
    id: str
    name: str
    type: str
    category: str | None = None
    current_value: Any
    options: tuple[ConfigChoice, ...] = ()


class OptionsChanged(BaseUpdate, frozen=True, tag="config_option_update"):
    config_options: tuple[ConfigOption, ...]


class InfoChanged(BaseUpdate, frozen=True, kw_only=True, tag="session_info_update"):
    title: str | None = None


class Cost(AcpStruct, frozen=True, kw_only=True):
    amount: float
    currency: str


class UsageChanged(BaseUpdate, frozen=True, kw_only=True, tag="usage_update"):
    """The context holds `used` tokens out of `size`. `cost` is the total for the session."""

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
    | PlanChanged
    | CommandsChanged
    | ModeChanged
    | OptionsChanged
    | InfoChanged
    | UsageChanged
    | Notice
)


class SessionUpdate(AcpStruct, frozen=True, kw_only=True):
    session_id: str
    update: Update
