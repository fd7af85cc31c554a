"""The base class of tools, and the values that a call passes around.

A call has two halves. `prepare` changes nothing: it returns the access that the call needs, and its intent. The intent
is committed, and `run` then carries it out. After a crash `run` gets the same intent again, so it must cope with
whatever the first run left: it repeats a read, reconciles a file, or reattaches to a command.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar, get_args

from msgspec import Struct
from msgspec.structs import replace

from moorage.checkpoints.written import WrittenFile
from moorage.config.table import ConfigTable
from moorage.core.aliases import ToolAliases
from moorage.core.events import Event
from moorage.core.permissions import Access
from moorage.core.rules import Subject
from moorage.core.state import SessionState
from moorage.core.text import one_line
from moorage.core.values import Answer, CallStatus, InteractionKind, Question, Seen, ToolSpec, Value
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
    """What a tool may know about its call. Contexts entered on `held` stay open until the call ends or must wait.

    A tool with "edit" access passes its write to `write_files`, which runs it in a thread and records it for undo.
    """

    id: str
    tool: "AnyTool"
    state: SessionState
    guard: Guard
    environment: Mapping[str, str]
    variables: Mapping[str, str]  # secret values that a command may be given, by name
    secrets: Sequence[str]  # every value to mask: the `variables` and the model keys
    answer: Answer | None
    is_resumed: bool
    held: AsyncExitStack
    config: ConfigReader
    load_blob: Callable[[str], Awaitable[bytes]]
    show_output: Callable[[str], None]
    ask_midway: Callable[[Subject, str], Awaitable[bool]]
    write_files: Callable[[Sequence[WrittenFile], Callable[[], "Result"]], Awaitable["Result"]]

    @property
    def session_id(self) -> str:
        return self.state.id

    @property
    def scope(self) -> Scope:
        return self.guard.scope

    def may_read(self, path: Path) -> bool:
        """Whether the model could read the file at this real path without an approval."""
        return self.guard.judge(self.guard.path_access(str(path), path, writing=False)).action == "allow"


class Plan(Struct, Generic[I], frozen=True, kw_only=True):
    """A prepared call. An approval shows `detail`, and is void if `fingerprint` changes. `blobs` are stored first."""

    title: str
    intent: I
    access: Access | None = None
    asks: InteractionKind | None = None  # the kind of interaction that must come first, in any mode
    questions: tuple[Question, ...] = ()
    detail: str = ""
    fingerprint: str = ""
    blobs: tuple[bytes, ...] = ()
    effects: Effects | None = None  # what a command's text shows that it does to files
    starts_job: bool = False


class Result(Struct, frozen=True):
    """A call's result. Its `events`, and whatever `write` does to a feature's tables, are committed with it."""

    text: str
    status: CallStatus = "ok"
    pictures: tuple[Picture, ...] = ()
    diff: str = ""
    loaded: str | None = None
    events: Sequence[Event] = ()
    write: Work[object] | None = None
    seen: Seen | None = None
    also_seen: tuple[Seen, ...] = ()
    written: Sequence[WrittenFile] = ()  # the files that a file tool changed
    ended_at: float | None = None  # when its command ended, which may be before this host started

    def with_note(self, note: str, *events: Event) -> "Result":
        """Add a last line for the model, and the events that go with it. An empty note adds nothing."""
        return replace(self, text=f"{self.text.rstrip()}\n{note}", events=[*self.events, *events]) if note else self


# A result that is computed while the session is locked, so that its checks still hold at the commit.
Transaction = Callable[[SessionState], Result]


class NoArguments(Struct, frozen=True):
    pass


class NoIntent(Value, frozen=True):
    pass


class Tool(Generic[A, I]):
    """A tool that the model can call. A subclass gives its argument and intent types as the type parameters."""

    name: str
    description: str
    style = CallStyle()  # how interfaces show its calls
    group: ClassVar[str | None] = None  # it is offered once `load_tools` has loaded this group
    needs_loading: ClassVar[bool] = True  # if False, it is offered from the start despite its group
    only_in_mode: ClassVar[str | None] = None
    for_children: ClassVar[Literal["always", "on_request", "never"]] = "always"  # whether a child agent gets it
    for_links: ClassVar[bool] = True  # whether a session that another machine started gets it
    under_lease: ClassVar[bool] = True  # whether a session with a lease gets it
    aliases: ClassVar[ToolAliases | None] = None
    command_argument: ClassVar[str | None] = None  # the argument that holds a shell command, if any
    runs_in_parallel: ClassVar[bool] = False
    recovers_exactly: ClassVar[bool] = False  # `run` can reproduce a lost result, so the result's write may wait
    only_waits: ClassVar[bool] = False  # it only waits, so it is not suspected if the host crashes
    is_lost_with_host: bool = False  # its result would die with the host, so a planned restart waits for it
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
        return ToolSpec(name=self.name, description=self.description, parameters=schema_of(self.arguments))

    def parse(self, text: str) -> tuple[A, list[str]]:
        """Return the arguments, and the names of any that the tool does not have."""
        return parse_arguments(text, self.arguments)

    def refuse_unknown(self, names: Sequence[str]) -> None:
        """Refuse a call with unknown arguments, because ignoring them could change what it means."""
        if names:
            taken = ", ".join(self.spec().parameters["properties"]) or "none"
            raise ToolError(f"it has no argument {', '.join(names)[:200]}, so it was not run. Its arguments: {taken}")

    async def prepare(self, arguments: A, call: CallContext) -> Plan[I]:
        raise NotImplementedError

    async def run(self, arguments: A, intent: I, call: CallContext) -> Result | Transaction:
        raise NotImplementedError

    async def stop(self, intent: I, call: CallContext) -> Result:
        """Halt a dispatched call, and report how far it got."""
        return Result("Stopped before it finished.", "cancelled")

    def release(self, call: CallContext) -> None:
        """Free whatever was kept for a second `run`. This is called once the result is committed."""


class Transactional(Tool[A, NoIntent]):
    """A tool that touches only the session's state. Its effect and its result are committed together."""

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
    """Tools that are offered once `load_tools` has loaded them. `load` raises `ToolError` if it fails."""

    name: str
    summary: str
    load: Callable[[], Awaitable[Sequence[AnyTool]]]
