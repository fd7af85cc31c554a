"""The screen on which a session's changes are read, commented on, reverted and committed."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from textual import events
from textual.app import ComposeResult
from textual.containers import Container, Vertical
from textual.screen import Screen

from moorage import protocol as p
from moorage.client import MoorageError
from moorage.core.text import count
from moorage.frontends.tui.screens.comment import CommentForm
from moorage.frontends.tui.screens.dialog import Dialog
from moorage.frontends.tui.screens.landing import open_form
from moorage.frontends.tui.session import ChatSession
from moorage.frontends.tui.text.lines import Line, Span, cells, margin, prose, row, rule
from moorage.frontends.tui.widgets.canvas import LineBox, hints
from moorage.frontends.tui.widgets.diff_pane import DiffPane
from moorage.frontends.tui.widgets.menu import Choice, Menu
from moorage.frontends.tui.workers import spawn

REFRESH_SECONDS = 1
SIDE_BY_SIDE_COLUMNS = 110
LIST_COLUMNS = 44
LIST_ROWS = 4  # above the diff, in a narrow window
TO_THE_END = 10**9

T = TypeVar("T")

_MARKS = {"new": ("A", "good"), "deleted": ("D", "bad"), "renamed": ("R", "keyword")}
_READING_KEYS = ("↑↓ line", "←→ file", "n N hunk", "f find", "t turn", "v select", "esc back")
_ACTING_KEYS = ("c comment", "s send", "r R revert hunk, file", "C commit", "P pull request")


class ReviewScreen(Screen[None]):
    DEFAULT_CSS = f"""
    ReviewScreen {{
        #parts {{ height: 1fr; }}
        #diff {{ height: 1fr; width: 1fr; }}
        &.wide #parts {{ layout: horizontal; }}
        &.wide Menu {{ width: {LIST_COLUMNS}; height: 1fr; margin-right: 2; }}
    }}
    """

    def __init__(self, session: ChatSession, session_id: str) -> None:
        super().__init__()
        self._session, self._session_id = session, session_id
        self._call = session.host.client.call
        self._turn_id: str | None = None
        self._changed = p.ChangedFiles()
        self._comments: tuple[p.ReviewComment, ...] = ()
        self._diff: p.FileDiff | None = None
        self._said: Span = ("", "")
        self._keys: deque[events.Key] = deque()  # those that wait for their turn
        self._in_order = asyncio.Lock()
        self._menu = Menu()
        self._pane = DiffPane()
        self._frames = [LineBox(self._heading), LineBox(self._file_heading), LineBox(self._footer)]

    def compose(self) -> ComposeResult:
        heading, file_heading, footer = self._frames
        yield heading
        yield Container(self._menu, Vertical(file_heading, self._pane, id="diff"), id="parts")
        yield footer

    def on_mount(self) -> None:
        self._pane.say("Reading the changes…")
        self._do(self._reload)
        spawn(self, self._follow)

    def on_resize(self) -> None:
        self._offer_files()

    def on_menu_clicked(self) -> None:
        self._do(self._load_file)

    def on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        if self.is_active:  # a key that was on its way when a dialog opened is no command
            self._keys.append(event)
            self._do(self._press)

    async def _press(self) -> None:
        if not self._keys:
            return
        pane, key = self._pane, self._keys.popleft().key
        self._said = ("", "")
        moves: dict[tuple[str, ...], Callable[[], object]] = {
            ("up", "k"): partial(pane.move, -1),
            ("down", "j"): partial(pane.move, 1),
            ("pageup", "b"): partial(pane.page, -1),
            ("pagedown", "space"): partial(pane.page, 1),
            ("home", "g"): partial(pane.move, -TO_THE_END),
            ("end", "G"): partial(pane.move, TO_THE_END),
            ("v",): partial(pane.select, is_on=not pane.is_selecting),
            ("escape", "q", "ctrl+c"): partial(pane.select, is_on=False) if pane.is_selecting else self._leave,
        }
        actions: dict[tuple[str, ...], Callable[[], Awaitable[None]]] = {
            ("left", "h", "shift+tab"): partial(self._step_file, -1),
            ("right", "l", "tab"): partial(self._step_file, 1),
            ("n",): partial(self._step_hunk, 1),
            ("N",): partial(self._step_hunk, -1),
            ("f", "slash"): self._find_file,
            ("t",): self._choose_turn,
            ("c", "enter"): self._comment,
            ("s",): self._send,
            ("r",): partial(self._revert, is_whole=False),
            ("R",): partial(self._revert, is_whole=True),
            ("C",): partial(self._land, opens_pull_request=False),
            ("P",): partial(self._land, opens_pull_request=True),
        }
        for move in (move for keys, move in moves.items() if key in keys):
            move()
        for act in (act for keys, act in actions.items() if key in keys):
            await act()

    def _do(self, work: Callable[[], Awaitable[None]]) -> None:
        """Runs the user's requests one at a time, so that a key acts on what the one before it led to."""

        async def in_order() -> None:
            async with self._in_order:
                try:
                    await work()
                except MoorageError as error:
                    self._said = (error.message, "bad")
            for frame in self._frames:
                frame.redraw()

        spawn(self, in_order)

    def _leave(self) -> None:
        if self.is_active:
            self.dismiss()

    async def _follow(self) -> None:
        """Keeps up with a running turn, and with what is done on another device."""
        seen = self._session.view.seq
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            is_due = self._session.status.is_working or self._session.view.seq != seen
            if is_due and not self._in_order.locked() and not self._pane.is_selecting:
                seen = self._session.view.seq
                self._do(self._reload)

    async def _reload(self) -> None:
        try:
            self._changed = await self._call(p.ReviewFiles(session_id=self._session_id, turn_id=self._turn_id))
        except MoorageError as error:
            if error.code != "not_found" or self._turn_id is None:
                raise
            self._turn_id = None  # it has been undone
            self._changed = await self._call(p.ReviewFiles(session_id=self._session_id))
        self._comments = (await self._call(p.CommentList(session_id=self._session_id))).comments
        self._offer_files()
        await self._load_file()

    async def _load_file(self) -> None:
        if (file := next((file for file in self._changed.files if file.path == self._menu.value), None)) is None:
            self._diff = None
            self._pane.say(f"This {'turn' if self._turn_id else 'session'} has changed no file.")
            return
        if self._diff is None or self._diff.file != file:
            self._diff = await self._call(
                p.ReviewFile(session_id=self._session_id, path=file.path, turn_id=self._turn_id)
            )
        self._pane.show(self._diff, self._comments)

    def _offer_files(self, keep: str | None = None) -> None:
        is_wide = self.size.width >= SIDE_BY_SIDE_COLUMNS
        self.set_class(is_wide, "wide")
        self._menu.styles.height = "1fr" if is_wide else min(LIST_ROWS, len(self._changed.files))
        width = LIST_COLUMNS if is_wide else self.size.width
        self._menu.offer([self._choice(file, width) for file in self._changed.files], keep or self._menu.value)

    def _choice(self, file: p.ChangedFile, width: int) -> Choice:
        comments = sum(comment.path == file.path for comment in self._comments)
        trailing = [(f"✎{comments}" * bool(comments), "warning"), *_counts(file.added, file.removed)]
        trailing += [(" binary", "muted")] * file.is_binary
        room = max(8, width - 6 - sum(cells(text) for text, _ in trailing))
        path = file.path if len(file.path) <= room else f"…{file.path[1 - room :]}"  # its end tells most
        mark, role = _MARKS.get(file.status, ("M", "warning"))
        return Choice(file.path, [(f"{mark} ", role), (path, "")], trailing=trailing)

    async def _step_file(self, direction: int) -> None:
        self._menu.move(direction)
        await self._load_file()

    async def _step_hunk(self, direction: int) -> None:
        if not self._pane.move_to_hunk(direction):
            await self._step_file(direction)

    async def _find_file(self) -> None:
        choices = [self._choice(file, self.size.width) for file in self._changed.files]
        if choices and (path := await self._ask(Dialog("Go to a file", choices))):
            self._offer_files(path)
            await self._load_file()

    async def _choose_turn(self) -> None:
        turns = [Choice(turn.id, [(_turn_name(turn), "")], turn.prompt) for turn in reversed(self._changed.turns)]
        choices = [Choice("", [("Whole session", "")]), *turns]
        if (chosen := await self._ask(Dialog("Show the changes of", choices, value=self._turn_id or ""))) is not None:
            self._turn_id = chosen or None
            await self._reload()

    async def _comment(self) -> None:
        if self._diff is None:
            return
        old = None if self._pane.is_selecting else self._pane.current.comment
        comment = old or self._new_comment(self._diff.file.path)
        typed_ahead = "".join(key.character or "" for key in self._keys if key.is_printable)
        text = await self._ask(CommentForm(comment.place, comment.text + typed_ahead, is_new=old is None))
        if text:
            await self._call(
                p.CommentAdd(
                    session_id=self._session_id,
                    path=comment.path,
                    text=text,
                    line=comment.line,
                    end_line=comment.end_line,
                    side=comment.side,
                    turn_id=comment.turn_id,
                    comment_id=comment.id or None,
                )
            )
        elif old and text is not None:
            await self._call(p.CommentRemove(session_id=self._session_id, comment_id=old.id))
        await self._reload()

    def _new_comment(self, path: str) -> p.ReviewComment:
        """It is on the new side if any of its lines is, and on the whole file if the cursor is on no line."""
        lines = self._pane.selected_lines
        new = [line.new for line in lines if line.new]
        numbers = new or [line.old for line in lines if line.old]
        return p.ReviewComment(
            id="",
            path=path,
            text="",
            line=min(numbers, default=None),
            end_line=max(numbers, default=None),
            side="old" if numbers and not new else "new",
            turn_id=self._turn_id,
        )

    async def _send(self) -> None:
        await self._call(p.CommentsSend(session_id=self._session_id, environment=self._session.host.environment))
        self._leave()

    async def _revert(self, *, is_whole: bool) -> None:
        if self._diff is None:
            return
        file, hunk = self._diff.file, None if is_whole or len(self._diff.hunks) <= 1 else self._pane.current.hunk
        if not (is_whole or hunk) and len(self._diff.hunks) > 1:
            raise MoorageError("usage", "Move to a hunk first, or press R to revert the whole file.")
        title = f"Revert this hunk of {file.path}?" if hunk else f"Revert {file.path}?"
        choices = [Choice("yes", [("Revert", "")]), Choice("", [("Cancel", "")])]
        if await self._ask(Dialog(title, choices, about="The file as it is now goes to the trash.")):
            request = p.ReviewRevert(
                session_id=self._session_id,
                path=file.path,
                turn_id=self._turn_id,
                hunk_id=hunk.id if hunk else None,
                version=file.version,
            )
            done = await self._call(request)
            self._said = (f"Reverted.{done.way_back}", "good")
            await self._reload()

    async def _land(self, *, opens_pull_request: bool) -> None:
        form = await open_form(self._session, self._session_id, opens_pull_request=opens_pull_request)
        if await self._ask(form):
            self._leave()

    async def _ask(self, dialog: Screen[T]) -> T:
        """What was typed ahead was meant for the dialog, so none of it may act once that has closed."""
        self._keys.clear()
        return await self.app.push_screen_wait(dialog)

    def _heading(self, width: int) -> list[Line]:
        files = self._changed.files
        turn = next((turn for turn in self._changed.turns if turn.id == self._turn_id), None)
        title = [("Review", "bold"), (f"  {_turn_name(turn) if turn else 'Whole session'}", "")]
        size = [(f" · {count(self._changed.total, 'file')}", "muted")]
        size += _counts(sum(file.added for file in files), sum(file.removed for file in files))
        unsent = [(count(len(self._comments), "unsent comment"), "warning")] if self._comments else []
        return [rule(width, [*title, *size], unsent, role="accent")]

    def _file_heading(self, width: int) -> list[Line]:
        if self._diff is None:
            return []
        file, paths = self._diff.file, [file.path for file in self._changed.files]
        about = f"renamed from {file.old_path}" if file.old_path else "" if file.status == "modified" else file.status
        place = [(f"{paths.index(file.path) + 1}/{len(paths)}", "muted")] if file.path in paths else []
        return [rule(width, [(file.path, "bold"), (about and f"  {about}", "muted")], place)]

    def _footer(self, width: int) -> list[Line]:
        state = ""
        if self._session.view.prompts:
            state = "The session needs you. Esc goes back."
        elif self._session.status.is_working:
            state = "The agent is still working."
        elif not self._changed.is_complete:
            state = "Some changes were not recorded."
        keys = hints(*_READING_KEYS[:-1], *_ACTING_KEYS, _READING_KEYS[-1])
        rows = [keys] if cells(keys[0][0]) + 2 <= width else [hints(*_READING_KEYS), hints(*_ACTING_KEYS)]
        said = margin(prose(self._said[0], width - 2, self._said[1]), 2) if self._said[0] else []
        return [
            rule(width, [(state, "warning")] if state else []),
            *said,
            *(row([("  ", ""), *r], width) for r in rows),
        ]


def _counts(added: int, removed: int) -> list[Span]:
    return [
        (f" {sign}{number}", role) for sign, number, role in (("+", added, "good"), ("-", removed, "bad")) if number
    ]


def _turn_name(turn: p.ReviewTurn) -> str:
    return f"Turn {turn.number}{', running' * turn.is_running}"
