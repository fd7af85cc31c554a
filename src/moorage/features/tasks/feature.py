"""Offers the task tools, and reminds the model of its open tasks."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from moorage.core.state import SessionState
from moorage.core.text import head_and_tail
from moorage.features.tasks.api import Task, TaskChanged, TaskPlanner
from moorage.features.tasks.state import TaskSlice, tasks_of
from moorage.features.tasks.tools import TaskCreate, TaskGet, TaskList, TaskUpdate, outline
from moorage.features.tasks.view import TaskView
from moorage.runtime.feature import Feature
from moorage.runtime.session import Session
from moorage.tools.base import AnyTool

MAX_REMINDER_CHARACTERS = 6000


class Tasks(Feature, TaskPlanner):
    events = (TaskChanged,)
    slice = TaskSlice

    def view(self) -> TaskView:
        return TaskView()

    def tools(self) -> Sequence[AnyTool]:
        return [TaskCreate(), TaskGet(), TaskList(), TaskUpdate()]

    def replace_tasks(self, state: SessionState, planned: list[Task]) -> list[TaskChanged]:
        known = tasks_of(state)
        wanted = {key: replace(task, status="cancelled") for key, task in known.items() if task.is_open}
        wanted |= {task.id: task for task in planned}
        return [TaskChanged(task=task) for key, task in wanted.items() if task != known.get(key)]

    async def notices(self, session: Session) -> Mapping[str, str]:
        state = session.state
        if not (tasks_of(state) and state.open_turn.is_fresh):
            return {}
        if listed := "\n".join(outline([task for task in tasks_of(state).values() if task.is_open])):
            return {"tasks": f"Your open tasks:\n{head_and_tail(listed, MAX_REMINDER_CHARACTERS)}"}
        return {"tasks": "No task is open." if state.last_notices.get("tasks") else ""}
