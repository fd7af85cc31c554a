"""The main screen, which lays out a session and decides when to paint it. `Controls` handles its keys."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from textual import events
from textual.app import ComposeResult
from textual.containers import Container, Horizontal
from textual.screen import Screen

from moorage import protocol as p
from moorage.client import MoorageError
from moorage.core.text import count
from moorage.frontends.common.inputs import shorten_home
from moorage.frontends.tui import status
from moorage.frontends.tui.base_app import BaseApp
from moorage.frontends.tui.blocks import WelcomeBlock
from moorage.frontends.tui.completion import Completions
from moorage.frontends.tui.prompt_box import PromptBox
from moorage.frontends.tui.session import ChatSession
from moorage.frontends.tui.spec import SessionSpec
from moorage.frontends.tui.text.lines import BLANK, POINTER, Line, Span, row, rule
from moorage.frontends.tui.widgets.canvas import LineBox
from moorage.frontends.tui.widgets.completer import Completer
from moorage.frontends.tui.widgets.composer import Composer
from moorage.frontends.tui.widgets.panel import SidePanel, panel_lines
from moorage.frontends.tui.widgets.scroller import Scroller
from moorage.frontends.tui.workers import spawn
from moorage.protocol.items import Tone

FRAME_SECONDS = 1 / 30
TYPING_SECONDS = 0.5
FRAME_SECONDS_WHILE_TYPING = 1 / 8  # a key waits for the frame that is being drawn
REST_PER_FRAME = 3  # a frame that took long is followed by this many times as long for the keyboard
SPINNER_SECONDS = 0.1
FLASH_SECONDS = 4
DRAFT_SECONDS = 1
LEAVING_SECONDS = 3
PANEL_FROM_COLUMNS = 110
PROMPT_SHARE = 0.6
PROMPT_ROWS = 12  # in a low window a prompt takes these, at the transcript's cost
FIXED_ROWS = 6  # the composer, its rules, the status line, a gap and a row of the transcript


class InputHandler(Protocol):
    """Acts on the screen's keys and on what is typed. `commands` are the slash commands that it runs itself."""

    commands: list[p.SlashInfo]

    def press(self, key: str) -> bool: ...

    def submit(self, text: str) -> None: ...

    def run(self, line: str) -> None: ...

    async def ensure_model(self) -> None: ...


