"""The Textual application, which holds what outlasts any one screen or session."""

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
from moorage.frontends.tui.blocks import WelcomeBlock
from moorage.frontends.tui.host import HostWatcher
from moorage.frontends.tui.screens.chat import ChatScreen
from moorage.frontends.tui.session import ChatSession
from moorage.frontends.tui.spec import SessionSpec
from moorage.frontends.tui.text.palette import Palette
from moorage.frontends.tui.workers import spawn
from moorage.recall import Recall

LEAVING_SECONDS = 3

T = TypeVar("T")

keyboard.patch_textual()


class TerminalApp(App[None], inherit_bindings=False):
    ENABLE_COMMAND_PALETTE = ALLOW_SELECT = False
    # This theme keeps the terminal's own colours, light ones too. Setting it later would parse all styles again.
    theme = Reactive("ansi-dark")
    CSS = """
    ChatScreen, OverviewScreen, Pager, ReviewScreen { padding: 0 1; }
    .field { height: 1; }
    Input, Input:focus { height: 1; width: 1fr; border: none; padding: 0; background: ansi_default; }
    Input > .input--placeholder { color: ansi_default; text-style: dim; }
    Input > .input--cursor, Input > .input--selection, Composer .text-area--cursor, Composer .text-area--selection {
        color: ansi_default; background: ansi_default; text-style: reverse;
    }
    """

    def __init__(
        self, host: HostWatcher, spec: SessionSpec, palette: Palette, *, prompt: str = "", typed: str = ""
    ) -> None:
        """`prompt` is sent at once, and `typed` goes into the composer."""
        super().__init__(ansi_color=True)
        self.host = host
        self.palette = palette
        self.recall = Recall(host.root)
        self.fault: Exception | None = None
        self.chat = ChatScreen(self, self._session_for(spec), prompt, typed)
        self._shown_title = ""

    def get_default_screen(self) -> ChatScreen:
        return self.chat

    def on_mount(self) -> None:
        self.app_resume_signal.subscribe(self, lambda _: self.screen.refresh())
        if not self.is_headless:  # otherwise the terminal would be left in raw mode
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)
        restarted = partial(self.chat.flash, "The host restarted. Nothing was lost.")
        spawn(self, partial(self.host.watch, self.chat.request_paint, restarted, self.bell))

    async def on_unmount(self) -> None:
        self.chat.keep_draft()
        await self.host.close()

    def open_session(self, spec: SessionSpec) -> None:
        self.chat.open(self._session_for(spec))

    async def ask(self, screen: Screen[T | None]) -> T | None:
        return await self.push_screen_wait(screen)

    def leave(self) -> None:
        async def once_sent() -> None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.chat.wait_for_queue(), LEAVING_SECONDS)
            self.exit()

        spawn(self, once_sent)

    def ring_if_unfocused(self) -> None:
        if not self.app_focus:
            self.bell()

    def show_title(self, session: ChatSession) -> None:
        mark = "! " if session.view.prompts else "● " if session.status.is_working else ""
        title = printable(f"{mark}{one_line(session.status.title, 40) or 'Moorage'}")
        if title != self._shown_title and self._driver:
            self._shown_title = title
            self._driver.write(f"\x1b]2;{title}\x07")

    def copy_to_clipboard(self, text: str) -> None:
        super().copy_to_clipboard(text)
        self.run_worker(partial(terminal.copy_on_desktop, text), thread=True)
        self.chat.flash(f"Copied {count(len(text), 'character')}.")

    def run_suspended(self, work: Callable[[], T]) -> T:
        """Gives the terminal to another program while `work` runs. A Ctrl-C there is meant for that program."""
        handler = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            with contextlib.ExitStack() as suspension:
                suspension.enter_context(self.suspend())
                try:
                    return work()
                finally:
                    suspension.close()  # Textual does not take the terminal back if an exception passes through it
        except SuspendNotSupported:
            raise MoorageError("usage", "This terminal cannot be handed to another program.") from None
        finally:
            signal.signal(signal.SIGINT, handler)

    def panic(self, *renderables: object) -> None:
        """Textual calls this, with a traceback to print, when it cannot read the terminal."""
        self._handle_exception(MoorageError("usage", "The terminal's input could not be read."))

    def _session_for(self, spec: SessionSpec) -> ChatSession:
        place = f"{spec.cwd} at {self.host.url}" if self.host.url else shorten_home(spec.cwd)
        return ChatSession(self.host, spec, WelcomeBlock(place))

    def _handle_exception(self, error: Exception) -> None:
        """Keeps the error for the log. Textual would print a traceback, with the local variables."""
        self.fault = self.fault or getattr(error, "error", error)
        self.exit()
