"""The operations on MCP servers."""

from msgspec import field

from moorage.core.values import Value
from moorage.protocol.base import Command, Done, Id


class McpServer(Value, frozen=True, kw_only=True):
    """Either a `command` with its arguments and `env`, or a `url` with its `headers`."""

    name: str
    command: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)


class McpAttach(Command[Done], frozen=True, kw_only=True):
    """Replaces the servers that a session has beside the configured ones. They are kept with the secrets."""

    operation = "mcp.attach"
    access = "owner"
    session_id: Id
    servers: tuple[McpServer, ...]
