"""Link cards: an agent asks for a machine, goes on, and is woken when a person has answered.

A card's id follows from its session and its request's key, so a retry finds it, and another session's key does not. No
lock of the session's is held while a machine is being tried.
"""

import asyncio
import hashlib
from typing import Annotated
from weakref import WeakValueDictionary

from msgspec import Meta, Struct

from moorage.core import commands
from moorage.core import events as ev
from moorage.core.addresses import gateway_address
from moorage.core.errors import MoorageError
from moorage.core.state import SessionState
from moorage.core.text import mask, one_line
from moorage.core.values import Answer, Interaction, InteractionKind, LinkRequest, Message, Mode
from moorage.features.links import wire
from moorage.features.links.api import CardOutcome, CardSettled, LinkAnswer, LinkInfo
from moorage.features.links.linker import Linker
from moorage.features.links.machines import LinkedMachines, find_link
from moorage.features.links.state import LinkSlice
from moorage.features.links.store import SavedLink
from moorage.runtime.session import Session
from moorage.store.database import StoreError
from moorage.tools.base import TITLE_WIDTH, CallContext, NoArguments, NoIntent, Plan, Result, Tool, Transaction
from moorage.view.calls import CallStyle

KIND: InteractionKind = "link"
MAX_OPEN_REQUESTS = 10
MAX_REQUESTS = 200

_DECLINED = "The user did not link a machine."
_USABLE = ("ready", "unreachable")

Short = Annotated[str, Meta(max_length=300)]


class LinkArguments(Struct, frozen=True):
    url: Annotated[Short, Meta(description="Its gateway's address")] | None = None
    environment_id: Annotated[Short, Meta(description="Or its id. With neither, the user picks")] | None = None
    hint: Annotated[Short, Meta(description='Which machine, such as "the build box"')] = ""
    reason: Annotated[str, Meta(max_length=2000)] = ""
    requested_access: Mode = "auto"
    client_request_id: Annotated[Short, Meta(description="Repeat it to get the same card's state")] | None = None


class EnvironmentLink(Tool[LinkArguments, NoIntent]):
    name = "environment_link"
    style = CallStyle("Ask for a machine", is_quiet=True)
    for_children = "never"
    description = (
        "Ask the user to link another machine, on which agent_spawn can then start agents. It returns at once, "
        "and the outcome wakes you. Never ask for the pairing code yourself."
    )
    group = "machines"

    def __init__(self, machines: LinkedMachines) -> None:
        self._machines = machines

    async def prepare(self, arguments: LinkArguments, call: CallContext) -> Plan[NoIntent]:
        title = arguments.hint or arguments.url or arguments.environment_id or ""
        return Plan(title=one_line(title, TITLE_WIDTH), intent=NoIntent())

    async def run(self, arguments: LinkArguments, intent: NoIntent, call: CallContext) -> Transaction:
        links = await self._machines.listed()

        def decide(state: SessionState) -> Result:
            try:
                return _ask(state, arguments, call, links)
            except MoorageError as error:
                return Result(
                    f"{error.code}: {error.message}", "denied" if error.code == "capability_denied" else "error"
                )

        return decide


class EnvironmentList(Tool[NoArguments, NoIntent]):
    name = "environment_list"
    for_links = False
    style = CallStyle("Machines", is_quiet=True)
    description = "List the linked machines."
    group = "machines"

    def __init__(self, machines: LinkedMachines) -> None:
        self._machines = machines

    async def prepare(self, arguments: NoArguments, call: CallContext) -> Plan[NoIntent]:
        return Plan(title="", intent=NoIntent())

    async def run(self, arguments: NoArguments, intent: NoIntent, call: CallContext) -> Result:
        lines = [
            f"{link.label} ({link.id}): {link.status}, {link.access} access" for link in await self._machines.listed()
        ]
        return Result("\n".join(lines) or "No machine is linked.")


def _ask(state: SessionState, arguments: LinkArguments, call: CallContext, links: list[LinkInfo]) -> Result:
    if origin := state.settings.origin:
        raise MoorageError("capability_denied", f"The link from {origin.label} started this work, so it may not link.")
    if state.settings.mode != "full":
        how = "The user can link one with `moorage links add URL`."
        raise MoorageError("capability_denied", f"Only a session in full mode may ask for a machine. {how}")
    url, name = (arguments.url or "").strip(), (arguments.environment_id or "").strip()
    if url and name:
        raise MoorageError("invalid_request", "Give a url or an environment_id, and not both.")
    if state.turn is None or state.turn.ending:
        return Result("cancelled. The turn was stopped first, so there is no card.", "cancelled")
    key = f"key {arguments.client_request_id}" if arguments.client_request_id else f"call {call.id}"
    card_id = hashlib.sha256(f"{state.id} {key}".encode()).hexdigest()[:12]
    outcomes = state.slice(LinkSlice).outcomes
    if outcome := outcomes.get(card_id):
        return Result(f"{outcome.status}. {outcome.text}".strip())
    card, known = state.side_interactions.get(card_id), find_link(links, name)
    wished = card.link.machine if card and card.link else None
    if known and known.status in _USABLE and known.id.startswith(wished or ""):
        closed = _close(card_id, "linked", _linked_text(known)) if card else []
        return Result(f"linked. {_linked_text(known)}", events=closed)
    pending = f"pending. The user has link card {card_id}. Go on, or end your turn: the outcome wakes you."
    if card:
        return Result(pending)
    if state.turn.limits.unattended:
        raise MoorageError("capability_denied", "Nobody is there to answer, so go on without another machine.")
    open_count = len(state.side_interactions)
    if open_count >= MAX_OPEN_REQUESTS or open_count + len(outcomes) >= MAX_REQUESTS:
        raise MoorageError(
            "too_many_cards", f"A session may have {MAX_OPEN_REQUESTS} open cards, and {MAX_REQUESTS} in all."
        )
    wish = LinkRequest(
        url=gateway_address(url) if url else None,
        machine=known.id if known else one_line(name.lower(), 64) or None,
        hint=mask(one_line(arguments.hint, TITLE_WIDTH), call.secrets),
        access=arguments.requested_access,
    )
    named = known.label if known else wish.machine or "a machine"
    asked = Interaction(
        id=card_id,
        session_id=state.id,
        kind=KIND,
        title=f"Link the machine at {wish.url}?" if wish.url else f"Link {named}?",
        turn_id=state.turn.id,
        detail=mask(arguments.reason, call.secrets),
        link=wish,
    )
    return Result(pending, events=[ev.InteractionOpened(interaction=asked)])


