"""`moorage login`, `logout` and `models`."""

import re
import sys
from collections.abc import Sequence

from moorage import protocol as p
from moorage.client import BlockingClient, local_environment
from moorage.core.errors import MoorageError
from moorage.core.text import suggestion
from moorage.frontends.common.commands import Args, JsonArgs, command, flag, positional
from moorage.frontends.common.inputs import call_host, connect, read_hidden
from moorage.frontends.common.output import Exit, exit_for, note, print_json, print_table, say
from moorage.frontends.common.signin import sign_in

LISTED_MODELS = 20
OTHER = "Another server that speaks OpenAI chat completions"


class LoginArgs(Args):
    connection = positional(
        "NAME", "a provider or a connection (default: ask). With no terminal, the key is read from stdin"
    ).optional()
    device = flag("sign in on another device, for a machine with no browser")


@command("moorage login  # choose from a list", "moorage login ollama", "printenv MY_KEY | moorage login openrouter")
def login(args: LoginArgs) -> None:
    """Set up a model provider, with an API key or OAuth."""
    with connect() as client:
        connection = _choose_connection(client, args.connection)
        key = None
        if connection.oauth_flows:
            sign_in(client, connection, on_device=args.device)
        else:
            key = _ask_for_key(connection)
        found = client.call(p.ModelList(connection=connection.name, key=key, environment=local_environment()))
        for problem in found.problems:
            if problem.code == "unauthorized" and "HTTP 403" not in problem.message:  # a restricted key may not list
                raise MoorageError(problem.code, f"{problem.message.rpartition(': ')[0]}. Nothing was kept.")
            if not (key or connection.oauth_flows or _is_interactive()):  # nothing is left to keep or to ask
                raise MoorageError(problem.code, problem.message)
            note(f"It could not be checked. {problem.message}")
        if key:
            _set_key(client, connection.name, key)
            say(f"Kept the key for {connection.name}.")
            if connection.key_source not in (None, "vault"):
                note(f"{connection.key_source} is used in its place while it is set.")
        elif connection.oauth_flows:
            say(f"Signed in to {connection.name}.")
        _choose_model(client, connection, [model.id.partition("/")[2] for model in found.models])


class LogoutArgs(Args):
    connection = positional("NAME", "a provider or a connection")


@command("moorage logout openrouter")
def logout(args: LogoutArgs) -> None:
    """Remove a provider's saved key or sign-in."""
    with connect() as client:
        connections = _connections(client)
        connection = _named(connections, args.connection)
        _set_key(client, connection.name if connection else args.connection, None)  # a key may outlive its table
    say(f"Nothing is kept for {args.connection} now.")
    if not connection and (close := suggestion(args.connection, (c.name for c in connections if c.key_source))):
        note(f"There is no such connection. Did you mean {close}? That still has its key.")
    if connection and connection.key_source not in (None, "vault"):
        note(f"{connection.key_source} is still set in your environment.")


class ModelsArgs(JsonArgs):
    connection = positional("NAME", "only this connection's models").optional()


@command("moorage models openrouter")
def models(args: ModelsArgs) -> Exit:
    """List the models that you can use, with context windows and prices."""
    found = call_host(p.ModelList(connection=args.connection, environment=local_environment()))
    if args.json:
        print_json(found.models)
    elif found.models:
        rows = [
            (m.id, _known(m.context_window, "{:,}"), *(_known(r, "${:g}") for r in (m.input_price, m.output_price)))
            for m in found.models
        ]
        print_table(("MODEL", "WINDOW", "INPUT/M", "OUTPUT/M"), rows, numbers_from=1)
    elif not found.problems:
        say("No connection is set up. Run `moorage login`.")
    for problem in found.problems:
        note(f"{problem.connection}: {problem.message}")
    return exit_for(found.problems[0].code) if found.problems and not found.models else Exit.COMPLETED


def _known(value: float | None, form: str) -> str:
    return "unknown" if value is None else form.format(value)


def _connections(client: BlockingClient) -> Sequence[p.ConnectionInfo]:
    return client.call(p.ConnectionList(environment=local_environment())).connections


def _named(connections: Sequence[p.ConnectionInfo], name: str) -> p.ConnectionInfo | None:
    return next((c for c in connections if re.sub(r"\W", "", c.name.lower()) == re.sub(r"\W", "", name.lower())), None)


