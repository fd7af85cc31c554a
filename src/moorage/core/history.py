"""The conversation, and the repairs that keep one bad entry from breaking every later request.

The log keeps what really happened. Requests are built with `repair`, which looks at one entry at a time. So an entry
always becomes the same bytes, and each request extends the previous one.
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

CONTEXT_TOPIC = "context"  # the topic of a notice that reports a change to the system prompt or the tools
KEPT_RESULT_CHARACTERS = 200  # a result this short is not worth hiding

_NOTICE_TAG = re.compile(r"(?i)<(?=\s*/?\s*host-notice)")  # output quoted in a notice must not close the tag


class Step(Struct, frozen=True, tag="step"):
    """One reply from the model, with the results of its calls so far, by call id.

    An `amendment` is sent with the last result. As a separate message, it would make some models drop their reasoning.
    """

    message: AssistantMessage
    results: dict[str, ToolFinished]
    amendment: str = ""


HistoryEntry = UserMessage | HostNotice | HistoryCompacted | Step


class RequestTarget(Struct, frozen=True):
    """The model that a request goes to, and what must be left out for it.

    Replies up to `stale_seq` answered a history that has since changed. The server has refused the reasoning of replies
    up to `unsigned_seq`, and the images up to `imageless_seq` as too many.
    """

    model: str
    sees_images: bool = True
    stale_seq: int = 0
    unsigned_seq: int = 0
    imageless_seq: int = 0


class InputEntry(Struct, frozen=True):
    """Input for the model, from the user, the host or a tool."""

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
    """Return an entry's position in the conversation. A summary takes the position of the entries that it replaced."""
    if isinstance(entry, HistoryCompacted):
        return entry.through_seq
    return entry.message.seq if isinstance(entry, Step) else entry.seq


def repair(entry: HistoryEntry, target: RequestTarget) -> InputEntry | RepairedStep | None:
    """Return the entry in the form that the target model should get, or None to leave it out."""
    if seq_of(entry) <= target.imageless_seq:
        target = replace(target, sees_images=False)
    match entry:
        case UserMessage() if entry.origin in PROMPT_ORIGINS:
            return _input_entry(entry.text, entry.images, target)
        case UserMessage() | HostNotice() | HistoryCompacted():
            return InputEntry(_as_notice(entry.text))
        case Step(message=message, results=results):
            text = message.text if message.text.strip() else ""
            if not text and not message.calls:
                return None
            is_same_model = message.model == target.model and message.seq > target.unsigned_seq
            calls = tuple(
                (_repair_call(call, is_same_model=is_same_model), _repair_result(results[call.id], target))
                for call in message.calls
            )
            if entry.amendment:
                call, result = calls[-1]
                calls = (*calls[:-1], (call, replace(result, text=f"{result.text}\n\n{_as_notice(entry.amendment)}")))
            replay = msgspec.json.decode(message.replay) if is_same_model and message.replay else {}
            reasoning = message.reasoning if is_same_model else ""
            return RepairedStep(text, reasoning, replay, calls, message.seq > target.stale_seq)


def _as_notice(text: str) -> str:
    return f"<host-notice>{_NOTICE_TAG.sub('&lt;', text)}</host-notice>"


def compact(history: list[HistoryEntry], event: HistoryCompacted) -> list[HistoryEntry]:
    """Apply a compaction. A step is kept or dropped whole, so a call is never separated from its result."""
    history = [entry for entry in history if not is_amendment(entry)]
    old = [entry for entry in history if seq_of(entry) <= event.through_seq]
    recent = [_with_results(entry, partial(_clip, event.clip_to)) for entry in history[len(old) :]]
    return [*(_with_results(entry, _hide) for entry in old), *recent] if event.method == "hide" else [event, *recent]


def is_amendment(entry: HistoryEntry) -> bool:
    """Compaction drops amendments, since requests then start with the current prompt and tools."""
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


def _repair_result(result: ToolFinished, target: RequestTarget) -> InputEntry:
    return replace(_input_entry(result.text, result.images, target), is_error=result.status != "ok")


def _input_entry(text: str, images: tuple[Image, ...], target: RequestTarget) -> InputEntry:
    if images and not target.sees_images:
        return InputEntry(f"{text}\n[An image was left out, because this model takes no images, or no more.]".lstrip())
    return InputEntry(text if text.strip() else "(empty)", images)


def _repair_call(call: ToolCall, *, is_same_model: bool) -> ToolCall:
    name = call.sent_name or call.name if is_same_model else call.name
    arguments = call.sent_arguments or call.arguments if is_same_model else call.arguments
    legal = "".join(c if c.isascii() and (c.isalnum() or c in "_-") else "_" for c in name[:64])
    return replace(
        call,
        id=call.provider_id if is_same_model and call.provider_id else call.id,
        name=legal or "unnamed",
        arguments=_repair_arguments(arguments),
        replay=call.replay if is_same_model else None,
    )


def _repair_arguments(text: str) -> str:
    """Servers parse past arguments, and refuse the whole request if one is not a JSON object."""
    try:
        value = parse_json(text)
    except ValueError:
        return "{}"
    if not isinstance(value, dict):
        return "{}"
    return msgspec.json.encode(value).decode() if "\\ud" in text.lower() else text
