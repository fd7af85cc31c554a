"""A background job's terminal. Its output is played on an emulator, so it can draw on this screen and no further.

The emulator has been given the job's bytes up to `_offset`, each once. After a gap it starts over from the host's copy.
"""

import asyncio
import contextlib
import re
from itertools import groupby

import pyte
from textual import events
from textual.app import ComposeResult
from textual.keys import key_to_character
from textual.screen import Screen

from moorage import protocol as p
from moorage.client import MoorageError
from moorage.core.emulator import Emulator
from moorage.core.text import one_line
from moorage.frontends.common.output import printable
from moorage.frontends.tui.blocks import Block
from moorage.frontends.tui.session import ChatSession
from moorage.frontends.tui.status import STATE_MARKS
from moorage.frontends.tui.text.lines import Line, rule
from moorage.frontends.tui.widgets.canvas import LineBox, hints
from moorage.frontends.tui.widgets.scroller import Scroller
from moorage.frontends.tui.workers import spawn
from moorage.view.rows import job_state

FRAME_SECONDS = 1 / 30
POLL_SECONDS = 2
KEPT_LINES = 2000
MAX_BYTES_A_FRAME = 32_000  # the emulator is slow, and of a flood only the end can be seen
MAX_CELLS = 1000  # each way

_LEAVE = ("ctrl+right_square_bracket", "ctrl+q")
_CURSOR_KEYS = {"up": "A", "down": "B", "right": "C", "left": "D", "home": "H", "end": "F"}
_MODIFIERS = {"shift": 1, "alt": 2, "ctrl": 4}
_KEYS = {
    "enter": "\r",
    "tab": "\t",
    "shift+tab": "\x1b[Z",
    "escape": "\x1b",
    "backspace": "\x7f",
    "delete": "\x1b[3~",
    "pageup": "\x1b[5~",
    "pagedown": "\x1b[6~",
    "insert": "\x1b[2~",
    **{f"f{number}": f"\x1bO{letter}" for number, letter in enumerate("PQRS", 1)},
    **{f"f{number}": f"\x1b[{code}~" for number, code in enumerate((15, 17, 18, 19, 20, 21, 23, 24), 5)},
    "ctrl+backslash": "\x1c",
    **{f"ctrl+{chr(96 + number)}": chr(number) for number in range(1, 27)},
}
_APPLICATION_CURSOR, _BRACKETED_PASTE = 1 << 5, 2004 << 5  # as pyte numbers the private modes


class _Coloured(Emulator):
    def select_graphic_rendition(self, *attrs: int, **_: object) -> None:
        pyte.Screen.select_graphic_rendition(self, *attrs)


class _Terminal(Block):
    """The lines that have left the top, and then the screen."""

    def __init__(self, columns: int, rows: int, *, is_pty: bool) -> None:
        super().__init__()
        self.emulator = _Coloured(columns, rows, KEPT_LINES)
        self.has_cursor = False
        self._stream = pyte.ByteStream(self.emulator)
        if not is_pty:
            self.emulator.set_mode(pyte.modes.LNM)  # no terminal has put a CR before each LF

    def play(self, data: bytes) -> None:
        try:
            self._stream.feed(data)
        except (TypeError, ValueError, IndexError):  # pyte raises on some sequences that it does not know
            self._stream = pyte.ByteStream(self.emulator)
        self.invalidate()

    def draw(self, width: int, *, is_unfolded: bool) -> list[Line]:
        scrolled = [Line(((printable(text), ""),)) for text in self.emulator.scrolled]
        return scrolled + [self._row(y) for y in range(self.emulator.lines)]

    def _row(self, y: int) -> Line:
        cells, cursor = self.emulator.buffer[y], self.emulator.cursor
        cursor_x = cursor.x if self.has_cursor and not cursor.hidden and cursor.y == y else -1
        columns = range(max([cursor_x, *cells]) + 1)
        runs = groupby(columns, lambda x: (cells[x][1:], x == cursor_x))  # all of a cell but its character
        spans = (
            (printable("".join(cells[x].data for x in run)), _roles(look, is_cursor=is_cursor))
            for (look, is_cursor), run in runs
        )
        return Line(tuple(spans))


