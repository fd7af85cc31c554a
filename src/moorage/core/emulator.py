"""A terminal emulator with scrollback, and with the alternate screen that full-screen programs use."""

from collections import deque
from typing import Any

import pyte

_ALTERNATE_SCREEN = {47, 1047, 1049}


class Emulator(pyte.Screen):
    def __init__(self, columns: int, rows: int, kept: int) -> None:
        self.scrolled: deque[str] = deque(maxlen=kept)
        self.scrolled_count = 0
        self._main_screen: tuple[dict[int, Any], int, int] | None = None  # saved while the alternate screen shows
        super().__init__(columns, rows)

    def row(self, y: int) -> str:
        cells = self.buffer[y]
        return "".join(cells[x].data for x in range(min(self.columns, max(cells, default=-1) + 1))).rstrip()

    def index(self) -> None:
        top, bottom = self.margins or (0, self.lines - 1)
        if self.cursor.y == bottom and self._main_screen is None:
            self.scrolled.append(self.row(top))
            self.scrolled_count += 1
        super().index()

    def set_mode(self, *modes: int, **options: Any) -> None:
        if options.get("private") and _ALTERNATE_SCREEN & set(modes) and self._main_screen is None:
            self._main_screen = (dict(self.buffer), self.cursor.x, self.cursor.y)
            self.buffer.clear()
        super().set_mode(*modes, **options)

    def reset_mode(self, *modes: int, **options: Any) -> None:
        if options.get("private") and _ALTERNATE_SCREEN & set(modes) and self._main_screen:
            (rows, self.cursor.x, self.cursor.y), self._main_screen = self._main_screen, None
            self.buffer.clear()
            self.buffer.update(rows)
        super().reset_mode(*modes, **options)

    def select_graphic_rendition(self, *attrs: int, **_: Any) -> None:
        pass  # colours are not shown
