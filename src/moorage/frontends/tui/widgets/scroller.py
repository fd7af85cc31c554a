"""A scrolling window on a list of blocks, with selection by mouse.

It draws only the blocks that it shows, so their number costs nothing. Its place is a line of a block, never a
distance from the top, so nothing that grows or is loaded elsewhere can move it. With no place, it follows the end.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from textual import events
from textual.message import Message

from moorage.frontends.tui.blocks import Block
from moorage.frontends.tui.text.lines import BLANK, Line, cut, fitting, restyled, row
from moorage.frontends.tui.widgets.canvas import Canvas

WHEEL_LINES = 3
NEAR_START_BLOCKS = 2


class _Row(NamedTuple):
    block: int
    number: int


class _Point(NamedTuple):
    row: _Row
    character: int


class Scroller(Canvas):
    DEFAULT_CSS = "Scroller { height: 1fr; }"

    class NearStart(Message):
        """Asks for earlier blocks to be loaded, if there are any. It holds only while there are this many `blocks`."""

        def __init__(self, blocks: int) -> None:
            super().__init__()
            self.blocks = blocks

    def __init__(self, blocks: Sequence[Block] = (), *, from_start: bool = False) -> None:
        super().__init__()
        self.unfolds = False
        self._from_start = from_start
        self._rows: list[_Row] = []
        self.show(blocks)

    def show(self, blocks: Sequence[Block]) -> None:
        """The list may grow at its end. After adding to its start, call `prepended`."""
        self._blocks = blocks
        self._top = _Row(0, 0) if self._from_start else None
        self._selection: tuple[_Point, _Point] | None = None
        self._pressed: _Point | None = None

    def prepended(self, added: int) -> None:
        self._top = self._top and _Row(self._top.block + added, self._top.number)
        self._selection = self._pressed = None
        self.redraw()

    def move(self, lines: int) -> None:
        if self._rows and (lines < 0 or self._top):
            passed = list(islice(self._walk(self._rows[0], forward=lines > 0), abs(lines)))
            self._top = passed[-1] if passed else self._rows[0]
            self.redraw()

    def page(self, direction: int) -> None:
        self.move(direction * max(1, self.size.height - 2))

    def to_start(self) -> None:
        self._top = _Row(0, 0)
        self.redraw()

    def to_block(self, block: Block) -> None:
        block.is_unfolded = True
        self._top = _Row(self._blocks.index(block), 0)
        self.redraw()

    def to_end(self) -> None:
        self._top = None
        self.redraw()

    def toggle_folds(self) -> None:
        self.unfolds, self._selection = not self.unfolds, None
        for block in self._blocks:
            block.is_unfolded = None
        self.redraw()

    def draw(self, width: int) -> list[Line]:
        if not (height := self.size.height):
            return []
        if self._top:
            block, number = self._top
            last = len(self._lines_of(block)) - 1 if block < len(self._blocks) else 0
            self._rows = list(islice(self._walk(_Row(block, min(number, last) - 1), forward=True), height + 1))
        if self._top is None or len(self._rows) <= height:
            self._rows = list(islice(self._walk(_Row(len(self._blocks), 0), forward=False), height))[::-1]
            self._top = self._top if self._from_start else None
        has_more, self._rows = len(self._rows) > height, self._rows[:height]
        if (
            not self._rows
            or self._rows[0].block < NEAR_START_BLOCKS
            or not any(self._walk(self._rows[0], forward=False))
        ):
            self.post_message(self.NearStart(len(self._blocks)))
        lines = [self._with_selection(at) for at in self._rows]
        if has_more:
            lines[-1] = row([], width, [(" ↓ more " if self._from_start else " ↓ more below · ctrl+end ", "chosen")])
        return lines + [BLANK] * (height - len(lines))

    def selected_text(self) -> str:
        """Returns the selection without margins, line numbers or the breaks that wrapping made."""
        if self._selection is None:
            return ""
        start, end = self._selection
        pieces = []
        for at in self._walk(_Row(start.row.block, start.row.number - 1), forward=True):
            if at > end.row:
                break
            line = self._line(at)
            pieces += [line.joint, line.text[slice(*self._selected(at, line))]]
        return "".join(pieces[1:])

    def on_mouse_scroll_up(self) -> None:
        self.move(-WHEEL_LINES)

    def on_mouse_scroll_down(self) -> None:
        self.move(WHEEL_LINES)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.button == 1:
            self._pressed, self._selection = self._point(event), None
            self.capture_mouse()
            self.redraw()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._pressed is None:
            return
        if event.y <= 0 or event.y >= self.size.height:
            self.move(-1 if event.y <= 0 else 1)
        if (point := self._point(event)) and (point != self._pressed or self._selection):
            start, end = sorted((self._pressed, point))
            self._selection = (start, _Point(end.row, end.character + 1))
            self.redraw()

    def on_mouse_up(self, event: events.MouseUp) -> None:
        self.release_mouse()
        pressed, self._pressed = self._pressed, None
        if text := self.selected_text():
            self.app.copy_to_clipboard(text)
        elif pressed and self._top and event.y == self.size.height - 1 and not self._from_start:
            self.to_end()
        elif pressed and event.y < len(self._rows):
            block = self._blocks[pressed.row.block]
            block.is_unfolded = not (self.unfolds if block.is_unfolded is None else block.is_unfolded)
            self._top = min(self._rows[0], _Row(pressed.row.block, 0)) if not block.is_unfolded else self._rows[0]
            self.redraw()

    def _lines_of(self, block: int) -> list[Line]:
        return self._blocks[block].lines(self.size.width, unfold=self.unfolds)

    def _line(self, at: _Row) -> Line:
        return next(iter(self._lines_of(at.block)[at.number : at.number + 1]), BLANK)

    def _walk(self, start: _Row, *, forward: bool) -> Iterator[_Row]:
        """The rows after `start`, or those before it."""
        for block in range(start.block, len(self._blocks)) if forward else range(start.block, -1, -1):
            numbers = range(len(self._lines_of(block)) if block < len(self._blocks) else 0)
            if block == start.block:
                numbers = numbers[max(0, start.number + 1) :] if forward else numbers[: start.number]
            yield from (_Row(block, number) for number in (numbers if forward else reversed(numbers)))

    def _point(self, event: events.MouseEvent) -> _Point | None:
        if not self._rows:
            return None
        at = self._rows[min(max(0, event.y), len(self._rows) - 1)]
        return _Point(at, fitting(self._line(at).text, event.screen_x - self.content_region.x))

    def _selected(self, at: _Row, line: Line) -> tuple[int, int]:
        assert self._selection is not None
        start, end = self._selection
        first = max(line.gutter, start.character if at == start.row else 0)
        return first, max(first, end.character if at == end.row else len(line.text))

    def _with_selection(self, at: _Row) -> Line:
        line = self._line(at)
        if self._selection is None or not self._selection[0].row <= at <= self._selection[1].row:
            return line
        first, last = self._selected(at, line)
        inside = restyled(cut(line.spans, first, last), "selected")
        return line._replace(spans=(*cut(line.spans, 0, first), *inside, *cut(line.spans, last, len(line.text))))
