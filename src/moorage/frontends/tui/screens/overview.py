"""The screen that lists the sessions of every project, with those that need a person first."""

import asyncio
import contextlib
import re
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import Input

from moorage import protocol as p
from moorage.client import MoorageError
from moorage.core.text import one_line
from moorage.frontends.tui.host import WATCH_SECONDS, HostWatcher
from moorage.frontends.tui.screens.dialog import LIST_KEYS, Dialog, text_field
from moorage.frontends.tui.status import STATE_MARKS
from moorage.frontends.tui.text.lines import Line, Span, padded, row, rule
from moorage.frontends.tui.widgets.canvas import LineBox, hints
from moorage.frontends.tui.widgets.menu import Choice, Menu
from moorage.frontends.tui.workers import spawn
from moorage.protocol.sessions import MAX_TITLE_CHARACTERS

MAX_LISTED_SESSIONS = 200  # older ones are found by searching
SEARCH_PAUSE_SECONDS = 0.15

_GROUPS: dict[str, Span] = {
    "Needs you": ("! ", "warning bold"),
    "Working": ("● ", "accent"),
    "Failed or stopped": ("  ", ""),
    "Finished": ("• ", "good"),
    "Earlier": ("  ", ""),
    "Archived": ("  ", ""),
}
_GROUP_BY_ATTENTION = {
    "needs_input": "Needs you",
    "working": "Working",
    "failed": "Failed or stopped",
    "stopped": "Failed or stopped",
    "finished": "Finished",
}
_ENDINGS: dict[str | None, str] = {"failed": "failed", "cancelled": "stopped"}
_MARKS: dict[str | None, Span] = {"failed": STATE_MARKS["failed"], "cancelled": STATE_MARKS["cancelled"]}
_MORE = "more"  # the value of the row that loads the next page of a search


