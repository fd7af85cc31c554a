"""From an operation to its handler. A command runs at most once for each id."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Mapping
from functools import cache, partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import msgspec

from moorage import protocol as op
from moorage.core.errors import MoorageError
from moorage.core.text import suggestion
from moorage.host import account_handlers, record_handlers, trust_handlers
from moorage.host import session_handlers as handlers
from moorage.host.core import HostCore
from moorage.host.transcript import read_page
from moorage.protocol.base import result_type
from moorage.protocol.schema import OPERATIONS
from moorage.runtime.journal import IdempotencyKey
from moorage.store.packing import DamagedRowError

R = TypeVar("R")

Handler = Callable[..., Awaitable[Any]]
Operations = Mapping[str, type[op.Operation[Any]]]

# Each is given the core, the operation and, for a command, its idempotency key.
_HANDLERS: dict[type, Handler] = {
    op.SessionList: handlers.list_sessions,
    op.SessionPreview: handlers.preview_session,
    op.SessionSnooze: handlers.snooze_session,
    op.BlobQuery: record_handlers.query_blob,
    op.SessionFind: handlers.find_session,
    op.SessionQuery: handlers.query_session,
    op.TranscriptQuery: read_page,
    op.TurnQuery: handlers.query_turn,
    op.InteractionList: handlers.list_interactions,
    op.UsageQuery: record_handlers.query_usage,
    op.RequestQuery: record_handlers.query_request,
    op.ContextQuery: record_handlers.query_context,
    op.SessionSearch: record_handlers.search_sessions,
    op.SessionExport: record_handlers.export_session,
    op.ProjectQuery: trust_handlers.query_project,
    op.ConfigQuery: account_handlers.query_config,
    op.ConnectionList: account_handlers.query_connections,
    op.ModelList: account_handlers.list_models,
    op.OAuthBegin: account_handlers.begin_sign_in,
    op.OAuthFinish: account_handlers.finish_sign_in,
    op.SessionCreate: handlers.create_session,
    op.SessionArchive: handlers.archive_session,
    op.SessionDelete: handlers.delete_session,
    op.SessionRetry: handlers.retry_session,
    op.TurnStart: handlers.start_turn,
    op.TurnStop: handlers.stop_turn,
    op.MessageSend: handlers.send_message,
    op.MessageWithdraw: handlers.withdraw_message,
    op.InteractionAnswer: handlers.answer_interaction,
    op.SessionCompact: handlers.compact_session,
    op.SessionFork: record_handlers.fork_session,
    op.SessionImport: record_handlers.import_session,
    op.SessionConfigure: handlers.configure_session,
    op.ProjectTrust: trust_handlers.trust_project,
    op.ConfigMutate: account_handlers.mutate_config,
    op.CredentialMutate: account_handlers.mutate_credential,
}
_TAKEN_WHILE_DRAINING = (op.TurnStop, op.MessageWithdraw, op.SessionDelete)  # these add no work


def parse_operation(name: str, given: object, operations: Operations = OPERATIONS) -> op.Operation[Any]:
    if (kind := operations.get(name)) is None:
        close = suggestion(name, operations)
        hint = f"Did you mean {close}?" if close else "The operation `schema` lists them all."
        raise MoorageError("unknown_operation", f"This host has no operation {name[:100]}. {hint}")
    try:
        operation: op.Operation[Any] = msgspec.convert({} if given is None else given, kind)
        return operation
    except msgspec.ValidationError as error:
        raise MoorageError("invalid_request", f"The input of {name} is wrong: {str(error)[:300]}.") from None


class Dispatcher:
    def __init__(self, core: HostCore) -> None:
        self._core = core
        self._running: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._handlers: dict[type, Handler] = {kind: partial(handler, core) for kind, handler in _HANDLERS.items()}
        self._handlers |= {kind: h for feature in core.services.features for kind, h in feature.handlers().items()}
        self.operations: Operations = {
            kind.operation: kind for kind in self._handlers if issubclass(kind, op.Operation)
        } | OPERATIONS
        self.refusal: MoorageError | None = None

    async def perform(self, operation: op.Operation[R]) -> R:
        try:
            if isinstance(operation, op.Command):
                result: R = await asyncio.shield(self._command(operation))  # it finishes even if the caller leaves
            else:
                result = await self._handlers[type(operation)](operation)
        except DamagedRowError as damage:
            raise MoorageError("damaged", f"The session's log is damaged: {damage}.") from None
        return result

    async def _command(self, command: op.Command[Any]) -> Any:
        services = self._core.services
        idempotency = IdempotencyKey(command.command_id, _digest(command))
        async with self._running.setdefault(command.command_id, asyncio.Lock()):
            if receipt := await services.log.receipt(command.command_id):
                if receipt.digest != idempotency.digest:
                    message = f"The id {command.command_id} was used for a different command. Choose a new id."
                    raise MoorageError("conflict", message)
                return msgspec.json.decode(receipt.result, type=result_type(type(command)))
            if self.refusal and not isinstance(command, _TAKEN_WHILE_DRAINING):
                raise self.refusal
            with services.activity.busy():
                return await self._handlers[type(command)](command, idempotency)


def _digest(command: op.Command[Any]) -> bytes:
    """Leaves out the environment, which a retry may not share, and defaults, which a later host may have more of."""
    given = {name: value for name, default in _defaults(type(command)) if (value := getattr(command, name)) != default}
    return hashlib.sha256(msgspec.json.encode([command.operation, given], order="sorted")).digest()


@cache
def _defaults(kind: type) -> list[tuple[str, object]]:
    return [(field.name, field.default) for field in msgspec.structs.fields(kind) if field.name != "environment"]
