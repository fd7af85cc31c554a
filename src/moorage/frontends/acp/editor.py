"""The connection to one editor, with what all its sessions share."""

import asyncio
import logging
from collections.abc import Coroutine, Iterable
from typing import Any

from moorage.acp import methods as m
from moorage.acp import updates as u
from moorage.acp.rpc import RpcConnection
from moorage.client import Client, MoorageError, local_environment
from moorage.frontends.acp.options import ModelChoices
from moorage.frontends.acp.shared_queries import SharedQueries
from moorage.frontends.acp.watchdog import Watchdog

log = logging.getLogger(__name__)


class Editor:
    """With `keep_running`, turns go on when the editor leaves."""

    def __init__(self, peer: RpcConnection, client: Client, *, keep_running: bool) -> None:
        self.peer = peer
        self.client = client
        self.keep_running = keep_running
        self.environment = local_environment()
        self.capabilities = m.ClientCapabilities()
        self.queries = SharedQueries(client)
        self.choices = ModelChoices(self.queries)
        self.watchdog = None if keep_running else Watchdog()
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def has_forms(self) -> bool:
        return bool(self.capabilities.elicitation and self.capabilities.elicitation.form)

    @property
    def has_notices(self) -> bool:
        return bool(self.capabilities.session and self.capabilities.session.notices)

    def send(self, session_id: str, updates: Iterable[u.Update]) -> None:
        for update in updates:
            self.peer.notify("session/update", u.SessionUpdate(session_id=session_id, update=update))

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def done(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            if not task.cancelled() and (error := task.exception()):
                log.warning("%s", error, exc_info=None if isinstance(error, MoorageError) else error)

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(done)
        return task
