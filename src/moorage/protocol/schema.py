"""Every built-in operation by name, and the protocol as JSON Schema."""

from collections.abc import Mapping
from typing import Any

import msgspec

from moorage import protocol
from moorage.protocol import frames, view
from moorage.protocol.base import Operation, result_type

_PUBLIC = [getattr(protocol, name) for name in protocol.__all__]  # type: ignore[attr-defined]
OPERATIONS: dict[str, type[Operation[Any]]] = dict(
    sorted((kind.operation, kind) for kind in _PUBLIC if isinstance(kind, type) and hasattr(kind, "operation"))
)

_FRAMES = (
    frames.Registration,
    frames.Hello,
    frames.Accepted,
    frames.Incompatible,
    frames.RequestFrame,
    frames.Response,
    frames.EventFrame,
    frames.Delta,
    view.ViewFrame,
    view.ViewDeltaFrame,
    frames.PtyData,
    frames.GraphFrame,
    frames.ResultFrame,
    frames.ClosedFrame,
)


def json_schema(operations: Mapping[str, type[Operation[Any]]], event_union: Any) -> dict[str, Any]:
    kinds: list[Any] = [event_union, *_FRAMES]
    for operation in operations.values():
        kinds += [operation, result_type(operation)]
    found, definitions = msgspec.json.schema_components(kinds)
    schemas = iter(found)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Moorage protocol",
        "protocol": frames.PROTOCOL_MAX,
        "event": next(schemas),
        "frames": {frame.__name__: next(schemas) for frame in _FRAMES},
        "operations": {name: {"input": next(schemas), "result": next(schemas)} for name in operations},
        "$defs": definitions,
    }
