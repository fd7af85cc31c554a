"""Approvals, questions, secrets and link cards: listing them, answering them by id, and asking them on the terminal."""

import contextlib
import os
import select
import sys
import termios
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec.structs import replace

from moorage.client import BlockingClient
from moorage.core.errors import MoorageError
from moorage.core.text import count, suggestion
from moorage.frontends.cli.inputs import addresses_and_code, connect, read_hidden
from moorage.frontends.cli.output import note, print_json, printable, say
from moorage.frontends.cli.view import View, open_view
from moorage.protocol import Answer, Interaction, InteractionAnswer, InteractionList, LinkWish, Mode, Question
from moorage.protocol.links import LinkAnswer
from moorage.protocol.secrets import SecretProvide

CHECK_SECONDS = 0.25
PASTE_SECONDS = 0.1  # for the further lines of a pasted key

_YES = ("allow", "yes", "y")
_NO = ("deny", "no", "n")
_LASTING: dict[str, Literal["session", "project"]] = {
    "s": "session",
    "session": "session",
    "a": "project",
    "always": "project",
}


def pending(args: Namespace) -> None:
    with connect() as client:
        interactions = client.call(InteractionList()).interactions
    if args.json:
        return print_json(interactions)
    view = open_view(whole=True)
    for interaction in interactions:
        view.line(f"{interaction.id}  {interaction.kind}, in session {interaction.session_id}", "dim")
        describe(interaction, view)
        view.line(f"Answer with: {how_to_answer(interaction)}\n", "dim")
    return None if interactions else say("Nothing is waiting for you.")


def answer(args: Namespace) -> None:
    with connect() as client:
        wanted = args.id.lower()
        found = [i for i in client.call(InteractionList()).interactions if wanted and i.id.startswith(wanted)]
        if len(found) > 1:
            raise MoorageError("ambiguous", f"{args.id} starts more than one id. See `moorage pending`.")
        if found and found[0].kind == "secret" and args.words[0].lower() not in _NO:
            return _give_secret(client, found[0], args.words)
        if found and found[0].link and args.words[0].lower() not in _NO:
            return _answer_card(client, found[0], args.words, args.access)
        # With none open, the host can tell whether it was answered already or never existed.
        given = interpret(found[0], args.words) if found else Answer(allow=False)
        given = replace(
            given, scope="project" if args.always else "session" if args.for_session else given.scope, mode=args.mode
        )
        client.call(InteractionAnswer(interaction_id=found[0].id if found else wanted, answer=given))
    return say("Answered." if given.answers else "Allowed." if given.allow else "Denied.")


def _give_secret(client: BlockingClient, asked: Interaction, words: Sequence[str]) -> None:
    is_typed_out = len(words) > 1 or words[0].lower() not in ("-", *_YES)
    value = " ".join(words) if is_typed_out else read_hidden(f"{printable(asked.title)} (not shown): ")
    client.call(SecretProvide(interaction_id=asked.id, value=value))
    say("Given.")
    if is_typed_out:
        note("Your shell's history may hold it now. With `-` in its place, it is asked for or read from stdin.")


def _answer_card(client: BlockingClient, asked: Interaction, words: Sequence[str], access: Mode | None) -> None:
    verb, rest = ("link", words) if "://" in words[0] else (words[0].lower(), words[1:])
    if verb == "use" and len(rest) <= 1:
        given = LinkAnswer(interaction_id=asked.id, choice="existing", machine=next(iter(rest), None))
    elif verb in ("link", "-", *_YES) and all("://" in word or word == "-" for word in rest):
        addresses, code = addresses_and_code([word for word in rest if word != "-"])
        given = LinkAnswer(interaction_id=asked.id, choice="link", addresses=addresses, code=code, mode=access)
    else:
        raise MoorageError("usage", f"Answer with: {how_to_answer(asked)}. The code is read from stdin.")
    if (outcome := client.call(given)).status != "linked":
        raise MoorageError("link_failed", outcome.text)
    say(outcome.text)


def describe(interaction: Interaction, view: View) -> None:
    for question in interaction.questions:
        _describe_question(question, view)
    if interaction.questions:
        return
    if wish := interaction.link:
        view.line(f"{interaction.title} The agent asks for {wish.access} access.", "bold")
        view.line(
            "\n".join(filter(None, [wish.hint, interaction.detail, "`moorage pair` there gives the code."])), "dim"
        )
    elif interaction.kind == "secret":
        view.line(f"The agent asks for a secret: {interaction.title}", "bold")
        view.line(f"{interaction.detail} It can pass it to commands, in whose output it is masked.".strip(), "dim")
    elif interaction.kind == "plan":
        view.words(interaction.detail)
        view.line("Carry out this plan? The session then leaves read-only mode.", "bold")
    elif interaction.tool == "Bash":
        view.line("Run this command?", "bold")
        view.line("\n".join(f"  {line}" for line in interaction.detail.split("\n")))
    else:
        view.line(f"Allow {interaction.tool} {interaction.title}?" if interaction.tool else interaction.title, "bold")
        if interaction.detail:
            view.diff(interaction.detail)
    if interaction.reason:
        view.line(interaction.reason, "dim")


