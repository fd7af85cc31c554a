"""Lets one feature give a session hooks, which another feature runs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from moorage.runtime.session import Session


class HookTables(NamedTuple):
    """Hooks in Claude Code's format, by event. `variables` are added to their environment."""

    source: str
    events: Mapping[str, Any]
    variables: Mapping[str, str]


class HookProvider(Protocol):
    """Has hooks that hold only in some sessions."""

    async def session_hooks(self, session: Session) -> Sequence[HookTables]:
        """The hooks that hold in this session now. The user has written or trusted them."""