class OverviewScreen(Screen[str | p.SearchHit | p.OtherSession | None]):
    """Returns the id of the session to open, a match to open, or another agent's session in `cwd` to import."""

    BINDINGS: ClassVar[list[BindingType]] = [
        *LIST_KEYS,
        Binding("ctrl+s", "dismiss", priority=True),
        Binding("ctrl+o,f2", "rename", priority=True),
        Binding("ctrl+x", "archive", priority=True),
        Binding("ctrl+l", "toggle_archive", priority=True),
    ]
    DEFAULT_CSS = "OverviewScreen Menu { height: 1fr; }"

    def __init__(self, host: HostWatcher, current: str | None, cwd: str) -> None:
        super().__init__()
        self._host, self._current = host, current
        self._sessions: dict[str, p.SessionInfo] = {}
        self._cwd = cwd
        self._others: dict[str, p.OtherSession] = {}
        self._waiting: dict[str, p.Interaction] = {}
        self._hits: dict[str, p.SearchHit] = {}
        self._page = p.SearchHits(hits=())
        self._shows_archive = False
        self._problem = ""
        self._title = LineBox(self._draw_title)
        self._footer = LineBox(self._draw_footer)
        self._menu = Menu()
        self._field = Input(placeholder="Search titles, projects, branches and everything said")

    def compose(self) -> ComposeResult:
        yield self._title
        yield text_field(self._field)
        yield self._menu
        yield self._footer

    def on_mount(self) -> None:
        spawn(self, self._follow_sessions, "list")
        if not self._host.url:
            spawn(self, self._find_others)

    def on_resize(self) -> None:
        self._show()

    def on_input_changed(self) -> None:
        self._hits, self._problem = {}, ""
        self._show(from_top=True)
        self.workers.cancel_group(self, "search")
        spawn(self, self._search, "search")

    def on_input_submitted(self) -> None:
        key = self._menu.value
        if key == _MORE:
            self.workers.cancel_group(self, "search")
            spawn(self, partial(self._search, self._page.cursor), "search")
        elif key and self.is_active:
            self.dismiss(key if key in self._named() else self._hits.get(key) or self._others.get(key, key))

    def on_menu_clicked(self) -> None:
        self.on_input_submitted()

    def action_move(self, by: int) -> None:
        self._problem = ""
        self._footer.redraw()
        self._menu.move(by)

    def action_toggle_archive(self) -> None:
        self._shows_archive, self._sessions = not self._shows_archive, {}
        self._menu.empty = ""
        self._title.redraw()
        self._show()
        self.workers.cancel_group(self, "list")
        spawn(self, self._follow_sessions, "list")

    def action_archive(self) -> None:
        if session := self._chosen():
            spawn(self, partial(self._change, p.SessionArchive(session_id=session.id, archived=not session.archived)))

    def action_rename(self) -> None:
        async def rename(session: p.SessionInfo) -> None:
            if title := await self.app.push_screen_wait(Dialog("Rename the session", value=session.title)):
                await self._change(p.SessionRename(session_id=session.id, title=title[:MAX_TITLE_CHARACTERS]))

        if session := self._chosen():
            spawn(self, partial(rename, session))

    def _chosen(self) -> p.SessionInfo | None:
        key = self._menu.value or ""
        return self._sessions.get(key) or (self._hits[key].session if key in self._hits else None)

    async def _change(self, command: p.Command[Any]) -> None:
        try:
            await self._host.client.call(command)
        except MoorageError as error:
            self._problem = "That session is at work. Stop it first." if error.code == "session_busy" else error.message
            self._show()

    async def _follow_sessions(self) -> None:
        client = self._host.client
        wanted = p.SessionList(limit=MAX_LISTED_SESSIONS, only_archived=self._shows_archive)
        while True:
            try:
                async with contextlib.aclosing(client.follow_query(wanted, insist=False)) as pages:
                    async for page in pages:
                        await self._take(page.sessions)
            except MoorageError as error:
                self._menu.empty = error.message
                self._show()
            client = self._host.passive_client
            await asyncio.sleep(WATCH_SECONDS)

    async def _take(self, listed: Sequence[p.SessionInfo]) -> None:
        """A session that needs a person is shown, however old it is."""
        call = self._host.passive_client.call
        asked = () if self._shows_archive else (await call(p.InteractionList())).interactions
        waiting = {interaction.session_id: interaction for interaction in reversed(asked)}
        sessions = {session.id: session for session in listed}
        sessions |= {key: await call(p.SessionFind(session_id=key)) for key in waiting.keys() - sessions}
        self._sessions, self._waiting = sessions, waiting
        self._menu.empty = "The archive has no such session." if self._shows_archive else "There is no such session."
        self._show()

    async def _find_others(self) -> None:
        with contextlib.suppress(MoorageError):  # the list of our own sessions shows what is wrong with the host
            found = await self._host.client.call(p.OtherSessionList(cwd=self._cwd, environment=self._host.environment))
            others = [other for other in found.sessions if not other.is_imported]
            self._others = {other.path: other for other in others[:MAX_LISTED_SESSIONS]}
            self._show()

    async def _search(self, cursor: str | None = None) -> None:
        await asyncio.sleep(0 if cursor else SEARCH_PAUSE_SECONDS)
        with contextlib.suppress(MoorageError):  # what is typed so far may not be a query yet
            if query := self._field.value.strip():
                page = self._page = await self._host.client.call(p.SessionSearch(query=query, cursor=cursor))
                self._hits |= {hit.session.id: hit for hit in page.hits}
                self._menu.offer(
                    list(self._choices()), page.hits[0].session.id if cursor and page.hits else self._menu.value
                )

    def _show(self, *, from_top: bool = False) -> None:
        self._menu.offer(list(self._choices()), None if from_top else self._menu.value)
        self._footer.redraw()

    def _named(self) -> dict[str, p.SessionInfo]:
        words = self._field.value.lower().split()
        names = {
            key: f"{s.title} {s.cwd} {s.project} {s.branch or ''} {key}".lower() for key, s in self._sessions.items()
        }
        return {key: self._sessions[key] for key, name in names.items() if all(word in name for word in words)}

    def _choices(self) -> Iterator[Choice]:
        words = self._field.value.lower().split()
        named = self._named()
        for group in _GROUPS:
            if members := [session for session in named.values() if self._group(session) == group]:
                yield from _heading(group)
                yield from (self._choice(session, self._detail(session)) for session in members)
        if hits := [hit for key, hit in self._hits.items() if key not in named]:
            yield from _heading("Found in the conversation")
            yield from (self._choice(hit.session, _from_match(hit.snippet, words)) for hit in hits)
        if self._hits and self._page.cursor:
            yield Choice(_MORE, [(f"  Show more of the {self._page.total:,} that match", "accent")])
        if others := [o for o in self._others.values() if all(w in f"{o.title} {o.label}".lower() for w in words)]:
            yield from _heading("To import, from this folder")
            for other in others:
                label = [("  ", ""), (one_line(other.title, 100) or "(no title)", ""), (f"  {other.label}", "muted")]
                yield Choice(other.path, label, "", [(_age(other), "muted")])

    def _group(self, session: p.SessionInfo) -> str:
        if session.archived:
            return "Archived"
        if session.id in self._waiting or session.status == "set_aside":
            return "Needs you"
        return _GROUP_BY_ATTENTION.get(session.attention, "Earlier")

    def _detail(self, session: p.SessionInfo) -> str:
        if asked := self._waiting.get(session.id):
            return f"{asked.tool}: {asked.title}" if asked.kind == "approval" else asked.title
        words = (
            _ENDINGS.get(session.outcome),
            session.is_unread and "unread",
            session.id == self._current and "open here",
        )
        return session.reason or " · ".join(word for word in words if word)

    def _choice(self, session: p.SessionInfo, about: str) -> Choice:
        """The title leaves room for the words after it."""
        room = max(14, self.size.width // 4)
        title_room = self.size.width - room - 14 - min(len(about) + 2, (self.size.width - room) // 3)
        title = one_line(session.title, max(12, title_room)) or "(no messages)"
        mark = _MARKS.get(session.outcome) or _GROUPS[self._group(session)]
        label = [mark, (title, "bold" if session.is_unread else ""), (f"  {one_line(about, 200)}", "muted")]
        place = padded([(f" {_place(session, room)}", "muted")], room + 1)
        return Choice(session.id, label, "", [*place, (_age(session), "muted")])

    def _draw_title(self, width: int) -> list[Line]:
        return [rule(width, [("Archive" if self._shows_archive else "Sessions", "bold")], role="accent")]

    def _draw_footer(self, width: int) -> list[Line]:
        keys = ("ctrl+x restore", "ctrl+l all") if self._shows_archive else ("ctrl+x archive", "ctrl+l archived")
        return [
            rule(width, [(self._problem, "bad")] if self._problem else []),
            row([("  ", ""), *hints("enter open", "ctrl+o rename", *keys, "esc back")], width),
        ]


def _place(session: p.SessionInfo, room: int) -> str:
    """Names the project and the branch. A worktree has a mark, and a long branch loses its start."""
    project = one_line(PurePosixPath(session.project or session.cwd).name or "/", room // 2 if session.branch else room)
    branch = session.branch or ("worktree" if session.worktree else "")
    left = room - len(project) - 3
    branch = branch if len(branch) <= left else f"…{branch[1 - left :]}"
    return f"{project} {'⎇' if session.worktree else '·'} {branch}" if branch else project


def _from_match(snippet: str, words: Sequence[str]) -> str:
    """A row has room for only a few words, so they begin with the one that matches."""
    found = next(filter(None, (re.search(rf"\w*{re.escape(word)}", snippet, re.IGNORECASE) for word in words)), None)
    return f"…{snippet[found.start() :]}" if found and found.start() else snippet


def _heading(text: str) -> list[Choice]:
    return [Choice(None, []), Choice(None, [(f"  {text}", "bold")])]


def _age(session: p.SessionInfo | p.OtherSession) -> str:
    seconds = time.time() - session.updated_at
    units = ((86400, "d"), (3600, "h"), (60, "m"))
    return next((f"{int(seconds // size)}{unit}" for size, unit in units if seconds >= size), "now").rjust(5)
