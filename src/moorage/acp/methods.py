"""The parameters and results of ACP's methods. A supported capability is an object, and any other is null or absent."""

from typing import Any

from msgspec import field

from moorage.acp.updates import AcpStruct, Block, CallFields, ConfigOption

PROTOCOL_VERSION = 1


class Empty(AcpStruct, frozen=True):
    pass


class Implementation(AcpStruct, frozen=True, kw_only=True):
    name: str
    title: str | None = None
    version: str


class AuthCapabilities(AcpStruct, frozen=True):
    terminal: bool | None = None


class ElicitationCapabilities(AcpStruct, frozen=True):
    form: Empty | None = None


class ClientSessionCapabilities(AcpStruct, frozen=True):
    notices: Empty | None = None


class ClientCapabilities(AcpStruct, frozen=True, kw_only=True):
    auth: AuthCapabilities | None = None
    elicitation: ElicitationCapabilities | None = None
    session: ClientSessionCapabilities | None = None
    meta: dict[str, Any] | None = field(default=None, name="_meta")


class Initialize(AcpStruct, frozen=True, kw_only=True):
    protocol_version: int
    client_capabilities: ClientCapabilities | None = None
    client_info: Any = None


class PromptCapabilities(AcpStruct, frozen=True, kw_only=True):
    image: bool = False
    embedded_context: bool = False


class McpCapabilities(AcpStruct, frozen=True, kw_only=True):
    http: bool = False
    sse: bool = False


class SessionCapabilities(AcpStruct, frozen=True, kw_only=True):
    list: Empty | None = None
    resume: Empty | None = None
    close: Empty | None = None
    delete: Empty | None = None
    additional_directories: Empty | None = None


class AgentCapabilities(AcpStruct, frozen=True, kw_only=True):
    load_session: bool = False
    prompt_capabilities: PromptCapabilities = PromptCapabilities()
    mcp_capabilities: McpCapabilities = McpCapabilities()
    session_capabilities: SessionCapabilities = SessionCapabilities()


class AuthMethod(AcpStruct, frozen=True, kw_only=True):
    """A way to sign in. For a terminal method, the editor runs the agent's command with `args` added."""

    id: str
    name: str
    description: str | None = None
    type: str | None = None
    args: tuple[str, ...] | None = None
    meta: dict[str, Any] | None = field(default=None, name="_meta")


class InitializeResult(AcpStruct, frozen=True, kw_only=True):
    protocol_version: int
    agent_capabilities: AgentCapabilities = AgentCapabilities()
    auth_methods: tuple[AuthMethod, ...] = ()
    agent_info: Any = None


class Authenticate(AcpStruct, frozen=True):
    method_id: str


class NameValue(AcpStruct, frozen=True, kw_only=True):
    name: str
    value: str


class McpServerSpec(AcpStruct, frozen=True, kw_only=True):
    """An MCP server to connect to. It has either a `command`, or a `url` and a `type`."""

    name: str
    type: str | None = None
    command: str | None = None
    args: tuple[str, ...] | None = None
    env: tuple[NameValue, ...] | None = None
    url: str | None = None
    headers: tuple[NameValue, ...] | None = None


class OpenSession(AcpStruct, frozen=True, kw_only=True):
    """The parameters of `session/new` and, with a `sessionId`, of `session/load` and `session/resume`."""

    session_id: str | None = None
    cwd: str
    mcp_servers: tuple[McpServerSpec, ...] | None = None
    additional_directories: tuple[str, ...] | None = None


class Mode(AcpStruct, frozen=True, kw_only=True):
    id: str
    name: str
    description: str | None = None


class Modes(AcpStruct, frozen=True, kw_only=True):
    current_mode_id: str
    available_modes: tuple[Mode, ...]


class OpenSessionResult(AcpStruct, frozen=True, kw_only=True):
    session_id: str | None = None
    modes: Modes | None = None
    config_options: tuple[ConfigOption, ...] | None = None


class SessionParams(AcpStruct, frozen=True):
    """The parameters of the methods that take only a session."""

    session_id: str


class ListSessions(AcpStruct, frozen=True, kw_only=True):
    cwd: str | None = None
    cursor: str | None = None


class ListedSession(AcpStruct, frozen=True, kw_only=True):
    session_id: str
    cwd: str
    title: str | None = None
    updated_at: str


class ListSessionsResult(AcpStruct, frozen=True, kw_only=True):
    sessions: tuple[ListedSession, ...]
    next_cursor: str | None = None


class SetMode(SessionParams, frozen=True, kw_only=True):
    mode_id: str


class SetOption(SessionParams, frozen=True, kw_only=True):
    config_id: str
    value: str


class PromptParams(SessionParams, frozen=True, kw_only=True):
    prompt: tuple[Block, ...]


class TokenUsage(AcpStruct, frozen=True, kw_only=True):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_read_tokens: int | None = None
    cached_write_tokens: int | None = None


class PromptResult(AcpStruct, frozen=True, kw_only=True):
    stop_reason: str
    usage: TokenUsage | None = None


class PermissionOption(AcpStruct, frozen=True, kw_only=True):
    """`kind` is allow_once, allow_always, reject_once or reject_always."""

    option_id: str
    name: str
    kind: str


class RequestPermission(SessionParams, frozen=True, kw_only=True):
    tool_call: CallFields
    options: tuple[PermissionOption, ...]


class PermissionOutcome(AcpStruct, frozen=True, kw_only=True):
    """`outcome` is selected or cancelled."""

    outcome: str
    option_id: str | None = None


class PermissionResult(AcpStruct, frozen=True):
    outcome: PermissionOutcome


class FormField(AcpStruct, frozen=True, kw_only=True):
    type: str
    title: str
    description: str | None = None
    enum: tuple[str, ...] | None = None


class Form(AcpStruct, frozen=True, kw_only=True):
    type: str
    properties: dict[str, FormField]
    required: tuple[str, ...] = ()


class CreateElicitation(SessionParams, frozen=True, kw_only=True):
    mode: str
    message: str
    tool_call_id: str | None = None
    requested_schema: Form


class ElicitationResult(AcpStruct, frozen=True, kw_only=True):
    """`action` is accept, decline or cancel."""

    action: str
    content: dict[str, Any] | None = None
