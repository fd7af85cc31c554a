"""Finds the servers that are set up for Claude Code, its plugins and Codex. Every function here blocks."""

import os
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from moorage.config.claude_plugins import ClaudePlugin
from moorage.config.connections import Connections
from moorage.config.other_agents import agent_folder, home_folder, read_settings, table_of, texts_of
from moorage.config.project import ProjectFile, main_checkout, nearest_file, project_folder

MAX_STATE_BYTES = 64 << 20  # Claude Code keeps much else in the file with its servers

_CODEX_NAMES = {
    "http_headers": "headers",
    "startup_timeout_sec": "startup_timeout_seconds",
    "tool_timeout_sec": "timeout_seconds",
    "enabled_tools": "tools",
}


class ServerFile(Struct, frozen=True):
    """A file's servers by name, or the `problem` in reading it. `variables` can be filled into their settings."""

    path: str
    servers: Mapping[str, Any] = {}
    variables: Mapping[str, str] = {}
    problem: str = ""


def user_files(cwd: Path, connections: Connections) -> Iterator[ServerFile]:
    """Yield the user's own files. Of two servers with the same name, the later is used."""
    yield _codex_file(f"{agent_folder('.codex', connections.environment)}/config.toml")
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


def codex_project_file(cwd: Path, environment: Mapping[str, str]) -> ProjectFile | None:
    """Return the project's servers for Codex, as JSON in our own names."""
    path = nearest_file(cwd, ".codex/config.toml", besides=Path(agent_folder(".codex", environment), "config.toml"))
    servers = _codex_file(str(path)).servers if path else {}
    return ProjectFile(path, msgspec.json.format(msgspec.json.encode(servers))) if path and servers else None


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


def _codex_file(path: str) -> ServerFile:
    try:
        servers = table_of(read_settings(path), "mcp_servers")
    except ValueError:
        return ServerFile(path)  # the reader of its other settings names the cause
    return ServerFile(path, {name: _from_codex(given) for name, given in servers.items()})


def _from_codex(given: object) -> object:
    if not isinstance(given, dict):
        return given
    table = {_CODEX_NAMES.get(key, key): value for key, value in given.items()}
    headers = table_of(table, "headers") | {h: f"${{{v}:-}}" for h, v in table_of(table, "env_http_headers").items()}
    for variable in texts_of(table, "bearer_token_env_var"):
        headers["Authorization"] = f"Bearer ${{{variable}}}"
    if isinstance(milliseconds := table.pop("startup_timeout_ms", None), int):
        table["startup_timeout_seconds"] = milliseconds / 1000
    passed = {name: f"${{{name}:-}}" for name in texts_of(table, "env_vars") if name.isidentifier()}
    table |= {"headers": headers, "env": passed | table_of(table, "env")}
    translated = ("env_http_headers", "bearer_token_env_var", "env_vars")
    return {key: value for key, value in table.items() if key not in translated and value != {}}
