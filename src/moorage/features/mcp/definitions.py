"""Finds and parses a folder's servers, without starting any or importing the SDK. Every function here blocks."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from moorage.config.connections import Connections
from moorage.config.kinds import Seconds, Switch, Text
from moorage.config.loader import MAX_CONFIG_BYTES, decode_text, normalize_setting, parse_table, read_bytes
from moorage.config.other_agents import other_keys, texts_of, without_comments
from moorage.config.project import ProjectFile, nearest_file, project_file, project_folder
from moorage.core.rules import EXTERNAL_PREFIX
from moorage.core.text import parse_json, parse_toml
from moorage.core.values import McpServer
from moorage.features.mcp import other_agents
from moorage.features.mcp.api import MCP, McpPromptInfo
from moorage.features.mcp.translations import UNSUPPORTED
from moorage.plugin import MoorageError, ToolError
from moorage.store.packing import digest
from moorage.store.projects import ProjectStore
from moorage.tools.external import ToolDeclaration

MIN_SECRET_CHARACTERS = 8

_SHARED_FILE = ".mcp.json"
_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")
_SECRET_NAME = re.compile(r"(?i)key|token|secret|password|authorization|credential")
_SECRET_OPTION = re.compile(r"(?i)--[\w-]*(key|token|secret|password)")
_ONLY_CHOOSING_TOOLS = {"enabled", "tools", "disabled_tools"}
_SHELL_VARIABLES = ("_", "PWD", "OLDPWD", "SHLVL")
# What other agents call the same settings.
_SYNONYMS = {"httpurl": "url", "serverurl": "url", "environment": "env", "callbackport": "redirect_port"}

_Words = Annotated[tuple[str, ...], Meta(description='a list of texts, such as ["a", "b"]')]


class OAuthSettings(Struct, frozen=True):
    """For a server whose OAuth clients are registered by hand."""

    client_id: Text | None = None
    client_secret: Text | None = None
    issuer: Text | None = None
    scope: Text | None = None
    redirect_port: Annotated[int, Meta(ge=0, le=65535, description="a port number")] = 0
    redirect_host: Annotated[Literal["127.0.0.1", "localhost"], Meta(description="127.0.0.1 or localhost")] = (
        "127.0.0.1"
    )


class ServerDefinition(Struct, frozen=True):
    """An `[mcp.NAME]` table, or an entry of `.mcp.json`."""

    command: Annotated[str | tuple[str, ...], Meta(description='a program, as "prog" or ["prog", "--flag"]')] = ()
    args: _Words = ()
    env: dict[str, str] = {}
    cwd: Text | None = None
    url: Text | None = None
    headers: dict[str, str] = {}
    type: Annotated[
        Literal["stdio", "local", "http", "streamable-http", "streamablehttp", "remote", "sse"],
        Meta(description="stdio, http or sse"),
    ] = "http"
    oauth: OAuthSettings = OAuthSettings()
    description: Annotated[str, Meta(description="some text in quotes")] = ""
    tools: _Words = ("*",)
    disabled_tools: _Words = ()
    enabled: Switch = True
    sandbox: Switch | None = None
    startup_timeout_seconds: Seconds = 60
    timeout_seconds: Seconds = 600
    idle_seconds: Seconds = 600


class ServerLaunch(Struct, frozen=True):
    """Everything needed to start a server. Sessions share a server if their launches have the same `key`."""

    name: str
    definition: ServerDefinition  # with its variables filled in, and its `args` in `command`
    cwd: str
    environment: Mapping[str, str]
    roots: tuple[str, ...] = ()  # the folders that the server is told of
    sandbox: tuple[str, bool] | None = None  # the session in whose sandbox it runs, and whether that is read-only
    entered: tuple[list[str], dict[str, str]] | None = None  # the command and environment that enter that sandbox

    @property
    def key(self) -> str:
        return digest(msgspec.json.encode(replace(self, entered=None), order="sorted"))

    @property
    def secrets(self) -> list[str]:
        query = parse_qsl((self.definition.url or "").partition("?")[2])
        given = (*self.definition.env.items(), *self.definition.headers.items(), *query)
        values = [value.split()[-1] for name, value in given if _SECRET_NAME.search(name) and value.strip()]
        words = [part for word in self.definition.command for part in word.split("=", 1)]
        values += [value for option, value in pairwise(words) if _SECRET_OPTION.fullmatch(option) and value[:1] != "-"]
        return [value for value in values if len(value) >= MIN_SECRET_CHARACTERS]


class ServerEntry(Struct, frozen=True, kw_only=True):
    """A server that was found. It has a `launch` only if its `status` is stopped."""

    name: str
    source: str
    target: str = ""
    launch: ServerLaunch | None = None
    status: Literal["stopped", "disabled", "untrusted", "broken"] = "stopped"
    problem: str = ""
    unused: tuple[str, ...] = ()  # another agent's settings that are not honoured


class ServerListing(Struct, frozen=True):
    tools: tuple[ToolDeclaration, ...]
    has_resources: bool
    instructions: str
    prompts: tuple[McpPromptInfo, ...] = ()


class LoginRequiredError(ToolError):
    """The server needs an OAuth sign-in."""


class SessionExpiredError(ToolError):
    """The server no longer knows this connection, and did not take the request."""


class OutcomeUnknownError(ToolError):
    """The server may have acted on the request."""


def find_servers(
    cwd: Path, connections: Connections, projects: ProjectStore, attached: Sequence[McpServer] = ()
) -> list[ServerEntry]:
    """If names clash, an editor's server wins over the project's, and the project's over the user's."""
    finder = _Finder(cwd, connections)
    entries: dict[str, ServerEntry] = {}
    for file in other_agents.user_files(cwd, connections) if connections.config.permissions.from_other_agents else ():
        entries |= finder.entries(file.servers, file.path, variables=file.variables)
        entries |= _broken_file(file.path, file.problem) if file.problem else {}
    entries |= finder.entries(MCP.of(connections.config), str(connections.file), is_ours=True)
    not_trusted: dict[str, ServerEntry] = {}
    for listed in project_files(cwd, connections.environment):
        if listed.path.name == _SHARED_FILE or connections.config.permissions.from_other_agents:
            (entries if projects.trusts(cwd, listed) else not_trusted).update(finder.in_project_file(listed, entries))
    if own := project_file(cwd, connections.file):
        # Its servers replace the user's whole. The merged configuration would join their arguments.
        found = finder.entries(_tables_in(own), str(own.path), is_ours=True)
        (not_trusted if connections.untrusted else entries).update(found)
    entries |= {server.name: _attached(server, cwd, finder.environment) for server in attached}
    untrusted = [replace(e, launch=None, status="untrusted", problem="") for e in not_trusted.values()]
    return [*entries.values(), *untrusted]


def project_files(cwd: Path, environment: Mapping[str, str]) -> list[ProjectFile]:
    """Return the project's files with servers for other agents."""
    return list(filter(None, [*other_agents.translated_project_files(cwd, environment), servers_file(cwd)]))


