"""The model's tools for its task list."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from moorage.core.state import SessionState
from moorage.core.text import one_line
from moorage.features.tasks.api import Task, TaskChanged
from moorage.features.tasks.state import tasks_of
from moorage.plugin import CallStyle, ToolError
from moorage.tools.base import NoArguments, Result, Transactional

MAX_TASKS = 2000
MAX_DEPTH = 8
STATUSES = ("pending", "in_progress", "blocked", "completed", "failed", "cancelled")

_SPELLINGS = {"todo": "pending", "done": "completed", "complete": "completed", "canceled": "cancelled"}

Subject = Annotated[str, Meta(min_length=1, max_length=1000)]
Detail = Annotated[str, Meta(max_length=20_000)]


class CreateArguments(Struct, frozen=True):
    subject: Subject
    description: Detail = ""
    parent: str | int | None = None


class TaskCreate(Transactional[CreateArguments]):
    name = "task_create"
    style = CallStyle("New task", kind="think", is_quiet=True)
    description = "Add a task to the ledger, which the user sees. Use it for work of several steps."

    def title(self, arguments: CreateArguments) -> str:
        return arguments.subject

    def decide(self, arguments: CreateArguments, state: SessionState) -> Result:
        if len(tasks_of(state)) >= MAX_TASKS:
            raise ToolError(f"a session may have {MAX_TASKS:,} tasks")
        parent = _find(state, arguments.parent) if arguments.parent else None
        if parent and len(list(_ancestry(state, parent))) >= MAX_DEPTH:
            raise ToolError(f"subtasks may be {MAX_DEPTH} levels deep")
        task = Task(
            id=str(len(tasks_of(state)) + 1),
            subject=" ".join(arguments.subject.split()),
            description=arguments.description,
            parent=parent.id if parent else None,
        )
        return Result(f"Created task {task.id}: {task.subject}", events=[TaskChanged(task=task)])


class GetArguments(Struct, frozen=True):
    id: str | int


class TaskGet(Transactional[GetArguments]):
    name = "task_get"
    style = CallStyle("Task", kind="think", is_quiet=True)
    description = "Show a task and its subtasks."

    def decide(self, arguments: GetArguments, state: SessionState) -> Result:
        task = _find(state, arguments.id)
        first, *below = outline([other for other in tasks_of(state).values() if task in _ancestry(state, other)])
        return Result("\n".join(filter(None, [first, task.description, *below])))


class TaskList(Transactional[NoArguments]):
    name = "task_list"
    style = CallStyle("Tasks", kind="think", is_quiet=True)
    description = "List the tasks."

    def decide(self, arguments: NoArguments, state: SessionState) -> Result:
        return Result("\n".join(outline(list(tasks_of(state).values()))) or "There are no tasks.")


class UpdateArguments(Struct, frozen=True):
    id: str | int
    status: Annotated[str, Meta(description="|".join(STATUSES))] = ""
    reason: Annotated[Detail, Meta(description="Needed for blocked and failed")] = ""
    subject: Subject | None = None


class TaskUpdate(Transactional[UpdateArguments]):
    name = "task_update"
    style = CallStyle("Task", kind="think", is_quiet=True)
    description = "Update a task as you begin and finish it."

    def title(self, arguments: UpdateArguments) -> str:
        return f"{arguments.id}: {arguments.status.replace('_', ' ') or 'edited'}"

    def decide(self, arguments: UpdateArguments, state: SessionState) -> Result:
        old, written = _find(state, arguments.id), "_".join(arguments.status.lower().replace("-", " ").split())
        status = _SPELLINGS.get(written, written) or old.status
        if status not in STATUSES:
            raise ToolError(f"there is no status {arguments.status[:50]!r}. Use one of {', '.join(STATUSES)}")
        reason = arguments.reason.strip() or (old.reason if status == old.status else "")
        if status in ("blocked", "failed") and not reason:
            raise ToolError(f"a task that is {status} needs a `reason`")
        unfinished = [task.id for task in tasks_of(state).values() if task.parent == old.id and task.is_open]
        if status == "completed" and unfinished:
            raise ToolError(f"these subtasks are still open: {', '.join(unfinished)}. Complete or cancel them first")
        task = replace(old, status=status, reason=reason, subject=" ".join((arguments.subject or old.subject).split()))
        return Result(_line(task), events=[TaskChanged(task=task)])


def _find(state: SessionState, written: str | int) -> Task:
    if (task := tasks_of(state).get(str(written).strip(" #"))) is None:
        raise ToolError(f"there is no task {str(written)[:50]}. task_list shows them")
    return task


def _ancestry(state: SessionState, task: Task) -> Iterator[Task]:
    yield task
    if task.parent:
        yield from _ancestry(state, tasks_of(state)[task.parent])


def _line(task: Task) -> str:
    return f"{task.id}. [{task.status}] {task.subject}" + (f" ({one_line(task.reason, 300)})" if task.reason else "")


def outline(tasks: Sequence[Task]) -> Iterator[str]:
    """Each subtask is indented below its parent, if that is among them."""
    below: dict[str | None, list[Task]] = {task.id: [] for task in tasks} | {None: []}
    for task in tasks:
        below[task.parent if task.parent in below else None].append(task)

    def walk(parent: str | None, indent: str) -> Iterator[str]:
        for task in below[parent]:
            yield indent + _line(task)
            yield from walk(task.id, f"{indent}  ")

    return walk(None, "")
