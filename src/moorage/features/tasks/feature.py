"""Offers the task tools, and reminds the model of its open tasks."""

from collections.abc import Mapping, Sequence

from moorage.core.text import head_and_tail
from moorage.features.tasks.api import TaskChanged
from moorage.features.tasks.state import TaskSlice, tasks_of
from moorage.features.tasks.tools import TaskCreate, TaskGet, TaskList, TaskUpdate, outline
from moorage.features.tasks.view import TaskView
from moorage.runtime.feature import Feature
from moorage.runtime.session import Session
from moorage.tools.base import AnyTool

MAX_REMINDER_CHARACTERS = 6000


class Tasks(Feature):
    events = (TaskChanged,)
    slice = TaskSlice

    def view(self) -> TaskView:
        return TaskView()

    def tools(self) -> Sequence[AnyTool]:
        return [TaskCreate(), TaskGet(), TaskList(), TaskUpdate()]

    async def notices(self, session: Session) -> Mapping[str, str]:
        state = session.state
        if not (tasks_of(state) and state.open_turn.is_fresh):
            return {}
        if listed := "\n".join(outline([task for task in tasks_of(state).values() if task.is_open])):
            return {"tasks": f"Your open tasks:\n{head_and_tail(listed, MAX_REMINDER_CHARACTERS)}"}
        return {"tasks": "No task is open." if state.last_notices.get("tasks") else ""}
