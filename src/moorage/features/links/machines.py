"""The machines that this one has linked: signing in, asking them, and paying what is owed to them.

A code leaves this process only sealed to the key that it was made for. A debt is on disk before whatever made it is
committed, and is struck out only by the machine's own reply or by the link's expiry.
"""

import asyncio
import contextlib
import hmac
import socket
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.core.values import Mode
from moorage.features.links import channel, wire
from moorage.features.links.channel import Unreachable
from moorage.features.pairing import is_code_of
from moorage.protocol.links import LinkInfo
from moorage.protocol.pairing import MAX_LABEL_CHARACTERS
from moorage.runtime.services import Services
from moorage.store.links import Book, Debt, Identity, Link, Pages, fingerprint, load_identity

MAX_LINKS = 200
PROBE_SECONDS = 3
SIGN_IN_TRIES = 3
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.1, 10

_FAULTS = {"expired": "has expired", "revoked": "was revoked there", "unfenced": "was made without the fence"}

R = TypeVar("R")


def pauses() -> Iterator[float]:
    pause = FIRST_PAUSE_SECONDS
    while True:
        yield pause
        pause = min(pause * 1.5, LONGEST_PAUSE_SECONDS)


def pick(links: Sequence[LinkInfo], name: str) -> LinkInfo | None:
    wanted = name.strip().lower()
    found = [link for link in links if wanted in (link.id, link.label.lower())]
    found = found or [link for link in links if wanted and link.id.startswith(wanted)]
    if len(found) > 1:
        raise MoorageError("ambiguous", f"{name} could be {' or '.join(link.id for link in found)}. Give the id.")
    return next(iter(found), None)


