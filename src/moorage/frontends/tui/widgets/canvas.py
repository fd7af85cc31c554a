"""The widget that every part of a screen is drawn on."""

from collections.abc import Callable, Sequence
from typing import Protocol, cast

from rich.segment import Segment
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from moorage.frontends.tui.text.lines import BLANK, TAB, Line, Span
from moorage.frontends.tui.text.palette import Palette


class _HasPalette(Protocol):
    palette: Palette


class Canvas(Widget):
    """Shows what `draw` returns. With `height: auto`, it is as tall as that."""

    ALLOW_SELECT = False
    DEFAULT_CSS = "Canvas { height: auto; width: 1fr; }"

    _lines: Sequence[Line] = ()

    def draw(self, width: int) -> Sequence[Line]:
        raise NotImplementedError

    def redraw(self) -> None:
        """Repaints only the rows that differ, and lays the screen out only if the height does."""
        before, self._lines = self._lines, self.draw(self.size.width or self.app.size.width)
        if len(before) != len(self._lines):
            self.refresh(layout=self.styles.is_auto_height)
        elif rows := [y for y, (old, new) in enumerate(zip(before, self._lines, strict=True)) if old != new]:
            self.refresh(Region(0, rows[0], self.size.width, rows[-1] - rows[0] + 1))

    def on_resize(self) -> None:
        self.redraw()

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        if (lines := self.draw(width)) != self._lines:
            self._lines = lines
            self.refresh()
        return len(lines)

    def render_line(self, y: int) -> Strip:
        line, palette = self._lines[y] if y < len(self._lines) else BLANK, cast(_HasPalette, self.app).palette
        strip = Strip(Segment(text.replace("\t", TAB), palette.style(roles)) for text, roles in line.spans if text)
        return strip.simplify().adjust_cell_length(self.size.width, palette.style(line.fill))


class Drawn(Canvas):
    def __init__(self, draw: Callable[[int], Sequence[Line]], *, id: str | None = None) -> None:
        super().__init__(id=id)
        self._draw = draw

    def draw(self, width: int) -> Sequence[Line]:
        return self._draw(width)


def hints(*keys: str) -> list[Span]:
    return [(" · ".join(keys), "muted")]
