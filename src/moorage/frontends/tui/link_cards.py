"""An agent's request for another machine. It holds up no turn, so it is answered in dialogs, not in the composer."""

from functools import partial

from moorage import protocol as p
from moorage.client import MoorageError
from moorage.frontends.tui.screens.chat import ChatScreen
from moorage.frontends.tui.screens.dialog import Dialog
from moorage.frontends.tui.status import first_link_card
from moorage.frontends.tui.widgets.menu import Choice, plain
from moorage.frontends.tui.workers import spawn
from moorage.view.commands import MODE_MEANINGS


async def answer_card(chat: ChatScreen, _: str) -> None:
    card = first_link_card(chat.session.view)
    if card is None or (request := card.interaction.link) is None:
        raise MoorageError("usage", "No agent has asked for a machine. `moorage links add URL` links one.")
    links = (await chat.call(p.LinkList())).links
    fitting = [link for link in links if link.direction == "out" and request.machine in (None, link.id)]
    choices = [
        Choice("link", [("Link it with a pairing code", "")]),
        *(
            Choice(link.id, [(f"Use the link to {link.label}", "")], f"{link.access}, {link.status}")
            for link in fitting
        ),
        Choice("decline", [("Decline", "")]),
    ]
    about = "\n".join(filter(None, [card.body, *card.notes]))
    card_id = card.interaction.id
    match await chat.ui.ask(Dialog(card.heading, choices, about=about)):
        case None:
            return
        case "link":
            known = request.url or " ".join(fitting[0].addresses if request.machine and fitting else ())
            answer = await _ask_for_pairing(chat, card_id, known, request.access)
        case "decline":
            answer = p.LinkAnswer(interaction_id=card_id, choice="decline")
        case machine:
            answer = p.LinkAnswer(interaction_id=card_id, choice="existing", machine=machine)
    if answer:  # a slow machine must not hold up what the user does next
        spawn(chat, partial(_send, chat, answer))


async def _ask_for_pairing(chat: ChatScreen, card_id: str, known: str, wanted: p.Mode) -> p.LinkAnswer | None:
    ask = chat.ui.ask
    about = "Where `moorage serve` listens there, such as https://box:7420. Put spaces between several."
    if not (typed := await ask(Dialog("The machine's address", about=about, value=known))):
        return None
    parts = [address.partition("#pair=") for address in typed.split()]  # `moorage pair` prints such a link
    modes = [plain(*pair) for pair in MODE_MEANINGS.items()]
    access = await ask(Dialog("The highest mode of the work there", modes, value=wanted))
    if (mode := next((mode for mode in MODE_MEANINGS if mode == access), None)) is None:
        return None
    about = f"From `moorage pair --access {mode}` there. The model never sees it."
    code = next((code for _, _, code in parts if code), None)
    if not (code := code or await ask(Dialog("Pairing code", about=about, is_secret=True))):
        return None
    addresses = tuple(address for address, _, _ in parts)
    return p.LinkAnswer(interaction_id=card_id, choice="link", addresses=addresses, code=code, mode=mode)


async def _send(chat: ChatScreen, answer: p.LinkAnswer) -> None:
    try:
        await chat.call(answer)
    except MoorageError as error:
        chat.note(error.message, "bad")
