"""Making a link. A code leaves this process only sealed to the key that it was made for."""

import asyncio
import hmac
from collections.abc import Sequence

from msgspec import Struct

from moorage.core.addresses import gateway_address
from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.core.values import Mode
from moorage.features.links import channel, wire
from moorage.features.links.channel import UnreachableError
from moorage.features.links.machines import LinkedMachines
from moorage.features.links.store import SavedLink
from moorage.protocol.pairing import MAX_LABEL_CHARACTERS
from moorage.runtime.clock import Clock
from moorage.runtime.pairing import is_code_of
from moorage.store.identity import fingerprint

MAX_LINKS = 200
SIGN_IN_TRIES = 3


class FoundMachine(Struct, frozen=True):
    """The key of the machine that made a code, and the addresses that lead to it."""

    key: bytes
    addresses: tuple[str, ...]


class Linker:
    def __init__(self, machines: LinkedMachines, clock: Clock) -> None:
        self._machines, self._clock = machines, clock

    async def reach(self, written: Sequence[str], code: str, expected_id: str | None = None) -> FoundMachine:
        """The code is not sent."""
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

    async def sign_in(self, machine: FoundMachine, code: str, access: Mode, attempt_id: str) -> SavedLink:
        """The token follows from the attempt, so that one which a crash cut off can be made again."""
        if len(await self._machines.listed()) >= MAX_LINKS:
            raise MoorageError("link_failed", f"There are {MAX_LINKS} links already. `moorage links remove` ends one.")
        private = (await self._machines.identity()).private
        token = hmac.digest(private, machine.key + f"{attempt_id} {code}".encode(), "sha256").hex()
        made = await _sign_in_with_retries(machine, wire.SignIn(code, token, await self._machines.label(), access))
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
        return self._machines.require_good(link)


async def _sign_in_with_retries(machine: FoundMachine, request: wire.SignIn) -> wire.SignedIn:
    """A reply that is lost would otherwise cost the user the code."""
    problem = ""
    for address in machine.addresses * SIGN_IN_TRIES:
        try:
            return await channel.ask(address, machine.key, "", request)
        except UnreachableError as error:
            problem = error.message
    raise UnreachableError(f"Nothing was linked: {problem}.")
