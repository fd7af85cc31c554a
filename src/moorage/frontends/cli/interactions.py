"""Approvals, questions, secrets and link requests: describing them, and answering them by id."""

from collections.abc import Sequence

from msgspec.structs import replace

from moorage.client import BlockingClient
from moorage.core.errors import MoorageError
from moorage.core.text import count, suggestion
from moorage.core.values import MODES
from moorage.features.links.api import LinkAnswer
from moorage.features.secrets.api import SecretProvide
from moorage.frontends.cli.printer import Printer
from moorage.frontends.cli.printers import open_printer
from moorage.frontends.common.commands import Args, JsonArgs, choice, command, flag, positional, words
from moorage.frontends.common.inputs import addresses_and_code, ask_running_host, call_host, connect, read_hidden
from moorage.frontends.common.output import note, print_json, printable, say
from moorage.protocol import Answer, Interaction, InteractionAnswer, InteractionList, Mode, Question
from moorage.view.prompts import prompt_for

YES = ("allow", "yes", "y")
NO = ("deny", "no", "n")
_ANSWERS = (
    "allow, or deny with an optional reason. For each question, give a text or an option's number. "
    "For a secret, give -. For a link request, give link [URL] or use [MACHINE]"
)
_SHORT_NAMES = {"allow": "yes", "y": "yes", "s": "session", "a": "always"}


@command("moorage pending --json")
def pending(args: JsonArgs) -> None:
    """List the open approvals and questions."""
    interactions = call_host(InteractionList()).interactions
    if args.json:
        return print_json(interactions)
    printer = open_printer(whole=True)
    for interaction in interactions:
        printer.line(f"{interaction.id}  {interaction.kind}, in session {interaction.session_id}", "dim")
        describe(interaction, printer)
        printer.line(f"Answer with: {how_to_answer(interaction)}\n", "dim")
    return None if interactions else say("Nothing is waiting for you.")


def _open_requests() -> dict[str, str]:
    listed = ask_running_host(InteractionList())
    return {asked.id: asked.title for asked in listed.interactions} if listed else {}


class AnswerArgs(Args):
    id = positional("ID", "its id, or a prefix of it").suggesting(_open_requests)
    words = words("ANSWER", _ANSWERS).suggesting(lambda: {"allow": "", "deny": ""})
    access = choice(MODES, "the highest mode for a link request (default: what it asks for)")
    for_session = flag("allow the same for the rest of the session")
    always = flag("allow the same in this project from now on")
    mode = choice(MODES[1:], "the mode for an accepted plan").default("auto")


@command(
    "moorage answer 91bc allow --always",
    'moorage answer 91bc deny "use make instead"',
    'moorage answer 7d04 2 "the blue one"  # two questions: an option\'s number, and a text',
)
def answer(args: AnswerArgs) -> None:
    """Answer an approval or a question."""
    with connect() as client:
        wanted = args.id.lower()
        found = [i for i in client.call(InteractionList()).interactions if wanted and i.id.startswith(wanted)]
        if len(found) > 1:
            raise MoorageError("ambiguous", f"{args.id} matches several requests. Type more of it.")
        if found and found[0].kind == "secret" and args.words[0].lower() not in NO:
            return _give_secret(client, found[0], args.words)
        if found and found[0].link and args.words[0].lower() not in NO:
            return _answer_card(client, found[0], args.words, args.access)
        # With none open, the host can tell whether it was answered already or never existed.
        given = interpret(found[0], args.words) if found else Answer(allow=False)
        scope = "project" if args.always else "session" if args.for_session else given.scope
        given = replace(given, scope=scope, mode=args.mode if given.mode == "auto" else given.mode)
        client.call(InteractionAnswer(interaction_id=found[0].id if found else wanted, answer=given))
    return say("Answered." if given.answers else "Allowed." if given.allow else "Denied.")


def _give_secret(client: BlockingClient, asked: Interaction, words: Sequence[str]) -> None:
    is_typed_out = len(words) > 1 or words[0].lower() not in ("-", *YES)
    value = " ".join(words) if is_typed_out else read_hidden(f"{printable(asked.title)} (not shown): ")
    client.call(SecretProvide(interaction_id=asked.id, value=value))
    say("Given.")
    if is_typed_out:
        note("Your shell's history may hold it now. With `-` in its place, it is asked for or read from stdin.")


def _answer_card(client: BlockingClient, asked: Interaction, words: Sequence[str], access: Mode | None) -> None:
    verb, rest = ("link", words) if "://" in words[0] else (words[0].lower(), words[1:])
    if verb == "use" and len(rest) <= 1:
        given = LinkAnswer(interaction_id=asked.id, choice="existing", machine=next(iter(rest), None))
    elif verb in ("link", "-", *YES) and all("://" in word or word == "-" for word in rest):
        addresses, code = addresses_and_code([word for word in rest if word != "-"])
        given = LinkAnswer(interaction_id=asked.id, choice="link", addresses=addresses, code=code, mode=access)
    else:
        raise MoorageError("usage", f"Answer with: {how_to_answer(asked)}. The code is read from stdin.")
    if (outcome := client.call(given)).status != "linked":
        raise MoorageError("link_failed", outcome.text)
    say(outcome.text)


def describe(interaction: Interaction, printer: Printer) -> None:
    for question in interaction.questions:
        describe_question(question, printer)
    if interaction.questions:
        return
    prompt = prompt_for(interaction)
    if prompt.format == "markdown":  # a plan is long, and the question belongs beside the answer
        printer.markdown(prompt.body)
    printer.line(prompt.heading, "bold")
    if prompt.format == "command":
        printer.line("\n".join(f"  {line}" for line in prompt.body.split("\n")))
    elif prompt.format in ("diff", "code") and prompt.body:
        printer.diff(prompt.body)
    elif prompt.format == "text" and prompt.body:
        printer.line(prompt.body)
    for text in prompt.notes:
        printer.line(text, "dim")


def how_to_answer(interaction: Interaction) -> str:
    if link := interaction.link:
        return f"moorage answer {interaction.id} {'link' if link.url else 'link URL'}|use MACHINE|deny"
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
        return Answer(allow=True, answers=tuple(map(chosen_option, questions, words)))
    answers = {choice.name: choice.answer for choice in prompt_for(interaction).choices}
    if len(words) == 1 and (answer := answers.get(_SHORT_NAMES.get(first, first))):
        return answer
    if first in NO:
        return Answer(allow=False, message=" ".join(words[1:]))
    if first in YES or suggestion(first, YES[:2]):
        raise MoorageError("usage", 'Answer with `allow` alone, or with `deny "the reason"`.')
    return Answer(allow=False, message=" ".join(words))


def chosen_option(question: Question, text: str) -> str:
    numbered = {str(number): option for number, option in enumerate(question.options, 1)}
    return text if text in question.options else numbered.get(text.strip(), text)


def describe_question(question: Question, printer: Printer) -> None:
    printer.line(question.question, "bold")
    for number, option in enumerate(question.options, 1):
        printer.line(f"  {number}. {option}")