def how_to_answer(interaction: Interaction) -> str:
    if wish := interaction.link:
        return f"moorage answer {interaction.id} {'link' if wish.url else 'link URL'}|use MACHINE|deny"
    if interaction.kind == "secret":
        return f"moorage answer {interaction.id} -|deny"
    return f"moorage answer {interaction.id} {' '.join(['TEXT'] * len(interaction.questions)) or 'allow|deny'}"


def interpret(interaction: Interaction, words: Sequence[str]) -> Answer:
    first, questions = words[0].strip().lower(), interaction.questions
    if questions:
        if first == "deny" and not any(first == option.lower() for option in questions[0].options):
            return Answer(allow=False, message=" ".join(words[1:]))
        if len(questions) == 1:
            words = [" ".join(words)]
        if len(words) != len(questions):
            raise MoorageError("usage", f"There are {count(len(questions), 'question')}: {how_to_answer(interaction)}")
        return Answer(allow=True, answers=tuple(map(_choice, questions, words)))
    if first in _YES and len(words) == 1:
        return Answer(allow=True)
    if first in _LASTING and len(words) == 1 and interaction.rules:
        return Answer(allow=True, scope=_LASTING[first])
    if first in _NO:
        return Answer(allow=False, message=" ".join(words[1:]))
    if first in _YES or suggestion(first, _YES[:2]):
        raise MoorageError("usage", 'Answer with `allow` alone, or with `deny "the reason"`.')
    return Answer(allow=False, message=" ".join(words))


def _choice(question: Question, text: str) -> str:
    numbered = {str(number): option for number, option in enumerate(question.options, 1)}
    return text if text in question.options else numbered.get(text.strip(), text)


def _describe_question(question: Question, view: View) -> None:
    view.line(question.question, "bold")
    for number, option in enumerate(question.options, 1):
        view.line(f"  {number}. {option}")


class Prompter:
    """Asks on the terminal, and gives up as soon as another client has answered."""

    def __init__(self, client: BlockingClient, view: View, terminal: int) -> None:
        self._client, self._view, self._terminal = client, view, terminal

    @classmethod
    def open(cls, client: BlockingClient, view: View, *, stdin_is_spent: bool = False) -> "Prompter | None":
        """None if there is no terminal to ask on."""
        if not sys.stderr.isatty():
            return None
        if sys.stdin and sys.stdin.isatty():
            return cls(client, view, sys.stdin.fileno())
        try:
            return cls(client, view, os.open("/dev/tty", os.O_RDONLY)) if stdin_is_spent else None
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
            self._view.line("\nThat was settled elsewhere.", "dim")
        return True

    def _approval(self, interaction: Interaction) -> Answer:
        termios.tcflush(self._terminal, termios.TCIFLUSH)  # what was typed ahead approves nothing
        describe(interaction, self._view)
        lasting = "for this [s]ession, [a]lways in this project, " if interaction.rules else ""
        while True:
            try:
                return interpret(
                    interaction, self._line(interaction, f"[y]es, {lasting}[n]o, or say what to do instead: ").split()
                )
            except MoorageError as error:
                if error.code != "usage":
                    raise

    def _card(self, interaction: Interaction, wish: LinkWish) -> None:
        describe(interaction, self._view)
        while True:
            prompt = f"{'[y]es, another' if wish.url else 'Its'} address, `use MACHINE`, or [n]o: "
            first, *rest = self._line(interaction, prompt).split()
            given = LinkAnswer(interaction_id=interaction.id, choice="decline")
            if first.lower() == "use":
                given = replace(given, choice="existing", machine=" ".join(rest) or None)
            elif first.lower() not in _NO:
                with self._no_echo():
                    code = self._line(interaction, "Pairing code (not shown): ")
                given = replace(
                    given, choice="link", addresses=() if first.lower() in _YES else (first, *rest), code=code
                )
            try:
                self._client.call(given)
                return
            except MoorageError as error:
                if error.code not in ("invalid_request", "not_found", "ambiguous"):
                    raise
                note(error.message)

    def _secret(self, interaction: Interaction) -> None:
        describe(interaction, self._view)
        while True:
            with self._no_echo():
                value = self._line(interaction, "Type it (it is not shown), or `no`: ")
                while select.select([self._terminal], [], [], PASTE_SECONDS)[0]:
                    if not (more := os.read(self._terminal, 1 << 16)):
                        break
                    value += "\n" + more.decode(errors="replace").rstrip("\n")
            try:
                if value.lower() in _NO:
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
            _describe_question(question, self._view)
            prompt = "A number, or your own answer: " if question.options else "Your answer: "
            answers.append(_choice(question, self._line(interaction, prompt)))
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
