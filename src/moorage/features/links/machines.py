"""The machines that this one has linked: sends them requests, and delivers pending stops.

A stop is saved before the event that caused it is committed. It is removed only when the machine has replied, or the
link has expired.
"""

import asyncio
import contextlib
import socket
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.features.links import channel, wire
from moorage.features.links.api import LinkInfo, LinkStatus
from moorage.features.links.channel import UnreachableError
from moorage.features.links.store import PendingStop, SavedLink, saved_links
from moorage.protocol.pairing import MAX_LABEL_CHARACTERS
from moorage.runtime.services import Services
from moorage.store.identity import Identity, load_identity

PROBE_SECONDS = 3
KEEP_HOST_UP_SECONDS = 3600
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.1, 10

_PROBLEMS = {"expired": "has expired", "revoked": "was revoked there", "unfenced": "does not confine its work"}

R = TypeVar("R")


def retry_delays() -> Iterator[float]:
    pause = FIRST_PAUSE_SECONDS
    while True:
        yield pause
        pause = min(pause * 1.5, LONGEST_PAUSE_SECONDS)


def find_link(links: Sequence[LinkInfo], name: str) -> LinkInfo | None:
    wanted = name.strip().lower()
    found = [link for link in links if wanted in (link.id, link.label.lower())]
    found = found or [link for link in links if wanted and link.id.startswith(wanted)]
    if len(found) > 1:
        raise MoorageError("ambiguous", f"{name} could be {' or '.join(link.id for link in found)}. Give the id.")
    return next(iter(found), None)


