"""The conversation, and the repairs that keep one bad item from spoiling every later request.

The log keeps what really happened. A request is built from `repair`, which looks at one entry at a
time, so that an entry always becomes the same bytes and each request extends the one before.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.core.events import AssistantMessage, HistoryCompacted, HostNotice, ToolFinished, UserMessage
from moorage.core.text import head_and_tail, parse_json
from moorage.core.values import PROMPT_ORIGINS, Image, ToolCall

CONTEXT_TOPIC = "context"  # of a notice that stands in for a change to the system prompt or the tools
KEPT_RESULT_CHARACTERS = 200  # a result this short is not worth hiding

_NOTICE_TAG = re.compile(r"(?i)<(?=\s*/?\s*host-notice)")  # a notice may quote output, which must not end it


class Step(Struct, frozen=True):
    """A reply of the model's, with the results of its calls so far, by call id.

    An `amendment` goes with the last result. As a message of its own, it would make some models drop their reasoning.
    """

    message: AssistantMessage
    results: dict[str, ToolFinished]
    amendment: str = ""


HistoryEntry = UserMessage | HostNotice | HistoryCompacted | Step


class RequestTarget(Struct, frozen=True):
    """Whom a request is for.

    Replies up to `stale_seq` were given to a history that has since changed, and the reasoning of those up to
    `unsigned_seq` has been refused. Images up to `imageless_seq` were too many.
    """

    model: str
    sees_images: bool = True
    stale_seq: int = 0
    unsigned_seq: int = 0
    imageless_seq: int = 0


class InputEntry(Struct, frozen=True):
    """What the model reads from the user, the host or a tool."""

    text: str
    images: tuple[Image, ...] = ()
    is_error: bool = False


class RepairedStep(Struct, frozen=True):
    """A reply in which every call has the id to send, valid arguments and exactly one result."""

    text: str
    reasoning: str
    replay: dict[str, Any]
    calls: tuple[tuple[ToolCall, InputEntry], ...]
    follows_the_same_history: bool


def seq_of(entry: HistoryEntry) -> int:
    """Its place in the conversation. A summary stands where the entries that it replaced stood."""
    if isinstance(entry, HistoryCompacted):
        return entry.through_seq
    return entry.message.seq if isinstance(entry, Step) else entry.seq


def repair(entry: HistoryEntry, audience: RequestTarget) -> InputEntry | RepairedStep | None:
    """The entry as this audience should get it, or None to leave it out."""
    if seq_of(entry) <= audience.imageless_seq:
        audience = replace(audience, sees_images=False)
    match entry:
        case UserMessage() if entry.origin in PROMPT_ORIGINS:
            return _said(entry.text, entry.images, audience.sees_images)
        case UserMessage() | HostNotice() | HistoryCompacted():
            return InputEntry(_as_notice(entry.text))
        case Step(message=message, results=results):
            text = message.text if message.text.strip() else ""
            if not text and not message.calls:
                return None
            own = message.model == audience.model and message.seq > audience.unsigned_seq
            calls = tuple((_call(call, own), _result(results[call.id], audience)) for call in message.calls)
            if entry.amendment:
                call, said = calls[-1]
                calls = (*calls[:-1], (call, replace(said, text=f"{said.text}\n\n{_as_notice(entry.amendment)}")))
            replay = msgspec.json.decode(message.replay) if own and message.replay else {}
            return RepairedStep(text, message.reasoning if own else "", replay, calls, message.seq > audience.stale_seq)


def _as_notice(text: str) -> str:
    return f"<host-notice>{_NOTICE_TAG.sub('&lt;', text)}</host-notice>"


def compact(history: list[HistoryEntry], event: HistoryCompacted) -> list[HistoryEntry]:
    """A step is kept or dropped whole, so a call is never parted from its result."""
    history = [entry for entry in history if not is_amendment(entry)]
    old = [entry for entry in history if seq_of(entry) <= event.through_seq]
    recent = [_with_results(entry, partial(_clip, event.clip_to)) for entry in history[len(old) :]]
    return [*(_with_results(entry, _hide) for entry in old), *recent] if event.method == "hide" else [event, *recent]


def is_amendment(entry: HistoryEntry) -> bool:
    """A compaction drops these, and those of steps, since the request then opens with the current prompt and tools."""
    return isinstance(entry, HostNotice) and entry.topic == CONTEXT_TOPIC


def _with_results(entry: HistoryEntry, change: Callable[[ToolFinished], ToolFinished]) -> HistoryEntry:
    if not isinstance(entry, Step):
        return entry
    return Step(entry.message, {key: change(result) for key, result in entry.results.items()})


def _hide(result: ToolFinished) -> ToolFinished:
    if len(result.text) <= KEPT_RESULT_CHARACTERS and not result.images:
        return result
    text = f"[This old output is hidden to save room. Its status was: {result.status}.]"
    return replace(result, text=text, images=(), seen=None, also_seen=())


def _clip(limit: int | None, result: ToolFinished) -> ToolFinished:
    if limit is None or len(result.text) <= limit:
        return result
    return replace(result, text=head_and_tail(result.text, limit), seen=None, also_seen=())


def _result(result: ToolFinished, audience: RequestTarget) -> InputEntry:
    return replace(_said(result.text, result.images, audience.sees_images), is_error=result.status != "ok")


def _said(text: str, images: tuple[Image, ...], sees_images: bool) -> InputEntry:
    if images and not sees_images:
        return InputEntry(f"{text}\n[An image was left out, because this model takes no images, or no more.]".lstrip())
    return InputEntry(text if text.strip() else "(empty)", images)


def _call(call: ToolCall, own: bool) -> ToolCall:
    name = call.sent_name or call.name if own else call.name
    arguments = call.sent_arguments or call.arguments if own else call.arguments
    legal = "".join(c if c.isascii() and (c.isalnum() or c in "_-") else "_" for c in name[:64])
    return replace(
        call,
        id=call.provider_id if own and call.provider_id else call.id,
        name=legal or "unnamed",
        arguments=_arguments(arguments),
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
