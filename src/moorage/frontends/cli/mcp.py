"""`moorage mcp`: adding, listing and removing servers, and signing in to them."""

import contextlib
import re
import shlex
from argparse import Namespace
from typing import Any

from moorage import protocol as p
from moorage.client import BlockingClient, local_environment
from moorage.core.errors import MoorageError
from moorage.core.text import count, one_line
from moorage.frontends.common.arguments import Parser
from moorage.frontends.common.inputs import absolute, connect, shorten_home
from moorage.frontends.common.output import Exit, note, print_json, print_table, say


def declare(parser: Parser) -> None:
    parser.json().set_defaults(handler=show, name=None, check=False)
    listing = parser.command("list", show, "List this folder's servers, or the tools of one").json()
    listing.add_argument("name", metavar="NAME", nargs="?", help="start this server, and list its tools")
    listing.flag("--check", help="start each server, to see that it works")
    adding = parser.command("add", add, "Add a server to your configuration, and try it")
    argument = adding.add_argument
    argument("name", metavar="NAME", help="its tools are named mcp__NAME__tool")
    argument("target", metavar="SERVER", nargs="+", help="its URL, or -- and then its command with the arguments")
    argument("-e", "--env", metavar="NAME=VALUE", action="append", default=[], help="a variable for the command")
    argument("-H", "--header", metavar="'NAME: VALUE'", action="append", default=[], help="a header for the address")
    argument("--description", metavar="TEXT", help="tells the model what it is for")
    for name, handler, summary in (
        ("remove", remove, "Remove a server from your configuration, and sign out of it"),
        ("login", login, "Sign in to a server in the browser"),
        ("logout", logout, "Sign out of a server"),
    ):
        parser.command(name, handler, summary).add_argument("name", metavar="NAME", help="the server's name")
    parser.later("serve", "gateway.command:declare_mcp_serve", "Serve Moorage to another agent, on stdio")


def show(args: Namespace) -> Exit:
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


def add(args: Namespace) -> None:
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


def remove(args: Namespace) -> None:
    with connect() as client:
        config = client.call(p.ConfigQuery())
        if (name := _as_configured(config, args.name)) is None:
            (server,) = _servers(client, args.name)
            raise MoorageError("usage", f"{server.name} is the project's. Remove it from {server.source}.")
        with contextlib.suppress(MoorageError):  # most have no sign-in
            client.call(p.McpLogout(cwd="/", name=name, environment=local_environment()))
        client.call(p.ConfigMutate(revision=config.revision, changes=(p.ConfigChange(key=("mcp", name)),)))
    say(f"Removed {name} from {shorten_home(config.path)}.")


def login(args: Namespace) -> None:
    from moorage.frontends.cli.signin import Callback

    with connect() as client:
        (server,) = _servers(client, args.name)
        with Callback(server.redirect_port, f"mcp.{server.name}.oauth.redirect_port") as callback:
            place = {"cwd": absolute(None), "name": server.name}
            begun = client.call(p.McpLoginBegin(**place, port=callback.server_port, environment=local_environment()))
            query = callback.wait(begun.url)
        client.call(p.McpLoginFinish(flow_id=begun.flow_id, query=query))
        say(f"Signed in to {server.name}.")
        _try(client, server.name)


def logout(args: Namespace) -> None:
    with connect() as client:
        client.call(p.McpLogout(cwd=absolute(None), name=args.name, environment=local_environment()))
    say(f"Signed out of {args.name}.")


def _table(args: Namespace) -> dict[str, Any]:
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


def _servers(client: BlockingClient, name: str | None, *, check: bool = False) -> tuple[p.McpServerInfo, ...]:
    return client.call(p.McpList(cwd=absolute(None), name=name, check=check, environment=local_environment())).servers


def _try(client: BlockingClient, name: str) -> None:
    (server,) = _servers(client, name, check=True)
    note(_advice(server) or f"It has {count(len(server.tools), 'tool')}, which `moorage mcp list {name}` shows.")


def _state(server: p.McpServerInfo) -> str:
    return server.status.replace("_", " ") + (f" ({count(len(server.tools), 'tool')})" if server.tools else "")


def _advice(server: p.McpServerInfo) -> str:
    if server.status == "untrusted":
        return f"{shorten_home(server.source)} is not in use. Read it, and run `moorage trust` to use it."
    return f"{server.name}: {server.problem.rstrip('.')}." if server.problem else ""
