"""Reading events on the client's side, where the host may be newer and know more types."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from moorage.core.events import Event

_EVENT: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


class UnknownEvent(Struct, frozen=True, kw_only=True):
    """An event that this client is too old to know. `data` is the whole of it."""

    seq: int
    type: str
    data: dict[str, Any]


def decode_event(raw: Raw | str) -> Event | UnknownEvent:
    try:
        return _EVENT.decode(raw)
    except msgspec.ValidationError:
        data = msgspec.json.decode(raw)
        return UnknownEvent(seq=data["seq"], type=data["type"], data=data)