class _Finder:
    def __init__(self, cwd: Path, connections: Connections) -> None:
        self._cwd, self._connections, self._top = cwd, connections, project_folder(cwd)
        hidden = {*connections.key_variables(), *_SHELL_VARIABLES}
        given = {**connections.environment, **connections.others.variables}
        self.environment = {name: value for name, value in given.items() if name not in hidden}
        self._variables = {"workspaceFolder": str(self._top), "CLAUDE_PROJECT_DIR": str(self._top), **given}

    def in_project_file(self, file: ProjectFile, earlier: Mapping[str, ServerEntry]) -> dict[str, ServerEntry]:
        is_beside = file.path.name == _SHARED_FILE and self._cwd.is_relative_to(file.path.parent)
        folder = file.path.parent if is_beside else self._top
        try:
            return self.entries(_listed_in(file), str(file.path), folder, earlier=earlier)
        except ToolError as error:
            return _broken_file(str(file.path), str(error))

    def entries(
        self,
        tables: Mapping[str, Any],
        source: str,
        folder: Path | None = None,
        *,
        variables: Mapping[str, str] = {},
        is_ours: bool = False,
        earlier: Mapping[str, ServerEntry] = {},
    ) -> dict[str, ServerEntry]:
        """`variables` are filled in, and added to a server's own. A table may just limit an `earlier` one's tools."""
        found, folder = {}, folder or self._cwd
        switched_off = self._switched_off() if tables and not is_ours else ()
        for name, given in tables.items():
            entry = found[name] = ServerEntry(name=name, source=source, unused=() if is_ours else _unused(given))
            try:
                written = _parse(name, msgspec.json.encode(given), is_ours=is_ours)
                entry = found[name] = replace(entry, target=_target(written), status="disabled")
                if written.enabled and name not in switched_off:
                    if UNSUPPORTED in given:
                        raise ToolError(str(given[UNSUPPORTED]))
                    if name in earlier and given and given.keys() <= _ONLY_CHOOSING_TOOLS:
                        found[name] = _with_tools_of(written, earlier[name])
                        continue
                    filled = _fill_variables(written, self._variables | dict(variables), folder)
                    launch = _launch(name, replace(filled, env={**variables, **filled.env}), folder, self.environment)
                    found[name] = replace(entry, launch=launch, status="stopped")
            except (ToolError, MoorageError) as error:
                found[name] = replace(entry, status="broken", problem=str(error).rstrip("."))
        return found

    def _switched_off(self) -> list[str]:
        """Return the servers that the user has turned off in Claude Code, for this project."""
        if not self._connections.config.permissions.from_other_agents:
            return []
        kept = other_agents.claude_project(self._cwd, self._connections.environment)
        names = [*texts_of(kept, "disabledMcpServers"), *texts_of(kept, "disabledMcpjsonServers")]
        return [name.replace(":", "_") for name in (*names, *self._connections.others.disabled_servers)]


