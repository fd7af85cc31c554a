"""The side panel, which draws the view's panels one below the other."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from textual import events

from moorage import protocol as p
from moorage.core.text import one_line
from moorage.frontends.tui.session import ChatSession
from moorage.frontends.tui.status import STATE_MARKS
from moorage.frontends.tui.text.lines import BLANK, Line, indent, prose, row
from moorage.frontends.tui.widgets.canvas import Canvas
from moorage.view.rows import agent_row

WIDTH = 36
MAX_INSET = 4
WRAPPED_LINES = 3


class PanelLine(NamedTuple):
    """`opens` is the command that a click on it runs."""

    line: Line
    opens: str = ""


class SidePanel(Canvas):
    DEFAULT_CSS = f"SidePanel {{ width: {WIDTH}; max-width: 50%; height: 1fr; margin-left: 2; display: none; }}"

    def __init__(self, content: Callable[[int], list[PanelLine]], run: Callable[[str], None]) -> None:
        super().__init__()
        self._content = content
        self._run = run
        self._shown: list[PanelLine] = []
        self._scrolled = 0

    def draw(self, width: int) -> list[Line]:
        nothing = prose("\nTasks, background jobs, child agents and other work show here.", width - 2, "muted")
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


def panel_lines(session: ChatSession, width: int) -> list[PanelLine]:
    lines: list[PanelLine] = []
    for panel in session.panels:
        lines += [PanelLine(BLANK), PanelLine(row([(panel.title, "bold")], width))]
        for top in panel.rows:
            for each in _with_descendants(top, session.agents.values()):
                lines += (PanelLine(line, each.opens) for line in _row_lines(each, width))
    return lines


def _with_descendants(parent: p.PanelRow, agents: Collection[p.Agent]) -> Iterator[p.PanelRow]:
    yield parent
    for agent in agents:
        if agent.parent_id == parent.id:
            yield from _with_descendants(agent_row(agent, parent.depth + 1), agents)


def _row_lines(item: p.PanelRow, width: int) -> list[Line]:
    """A row that opens something takes one line, and any other is wrapped."""
    mark, inset = STATE_MARKS[item.state], "  " * min(item.depth, MAX_INSET)
    role = "muted" if item.state in ("done", "failed", "cancelled") and not item.details else ""
    if item.opens:
        branch = (f"{inset[2:]}└ " if inset else "", "faint")
        return [row([branch, mark, (item.text, role)], width, [(item.badge, "muted")] if item.badge else [])]
    texts = [(item.text, role), *((detail, "muted") for detail in item.details)]
    room = width - 2 - len(inset)
    lines = [line for text, own in texts for line in prose(one_line(text, WRAPPED_LINES * room), room, own)]
    return indent(lines, [(inset, ""), mark])
