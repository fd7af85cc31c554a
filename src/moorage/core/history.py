"""The conversation, and the repairs that keep one bad item from spoiling every later request.

The log keeps what really happened. A request is built from `repair`, which looks at one entry at a
time, so that an entry always becomes the same bytes and each request extends the one before.
"""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.core.events import AssistantMessage, HostNotice, ToolFinished, UserMessage
from moorage.core.text import parse_json
from moorage.core.values import Image, ToolCall


class Step(Struct, frozen=True):
    """A reply of the model's, with the results of its calls so far, by call id."""

    message: AssistantMessage
    results: dict[str, ToolFinished]


Entry = UserMessage | HostNotice | Step


class Said(Struct, frozen=True):
    """What the model reads from the user, the host or a tool."""

    text: str
    images: tuple[Image, ...] = ()


class Exchange(Struct, frozen=True):
    """A reply in which every call has the id to send, valid arguments and exactly one result."""

    text: str
    reasoning: str
    replay: str | None
    calls: tuple[tuple[ToolCall, Said], ...]


def repair(entry: Entry, model: str, sees_images: bool) -> Said | Exchange | None:
    """The entry as `model` should get it, or None to leave it out."""
    match entry:
        case UserMessage():
            return _said(entry.text, entry.images, sees_images)
        case HostNotice():
            return Said(f"<host-notice>{entry.text}</host-notice>")
        case Step(message=message, results=results):
            text = message.text if message.text.strip() else ""
            if not text and not message.calls:
                return None
            own = message.model == model
            calls = tuple(
                (_call(call, own), _said(results[call.id].text, results[call.id].images, sees_images))
                for call in message.calls
            )
            return Exchange(text, message.reasoning if own else "", message.replay if own else None, calls)


def _said(text: str, images: tuple[Image, ...], sees_images: bool) -> Said:
    if images and not sees_images:
        return Said(f"{text}\n[An image was left out, because this model does not take images.]".lstrip())
    return Said(text if text.strip() else "(empty)", images)


def _call(call: ToolCall, own: bool) -> ToolCall:
    legal = "".join(c if c.isascii() and (c.isalnum() or c in "_-") else "_" for c in call.name[:64])
    return replace(
        call,
        id=call.provider_id if own and call.provider_id else call.id,
        name=legal or "unnamed",
        arguments=_arguments(call.arguments),
        replay=call.replay if own else None,
    )


def _arguments(text: str) -> str:
    """Servers parse past arguments, and refuse the whole request if one is not a JSON object."""
    try:
        value = parse_json(text)
    except ValueError:
        return "{}"
    if not isinstance(value, dict):
        return "{}"
    return msgspec.json.encode(value).decode() if "\\ud" in text.lower() else text
