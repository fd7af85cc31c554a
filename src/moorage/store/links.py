"""This root's key pair, its links to other machines, and the stops that have yet to reach them.

All are kept with the secrets, so no token is in the log or its backups.
"""

import contextlib
import hashlib
import os
from pathlib import Path

from msgspec import Struct

from moorage.core.values import Mode
from moorage.store.disk import scratch_name, sync
from moorage.store.document import Document, read_json, write_json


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
    while (identity := read_json(file, Identity, "Remove it, and link this machine again from the others.")) is None:
        from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

        key, scratch = X25519PrivateKey.generate(), scratch_name(file)
        write_json(scratch, Identity(key.private_bytes_raw(), key.public_key().public_bytes_raw()))
        with contextlib.suppress(FileExistsError):
            os.link(scratch, file)
        scratch.unlink()
        sync(secrets)
    return identity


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


class OwedStop(Struct, frozen=True):
    """The stop of a session's turn or, with neither, the end of the link. It may outlast both here."""

    link: Link
    since: float
    session_id: str = ""
    turn_id: str = ""


class SavedLinks(Struct):
    links: tuple[Link, ...] = ()
    stops: tuple[OwedStop, ...] = ()


def saved_links(secrets: Path) -> Document[SavedLinks]:
    return Document(secrets / "links.json", SavedLinks, "Remove it, and link each machine again.")
