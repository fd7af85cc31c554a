"""The task ledger."""

from moorage.core.values import BaseEvent, Value


class Task(Value, frozen=True, kw_only=True):
    """`status` is pending, in_progress, blocked, completed, failed or cancelled. `parent` makes it a subtask."""

    id: str
    subject: str
    status: str = "pending"
    description: str = ""
    parent: str | None = None
    reason: str = ""

    @property
    def is_open(self) -> bool:
        return self.status in ("pending", "in_progress", "blocked")


class TaskChanged(BaseEvent, frozen=True, kw_only=True, tag="task.changed"):
    """A task was made or changed."""

    task: Task
