import asyncio
from dataclasses import dataclass

from moorage.config.loader import load_config
from moorage.config.schema import Config
from moorage.keeper.link import KeeperLink
from moorage.providers.transport import Transport
from moorage.root import Root
from moorage.runtime.activity import Activity
from moorage.runtime.clock import Clock
from moorage.store.environments import Environments
from moorage.store.index import Index
from moorage.store.log import Log
from moorage.tools.toolbox import Toolbox


@dataclass(frozen=True, kw_only=True)
class Services:
    """What all sessions share."""

    root: Root
    log: Log
    index: Index
    environments: Environments
    keeper: KeeperLink
    transport: Transport
    toolbox: Toolbox
    activity: Activity
    clock: Clock

    async def config(self) -> Config:
        """The configuration as it is on disk now."""
        return await asyncio.to_thread(load_config, self.root.config)
