"""`moorage mcp`: adding, listing and removing servers, and signing in to them."""

import contextlib
import re
import shlex
from typing import Any

from moorage import protocol as p
from moorage.client import BlockingClient, local_environment
from moorage.core.errors import MoorageError
from moorage.core.text import count, one_line
from moorage.features.mcp import api
from moorage.frontends.common.commands import Args, CliCommand, JsonArgs, flag, option, positional, repeated, words
from moorage.frontends.common.inputs import absolute, call_host, connect, shorten_home
from moorage.frontends.common.output import Exit, note, print_json, print_table, say

mcp = CliCommand("Manage MCP servers, or serve Moorage as one", default="list")


class ServerNameArgs(Args):
    name = positional("NAME", "the server's name")


class McpListArgs(JsonArgs):
    name = positional("NAME", "start this server, and list its tools").optional()
    check = flag("start each server, to see that it works")


@mcp.command("list", "moorage mcp list --check")
def list_servers(args: McpListArgs) -> Exit:
    """List this folder's servers, or the tools of one."""
    is_checking = args.check or args.name is not None
    with connect() as client:
        servers = _servers(client, args.name, check=is_checking)
    if args.json:
        print_json(servers)
    elif not servers:
        note("There are no MCP servers. `moorage mcp add` adds one.")
    elif args.name is None:
        rows = [(s.name, _state(s), one_line(s.target, 50), shorten_home(s.source)) for s in servers]
        print_table(("NAME", "STATUS", "SERVER", "FROM"), rows)
    elif servers[0].tools:
        print_table(("TOOL", "DESCRIPTION"), [(tool.name, one_line(tool.description, 70)) for tool in servers[0].tools])
    elif not _advice(servers[0]):
        note(f"{servers[0].name} is {_state(servers[0])}.")
    for advice in dict.fromkeys(filter(None, map(_advice, () if args.json else servers))):
        note(advice)
    return Exit.FAILED if is_checking and any(server.problem for server in servers) else Exit.COMPLETED


class McpAddArgs(Args):
    name = positional("NAME", "its tools are named mcp__NAME__tool")
    target = words("SERVER", "its URL, or -- and then its command with the arguments")
    env = repeated("NAME=VALUE", "a variable for the command", short="-e")
    header = repeated("'NAME: VALUE'", "a header for the address", short="-H")
    description = option("TEXT", "tells the model what it is for")


@mcp.command(
    "add",
    "moorage mcp add tracker https://mcp.example.com/mcp",
    "moorage mcp add docs -e 'KEY=${DOCS_KEY}' -- docs-server --stdio",
)
def add(args: McpAddArgs) -> None:
    """Add a server to your configuration, and try it."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", args.name, re.ASCII):
        raise MoorageError("usage", f"{args.name[:100]!r} is not a name. Put a word such as docs before the server.")
    table = _table(args)
    with connect() as client:
        config = client.call(p.ConfigQuery())
        if taken := _as_configured(config, args.name):
            raise MoorageError("usage", f"There is a server {taken} already. Run `moorage mcp remove {taken}` first.")
        changes = tuple(p.ConfigChange(key=("mcp", args.name, key), value=value) for key, value in table.items())
        client.call(p.ConfigMutate(revision=config.revision, changes=changes))
        say(f"Added {args.name} to {shorten_home(config.path)}.")
        _try(client, args.name)


@mcp.command("remove", "moorage mcp remove docs")
def remove(args: ServerNameArgs) -> None:
    """Remove a server from your configuration, and sign out of it."""
    with connect() as client:
        config = client.call(p.ConfigQuery())
        if (name := _as_configured(config, args.name)) is None:
            (server,) = _servers(client, args.name)
            raise MoorageError("usage", f"{server.name} is the project's. Remove it from {server.source}.")
        with contextlib.suppress(MoorageError):  # most have no sign-in
            client.call(api.McpLogout(cwd="/", name=name, environment=local_environment()))
        client.call(p.ConfigMutate(revision=config.revision, changes=(p.ConfigChange(key=("mcp", name)),)))
    say(f"Removed {name} from {shorten_home(config.path)}.")


@mcp.command("login", "moorage mcp login tracker")
def login(args: ServerNameArgs) -> None:
    """Sign in to a server in the browser."""
    from moorage.frontends.common.signin import CallbackServer

    with connect() as client:
        (server,) = _servers(client, args.name)
        with CallbackServer(server.redirect_port, f"mcp.{server.name}.oauth.redirect_port") as callback:
            place = {"cwd": absolute(None), "name": server.name}
            begun = client.call(api.McpLoginBegin(**place, port=callback.server_port, environment=local_environment()))
            query = callback.wait(begun.url)
        client.call(api.McpLoginFinish(flow_id=begun.flow_id, query=query))
        say(f"Signed in to {server.name}.")
        _try(client, server.name)


@mcp.command("logout", "moorage mcp logout tracker")
def logout(args: ServerNameArgs) -> None:
    """Sign out of a server."""
    call_host(api.McpLogout(cwd=absolute(None), name=args.name, environment=local_environment()))
    say(f"Signed out of {args.name}.")


def _table(args: McpAddArgs) -> dict[str, Any]:
    first, *rest = args.target
    if not first.strip():
        raise MoorageError("usage", "The server is empty. Give its URL, or -- and then its command.")
    if re.match(r"(?i)https?://", first):
        if rest or args.env:
            raise MoorageError("usage", "An address takes no arguments and no --env. Give a key with --header.")
        table = {"url": first, "headers": _pairs(args.header, ":", "--header 'NAME: VALUE'")}
    elif args.header:
        raise MoorageError("usage", "A command takes no --header. Give a key with --env.")
    else:
        # Sessions start it in their own folders, so a path is kept whole.
        words = [absolute(word) if word.startswith(("./", "../")) else word for word in args.target]
        program = shlex.quote(words[0]) if rest and " " in words[0] else words[0]
        table = {"command": program, "args": words[1:], "env": _pairs(args.env, "=", "--env NAME=VALUE")}
    return {key: value for key, value in (table | {"description": args.description}).items() if value}


def _pairs(given: list[str], separator: str, form: str) -> dict[str, str]:
    parts = [text.partition(separator) for text in given]
    if not all(name.strip() and found for name, found, _ in parts):
        raise MoorageError("usage", f"Write each as {form}.")
    return {name.strip(): value.strip() for name, _, value in parts}


def _as_configured(config: p.ConfigInfo, name: str) -> str | None:
    return next((key for key in config.values["mcp"] if key.lower() == name.lower()), None)


def _servers(client: BlockingClient, name: str | None, *, check: bool = False) -> tuple[api.McpServerInfo, ...]:
    return client.call(api.McpList(cwd=absolute(None), name=name, check=check, environment=local_environment())).servers


def _try(client: BlockingClient, name: str) -> None:
    (server,) = _servers(client, name, check=True)
    note(_advice(server) or f"It has {count(len(server.tools), 'tool')}, which `moorage mcp list {name}` shows.")


def _state(server: api.McpServerInfo) -> str:
    return server.status.replace("_", " ") + (f" ({count(len(server.tools), 'tool')})" if server.tools else "")


def _advice(server: api.McpServerInfo) -> str:
    if server.status == "untrusted":
        return f"{shorten_home(server.source)} is not in use. Read it, and run `moorage trust` to use it."
    return f"{server.name}: {server.problem.rstrip('.')}." if server.problem else ""
