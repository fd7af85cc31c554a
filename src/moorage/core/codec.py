"""Events as JSON. An event whose feature is absent is decoded as an `UnknownEvent`, and encoded as it was."""

from collections.abc import Iterable
from typing import Any, Union, cast

import msgspec
from msgspec import Raw, Struct

from moorage.core.events import KERNEL_EVENT_TYPES, Event, UnknownEvent
from moorage.core.values import BaseEvent


class _Header(Struct):
    type: str
    seq: int
    at: float = 0.0


class _Tag(Struct):
    type: str


class EventDecoder:
    """Reads the tag first, and then that one type. A decoder for the union of all types is slow to build."""

    def __init__(self) -> None:
        self.types: dict[object, type[BaseEvent]] = {}  # by tag
        self.add(KERNEL_EVENT_TYPES)

    def add(self, kinds: Iterable[type[BaseEvent]]) -> None:
        self.types |= {kind.__struct_config__.tag: kind for kind in kinds}

    @property
    def union(self) -> Any:
        return Union[tuple(self.types.values())]  # noqa: UP007

    def decode(self, encoded: bytes | str | Raw) -> Event:
        """Raises `msgspec.DecodeError` if it is no event, or if its type is known and its fields do not fit."""
        kind = self.types.get(msgspec.json.decode(encoded, type=_Tag).type)
        return decode_unknown(encoded) if kind is None else cast("Event", msgspec.json.decode(encoded, type=kind))


def decode_unknown(encoded: bytes | str | Raw) -> UnknownEvent:
    header = msgspec.json.decode(encoded, type=_Header)
    return UnknownEvent(seq=header.seq, at=header.at, type=header.type, data=msgspec.json.decode(encoded))


def encode_event(event: Event) -> bytes:
    return msgspec.json.encode(event.data if isinstance(event, UnknownEvent) else event)


LOG_DECODER = EventDecoder()  # the host adds the events of each feature that it loads
decode_event = LOG_DECODER.decode
