"""Translates the servers in the settings of Codex, opencode and pi into the form of `.mcp.json`."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from moorage.config.opencode_rules import listed_servers
from moorage.config.other_agents import entry_of, table_of, texts_of

UNSUPPORTED = "not_supported"  # a server with this setting is not started, and its value says why

_CODEX_NAMES = {
    "http_headers": "headers",
    "startup_timeout_sec": "startup_timeout_seconds",
    "tool_timeout_sec": "timeout_seconds",
    "enabled_tools": "tools",
}
_PI_EXPOSURES = ("codemode", "codemode-deferred", "deferred", "direct", "hidden")
_OPENCODE_VARIABLE = re.compile(r"\{env:([A-Za-z_]\w*)\}")


def codex_servers(settings: Mapping[str, Any]) -> dict[str, Any]:
    servers = table_of(settings, "mcp_servers")
    return {name: _from_codex(given) if isinstance(given, dict) else given for name, given in servers.items()}


def opencode_servers(settings: Mapping[str, Any]) -> dict[str, Any]:
    servers = {
        **listed_servers(settings),
        **_no_table(settings, "mcp"),
        **_no_table(entry_of(settings, "mcp"), "servers"),
    }
    return {name: _from_opencode(given) for name, given in servers.items() if not _only_switches_on(given)}


def pi_servers(settings: Mapping[str, Any]) -> dict[str, Any]:
    servers = table_of(settings, "mcpServers") | _no_table(settings, "mcpServers")
    translated = {name: _from_pi(given) if isinstance(given, dict) else given for name, given in servers.items()}
    return {name: table for name, table in translated.items() if not _only_switches_on(table)}


def _no_table(settings: object, key: str) -> dict[str, Any]:
    """Return an entry that reports the setting, if it is not a table."""
    given = entry_of(settings, key)
    is_wrong = given and not isinstance(given, dict)
    return {key: {UNSUPPORTED: 'it must have the form {"NAME": {"command": …}}'}} if is_wrong else {}


def _from_codex(given: dict[str, Any]) -> dict[str, Any]:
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


def _from_opencode(given: object) -> object:
    if not isinstance(given, dict):
        return given
    text = msgspec.json.encode(given).decode()
    table = _with_numeric_callback(msgspec.json.decode(_OPENCODE_VARIABLE.sub(r"${\1:-}", text)))
    if "{file:" in text:
        table[UNSUPPORTED] = "Moorage does not fill in `{file:…}`. Use `{env:NAME}`"
    return table


def _from_pi(given: dict[str, Any]) -> dict[str, Any]:
    """Of how pi exposes a tool, only `hidden` has a meaning here."""
    table = _with_numeric_callback({key: value for key, value in given.items() if "exposure" not in key.lower()})
    exposures = {pattern: str(how).lower() for pattern, how in table_of(given, "toolExposure").items()}
    usual = str(entry_of(given, "exposure") or "direct").lower()
    if not isinstance(entry_of(given, "toolExposure") or {}, dict):
        table[UNSUPPORTED] = 'its `toolExposure` must have the form {"TOOL": "hidden"}'
    if unknown := [how for how in (usual, *exposures.values()) if how not in _PI_EXPOSURES]:
        table[UNSUPPORTED] = f"there is no exposure {unknown[0][:50]!r}. Use direct, deferred, codemode or hidden"
    if exposures.pop("*", usual) == "hidden":
        table["tools"] = [pattern for pattern, how in exposures.items() if how != "hidden"]
    if hidden := [pattern for pattern, how in exposures.items() if how == "hidden"]:
        table["disabled_tools"] = hidden
    values = (value for key in ("env", "headers", "oauth") for value in table_of(given, key).values())
    if any(str(value).startswith("!") for value in values):
        table[UNSUPPORTED] = "Moorage does not run a `!command` for a value. Use `${NAME}`"
    return table


def _with_numeric_callback(table: dict[str, Any]) -> dict[str, Any]:
    """A client that was registered for opencode or pi is called back at 127.0.0.1, and not at localhost."""
    sign_in = table_of(table, "oauth")
    return table | {"oauth": {"redirect_host": "127.0.0.1"} | sign_in} if entry_of(sign_in, "callbackPort") else table


def _only_switches_on(table: object) -> bool:
    """Such an entry is about a server that another file defines, and must not replace it."""
    return isinstance(table, dict) and table in ({}, {"enabled": True}, {"disabled": False})
