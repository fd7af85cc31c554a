"""The loaded sessions. Each is loaded at most once.

A session stays loaded while anything refers to it, and the most recently used ones stay longer.
"""

import asyncio
import contextlib
import gc
import logging
import shutil
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Protocol
from weakref import WeakValueDictionary

import msgspec

from moorage.config.project import project_of
from moorage.core.actions import Action
from moorage.core.commands import require_idle
from moorage.core.errors import MoorageError
from moorage.core.events import SessionCreated
from moorage.core.state import SessionState
from moorage.recall import Recall
from moorage.runtime.handlers import IdempotencyKey
from moorage.runtime.secrets import file_of
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.store.database import StoreError
from moorage.store.log import Commit, Receipt
from moorage.store.packing import DamagedRowError

KEPT_LOADED = 32

log = logging.getLogger(__name__)


def set_aside_error(session_id: str, reason: str) -> MoorageError:
    return MoorageError(
        "session_set_aside",
        f"Session {session_id} is set aside. {reason} "
        f"Try it again with `moorage sessions retry {session_id}`, or stop or delete it.",
    )


class SessionLoop(Protocol):
    """What takes a loaded session's work forward. The loop in `loop.py` uses features, which use this module."""

    session: Session
    task: asyncio.Task[None] | None

    def wake(self) -> None: ...

    def next_action(self) -> Action | None: ...


SetAside = Callable[[str, str], Awaitable[None]]


class LoadedSessions:
    def __init__(self, services: Services, new_loop: Callable[[Session, SetAside], SessionLoop]) -> None:
        self._services = services
        self._new_loop = new_loop
        self._loaded: WeakValueDictionary[str, SessionLoop] = WeakValueDictionary()
        self._recent: OrderedDict[str, SessionLoop] = OrderedDict()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._collect_at = 2 * KEPT_LOADED

    @property
    def running(self) -> list[SessionLoop]:
        return [loop for loop in self._loaded.values() if loop.task]

    async def create(
        self,
        session_id: str,
        event: SessionCreated,
        environment: dict[str, str] | None,
        idempotency: IdempotencyKey | None = None,
    ) -> Session:
        services = self._services
        event = msgspec.structs.replace(event, seq=1, at=round(services.clock.now(), 3))
        session = Session(SessionState.begin(session_id, event), services)
        info = session.state.info()
        if environment is not None:
            await session.set_environment(environment)
        receipt = idempotency.receipt(info) if idempotency else None
        encoded = [msgspec.json.encode(event)]
        project = await asyncio.to_thread(project_of, event.cwd)
        first = Commit(info=info, has_work=False, events=[event], encoded=encoded, project=project, receipt=receipt)
        try:
            await services.log.commit(first)
        except MoorageError:
            await asyncio.to_thread(services.environments.delete, session_id)
            raise
        async with self._lock_of(session_id):
            return (self._loaded.get(session_id) or self._add(session)).session

    def loaded(self, session_id: str) -> Session | None:
        return loop.session if (loop := self._loaded.get(session_id)) else None

    def all_loaded(self) -> list[Session]:
        return [loop.session for loop in self._loaded.values()]

    async def open(self, name: str) -> Session:
        """Return the session with this id or unique prefix. Its state is at least as new as any earlier read."""
        session = (await self.loop(name)).session
        await session.caught_up()
        return session

    async def open_with(self, name: str, environment: dict[str, str] | None) -> Session:
        """Open a session for a command that may bring the environment in which its work is to run."""
        session = await self.open(name)
        if environment is not None:
            await session.set_environment(environment)
        return session

    async def loop(self, name: str) -> SessionLoop:
        session_id = name if name in self._loaded else (await self._services.index.find(name)).id
        async with self._lock_of(session_id):
            if loop := self._loaded.get(session_id):
                return self._touch(loop)
            if reason := (await self._services.index.find(session_id)).reason:
                raise set_aside_error(session_id, reason)
            try:
                return self._add(Session(await self._services.log.load(session_id), self._services))
            except DamagedRowError as damage:
                reason = f"Its log is damaged: {damage}."
        await self.set_aside(session_id, reason)
        raise set_aside_error(session_id, reason)

    async def set_aside(self, session_id: str, reason: str) -> None:
        log.error("session %s is set aside: %s", session_id, reason)
        async with self._lock_of(session_id):
            self._close(session_id, set_aside_error(session_id, reason))
            with contextlib.suppress(StoreError):  # the next host will come to the same conclusion
                await self._services.index.set_aside(session_id, reason)
        with contextlib.suppress(MoorageError):
            if parent_id := (await self._services.index.find(session_id)).parent_id:
                (await self.open(parent_id)).after_commit()  # no commit will tell it that its child has stopped

    async def delete(self, session_id: str, receipt: Receipt | None) -> None:
        services = self._services
        async with self._lock_of(session_id), contextlib.AsyncExitStack() as locks:
            if loop := self._loaded.get(session_id):
                await locks.enter_async_context(loop.session.lock)
                require_idle(session_id, loop.session.state.status)
            else:
                require_idle(session_id, (await services.index.find(session_id)).status)
            await self._forget_input_history(session_id)
            await services.log.delete(session_id, receipt)
            self._close(session_id, MoorageError("not_found", f"Session {session_id} was deleted."))
        await self.remove_files(session_id)

    async def _forget_input_history(self, session_id: str) -> None:
        """Do this before the log is deleted, since only the log shows which untagged entries are this session's."""
        recall = Recall(self._services.root)
        is_needed = await asyncio.to_thread(recall.has_untagged)
        sent = await self._services.log.typed_texts(session_id) if is_needed else set()
        await asyncio.to_thread(recall.forget, session_id, sent)

    async def remove_files(self, session_id: str) -> None:
        """Remove what a deleted session has outside the log. After a crash, the next host does this again."""
        services = self._services
        await services.database.shrink()  # first, since on a full disk the rest needs the room
        failure: MoorageError | None = None
        for feature in services.features:
            try:
                await feature.forget(session_id)
            except MoorageError as error:
                failure = error
        await asyncio.to_thread(services.environments.delete, session_id)
        await asyncio.to_thread(file_of(services.root, session_id).unlink, missing_ok=True)
        for folder in (services.root.outputs, services.root.work, services.root.sandbox_folder(session_id).parent):
            await asyncio.to_thread(shutil.rmtree, folder / session_id, ignore_errors=True)
        if failure:
            raise failure
        await services.index.set_fully_deleted(session_id)
        await services.database.shrink()

    def _lock_of(self, session_id: str) -> asyncio.Lock:
        return self._locks.setdefault(session_id, asyncio.Lock())

    def _add(self, session: Session) -> SessionLoop:
        loop = self._loaded[session.state.id] = self._new_loop(session, self.set_aside)
        # A session and its loop refer to each other, and Python would leave hundreds of unused pairs uncollected.
        if len(self._loaded) >= self._collect_at:
            gc.collect()
            self._collect_at = 2 * max(KEPT_LOADED, len(self._loaded))
        return self._touch(loop)

    def _touch(self, loop: SessionLoop) -> SessionLoop:
        self._recent[loop.session.state.id] = loop
        self._recent.move_to_end(loop.session.state.id)
        if len(self._recent) > KEPT_LOADED:
            self._recent.popitem(last=False)
        return loop

    def _close(self, session_id: str, why: MoorageError) -> None:
        self._recent.pop(session_id, None)
        if loop := self._loaded.pop(session_id, None):
            loop.session.report(why, closing=True)
