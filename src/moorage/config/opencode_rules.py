"""Translates the permissions and policies in opencode.json, of its versions 1 and 2, into deny and ask rules.

In opencode the last rule that matches wins, so a restriction can have exceptions. Our rules cannot. A deny rule with
exceptions therefore becomes an ask rule, which lets the user make them.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any, Literal, NamedTuple

from moorage.config.other_agents import entry_of, table_of
from moorage.core.rules import EXTERNAL_PREFIX

MAX_ENTRIES = 500  # each is compared with all that follow it
FILE_NAMES = ("opencode.json", "opencode.jsonc")
SYSTEM_FOLDERS = ("/etc/opencode", "/Library/Application Support/opencode")

_FAMILIES = {"bash": "Bash", "edit": "Edit", "read": "Read", "webfetch": "WebFetch", "websearch": "WebSearch"}
_SYNONYMS = {"shell": "bash", **dict.fromkeys(("write", "patch", "apply_patch", "multiedit"), "edit")}
_NEED_NO_RULE = ("doom_loop", "browser", "execute", "experimental_image_generate")  # Moorage has no such tools
# Any other name is taken for an MCP server or one of its tools.
_BUILT_IN_NAME = re.compile(r"\*|[a-z]+|external_directory|opencode_\w+")
_MCP_NAME = re.compile(r"[\w*-]{1,200}", re.ASCII)
_ACTIONS = ("allow", "ask", "deny")
_SWITCHES = {"true": "allow", "false": "deny"}
_FIELDS = ("action", "resource", "effect")


class _Entry(NamedTuple):
    tool: str
    pattern: str
    action: str

    def __str__(self) -> str:
        return f"{self.tool} {self.pattern} ({self.action})"

    @property
    def restricts(self) -> bool:
        """To ask about every use of a tool is left to Moorage's mode, since here commands run in a sandbox."""
        is_blanket = (self.action, self.pattern) == ("ask", "*")
        return not (self.action == "allow" or is_blanket or self.tool in _NEED_NO_RULE)

    def covers(self, other: "_Entry") -> bool:
        """Whether it matches all that the other does. A `?` does not match all that a `*` does."""
        pattern = re.sub(r"[\[?]", r"[\g<0>]", self.pattern)
        return fnmatchcase(other.tool, self.tool) and fnmatchcase(other.pattern, pattern)


def opencode_rules(settings: object) -> Iterator[tuple[Literal["deny", "ask"] | None, str]]:
    """Yield each rule after its kind. A restriction that cannot be translated has None, and words that name it."""
    servers = {re.sub(r"[^\w-]", "_", name).lower() for name in listed_servers(settings)}
    yield from _translate(_permissions(settings), servers)
    yield from _translate(_policies(settings), servers)  # no permission makes an exception to these
    yield from ((None, json.dumps(given, ensure_ascii=False)) for given in _malformed(settings))


def unused_entries(settings: object) -> list[str]:
    """Name the permissions that are no restrictions."""
    return [f"permission {entry}" for entry in islice(_permissions(settings), MAX_ENTRIES) if not entry.restricts]


def listed_servers(settings: object) -> Mapping[str, Any]:
    """Version 1 lists them in `mcp`, and version 2 in `mcp.servers`, beside `mcp.timeout`."""
    listed = table_of(settings, "mcp")
    return {name: listed[name] for name in listed if name not in ("servers", "timeout")} | table_of(listed, "servers")


def _translate(given: Iterable[_Entry], servers: set[str]) -> Iterator[tuple[Literal["deny", "ask"] | None, str]]:
    entries = list(islice(given, MAX_ENTRIES + 1))
    if len(entries) > MAX_ENTRIES:
        yield None, f"all after the first {MAX_ENTRIES:,}"
    for at, entry in enumerate(entries[:MAX_ENTRIES]):
        later = [other for other in entries[at + 1 :] if other.action in _ACTIONS]
        if not entry.restricts:
            continue
        action = next((other.action for other in reversed(later) if other.covers(entry)), entry.action)
        if action == "allow":
            continue
        if not (rules := _rules(entry, servers)) or action not in ("deny", "ask"):
            yield None, str(entry)
        elif action == "ask" or any(other.action != "deny" and entry.covers(other) for other in later):
            yield from (("ask", rule) for rule in rules)
        else:
            yield from (("deny", rule) for rule in rules)


