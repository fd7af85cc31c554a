"""A screen that scrolls through a page of text."""

from collections.abc import Callable, Iterable

from textual import events
from textual.app import ComposeResult
from textual.screen import Screen

from moorage.frontends.tui.blocks import Block
from moorage.frontends.tui.text.lines import BLANK, Line, row, rule
from moorage.frontends.tui.widgets.canvas import LineBox, hints
from moorage.frontends.tui.widgets.scroller import Scroller


class Section(Block):
    def __init__(self, draw: Callable[[int], Iterable[Line]]) -> None:
        super().__init__()
        self._draw = draw

    def draw(self, width: int, *, is_unfolded: bool) -> list[Line]:
        return [BLANK, *self._draw(width)]


class Pager(Screen[None]):
    def __init__(self, title: str, sections: list[Section]) -> None:
        super().__init__()
        self._title = title
        self._scroller = Scroller(sections, from_start=True)

    def compose(self) -> ComposeResult:
        keys = hints("↑↓ pgup pgdn scroll", "esc back")
        yield LineBox(lambda width: [rule(width, [(self._title, "bold")], role="accent")])
        yield self._scroller
        yield LineBox(lambda width: [rule(width), row([("  ", ""), *keys], width)])

    def on_key(self, event: events.Key) -> None:
        event.stop()
        match event.key:
            case "escape" | "q" | "ctrl+c" | "enter" if self.is_active:
                self.dismiss()
            case "up" | "k" | "down" | "j":
                self._scroller.move(-1 if event.key in ("up", "k") else 1)
            case "pageup" | "b" | "pagedown" | "space":
                self._scroller.page(-1 if event.key in ("pageup", "b") else 1)
            case "home" | "g":
                self._scroller.to_start()
            case "end" | "G":
                self._scroller.to_end()
            case _:
                pass
