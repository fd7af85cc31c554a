"""The part of the application that its screens use. It outlasts any one screen or session."""

import contextlib
import signal
from collections.abc import Callable
from typing import TypeVar

from textual.app import App, SuspendNotSupported
from textual.screen import Screen

from moorage.client import MoorageError
from moorage.core.text import one_line
from moorage.frontends.common.output import printable
from moorage.frontends.tui.host import HostWatcher
from moorage.frontends.tui.session import ChatSession
from moorage.frontends.tui.text.palette import Palette
from moorage.recall import Recall

T = TypeVar("T")


class BaseApp(App[None], inherit_bindings=False):
    def __init__(self, host: HostWatcher, palette: Palette) -> None:
        super().__init__(ansi_color=True)
        self.host = host
        self.palette = palette
        self.recall = Recall(host.root)
        self._shown_title = ""

    async def ask(self, screen: Screen[T | None]) -> T | None:
        return await self.push_screen_wait(screen)

    def ring_if_unfocused(self) -> None:
        if not self.app_focus:
            self.bell()

    def show_title(self, session: ChatSession) -> None:
        mark = "! " if session.view.prompts else "● " if session.status.is_working else ""
        title = printable(f"{mark}{one_line(session.status.title, 40) or 'Moorage'}")
        if title != self._shown_title and self._driver:
            self._shown_title = title
            self._driver.write(f"\x1b]2;{title}\x07")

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
