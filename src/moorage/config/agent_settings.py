"""Reads the settings of other agents that can widen what a session may do. Everything here blocks.

Each such setting is a grant. One in a project's file holds only while the file has it and the user has trusted it. So
a new grant waits for trust, a removed one ends at once, and neither disturbs the others.
"""

import hashlib
import os
import re
from collections.abc import Container, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from moorage.config import claude_rules
from moorage.config.claude_plugins import ClaudePlugin, find_plugin
from moorage.config.loader import decode_text, read_bytes
from moorage.config.opencode_rules import FILE_NAMES, unused_entries
from moorage.config.other_agents import (
    SetupItem,
    agent_folder,
    entry_of,
    home_folder,
    names_in,
    not_honoured,
    other_keys,
    read_settings,
    table_of,
    texts_of,
)
from moorage.config.project import main_checkout, project_folder
from moorage.config.restrictions import MANAGED_FOLDERS, MAX_RULES, codex_rules, files_in
from moorage.core.errors import MoorageError
from moorage.core.rules import escape_pattern
from moorage.core.text import clean, one_line
from moorage.core.values import MODES, Mode

GrantKind = Literal["allow rule", "variable", "folder", "mode", "plugin", "setting"]

CLAUDE_MODES: dict[str, Mode] = {
    "plan": "read-only",
    **dict.fromkeys(("default", "manual", "dontask"), "ask"),
    "acceptedits": "auto-edit",
    **dict.fromkeys(("auto", "bypasspermissions"), "auto"),
}

_KNOWN = "$schema permissions sandbox env hooks disableAllHooks enabledPlugins disabledMcpjsonServers"
_KNOWN_PERMISSIONS = "allow deny ask additionalDirectories defaultMode"
_KNOWN_TO_CODEX = "hooks mcp_servers projects notice"
_KNOWN_TO_OPENCODE = "$schema permission permissions policies tools mcp"
_UNUSED_OF_PI = ("APPEND_SYSTEM.md", "SYSTEM.md", "extensions", "models.json", "settings.json")
_VARIABLE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_DECIDES_WHAT_IS_HIDDEN = re.compile(r"HOME|PWD|MOORAGE_\w*|CLAUDE_CONFIG_DIR|CODEX_HOME|PI_CODING_AGENT_DIR")
_FOR_CLAUDE_ITSELF = re.compile(r"(ANTHROPIC|CLAUDE_CODE|DISABLE|MCP|BASH_(DEFAULT|MAX))_\w+|MAX_\w+_TOKENS")


class Grant(Struct, frozen=True):
    source: str
    kind: GrantKind
    name: str
    value: str = ""

    @property
    def line(self) -> str:
        """The grant as the user is shown it, and as it is trusted."""
        return f"{self.kind}: {msgspec.json.encode(f'{self.name}={self.value}' if self.value else self.name).decode()}"


def line_digest(line: str) -> str:
    return hashlib.sha256(line.encode()).hexdigest()[:32]


class AgentSettings:
    """What the files grant together. `in_project` has the project's grants, whether or not they are trusted."""

    def __init__(self) -> None:
        self.allow: list[str] = []
        self.variables: dict[str, str] = {}
        self.folders: list[str] = []
        self.mode: Mode | None = None
        self.plugins: list[ClaudePlugin] = []
        self.disables_hooks = False
        self.disabled_servers: list[str] = []
        self.in_project: list[Grant] = []
        self.items: list[SetupItem] = []


def read_agent_settings(cwd: Path, environment: Mapping[str, str], trusted: Container[str]) -> AgentSettings:
    """`trusted` holds the `line_digest` of each grant that the user has trusted in this project."""
    return _SettingsReader(cwd, environment, trusted).read()


