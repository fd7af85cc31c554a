"""Finds the plugins that are installed for Claude Code. Everything here blocks."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from moorage.config.other_agents import entry_of, read_settings, table_of

_UNUSED_KEYS = ("lspServers", "outputStyles", "userConfig", "channels", "monitors", "themes", "dependencies")
_UNUSED_FILES = (".lsp.json", "output-styles", "bin", "settings.json")


class ClaudePlugin(Struct, frozen=True):
    name: str
    root: str
    data_folder: str
    manifest: dict[str, Any]

    @property
    def variables(self) -> dict[str, str]:
        return {"CLAUDE_PLUGIN_ROOT": self.root, "CLAUDE_PLUGIN_DATA": self.data_folder}

    def paths(self, part: str, default: str) -> list[str]:
        """Return where a part such as `agents` is kept. A path that leads out of the plugin is left out."""
        named = (name for name in (default, *self._given(part)) if isinstance(name, str))
        paths = (os.path.normpath(Path(self.root, n.replace("${CLAUDE_PLUGIN_ROOT}", self.root))) for n in named)
        return [path for path in dict.fromkeys(paths) if Path(path).is_relative_to(self.root) and os.path.exists(path)]  # noqa: PTH110

    def tables(self, part: str) -> list[dict[str, Any]]:
        """Return the settings of a part such as `hooks` that the manifest itself holds."""
        return [table for table in self._given(part) if isinstance(table, dict)]

    def unused_parts(self) -> list[str]:
        files = (name for name in _UNUSED_FILES if os.path.lexists(f"{self.root}/{name}"))
        return [*filter(self.manifest.get, _UNUSED_KEYS), *files]

    def _given(self, part: str) -> list[object]:
        return given if isinstance(given := entry_of(self.manifest, part), list) else [given]


def find_plugin(plugin_id: str, claude_folder: str, checkouts: tuple[Path, ...]) -> ClaudePlugin:
    """Return the plugin `name@marketplace`, as installed for this project or else for the user. Raises `ValueError`."""
    installed = table_of(read_settings(f"{claude_folder}/plugins/installed_plugins.json"), "plugins").get(plugin_id)
    root = next(_roots(installed if isinstance(installed, list) else [installed], checkouts), None)
    if root is None:
        raise ValueError("it is not installed")
    data_folder = f"{claude_folder}/plugins/data/{plugin_id.replace('@', '-').replace('/', '-')}"
    manifest = read_settings(f"{root}/.claude-plugin/plugin.json")
    return ClaudePlugin(plugin_id.partition("@")[0], root, data_folder, manifest)


def _roots(installations: list[object], checkouts: tuple[Path, ...]) -> Iterator[str]:
    for project in (*map(str, checkouts), None):
        for each in installations:
            root = entry_of(each, "installPath")
            if entry_of(each, "projectPath") == project and isinstance(root, str) and os.path.isdir(root):  # noqa: PTH112
                yield os.path.realpath(root)
