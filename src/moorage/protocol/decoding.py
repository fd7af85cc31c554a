"""Decodes events in a client. The host may be newer or have plug-ins, and so send types that the client lacks."""

from functools import cache
from importlib import import_module

import msgspec
from msgspec import Raw

from moorage.core.codec import EventDecoder, decode_unknown
from moorage.core.events import Event, UnknownEvent
from moorage.core.values import FeatureEvent
from moorage.registry import BUILT_INS

_KERNEL = EventDecoder()


@cache
def built_in_decoder() -> EventDecoder:
    """It imports every feature's `api`, so it is made only when a client first meets a feature's event."""
    decoder = EventDecoder()
    for api in filter(None, (entry.api for entry in BUILT_INS)):
        kinds = [kind for kind in vars(import_module(api)).values() if isinstance(kind, type)]
        decoder.add(kind for kind in kinds if issubclass(kind, FeatureEvent) and kind is not FeatureEvent)
    return decoder


def decode_event(raw: Raw | str) -> Event:
    try:
        event = _KERNEL.decode(raw)
        return built_in_decoder().decode(raw) if isinstance(event, UnknownEvent) else event
    except msgspec.ValidationError:
        return decode_unknown(raw)
