"""The operations on MCP servers."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from moorage.config.table import ConfigTable
from moorage.core.values import McpServer, Open, Value
from moorage.protocol.base import Command, Done, Id, Operation

MAX_ATTACHED_SERVERS = 1000

# Each table is parsed only when a session needs it, so that a mistake in one disables that server alone.
MCP: ConfigTable[dict[str, Any]] = ConfigTable("mcp", dict[str, Any], {})

McpServerStatus = Open[Literal["stopped", "running", "ready", "disabled", "untrusted", "needs_login", "broken"]]


class McpAttach(Command[Done], frozen=True, kw_only=True):
    """Replaces the servers that a session has in addition to the configured ones. They are stored as secrets."""

    operation = "mcp.attach"
    access = "owner"
    session_id: Id
    servers: Annotated[tuple[McpServer, ...], Meta(max_length=MAX_ATTACHED_SERVERS)]


class McpToolInfo(Value, frozen=True, kw_only=True):
    """`name` is what the model calls, and what rules match."""

    name: str
    description: str


class McpPromptInfo(Value, frozen=True, kw_only=True):
    """A server's prompt. `arguments` are the names of all that it takes."""

    name: str
    description: str = ""
    arguments: tuple[str, ...] = ()
    required: tuple[str, ...] = ()


class McpPrompts(Value, frozen=True, kw_only=True):
    prompts: tuple[McpPromptInfo, ...]


class McpPromptList(Operation[McpPrompts], frozen=True, kw_only=True):
    """Lists the prompts that a folder's servers had when each last ran, by the names that follow a slash."""

    operation = "mcp.prompts"
    access = "read"
    cwd: str
    environment: dict[str, str] | None = None


class McpServerInfo(Value, frozen=True, kw_only=True):
    """`status` is stopped, running, ready (once checked), disabled, untrusted, needs_login or broken.

    `source` is the file that defines it. `target` is its command or address, with no variable filled in.
    """

    name: str
    source: str
    target: str
    status: McpServerStatus
    problem: str = ""
    tools: tuple[McpToolInfo, ...] = ()
    redirect_port: int = 0


class McpServers(Value, frozen=True, kw_only=True):
    servers: tuple[McpServerInfo, ...]


class McpList(Operation[McpServers], frozen=True, kw_only=True):
    """Lists a folder's servers, or the one with this `name`. With `check`, each is started to list its tools."""

    operation = "mcp.list"
    access = "owner"
    cwd: str
    name: str | None = None
    check: bool = False
    environment: dict[str, str] | None = None


class McpLoginBegun(Value, frozen=True, kw_only=True):
    flow_id: str
    url: str


class McpLoginBegin(Operation[McpLoginBegun], frozen=True, kw_only=True):
    """Begins an OAuth sign-in to a server. The browser will come back to this `port` of 127.0.0.1."""

    operation = "mcp.login.begin"
    access = "local"
    cwd: str
    name: Id
    port: Annotated[int, Meta(ge=1, le=65535)]
    environment: dict[str, str] | None = None


class McpLoginFinish(Operation[Done], frozen=True, kw_only=True):
    """Ends a sign-in, and stores its tokens in the vault. `query` is the query of the browser's redirect."""

    operation = "mcp.login.finish"
    access = "local"
    flow_id: Id
    query: dict[str, str]


class McpLogout(Operation[Done], frozen=True, kw_only=True):
    """Forgets a server's tokens, and asks their issuer to revoke them."""

    operation = "mcp.logout"
    access = "owner"
    cwd: str
    name: Id
    environment: dict[str, str] | None = None
