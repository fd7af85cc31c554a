"""Parses the reasoning and tool calls that arrive as plain text, from servers that do not parse them."""

import re
from bisect import bisect
from collections.abc import Iterator
from typing import Literal

from moorage.core.patterns import lazy_pattern
from moorage.core.text import parse_json
from moorage.providers.wire import DraftCall, Json, ModelReply, as_text

MAX_OPENING_CHARACTERS = 200  # the most white space that may come before an opening <think> tag
MAX_TEXT_CALLS = 64

_THINK_TAGS = ("<think>", "<thinking>")
_LONE_CLOSING = lazy_pattern(r"(?m)^</think>[ \t]*\n")
_OPENING = lazy_pattern(
    r"(?m)^[ \t]*(<(\w+:)?tool_call>|<function=|<function_calls>|<invoke name=|\[TOOL_CALLS]"
    r"|<[|\uff5c](DSML|tool.calls?))|(?<=[.:!]) ?<tool_call>"
)
_CLOSING = lazy_pattern(r"(</[\w:|\uff5c]+>|[|\uff5c]>|[}\]])\s*\Z")
_FENCE = lazy_pattern(r"(?m)^[ \t]*(```|~~~)")
_WRAPPER = lazy_pattern(r"\s*(</?(\w+:)?(tool_call|function_calls)>\s*)*")
_TAGGED_CALLS = (
    (
        lazy_pattern(r"<function=([\w.-]+)>(.*?)</function>", re.DOTALL),
        lazy_pattern(r"\s*<parameter=([\w.-]+)>\n?(.*?)\n?</parameter>\s*", re.DOTALL),
    ),
    (
        lazy_pattern(r'<invoke name="([\w.-]+)">(.*?)</invoke>', re.DOTALL),
        lazy_pattern(r'\s*<parameter name="([\w.-]+)">(.*?)</parameter>\s*', re.DOTALL),
    ),
    (
        lazy_pattern(r"([\w.-]+)(\s*<arg_key>.*?|\s*)(?=</tool_call>)", re.DOTALL),
        lazy_pattern(r"\s*<arg_key>([\w.-]+)</arg_key>\s*<arg_value>(.*?)</arg_value>\s*", re.DOTALL),
    ),
)
_JSON_CALLS = lazy_pattern(r"[{\[].*?[}\]](?=\s*(</tool_call>|\Z))", re.DOTALL)


class ThinkSplitter:
    """Adds streamed content to a reply. A `<think>` block at the very start is added as reasoning."""

    def __init__(self, reply: ModelReply) -> None:
        self._reply = reply
        self._buffer = ""
        self._closing = ""
        self._stage: Literal["opening", "thinking", "gap", "text"] = "opening"
        self.has_reasoning = False

    def feed(self, piece: object) -> None:
        if self._stage == "text" or not isinstance(piece, str):
            self._reply.add_text(piece)
            return
        self._buffer += piece
        if self._stage == "opening":
            self._detect_opening()
        if self._stage == "thinking":
            self._feed_reasoning()
        if self._stage == "gap":
            self._buffer = self._buffer.lstrip("\n")
            if self._buffer:
                self.flush()

    def flush(self) -> None:
        """Pass on what is buffered. Any content that follows is plain text."""
        (self._reply.add_reasoning if self._stage == "thinking" else self._reply.add_text)(self._buffer)
        self._buffer = ""
        self._stage = "text"

    def _detect_opening(self) -> None:
        start = self._buffer.lstrip()
        if len(self._buffer) - len(start) > MAX_OPENING_CHARACTERS:
            self.flush()
        elif tag := next((tag for tag in _THINK_TAGS if start.startswith(tag)), None):
            self._buffer = start.removeprefix(tag)
            self._closing = tag.replace("<", "</")
            self._stage = "thinking"
            self.has_reasoning = True
        elif not any(tag.startswith(start) for tag in _THINK_TAGS):
            self.flush()

    def _feed_reasoning(self) -> None:
        thought, is_closed, rest = self._buffer.partition(self._closing)
        if is_closed:
            self._stage = "gap"
        else:  # keep back the end, which may be the start of the closing tag
            thought, rest = self._buffer[: -len(self._closing)], self._buffer[-len(self._closing) :]
        self._reply.add_reasoning(thought)
        self._buffer = rest


def split_unopened_reasoning(reply: ModelReply) -> None:
    """Move the text before a lone `</think>` to the reasoning. Some chat templates write the opening tag themselves."""
    text = "".join(reply.text)
    if reply.reasoning or not (closing := _LONE_CLOSING.search(text)):
        return
    thought = text[: closing.start()]
    if "<think>" not in thought and len(_FENCE.findall(thought)) % 2 == 0:  # not inside a code fence
        reply.reasoning, reply.text = [thought], [text[closing.end() :].lstrip("\n")]


def split_calls(text: str) -> tuple[str, list[DraftCall]] | None:
    """Split a text into its prose and the tool calls at its end. The list is empty if they cannot be parsed.

    Return None if the text does not end in a call. Markup in a code fence, or with prose after it, is only a quotation.
    """
    fences = [fence.end() for fence in _FENCE.finditer(text)]
    opening = next((found for found in _OPENING.finditer(text) if bisect(fences, found.start()) % 2 == 0), None)
    if opening is None:
        return None
    markup = text[opening.start() :]
    if not _CLOSING.search(markup) and re.search(r"</(\w+:)?(tool_call|function|function_calls|invoke)>", markup):
        return None
    try:
        return text[: opening.start()].rstrip(), list(_calls(markup))
    except (ValueError, LookupError, TypeError):
        return text[: opening.start()].rstrip(), []


def _calls(markup: str) -> Iterator[DraftCall]:
    """Parse the markup, and raise an error unless all of it is tool calls."""
    position = 0
    for _ in range(MAX_TEXT_CALLS + 1):
        position = wrapper.end() if (wrapper := _WRAPPER.match(markup, position)) else position
        if position == len(markup):
            return
        calls, position = _calls_at(markup, position)
        yield from calls
    raise ValueError("too many calls")


def _from_json(fields: Json) -> DraftCall:
    return DraftCall(name=str(fields["name"]), arguments=[as_text(fields.get("arguments", fields.get("parameters")))])


def _calls_at(markup: str, position: int) -> tuple[list[DraftCall], int]:
    if found := _JSON_CALLS.match(markup, position):
        fields = parse_json(found[0])
        return list(map(_from_json, fields if isinstance(fields, list) else [fields])), found.end()
    for call, parameter in _TAGGED_CALLS:
        if found := call.match(markup, position):
            return [DraftCall(name=found[1], arguments=[as_text(_parameters(parameter, found[2]))])], found.end()
    raise ValueError("no call")


def _parameters(parameter: re.Pattern[str], body: str) -> Json:
    """Match each parameter where the last one ended. A search would take quadratic time on unclosed tags."""
    fields: Json = {}
    position = 0
    while found := parameter.match(body, position):
        fields[found[1]] = found[2]
        position = found.end()
    if body[position:].strip():
        raise ValueError("text between the parameters")
    return fields