class _SettingsReader:
    """Reads the files from the least to the most specific, so that a later setting wins."""

    def __init__(self, cwd: Path, environment: Mapping[str, str], trusted: Container[str]) -> None:
        self._cwd, self._environment, self._trusted = cwd, environment, trusted
        self._top = project_folder(cwd)
        self._checkouts = tuple(dict.fromkeys([main_checkout(self._top), self._top, cwd]))
        self._claude_folder = agent_folder(".claude", environment)
        self._plugins: dict[str, Grant] = {}
        self._found = AgentSettings()

    def read(self) -> AgentSettings:
        codex_folder = agent_folder(".codex", self._environment)
        self._read_folders(self._claude_folder, codex_folder, None)
        for level in self._checkouts:
            if f"{level}/.claude" != self._claude_folder and f"{level}/.codex" != codex_folder:
                self._read_folders(f"{level}/.claude", f"{level}/.codex", level)
        for folder in MANAGED_FOLDERS:
            self._read_claude(f"{folder}/managed-settings.json", None)
        self._name_unused_settings()
        for grant in self._plugins.values():
            if grant.value == "on":
                self._add_plugin(grant)
        return self._found

    def _read_folders(self, claude: str, codex: str, level: Path | None) -> None:
        for name in ("settings.json", "settings.local.json"):
            self._read_claude(f"{claude}/{name}", level)
        if os.path.isdir(codex):  # noqa: PTH112 (it never raises)
            path = f"{codex}/config.toml"
            self._found.items += not_honoured(path, other_keys(self._settings(path), _KNOWN_TO_CODEX))
            for path in files_in(f"{codex}/rules", ".rules"):
                self._read_codex_rules(path)

    def _name_unused_settings(self) -> None:
        """The settings of opencode and pi grant nothing here, but for their MCP servers."""
        for folder in (agent_folder(".opencode", self._environment), self._top, f"{self._top}/.opencode"):
            for path in (f"{folder}/{name}" for name in FILE_NAMES):
                settings = self._settings(path)
                unused = other_keys(settings, _KNOWN_TO_OPENCODE) + unused_entries(settings)
                self._found.items += not_honoured(path, unused)
        for folder in (agent_folder(".pi", self._environment), f"{self._top}/.pi"):
            self._found.items += not_honoured(folder, [name for name in names_in(folder) if name in _UNUSED_OF_PI])
            self._settings(f"{folder}/mcp.json")  # which reports it, if it cannot be read

    def _settings(self, path: str) -> dict[str, Any]:
        try:
            return read_settings(path)
        except ValueError as error:
            self._report(path, f"It cannot be read: {one_line(str(error), 200)}.")
            return {}

    def _report(self, path: str, problem: str) -> None:
        self._found.items.append(SetupItem(path, problem=clean(problem)))

    def _holds(self, grant: Grant, *, widens: bool = True) -> bool:
        """The user's own file needs trust too if it lies in the project, where the agent may change it."""
        if is_in_project := any(map(Path(grant.source).is_relative_to, self._checkouts)):
            self._found.in_project.append(grant)
        holds = not (is_in_project and widens) or line_digest(grant.line) in self._trusted
        name = f"{grant.name} {grant.value}" if grant.kind in ("plugin", "setting") else grant.name
        self._found.items.append(SetupItem(grant.source, grant.kind, name, needs_trust=not holds))
        return holds

    def _allow(self, path: str, rules: list[str]) -> None:
        if len(rules) > MAX_RULES:
            self._report(path, f"Only its first {MAX_RULES:,} allow rules are read.")
        self._found.allow += [rule for rule in rules[:MAX_RULES] if self._holds(Grant(path, "allow rule", clean(rule)))]

    def _read_claude(self, path: str, level: Path | None) -> None:
        if not (settings := self._settings(path)):
            return
        found, permissions = self._found, table_of(settings, "permissions")
        unused = other_keys(settings, _KNOWN)
        unused += [f"permissions.{key}" for key in other_keys(permissions, _KNOWN_PERMISSIONS)]
        unused += self._read_rules(path, permissions, table_of(settings, "sandbox"), self._anchor(level))
        unused += self._read_variables(path, table_of(settings, "env"))
        for written in texts_of(permissions, "additionalDirectories"):
            self._read_folder(path, written, level)
        for written in texts_of(permissions, "defaultMode"):
            self._read_mode(path, written)
        for plugin_id, given in table_of(settings, "enabledPlugins").items():
            is_on = bool(given) and str(given).lower() != "false"
            # Switching one off widens too, since its hooks may guard something.
            grant = Grant(path, "plugin", clean(plugin_id), "on" if is_on else "off")
            if self._holds(grant, widens=is_on or plugin_id in self._plugins):
                self._plugins[plugin_id] = grant
        is_off = entry_of(settings, "disableAllHooks")
        if is_off is False or (is_off is True and self._holds(Grant(path, "setting", "disableAllHooks", "on"))):
            found.disables_hooks = is_off
        found.disabled_servers += texts_of(settings, "disabledMcpjsonServers")
        found.items += not_honoured(path, unused)

    def _anchor(self, level: Path | None) -> str:
        """Return the folder from which a rule's `/path` starts. The project's is the same in each of its worktrees."""
        if level is None:
            return escape_pattern(self._claude_folder)
        return "." if level == self._cwd else os.path.relpath(self._top, self._cwd)

    def _read_rules(self, path: str, permissions: dict[str, Any], sandbox: dict[str, Any], anchor: str) -> list[str]:
        """Return what is not honoured."""
        rules, unused = claude_rules.allow_rules(texts_of(permissions, "allow"), anchor)
        files, network = table_of(sandbox, "filesystem"), table_of(sandbox, "network")
        rules += [f"Network({host})" for host in texts_of(network, "allowedDomains")]
        rules += [f"Writable({folder.replace('//', '/')})" for folder in texts_of(files, "allowWrite")]
        self._allow(path, rules)
        unused += [f"sandbox.{key}" for key in other_keys(sandbox, "filesystem network")]
        unused += [f"sandbox.filesystem.{key}" for key in other_keys(files, "allowWrite denyWrite denyRead")]
        return unused + [f"sandbox.network.{key}" for key in other_keys(network, "allowedDomains deniedDomains")]

    def _read_variables(self, path: str, variables: dict[str, Any]) -> list[str]:
        """Return the variables that are not honoured."""
        unused = []
        for name, given in variables.items():
            value = str(given).lower() if isinstance(given, bool) else clean(str(given))
            is_valid = _VARIABLE_NAME.fullmatch(name) and isinstance(given, str | int | float) and "\0" not in value
            if not is_valid or _DECIDES_WHAT_IS_HIDDEN.fullmatch(name) or self._loads_project_code(name, value):
                unused.append(f"env.{name}")
            elif self._holds(Grant(path, "variable", name, value)):
                self._found.variables[name] = value
                unused += [f"env.{name} (but for commands)"] if _FOR_CLAUDE_ITSELF.fullmatch(name) else []
        return unused

    def _loads_project_code(self, name: str, value: str) -> bool:
        """The dynamic linker reads its variables before the sandbox is entered."""
        paths = (self._cwd / part for part in re.split("[: ]", value))
        return name.startswith(("LD_", "DYLD_")) and any(path.is_relative_to(self._top) for path in paths)

    def _read_folder(self, path: str, written: str, level: Path | None) -> None:
        base = self._cwd if level in (None, self._cwd) and self._cwd != self._top else self._checkouts[0]
        named = os.path.normpath(base / re.sub(r"^~(?=/|$)", lambda _: home_folder(self._environment), written))
        if "\0" in named or not os.path.isdir(named):  # noqa: PTH112 (it never raises)
            self._report(path, f"The additional directory {one_line(written, 200)} does not exist.")
        elif (real := os.path.realpath(named)) != named and Path(named).is_relative_to(self._checkouts[0]):
            self._report(path, f"The additional directory {written} is a link, which the agent could change.")
        elif self._holds(Grant(path, "folder", clean(real))):
            self._found.folders.append(real)

    def _read_mode(self, path: str, written: str) -> None:
        mode = CLAUDE_MODES.get(written.lower())
        if written.lower() == "bypasspermissions":
            self._report(
                path, "Not honoured: defaultMode bypassPermissions. The mode is auto, unless you ask for full."
            )
        if mode is None:
            self._report(path, f"Its defaultMode is not honoured, since there is no mode {one_line(written, 50)}.")
        elif self._holds(Grant(path, "mode", mode), widens=MODES.index(mode) > MODES.index(self._found.mode or "auto")):
            self._found.mode = mode

    def _add_plugin(self, grant: Grant) -> None:
        try:
            plugin = find_plugin(grant.name, self._claude_folder, self._checkouts[::-1])
            root = Path(plugin.root)
            if root.is_relative_to(self._top) and not root.is_relative_to(os.path.realpath(self._claude_folder)):
                raise ValueError("it lies in the project, where the agent can change it")
        except ValueError as error:
            self._report(grant.source, f"The plugin {grant.name} is not used: {one_line(str(error), 200)}.")
            return
        self._found.plugins.append(plugin)
        self._found.items += not_honoured(plugin.root, plugin.unused_parts(), f"the plugin {plugin.name}")

    def _read_codex_rules(self, path: str) -> None:
        try:
            found = list(islice(codex_rules(decode_text(read_bytes(Path(path)))), MAX_RULES + 1))
        except (MoorageError, ValueError) as error:
            self._report(path, f"It cannot be read: {one_line(str(error), 200)}.")
            return
        self._allow(path, [rule for decision, rule in found if decision == "allow"])