def _with_tools_of(chosen: ServerDefinition, entry: ServerEntry) -> ServerEntry:
    if entry.launch is None:
        return entry
    old = entry.launch.definition
    tools = old.tools if chosen.tools == ("*",) else chosen.tools
    definition = replace(old, tools=tools, disabled_tools=(*old.disabled_tools, *chosen.disabled_tools))
    return replace(entry, launch=replace(entry.launch, definition=definition))


def _broken_file(path: str, problem: str) -> dict[str, ServerEntry]:
    name = Path(path).name
    return {name: ServerEntry(name=name, source=path, status="broken", problem=problem)}


def _unused(given: object) -> tuple[str, ...]:
    known = " ".join([*ServerDefinition.__struct_fields__, *_SYNONYMS, "disabled"])
    return tuple(other_keys(given, known)) if isinstance(given, dict) else ()


def slash_name(group: str, prompt: str) -> str:
    return f"{EXTERNAL_PREFIX}{group}__{re.sub(r'[^A-Za-z0-9_.-]', '_', prompt)}"


def servers_file(cwd: Path) -> ProjectFile | None:
    """Return the project's `.mcp.json`, with no content if it cannot be read."""
    if (path := nearest_file(cwd, _SHARED_FILE)) is None:
        return None
    try:
        return ProjectFile(path, read_bytes(path))
    except MoorageError:
        return ProjectFile(path, b"")


def _attached(server: McpServer, cwd: Path, environment: Mapping[str, str]) -> ServerEntry:
    """The editor has already filled in this server's variables."""
    is_sse = (server.url or "").partition("?")[0].rstrip("/").endswith("/sse")
    given = ServerDefinition(command=server.command, env=server.env, url=server.url, headers=server.headers)
    found = ServerEntry(name=server.name, source="the editor")
    try:
        launch = _launch(server.name, replace(given, type="sse") if is_sse else given, cwd, environment)
    except ToolError as error:
        return replace(found, status="broken", problem=str(error))
    return replace(found, launch=launch)


def _listed_in(file: ProjectFile) -> dict[str, Any]:
    if len(file.content) > MAX_CONFIG_BYTES:
        raise ToolError(f"it is larger than {MAX_CONFIG_BYTES >> 20} MiB")
    if not file.content and not os.access(file.path, os.R_OK):
        raise ToolError("it cannot be read")
    try:
        whole = parse_json(without_comments(decode_text(file.content)).strip() or "{}")
    except ValueError as error:
        raise ToolError(f"it is not valid JSON ({error})") from None
    tables = {normalize_setting(key): value for key, value in whole.items()} if isinstance(whole, dict) else {}
    if not isinstance(servers := tables.get("mcpservers", tables.get("servers", whole)), dict):
        raise ToolError('it must have the form {"mcpServers": {"NAME": {"command": "…"}}}')
    return {name: given for name, given in servers.items() if name != "$schema"}


