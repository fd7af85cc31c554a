"""A session's tasks, as they follow from its log."""

from collections.abc import Mapping
from typing import Self

from msgspec import field

from moorage.core.events import Event
from moorage.core.state import SessionState, Slice
from moorage.features.tasks.api import Task, TaskChanged


class TaskSlice(Slice, frozen=True):
    reads = (TaskChanged,)
    tasks: dict[str, Task] = field(default_factory=dict)

    def apply(self, event: Event, state: SessionState) -> Self:
        assert isinstance(event, TaskChanged)
        return type(self)(self.tasks | {event.task.id: event.task})

    def snapshot_fields(self) -> Mapping[str, object]:
        return {"tasks": tuple(self.tasks.values())}


def tasks_of(state: SessionState) -> dict[str, Task]:
    return state.slice(TaskSlice).tasks
