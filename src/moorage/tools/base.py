"""What a tool is.

A call has two halves. `prepare` changes nothing: it says what access the call needs and what it
intends. The intent is committed. `run` then carries out that intent, and after a crash `run` is given
the same intent again, so it must settle whatever the first run left: repeat a read, reconcile a file,
or reattach to a command.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar, get_args

from msgspec import Struct

from moorage.checkpoints.written import WrittenFile
from moorage.config.table import ConfigTable
from moorage.core.aliases import ToolAliases
from moorage.core.events import Event
from moorage.core.permissions import Access
from moorage.core.rules import Subject
from moorage.core.state import SessionState
from moorage.core.text import one_line
from moorage.core.values import Answer, Question, Seen, ToolSpec, Value
from moorage.store.database import Work
from moorage.tools.arguments import parse_arguments, schema_of
from moorage.tools.guard import Guard
from moorage.view.calls import CallStyle
from moorage.workspace.effects import Effects
from moorage.workspace.errors import ToolError
from moorage.workspace.images import Picture
from moorage.workspace.scope import Scope

TITLE_WIDTH = 160

T = TypeVar("T")
A = TypeVar("A", bound=Struct)
I = TypeVar("I", bound=Struct)  # noqa: E741


class ConfigReader(Protocol):
    async def __call__(self, table: ConfigTable[T], /) -> T: ...


class CallContext(Struct, frozen=True, kw_only=True):
    """What a tool may know of its call. What is put on `held` is kept until the call has gone as far as it can.

    A tool with "edit" access writes through `write_files`, which runs it in a thread and records the files for undo.
    """

    id: str
    tool: "AnyTool"
    state: SessionState
    guard: Guard
    environment: Mapping[str, str]
    variables: Mapping[str, str]  # secret values that a command may be given, by name
    secrets: Sequence[str]  # those, and the model keys: whatever is masked
    answer: Answer | None
    is_resumed: bool
    held: AsyncExitStack
    config: ConfigReader
    load_blob: Callable[[str], Awaitable[bytes]]
    show_output: Callable[[str], None]
    ask_midway: Callable[[Subject, str], Awaitable[bool]]
    current_guard: Callable[[], Awaitable[Guard]]
    write_files: Callable[[Sequence[WrittenFile], Callable[[], "Result"]], Awaitable["Result"]]

    @property
    def session_id(self) -> str:
        return self.state.id

    @property
    def scope(self) -> Scope:
        return self.guard.scope


class Plan(Struct, Generic[I], frozen=True, kw_only=True):
    """`detail` is what an approval shows, and `fingerprint` what it is given for. `blobs` are stored first."""

    title: str
    intent: I
    access: Access | None = None
    asks: str | None = None  # the kind of interaction that must come first, in any mode
    questions: tuple[Question, ...] = ()
    detail: str = ""
    fingerprint: str = ""
    blobs: tuple[bytes, ...] = ()
    effects: Effects | None = None  # what a command plainly does to files
    starts_job: bool = False


class Result(Struct, frozen=True):
    """`events`, and what `write` does to a feature's own tables, are one commit with the result."""

    text: str
    status: str = "ok"
    pictures: tuple[Picture, ...] = ()
    diff: str = ""
    loaded: str | None = None
    events: Sequence[Event] = ()
    write: Work[object] | None = None
    seen: Seen | None = None
    also_seen: tuple[Seen, ...] = ()
    ended_at: float | None = None  # when its command ended, which may be before this host started


# A result that is worked out while the session is locked, so that what it checks still holds when it is committed.
Transaction = Callable[[SessionState], Result]


class NoArguments(Struct, frozen=True):
    pass


class NoIntent(Value, frozen=True):
    pass


class Tool(Generic[A, I]):
    """Subclasses name their arguments and their intent as the type parameters."""

    name: str
    description: str
    style = CallStyle()  # how interfaces show its calls
    group: ClassVar[str | None] = None  # it is offered once `load_tools` has brought this in
    needs_loading: ClassVar[bool] = True  # if not, it is offered from the start though it is in a group
    only_in_mode: ClassVar[str | None] = None
    for_children: ClassVar[Literal["always", "on_request", "never"]] = "always"  # whether a child agent gets it
    for_links: ClassVar[bool] = True  # whether a session that another machine started gets it
    under_lease: ClassVar[bool] = True  # whether a session with a lease gets it
    aliases: ClassVar[ToolAliases | None] = None
    command_argument: ClassVar[str | None] = None  # the argument that holds a shell command, which hooks must see
    runs_in_parallel: ClassVar[bool] = False
    recovers_exactly: ClassVar[bool] = False  # a result that a crash loses can be had again, so its write may wait
    only_waits: ClassVar[bool] = False  # so a host that dies meanwhile was not killed by it
    unlisted: ClassVar[tuple[str, ...]] = ()  # arguments that it takes, and that its schema leaves out to stay short
    required: ClassVar[tuple[str, ...]] = ()  # by its schema, though some unlisted argument can stand in for them
    is_lost_with_host: bool = False  # the next host could not learn its result, so a planned restart waits for it
    arguments: type[A]
    intent: type[I]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        parameters = get_args(cls.__orig_bases__[0])  # type: ignore[attr-defined]
        for name, parameter in zip(("arguments", "intent"), parameters, strict=False):
            setattr(cls, name, parameter)
        if aliases := vars(cls).get("aliases"):
            aliases.register(cls.name)

    def spec(self) -> ToolSpec:
        schema = schema_of(self.arguments)
        listed = {name: field for name, field in schema["properties"].items() if name not in self.unlisted}
        required = {"required": list(self.required)} if self.required else {}
        parameters = {"type": "object"} | required | schema | {"properties": listed}
        return ToolSpec(name=self.name, description=self.description, parameters=parameters)

    def parse(self, text: str) -> tuple[A, list[str]]:
        """The arguments, and the names of any that the tool does not have."""
        return parse_arguments(text, self.arguments)

    def refuse_unknown(self, names: Sequence[str]) -> None:
        """Without such an argument the call may mean something else, so it is not run."""
        if names:
            taken = ", ".join(self.spec().parameters["properties"]) or "none"
            raise ToolError(f"it has no argument {', '.join(names)[:200]}, so it was not run. Its arguments: {taken}")

    async def prepare(self, arguments: A, call: CallContext) -> Plan[I]:
        raise NotImplementedError

    async def run(self, arguments: A, intent: I, call: CallContext) -> Result | Transaction:
        raise NotImplementedError

    async def stop(self, intent: I, call: CallContext) -> Result:
        """Halts a dispatched call, and says how far it got."""
        return Result("Stopped before it finished.", "cancelled")

    def release(self, call: CallContext) -> None:
        """The result is committed, so what was kept for a second `run` can go."""


class Transactional(Tool[A, NoIntent]):
    """A tool that reads and changes nothing but the session's state. Its effect and its result are one commit."""

    def title(self, arguments: A) -> str:
        return ""

    def decide(self, arguments: A, state: SessionState) -> Result:
        raise NotImplementedError

    async def prepare(self, arguments: A, call: CallContext) -> Plan[NoIntent]:
        return Plan(title=one_line(self.title(arguments), TITLE_WIDTH), intent=NoIntent())

    async def run(self, arguments: A, intent: NoIntent, call: CallContext) -> Transaction:
        return partial(self.decide, arguments)


AnyTool = Tool[Any, Any]


class ToolGroup(Struct, frozen=True):
    """Tools that are offered once `load_tools` has brought them in. `load` raises `ToolError` if it cannot."""

    name: str
    summary: str
    load: Callable[[], Awaitable[Sequence[AnyTool]]]
