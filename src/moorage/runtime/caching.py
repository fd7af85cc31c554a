"""Keeps the cache of each long session close to the end of its log.

A new file is made from the old one and the stored events after it, and never from a live session's state.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import Sequence
from functools import cached_property, partial
from weakref import WeakKeyDictionary

import apsw

from moorage.core import events as ev
from moorage.core.codec import decode_event
from moorage.runtime.feature import Feature
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions
from moorage.store.cache import Folded
from moorage.store.log import events_between, session_key
from moorage.store.transactions import transaction
from moorage.tools.loader import LoadTools
from moorage.view.feature import FeatureView
from moorage.view.projector import Projector

MIN_EVENTS = 500  # a shorter log is folded in about the time that reading a file takes
EVENTS_BEHIND = 200
DELAY_SECONDS = 2.0  # so that clients are served first, and a run of quick turns writes one file

log = logging.getLogger(__name__)


class Caching(Feature):
    def __init__(self, services: Services, sessions: LoadedSessions) -> None:
        super().__init__(services, sessions)
        self._cached: WeakKeyDictionary[Session, float] = WeakKeyDictionary()  # through which event, if that is known
        self._wanted: WeakKeyDictionary[Session, int] = WeakKeyDictionary()
        self._one_at_a_time = asyncio.Lock()

    @cached_property
    def views(self) -> list[FeatureView]:
        return [view for feature in self.services.features if (view := feature.view())]

    def new_projector(self, session_id: str) -> Projector:
        styles = {tool.name: tool.style for tool in self.services.toolbox.tools.values()}
        styles[LoadTools.name] = LoadTools.style  # each turn has its own, so the toolbox does not hold it
        return Projector(session_id, self.views, styles)

    async def cached_projector(self, session: Session) -> Projector:
        """A projector that has as many of the session's events as the cache does."""
        if session.stored_seq < MIN_EVENTS:
            return self.new_projector(session.state.id)
        projector = await self.services.database.read(partial(self._restore, session.state.id, after_load=True))
        self._cached.setdefault(session, projector.seq)
        return projector

    def after_commit(self, session: Session, events: Sequence[ev.Event]) -> None:
        for event in events:
            if isinstance(event, ev.TurnEnded):
                self.refresh_soon(session, event.seq)

    def refresh_soon(self, session: Session, through: int) -> None:
        """Extend the cache to a stored event after which no turn is open, unless it is nearly there."""
        if through >= MIN_EVENTS and through - self._cached.get(session, 0) >= EVENTS_BEHIND:
            self._wanted[session] = through
            self.run_in_background(session, partial(self._refresh, session, through), busy=False)

    async def forget(self, session_id: str) -> None:
        await asyncio.to_thread(self.services.cache.remove, session_id)

    async def _refresh(self, session: Session, through: int) -> None:
        await asyncio.sleep(DELAY_SECONDS)
        if self._wanted[session] != through:
            return  # this runs again for the later event
        async with self._one_at_a_time:
            if session.is_closed or through - self._cached.get(session, 0) < EVENTS_BEHIND:
                return
            try:
                self._cached[session] = await asyncio.to_thread(self._extend, session.state.id, through)
            except Exception as error:  # a plug-in's slice or item may hold anything
                log.warning("session %s is not cached: %r", session.state.id, error)
                self._cached[session] = math.inf  # each further try could read the whole log

    def _extend(self, session_id: str, through: int) -> int:
        """Return the event that the cache now ends with."""
        with contextlib.closing(self.services.database.open_reader()) as db:
            with transaction(db):
                projector = self._restore(session_id, db, after_load=False)  # the new file will vouch for every row
                if through - projector.seq < EVENTS_BEHIND:
                    return projector.seq
                for encoded in events_between(db, session_key(db, session_id), projector.seq, through):
                    projector.apply(decode_event(encoded))
            self.services.cache.write(db, session_id, Folded(through, *projector.save()))
        return through

    def _restore(self, session_id: str, db: apsw.Connection, *, after_load: bool) -> Projector:
        projector = self.new_projector(session_id)
        self.services.cache.read_both(db, session_id, projector.restore, after_load=after_load)
        return projector
