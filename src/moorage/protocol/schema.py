"""Every operation by name, and the protocol as JSON Schema."""

from typing import Any

import msgspec

from moorage.core.events import Event
from moorage.protocol import accounts, changes, frames, operations, records
from moorage.protocol.base import Operation, result_type

OPERATIONS: dict[str, type[Operation[Any]]] = {
    kind.operation: kind
    for module in (operations, changes, accounts, records)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Operation) and hasattr(kind, "operation")
}

_FRAMES = (
    frames.Registration,
    frames.Hello,
    frames.Accepted,
    frames.Incompatible,
    frames.Request,
    frames.Response,
    frames.EventFrame,
    frames.Delta,
    frames.ClosedFrame,
)


def json_schema() -> dict[str, Any]:
    kinds: list[Any] = [Event, *_FRAMES]
    for operation in OPERATIONS.values():
        kinds += [operation, result_type(operation)]
    found, definitions = msgspec.json.schema_components(kinds)
    schemas = iter(found)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Moorage protocol",
        "protocol": frames.PROTOCOL_MAX,
        "event": next(schemas),
        "frames": {frame.__name__: next(schemas) for frame in _FRAMES},
        "operations": {name: {"input": next(schemas), "result": next(schemas)} for name in OPERATIONS},
        "$defs": definitions,
    }
