"""An operation is declared once: the class is its input, and its base names its result.

Dispatch, both clients, the JSON Schema and the reference all follow from those classes.
"""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar, get_args

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from moorage.core.ids import new_id
from moorage.core.values import Answer, Effort, Limits, Mode, Value

MAX_PAGE_ROWS = 1000

Id = Annotated[str, Meta(min_length=1, max_length=200)]
Rule = Annotated[str, Meta(max_length=4000)]
AddedPrompt = Annotated[str, Meta(max_length=200_000)]
Seq = Annotated[int, Meta(ge=0, le=2**53)]

R = TypeVar("R")


class Needs(Struct, frozen=True, kw_only=True):
    """What a "drive" operation needs from a remote caller that has less than full access.

    Its target is a session, an interaction or a folder, or something that its feature checks. With no target, it needs
    full access. The host writes the checked `session_id`, `cwd` and `mode` back into the fields of the same names.
    """

    session_id: str | None = None
    interaction_id: str | None = None
    cwd: str | None = None
    checked_by_feature: bool = False  # by the feature's `check_access`
    mode: Mode | None = None  # the mode that it asks for
    answer: Answer | None = None  # what it answers the interaction with
    job_id: str | None = None  # the session's job that it types into
    gives_work: bool = True  # False if it only stops, hides or removes something
    runs_command: bool = False  # one that the caller wrote, and that nobody approves
    creates_sessions: bool = False  # in `cwd`. If it asks for no mode, the host chooses one within the caller's access
    full_access_for: tuple[str, ...] = ()  # each completes "… needs full access"


class Operation(Value, Generic[R], frozen=True):
    """`access` says which remote callers may send it. An operation that declares none is refused to them all.

    "read" is open to every caller, "drive" to one whose access covers what it `needs`, "owner" to one with full access,
    and "local" to none. A field named `environment` never holds what a remote caller sent.
    """

    operation: ClassVar[str]
    access: ClassVar[Literal["read", "drive", "owner", "local"] | None] = None
    is_subscribable: ClassVar[bool] = False  # a cheap query of the database, which `query.subscribe` may repeat

    def needs(self) -> Needs:
        return Needs()

    def with_environment(self, environment: dict[str, str] | None) -> Self:
        return replace(self, environment=environment) if "environment" in self.__struct_fields__ else self

    if TYPE_CHECKING:  # lets `@handles` check a handler against both of these types

        def _types(self) -> tuple[Self, R]: ...


class Command(Operation[R], frozen=True, kw_only=True):
    """Changes something. Sent again with the same `commandId` and input, it returns its first result."""

    command_id: Id = field(default_factory=new_id)

    if TYPE_CHECKING:  # lets `@handles` tell a command from another operation that has a `command_id`

        def _is_command(self) -> None: ...


class SessionCommand(Command[R], frozen=True, kw_only=True):
    """A command whose target is one session."""

    session_id: Id

    def needs(self) -> Needs:
        return Needs(session_id=self.session_id)


class EndingCommand(SessionCommand[R], frozen=True, kw_only=True):
    """A command that stops, hides or removes something of one session, and gives its agent nothing to do."""

    def needs(self) -> Needs:
        return Needs(session_id=self.session_id, gives_work=False)


class SettingsCommand(Command[R], frozen=True, kw_only=True):
    """A command that chooses a session's settings."""

    model: str | None = None
    mode: Mode | None = None
    effort: Effort | None = None
    tools: tuple[str, ...] | None = None
    add_dirs: tuple[str, ...] = ()
    editor_dirs: tuple[str, ...] | None = None
    append_system_prompt: AddedPrompt | None = None
    allow: tuple[Rule, ...] = ()
    deny: tuple[Rule, ...] = ()
    environment: dict[str, str] | None = None

    @property
    def changes_more_than_mode(self) -> bool:
        is_replacing = (self.tools, self.append_system_prompt) != (None, None)
        is_adding = bool(self.add_dirs or self.editor_dirs or self.allow or self.deny)
        return is_replacing or is_adding or bool(self.model or self.effort)

    def widenings(self, *, is_new: bool = False) -> tuple[str, ...]:
        """Those of the choices that need full access."""
        is_chosen = {
            "Opening a further folder": bool(self.add_dirs or self.editor_dirs),
            "An allow rule": bool(self.allow),
            "Replacing a session's added instructions": self.append_system_prompt is not None and not is_new,
        }
        return tuple(choice for choice in is_chosen if is_chosen[choice])


def widenings_in(limits: Limits) -> tuple[str, ...]:
    """Those of the limits that need full access."""
    return () if limits.output_schema is None else ("The patterns of an output schema run in the host itself, so it",)


def result_type(kind: type[Operation[Any]]) -> Any:
    return get_args(kind.__orig_bases__[0])[0]  # type: ignore[attr-defined]


class Done(Value, frozen=True):
    pass
