"""Stores keys and tokens by connection, in an owner-only file, or in the system's keyring with only names in the file.

Every method blocks, so callers use a thread.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from moorage.core.errors import MoorageError
from moorage.store.database import StoreError
from moorage.store.disk import create_private, replace_file


class Credential(Struct, frozen=True):
    """An API key, an OAuth token, or everything that the MCP SDK keeps of a sign-in to a server."""

    kind: Literal["key", "oauth", "mcp"]
    secret: str
    refresh: str | None = None
    expires_at: float | None = None

    def __repr__(self) -> str:
        return f"Credential({self.kind})"


class VaultContents(Struct, frozen=True):
    """An entry of None is in the keyring."""

    revision: int = 0
    entries: dict[str, Credential | None] = {}


class Vault:
    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> VaultContents:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=VaultContents)
        except FileNotFoundError:
            return VaultContents()
        except (OSError, ValueError, msgspec.DecodeError):
            message = f"{self._path} cannot be read. Remove it, and run `moorage login` again."
            raise MoorageError("invalid_config", message) from None

    def get(self, name: str) -> Credential | None:
        entries = self.read().entries
        if name not in entries or entries[name]:
            return entries.get(name)
        stored = self._keyring("get_password", name)
        return msgspec.json.decode(stored, type=Credential) if stored else None

    def put(self, name: str, credential: Credential | None, *, revision: int | None, in_keyring: bool) -> int:
        """Store a credential, or remove it if it is None. A `revision` that is no longer current is refused."""
        with self._locked():
            return self._put(name, credential, revision, in_keyring=in_keyring)

    def swap(self, name: str, expected: Credential | None, credential: Credential | None, *, in_keyring: bool) -> bool:
        """Store or remove a credential only if the entry is still the `expected` one."""
        with self._locked():
            return self.get(name) == expected and bool(self._put(name, credential, None, in_keyring=in_keyring))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A private root's host shares the user's vault.
            with os.fdopen(create_private(self._path.with_suffix(".lock"))) as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield
        except OSError as error:
            raise StoreError(self._path, error) from None

    def _put(self, name: str, credential: Credential | None, revision: int | None, *, in_keyring: bool) -> int:
        old = self.read()
        if revision not in (None, old.revision):
            if self.get(name) == credential:
                return old.revision  # a repeat of a write whose answer was lost
            raise MoorageError("stale_revision", "The credentials have changed since they were read. Read them again.")
        entries = {key: entry for key, entry in old.entries.items() if key != name}
        if credential and in_keyring:
            self._keyring("set_password", name, msgspec.json.encode(credential).decode())
        if credential:
            entries[name] = None if in_keyring else credential
        replace_file(self._path, msgspec.json.encode(VaultContents(old.revision + 1, entries)))
        was_in_keyring = name in old.entries and old.entries[name] is None
        if was_in_keyring and not (credential and in_keyring) and self._keyring("get_password", name):
            self._keyring("delete_password", name)
        return old.revision + 1

    def _keyring(self, action: str, *arguments: str) -> Any:
        try:
            import keyring
        except ImportError:
            message = 'vault = "keyring" needs the keyring extra: install Moorage as ".[keyring]".'
            raise MoorageError("invalid_config", message) from None
        try:
            return getattr(keyring, action)(f"moorage:{self._path}", *arguments)
        except Exception as error:  # each backend has its own
            message = f'The keyring cannot be used ({type(error).__name__}). Unlock it, or set vault = "file".'
            raise MoorageError("invalid_config", message) from None