class Machines:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._book = Book(services.root.secrets)
        self._identity: Identity | None = None
        self._working: dict[str, str | None] = {}  # each machine's address that answered last, or None if none did

    async def identity(self) -> Identity:
        self._identity = self._identity or await asyncio.to_thread(load_identity, self._services.root.secrets)
        return self._identity

    async def label(self) -> str:
        name = (await self._services.config()).gateway.label or socket.gethostname().partition(".")[0]
        return one_line(name, MAX_LABEL_CHARACTERS)

    async def listed(self) -> list[LinkInfo]:
        return [await self.describe(link) for link in (await self._book.read()).links]

    async def describe(self, link: Link) -> LinkInfo:
        return LinkInfo(
            id=link.id,
            label=link.label,
            direction="out",
            access=link.access,
            status=self._fault(link) or ("ready" if self._working.get(link.id, True) else "unreachable"),
            expires_at=link.expires_at,
            addresses=link.addresses,
            owed_stops=sum(debt.link.id == link.id for debt in (await self._book.read()).debts),
        )

    async def named(self, name: str) -> Link:
        links, listed = (await self._book.read()).links, await self.listed()
        if (found := pick(listed, name)) is None:
            known = ", ".join(f"{link.label} ({link.id[:12]})" for link in listed) or "none"
            raise MoorageError("not_found", f"No linked machine is called {name[:100]}. The machines are: {known}.")
        return next(link for link in links if link.id == found.id)

    def require_good(self, link: Link) -> Link:
        if fault := self._fault(link):
            raise MoorageError(f"link_{fault}", f"The link to {link.label} {_FAULTS[fault]}. Link it again.")
        return link

    async def ask(self, link: Link, request: wire.Ask[R]) -> R:
        causes, last = [], self._working.get(link.id)
        for address in sorted(link.addresses, key=lambda address: address != last):
            try:
                result = await channel.ask(address, link.key, link.token, request)
            except Unreachable as error:
                causes.append(error.message)
                continue
            except MoorageError as error:
                self._working[link.id] = address
                if error.code == "unauthorized":
                    ended = replace(link, is_revoked=True)
                    await self._book.change(partial(_with_link_changed, link, ended))
                    self.require_good(ended)
                raise MoorageError(error.code, f"On {link.label}: {error.message}") from None
            self._working[link.id] = address
            return result
        self._working[link.id] = None
        raise Unreachable(f"{link.label} cannot be reached: {'; '.join(causes)}.")

    async def probe(self) -> None:
        async def greet(link: Link) -> None:
            try:
                with contextlib.suppress(MoorageError):
                    await asyncio.wait_for(self.ask(link, wire.Hello()), PROBE_SECONDS)
            except TimeoutError:
                self._working[link.id] = None

        await asyncio.gather(*(greet(link) for link in (await self._book.read()).links if not self._fault(link)))

    async def reach(self, addresses: Sequence[str], code: str, expected: str | None) -> tuple[bytes, tuple[str, ...]]:
        """The key of the machine that made the code, and the addresses that lead to it. The code is not sent."""
        own = (await self.identity()).id

        async def try_at(address: str) -> bytes | str:
            try:
                if (found := fingerprint(key := await channel.key_at(address))) == own:
                    return f"{address} is this machine itself"
                if not found.startswith(expected or ""):
                    return f"the machine at {address} is not {expected}"
                if not is_code_of(code, found):
                    return f"the code is mistyped, or was not made by the machine at {address}"
                await channel.ask(address, key, "", wire.Hello())
            except MoorageError as error:
                return error.message.rstrip(".")
            return key

        found = dict(zip(addresses, await asyncio.gather(*map(try_at, addresses)), strict=True))
        if (key := next((key for key in found.values() if isinstance(key, bytes)), None)) is None:
            raise MoorageError("link_failed", f"Nothing was linked: {'; '.join(map(str, found.values()))}.")
        return key, tuple(address for address in found if found[address] == key)

    async def sign_in(self, key: bytes, addresses: tuple[str, ...], code: str, access: Mode, attempt_id: str) -> Link:
        """The token follows from the attempt, so that one which a crash cut off can be made again."""
        if len((await self._book.read()).links) >= MAX_LINKS:
            raise MoorageError("link_failed", f"There are {MAX_LINKS} links already. `moorage links remove` ends one.")
        token = hmac.new((await self.identity()).private, key + f"{attempt_id} {code}".encode(), "sha256").hexdigest()
        request, untried = wire.SignIn(code, token, await self.label(), access), list(addresses * SIGN_IN_TRIES)
        while True:
            try:
                made = await channel.ask(untried.pop(0), key, "", request)
                break
            except Unreachable as error:
                if not untried:
                    raise Unreachable(f"Nothing was linked: {error.message}.") from None
        link = Link(
            key=key,
            label=one_line(made.label, MAX_LABEL_CHARACTERS) or fingerprint(key)[:12],
            addresses=addresses,
            token=token,
            pairing_id=made.pairing_id,
            access=made.access,
            expires_at=self._services.clock.now() + made.seconds,
            is_fenced=made.is_fenced,
        )
        await self._replace(link.id, link)
        self._working.pop(link.id, None)
        return self.require_good(link)

    async def remove(self, link: Link) -> None:
        await self._replace(link.id, None)
        with contextlib.suppress(Unreachable, TimeoutError):
            await asyncio.wait_for(self.pay(link.id), PROBE_SECONDS)

    async def owe_stop(self, machine: str, session_id: str, turn_id: str) -> None:
        def add(pages: Pages) -> Pages:
            debts = [Debt(link, session_id, turn_id) for link in pages.links if link.id == machine]
            return replace(pages, debts=tuple(dict.fromkeys([*pages.debts, *debts])))

        await self._book.change(add)
        await self.keep_paying()

    async def keep_paying(self) -> None:
        async def insist(machine: str) -> None:
            for pause in pauses():
                with contextlib.suppress(Unreachable):
                    return await self.pay(machine)
                await asyncio.sleep(pause)
            return None

        for machine in {debt.link.id for debt in (await self._book.read()).debts}:
            self._services.activity.chore((self, machine), partial(insist, machine), busy=True)

    async def pay(self, machine: str) -> None:
        for debt in (await self._book.read()).debts:
            if debt.link.id == machine:
                await self._pay(debt)

    async def _pay(self, debt: Debt) -> None:
        if debt.link.expires_at > self._services.clock.now():  # or else the machine has stopped the work itself
            try:
                await self.ask(debt.link, wire.Stop(debt.session_id, debt.turn_id) if debt.turn_id else wire.SignOut())
            except MoorageError as error:
                if isinstance(error, Unreachable):
                    raise
        await self._book.change(lambda pages: replace(pages, debts=tuple(d for d in pages.debts if d != debt)))

    async def _replace(self, machine: str, new: Link | None) -> None:
        """The end of the old link stops all of its work, so it stands for any stops that are owed."""

        def edit(pages: Pages) -> Pages:
            old = [link for link in pages.links if link.id == machine and link.token != (new and new.token)]
            debts = [*(d for d in pages.debts if all(d.link.token != link.token for link in old)), *map(Debt, old)]
            if new:
                moved = (replace(d, link=replace(d.link, addresses=new.addresses)) for d in debts)
                debts = [after if d.link.id == machine else d for d, after in zip(debts, moved, strict=True)]
            return Pages((*(link for link in pages.links if link.id != machine), *filter(None, [new])), tuple(debts))

        await self._book.change(edit)
        await self.keep_paying()

    def _fault(self, link: Link) -> str | None:
        if link.expires_at <= self._services.clock.now():
            return "expired"
        return "revoked" if link.is_revoked else None if link.is_fenced else "unfenced"


def _with_link_changed(old: Link, new: Link, pages: Pages) -> Pages:
    return replace(pages, links=tuple(new if link.token == old.token else link for link in pages.links))
