"""The dialogs that set up a provider and a model. Esc at any step leads back to the list of providers."""

import re
import subprocess
import sys
from collections.abc import Sequence

from moorage import protocol as p
from moorage.client import MoorageError
from moorage.frontends.tui.screens.chat import ChatScreen
from moorage.frontends.tui.screens.dialog import Dialog
from moorage.frontends.tui.widgets.menu import Choice
from moorage.view.commands import model_detail

_OTHER = "/other"  # no connection's name has a slash


class ProviderSetup:
    def __init__(self, chat: ChatScreen) -> None:
        self._chat = chat
        self._call = chat.call
        self._environment = chat.ui.host.environment

    async def run(self) -> str | None:
        """Returns the model that is now configured, or None if the user gave up."""
        problem = ""
        while True:
            connections = await self._connections()
            choices = [_choice(connection) for connection in connections]
            choices.append(Choice(_OTHER, [("Another server that speaks OpenAI chat completions", "")]))
            about = "Where does your model run? Servers of your own are at the end of the list."
            if not (name := await self._ask(Dialog("Choose a provider", choices, about=about, problem=problem))):
                return None
            try:
                problem, connection = (
                    "",
                    await self._with_address(next((c for c in connections if c.name == name), None)),
                )
                if connection and (model := await self._choose_model(connection)):
                    return model
            except MoorageError as error:
                problem = error.message

    async def _with_address(self, known: p.ConnectionInfo | None) -> p.ConnectionInfo | None:
        if known and known.base_url and known.needs_key:
            return known
        name = known.name if known else await self._ask(Dialog("A name for the server", value="local"))
        if not name:
            return None
        if not re.fullmatch(r"[\w-]+", name):
            raise MoorageError("usage", "A server's name may have letters, digits, - and _.")
        if not await self._set_address(name, (known.base_url or "") if known else ""):
            return None
        return next((c for c in await self._connections() if c.name == name), None)

    async def _set_address(self, name: str, usual: str) -> bool:
        """Asks until the address can be used. Returns False if the user gave up."""
        about, address, problem = "Such as http://127.0.0.1:8080/v1", usual, ""
        while typed := await self._ask(Dialog("Its address", about=about, problem=problem, value=address)):
            address = typed if "://" in typed else f"http://{typed}"
            try:
                if address != usual:
                    await self._configure(("connections", name, "base_url"), address)
                return True
            except MoorageError as error:
                problem = error.message
        return False

    async def _choose_model(self, connection: p.ConnectionInfo) -> str | None:
        if connection.oauth_flows:  # the browser comes back to a port, which the command opens
            self._chat.ui.run_suspended(
                lambda: subprocess.run([sys.executable, "-m", "moorage", "login", connection.name])
            )
            model = (await self._call(p.ConfigQuery())).values["model"] or ""
            return model if model.startswith(f"{connection.name}/") else None
        if (found := await self._ask_for_key(connection)) is None:
            return None
        usual = f"{connection.name}/{connection.default_model}" if connection.default_model else ""
        listed = found.models or ([p.ModelInfo(id=usual)] if usual else [])
        problem = " ".join(f"Its models could not be listed. {each.message}" for each in found.problems)
        choices = [Choice(each.id, [(each.id, "")], "", [(model_detail(each), "muted")]) for each in listed]
        dialog = Dialog("Choose a model", choices, problem=problem, value=usual, takes_text=True)
        if not (chosen := await self._ask(dialog)):
            return None
        await self._configure(("model",), model := f"{connection.name}/{chosen.removeprefix(f'{connection.name}/')}")
        return model

    async def _ask_for_key(self, connection: p.ConnectionInfo) -> p.Models | None:
        """Asks for a key until the provider takes one, and keeps it. Returns the provider's models."""
        is_optional = not connection.needs_key or connection.key_source is not None
        empty = " Leave it empty to use the one that is set." if connection.key_source else " Leave it empty for none."
        about, problem = f"It is kept in the vault, and never in a session's log.{empty if is_optional else ''}", ""
        while True:
            dialog = Dialog(f"The key for {connection.label}", about=about, problem=problem, is_secret=True)
            if (key := await self._ask(dialog)) is None:
                return None
            if not key and not is_optional:
                continue
            self._chat.flash("Asking the provider for its models…")
            environment, name = self._environment, connection.name
            found = await self._call(p.ModelList(connection=name, key=key or None, environment=environment))
            # A restricted key may be refused the list, and still work.
            if refusals := [e for e in found.problems if e.code == "unauthorized" and "HTTP 403" not in e.message]:
                problem = f"{refusals[0].message.rpartition(': ')[0]}. Nothing was kept."
                continue
            if key:
                revision = (await self._call(p.ConnectionList(environment=environment))).revision
                await self._call(
                    p.CredentialMutate(revision=revision, connection=name, key=key, environment=environment)
                )
            return found

    async def _ask(self, dialog: Dialog) -> str | None:
        self._chat.flash("")
        return await self._chat.ui.ask(dialog)

    async def _connections(self) -> Sequence[p.ConnectionInfo]:
        return (await self._call(p.ConnectionList(environment=self._environment))).connections

    async def _configure(self, key: tuple[str, ...], value: str) -> None:
        revision = (await self._call(p.ConfigQuery())).revision
        await self._call(p.ConfigMutate(revision=revision, changes=(p.ConfigChange(key=key, value=value),)))


def _choice(connection: p.ConnectionInfo) -> Choice:
    return Choice(connection.name, [(connection.label, "")], "", [("ready", "good")] if connection.is_usable else [])
