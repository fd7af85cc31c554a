"""The part of a session that a plug-in may rely on. All that it shows is on disk."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

from moorage.config.table import ConfigTable
from moorage.core.events import Event
from moorage.core.state import Slice
from moorage.core.values import Settings
from moorage.runtime import session
from moorage.runtime.handlers import IdempotencyKey
from moorage.tools.programs import Program

S = TypeVar("S", bound=Slice)
T = TypeVar("T")


class State(Protocol):
    id: str
    cwd: str
    settings: Settings
    parent_id: str | None
    warned: set[str]  # the topics

    def slice(self, kind: type[S]) -> S: ...


class Session(Protocol):
    @property
    def state(self) -> State: ...

    async def config(self, table: ConfigTable[T]) -> T: ...

    async def environment(self) -> dict[str, str]: ...

    async def mask(self, text: str) -> str:
        """Replaces the secrets that the session knows of. Text from outside needs this before it goes anywhere."""

    async def secrets(self) -> list[str]:
        """What `mask` replaces."""

    async def events_after(self, seq: int) -> list[Event]:
        """Returns the next page of the log, which is empty at its end."""

    async def warn(self, topic: str, text: str) -> None:
        """Tells the user something, once for each topic."""

    async def denies(self, family: str) -> bool:
        """Whether a rule denies every call of this kind, as a bare `WebFetch` does."""

    async def find_programs(self, names: Sequence[str]) -> dict[str, str]:
        """Returns the paths of those that are on the user's PATH, outside the folders that the agent can change."""

    async def start_program(self, command: Sequence[str], variables: Mapping[str, str]) -> Program:
        """Starts a program in a sandbox with no network, where the workspace is read-only. Full mode has none."""

    async def commit(self, decide: Callable[[State], list[Event]]) -> bool:
        """Stores the events that `decide` returns. Nothing else changes the state in between."""

    async def command(self, idempotency: IdempotencyKey, decide: Callable[[State], tuple[list[Event], T]]) -> T:
        """The same for an operation, whose result is stored with the events and given again if it is repeated."""


if TYPE_CHECKING:
    _IS_IMPLEMENTED: type[Session] = session.Session
