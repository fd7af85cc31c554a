"""Makes links, for `moorage links add` and for the answer to an agent's link request.

A pairing code leaves this process only encrypted, to the key of the machine that made it. No session is locked while a
machine is being contacted.
"""

import asyncio
import hmac
from collections.abc import Sequence
from weakref import WeakValueDictionary

from msgspec import Struct

from moorage.core import commands
from moorage.core import events as ev
from moorage.core.addresses import gateway_address
from moorage.core.errors import MoorageError
from moorage.core.state import SessionState
from moorage.core.text import one_line
from moorage.core.values import Answer, LinkRequest, Message, Mode
from moorage.features.links import channel, wire
from moorage.features.links.api import CardOutcome, CardSettled, CardStatus, LinkAdd, LinkAnswer, LinkInfo
from moorage.features.links.channel import UnreachableError
from moorage.features.links.machines import LinkedMachines, find_link
from moorage.features.links.state import LinkSlice
from moorage.features.links.store import SavedLink
from moorage.protocol.pairing import MAX_LABEL_CHARACTERS
from moorage.runtime.clock import Clock
from moorage.runtime.pairing import is_code_of
from moorage.runtime.session import Session
from moorage.store.database import StoreError
from moorage.store.identity import fingerprint

MAX_LINKS = 200
SIGN_IN_TRIES = 3

_DECLINED = "The user did not link a machine."


class FoundMachine(Struct, frozen=True):
    """The key of the machine that made a pairing code, and the addresses at which it answers."""

    key: bytes
    addresses: tuple[str, ...]


class Linker:
    def __init__(self, machines: LinkedMachines, clock: Clock) -> None:
        self._machines, self._clock = machines, clock
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by link request

    async def add(self, request: LinkAdd) -> SavedLink:
        machine = await self._find_machine(request.addresses, request.code)
        return await self._sign_in(machine, request.code, request.mode, request.attempt_id)

    async def _find_machine(self, written: Sequence[str], code: str, expected_id: str | None = None) -> FoundMachine:
        """Find the machine's key and addresses, without sending the pairing code."""
        if not written or not code.strip():
            raise MoorageError("invalid_request", "A link needs the machine's address, and a code from `moorage pair`.")
        addresses = tuple(dict.fromkeys(map(gateway_address, written)))
        own = (await self._machines.identity()).id

        async def key_or_problem(address: str) -> bytes | str:
            try:
                if (found := fingerprint(key := await channel.key_at(address))) == own:
                    return f"{address} is this machine itself"
                if not found.startswith(expected_id or ""):
                    return f"the machine at {address} is not {expected_id}"
                if not is_code_of(code, found):
                    return f"the code is mistyped, or was not made by the machine at {address}"
                await channel.ask(address, key, "", wire.Ping())
            except MoorageError as error:
                return error.message.rstrip(".")
            return key

        found = dict(zip(addresses, await asyncio.gather(*map(key_or_problem, addresses)), strict=True))
        if (key := next((key for key in found.values() if isinstance(key, bytes)), None)) is None:
            raise MoorageError("link_failed", f"Nothing was linked: {'; '.join(map(str, found.values()))}.")
        return FoundMachine(key, tuple(address for address in found if found[address] == key))

    async def _sign_in(self, machine: FoundMachine, code: str, access: Mode, attempt_id: str) -> SavedLink:
        """Spend the code. The token is derived from `attempt_id`, so an attempt can be repeated after a crash."""
        if len(await self._machines.listed()) >= MAX_LINKS:
            raise MoorageError("link_failed", f"There are {MAX_LINKS} links already. `moorage links remove` ends one.")
        private = (await self._machines.identity()).private
        token = hmac.digest(private, machine.key + f"{attempt_id} {code}".encode(), "sha256").hex()
        made = await _sign_in_with_retries(machine, wire.RedeemCode(code, token, await self._machines.label(), access))
        link = SavedLink(
            key=machine.key,
            label=one_line(made.label, MAX_LABEL_CHARACTERS) or fingerprint(machine.key)[:12],
            addresses=machine.addresses,
            token=token,
            pairing_id=made.pairing_id,
            access=made.access,
            expires_at=self._clock.now() + made.seconds,
            is_fenced=made.is_fenced,
        )
        await self._machines.add(link)
        return self._machines.require_usable(link)

    async def answer(self, session: Session, request: LinkAnswer) -> CardOutcome:
        """An incomplete answer leaves the request open. If linking is tried and fails, the request fails too."""
        key = request.interaction_id
        if request.choice == "decline":
            _open_request(session.state, key)  # raises unless the request is open
            return await _settle(session, key, "declined", _DECLINED)
        async with self._locks.setdefault(key, asyncio.Lock()):
            wanted = _open_request(session.state, key)
            try:
                if wanted.url and wanted.machine:
                    raise MoorageError("link_failed", "The request names both an address and a machine.")
                if request.choice == "link":
                    link = await self._link(session, wanted, request)
                else:
                    link = await self._use(wanted, request)
            except MoorageError as error:
                if isinstance(error, StoreError) or error.code in ("invalid_request", "ambiguous", "not_found"):
                    raise
                return await _settle(session, key, "failed", error.message)
            return await _settle(session, key, "linked", linked_text(link))

    async def _link(self, session: Session, wanted: LinkRequest, request: LinkAnswer) -> SavedLink:
        known = find_link(await self._machines.listed(), wanted.machine or "")
        written = request.addresses or ([wanted.url] if wanted.url else known.addresses if known else ())
        machine = await self._find_machine(written, request.code, wanted.machine)
        _open_request(session.state, request.interaction_id)  # spend no code if it was cancelled meanwhile
        return await self._sign_in(machine, request.code, request.mode or wanted.access, request.attempt_id)

    async def _use(self, wanted: LinkRequest, request: LinkAnswer) -> SavedLink:
        links = await self._machines.listed()
        fitting = [link.id for link in links if wanted.url is None or wanted.url in link.addresses]
        if (name := request.machine or wanted.machine or (fitting[0] if len(fitting) == 1 else None)) is None:
            raise MoorageError("invalid_request", "Say which machine to use. `moorage links` lists them.")
        link = await self._machines.named(name)
        if not link.id.startswith(wanted.machine or ""):
            raise MoorageError(
                "invalid_request", f"This request is for {wanted.machine}, and {link.label} is {link.id}."
            )
        await self._machines.ask(self._machines.require_usable(link), wire.Ping())
        return link


