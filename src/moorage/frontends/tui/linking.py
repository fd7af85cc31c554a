"""Link cards. One holds up no turn, so it leaves the composer alone, and is answered in dialogs."""

from functools import partial
from typing import TYPE_CHECKING

from moorage import protocol as p
from moorage.client import MoorageError
from moorage.core.values import MODES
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
    links = (await chat.ui.link.client.call(p.LinkList())).links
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
    answer: p.LinkAnswer | None = None
    if (chosen := await chat.ui.ask(Dialog(card.title, choices, about=about))) == "link":
        known = wish.url or " ".join(fitting[0].addresses if wish.machine and fitting else ())
        answer = await _with_code(chat, card.id, known, wish.access)
    elif chosen:
        is_declined = chosen == "decline"
        answer = p.LinkAnswer(
            interaction_id=card.id,
            choice="decline" if is_declined else "existing",
            machine=None if is_declined else chosen,
        )
    if answer:  # a slow machine must not hold up what the user does next
        spawn(chat, partial(_send, chat, answer))


async def _with_code(chat: "Chat", card_id: str, known: str, wanted: p.Mode) -> p.LinkAnswer | None:
    ask, about = chat.ui.ask, "Where its `moorage serve` is. Put spaces between several."
    if not (addresses := await ask(Dialog("Its address", about=about, value=known))):
        return None
    access = await ask(Dialog("The highest mode of the work there", list(map(plain, MODES)), value=wanted))
    if (mode := next((mode for mode in MODES if mode == access), None)) is None:
        return None
    about = f"From `moorage pair --access {mode}` there. The model never sees it."
    if not (code := await ask(Dialog("Pairing code", about=about, is_secret=True))):
        return None
    return p.LinkAnswer(interaction_id=card_id, choice="link", addresses=tuple(addresses.split()), code=code, mode=mode)


async def _send(chat: "Chat", answer: p.LinkAnswer) -> None:
    try:
        await chat.ui.link.client.call(answer)
    except MoorageError as error:
        chat.note(error.message, "bad")
