"""The services that all of a host's sessions share."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from moorage.config.agent_settings import AgentSettings, read_agent_settings
from moorage.config.connections import Connections
from moorage.config.loader import load_config, overlay_config
from moorage.config.project import ProjectFile, project_file, project_folder
from moorage.config.restrictions import Restrictions
from moorage.config.schema import Config, HostSettings, Permissions
from moorage.core.credentials import longest_first, masks_in
from moorage.core.errors import MoorageError
from moorage.keeper.link import KeeperLink
from moorage.keeper.relay_link import Relays
from moorage.providers.transport import Transport
from moorage.root import Root
from moorage.runtime.activity import HostActivity
from moorage.runtime.callbacks import FeatureCallbacks
from moorage.runtime.clock import Clock
from moorage.runtime.credentials import Credentials
from moorage.runtime.handlers import IdempotencyKey, OperationHandler
from moorage.runtime.model_catalog import ModelCatalog
from moorage.runtime.protocols import EngineProvider
from moorage.store.cache import LogCache
from moorage.store.database import Database
from moorage.store.environments import Environments
from moorage.store.index import Index
from moorage.store.log import Log
from moorage.store.projects import ProjectRecord, ProjectStore
from moorage.tools.sandboxes import Sandboxes
from moorage.tools.toolbox import Toolbox
from moorage.workspace.sandbox.packages import settings_files

MIN_SECRET_CHARACTERS = 12  # a local server's key is often a word such as "ollama", which must stay readable

F = TypeVar("F", bound=FeatureCallbacks[Any])
P = TypeVar("P")


@dataclass(frozen=True, kw_only=True)
class Services:
    root: Root
    database: Database
    log: Log
    cache: LogCache
    index: Index
    environments: Environments
    keeper: KeeperLink
    relays: Relays
    transport: Transport
    credentials: Credentials
    catalog: ModelCatalog
    projects: ProjectStore
    sandboxes: Sandboxes
    toolbox: Toolbox
    activity: HostActivity
    clock: Clock
    features: list[FeatureCallbacks[Any]] = field(default_factory=list)
    handlers: dict[str, OperationHandler] = field(default_factory=dict)  # the features', by the operation's name

    def feature(self, kind: type[F]) -> F:
        return next(feature for feature in self.features if isinstance(feature, kind))

    def providers(self, protocol: Callable[..., P]) -> list[P]:
        """The loaded features that have this class or `Protocol` among their bases."""
        return [cast("P", feature) for feature in self.features if protocol in type(feature).__mro__]

    def provider(self, protocol: Callable[..., P]) -> P:
        for feature in self.providers(protocol):
            return feature
        raise MoorageError("unsupported", f"This host has no feature that provides {protocol.__name__}.")

    async def acknowledge(self, idempotency: IdempotencyKey, result: P) -> P:
        """Store the receipt of a command that changed something outside the log, and return its result."""
        await self.log.keep_receipt(idempotency.receipt(result))
        return result

    async def config(self) -> Config:
        """Read the configuration as it is on disk now."""
        return await asyncio.to_thread(load_config, self.root.config)

    async def host_settings(self) -> HostSettings:
        """The `[host]` table, or its defaults while the configuration cannot be read."""
        with contextlib.suppress(MoorageError):
            return (await self.config()).host
        return HostSettings()

    async def connections(self, environment: Mapping[str, str] | None, cwd: str | None = None) -> Connections:
        """The environment defaults to the host's. With `cwd`, a trusted project's configuration applies too."""

        variables = os.environ if environment is None else environment

        def read() -> Connections:
            file, untrusted = self.root.config, None
            own = project_file(Path(cwd), file) if cwd else None
            project = self.projects.get(str(project_folder(Path(cwd)))) if cwd else ProjectRecord()
            if own and project.trusted == own.digest:
                config = overlay_config(file, own.content, own.path)
            else:
                config, untrusted = load_config(file), own.path if own else None
            others = AgentSettings()
            if cwd:
                if config.permissions.from_other_agents:
                    others = read_agent_settings(Path(cwd), variables, set(project.grants))
                permissions = self._restricted(config.permissions, Path(cwd), own, variables)
                config = replace(config, permissions=replace(permissions, allow=(*permissions.allow, *others.allow)))
            stored = set(self.credentials.vault.read().entries)
            return Connections(config, file, variables, stored, untrusted, others)

        return await asyncio.to_thread(read)

    def _restricted(
        self, permissions: Permissions, cwd: Path, own: ProjectFile | None, environment: Mapping[str, str]
    ) -> Permissions:
        """Add the deny and ask rules from files that need no trust."""
        others = permissions.from_other_agents
        found = Restrictions.of_project(cwd, own, with_other_agents=others)
        project = self.projects.restrict(str(project_folder(cwd)), found.deny, found.ask)
        user = Restrictions.of_user(environment) if others else Restrictions()
        deny = dict.fromkeys([*permissions.deny, *user.deny, *project.deny])
        ask = dict.fromkeys([*permissions.ask, *user.ask, *project.ask])
        return replace(permissions, deny=tuple(deny), ask=tuple(ask))

    async def secrets(self, environment: Mapping[str, str], given: Iterable[str] = ()) -> list[str]:
        """Return the masks for `given`, the environment's secrets and every known model key, longest first."""

        def gather() -> list[str | None]:
            config, stored = Config(), []
            with contextlib.suppress(MoorageError):
                config = load_config(self.root.config)
            with contextlib.suppress(MoorageError):
                stored = [self.credentials.vault.get(name) for name in self.credentials.vault.read().entries]
            variables = Connections(config, self.root.config, environment, ()).key_variables()
            environments = [environment]
            for engines in self.providers(EngineProvider):
                environments += engines.engine_environments(config)
            keys = [each.get(name) for each in environments for name in variables]
            return [*keys, *(s for c in stored if c for s in (c.secret, c.refresh))]

        found = {secret.strip() for secret in await asyncio.to_thread(gather) if secret}
        keys = (secret for secret in found if len(secret) >= MIN_SECRET_CHARACTERS)
        return longest_first([*given, *keys, *await asyncio.to_thread(_masks_around, environment)])


def _masks_around(environment: Mapping[str, str]) -> set[str]:
    return masks_in(environment).union(*(file.masks for file in settings_files(environment)))
