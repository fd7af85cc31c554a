"""The part of a session that a plug-in may rely on. All that it shows is on disk."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeVar

from moorage.config.table import ConfigTable
from moorage.core.events import Event
from moorage.core.slices import Slice
from moorage.core.values import Settings
from moorage.runtime import session
from moorage.runtime.handlers import IdempotencyKey

S = TypeVar("S", bound=Slice)
T = TypeVar("T")


class State(Protocol):
    id: str
    cwd: str
    settings: Settings

    def slice(self, kind: type[S]) -> S: ...


class Session(Protocol):
    @property
    def state(self) -> State: ...

    async def config(self, table: ConfigTable[T]) -> T: ...

    async def environment(self) -> dict[str, str]: ...

    async def commit(self, decide: Callable[[State], list[Event]]) -> bool:
        """Stores the events that `decide` returns. Nothing else changes the state in between."""

    async def command(self, idempotency: IdempotencyKey, decide: Callable[[State], tuple[list[Event], T]]) -> T:
        """The same for an operation, whose result is stored with the events and given again if it is repeated."""


if TYPE_CHECKING:
    _IS_IMPLEMENTED: type[Session] = session.Session
