"""Link cards. One holds up no turn, so it leaves the composer alone, and is answered in dialogs."""

from functools import partial
from typing import TYPE_CHECKING

from moorage import protocol as p
from moorage.client import MoorageError
from moorage.frontends.tui.reports import MODE_MEANINGS
from moorage.frontends.tui.screens.dialog import Dialog
from moorage.frontends.tui.standing import Standing
from moorage.frontends.tui.text.lines import Line, rule
from moorage.frontends.tui.widgets.menu import Choice, plain
from moorage.frontends.tui.workers import spawn

if TYPE_CHECKING:
    from moorage.frontends.tui.screens.chat import Chat


def card_lines(standing: Standing, width: int) -> list[Line]:
    cards = [asked for asked in standing.interactions.values() if asked.link]
    return [rule(width, [(card.title, "bold")], [("/link answers", "warning")], "warning") for card in cards[:1]]


async def answer_card(chat: "Chat", _: str) -> None:
    card = next((asked for asked in chat.session.standing.interactions.values() if asked.link), None)
    if card is None or (wish := card.link) is None:
        raise MoorageError("usage", "No agent has asked for a machine. `moorage links add URL` links one.")
    links = (await chat.call(p.LinkList())).links
    fitting = [link for link in links if link.direction == "out" and wish.machine in (None, link.id)]
    choices = [
        Choice("link", [("Link it with a pairing code", "")]),
        *(
            Choice(link.id, [(f"Use the link to {link.label}", "")], f"{link.access}, {link.status}")
            for link in fitting
        ),
        Choice("decline", [("Decline", "")]),
    ]
    about = " ".join(filter(None, [wish.hint and f"{wish.hint}:", card.detail, f"It asks for {wish.access} access."]))
    match await chat.ui.ask(Dialog(card.title, choices, about=about)):
        case None:
            return
        case "link":
            known = wish.url or " ".join(fitting[0].addresses if wish.machine and fitting else ())
            answer = await _with_code(chat, card.id, known, wish.access)
        case "decline":
            answer = p.LinkAnswer(interaction_id=card.id, choice="decline")
        case machine:
            answer = p.LinkAnswer(interaction_id=card.id, choice="existing", machine=machine)
    if answer:  # a slow machine must not hold up what the user does next
        spawn(chat, partial(_send, chat, answer))


async def _with_code(chat: "Chat", card_id: str, known: str, wanted: p.Mode) -> p.LinkAnswer | None:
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


async def _send(chat: "Chat", answer: p.LinkAnswer) -> None:
    try:
        await chat.call(answer)
    except MoorageError as error:
        chat.note(error.message, "bad")
