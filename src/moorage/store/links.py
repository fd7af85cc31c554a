"""This root's key pair, its links to other machines, and what it still owes them.

All are kept with the secrets, so no token is in the log or its backups. A change is on disk before it is in memory.
"""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from moorage.core.errors import MoorageError
from moorage.core.values import Mode
from moorage.store.database import StoreError
from moorage.store.disk import replace_file, scratch_name, sync

T = TypeVar("T")


class Identity(Struct, frozen=True):
    private: bytes
    public: bytes

    @property
    def id(self) -> str:
        return fingerprint(self.public)

    def __repr__(self) -> str:
        return f"Identity({self.id})"


def fingerprint(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()[:32]


def load_identity(secrets: Path) -> Identity:
    """It is made on first use. Of two that are made at once, the first to be put in place counts."""
    file = secrets / "identity.json"
    if not file.exists():
        from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

        key, scratch = X25519PrivateKey.generate(), scratch_name(file)
        _write(scratch, Identity(key.private_bytes_raw(), key.public_key().public_bytes_raw()))
        with contextlib.suppress(FileExistsError):
            os.link(scratch, file)
        scratch.unlink()
        sync(secrets)
    return _read(file, Identity, "Remove it, and link this machine again from the others.")


class Link(Struct, frozen=True, kw_only=True):
    """`is_fenced` is the machine's own word that it confines the link's work."""

    key: bytes
    label: str
    addresses: tuple[str, ...]
    token: str
    pairing_id: str
    access: Mode
    expires_at: float
    is_fenced: bool = False
    is_revoked: bool = False

    @property
    def id(self) -> str:
        return fingerprint(self.key)

    def __repr__(self) -> str:
        return f"Link({self.id})"


class Debt(Struct, frozen=True):
    """The stop of a session's turn or, with neither, the end of the link. It may outlast both here."""

    link: Link
    session_id: str = ""
    turn_id: str = ""


class Pages(Struct, frozen=True):
    links: tuple[Link, ...] = ()
    debts: tuple[Debt, ...] = ()


class Book:
    def __init__(self, secrets: Path) -> None:
        self._file = secrets / "links.json"
        self._pages: Pages | None = None
        self._writing = asyncio.Lock()

    async def read(self) -> Pages:
        def load() -> Pages:
            return (
                _read(self._file, Pages, "Remove it, and link each machine again.") if self._file.exists() else Pages()
            )

        if self._pages is None:
            loaded = await asyncio.to_thread(load)
            self._pages = self._pages or loaded
        return self._pages

    async def change(self, edit: Callable[[Pages], Pages]) -> None:
        async def write() -> None:
            async with self._writing:
                if (new := edit(old := await self.read())) != old:
                    await asyncio.to_thread(_write, self._file, new)
                    self._pages = new

        await asyncio.shield(write())


def _read(file: Path, kind: type[T], remedy: str) -> T:
    try:
        return msgspec.json.decode(file.read_bytes(), type=kind)
    except (OSError, ValueError, msgspec.DecodeError):
        raise MoorageError("damaged", f"The root's secrets/{file.name} cannot be read. {remedy}") from None


def _write(file: Path, value: Struct) -> None:
    try:
        replace_file(file, msgspec.json.encode(value))
    except OSError as error:
        raise StoreError(file, error) from None
