"""Estimates sizes in tokens, without a tokeniser. Callers use the provider's own count where that is higher."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from moorage.core import events as ev
from moorage.core.history import HistoryEntry, Step
from moorage.core.state import SessionState

BYTES_PER_TOKEN = 4
TOKENS_PER_MESSAGE = 8
TOKENS_PER_IMAGE = 1600


def text_tokens(text: str) -> int:
    return len(text if text.isascii() else text.encode()) // BYTES_PER_TOKEN + TOKENS_PER_MESSAGE


def entry_tokens(entry: HistoryEntry) -> int:
    return sum(size for _, size in _parts(entry))


def fixed_parts(context: ev.ContextSet | None) -> Counter[str]:
    if context is None:
        return Counter()
    tools = len(msgspec.json.encode(context.tools)) // BYTES_PER_TOKEN
    return Counter({"the system prompt": text_tokens(context.system), "the tool descriptions": tools})


def breakdown(state: SessionState) -> Counter[str]:
    """Return the tokens in the next request, by kind of content."""
    parts = fixed_parts(state.prefix_context)
    for entry in state.history:
        for name, size in _parts(entry):
            parts[name] += size
    return parts


def _parts(entry: HistoryEntry) -> Iterator[tuple[str, int]]:
    match entry:
        case ev.UserMessage():
            yield "your messages", text_tokens(entry.text) + TOKENS_PER_IMAGE * len(entry.images)
        case ev.HostNotice():
            yield "host notices", text_tokens(entry.text)
        case ev.HistoryCompacted():
            yield "the summary", text_tokens(entry.text)
        case Step(message=message, results=results):
            yield "the model's replies", text_tokens(message.text + message.reasoning)
            if entry.amendment:
                yield "host notices", text_tokens(entry.amendment)
            for call in message.calls:
                yield "tool calls", text_tokens(call.name + call.arguments) + TOKENS_PER_MESSAGE
            for result in results.values():
                yield f"{result.name} results", text_tokens(result.text) + TOKENS_PER_IMAGE * len(result.images)
