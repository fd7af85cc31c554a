"""The Textual application, which starts the chat screen and reports a fault."""

import asyncio
import signal
from functools import partial

from textual.reactive import Reactive

from moorage.client import MoorageError
from moorage.core.text import count
from moorage.frontends.tui import keyboard, terminal
from moorage.frontends.tui.base_app import BaseApp
from moorage.frontends.tui.controls import Controls
from moorage.frontends.tui.host import HostWatcher
from moorage.frontends.tui.screens.chat import ChatScreen
from moorage.frontends.tui.spec import SessionSpec
from moorage.frontends.tui.text.palette import Palette
from moorage.frontends.tui.workers import spawn

keyboard.patch_textual()


class TerminalApp(BaseApp, inherit_bindings=False):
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
        super().__init__(host, palette)
        self.fault: Exception | None = None
        self.chat = ChatScreen(self, spec, Controls, prompt, typed)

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

    def copy_to_clipboard(self, text: str) -> None:
        super().copy_to_clipboard(text)
        self.run_worker(partial(terminal.copy_on_desktop, text), thread=True)
        self.chat.flash(f"Copied {count(len(text), 'character')}.")

    def panic(self, *renderables: object) -> None:
        """Textual calls this, with a traceback to print, when it cannot read the terminal."""
        self._handle_exception(MoorageError("usage", "The terminal's input could not be read."))

    def _handle_exception(self, error: Exception) -> None:
        """Keeps the error for the log. Textual would print a traceback, with the local variables."""
        self.fault = self.fault or getattr(error, "error", error)
        self.exit()
