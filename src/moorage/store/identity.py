"""This root's key pair, by which paired devices and linked machines recognise it."""

import contextlib
import hashlib
import os
from pathlib import Path

from msgspec import Struct

from moorage.store.disk import scratch_name, sync
from moorage.store.document import read_json, write_json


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
    """Creates the key pair on first use. If two processes do so at once, the first to store its pair wins."""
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
