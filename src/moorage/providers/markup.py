"""Reasoning and tool calls that arrive as text, from a server that does not parse its model's output."""

import re
from bisect import bisect
from collections.abc import Iterator

from moorage.core.text import parse_json
from moorage.providers.wire import DraftCall, Json, ModelReply, as_text

MAX_OPENING_CHARACTERS = 200  # of white space before a reply shows whether it opens with reasoning
MAX_TEXT_CALLS = 64

_THINK_TAGS = ("<think>", "<thinking>")
_LONE_CLOSING = re.compile(r"(?m)^</think>[ \t]*\n")
_OPENING = re.compile(
    r"(?m)^[ \t]*(<(\w+:)?tool_call>|<function=|<function_calls>|<invoke name=|\[TOOL_CALLS]"
    r"|<[|\uff5c](DSML|tool.calls?))|(?<=[.:!]) ?<tool_call>"
)
_CLOSING = re.compile(r"(</[\w:|\uff5c]+>|[|\uff5c]>|[}\]])\s*\Z")
_FENCE = re.compile(r"(?m)^[ \t]*(```|~~~)")
_WRAPPER = re.compile(r"\s*(</?(\w+:)?(tool_call|function_calls)>\s*)*")
_TAGGED_CALLS = (
    (
        re.compile(r"<function=([\w.-]+)>(.*?)</function>", re.DOTALL),
        re.compile(r"\s*<parameter=([\w.-]+)>\n?(.*?)\n?</parameter>\s*", re.DOTALL),
    ),
    (
        re.compile(r'<invoke name="([\w.-]+)">(.*?)</invoke>', re.DOTALL),
        re.compile(r'\s*<parameter name="([\w.-]+)">(.*?)</parameter>\s*', re.DOTALL),
    ),
    (
        re.compile(r"([\w.-]+)(\s*<arg_key>.*?|\s*)(?=</tool_call>)", re.DOTALL),
        re.compile(r"\s*<arg_key>([\w.-]+)</arg_key>\s*<arg_value>(.*?)</arg_value>\s*", re.DOTALL),
    ),
)
_JSON_CALLS = re.compile(r"[{\[].*?[}\]](?=\s*(</tool_call>|\Z))", re.DOTALL)


class ThinkSplitter:
    """Passes content on to a reply as it streams. A `<think>` block at its very start becomes reasoning."""

    def __init__(self, reply: ModelReply) -> None:
        self._reply = reply
        self._held = ""
        self._closing = ""
        self._stage = "opening"
        self.has_thought = False

    def feed(self, piece: object) -> None:
        if self._stage == "text" or not isinstance(piece, str):
            self._reply.say(piece)
            return
        self._held += piece
        if self._stage == "opening":
            self._open()
        if self._stage == "thinking":
            self._think()
        if self._stage == "gap":
            self._held = self._held.lstrip("\n")
            if self._held:
                self.flush()

    def flush(self) -> None:
        """The content has ended, or the rest of it is text."""
        (self._reply.think if self._stage == "thinking" else self._reply.say)(self._held)
        self._held = ""
        self._stage = "text"

    def _open(self) -> None:
        start = self._held.lstrip()
        if len(self._held) - len(start) > MAX_OPENING_CHARACTERS:
            self.flush()
        elif tag := next((tag for tag in _THINK_TAGS if start.startswith(tag)), None):
            self._held = start.removeprefix(tag)
            self._closing = tag.replace("<", "</")
            self._stage = "thinking"
            self.has_thought = True
        elif not any(tag.startswith(start) for tag in _THINK_TAGS):
            self.flush()

    def _think(self) -> None:
        thought, is_closed, rest = self._held.partition(self._closing)
        if is_closed:
            self._stage = "gap"
        else:  # the closing tag may have begun
            thought, rest = self._held[: -len(self._closing)], self._held[-len(self._closing) :]
        self._reply.think(thought)
        self._held = rest


def take_unopened_thought(reply: ModelReply) -> None:
    """Some chat templates write `<think>` themselves, so the content has only the closing tag."""
    text = "".join(reply.text)
    if reply.reasoning or not (closing := _LONE_CLOSING.search(text)):
        return
    thought = text[: closing.start()]
    if "<think>" not in thought and not _is_in_a_fence(thought):
        reply.reasoning, reply.text = [thought], [text[closing.end() :].lstrip("\n")]


def split_calls(text: str) -> tuple[str, list[DraftCall]] | None:
    """The prose, and the calls that end the text. None if it ends in no call; no calls if they cannot be read.

    Markup in a code fence, or with prose after it, is the model talking about a call.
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


def _is_in_a_fence(before: str) -> bool:
    return len(_FENCE.findall(before)) % 2 == 1


def _calls(markup: str) -> Iterator[DraftCall]:
    """Raises unless the whole of the markup is calls."""
    at = 0
    for _ in range(MAX_TEXT_CALLS + 1):
        at = wrapper.end() if (wrapper := _WRAPPER.match(markup, at)) else at
        if at == len(markup):
            return
        calls, at = _calls_at(markup, at)
        yield from calls
    raise ValueError("too many calls")


def _from_json(given: Json) -> DraftCall:
    return DraftCall(name=str(given["name"]), arguments=[as_text(given.get("arguments", given.get("parameters")))])


def _calls_at(markup: str, at: int) -> tuple[list[DraftCall], int]:
    if found := _JSON_CALLS.match(markup, at):
        given = parse_json(found[0])
        return list(map(_from_json, given if isinstance(given, list) else [given])), found.end()
    for call, parameter in _TAGGED_CALLS:
        if found := call.match(markup, at):
            return [DraftCall(name=found[1], arguments=[as_text(_parameters(parameter, found[2]))])], found.end()
    raise ValueError("no call")


def _parameters(parameter: re.Pattern[str], body: str) -> Json:
    """Each must begin where the last ended. A search would scan the rest again from every tag that is left open."""
    given: Json = {}
    at = 0
    while found := parameter.match(body, at):
        given[found[1]] = found[2]
        at = found.end()
    if body[at:].strip():
        raise ValueError("text between the parameters")
    return given
