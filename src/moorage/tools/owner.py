"""The interfaces that `CallRunner` needs from the runtime, which this package must not import."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from moorage.checkpoints.written import WrittenFile
from moorage.config.table import ConfigTable
from moorage.core.events import Event
from moorage.core.state import SessionState
from moorage.store.database import Work
from moorage.tools.base import AnyTool, CallContext, Plan, Result
from moorage.tools.guard import Guard

T = TypeVar("T")


class ChangeRecorder(Protocol):
    """Records a call's file changes for undo."""

    async def reason_to_ask(self, plan: Plan[Any], call: CallContext) -> str | None: ...

    async def before(self, plan: Plan[Any], call: CallContext) -> None: ...

    async def after(self, call: CallContext, result: object) -> None: ...

    async def write_files(self, call_id: str, files: Sequence[WrittenFile], write: Callable[[], T]) -> T: ...


class CallOwner(Protocol):
    """The session that a call belongs to."""

    calls_to_finish: set[str]

    @property
    def state(self) -> SessionState: ...

    async def tool(self, name: str) -> AnyTool | None: ...

    async def guard(self) -> Guard: ...

    async def changed(self) -> None: ...

    async def environment(self) -> dict[str, str]: ...

    async def variables(self) -> Mapping[str, str]: ...

    async def secrets(self, *, look_again: bool = False) -> list[str]: ...

    async def config(self, table: ConfigTable[T]) -> T: ...

    async def load_blob(self, name: str) -> bytes: ...

    def show(self, stream_id: str, channel: str, text: str) -> None: ...

    async def before_call(self, call: CallContext, plan: Plan[Any]) -> str | None: ...

    async def after_call(self, call: CallContext, result: Result) -> str: ...

    async def commit(
        self,
        decide: Callable[[SessionState], list[Event]],
        *,
        blobs: tuple[bytes, ...] = (),
        write: Work[object] | None = None,
        then: Callable[[], None] | None = None,
        may_hold: bool = False,
    ) -> bool: ...
