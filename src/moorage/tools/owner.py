from collections.abc import Callable, Mapping
from typing import Any, Protocol

from moorage.core.events import Event
from moorage.core.state import State
from moorage.store.database import Work
from moorage.tools.base import AnyTool, Call, Plan, Result
from moorage.tools.guard import Guard


class Owner(Protocol):
    """The session that a call belongs to."""

    @property
    def state(self) -> State: ...

    async def tool(self, name: str) -> AnyTool | None: ...

    async def guard(self) -> Guard: ...

    async def changed(self) -> None: ...

    async def environment(self) -> dict[str, str]: ...

    async def variables(self) -> Mapping[str, str]: ...

    async def secrets(self) -> list[str]: ...

    async def load_blob(self, name: str) -> bytes: ...

    def show(self, stream_id: str, channel: str, text: str) -> None: ...

    async def before_call(self, call: Call, plan: Plan[Any]) -> str | None: ...

    async def after_call(self, call: Call, result: Result) -> str: ...

    async def commit(
        self,
        decide: Callable[[State], list[Event]],
        *,
        blobs: tuple[bytes, ...] = (),
        write: Work[object] | None = None,
        then: Callable[[], None] | None = None,
        may_hold: bool = False,
    ) -> bool: ...
