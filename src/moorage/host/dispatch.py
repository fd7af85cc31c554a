"""Parses an operation and calls its handler. A command runs at most once for each id."""

import asyncio
import hashlib
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import msgspec

from moorage import protocol as op
from moorage.core.errors import MoorageError
from moorage.core.text import did_you_mean
from moorage.host import account_handlers, maintenance, project_handlers, record_handlers, session_handlers, transcript
from moorage.host.core import HostCore
from moorage.protocol.base import result_type
from moorage.protocol.frames import HostState
from moorage.protocol.schema import OPERATIONS
from moorage.runtime.handlers import ClientConnection, IdempotencyKey, OperationHandler, handlers_of
from moorage.store.packing import DamagedRowError

R = TypeVar("R")

Operations = Mapping[str, type[op.Operation[Any]]]

_HANDLER_MODULES = (account_handlers, maintenance, project_handlers, record_handlers, session_handlers, transcript)
_ALLOWED_WHILE_DRAINING = (op.TurnStop, op.MessageWithdraw, op.SessionDelete)  # these add no work


def parse_operation(name: str, given: object, operations: Operations = OPERATIONS) -> op.Operation[Any]:
    if (kind := operations.get(name)) is None:
        hint = did_you_mean(name, operations, "The operation `schema` lists them all.")
        raise MoorageError("unknown_operation", f"This host has no operation {name[:100]}. {hint}")
    try:
        operation: op.Operation[Any] = msgspec.convert({} if given is None else given, kind)
        return operation
    except msgspec.ValidationError as error:
        raise MoorageError("invalid_request", f"The input of {name} is wrong: {str(error)[:300]}.") from None


class Dispatcher:
    def __init__(self, core: HostCore, more: Iterable[OperationHandler] = ()) -> None:
        self._core = core
        self._running: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        own = [*handlers_of(core, *_HANDLER_MODULES), *more]
        self._handlers = core.services.handlers | {handler.operation.operation: handler for handler in own}
        self.operations: Operations = {name: each.operation for name, each in self._handlers.items()} | OPERATIONS
        self.refusal: MoorageError | None = None

    @property
    def state(self) -> HostState:
        return "draining" if self.refusal else "ready"

    async def perform(self, operation: op.Operation[R], connection: ClientConnection | None = None) -> R:
        handler = self._handlers[operation.operation]
        try:
            if isinstance(operation, op.Command):
                result: R = await asyncio.shield(self._command(handler, operation))  # it outlasts the caller
            elif handler.takes_connection:
                result = await handler.run(operation, connection)
            else:
                result = await handler.run(operation)
        except DamagedRowError as damage:
            raise MoorageError("damaged", f"The session's log is damaged: {damage}.") from None
        return result

    async def _command(self, handler: OperationHandler, command: op.Command[Any]) -> Any:
        services = self._core.services
        idempotency = IdempotencyKey(command.command_id, _digest(command))
        async with self._running.setdefault(command.command_id, asyncio.Lock()):
            if receipt := await services.log.receipt(command.command_id):
                if receipt.digest != idempotency.digest:
                    message = f"The id {command.command_id} was used for a different command. Choose a new id."
                    raise MoorageError("conflict", message)
                return msgspec.json.decode(receipt.result, type=result_type(type(command)))
            if self.refusal and not isinstance(command, _ALLOWED_WHILE_DRAINING):
                raise self.refusal
            with services.activity.busy():
                return await handler.run(command, idempotency)


def _digest(command: op.Command[Any]) -> bytes:
    """Hashes the input without the environment, which a retry may change, or defaults, which a later host may add."""
    given = {name: value for name, default in _defaults(type(command)) if (value := getattr(command, name)) != default}
    return hashlib.sha256(msgspec.json.encode([command.operation, given], order="sorted")).digest()


@cache
def _defaults(kind: type) -> list[tuple[str, object]]:
    return [(field.name, field.default) for field in msgspec.structs.fields(kind) if field.name != "environment"]
