"""One file's diff with its comments, and a cursor. It draws only the rows that it shows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from textual import events

from moorage import protocol as p
from moorage.core.text import count
from moorage.frontends.tui.text.code import diff_line
from moorage.frontends.tui.text.lines import POINTER, Line, filled, indent, prose, row
from moorage.frontends.tui.widgets.canvas import Canvas

WHEEL_ROWS = 3
ROWS_BELOW = 2  # of context, kept in sight under the cursor


class DiffRow(NamedTuple):
    """A line, a comment or a note. With none of them, it is the header of its `hunk`."""

    hunk: p.Hunk | None = None
    line: p.DiffLine | None = None
    comment: p.ReviewComment | None = None
    note: str = ""


class DiffPane(Canvas):
    DEFAULT_CSS = "DiffPane { height: 1fr; }"

    def __init__(self) -> None:
        super().__init__()
        self._rows: list[DiffRow] = []
        self._path = ""
        self._digits = 1
        self._at = self._top = 0
        self._anchor: int | None = None
        self._drawn: list[int] = []  # the row on each line of the screen

    @property
    def current(self) -> DiffRow:
        return self._rows[self._at] if self._rows else DiffRow()

    @property
    def is_selecting(self) -> bool:
        return self._anchor is not None

    @property
    def selected_lines(self) -> list[p.DiffLine]:
        return [line for at in self._selected if (line := self._rows[at].line)]

    @property
    def _selected(self) -> range:
        ends = (self._at, self._at if self._anchor is None else self._anchor)
        return range(min(ends), min(max(ends) + 1, len(self._rows)))

    def say(self, text: str) -> None:
        self._show("", [DiffRow(note=text)])

    def show(self, diff: p.FileDiff, comments: Sequence[p.ReviewComment]) -> None:
        """The cursor keeps its place if this is the same file, and otherwise starts on the first change."""
        numbers = (max(line.old or 0, line.new or 0) for hunk in diff.hunks for line in hunk.lines[-1:])
        self._digits = len(str(max(numbers, default=0)))
        self._show(diff.file.path, list(_rows_of(diff, [each for each in comments if each.path == diff.file.path])))

    def move(self, by: int) -> None:
        self._at = max(0, min(self._at + by, len(self._rows) - 1))
        self.redraw()

    def page(self, direction: int) -> None:
        self.move(direction * max(1, len(set(self._drawn)) - ROWS_BELOW))

    def move_to_hunk(self, direction: int) -> bool:
        """Goes to the first change of the next or the previous hunk. Returns whether there is one."""
        for at in self._first_changes()[::direction]:
            if (at - self._at) * direction > 0 and self._rows[at].hunk is not self.current.hunk:
                self.move(at - self._at)
                return True
        return False

    def select(self, *, is_on: bool) -> None:
        self._anchor = self._at if is_on else None
        self.redraw()

    def draw(self, width: int) -> list[Line]:
        if not (height := self.size.height) or not self._rows:
            return []
        last = min(self._at + ROWS_BELOW, len(self._rows) - 1)
        self._top = min(max(self._top, last - height + 1), max(0, self._at - ROWS_BELOW))
        drawn = {at: self._draw_row(at, width) for at in range(self._top, min(self._top + height, len(self._rows)))}
        while self._top < self._at and sum(len(drawn.get(at, "_")) for at in range(self._top, last + 1)) > height:
            self._top += 1
        shown = range(self._top, min(self._top + height, len(self._rows)))
        lines = [(at, line) for at in shown for line in drawn.get(at) or self._draw_row(at, width)][:height]
        self._drawn = [at for at, _ in lines]
        return [line for _, line in lines]

    def on_click(self, event: events.Click) -> None:
        if event.y < len(self._drawn):
            self.move(self._drawn[event.y] - self._at)

    def on_mouse_scroll_up(self) -> None:
        self.move(-WHEEL_ROWS)

    def on_mouse_scroll_down(self) -> None:
        self.move(WHEEL_ROWS)

    def _show(self, path: str, rows: list[DiffRow]) -> None:
        self._rows, self._anchor = rows, None
        if path != self._path:
            self._path = path
            self._top = 0
            self._at = next(iter(self._first_changes()), 0)
        self.move(0)

    def _first_changes(self) -> list[int]:
        firsts: dict[str, int] = {}
        for at, each in enumerate(self._rows):
            if each.hunk and each.line and each.line.sign != " ":
                firsts.setdefault(each.hunk.id, at)
        return list(firsts.values())

    def _draw_row(self, at: int, width: int) -> list[Line]:
        hunk, line, comment, note = self._rows[at]
        width -= len(POINTER)
        if line:
            text = line.text + " ∅" * line.lacks_newline
            lines = diff_line(line.sign, f"{line.new or line.old:>{self._digits}}", text, self._path, width)
        elif comment:
            bar = [(" " * self._digits + " ┃ ", "warning")]
            lines = filled(indent(prose(comment.text, width - self._digits - 3), bar, bar), "band")
        else:
            lines = [row([(hunk.header, "muted")], width)] if hunk else prose(note, width, "muted")
        if self.is_selecting and at in self._selected:
            lines = filled(lines, "selected")
        return indent(lines, [(POINTER if at == self._at and self._path else "  ", "accent bold")])


def _rows_of(diff: p.FileDiff, comments: Sequence[p.ReviewComment]) -> Iterator[DiffRow]:
    """A comment goes under its last line. If the diff no longer shows that line, it goes on top."""
    lines = [line for hunk in diff.hunks for line in hunk.lines]
    places = {("old", line.old) for line in lines if line.old} | {("new", line.new) for line in lines if line.new}
    under: defaultdict[tuple[str, int | None], list[p.ReviewComment]] = defaultdict(list)
    for comment in comments:
        if (place := (comment.side, comment.end_line or comment.line)) in places:
            under[place].append(comment)
        else:
            yield DiffRow(comment=comment)
    plain = "It is a binary file." if diff.file.is_binary else "" if lines else "No line has changed."
    if note := diff.file.note or plain:
        yield DiffRow(note=note)
    for hunk in diff.hunks:
        yield DiffRow(hunk)
        for line in hunk.lines:
            yield DiffRow(hunk, line)
            said = [*under.pop(("old", line.old), []), *under.pop(("new", line.new), [])]
            yield from (DiffRow(hunk, comment=comment) for comment in said)
    if diff.omitted_lines:
        yield DiffRow(note=f"{count(diff.omitted_lines, 'more line')} are too many to show.")
