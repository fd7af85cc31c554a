"""Builds the host's store, keeper link, features and sessions: everything but its socket."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence

from moorage.config.endpoint import Endpoint
from moorage.core.ids import new_id
from moorage.host.features import BUILD, add_features, starting
from moorage.keeper.link import KeeperLink
from moorage.keeper.relay_link import Relays
from moorage.providers.oauth import OAuthFlow
from moorage.providers.transport import Transport
from moorage.root import Root
from moorage.runtime.activity import HostActivity
from moorage.runtime.clock import Clock
from moorage.runtime.credentials import Credentials
from moorage.runtime.feature import Feature
from moorage.runtime.file_moves import finish_interrupted_moves
from moorage.runtime.loop import Loop
from moorage.runtime.model_catalog import ModelCatalog
from moorage.runtime.recovery import Recovery
from moorage.runtime.services import Services
from moorage.runtime.sessions import LoadedSessions
from moorage.store.cache import LogCache
from moorage.store.database import Database, StoreError
from moorage.store.environments import Environments
from moorage.store.index import Index
from moorage.store.log import Log
from moorage.store.projects import ProjectStore
from moorage.store.vault import Vault
from moorage.tools.sandboxes import Sandboxes
from moorage.tools.toolbox import Toolbox, default_tools

FINISH_CALLS_SECONDS = 50  # for calls that the next host could not take over. A client waits 60 s for a draining host


class HostCore:
    def __init__(
        self,
        root: Root,
        database: Database,
        restart_argv: Sequence[str] | None,
        clock: Clock | None = None,
        log: Callable[[Database, LogCache], Log] = Log,
    ) -> None:
        keeper, transport = KeeperLink(root, restart_argv), Transport()
        sandboxes = Sandboxes(root, keeper)
        cache = LogCache(root.log_cache, BUILD)
        self.epoch = new_id()
        self.database = database
        self.services = Services(
            root=root,
            database=database,
            log=log(database, cache),
            cache=cache,
            index=Index(database),
            environments=Environments(root.secrets),
            keeper=keeper,
            relays=Relays(root, keeper),
            transport=transport,
            credentials=Credentials(Vault(root.vault), transport),
            catalog=ModelCatalog(root.database.with_name("models.json")),
            projects=ProjectStore(root.database.with_name("projects.json")),
            sandboxes=sandboxes,
            toolbox=Toolbox(),
            activity=HostActivity(keeper),
            clock=clock or Clock(),
        )
        self.sessions = LoadedSessions(self.services, Loop)
        self.services.toolbox.add(default_tools(keeper, sandboxes, transport.pools))
        add_features(self.services, self.sessions)
        self.config_lock = asyncio.Lock()
        self.sign_ins: dict[str, tuple[Endpoint, OAuthFlow]] = {}

    async def start(self) -> None:
        """Resumes the open work. If the disk is full, that is left to the next host."""
        services, index = self.services, self.services.index
        with services.activity.busy(), contextlib.suppress(StoreError):
            await services.keeper.epoch()
            if is_restored := bool(await index.meta("is_backup")):
                await services.keeper.replace()  # the old keeper would rerun commands that it has forgotten
            after_crash = bool(await index.meta("running")) and not is_restored
            await index.set_meta("running", 1)
            if not services.activity.is_draining:
                for feature in services.providers(Feature):
                    with starting(feature):
                        await feature.recover()
                await Recovery(services, self.sessions, after_crash=after_crash, is_restored=is_restored).run()
                for feature in services.providers(Feature):
                    with starting(feature):
                        await feature.start()
                await finish_interrupted_moves(services)
                await services.relays.end_unclaimed(
                    has_open_work=bool(await index.open_work()), has_work_set_aside=await index.has_work_set_aside()
                )
            if is_restored and not services.activity.is_draining:
                await index.set_meta("is_backup", 0)

    def drain(self) -> None:
        """Keeps every session from beginning another action. Commands go on under the keeper."""
        self.services.activity.is_draining = True
        for loop in self.sessions.running:
            loop.wake()

    async def wait_for_loops(self, seconds: float | None) -> None:
        """Waits for the sessions to finish their current actions, and longer for calls that must not be cut off."""
        if tasks := [loop.task for loop in self.sessions.running if loop.task]:
            await asyncio.wait(tasks, timeout=seconds)
        if tasks := [loop.task for loop in self.sessions.running if loop.task and loop.session.calls_to_finish]:
            await asyncio.wait(tasks, timeout=seconds and FINISH_CALLS_SECONDS)

    async def close(self) -> None:
        services = self.services
        services.activity.is_draining = True
        await services.activity.cancel_all()
        await asyncio.gather(*(feature.close() for feature in services.features), return_exceptions=True)
        await asyncio.gather(*services.credentials.refreshing.values(), return_exceptions=True)
        await services.relays.close()
        await services.transport.close()
        await services.keeper.close()
        await asyncio.to_thread(self.database.close)
