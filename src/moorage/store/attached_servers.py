"""The MCP servers that a client has attached to each session."""

from pathlib import Path

from moorage.core.values import McpServer
from moorage.root import Root
from moorage.store.document import read_json_or, write_json


class AttachedServers:
    """Their settings may hold keys, so they are stored with the secrets and never in the log. Every method blocks."""

    def __init__(self, root: Root) -> None:
        self._folder = root.secrets / "mcp"

    def get(self, session_id: str) -> tuple[McpServer, ...]:
        return read_json_or(self._path(session_id), tuple[McpServer, ...], ())

    def put(self, session_id: str, servers: tuple[McpServer, ...]) -> None:
        if servers:
            write_json(self._path(session_id), servers)
        else:
            self._path(session_id).unlink(missing_ok=True)

    def _path(self, session_id: str) -> Path:
        return self._folder / f"{session_id}.json"
