"""The widget that every part of a screen is drawn on."""

from collections.abc import Callable, Sequence
from functools import lru_cache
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

    def render_lines(self, crop: Region) -> list[Strip]:
        """A canvas has no border or padding, so it skips Textual's styling, which would double a frame's cost."""
        palette, width, lines = cast(_HasPalette, self.app).palette, self.size.width, self._lines
        strips = (_strip(lines[y] if y < len(lines) else BLANK, width, palette) for y in crop.line_range)
        return [strip.crop(*crop.column_span) for strip in strips]


class LineBox(Canvas):
    def __init__(self, draw: Callable[[int], Sequence[Line]], *, id: str | None = None) -> None:
        super().__init__(id=id)
        self._draw = draw

    def draw(self, width: int) -> Sequence[Line]:
        return self._draw(width)


@lru_cache(maxsize=1024)
def _strip(line: Line, width: int, palette: Palette) -> Strip:
    strip = Strip(Segment(text.replace("\t", TAB), palette.style(roles)) for text, roles in line.spans if text)
    return strip.adjust_cell_length(width, palette.style(line.fill)).simplify()


def hints(*keys: str) -> list[Span]:
    return [(" · ".join(keys), "muted")]
