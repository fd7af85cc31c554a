"""What a remote caller may do."""

from typing import Any

from moorage.core.errors import MoorageError
from moorage.host.engine import Engine
from moorage.protocol.base import Operation
from moorage.protocol.frames import Caller, Hello


async def admit(engine: Engine, hello: Hello, operation: Operation[Any]) -> Operation[Any]:
    """The operation as it is to be performed for this connection."""
    if hello.caller:
        raise MoorageError("forbidden", "This host takes no remote callers.")
    return operation


async def until_revoked(engine: Engine, caller: Caller) -> None:
    """Returns once the caller's credential is no longer good."""
