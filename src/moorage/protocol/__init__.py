"""The types that a client sends and receives: operations, their results, events and errors.

They are the values that the modules below define. Each module is imported on first use, to keep start-up short.
"""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from moorage.core.errors import MoorageError as MoorageError
from moorage.core.events import Event as Event
from moorage.core.events import UnknownEvent as UnknownEvent
from moorage.core.values import Effort as Effort
from moorage.core.values import Mode as Mode
from moorage.core.values import Value
from moorage.protocol.base import Command as Command
from moorage.protocol.base import Done as Done
from moorage.protocol.base import Operation as Operation
from moorage.protocol.frames import Delta as Delta
from moorage.protocol.frames import GraphFrame as GraphFrame
from moorage.protocol.frames import PtyData as PtyData
from moorage.registry import BUILT_INS

if TYPE_CHECKING:
    from moorage.core.agents import *
    from moorage.core.events import *
    from moorage.core.host_commands import *
    from moorage.core.jobs import *
    from moorage.core.values import *
    from moorage.features.automations.api import *
    from moorage.features.client_tools.api import *
    from moorage.features.engines.api import *
    from moorage.features.goals.api import *
    from moorage.features.hooks.api import *
    from moorage.features.imports.api import *
    from moorage.features.landing.api import *
    from moorage.features.leases.api import *
    from moorage.features.links.api import *
    from moorage.features.mcp.api import *
    from moorage.features.memory.api import *
    from moorage.features.notify.api import *
    from moorage.features.other_agents.api import *
    from moorage.features.review.api import *
    from moorage.features.secrets.api import *
    from moorage.features.side_questions.api import *
    from moorage.features.skills.api import *
    from moorage.features.tasks.api import *
    from moorage.features.titles.api import *
    from moorage.features.undo.api import *
    from moorage.features.worktrees.api import *
    from moorage.protocol.accounts import *
    from moorage.protocol.host import *
    from moorage.protocol.items import *
    from moorage.protocol.jobs import *
    from moorage.protocol.pairing import *
    from moorage.protocol.projects import *
    from moorage.protocol.records import *
    from moorage.protocol.sessions import *
    from moorage.protocol.snapshot import *
    from moorage.protocol.turns import *
    from moorage.protocol.view import *

_CORE = ("values", "events", "jobs", "agents", "host_commands")
# A name is looked for in this order, so the modules that `moorage run` needs come first.
_OWN = ("sessions", "snapshot", "turns", "items", "view", "host", "accounts", "records", "jobs", "pairing", "projects")
_MODULES = (
    *(f"moorage.core.{name}" for name in _CORE),
    *(f"moorage.protocol.{name}" for name in _OWN),
    *(entry.api for entry in BUILT_INS if entry.api),
)
_OTHERS = ("Command", "Delta", "Done", "Effort", "Event", "GraphFrame", "Mode", "MoorageError", "Operation", "PtyData")


@cache
def _defined(module: str) -> dict[str, type]:
    found = vars(import_module(module)).items()
    values = {name: kind for name, kind in found if isinstance(kind, type) and issubclass(kind, Value)}
    return {name: kind for name, kind in values.items() if kind.__module__ == module and kind is not Value}


def _find(name: str) -> object:
    if name == "__all__":
        return sorted([*_OTHERS, "UnknownEvent", *(name for module in _MODULES for name in _defined(module))])
    for module in _MODULES if name[:1].isupper() else ():
        globals().update(_defined(module))
        if name in globals():
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:  # so that a wrong name is still a type error
    __getattr__ = _find
