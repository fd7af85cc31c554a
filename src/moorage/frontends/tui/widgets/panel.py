"""The side panel: the goal, jobs, child agents and tasks."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from textual import events

from moorage import protocol as p
from moorage.core.text import dollars, one_line
from moorage.frontends.tui.attached import Attached
from moorage.frontends.tui.status import job_mark, mark
from moorage.frontends.tui.text.lines import BLANK, Line, indent, prose, row
from moorage.frontends.tui.widgets.canvas import Canvas

WIDTH = 36
SHOWN_ENDED_JOBS = 3


class PanelLine(NamedTuple):
    """`opens` is the command that a click on it runs."""

    line: Line
    opens: str = ""


class Panel(Canvas):
    DEFAULT_CSS = f"Panel {{ width: {WIDTH}; max-width: 50%; height: 1fr; margin-left: 2; display: none; }}"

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


def panel_lines(session: Attached, width: int) -> list[PanelLine]:
    standing = session.standing
    sections = {
        "Goal": list(_goal(standing.goal, width)) if standing.goal else [],
        "Jobs": list(_jobs(list(standing.jobs.values()), width)),
        "Agents": [_agent(depth, agent, width) for depth, agent in session.agent_tree()],
        "Tasks": list(_tasks(standing.tasks, None, width)),
    }
    lines: list[PanelLine] = []
    for heading, section in sections.items():
        if section:
            lines += [PanelLine(BLANK), PanelLine(row([(heading, "bold")], width)), *section]
    return lines


def _goal(goal: p.Goal, width: int) -> Iterator[PanelLine]:
    state = f"{goal.status.replace('_', ' ')} · turn {goal.iterations + goal.is_active} of {goal.max_iterations}"
    check = f"$ {goal.check}" if goal.check else ""
    texts = [(goal.condition, ""), (state, "muted"), (check, "muted"), (goal.reason, "muted")]
    lines = [line for text, role in texts if text for line in prose(one_line(text, 3 * width), width - 2, role)]
    return map(PanelLine, indent(lines, [mark(goal.status)]))


def _jobs(jobs: list[p.Job], width: int) -> Iterator[PanelLine]:
    ended = [job for job in jobs if not job.is_running and job.origin != "user"][-SHOWN_ENDED_JOBS:]
    for job in [*(job for job in jobs if job.is_running), *ended]:
        command = (one_line(job.command, width), "" if job.is_running else "muted")
        kind = [("pty", "muted")] if job.is_pty else []
        yield PanelLine(row([job_mark(job), command], width, kind), f"/jobs {job.id}")


def _agent(depth: int, agent: p.Agent, width: int) -> PanelLine:
    branch = "  " * (depth - 1) + "└ " if depth else ""
    name = [(branch, "faint"), mark(agent.status), (agent.name, "")]
    return PanelLine(row(name, width, [(dollars(agent.cost), "muted")] if agent.cost else []), f"/agents {agent.id}")


def _tasks(tasks: dict[str, p.Task], parent: str | None, width: int, depth: int = 0) -> Iterator[PanelLine]:
    for task in tasks.values():
        if task.parent == parent:
            inset = "  " * min(depth, 4)
            subject = prose(one_line(task.subject, 2 * width), width - 2 - len(inset), "" if task.is_open else "muted")
            yield from map(PanelLine, indent(subject, [(inset, ""), mark(task.status)]))
            yield from _tasks(tasks, task.id, width, depth + 1)
