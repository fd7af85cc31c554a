"""Finds the servers that are set up for other agents. Every function here blocks."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from moorage.config.claude_plugins import ClaudePlugin
from moorage.config.connections import Connections
from moorage.config.opencode_rules import FILE_NAMES
from moorage.config.other_agents import agent_folder, home_folder, read_settings, table_of
from moorage.config.project import ProjectFile, first_file, main_checkout, project_folder
from moorage.features.mcp.translations import codex_servers, opencode_servers, pi_servers

MAX_STATE_BYTES = 64 << 20  # Claude Code keeps much else in the file with its servers

_Translate = Callable[[Mapping[str, Any]], dict[str, Any]]
# For each file: the agent's folder, the file's name, the project's folders that may hold it, and its translation.
_TRANSLATED: list[tuple[str, str, tuple[str, ...], _Translate]] = [
    (".pi", "mcp.json", (".pi/",), pi_servers),
    *((".opencode", name, ("", ".opencode/"), opencode_servers) for name in FILE_NAMES),
    (".codex", "config.toml", (".codex/",), codex_servers),
]


class ServerFile(Struct, frozen=True):
    """A file's servers by name, or the `problem` in reading it. `variables` can be filled into their settings."""

    path: str
    servers: Mapping[str, Any] = {}
    variables: Mapping[str, str] = {}
    problem: str = ""


def user_files(cwd: Path, connections: Connections) -> Iterator[ServerFile]:
    """Yield the user's own files. Of two servers with the same name, the later is used."""
    for agent, name, _, translate in _TRANSLATED:
        yield _translated_file(f"{agent_folder(agent, connections.environment)}/{name}", translate)
    for plugin in connections.others.plugins:
        yield from _plugin_files(plugin)
    yield _claude_file(cwd, connections.environment)


def claude_project(cwd: Path, environment: Mapping[str, str]) -> dict[str, Any]:
    """Return what Claude Code keeps for this project outside of it, such as its local servers."""
    try:
        projects = _claude_state(_state_path(environment))[1]
    except ValueError:
        return {}  # the list of servers names the cause
    top = project_folder(cwd)
    return (
        next(filter(None, (projects.get(str(folder)) for folder in (cwd, top, main_checkout(top)))), {})
        if projects
        else {}
    )


def translated_project_files(cwd: Path, environment: Mapping[str, str]) -> Iterator[ProjectFile]:
    """Yield the project's servers for pi, opencode and Codex, as JSON in our own names."""
    top = project_folder(cwd)
    levels = dict.fromkeys([cwd, top, main_checkout(top)])
    for agent, name, folders, translate in _TRANSLATED:
        users_own = Path(agent_folder(agent, environment), name)
        for path in filter(None, (first_file(levels, folder + name, besides=users_own) for folder in folders)):
            if servers := _translated_file(path, translate).servers:
                yield ProjectFile(Path(path), msgspec.json.format(msgspec.json.encode({"mcpServers": servers})))


def _claude_file(cwd: Path, environment: Mapping[str, str]) -> ServerFile:
    path = _state_path(environment)
    try:
        servers = _claude_state(path)[0]
    except ValueError as error:
        return ServerFile(path, problem=f"it cannot be read ({error})")
    return ServerFile(path, servers | table_of(claude_project(cwd, environment), "mcpServers"))


def _state_path(environment: Mapping[str, str]) -> str:
    return f"{environment.get('CLAUDE_CONFIG_DIR') or home_folder(environment)}/.claude.json"


def _claude_state(path: str) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Return the user's servers, and the settings of each project's servers by its folder."""
    try:
        info = os.stat(path)  # noqa: PTH116
    except OSError:
        return {}, {}
    return _read_claude_state(path, (info.st_ino, info.st_size, info.st_mtime_ns))


@lru_cache(maxsize=4)  # the file may be large, and every turn needs it
def _read_claude_state(path: str, _version: object) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    state = read_settings(path, MAX_STATE_BYTES)
    projects = {folder: kept for folder, kept in table_of(state, "projects").items() if isinstance(kept, dict)}
    about_servers = {f: {key: kept[key] for key in kept if "mcp" in key.lower()} for f, kept in projects.items()}
    return table_of(state, "mcpServers"), about_servers


def _plugin_files(plugin: ClaudePlugin) -> Iterator[ServerFile]:
    def named(path: str, table: Mapping[str, Any]) -> ServerFile:
        listed = table_of(table, "mcpServers") or table
        return ServerFile(path, {f"plugin_{plugin.name}_{name}": listed[name] for name in listed}, plugin.variables)

    for path in plugin.paths("mcpServers", ".mcp.json"):
        try:
            yield named(path, read_settings(path))
        except ValueError as error:
            yield ServerFile(path, problem=f"it cannot be read ({error})")
    yield from (named(plugin.root, table) for table in plugin.tables("mcpServers"))


def _translated_file(path: str, translate: _Translate) -> ServerFile:
    try:
        return ServerFile(path, translate(read_settings(path)))
    except ValueError:
        return ServerFile(path)  # the reader of the agent's other settings names the cause
