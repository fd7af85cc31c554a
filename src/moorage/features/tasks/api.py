"""A task, and the event that changes one."""

from typing import TYPE_CHECKING, Literal, Protocol

from msgspec import Struct

from moorage.core.values import FeatureEvent, Open, Value

if TYPE_CHECKING:
    from moorage.core.state import SessionState

TaskStatus = Open[Literal["pending", "in_progress", "blocked", "completed", "failed", "cancelled"]]


class Task(Value, frozen=True, kw_only=True):
    """`status` is pending, in_progress, blocked, completed, failed or cancelled. `parent` makes it a subtask."""

    id: str
    subject: str
    status: TaskStatus = "pending"
    description: str = ""
    parent: str | None = None
    reason: str = ""

    @property
    def is_open(self) -> bool:
        return self.status in ("pending", "in_progress", "blocked")


class TaskChanged(FeatureEvent, frozen=True, kw_only=True, tag="task.changed"):
    """A task was made or changed."""

    task: Task


class TaskFields(Struct):
    """What a snapshot holds of this feature."""

    tasks: tuple[Task, ...] = ()


class TaskPlanner(Protocol):
    """What this feature offers to others."""

    def replace_tasks(self, state: "SessionState", planned: list[Task]) -> list[TaskChanged]:
        """The events that make these the session's tasks. An open task that is not among them is cancelled."""
