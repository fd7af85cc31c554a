"""A session's present state, as a client gets it. Built-in features add their own fields."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from msgspec import defstruct
from msgspec.structs import fields

from moorage.core.agents import Agent
from moorage.core.jobs import Job
from moorage.core.values import Interaction, Message, SessionInfo, Settings, Shortfall, TurnInfo, Value
from moorage.registry import BUILT_INS


class Snapshot(Value, frozen=True, kw_only=True):
    """A session as of `session.lastSeq`. `turn` is the open turn, or else the last one.

    `shortfall` says why the work as a whole has not succeeded, even if that turn completed.
    """

    session: SessionInfo
    turn: TurnInfo | None
    queue: tuple[Message, ...]
    interactions: tuple[Interaction, ...]
    settings: Settings | None = None
    jobs: tuple[Job, ...] = ()
    agents: tuple[Agent, ...] = ()
    shortfall: Shortfall | None = None

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _with_feature_fields(base: type[Snapshot]) -> type[Any]:
    parts = [getattr(import_module(entry.api), entry.snapshot) for entry in BUILT_INS if entry.api and entry.snapshot]
    added = [(field.name, field.type, field.default) for part in parts for field in fields(part)]
    namespace = {"__doc__": base.__doc__}
    return defstruct(base.__name__, added, bases=(base,), module=__name__, namespace=namespace, kw_only=True)


if not TYPE_CHECKING:
    Snapshot = _with_feature_fields(Snapshot)