def _permissions(settings: object) -> Iterator[_Entry]:
    for tool, is_on in table_of(settings, "tools").items():
        yield _entry(tool, "*", _SWITCHES.get(str(is_on).lower(), is_on))
    permission = entry_of(settings, "permission")
    tools = permission if isinstance(permission, dict) else {"*": permission} if permission else {}
    for tool, given in tools.items():
        for pattern, action in given.items() if isinstance(given, dict) else [("*", given)]:
            yield _entry(tool, pattern, action)
    yield from (_entry(*statement) for statement in _statements(settings, "permissions"))


def _policies(settings: object) -> Iterator[_Entry]:
    for table in (table_of(settings, "experimental"), settings):
        for action, resource, effect in _statements(table, "policies"):
            kind, _, name = resource.partition(":")
            if action == "tool.use":
                yield _entry(kind, name or "*", effect)
            elif (action, kind) == ("integration.use", "mcp"):
                yield _entry(f"{name}_*", "*", effect)
            else:
                yield _entry(action, resource, effect)


def _statements(table: object, key: str) -> Iterator[tuple[str, str, str]]:
    return filter(None, map(_statement, _listed(table, key)))


def _listed(table: object, key: str) -> list[object]:
    listed = entry_of(table, key) or []
    return listed if isinstance(listed, list) else [listed]


def _statement(given: object) -> tuple[str, str, str] | None:
    """Return None if it has another form. With a further key, a missing resource may be a misspelt one."""
    action, resource, effect = (entry_of(given, field) for field in _FIELDS)
    if isinstance(given, dict) and len(given) == len(_FIELDS) - 1:
        resource = "*"
    if isinstance(action, str) and isinstance(resource, str) and isinstance(effect, str):
        return action.strip().lower(), resource.strip(), effect
    return None


def _malformed(settings: object) -> Iterator[object]:
    if (tools := entry_of(settings, "tools")) and not isinstance(tools, dict):
        yield {"tools": tools}
    for table, key in (
        (settings, "permissions"),
        (settings, "policies"),
        (table_of(settings, "experimental"), "policies"),
    ):
        yield from (given for given in _listed(table, key) if not _statement(given))


def _entry(tool: str, pattern: str, action: object) -> _Entry:
    tool = tool.strip().lower()
    return _Entry(_SYNONYMS.get(tool, tool), pattern.strip(), str(action).strip().lower())


def _rules(entry: _Entry, servers: set[str]) -> list[str]:
    family, pattern = _FAMILIES.get(entry.tool), entry.pattern.replace("\\", "\\\\")
    if family is None:
        is_built_in = entry.tool not in servers and _BUILT_IN_NAME.fullmatch(entry.tool)
        is_of_a_server = pattern == "*" and _MCP_NAME.fullmatch(entry.tool) and not is_built_in
        built_in = [family for tool, family in _FAMILIES.items() if fnmatchcase(tool, entry.tool)]
        return built_in + _mcp_rules(entry.tool, servers) if is_of_a_server else []
    if pattern == "*":
        return [family]
    if family == "WebFetch":  # its pattern matches a whole URL, and ours a host
        return []
    if family in ("Read", "Edit"):
        pattern = _path_pattern(re.sub(r"^(\$HOME|\{env:HOME\})(?=/|$)", "~", pattern))
    else:
        pattern = pattern.replace("?", "*")  # ours take a `?` literally
    if not pattern or re.search(r"\{(env|file):", pattern):
        return []
    if family == "Bash" and pattern.endswith(":*"):  # ours take that for any arguments, so `db:*` would miss `db:drop`
        return [f"Bash({pattern})", f"Bash({pattern}*)"]
    return [f"{family}({pattern})"]


def _mcp_rules(name: str, servers: set[str]) -> list[str]:
    """opencode joins a server and a tool with `_`. Unless this file has the server, any `_` may be that one."""
    splits = [(name[: found.start()], name[found.end() :]) for found in re.finditer("_", name)]
    known = [(server, tool) for server, tool in splits if server in servers]
    if name in servers or not splits:
        return [EXTERNAL_PREFIX + name]
    rules = [f"{EXTERNAL_PREFIX}{_group_name(server)}__{tool}" for server, tool in known or splits]
    may_name_a_server = not known and name.endswith("*") and not name.endswith("_*")
    return [*rules, EXTERNAL_PREFIX + _group_name(name)] if may_name_a_server else rules


def _group_name(server: str) -> str:
    """In the name of a tool here, a server's name has no `_` at its ends, and never two in a row."""
    return re.sub("_+", "_", server).strip("_")


def _path_pattern(pattern: str) -> str:
    """In opencode, `*` also matches across folders."""
    if "/" not in pattern:
        return pattern
    names = pattern.split("/")
    return "/".join("**" if not name.strip("*") and name else re.sub(r"^\*+", "**/*", name) for name in names)
