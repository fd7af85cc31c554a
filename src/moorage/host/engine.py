"""Everything of the host but its socket: the store, the keeper and the sessions, wired together."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence

from moorage.keeper.link import KeeperLink
from moorage.providers.transport import Transport
from moorage.root import Root
from moorage.runtime.activity import Activity
from moorage.runtime.clock import Clock
from moorage.runtime.recovery import Recovery
from moorage.runtime.services import Services
from moorage.runtime.sessions import Sessions
from moorage.store.database import Database, StoreError
from moorage.store.environments import Environments
from moorage.store.index import Index
from moorage.store.log import Log
from moorage.tools.toolbox import Toolbox, default_tools


class Engine:
    def __init__(
        self,
        root: Root,
        database: Database,
        restart_argv: Sequence[str] | None,
        clock: Clock | None = None,
        log: Callable[[Database], Log] = Log,
    ) -> None:
        keeper = KeeperLink(root, restart_argv)
        self.database = database
        self.services = Services(
            root=root,
            log=log(database),
            index=Index(database),
            environments=Environments(root.secrets),
            keeper=keeper,
            transport=Transport(),
            toolbox=Toolbox(default_tools(keeper)),
            activity=Activity(keeper),
            clock=clock or Clock(),
        )
        self.sessions = Sessions(self.services)

    async def start(self) -> None:
        """Takes up the open work. On a full disk, that is left to the next host."""
        services = self.services
        with services.activity.busy(), contextlib.suppress(StoreError):
            await services.keeper.epoch()
            after_crash = bool(await services.index.meta("running"))
            await services.index.set_meta("running", 1)
            if not services.activity.is_draining:
                await Recovery(services, self.sessions, after_crash=after_crash).run()

    def drain(self) -> None:
        """No session begins another action. Commands go on under the keeper."""
        self.services.activity.is_draining = True
        for loop in self.sessions.running:
            loop.wake()

    async def settled(self, patience: float | None) -> None:
        if tasks := [loop.task for loop in self.sessions.running if loop.task]:
            await asyncio.wait(tasks, timeout=patience)

    async def close(self) -> None:
        services = self.services
        await services.activity.cancel_all()
        await services.transport.close()
        await services.keeper.close()
        await asyncio.to_thread(self.database.close)
