"""Serves sessions' items and slash commands.

A session is projected from its cache and its log when it is first viewed, and its projector lasts while the session
stays loaded. Only subscriptions feed it live, and it is given only events that are on disk.
"""

import asyncio
import contextlib
import logging
from weakref import WeakKeyDictionary

import msgspec

from moorage import protocol as op
from moorage.core.codec import decode_event
from moorage.core.errors import MoorageError
from moorage.core.text import mask
from moorage.host.core import HostCore
from moorage.host.record_handlers import secrets_for_export
from moorage.host.subscription import CATCH_UP_BYTES, Outbox, SessionSubscription
from moorage.runtime.caching import Caching
from moorage.runtime.handlers import handles
from moorage.runtime.session import Session
from moorage.store.packing import DamagedRowError
from moorage.view.commands import COMMANDS
from moorage.view.markdown import as_markdown
from moorage.view.projector import Projector
from moorage.view.session_commands import SESSION_COMMANDS
from moorage.view.slash import Perform, run_line

log = logging.getLogger(__name__)


class Views:
    def __init__(self, core: HostCore) -> None:
        self._core = core
        self._caching = core.services.feature(Caching)
        self._views = self._caching.views
        self._commands = (*COMMANDS, *SESSION_COMMANDS, *(command for view in self._views for command in view.commands))
        self._projectors: WeakKeyDictionary[Session, Projector] = WeakKeyDictionary()

    async def projector(self, session: Session) -> Projector:
        """The session's projector. It has every stored event until the caller next waits."""
        if (projector := self._projectors.get(session)) is None:
            projector = self._projectors.setdefault(session, await self._caching.cached_projector(session))
        try:
            while projector.seq < session.stored_seq:
                await self._read_on(projector, session.state.id, session.stored_seq)
        except DamagedRowError as damage:
            raise MoorageError("damaged", f"The session's log is damaged: {damage}.") from None
        if session.state.turn is None:
            self._caching.refresh_soon(session, projector.seq)
        return projector

    @handles(op.ViewQuery)
    async def query(self, request: op.ViewQuery) -> op.ViewUpdate:
        try:
            projector = await self.projector(await self._core.sessions.open(request.session_id))
        except MoorageError as error:
            if error.code not in ("session_set_aside", "damaged"):
                raise
            return await self._query_unloadable(request, error)
        return _page(projector, request)

    @handles(op.ViewMarkdown)
    async def markdown(self, request: op.ViewMarkdown) -> op.Markdown:
        session = await self._core.sessions.open(request.session_id)
        projector = await self.projector(session)
        undone = set(projector.summary().undone or ())
        items = [item for item in projector.transcript.whole() if item.turn_id not in undone]
        title = session.state.title or session.state.id
        secrets = await secrets_for_export(self._core, session.state.id, session.state.cwd)
        return op.Markdown(text=await asyncio.to_thread(lambda: mask(as_markdown(title, items), secrets)))

    async def list_commands(self, request: op.SlashList, perform: Perform) -> op.SlashCommands:
        listed = {command.name: command.info for command in self._commands}
        for view in self._views:
            with contextlib.suppress(MoorageError):  # a broken configuration is reported when a message is sent
                for prompt in await view.prompts(perform, request.cwd, request.environment) if request.cwd else ():
                    listed.setdefault(prompt.name, prompt)
        return op.SlashCommands(commands=tuple(listed.values()))

    async def run_command(self, request: op.SlashRun, perform: Perform) -> op.SlashResult:
        return await run_line(self._commands, request, perform)

    async def _query_unloadable(self, request: op.ViewQuery, error: MoorageError) -> op.ViewUpdate:
        """Shows as much of the log as can be read."""
        info = await self._core.services.index.find(request.session_id)
        projector = self._caching.new_projector(info.id)
        for max_bytes in (CATCH_UP_BYTES, 0):  # a page that holds the damage is read again, an event at a time
            with contextlib.suppress(DamagedRowError, msgspec.DecodeError, ValueError, LookupError, AssertionError):
                while projector.seq < info.last_seq:
                    await self._read_on(projector, info.id, info.last_seq, max_bytes)
        if not projector.seq:
            raise error
        page = _page(projector, request)
        status = page.status and msgspec.structs.replace(page.status, status=info.status, is_working=False, activity="")
        return msgspec.structs.replace(page, status=status)

    async def _read_on(
        self, projector: Projector, session_id: str, through: int, max_bytes: int = CATCH_UP_BYTES
    ) -> None:
        after = projector.seq
        events = await self._core.services.log.read(session_id, after, through, max_bytes)
        for seq, encoded in enumerate(events, after + 1):
            _feed(projector, seq, encoded)


