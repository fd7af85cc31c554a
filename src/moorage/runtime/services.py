import asyncio
import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass

from moorage.config.endpoint import Connections
from moorage.config.loader import load_config
from moorage.config.schema import Config
from moorage.core.errors import MoorageError
from moorage.keeper.link import KeeperLink
from moorage.providers.transport import Transport
from moorage.root import Root
from moorage.runtime.activity import Activity
from moorage.runtime.clock import Clock
from moorage.runtime.credentials import Credentials
from moorage.runtime.facts import FactBook
from moorage.store.environments import Environments
from moorage.store.index import Index
from moorage.store.log import Log
from moorage.tools.toolbox import Toolbox

MIN_SECRET_CHARACTERS = 12  # a local server's key is often a word such as "ollama", which must stay readable


@dataclass(frozen=True, kw_only=True)
class Services:
    """What all sessions share."""

    root: Root
    log: Log
    index: Index
    environments: Environments
    keeper: KeeperLink
    transport: Transport
    credentials: Credentials
    facts: FactBook
    toolbox: Toolbox
    activity: Activity
    clock: Clock

    async def config(self) -> Config:
        """The configuration as it is on disk now."""
        return await asyncio.to_thread(load_config, self.root.config)

    async def connections(self, environment: Mapping[str, str] | None) -> Connections:
        """With no environment, the host's own."""
        file, vault = self.root.config, self.credentials.vault
        config, stored = await asyncio.to_thread(lambda: (load_config(file), vault.read()))
        return Connections(config, file, os.environ if environment is None else environment, set(stored.entries))

    async def secrets(self, environment: Mapping[str, str]) -> list[str]:
        """Every model key that a session with this environment could come across, the longest first."""

        def gather() -> list[str | None]:
            config, stored = Config(), []
            with contextlib.suppress(MoorageError):
                config = load_config(self.root.config)
            with contextlib.suppress(MoorageError):
                stored = [self.credentials.vault.get(name) for name in self.credentials.vault.read().entries]
            variables = Connections(config, self.root.config, environment, ()).key_variables()
            return [*map(environment.get, variables), *(s for c in stored if c for s in (c.secret, c.refresh))]

        found = {secret.strip() for secret in await asyncio.to_thread(gather) if secret}
        return sorted((secret for secret in found if len(secret) >= MIN_SECRET_CHARACTERS), key=len, reverse=True)
