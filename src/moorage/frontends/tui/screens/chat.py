"""The main screen: what it shows of a session, and when. `Controls` is what its keys do."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from textual import events
from textual.app import ComposeResult
from textual.containers import Container, Horizontal
from textual.screen import Screen
from textual.timer import Timer

from moorage.client import MoorageError
from moorage.core.text import count
from moorage.frontends.tui import summary
from moorage.frontends.tui.asking import Asking
from moorage.frontends.tui.attached import Attached
from moorage.frontends.tui.commands import COMMANDS
from moorage.frontends.tui.completion import Completions
from moorage.frontends.tui.controls import Controls
from moorage.frontends.tui.linking import card_lines
from moorage.frontends.tui.text.lines import BLANK, POINTER, Line, Span, row, rule
from moorage.frontends.tui.widgets.canvas import Canvas, Drawn, hints
from moorage.frontends.tui.widgets.completer import Completer
from moorage.frontends.tui.widgets.composer import Composer
from moorage.frontends.tui.widgets.panel import Panel
from moorage.frontends.tui.widgets.scroller import Scroller
from moorage.frontends.tui.workers import spawn

if TYPE_CHECKING:
    from moorage.frontends.tui.app import TerminalApp

FRAME_SECONDS = 1 / 30
TYPING_SECONDS = 0.5
FRAME_SECONDS_WHILE_TYPING = 1 / 8  # a key waits for the frame that is being drawn
REST_PER_FRAME = 3  # a frame that took long is followed by this many times as long for the keyboard
SPINNER_SECONDS = 0.1
NOTICE_SECONDS = 4
DRAFT_SECONDS = 1
PANEL_FROM_COLUMNS = 110
ASKING_SHARE = 0.6


class Chat(Screen[None]):
    AUTO_FOCUS = "Composer"
    DEFAULT_CSS = """
    Chat {
        #upper { height: 1fr; }
        #reading { layers: under over; }
        #writing { height: auto; }
        #pointer { width: 2; }
    }
    """

    def __init__(self, ui: "TerminalApp", session: Attached, prompt: str, typed: str) -> None:
        super().__init__()
        self.ui, self.session = ui, session
        self._prompt, self._typed = prompt, typed
        self.asking: Asking | None = None
        self.wants_panel: bool | None = None  # None leaves it to the width
        self.controls = Controls(self)
        self.composer = Composer(self.controls.press, lambda: ui.recall.history)
        self.completer = Completer(self.composer, self._completions())
        self.scroller = Scroller()
        self.panel = Panel(lambda width: summary.panel(self.session, width), self.controls.run)
        self._lower, self._footer = Drawn(self._draw_lower, id="lower"), Drawn(self._draw_footer, id="footer")
        self._notice: tuple[Span, float] = (("", ""), 0)
        self._frame: Timer | None = None
        self._next_frame_at = self._typed_at = 0.0
        self._draft_key = ""
        self._draft_timer: Timer | None = None
        self._is_loading = False
        self._in_order = asyncio.Lock()

    def compose(self) -> ComposeResult:
        with Horizontal(id="upper"):
            yield Container(self.scroller, self.completer, id="reading")
            yield self.panel
        yield self._lower
        with Horizontal(id="writing"):
            yield Drawn(lambda width: [row([(POINTER, "accent bold")], width)], id="pointer")
            yield self.composer
        yield self._footer

    def on_mount(self) -> None:
        self.open(self.session)
        self.composer.complete(0, self._typed)
        if self._prompt:
            self.controls.submit(self._prompt)
        self.set_interval(SPINNER_SECONDS, self._tick)

    def open(self, session: Attached) -> None:
        self.keep_draft()
        self.composer.mask(False)
        self.workers.cancel_group(self, "session")
        self.session, self.asking, self._is_loading, self._draft_key = session, None, False, ""
        session.on_change, session.on_turn_end = self.changed, self.ui.turn_ended
        self.completer.completions = self._completions()
        self.scroller.show(session.transcript.blocks)
        self.composer.put(self.ui.recall.draft(self._key()))
        self._draft_key = self._key()
        for work in (session.follow, session.keep_meters, session.keep_typed_output):
            spawn(self, self._reported(work), group="session")
        self.attempt(self.controls.get_ready)
        self.changed()

    def attempt(self, work: Callable[[], Awaitable[object]]) -> None:
        """What the user asks for is done in the order of asking, and a refusal shows in the transcript."""

        async def in_order() -> None:
            async with self._in_order:
                await self._reported(work)()

        spawn(self, in_order)

    async def settled(self) -> None:
        """Returns once all that has been attempted is done."""
        async with self._in_order:
            pass

    def notice(self, text: str, role: str = "accent") -> None:
        self._notice = ((text, role), time.monotonic() + NOTICE_SECONDS)
        self.changed()

    def note(self, text: str, role: str = "muted") -> None:
        self.session.transcript.note(text, role)
        self.changed()

    def keep_draft(self) -> None:
        self._draft_timer = None
        if self._draft_key:
            self.ui.recall.keep_draft(self._draft_key, "")
            self._draft_key = self._key()  # a new session may have been given its id
            texts = [*self.controls.unsent, "" if self.composer.is_masked else self.composer.text]
            self.ui.recall.keep_draft(self._draft_key, "\n\n".join(filter(None, texts)))

    def changed(self) -> None:
        if self._frame is None:
            self._frame = self.set_timer(max(0.001, self._next_frame_at - time.monotonic()), self._paint)

    def track_interactions(self) -> None:
        first = next((asked for asked in self.session.standing.interactions.values() if not asked.link), None)
        if first != (self.asking.interaction if self.asking else None):
            self.composer.mask(False)
            self.asking = Asking(first, has_draft=bool(self.composer.text)) if first else None
        if self.asking and not self.composer.text:
            if self.asking.has_draft:
                self.asking.come_into_view()
            self.asking.has_draft = False
            self.composer.mask(self.asking.is_secret)

    def on_resize(self) -> None:
        self.changed()

    def on_paste(self, event: events.Paste) -> None:
        """A file is dropped while another window has the focus, and then no widget has it."""
        self.composer.on_paste(event)

    def on_screen_resume(self) -> None:
        if self.asking:
            self.asking.come_into_view()
        self.changed()

    def on_text_area_changed(self) -> None:
        self._typed_at = time.monotonic()
        self._draft_timer = self._draft_timer or self.set_timer(DRAFT_SECONDS, self.keep_draft)
        self.changed()

    def on_text_area_selection_changed(self) -> None:
        self.completer.track()

    def on_scroller_near_start(self) -> None:
        if self.session.has_earlier and self.session.transcript.blocks and not self._is_loading:
            self._is_loading = True
            spawn(self, self._reported(self._load_earlier), group="session")

    async def _load_earlier(self) -> None:
        added = await self.session.load_earlier()
        self._is_loading = False
        self.scroller.prepended(added)

    def _reported(self, work: Callable[[], Awaitable[object]]) -> Callable[[], Awaitable[None]]:
        async def run() -> None:
            try:
                await work()
            except MoorageError as error:
                self.note(error.message, "bad")

        return run

    def _key(self) -> str:
        return self.session.standing.id or self.session.standing.cwd

    def _completions(self) -> Completions:
        return Completions(self.ui.link, self.session.standing, [command.choice for command in COMMANDS])

    def _tick(self) -> None:
        standing = self.session.standing
        if self._notice[1] and time.monotonic() > self._notice[1]:
            self._notice = (("", ""), 0)
            self.changed()
        elif (standing.is_working or standing.typed_jobs or self.controls.unsent) and not self.asking:
            self._lower.redraw()

    def _paint(self) -> None:
        self._frame, began = None, time.monotonic()
        self.track_interactions()
        self.completer.track()
        is_wanted = self.size.width >= PANEL_FROM_COLUMNS and bool(summary.panel(self.session, 20))
        self.panel.display = is_wanted if self.wants_panel is None else self.wants_panel
        if self.composer.placeholder != (invitation := self._invitation()):
            self.composer.placeholder = invitation
        part: Canvas
        for part in (self.scroller, self._lower, self._footer, *[self.panel] * self.panel.display):
            part.redraw()
        self.ui.show_title(self.session.standing)
        ended = time.monotonic()
        competes = self.session.standing.is_working and not self.asking and ended - self._typed_at < TYPING_SECONDS
        self._next_frame_at = ended + max(
            FRAME_SECONDS_WHILE_TYPING if competes else FRAME_SECONDS, REST_PER_FRAME * (ended - began)
        )

    def _invitation(self) -> str:
        if self.asking:
            return self.asking.invitation
        if self.session.standing.turn_id:
            return "Enter steers this turn, Tab queues the next"
        return "Ask anything · / commands · @ files · ! shell"

    def _draw_lower(self, width: int) -> list[Line]:
        standing = self.session.standing
        lines = [BLANK, *summary.queued(standing, width), *card_lines(standing, width)]
        if self.asking:
            height, others = int(self.size.height * ASKING_SHARE), len(standing.interactions) - 1
            lines += self.asking.draw(width, height, self.composer.text.strip(), others)
        if (said := self._notice[0] if self._notice[0][0] else (self.ui.link.trouble, "warning"))[0]:
            return [*lines, rule(width, [said])]
        return [*lines, rule(width, self._going_on())]

    def _going_on(self) -> list[Span]:
        if self.asking and self.asking.has_draft:
            return [("Send this draft to answer, or put it in the history with ctrl+c", "warning")]
        if self.asking:
            return hints("↑↓ move", "enter answers", "esc stops")
        return summary.activity(self.session.standing, bool(self.controls.unsent))

    def _composer_label(self) -> list[Span]:
        if self.composer.is_masked:
            return []
        if (typed := self.composer.document[0]).startswith("!"):
            return [("Shell command, in a terminal" if typed.startswith("!!") else "Shell command", "warning")]
        lines = self.composer.document.line_count
        return [(f"{count(lines, 'line')} · ctrl+g opens your editor", "muted")] if lines > 5 else []

    def _draw_footer(self, width: int) -> list[Line]:
        standing = self.session.standing
        others = {asked.session_id for asked in self.ui.link.waiting if asked.id not in standing.interactions}
        others -= {standing.id, *standing.agents, *self.session.graph}
        needs = f"{count(len(others), 'other session')} {'needs' if len(others) == 1 else 'need'} you · ctrl+s"
        child = [(f"Agent {standing.title} · /agents leads back", "muted")] if standing.parent_id else []
        right = [(needs, "warning")] if others else [] if self.panel.display else summary.tallies(standing)
        return [
            rule(width, self._composer_label() or child, right),
            summary.status_line(self.session, width),
        ]