class LinkedMachines:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._saved = saved_links(services.root.secrets)
        self._identity: Identity | None = None
        self._working: dict[str, str | None] = {}  # each machine's address that answered last, or None if none did

    async def identity(self) -> Identity:
        self._identity = self._identity or await asyncio.to_thread(load_identity, self._services.root.secrets)
        return self._identity

    async def label(self) -> str:
        name = (await self._services.config()).gateway.label or socket.gethostname().partition(".")[0]
        return one_line(name, MAX_LABEL_CHARACTERS)

    async def listed(self) -> list[LinkInfo]:
        return [await self.describe(link) for link in (await self._saved.read()).links]

    async def describe(self, link: SavedLink) -> LinkInfo:
        return LinkInfo(
            id=link.id,
            label=link.label,
            direction="out",
            access=link.access,
            status=self._problem(link) or ("ready" if self._working.get(link.id, True) else "unreachable"),
            expires_at=link.expires_at,
            addresses=link.addresses,
            owed_stops=len(await self._stops_for(link.id)),
        )

    async def named(self, name: str) -> SavedLink:
        links, listed = (await self._saved.read()).links, await self.listed()
        if (found := find_link(listed, name)) is None:
            known = ", ".join(f"{link.label} ({link.id[:12]})" for link in listed) or "none"
            raise MoorageError("not_found", f"No linked machine is called {name[:100]}. The machines are: {known}.")
        return next(link for link in links if link.id == found.id)

    def require_usable(self, link: SavedLink) -> SavedLink:
        if problem := self._problem(link):
            raise MoorageError(f"link_{problem}", f"The link to {link.label} {_PROBLEMS[problem]}. Link it again.")
        return link

    async def ask(self, link: SavedLink, request: wire.RemoteRequest[R]) -> R:
        causes, last = [], self._working.get(link.id)
        for address in sorted(link.addresses, key=lambda address: address != last):
            try:
                result = await channel.ask(address, link.key, link.token, request)
            except UnreachableError as error:
                causes.append(error.message)
                continue
            except MoorageError as error:
                self._working[link.id] = address
                if error.code == "unauthorized":
                    ended = replace(link, is_revoked=True)
                    async with self._saved.editing() as saved:
                        saved.links = tuple(ended if kept.token == link.token else kept for kept in saved.links)
                    self.require_usable(ended)
                raise MoorageError(error.code, f"On {link.label}: {error.message}") from None
            self._working[link.id] = address
            return result
        self._working[link.id] = None
        raise UnreachableError(f"{link.label} cannot be reached: {'; '.join(causes)}.")

    async def probe(self) -> None:
        async def greet(link: SavedLink) -> None:
            try:
                with contextlib.suppress(MoorageError):
                    await asyncio.wait_for(self.ask(link, wire.Ping()), PROBE_SECONDS)
            except TimeoutError:
                self._working[link.id] = None

        await asyncio.gather(*(greet(link) for link in (await self._saved.read()).links if not self._problem(link)))

    async def add(self, link: SavedLink) -> None:
        await self._replace(link.id, link)
        self._working.pop(link.id, None)

    async def remove(self, link: SavedLink) -> None:
        await self._replace(link.id, None)
        with contextlib.suppress(UnreachableError, TimeoutError):
            await asyncio.wait_for(self.deliver_stops(link.id), PROBE_SECONDS)

    async def queue_stop(self, machine: str, session_id: str, turn_id: str) -> None:
        now = self._services.clock.now()
        async with self._saved.editing() as saved:
            saved.stops += tuple(
                PendingStop(link, now, session_id, turn_id) for link in saved.links if link.id == machine
            )
        await self.keep_delivering_stops()

    async def keep_delivering_stops(self) -> None:
        for machine in {stop.link.id for stop in (await self._saved.read()).stops}:
            self._services.activity.run_in_background((self, machine), partial(self._retry_stops, machine), busy=False)

    async def deliver_stops(self, machine: str) -> None:
        for stop in await self._stops_for(machine):
            if stop.link.expires_at > self._services.clock.now():  # after that, the machine stops the work itself
                request = wire.StopTurn(stop.session_id, stop.turn_id) if stop.turn_id else wire.SignOut()
                try:
                    await self.ask(stop.link, request)
                except UnreachableError:
                    raise
                except MoorageError:
                    pass  # a refusal means that there is nothing left to stop
            async with self._saved.editing() as saved:
                saved.stops = tuple(other for other in saved.stops if other != stop)

    async def _retry_stops(self, machine: str) -> None:
        """Keep the host running for a recent stop. An older one is retried only while the host runs anyway."""
        activity, clock = self._services.activity, self._services.clock
        for pause in retry_delays():
            is_recent = any(clock.now() < stop.since + KEEP_HOST_UP_SECONDS for stop in await self._stops_for(machine))
            with activity.busy() if is_recent else contextlib.nullcontext():
                try:
                    await self.deliver_stops(machine)
                    return
                except UnreachableError:
                    await asyncio.sleep(pause)

    async def _stops_for(self, machine: str) -> list[PendingStop]:
        return [stop for stop in (await self._saved.read()).stops if stop.link.id == machine]

    async def _replace(self, machine: str, new: SavedLink | None) -> None:
        async with self._saved.editing() as saved:
            stops, old = saved.stops, next((link for link in saved.links if link.id == machine), None)
            if old and (new is None or new.token != old.token):  # ending the link also stops all its work
                stops = (*(s for s in stops if s.link.token != old.token), PendingStop(old, self._services.clock.now()))
            saved.links = tuple(link for link in saved.links if link.id != machine) + ((new,) if new else ())
            saved.stops = tuple(_readdressed(stop, new) for stop in stops)
        await self.keep_delivering_stops()

    def _problem(self, link: SavedLink) -> LinkStatus | None:
        if link.expires_at <= self._services.clock.now():
            return "expired"
        return "revoked" if link.is_revoked else None if link.is_fenced else "unfenced"


def _readdressed(stop: PendingStop, new: SavedLink | None) -> PendingStop:
    """A machine that was linked again may have new addresses."""
    return replace(stop, link=replace(stop.link, addresses=new.addresses)) if new and new.id == stop.link.id else stop