def _tables_in(file: ProjectFile) -> dict[str, Any]:
    try:
        whole = parse_toml(decode_text(file.content))
    except ValueError:
        return {}  # the file is untrusted, or the session would have reported its error
    return next((tables for key, tables in whole.items() if key.lower() == "mcp" and isinstance(tables, dict)), {})


@lru_cache(maxsize=1024)  # every turn reads them all
def _parse(name: str, encoded: bytes, *, is_ours: bool) -> ServerDefinition:
    """An unknown setting is an error in our own file. In `.mcp.json` it may be another agent's, and is ignored."""

    def known(kind: type[Struct], table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        fields = {normalize_setting(field): field for field in kind.__struct_fields__} | _SYNONYMS
        named = {
            fields.get(normalize_setting(key), key): value for key, value in table.items() if value not in (None, "")
        }
        return {key: value for key, value in named.items() if is_ours or key in kind.__struct_fields__}

    if not isinstance(given := msgspec.json.decode(encoded), dict):
        raise ToolError("it must be a table of settings, with a `command` or a `url`")
    table = known(ServerDefinition, {key: value for key, value in given.items() if key.lower() != "disabled"})
    is_off = next((str(value).lower() for key, value in given.items() if key.lower() == "disabled" and value), "false")
    if is_off not in ("true", "false"):
        raise ToolError("its `disabled` must be true or false")
    if is_off == "true":
        table["enabled"] = False
    sign_in = {} if table.get("oauth") is True else table.get("oauth") or {}
    if isinstance(sign_in, dict) and "callbackport" in map(normalize_setting, sign_in):
        sign_in = {"redirect_host": "localhost"} | sign_in  # Claude Code's setting, so its address was registered
    table |= {"oauth": known(OAuthSettings, sign_in)}
    return parse_table(ServerDefinition, table, f"mcp.{name}" if is_ours else name)


def _target(written: ServerDefinition) -> str:
    command = [written.command] if isinstance(written.command, str) else written.command
    return " ".join([*command, *written.args]) if any(command) else (written.url or "").partition("?")[0]


def _fill_variables(written: ServerDefinition, variables: Mapping[str, str], folder: Path) -> ServerDefinition:
    """A variable's value stays one argument, even if it has spaces."""

    def value(found: re.Match[str]) -> str:
        name, default = found.groups()
        if name not in variables and default is None:
            raise ToolError(f"the variable {name} is not set")
        return variables.get(name) or default or ""

    def fill(text: str) -> str:
        is_at_home = text.startswith("~/") and "HOME" in variables
        return _VARIABLE.sub(value, "${HOME}" + text[1:] if is_at_home else text)

    words = written.command
    if isinstance(words, str):
        is_one = bool(words) and (" " not in words or os.path.isfile(folder / fill(words)))  # noqa: PTH113
        try:
            words = (words,) if is_one else tuple(shlex.split(words))
        except ValueError:
            raise ToolError("its `command` has a quote that is not closed") from None
    oauth = written.oauth
    return replace(
        written,
        command=tuple(map(fill, (*words, *written.args))) if words else (),
        args=(),
        env={name: fill(text) for name, text in written.env.items()},
        cwd=written.cwd and fill(written.cwd),
        url=written.url and fill(written.url),
        headers={name: fill(text) for name, text in written.headers.items()},
        oauth=replace(oauth, client_id=fill(oauth.client_id or ""), client_secret=fill(oauth.client_secret or "")),
    )


def _launch(name: str, definition: ServerDefinition, folder: Path, environment: Mapping[str, str]) -> ServerLaunch:
    if bool(definition.command) == bool(definition.url):
        raise ToolError("it needs either a `command` or a `url`")
    if definition.url and not re.fullmatch(r"(?i)https?://[^\s/]+\S*", definition.url):
        raise ToolError("its `url` is not an http or https address")
    for header, text in definition.headers.items():
        if not (
            re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", header, re.ASCII) and text.isascii() and text.strip().isprintable()
        ):
            raise ToolError(f"its header {header[:100]!r} has characters that no header can have")
    if definition.oauth.client_secret and not definition.oauth.issuer:
        raise ToolError("`oauth.client_secret` needs `oauth.issuer`, the only server that may be sent it")
    return ServerLaunch(name, definition, str(folder / (definition.cwd or ".")), environment)
