"""Supplies the key for each request, and refreshes OAuth tokens.

Each refresh runs once for all its waiters, in a task of its own, so stopping a turn does not cancel it. The new tokens
are stored before anyone uses them, since the old refresh token may no longer work.
"""

import asyncio
import time

from msgspec.structs import replace

from moorage.config.endpoint import Endpoint
from moorage.core.errors import MoorageError
from moorage.providers.formats import format_of
from moorage.providers.oauth import OAuthClient, OAuthTokens
from moorage.providers.transport import Transport
from moorage.store.vault import Credential, Vault

REFRESH_EARLY_SECONDS = 30


def credential_of(tokens: OAuthTokens) -> Credential:
    return Credential("oauth", tokens.access, tokens.refresh, tokens.expires_at)


class Credentials:
    def __init__(self, vault: Vault, transport: Transport) -> None:
        self.vault = vault
        self.refreshing: dict[str, asyncio.Task[Credential]] = {}
        self._transport = transport
        self._rejected: dict[str, str] = {}

    async def authorise(self, endpoint: Endpoint) -> Endpoint:
        return await format_of(endpoint).authorise(await self._with_key(endpoint))

    async def _with_key(self, endpoint: Endpoint) -> Endpoint:
        """A key from the environment wins over one from the vault."""
        name = endpoint.connection_name
        if endpoint.key or (credential := await asyncio.to_thread(self.vault.get, name)) is None:
            return endpoint
        if self._is_stale(name, credential):
            if name not in self.refreshing:
                self.refreshing[name] = asyncio.create_task(self._refresh(endpoint))
                self.refreshing[name].add_done_callback(lambda _: self._forget(name))
            credential = await asyncio.shield(self.refreshing[name])
        return replace(endpoint, key=credential.secret)

    def reject(self, endpoint: Endpoint) -> bool:
        """Note that the server refused these credentials. Return True if the next request will renew them."""
        if endpoint.connection.oauth:
            self._rejected[endpoint.connection_name] = endpoint.key or ""
            return True
        return format_of(endpoint).forget_credentials(endpoint)

    def _is_stale(self, name: str, credential: Credential) -> bool:
        is_due = credential.expires_at is not None and credential.expires_at - REFRESH_EARLY_SECONDS < time.time()
        return credential.refresh is not None and (is_due or self._rejected.get(name) == credential.secret)

    def _forget(self, name: str) -> None:
        if not (task := self.refreshing.pop(name)).cancelled():
            task.exception()  # marks the error as seen, since all waiters may have left

    async def _refresh(self, endpoint: Endpoint) -> Credential:
        name = endpoint.connection_name
        old = await asyncio.to_thread(self.vault.get, name)  # it may have been refreshed since the caller read it
        if old is None:
            raise MoorageError("unauthorized", f"You are signed out of {name}: run `moorage login {name}`.")
        if old.refresh is None or not self._is_stale(name, old):
            return old
        new = credential_of(await OAuthClient(self._transport, endpoint).refresh(old.refresh))

        def store() -> None:  # a login or logout in the meantime wins
            self.vault.swap(name, old, new, in_keyring=self.vault.read().entries.get(name) is None)

        await asyncio.to_thread(store)
        self._rejected.pop(name, None)
        return new