class ChatScreen(Screen[None]):
    AUTO_FOCUS = "Composer"
    DEFAULT_CSS = """
    ChatScreen {
        overflow: hidden;
        #upper { height: 1fr; }
        #reading { layers: under over; }
        #writing { height: auto; }
        #pointer { width: 2; }
    }
    """

    def __init__(
        self, ui: BaseApp, spec: SessionSpec, controls: Callable[["ChatScreen"], InputHandler], prompt: str, typed: str
    ) -> None:
        super().__init__()
        self.ui = ui
        self.session = self._session_for(spec)
        self.unsent: list[str] = []  # taken from the composer, and not yet stored by the host
        self.call = ui.host.client.call
        self._first_message = prompt
        self._typed = typed
        self.prompt_box: PromptBox | None = None
        self._wants_panel: bool | None = None  # None leaves it to the width
        self.controls = controls(self)
        self.composer = Composer(self.controls.press, lambda: ui.recall.history)
        self.completer = Completer(self.composer, Completions(ui.host, spec, self.controls.commands))
        self.scroller = Scroller()
        self.panel = SidePanel(lambda width: panel_lines(self.session, width), self.controls.run)
        self._lower, self._footer = LineBox(self._draw_lower, id="lower"), LineBox(self._draw_footer, id="footer")
        self._flash, self._flash_ends_at = "", 0.0
        self._frame: asyncio.TimerHandle | None = None
        self._next_frame_at = self._typed_at = 0.0
        self._draft_key = ""
        self._parked_draft = ""  # it waits outside the composer until nothing more is asked
        self._draft_timer: asyncio.TimerHandle | None = None
        self._is_loading = False
        self._loading = asyncio.Lock()  # of earlier pages
        self._in_order = asyncio.Lock()

    @property
    def local_folder(self) -> str:
        """Where the relative paths of the user's own files start."""
        return "." if self.ui.host.url else self.session.spec.cwd

    @property
    def offers_retry(self) -> bool:
        return self.session.status.can_retry and self.session.status.outcome == "failed" and not self.unsent

    def compose(self) -> ComposeResult:
        with Horizontal(id="upper"):
            yield Container(self.scroller, self.completer, id="reading")
            yield self.panel
        yield self._lower
        with Horizontal(id="writing"):
            yield LineBox(lambda width: [row([(POINTER, "accent bold")], width)], id="pointer")
            yield self.composer
        yield self._footer

    def on_mount(self) -> None:
        self._show(self.session)
        self.composer.complete(0, self._typed)
        if self._first_message:
            self.controls.submit(self._first_message)
        self.set_interval(SPINNER_SECONDS, self._tick)

    def open(self, spec: SessionSpec) -> None:
        self._show(self._session_for(spec))

    def _session_for(self, spec: SessionSpec) -> ChatSession:
        host = self.ui.host
        return ChatSession(
            host, spec, WelcomeBlock(f"{spec.cwd} at {host.url}" if host.url else shorten_home(spec.cwd))
        )

    def _show(self, session: ChatSession) -> None:
        self.keep_draft()
        self.composer.mask(is_masked=False)
        self.workers.cancel_group(self, "session")
        self.session = session
        self.prompt_box = None
        self._is_loading = False
        self._draft_key = self._parked_draft = ""
        session.on_change = self.request_paint
        session.on_work_end = self.ui.ring_if_unfocused
        self.completer.completions = Completions(self.ui.host, session.spec, self.controls.commands)
        self.scroller.show(session.transcript.blocks)
        self.composer.pastes.add_kept(self.ui.recall.draft_files(self._key()))
        self.composer.put(self.ui.recall.draft(self._key()))
        self._draft_key = self._key()
        list_commands = self.completer.completions.refresh_commands
        for work in (session.follow, session.poll_meters, session.poll_typed_commands, list_commands):
            spawn(self, self._reporting_errors(work), group="session")
        self.enqueue(self.controls.ensure_model)
        self.request_paint()

    def enqueue(self, work: Callable[[], Awaitable[object]]) -> None:
        """Runs the user's requests one at a time, in order. An error shows in the transcript."""

        async def in_order() -> None:
            async with self._in_order:
                await self._reporting_errors(work)()

        spawn(self, in_order)

    def leave(self) -> None:
        """Quits once the queued requests are done."""

        async def once_sent() -> None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LEAVING_SECONDS), self._in_order:
                    pass
            self.ui.exit()

        spawn(self.ui, once_sent)

    def flash(self, text: str) -> None:
        """Shows the text above the composer for a moment, whereas a `note` stays in the transcript."""
        self._flash, self._flash_ends_at = text, time.monotonic() + FLASH_SECONDS
        self.request_paint()

    def note(self, text: str, tone: Tone) -> None:
        self.session.transcript.add_notice(p.NoticeItem(text=text, tone=tone))
        self.request_paint()

    def show_match(self, seq: int) -> None:
        """Scrolls to the item that this event wrote."""

        async def show() -> None:
            await self.session.is_loaded.wait()
            page = await self.call(p.ViewQuery(session_id=await self.session.id(), event_seq=seq))
            async with self._loading:
                for item in page.items:
                    while (self.session.view.before or 0) > item.position:
                        self.scroller.prepended(await self.session.load_earlier())
                    if (block := self.session.transcript.block_of(item.id)) and not block.is_hidden:
                        self.scroller.to_block(block)
                    else:
                        self.flash("The match is in a part that is not shown, such as an undone turn.")

        spawn(self, self._reporting_errors(show), group="session")

    def toggle_panel(self) -> None:
        self._wants_panel = not self.panel.display
        self.request_paint()

    def keep_draft(self) -> None:
        self._draft_timer = None
        if self._draft_key:
            if self._draft_key != self._key():  # a new session has been given its id
                self.ui.recall.drop_draft(self._draft_key)
                self._draft_key = self._key()
                self.ui.recall.tag(self._draft_key)
            texts = [
                *self.unsent,
                self._parked_draft,
                "" if self.composer.is_masked else self.composer.whole_text,
            ]
            draft = "\n\n".join(filter(None, texts))
            self.ui.recall.keep_draft(self._draft_key, draft, self.composer.pastes.files_in(draft))

    def give_back(self, text: str) -> None:
        """Puts a message into the composer, but not while what is there would be taken for an answer."""
        self._parked_draft = "\n\n".join(filter(None, [text, self._parked_draft]))
        self.track_prompts()
        self.request_paint()

    async def give_back_message(self, text: str, images: Sequence[p.Image], files: tuple[p.AttachedFile, ...]) -> None:
        """The same, for a message that the host has stored, with what was attached to it."""
        data = []
        try:
            for image in images:
                data.append((await self.call(p.BlobQuery(session_id=await self.session.id(), blob=image.blob))).data)
        except MoorageError as error:
            self.note(f"An image of that message could not be fetched. {error.message}", "bad")
        self.give_back(self.composer.pastes.restore(text, data, files))

    def request_paint(self) -> None:
        if self._frame is None:
            self._frame = self._after(self._next_frame_at - time.monotonic(), self._paint)

    def track_prompts(self) -> None:
        first = next((prompt for prompt in self.session.view.prompts if prompt.input != "link"), None)
        if first != (self.prompt_box.prompt if self.prompt_box else None):
            self.composer.mask(is_masked=False)
            self.prompt_box = PromptBox(first, has_draft=bool(self.composer.text)) if first else None
        if self.prompt_box and not self.composer.text:
            if self.prompt_box.has_draft:
                self.prompt_box.disarm()
            self.prompt_box.has_draft = False
            self.composer.mask(is_masked=self.prompt_box.is_secret)
        if self._parked_draft and not self.prompt_box:
            self.composer.give_back(self._parked_draft)
            self._parked_draft = ""

    def on_resize(self) -> None:
        self.request_paint()

    def on_paste(self, event: events.Paste) -> None:
        """A file is dropped while another window has the focus, and then no widget has it."""
        self.composer.on_paste(event)

    def on_screen_resume(self) -> None:
        if self.prompt_box:
            self.prompt_box.disarm()
        self.request_paint()

    def on_text_area_changed(self) -> None:
        self._typed_at = time.monotonic()
        self._draft_timer = self._draft_timer or self._after(DRAFT_SECONDS, self.keep_draft)
        self.request_paint()

    def on_text_area_selection_changed(self) -> None:
        self.completer.track()

    def on_scroller_near_start(self, message: Scroller.NearStart) -> None:
        is_current = message.blocks == len(self.session.transcript.blocks)  # not so if the first page came meanwhile
        if is_current and self.session.view.before is not None and not self._is_loading:
            self._is_loading = True
            spawn(self, self._load_earlier, group="session")

    async def _load_earlier(self) -> None:
        try:
            async with self._loading:
                if self.session.view.before is not None:
                    self.scroller.prepended(await self.session.load_earlier())
        except MoorageError as error:
            self.flash(error.message)
            await asyncio.sleep(FLASH_SECONDS)  # the next frame tries again
        self._is_loading = False

    def _reporting_errors(self, work: Callable[[], Awaitable[object]]) -> Callable[[], Awaitable[None]]:
        async def run() -> None:
            try:
                await work()
            except MoorageError as error:
                self.note(error.message, "bad")

        return run

    def _after(self, seconds: float, work: Callable[[], None]) -> asyncio.TimerHandle:
        """Textual's `set_timer` drops a call that is late from the start, and with it every later frame."""
        return asyncio.get_running_loop().call_later(max(0.001, seconds), self.call_next, work)

    def _key(self) -> str:
        return self.session.spec.id or self.session.spec.cwd

    def _tick(self) -> None:
        if self._flash and time.monotonic() > self._flash_ends_at:
            self._flash = ""
            self.request_paint()
        elif (self.session.status.activity or self.unsent) and not self.prompt_box:
            self._lower.redraw()

    def _paint(self) -> None:
        self._frame, began = None, time.monotonic()
        self.track_prompts()
        self.completer.track()
        is_wanted = self.size.width >= PANEL_FROM_COLUMNS and bool(self.session.view.panels)
        self.panel.display = is_wanted if self._wants_panel is None else self._wants_panel
        if self.composer.placeholder != (placeholder := self._placeholder()):
            self.composer.placeholder = placeholder
        for part in (self.scroller, self._lower, self._footer):
            part.redraw()
        if self.panel.display:
            self.panel.redraw()
        self.ui.show_title(self.session)
        ended = time.monotonic()
        competes = self.session.status.is_working and not self.prompt_box and ended - self._typed_at < TYPING_SECONDS
        self._next_frame_at = ended + max(
            FRAME_SECONDS_WHILE_TYPING if competes else FRAME_SECONDS, REST_PER_FRAME * (ended - began)
        )

    def _placeholder(self) -> str:
        if self.prompt_box:
            return self.prompt_box.placeholder
        if self.session.status.turn_id:
            return "Enter steers this turn, Tab queues the next"
        if self.offers_retry:
            return "Enter tries the turn again, or write a message"
        return "Ask anything · / commands · @ files · ! shell"

    def _draw_lower(self, width: int) -> list[Line]:
        view = self.session.view
        lines = [BLANK, *status.queued(view.queue, width), *status.link_card(view, width)]
        if self.prompt_box:
            height = max(int(self.size.height * PROMPT_SHARE), min(PROMPT_ROWS, self.size.height - FIXED_ROWS))
            lines += self.prompt_box.draw(width, height, self.composer.text.strip(), len(view.prompts) - 1)
        return [*lines, rule(width, self._activity())]

    def _activity(self) -> list[Span]:
        if self._flash:
            return [(self._flash, "accent")]
        if self.ui.host.problem:
            return [(self.ui.host.problem, "warning")]
        if self.prompt_box:
            return self.prompt_box.keys
        return status.activity(self.session, is_sending=bool(self.unsent))

    def _composer_label(self) -> list[Span]:
        if self._parked_draft:
            return [("Your draft comes back after this", "muted")]
        if self.composer.is_masked:
            return []
        if (typed := self.composer.document[0]).startswith("!"):
            return [("Shell command, in a terminal" if typed.startswith("!!") else "Shell command", "warning")]
        lines = self.composer.document.line_count
        return [(f"{count(lines, 'line')} · ctrl+g opens your editor", "muted")] if lines > 5 else []

    def _draw_footer(self, width: int) -> list[Line]:
        session = self.session
        child = [(f"Agent {session.status.title} · /agents leads back", "muted")] if session.status.parent_id else []
        summaries = [] if self.panel.display else status.panel_summaries(session.panels)
        right = status.others_waiting(session) or summaries
        return [rule(width, self._composer_label() or child, right), status.status_line(session, width)]
