"""Asking for approvals, answers, secrets and links on the terminal."""

import contextlib
import os
import select
import sys
import termios
from collections.abc import Iterator

from msgspec.structs import replace

from moorage.client import BlockingClient
from moorage.core.errors import MoorageError
from moorage.features.links.api import LinkAnswer
from moorage.features.secrets.api import SecretProvide
from moorage.frontends.cli.interactions import NO, YES, chosen_option, describe, describe_question, interpret
from moorage.frontends.cli.printer import Printer
from moorage.frontends.common.output import note
from moorage.protocol import Answer, Interaction, InteractionAnswer, InteractionList, LinkRequest
from moorage.view.prompts import prompt_for

CHECK_SECONDS = 0.25
PASTE_SECONDS = 0.1  # for the further lines of a pasted key

_CHOICE_HINTS = {"yes": "[y]es", "session": "for this [s]ession", "always": "[a]lways in this project", "no": "[n]o"}


class Prompter:
    """Asks on the terminal, and gives up as soon as another client has answered."""

    def __init__(self, client: BlockingClient, printer: Printer, terminal: int) -> None:
        self._client, self._printer, self._terminal = client, printer, terminal

    @classmethod
    def open(cls, client: BlockingClient, printer: Printer, *, stdin_is_spent: bool = False) -> "Prompter | None":
        """None if there is no terminal to ask on."""
        if not sys.stderr.isatty():
            return None
        if sys.stdin and sys.stdin.isatty():
            return cls(client, printer, sys.stdin.fileno())
        try:
            return cls(client, printer, os.open("/dev/tty", os.O_RDONLY)) if stdin_is_spent else None
        except OSError:
            return None

    def ask(self, interaction: Interaction) -> bool:
        """False if the terminal's input ended, which leaves the interaction open."""
        try:
            if interaction.kind == "secret":
                self._secret(interaction)
            elif interaction.link:
                self._card(interaction, interaction.link)
            else:
                given = self._questions(interaction) if interaction.questions else self._approval(interaction)
                self._client.call(InteractionAnswer(interaction_id=interaction.id, answer=given))
        except EOFError:
            note("")
            return False
        except MoorageError as error:
            if error.code != "already_answered":
                raise
            self._printer.line("\nThat was settled elsewhere.", "dim")
        return True

    def _approval(self, interaction: Interaction) -> Answer:
        termios.tcflush(self._terminal, termios.TCIFLUSH)  # what was typed ahead approves nothing
        describe(interaction, self._printer)
        prompt = prompt_for(interaction)
        choices = [_CHOICE_HINTS.get(choice.name, choice.name) for choice in prompt.choices]
        hint = f"{', '.join(choices)}, {prompt.placeholder.lower()}: "
        while True:
            try:
                return interpret(interaction, self._line(interaction, hint).split())
            except MoorageError as error:
                if error.code != "usage":
                    raise

    def _card(self, interaction: Interaction, link: LinkRequest) -> None:
        describe(interaction, self._printer)
        while True:
            prompt = f"{'[y]es, another' if link.url else 'Its'} address, `use MACHINE`, or [n]o: "
            first, *rest = self._line(interaction, prompt).split()
            given = LinkAnswer(interaction_id=interaction.id, choice="decline")
            if first.lower() == "use":
                given = replace(given, choice="existing", machine=" ".join(rest) or None)
            elif first.lower() not in NO:
                with self._no_echo():
                    code = self._line(interaction, "Pairing code (not shown): ")
                given = replace(
                    given, choice="link", addresses=() if first.lower() in YES else (first, *rest), code=code
                )
            try:
                self._client.call(given)
                return
            except MoorageError as error:
                if error.code not in ("invalid_request", "not_found", "ambiguous"):
                    raise
                note(error.message)

    def _secret(self, interaction: Interaction) -> None:
        describe(interaction, self._printer)
        while True:
            with self._no_echo():
                value = self._line(interaction, "Type it (it is not shown), or `no`: ")
                while select.select([self._terminal], [], [], PASTE_SECONDS)[0]:
                    if not (more := os.read(self._terminal, 1 << 16)):
                        break
                    value += "\n" + more.decode(errors="replace").rstrip("\n")
            try:
                if value.lower() in NO:
                    self._client.call(InteractionAnswer(interaction_id=interaction.id, answer=Answer(allow=False)))
                else:
                    self._client.call(SecretProvide(interaction_id=interaction.id, value=value))
                return
            except MoorageError as error:
                if error.code != "invalid_request":
                    raise
                note(error.message)

    @contextlib.contextmanager
    def _no_echo(self) -> Iterator[None]:
        """The flush at the end keeps the unfinished last line of a paste from reaching the shell."""
        usual, quiet = termios.tcgetattr(self._terminal), termios.tcgetattr(self._terminal)
        quiet[3] = quiet[3] & ~termios.ECHO | termios.ECHONL
        termios.tcsetattr(self._terminal, termios.TCSAFLUSH, quiet)
        try:
            yield
        finally:
            termios.tcsetattr(self._terminal, termios.TCSAFLUSH, usual)

    def _questions(self, interaction: Interaction) -> Answer:
        answers = []
        for question in interaction.questions:
            describe_question(question, self._printer)
            prompt = "A number, or your own answer: " if question.options else "Your answer: "
            answers.append(chosen_option(question, self._line(interaction, prompt)))
        return Answer(allow=True, answers=tuple(answers))

    def _line(self, interaction: Interaction, prompt: str) -> str:
        while True:
            print(prompt, end="", file=sys.stderr, flush=True)
            while not select.select([self._terminal], [], [], CHECK_SECONDS)[0]:
                still_open = self._client.call(InteractionList(session_id=interaction.session_id)).interactions
                if all(other.id != interaction.id for other in still_open):
                    raise MoorageError("already_answered", "")
            if not (typed := os.read(self._terminal, 1 << 16)):
                raise EOFError
            if text := typed.decode(errors="replace").strip():
                return text