async def _sign_in_with_retries(machine: FoundMachine, request: wire.RedeemCode) -> wire.SignedIn:
    """Retry, since a lost reply would otherwise use up the user's code."""
    problem = ""
    for address in machine.addresses * SIGN_IN_TRIES:
        try:
            return await channel.ask(address, machine.key, "", request)
        except UnreachableError as error:
            problem = error.message
    raise UnreachableError(f"Nothing was linked: {problem}.")


def settle_closed(after: SessionState, closed: ev.InteractionClosed) -> list[ev.Event]:
    """Record the outcome of a request that the kernel closed, on a stop or for `interaction.answer`."""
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
        raise MoorageError("invalid_request", f"{key} is not a link request.")
    return asked.link


async def _settle(session: Session, key: str, status: CardStatus, text: str) -> CardOutcome:
    def decide(state: SessionState) -> list[ev.Event]:
        _open_request(state, key)
        return [*close_request(key, status, text), *_wake(state, key, status, text)]

    await session.commit(decide)
    return CardOutcome(status=status, text=text)


def close_request(key: str, status: CardStatus, text: str) -> list[ev.Event]:
    closed = ev.InteractionClosed(interaction_id=key, answer=Answer(allow=status == "linked"))
    return [closed, CardSettled(interaction_id=key, status=status, text=text)]


def _wake(state: SessionState, key: str, status: CardStatus, text: str) -> list[ev.Event]:
    notice = Message(id=f"card-{key}", text=f"Link request {key}: {status}. {text}", steer=True, origin="link")
    return commands.send(state, notice)


def linked_text(link: SavedLink | LinkInfo) -> str:
    return f"{link.label} is linked, with {link.access} access. Its id, for agent_spawn's `machine`, is {link.id}."
