"""`@handles` makes a method the handler of an operation. A type checker holds it to that operation and its result."""

from collections.abc import Awaitable, Callable
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, Protocol, TypeVar, overload

import msgspec

from moorage.core.values import Mode
from moorage.protocol.base import Operation
from moorage.protocol.frames import Hello
from moorage.store.log import Receipt

Owner = TypeVar("Owner")
Request = TypeVar("Request", covariant=True)
Result = TypeVar("Result", covariant=True)


class IdempotencyKey(msgspec.Struct, frozen=True):
    """A command's id and a digest of its input. Its handler stores the `receipt` in the same write as its change."""

    command_id: str
    digest: bytes

    def receipt(self, result: object) -> Receipt:
        return Receipt(self.command_id, self.digest, msgspec.json.encode(result))


class ClientConnection(Protocol):
    id: str
    hello: Hello

    def send(self, frame: object) -> None: ...


class AccessCheck(Protocol):
    """Checks a request against a remote caller's `access`. Each method raises `forbidden` if that is too low."""

    access: Mode

    def require(self, mode: Mode, what: str) -> None:
        """`what` completes "… needs auto access"."""

    async def check_session(self, name: str, *, gives_work: bool) -> str:
        """Checks that the caller may drive the session, and returns the session's whole id."""


class OperationHandler(NamedTuple):
    operation: type[Operation[Any]]
    run: Callable[..., Awaitable[Any]]
    takes_connection: bool = False


class _Operation(Protocol[Request, Result]):
    def _types(self) -> tuple[Request, Result]: ...


class _Command(_Operation[Request, Result], Protocol):
    def _is_command(self) -> None: ...


_Method = Callable[[Owner, Request], Awaitable[Result]]
_CommandMethod = Callable[[Owner, Request, IdempotencyKey], Awaitable[Result]]
_ConnectionMethod = Callable[[Owner, Request, ClientConnection], Awaitable[Result]]

_MARKED: dict[object, OperationHandler] = {}  # by function


@overload
def handles(  # type: ignore[overload-overlap]
    operation: type[_Command[Request, Result]],
) -> Callable[[_CommandMethod[Owner, Request, Result]], _CommandMethod[Owner, Request, Result]]: ...
@overload
def handles(
    operation: type[_Operation[Request, Result]],
) -> Callable[[_Method[Owner, Request, Result]], _Method[Owner, Request, Result]]: ...
def handles(operation: Any) -> Any:
    """The method is given the operation and, if that is a `Command`, its `IdempotencyKey`."""
    return partial(_mark, operation, takes_connection=False)


def handles_with_connection(
    operation: type[_Operation[Request, Result]],
) -> Callable[[_ConnectionMethod[Owner, Request, Result]], _ConnectionMethod[Owner, Request, Result]]:
    """The method is given the operation and the connection that sent it. This is not for a `Command`."""
    return partial(_mark, operation, takes_connection=True)


def _mark(operation: Any, function: Any, *, takes_connection: bool) -> Any:
    if not (issubclass(operation, Operation) and {"operation", "__orig_bases__"} <= vars(operation).keys()):
        raise TypeError(f"{operation.__name__} needs an `operation` name, and a base such as Operation[Result]")
    _MARKED[function] = OperationHandler(operation, function, takes_connection)
    return function


def handlers_of(owner: object, *modules: ModuleType) -> list[OperationHandler]:
    """The marked methods of `owner`, and the marked functions of `modules`, which get it as their first argument."""
    spaces = [*reversed(type(owner).__mro__), *modules]
    marked = [each for space in spaces for each in vars(space).values() if isinstance(each, FunctionType)]
    found = {_MARKED[each].operation: _MARKED[each] for each in marked if each in _MARKED}
    return [handler._replace(run=partial(handler.run, owner)) for handler in found.values()]