class JobScreen(Screen[None], inherit_bindings=False):
    def __init__(self, session: ChatSession, job: p.Job) -> None:
        super().__init__()
        self._session = session
        self._job = job
        self._panels = session.view.panels
        self._terminal = _Terminal(1, 1, is_pty=job.is_pty)
        self._is_behind = asyncio.Event()
        self._offset: int | None = None
        self._unplayed = b""
        self._problem = ""
        self._typed: asyncio.Queue[str] = asyncio.Queue()
        self._scroller, self._rules = Scroller(), (LineBox(self._heading), LineBox(self._footer))

    @property
    def _takes_keys(self) -> bool:
        return self._job.is_pty and self._job.is_running

    def compose(self) -> ComposeResult:
        yield from (self._rules[0], self._scroller, self._rules[1])

    def on_mount(self) -> None:
        self._session.on_terminal_data = self._received
        spawn(self, self._poll_output)
        spawn(self, self._send_keys)
        self.set_interval(FRAME_SECONDS, self._paint)

    def on_resize(self) -> None:
        self._is_behind.set()

    def on_unmount(self) -> None:
        self._session.on_terminal_data = lambda _: None

    def on_key(self, event: events.Key) -> None:
        event.stop()
        if event.key in _LEAVE or (event.key in ("escape", "q", "enter") and not self._takes_keys):
            if self.is_active:
                self.dismiss()
        elif self._takes_keys:
            self._typed.put_nowait(self._bytes_for(event))
            self._scroller.to_end()
        elif event.key in ("up", "down"):
            self._scroller.move(-1 if event.key == "up" else 1)
        elif event.key in ("pageup", "pagedown"):
            self._scroller.page(-1 if event.key == "pageup" else 1)
        elif event.key == "ctrl+c" and self._job.is_running:
            spawn(self, self._stop)

    def on_paste(self, event: events.Paste) -> None:
        if self._takes_keys:
            is_bracketed = _BRACKETED_PASTE in self._terminal.emulator.mode
            self._typed.put_nowait(f"\x1b[200~{event.text}\x1b[201~" if is_bracketed else event.text)

    def _bytes_for(self, event: events.Key) -> str:
        *held, key = event.key.split("+")
        if (letter := _CURSOR_KEYS.get(key)) and held:
            return f"\x1b[1;{1 + sum(_MODIFIERS.get(name, 0) for name in held)}{letter}"
        if letter:
            return f"\x1b{'O' if _APPLICATION_CURSOR in self._terminal.emulator.mode else '['}{letter}"
        if held == ["alt"]:
            return "\x1b" + (_KEYS.get(key) or key_to_character(key) or "")
        return _KEYS.get(event.key) or event.character or ""

    def _received(self, frame: p.PtyData) -> None:
        if frame.job_id == self._job.id and self._offset is not None:
            self._add(frame.start_offset, frame.data)

    def _add(self, start: int, data: bytes) -> None:
        assert self._offset is not None
        if start <= self._offset:
            self._unplayed = (self._unplayed + data[self._offset - start :])[-MAX_BYTES_A_FRAME:]
            self._offset = max(self._offset, start + len(data))
        else:
            self._is_behind.set()

    async def _poll_output(self) -> None:
        """Fetches what the frames missed. None is sent again after a gap, and the last before a pause may be lost."""
        call, session_id, job_id = self._session.host.passive_client.call, await self._session.id(), self._job.id
        fitted = None
        while True:
            self._is_behind.clear()
            size = (min(self.app.size.width, MAX_CELLS), min(max(1, self.app.size.height - 2), MAX_CELLS))
            try:
                if size != fitted and self._takes_keys:
                    with contextlib.suppress(MoorageError):  # a remote caller may be allowed only to look
                        await call(p.JobResize(session_id=session_id, job_id=job_id, columns=size[0], rows=size[1]))
                output = await call(p.JobQuery(session_id=session_id, job_id=job_id))
            except MoorageError as error:
                self._problem = error.message
            else:
                start = output.end_offset - len(output.data)
                if self._offset is None or start > self._offset or size != fitted:
                    self._terminal = _Terminal(*size, is_pty=output.job.is_pty)
                    self._scroller.show([self._terminal])
                    self._offset, self._unplayed, fitted = start, b"", size
                self._add(start, output.data)
                self._job = output.job
                self._problem = ""
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._is_behind.wait(), POLL_SECONDS)

    async def _send_keys(self) -> None:
        while True:
            typed = await self._typed.get()
            while not self._typed.empty():
                typed += self._typed.get_nowait()
            try:
                write = p.JobWrite(session_id=await self._session.id(), job_id=self._job.id, input=typed)
                await self._session.host.client.call(write)
            except MoorageError as error:
                self._problem = error.message

    async def _stop(self) -> None:
        with contextlib.suppress(MoorageError):  # it has ended by itself
            await self._session.host.client.call(p.JobStop(session_id=await self._session.id(), job_id=self._job.id))

    def _paint(self) -> None:
        if self._panels is not self._session.view.panels:  # the job may have ended
            self._panels = self._session.view.panels
            self._is_behind.set()
        if self._unplayed or self._terminal.has_cursor != self._takes_keys:
            data, self._unplayed, self._terminal.has_cursor = self._unplayed, b"", self._takes_keys
            self._terminal.play(data)
            self._scroller.redraw()
        for part in self._rules:
            part.redraw()

    def _heading(self, width: int) -> list[Line]:
        job = self._job
        state = job.status_text if job.status == "exited" else job.status
        return [
            rule(
                width,
                [STATE_MARKS[job_state(job)], (one_line(job.command, width), "bold")],
                [(state, "muted")],
                "accent",
            )
        ]

    def _footer(self, width: int) -> list[Line]:
        if self._takes_keys:
            keys = hints("Keys go to the job", "ctrl+] or ctrl+q back, and it goes on")
        else:
            keys = hints("ctrl+c stops it", "esc back") if self._job.is_running else hints("esc back")
        return [rule(width, [(self._problem, "bad")] if self._problem else keys)]


def _roles(look: tuple[object, ...], *, is_cursor: bool) -> str:
    ink, paper, bold, italic, underline, strike, reverse, *_ = look
    flags = {"bold": bold, "italic": italic, "underline": underline, "strike": strike, "reverse": reverse != is_cursor}
    return " ".join([_colour(str(ink)), f"on:{_colour(str(paper))}", *(name for name, is_on in flags.items() if is_on)])


def _colour(name: str) -> str:
    """Rich's name for one of pyte's colours."""
    if re.fullmatch("[0-9a-f]{6}", name):
        return f"#{name}"
    if not (found := re.search("black|red|green|brown|blue|magenta|cyan|white", name)):
        return "default"
    colour = found[0].replace("brown", "yellow")
    return f"bright_{colour}" if name.startswith("bright") else colour
