"""The application: what outlasts any one screen or session."""

import asyncio
import contextlib
import signal
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from textual.app import App, SuspendNotSupported
from textual.reactive import Reactive
from textual.screen import Screen

from moorage.client import MoorageError
from moorage.core.text import count, one_line
from moorage.frontends.common.inputs import shorten_home
from moorage.frontends.common.output import printable
from moorage.frontends.tui import keyboard, terminal
from moorage.frontends.tui.attached import Attached
from moorage.frontends.tui.blocks import Welcome
from moorage.frontends.tui.host import Host
from moorage.frontends.tui.screens.chat import Chat
from moorage.frontends.tui.standing import Standing
from moorage.frontends.tui.text.palette import Palette
from moorage.frontends.tui.workers import spawn
from moorage.recall import Recall

LEAVING_SECONDS = 3

T = TypeVar("T")

keyboard.mend_textual()


class TerminalApp(App[None], inherit_bindings=False):
    ENABLE_COMMAND_PALETTE = ALLOW_SELECT = False
    # It keeps the terminal's own colours, light ones too. Setting a theme later would parse all styles a second time.
    theme = Reactive("ansi-dark")
    CSS = """
    Chat, Overview, Pager { padding: 0 1; }
    .field { height: 1; }
    Input, Input:focus { height: 1; width: 1fr; border: none; padding: 0; background: ansi_default; }
    Input > .input--placeholder { color: ansi_default; text-style: dim; }
    Input > .input--cursor, Input > .input--selection, Composer .text-area--cursor, Composer .text-area--selection {
        color: ansi_default; background: ansi_default; text-style: reverse;
    }
    """

    def __init__(self, host: Host, standing: Standing, palette: Palette, *, prompt: str = "", typed: str = "") -> None:
        """`prompt` is sent at once, and `typed` goes into the composer."""
        super().__init__(ansi_color=True)
        self.host, self.palette, self.recall = host, palette, Recall(host.root)
        self.fault: Exception | None = None
        self.chat = Chat(self, self._attached(standing), prompt, typed)
        self._shown_title = ""

    def get_default_screen(self) -> Chat:
        return self.chat

    def on_mount(self) -> None:
        self.app_resume_signal.subscribe(self, lambda _: self.screen.refresh())
        if not self.is_headless:  # otherwise the terminal would be left in raw mode
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)
        restarted = partial(self.chat.notice, "The host restarted. Nothing was lost.")
        spawn(self, partial(self.host.watch, self.chat.changed, restarted, self.bell))

    async def on_unmount(self) -> None:
        self.chat.keep_draft()
        await self.host.close()

    def attach(self, standing: Standing) -> None:
        self.chat.open(self._attached(standing))

    async def ask(self, screen: Screen[T | None]) -> T | None:
        return await self.push_screen_wait(screen)

    def leave(self) -> None:
        async def once_sent() -> None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.chat.settled(), LEAVING_SECONDS)
            self.exit()

        spawn(self, once_sent)

    def turn_ended(self) -> None:
        if not self.app_focus:
            self.bell()

    def show_title(self, standing: Standing) -> None:
        mark = "! " if standing.interactions else "● " if standing.is_working else ""
        title = printable(f"{mark}{one_line(standing.title, 40) or 'Moorage'}")
        if title != self._shown_title and self._driver:
            self._shown_title = title
            self._driver.write(f"\x1b]2;{title}\x07")

    def copy_to_clipboard(self, text: str) -> None:
        super().copy_to_clipboard(text)
        self.run_worker(partial(terminal.copy_on_desktop, text), thread=True)
        self.chat.notice(f"Copied {count(len(text), 'character')}.")

    def outside(self, work: Callable[[], T]) -> T:
        """Lends the terminal to another program. A Ctrl-C there is meant for that program."""
        handler = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            with contextlib.ExitStack() as lent:
                lent.enter_context(self.suspend())
                try:
                    return work()
                finally:
                    lent.close()  # Textual does not take the terminal back if an exception passes through it
        except SuspendNotSupported:
            raise MoorageError("usage", "This terminal cannot be lent to another program.") from None
        finally:
            signal.signal(signal.SIGINT, handler)

    def panic(self, *renderables: object) -> None:
        """Textual calls this, with a traceback to print, when it cannot read the terminal."""
        self._handle_exception(MoorageError("usage", "The terminal's input could not be read."))

    def _attached(self, standing: Standing) -> Attached:
        place = f"{standing.cwd} at {self.host.url}" if self.host.url else shorten_home(standing.cwd)
        return Attached(self.host, standing, [Welcome(place)])

    def _handle_exception(self, error: Exception) -> None:
        """Textual would print a traceback, with the local variables."""
        self.fault = self.fault or getattr(error, "error", error)
        self.exit()