def _linked_text(link: SavedLink | LinkInfo) -> str:
    return f"{link.label} is linked, with {link.access} access. Its id, for agent_spawn's `machine`, is {link.id}."


class LinkRequestAnswerer:
    def __init__(self, machines: LinkedMachines, linking: Linker) -> None:
        self._machines, self._linking = machines, linking
        self._under_way: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def answer(self, session: Session, request: LinkAnswer) -> CardOutcome:
        """An answer that is not whole leaves the card open. One that is tried and comes to nothing fails it."""
        key = request.interaction_id
        if request.choice == "decline":
            _open_request(session.state, key)  # refuses what is no open card
            return await _settle(session, key, "declined", _DECLINED)
        async with self._under_way.setdefault(key, asyncio.Lock()):
            wish = _open_request(session.state, key)
            try:
                if wish.url and wish.machine:
                    raise MoorageError("link_failed", "The card names both an address and a machine.")
                if request.choice == "link":
                    link = await self._link(session, wish, request)
                else:
                    link = await self._use(wish, request)
            except MoorageError as error:
                if isinstance(error, StoreError) or error.code in ("invalid_request", "ambiguous", "not_found"):
                    raise
                return await _settle(session, key, "failed", error.message)
            return await _settle(session, key, "linked", _linked_text(link))

    async def _link(self, session: Session, wish: LinkRequest, request: LinkAnswer) -> SavedLink:
        known = find_link(await self._machines.listed(), wish.machine or "")
        written = request.addresses or ([wish.url] if wish.url else known.addresses if known else ())
        machine = await self._linking.reach(written, request.code, wish.machine)
        _open_request(session.state, request.interaction_id)  # a card that was cancelled meanwhile spends no code
        return await self._linking.sign_in(machine, request.code, request.mode or wish.access, request.attempt_id)

    async def _use(self, wish: LinkRequest, request: LinkAnswer) -> SavedLink:
        links = await self._machines.listed()
        fitting = [link.id for link in links if wish.url is None or wish.url in link.addresses]
        if (name := request.machine or wish.machine or (fitting[0] if len(fitting) == 1 else None)) is None:
            raise MoorageError("invalid_request", "Say which machine to use. `moorage links` lists them.")
        link = await self._machines.named(name)
        if not link.id.startswith(wish.machine or ""):
            raise MoorageError("invalid_request", f"This card is for {wish.machine}, and {link.label} is {link.id}.")
        await self._machines.ask(self._machines.require_good(link), wire.Ping())
        return link


def settle_closed(after: SessionState, closed: ev.InteractionClosed) -> list[ev.Event]:
    """The outcome of a request that the kernel closed, on a stop or for `interaction.answer`."""
    key = closed.interaction_id
    if closed.answer is None:
        return [CardSettled(interaction_id=key, status="cancelled")]
    if closed.answer.allow:
        raise MoorageError("invalid_request", f"Link that machine with `moorage answer {key} link`.")
    return [
        CardSettled(interaction_id=key, status="declined", text=_DECLINED),
        *_wake(after, key, "declined", _DECLINED),
    ]


def _open_request(state: SessionState, key: str) -> LinkRequest:
    if key in state.slice(LinkSlice).outcomes:
        raise MoorageError("already_answered", f"{key} was answered or cancelled already.")
    asked = state.side_interactions.get(key)
    if asked is None or asked.link is None:
        raise MoorageError("invalid_request", f"{key} is not a link card.")
    return asked.link


async def _settle(session: Session, key: str, status: str, text: str) -> CardOutcome:
    def decide(state: SessionState) -> list[ev.Event]:
        _open_request(state, key)
        return [*_close(key, status, text), *_wake(state, key, status, text)]

    await session.commit(decide)
    return CardOutcome(status=status, text=text)


def _close(key: str, status: str, text: str) -> list[ev.Event]:
    closed = ev.InteractionClosed(interaction_id=key, answer=Answer(allow=status == "linked"))
    return [closed, CardSettled(interaction_id=key, status=status, text=text)]


def _wake(state: SessionState, key: str, status: str, text: str) -> list[ev.Event]:
    notice = Message(id=f"card-{key}", text=f"Link card {key}: {status}. {text}", steer=True, origin="link")
    return commands.send(state, notice)
