"""How the task list is shown."""

from collections import defaultdict

from moorage.core.state import SessionState
from moorage.core.text import one_line
from moorage.features.tasks.api import Task
from moorage.features.tasks.state import tasks_of
from moorage.protocol.items import Panel, PanelRow, RowState
from moorage.view.feature import FeatureView

TEXT_WIDTH = 400

_STATES: dict[str, RowState] = {
    "in_progress": "active",
    "blocked": "blocked",
    "completed": "done",
    "failed": "failed",
    "cancelled": "cancelled",
}


def _row(task: Task, depth: int) -> PanelRow:
    return PanelRow(
        id=task.id,
        text=one_line(task.subject, TEXT_WIDTH),
        state=_STATES.get(task.status, "pending"),
        status=task.status,
        details=(one_line(task.reason, TEXT_WIDTH),) if task.reason else (),
        depth=depth,
    )


class TaskView(FeatureView):
    def panel(self, state: SessionState) -> Panel | None:
        if not (tasks := tasks_of(state).values()):
            return None
        subtasks: defaultdict[str | None, list[Task]] = defaultdict(list)
        for task in tasks:
            subtasks[task.parent].append(task)
        rows = []
        waiting = [(task, 0) for task in reversed(subtasks[None])]
        while waiting:
            task, depth = waiting.pop()
            rows.append(_row(task, depth))
            waiting += [(subtask, depth + 1) for subtask in reversed(subtasks[task.id])]
        summary = f"tasks {sum(not task.is_open for task in tasks)}/{len(tasks)}"
        return Panel(id="tasks", title="Tasks", summary=summary, rows=tuple(rows), is_plan=True)
