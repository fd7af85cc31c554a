"""A typed Python function as a tool: its signature is the schema, and its docstring the description."""

import inspect
import re
from collections.abc import Callable
from typing import Any, get_type_hints

import msgspec

from moorage.core.errors import MoorageError
from moorage.core.text import clean
from moorage.features.client_tools.api import CapabilityResult, ClientTool


class ToolFunction:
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