class ViewSubscription(SessionSubscription):
    """Sends one update for each commit, and the live text between them."""

    def __init__(self, outbox: Outbox, session: Session, views: Views, request: op.ViewSubscribe) -> None:
        super().__init__(outbox, session, request.after or 0)
        self._views = views
        self._request = request
        self._projector: Projector
        self._known: op.ViewUpdate | None = None  # the status, panels and so on that the client has
        self._is_update_due = False

    async def send_stored(self) -> None:
        is_first = True
        while self._is_open and (self._known is None or self._after < self._session.stored_seq):
            await self._views.projector(self._session)  # the long first reading holds up no other request
            async with self._outbox.backpressure():
                self._projector = await self._views.projector(self._session)
                # A client that is ahead of the log followed this session before a backup was restored.
                if is_first and (self._request.after is None or self._after > self._projector.seq):
                    self._send(self._projector.page(None, self._request.limit))
                else:
                    self._send(self._projector.changes(self._after, self._known))
            is_first = False

    def send_event(self, seq: int, encoded: bytes) -> None:
        _feed(self._projector, seq, encoded)
        if not self._is_update_due:
            self._is_update_due = True
            asyncio.get_running_loop().call_soon(self._send_changes)  # once the rest of the commit is there

    def send_delta(self, stream_id: str, channel: str, offset: int, text: str) -> None:
        self._send_changes()
        if (delta := self._projector.delta(stream_id, channel, offset, text)) and self._has_room():
            self._outbox.send_soon(op.ViewDeltaFrame(**self._envelope(), delta=delta))

    def _send_changes(self) -> None:
        self._is_update_due = False
        try:
            while self._is_open and self._after < self._projector.seq:
                self._send(self._projector.changes(self._after, self._known))
        except Exception:  # this may run within a commit, which a plug-in's malformed item must not fail
            log.exception("the view of session %s cannot be sent", self._session.state.id)
            self.end(MoorageError("internal", "This session's view cannot be sent. See the host's log."))

    def _send(self, update: op.ViewUpdate) -> None:
        self._after, is_first = update.seq, self._known is None
        if update.seq == self._projector.seq:
            self._known = self._projector.summary()
        if self._has_room():
            ends_turn = any(isinstance(item, op.TurnEndItem) for item in update.items)
            send = self._outbox.send if ends_turn else self._outbox.send_soon
            send(op.ViewFrame(**self._envelope(), update=update))
            if self._request.marks_read and (is_first or ends_turn):
                self._session.services.activity.spawn(self._mark_read(update.seq))

    async def _mark_read(self, seq: int) -> None:
        with contextlib.suppress(MoorageError):  # on a full disk it stays unread
            await self._session.services.index.mark_read(self._session.state.id, seq)


def _page(projector: Projector, request: op.ViewQuery) -> op.ViewUpdate:
    item_id = request.item_id if request.event_seq is None else projector.transcript.written_by(request.event_seq)
    if item_id is not None:
        return msgspec.structs.replace(projector.summary(), items=projector.transcript.find(item_id))
    return projector.page(request.before, request.limit) if request.after is None else projector.changes(request.after)


def _feed(projector: Projector, seq: int, encoded: bytes) -> None:
    """A session's viewers share its projector, so only the first to have an event applies it."""
    if seq == projector.seq + 1:
        projector.apply(decode_event(encoded))