def _choose_connection(client: BlockingClient, given: str | None) -> p.ConnectionInfo:
    """Asks for the server's address if the connection is new, or is local and not yet in use."""
    connections = _connections(client)
    name = _pick_connection(connections) if given is None else given
    if connection := _named(connections, name):
        if connection.base_url and (connection.needs_key or connection.is_usable):
            return connection
        name, usual = connection.name, connection.base_url
    else:
        close, usual = given and suggestion(name, (c.name for c in connections)), None
        if close or not (_is_interactive() and re.fullmatch(r"[\w-]+", name)):
            hint = f"Did you mean {close}?" if close else f"Add [connections.{name}] with a base_url first."
            raise MoorageError("usage", f"There is no provider or connection {name}. {hint}")
    if (address := _ask("Its address", usual, f"Set connections.{name}.base_url first.")) != usual:
        _configure(client, ("connections", name, "base_url"), address if "://" in address else f"http://{address}")
    return _named(_connections(client), name) or _choose_connection(client, None)


def _pick_connection(connections: Sequence[p.ConnectionInfo]) -> str:
    """Asks the user for the name of one of these connections, or of a new one."""
    names = {f"{c.label} ({c.name}, set up)" if c.is_usable else c.label: c.name for c in connections}
    chosen = _pick("Which provider", [*names, OTHER], None, "Name one, as in `moorage login openai`.")
    while chosen != OTHER:
        if connection := _named(connections, names.get(chosen, chosen)):
            return connection.name
        close = suggestion(chosen, names.values())
        note(
            f"There is no provider {chosen}. " + (f"Did you mean {close}?" if close else "Type a number from the list.")
        )
        chosen = _read_choice("Which provider", [*names, OTHER], None, "")
    return _ask("A name for it", "local")


def _ask_for_key(connection: p.ConnectionInfo) -> str | None:
    hint = "" if connection.needs_key else " (Enter for none)"
    if connection.key_source:
        hint = " (Enter to use the one that is set)"
    key = read_hidden(f"The key for {connection.label}{hint}: ")
    if not key and connection.needs_key and not connection.key_source:
        raise MoorageError("usage", "No key was given, so nothing was changed.")
    return key or None


def _choose_model(client: BlockingClient, connection: p.ConnectionInfo, served: list[str]) -> None:
    current = client.call(p.ConfigQuery()).values["model"]
    ours = current.partition("/")[2] if current and current.partition("/")[0] == connection.name else None
    usual = connection.default_model if connection.default_model in served or not served else None
    default = ours or usual or (served[0] if len(served) == 1 else None)
    if _is_interactive():
        if current and not ours and not _ask(f"Use it in place of {current}? y or n", "n").lower().startswith("y"):
            return say(f"Use it with: moorage run -m {connection.name}/MODEL")
        default = _pick("Which model", served if len(served) <= LISTED_MODELS else [], default, "")
        if len(served) > 1 and default not in served:
            note(f"The server does not list {default}. See `moorage models {connection.name}`.")
    elif current or not default:
        return None
    _configure(client, ("model",), name := f"{connection.name}/{default}")
    return say(f'New sessions use {name}. Try: moorage run "What does this project do?"')


def _configure(client: BlockingClient, key: tuple[str, ...], value: str) -> None:
    revision = client.call(p.ConfigQuery()).revision
    client.call(p.ConfigMutate(revision=revision, changes=(p.ConfigChange(key=key, value=value),)))


def _set_key(client: BlockingClient, name: str, key: str | None) -> None:
    environment = local_environment()
    revision = client.call(p.ConnectionList(environment=environment)).revision
    client.call(p.CredentialMutate(revision=revision, connection=name, key=key, environment=environment))


def _is_interactive() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def _pick(question: str, options: Sequence[str], default: str | None, otherwise: str) -> str:
    for number, option in enumerate(options if _is_interactive() else (), 1):
        note(f"{number:3}. {option}")
    return _read_choice(question, options, default, otherwise)


def _read_choice(question: str, options: Sequence[str], default: str | None, otherwise: str) -> str:
    """Returns the option whose number is typed, or else the typed text."""
    while (typed := _ask(question, default, otherwise)).isdecimal() and options:
        if 1 <= int(typed) <= len(options):
            return options[int(typed) - 1]
    return typed


def _ask(question: str, default: str | None, otherwise: str = "") -> str:
    """Without a terminal, returns the default, or else fails with the advice in `otherwise`."""
    try:
        while _is_interactive():
            print(f"{question}{f' [{default}]' if default else ''}: ", end="", file=sys.stderr, flush=True)
            if typed := input().strip() or default:
                return typed
    except EOFError:
        raise KeyboardInterrupt from None
    if default is None:
        raise MoorageError("usage", f"There is no terminal to ask on. {otherwise}")
    return default
