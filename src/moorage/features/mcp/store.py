"""The feature's files: caches of servers' tools and prompts, and bookmarks of HTTP calls. Every method blocks."""

import contextlib
from pathlib import Path

import msgspec

from moorage.core.text import one_line
from moorage.features.mcp.api import McpPromptInfo
from moorage.features.mcp.definitions import ServerEntry, ServerLaunch
from moorage.root import Root
from moorage.store.disk import replace_file
from moorage.store.document import read_json_or
from moorage.store.packing import digest
from moorage.tools.loader import MAX_SUMMARY_CHARACTERS

MAX_SUMMARIES = 1000


class ToolSummaries:
    """A cache of each server's tool names, which tells the model what a server is for before it is started."""

    def __init__(self, root: Root) -> None:
        self._path = root.database.with_name("mcp.json")
        self._known: dict[str, str] | None = None

    def get(self, entry: ServerEntry) -> str:
        return (entry.launch.definition.description if entry.launch else "") or self._all().get(_key(entry), "")

    def remember(self, entry: ServerEntry, tools: list[str]) -> None:
        """Only the first summary is kept, since a change would invalidate every session's prompt cache."""
        if tools and _key(entry) not in self._all():
            kept = list(self._all().items())[1 - MAX_SUMMARIES :]
            self._known = dict([*kept, (_key(entry), one_line(", ".join(tools), MAX_SUMMARY_CHARACTERS))])
            with contextlib.suppress(OSError):
                replace_file(self._path, msgspec.json.encode(self._known), durable=False)

    def _all(self) -> dict[str, str]:
        if self._known is None:
            self._known = read_json_or(self._path, dict[str, str], {})
        return self._known


class KnownPrompts:
    """A cache of each server's prompts, so that they can be offered before it is started."""

    def __init__(self, root: Root) -> None:
        self._path = root.database.with_name("mcp-prompts.json")

    def all(self) -> dict[str, tuple[McpPromptInfo, ...]]:
        """Return them by `prompts_key`."""
        return read_json_or(self._path, dict[str, tuple[McpPromptInfo, ...]], {})

    def remember(self, launch: ServerLaunch, prompts: tuple[McpPromptInfo, ...]) -> None:
        known, key = self.all(), prompts_key(launch)
        if known.get(key, ()) != prompts:
            kept = dict([*known.items(), (key, prompts)][-MAX_SUMMARIES:])
            with contextlib.suppress(OSError):
                replace_file(self._path, msgspec.json.encode(kept), durable=False)


def prompts_key(launch: ServerLaunch) -> str:
    return digest(msgspec.json.encode([launch.name, launch.definition.url, launch.definition.command[-1:]]))[:16]


def _key(entry: ServerEntry) -> str:
    wanted = entry.launch.definition.tools if entry.launch else ()
    return digest(msgspec.json.encode([entry.name, entry.target, wanted]))[:16]


class Bookmark(msgspec.Struct, frozen=True):
    """The headers that ask an HTTP server for the rest of a call's stream."""

    headers: dict[str, str]


class Bookmarks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: str) -> Bookmark | None:
        return read_json_or(self._folder / key, Bookmark, None)

    def put(self, key: str, bookmark: Bookmark) -> None:
        with contextlib.suppress(OSError):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            replace_file(self._folder / key, msgspec.json.encode(bookmark), durable=False)

    def remove(self, key: str) -> None:
        (self._folder / key).unlink(missing_ok=True)
