"""The side panel: the goal, jobs, child agents and tasks."""

from collections.abc import Callable

from textual import events

from moorage.frontends.tui.summary import PanelLine
from moorage.frontends.tui.text.lines import BLANK, Line, indent, prose, row
from moorage.frontends.tui.widgets.canvas import Canvas

WIDTH = 36


class Panel(Canvas):
    DEFAULT_CSS = f"Panel {{ width: {WIDTH}; height: 1fr; margin-left: 2; display: none; }}"

    def __init__(self, content: Callable[[int], list[PanelLine]], run: Callable[[str], None]) -> None:
        super().__init__()
        self._content, self._run = content, run
        self._shown: list[PanelLine] = []
        self._scrolled = 0

    def draw(self, width: int) -> list[Line]:
        nothing = prose("\nThe goal, background jobs, child agents and tasks show here.", width - 2, "muted")
        content, height = self._content(width - 2) or list(map(PanelLine, nothing)), self.size.height
        self._scrolled = max(0, min(self._scrolled, len(content) - height))
        self._shown = content[self._scrolled :][:height]
        if height and (rest := len(content) - self._scrolled - height) > 0:
            self._shown[-1] = PanelLine(row([(f"… {rest + 1} more: /tasks", "muted")], width - 2), "/tasks")
        bar = [("│ ", "faint")]
        return indent([*(shown.line for shown in self._shown), *[BLANK] * (height - len(self._shown))], bar, bar)

    def on_click(self, event: events.Click) -> None:
        if event.y < len(self._shown) and self._shown[event.y].opens:
            self._run(self._shown[event.y].opens)

    def on_mouse_scroll_up(self) -> None:
        self._scrolled -= 1
        self.redraw()

    def on_mouse_scroll_down(self) -> None:
        self._scrolled += 1
        self.redraw()
