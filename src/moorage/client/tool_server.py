"""Answers the host's calls to a client's functions.

A function runs only once the host is known to have read the acceptance: the answer to a request that was sent
after it proves that. So a call that the host reports as not run has not run, whichever side dies.
"""

import asyncio
import contextlib
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, get_type_hints

import msgspec

from moorage.client.connection import ConnectionState
from moorage.core.errors import MoorageError
from moorage.core.text import clean
from moorage.features.client_tools import api as frames
from moorage.features.client_tools.api import CapabilityResult, ClientTool
from moorage.protocol.host import HostStatus

MAX_FAILURE_CHARACTERS = 20_000

Flush = Callable[[], None] | None


class ToolFunction:
    """A typed Python function as a tool: its signature is the schema, and its docstring the description."""

    def __init__(self, function: Callable[..., Any], *, is_read_only: bool) -> None:
        name = getattr(function, "__name__", "")
        if not callable(function) or not re.fullmatch(r"\w+", name):
            raise MoorageError("invalid_request", f"{function!r} cannot be offered. Write it as a function with def.")
        try:
            self._arguments = _arguments_of(function, name)
            schema = msgspec.json.schema(self._arguments)
        except (TypeError, NameError, ValueError) as error:
            message = f"{name} cannot be offered: {error}. Give it named arguments whose types JSON can hold."
            raise MoorageError("invalid_request", message) from None
        self._function = function
        self.is_async = inspect.iscoroutinefunction(function)
        about = inspect.getdoc(function) or ""
        self.tool = ClientTool(name=name, description=about, parameters=schema, is_read_only=is_read_only)

    def __call__(self, arguments: dict[str, Any]) -> Any:
        typed = msgspec.convert(arguments, self._arguments)
        return self._function(**{name: getattr(typed, name) for name in typed.__struct_fields__ if name in arguments})


def _arguments_of(function: Callable[..., Any], name: str) -> type[msgspec.Struct]:
    hints = get_type_hints(function, include_extras=True)
    fields: list[Any] = []
    for given in inspect.signature(function).parameters.values():
        if given.kind is given.POSITIONAL_ONLY:
            raise TypeError(f"its argument {given.name} is positional-only")
        if given.kind not in (given.VAR_POSITIONAL, given.VAR_KEYWORD):
            # The function applies its own default, which need not be a JSON value.
            default = () if given.default is given.empty else (msgspec.UNSET,)
            fields.append((given.name, hints.get(given.name, Any), *default))
    return msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)


def result_of(call_id: str, value: object) -> CapabilityResult:
    """Text is sent as it is, bytes as an image, and anything else as JSON."""
    if isinstance(value, bytes):
        return CapabilityResult(call_id=call_id, images=(value,))
    if value is None or isinstance(value, str):
        return CapabilityResult(call_id=call_id, text=clean("Done." if value is None else value))
    try:
        return CapabilityResult(call_id=call_id, text=msgspec.json.encode(value, enc_hook=str).decode())
    except (TypeError, ValueError, RecursionError):  # it has run, so this is no failure
        return CapabilityResult(call_id=call_id, text=clean(repr(value)))


class ClientToolServer:
    """Holds the tools that one client offers, and offers them again on each new connection."""

    def __init__(self) -> None:
        self._offers: dict[tuple[str, str], tuple[frames.CapabilityReplace, dict[str, ToolFunction]]] = {}
        self._accepted: set[str] = set()
        self._running: dict[str, asyncio.Task[None]] = {}
        self._is_on_a_loop = False

    def attach(self, state: ConnectionState, flush: Flush) -> None:
        self._accepted.clear()
        self._is_on_a_loop = flush is not None
        state.on_capability = partial(self._receive, state, flush)
        for operation, _ in self._offers.values():
            state.request(operation.operation, operation)

    @contextlib.contextmanager
    def replacing(
        self, session_id: str, group: str, given: Sequence[Callable[..., Any]], summary: str, *, is_read_only: bool
    ) -> Iterator[frames.CapabilityReplace]:
        """Yields the operation to send. The offer holds from now, as a call may come with the answer."""
        functions = [ToolFunction(function, is_read_only=is_read_only) for function in given]
        for function in functions:
            if function.is_async and not self._is_on_a_loop:
                raise MoorageError("invalid_request", f"{function.tool.name} is async, so offer it through `Client`.")
        tools = tuple(function.tool for function in functions)
        operation = frames.CapabilityReplace(session_id=session_id, group=group, tools=tools, summary=summary)
        before = self._offers.pop(key := (session_id, group), None)
        if functions:
            self._offers[key] = (operation, {function.tool.name: function for function in functions})
        try:
            yield operation
        except MoorageError:
            self._offers.pop(key, None)
            self._offers.update({key: before} if before else {})
            raise

    def _receive(self, state: ConnectionState, flush: Flush, kind: str, line: bytes) -> None:
        if kind == "client.capability.call":
            call = msgspec.json.decode(line, type=frames.CapabilityCall)
            self._accepted.add(call.call_id)
            state.send(frames.CapabilityAccepted(call_id=call.call_id))
            state.request(HostStatus.operation, None).on_response = partial(self._begin, state, flush, call)
        elif kind == "client.capability.cancel":
            call_id = msgspec.json.decode(line, type=frames.CapabilityCancel).call_id
            self._accepted.discard(call_id)
            if task := self._running.get(call_id):
                task.cancel()

    def _begin(self, state: ConnectionState, flush: Flush, call: frames.CapabilityCall) -> None:
        if call.call_id not in self._accepted:
            return
        self._accepted.remove(call.call_id)
        if flush:
            task = self._running[call.call_id] = asyncio.create_task(self._run(state, flush, call))
            task.add_done_callback(lambda _: self._running.pop(call.call_id, None))
        else:
            with _answering(state, call) as answer:
                answer(self._function(call)(call.arguments))

    async def _run(self, state: ConnectionState, flush: Callable[[], None], call: frames.CapabilityCall) -> None:
        with _answering(state, call) as answer:
            function = self._function(call)
            answer(
                await (function(call.arguments) if function.is_async else asyncio.to_thread(function, call.arguments))
            )
        flush()

    def _function(self, call: frames.CapabilityCall) -> ToolFunction:
        _, functions = self._offers.get((call.session_id, call.group), (None, {}))
        if call.tool not in functions:
            raise LookupError("it is no longer offered, so it was not run")
        return functions[call.tool]


@contextlib.contextmanager
def _answering(state: ConnectionState, call: frames.CapabilityCall) -> Iterator[Callable[[object], None]]:
    """Yields the function that sends the result. An exception is sent to the model as the call's failure."""

    def answer(value: object) -> None:
        try:
            state.send(result_of(call.call_id, value))
        except MoorageError:
            state.send(result_of(call.call_id, "It ran, but its result is too large to send."))

    try:
        yield answer
    except Exception as error:
        message = clean(f"{type(error).__name__}: {error}"[:MAX_FAILURE_CHARACTERS])
        state.send(frames.CapabilityFailed(call_id=call.call_id, message=message))
