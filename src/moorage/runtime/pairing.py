"""Pairing codes, and the credentials that they are exchanged for.

Only hashes are kept, in one file with the secrets, so that restoring a backup of the log revives nothing. One write
both uses up a code and makes its pairing.
"""

import asyncio
import contextlib
import hashlib
import hmac
import secrets
from collections.abc import AsyncIterator

from msgspec import Struct

from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.values import MODES, Mode
from moorage.protocol import pairing as op
from moorage.protocol.base import Done
from moorage.runtime.feature import Feature
from moorage.runtime.handlers import IdempotencyKey, handles
from moorage.runtime.remote_work import RemoteWork
from moorage.runtime.services import Services
from moorage.runtime.sessions import LoadedSessions
from moorage.store.document import Document
from moorage.store.identity import load_identity

ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"  # Crockford's: five bits a letter, and none that looks like another
SECRET_LETTERS = 13
CHECK_LETTERS = 7  # these tie a code to this root's key
LINK = "link"  # the kind of pairing that another machine has, which works only in a sealed request
MAX_OPEN_CODES = 32
MAX_PAIRINGS = 1000
EXPIRY_POLL_SECONDS = 60  # a timer stands still while the machine sleeps

_LOOKALIKES = str.maketrans("OIL", "011")


class _Code(Struct, frozen=True):
    access: Mode
    expires_at: float
    seconds: float


class _PairingFile(Struct):
    """Each entry is under the hash of its code or token."""

    codes: dict[str, _Code] = {}
    pairings: dict[str, op.PairingInfo] = {}


class Pairing(Feature):
    def __init__(self, services: Services, sessions: LoadedSessions) -> None:
        super().__init__(services, sessions)
        file = services.root.secrets / "pairings.json"
        self._file = Document(file, _PairingFile, "Remove it, and pair each device again.")
        self._changed = asyncio.Event()

    async def find(self, pairing_id: str) -> op.PairingInfo:
        return _required(next((p for p in (await self._current()).pairings.values() if p.id == pairing_id), None))

    async def of_link(self, token: str) -> op.PairingInfo:
        found = (await self._current()).pairings.get(_hash(token))
        return _required(found if found and found.kind == LINK else None)

    async def every(self) -> tuple[op.PairingInfo, ...]:
        return tuple((await self._current()).pairings.values())

    async def end(self, pairing_id: str) -> None:
        async with self._editing() as stored:
            stored.pairings = {key: pairing for key, pairing in stored.pairings.items() if pairing.id != pairing_id}

    async def until_ended(self, pairing_id: str) -> None:
        with contextlib.suppress(MoorageError):
            while True:
                changed = self._changed
                left = (await self.find(pairing_id)).expires_at - self.services.clock.now()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), min(left, EXPIRY_POLL_SECONDS))

    @handles(op.PairingBegin)
    async def _begin(self, request: op.PairingBegin) -> op.PairingCode:
        letters = "".join(secrets.choice(ALPHABET) for _ in range(SECRET_LETTERS))
        letters += _check_letters(letters, (await asyncio.to_thread(load_identity, self.services.root.secrets)).id)
        made = _Code(request.mode, self.services.clock.now() + op.CODE_SECONDS, request.seconds)
        async with self._editing() as stored:
            stored.codes = dict([*stored.codes.items(), (_hash(letters), made)][-MAX_OPEN_CODES:])
        code = "-".join(letters[start : start + 4] for start in range(0, len(letters), 4))
        return op.PairingCode(code=code, access=made.access, expires_at=made.expires_at)

    @handles(op.PairingFinish)
    async def _finish(self, request: op.PairingFinish) -> op.PairingInfo:
        return await self.finish(request, "full")

    async def finish(self, request: op.PairingFinish, highest: Mode) -> op.PairingInfo:
        letters = _letters(request.code)
        async with self._editing() as stored:
            if made := stored.pairings.get(_hash(request.token)):
                return made
            if (code := stored.codes.pop(_hash(letters), None)) is None:
                raise MoorageError(
                    "invalid_code", "That code is wrong, used or expired. `moorage pair` gives a new one."
                )
            if len(stored.pairings) >= MAX_PAIRINGS:
                message = f"There are {MAX_PAIRINGS} pairings already. `moorage pair revoke` ends one."
                raise MoorageError("too_many_pairings", message)
            now = self.services.clock.now()
            made = stored.pairings[_hash(request.token)] = op.PairingInfo(
                id=new_id(12),
                label=request.label,
                kind=request.kind,
                access=min(code.access, highest, key=MODES.index),
                created_at=now,
                expires_at=now + code.seconds,
            )
        return made

    @handles(op.PairingCheck)
    async def _check(self, request: op.PairingCheck) -> op.PairingInfo:
        found = (await self._current()).pairings.get(_hash(request.token))
        return _required(found if found and found.kind != LINK else None)

    @handles(op.PairingList)
    async def _list(self, _: op.PairingList) -> op.Pairings:
        return op.Pairings(pairings=await self.every())

    @handles(op.PairingRevoke)
    async def _revoke(self, request: op.PairingRevoke, idempotency: IdempotencyKey) -> Done:
        start, work = request.pairing_id, self.services.feature(RemoteWork)
        async with self._editing() as stored:
            found = [key for key, pairing in stored.pairings.items() if pairing.id.startswith((start or "").lower())]
            if start is None:
                stored.codes = {}
            elif len(found) != 1:
                code, problem = ("ambiguous", "More than one") if found else ("not_found", "No")
                raise MoorageError(code, f"{problem} pairing's id starts with {start}. See `moorage pair list`.")
            revoked = [stored.pairings[key].id for key in found]
            await work.stop_work_of(revoked)  # first, so that no crash leaves it running
            for key in found:
                del stored.pairings[key]
        await work.stop_work_of(revoked)  # what it started meanwhile
        return await self.services.acknowledge(idempotency, Done())

    async def _current(self) -> _PairingFile:
        """Returns a copy without the codes and pairings that have expired."""
        stored, now = await self._file.read(), self.services.clock.now()
        return _PairingFile(
            {key: code for key, code in stored.codes.items() if code.expires_at > now},
            {key: pairing for key, pairing in stored.pairings.items() if pairing.expires_at > now},
        )

    @contextlib.asynccontextmanager
    async def _editing(self) -> AsyncIterator[_PairingFile]:
        try:
            async with self._file.editing() as stored:
                current = await self._current()
                stored.codes, stored.pairings = current.codes, current.pairings
                yield stored
        finally:
            self._changed.set()
            self._changed = asyncio.Event()


def is_code_of(code: str, machine_id: str) -> bool:
    """Whether that machine made the code. The code's secret keys the check, so an impostor has one blind guess."""
    letters = _letters(code)
    return letters[SECRET_LETTERS:] == _check_letters(letters[:SECRET_LETTERS], machine_id)


def _check_letters(secret: str, machine_id: str) -> str:
    check = hmac.digest(secret.encode(), machine_id.encode(), "sha256")
    return "".join(ALPHABET[byte % len(ALPHABET)] for byte in check[:CHECK_LETTERS])


def _letters(code: str) -> str:
    return "".join(filter(str.isalnum, code)).upper().translate(_LOOKALIKES)


def _hash(secret: str) -> str:
    """Codes and tokens are random and long, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()


def _required(pairing: op.PairingInfo | None) -> op.PairingInfo:
    if pairing is None:
        raise MoorageError("unauthorized", "This pairing has expired or was revoked. `moorage pair` gives a new code.")
    return pairing
