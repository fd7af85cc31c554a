"""The screen that lists the sessions of every project, with those that need a person first."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import Input

from moorage import protocol as p
from moorage.client import MoorageError
from moorage.core.text import one_line
from moorage.frontends.common.inputs import shorten_home
from moorage.frontends.tui.host import WATCH_SECONDS, HostWatcher
from moorage.frontends.tui.screens.dialog import LIST_KEYS, text_field
from moorage.frontends.tui.text.lines import Line, Span, padded, row, rule
from moorage.frontends.tui.widgets.canvas import LineBox, hints
from moorage.frontends.tui.widgets.menu import Choice, Menu
from moorage.frontends.tui.workers import spawn

MAX_LISTED_SESSIONS = 200  # older ones are found by searching
SEARCH_PAUSE_SECONDS = 0.15

_GROUPS: dict[str, Span] = {
    "Needs you": ("! ", "warning bold"),
    "Working": ("● ", "accent"),
    "Finished": ("• ", "good"),
    "Earlier": ("  ", ""),
}


class OverviewScreen(Screen[str | p.OtherSession | None]):
    """Returns the id of the session to open, or another agent's session in `cwd`, which is to be imported."""

    BINDINGS: ClassVar[list[BindingType]] = [*LIST_KEYS, Binding("ctrl+s", "dismiss", priority=True)]
    DEFAULT_CSS = "OverviewScreen Menu { height: 1fr; }"

    def __init__(self, host: HostWatcher, current: str | None, cwd: str) -> None:
        super().__init__()
        self._host, self._current = host, current
        self._sessions: dict[str, p.SessionInfo] = {}
        self._cwd = cwd
        self._others: dict[str, p.OtherSession] = {}
        self._waiting: dict[str, p.Interaction] = {}
        self._hits: tuple[p.SearchHit, ...] = ()
        self._menu = Menu()
        self._field = Input(placeholder="Search titles, folders and everything said")

    def compose(self) -> ComposeResult:
        yield LineBox(lambda width: [rule(width, [("Sessions", "bold")], role="accent")])
        yield text_field(self._field)
        yield self._menu
        yield LineBox(self._footer)

    def on_mount(self) -> None:
        spawn(self, self._poll_sessions)
        if not self._host.url:
            spawn(self, self._find_others)

    def on_resize(self) -> None:
        self._show()

    def on_input_changed(self) -> None:
        self._hits = ()
        self._show(from_top=True)
        self.workers.cancel_group(self, "search")
        spawn(self, self._search, "search")

    def on_input_submitted(self) -> None:
        if self._menu.value and self.is_active:
            self.dismiss(self._others.get(self._menu.value, self._menu.value))

    def on_menu_clicked(self) -> None:
        self.on_input_submitted()

    def action_move(self, by: int) -> None:
        self._menu.move(by)

    async def _poll_sessions(self) -> None:
        client = self._host.client
        while True:
            try:
                listed = (await client.call(p.SessionList(limit=MAX_LISTED_SESSIONS))).sessions
                waiting = {i.session_id: i for i in reversed((await client.call(p.InteractionList())).interactions)}
                sessions = {session.id: session for session in listed}
                sessions |= {key: await client.call(p.SessionFind(session_id=key)) for key in waiting.keys() - sessions}
                self._sessions, self._waiting, self._menu.empty = sessions, waiting, "There is no such session."
            except MoorageError as error:
                self._menu.empty = error.message
            self._show()
            client = self._host.passive_client
            await asyncio.sleep(WATCH_SECONDS)

    async def _find_others(self) -> None:
        with contextlib.suppress(MoorageError):  # the list of our own sessions shows what is wrong with the host
            found = await self._host.client.call(p.OtherSessionList(cwd=self._cwd, environment=self._host.environment))
            others = [other for other in found.sessions if not other.is_imported]
            self._others = {other.path: other for other in others[:MAX_LISTED_SESSIONS]}
            self._show()

    async def _search(self) -> None:
        await asyncio.sleep(SEARCH_PAUSE_SECONDS)
        with contextlib.suppress(MoorageError):  # what is typed so far may not be a query yet
            if query := self._field.value.strip():
                self._hits = (await self._host.client.call(p.SessionSearch(query=query))).hits
                self._show()

    def _show(self, *, from_top: bool = False) -> None:
        self._menu.offer(list(self._choices()), None if from_top else self._menu.value)

    def _choices(self) -> Iterator[Choice]:
        words = self._field.value.lower().split()
        named = [s for s in self._sessions.values() if all(w in f"{s.title} {s.cwd} {s.id}".lower() for w in words)]
        for group in _GROUPS:
            if members := [session for session in named if self._group(session) == group]:
                yield from _heading(group)
                yield from (self._choice(session, self._detail(session)) for session in members)
        shown = {session.id for session in named}
        if hits := [hit for hit in self._hits if hit.session.id not in shown]:
            yield from _heading("Found in the conversation")
            yield from (self._choice(hit.session, hit.snippet) for hit in hits)
        if others := [o for o in self._others.values() if all(w in f"{o.title} {o.label}".lower() for w in words)]:
            yield from _heading("To import, from this folder")
            for other in others:
                label = [("  ", ""), (one_line(other.title, 100) or "(no title)", ""), (f"  {other.label}", "muted")]
                yield Choice(other.path, label, "", [(_age(other), "muted")])

    def _group(self, session: p.SessionInfo) -> str:
        if session.id in self._waiting or session.status == "set_aside" or session.attention == "needs_input":
            return "Needs you"
        return {"working": "Working", "finished": "Finished"}.get(session.attention, "Earlier")

    def _detail(self, session: p.SessionInfo) -> str:
        if asked := self._waiting.get(session.id):
            return f"{asked.tool}: {asked.title}" if asked.kind == "approval" else asked.title
        return session.reason or ("open here" if session.id == self._current else "")

    def _choice(self, session: p.SessionInfo, about: str) -> Choice:
        title = one_line(session.title, 100) or "(no messages)"
        label = [_GROUPS[self._group(session)], (title, ""), (f"  {one_line(about, 200)}", "muted")]
        folder, room = shorten_home(session.cwd), max(12, self.size.width // 5)
        folder = folder if len(folder) <= room else f"…{folder[1 - room :]}"
        return Choice(session.id, label, "", [*padded([(f" {folder}", "muted")], room + 1), (_age(session), "muted")])

    def _footer(self, width: int) -> list[Line]:
        return [rule(width), row([("  ", ""), *hints("↑↓ move", "enter open", "esc back")], width)]


def _heading(text: str) -> list[Choice]:
    return [Choice(None, []), Choice(None, [(f"  {text}", "bold")])]


def _age(session: p.SessionInfo | p.OtherSession) -> str:
    seconds = time.time() - session.updated_at
    units = ((86400, "d"), (3600, "h"), (60, "m"))
    return next((f"{int(seconds // size)}{unit}" for size, unit in units if seconds >= size), "now").rjust(5)
