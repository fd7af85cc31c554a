"""An operation is declared once: the class is its input, and its base names its result.

Dispatch, both clients, the JSON Schema and the reference all follow from those classes.
"""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar, get_args

from msgspec import Meta, field

from moorage.core.ids import new_id
from moorage.core.values import Value

MAX_PAGE_ROWS = 1000

Id = Annotated[str, Meta(min_length=1, max_length=200)]
Rule = Annotated[str, Meta(max_length=4000)]
AddedPrompt = Annotated[str, Meta(max_length=200_000)]
Seq = Annotated[int, Meta(ge=0, le=2**53)]

R = TypeVar("R")


class Operation(Value, Generic[R], frozen=True):
    """`access` is what a remote caller needs for it. One that declares none is refused to them all.

    read: any mode. drive: the session's mode, and any that the input asks for. owner: full mode. local: never remote.
    """

    operation: ClassVar[str]
    access: ClassVar[Literal["read", "drive", "owner", "local"] | None] = None

    if TYPE_CHECKING:  # lets `@handles` check a handler against both of these types

        def _types(self) -> tuple[Self, R]: ...


class Command(Operation[R], frozen=True, kw_only=True):
    """Changes something. Sent again with the same `commandId` and input, it returns its first result."""

    command_id: Id = field(default_factory=new_id)


def result_type(kind: type[Operation[Any]]) -> Any:
    return get_args(kind.__orig_bases__[0])[0]  # type: ignore[attr-defined]


class Done(Value, frozen=True):
    pass
