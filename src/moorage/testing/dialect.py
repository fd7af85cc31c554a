"""What the scripted model's wire formats share: the rules that a history must keep, and the reply to be sent."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from moorage.core.values import Usage
from moorage.testing.script import Json, Reply

BYTES_PER_TOKEN = 4
MAX_IMAGE_CHARACTERS = 5 << 20

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_ADDED_TOOL = re.compile(r'(?m)^\{"name":"([\w-]+)","description":')
_GONE_TOOLS = re.compile(r"These tools are gone: ([\w, -]+)\.")
_IMAGE = re.compile(r"data:image/(png;base64,iVBOR|jpeg;base64,/9j/|gif;base64,R0lGOD|webp;base64,UklGR)")


class RequestRefusedError(Exception):
    """The request breaks a rule of its wire format."""


@dataclass
class RequestMessage:
    """A message in any format. `calls` are ids, names and arguments; `answers` is a result's call id."""

    role: str
    text: str = ""
    calls: list[tuple[str, str, Any]] = field(default_factory=list)
    answers: str = ""
    images: list[str] = field(default_factory=list)


class RenderedReply:
    def __init__(self, reply: Reply, serial: int, request_bytes: int) -> None:
        self.reasoning = reply.reasoning
        self.signature = f"sig{serial:05}"  # valid base64
        self.calls = [
            (f"call_{serial}_{n}", c.name, c.arguments if isinstance(c.arguments, str) else json.dumps({**c.arguments}))
            for n, c in enumerate(reply.calls)
        ]
        self._reply, self._request_bytes = reply, request_bytes
        self._unsent = filter(None, [reply.text] if isinstance(reply.text, str) else reply.text)
        self._sent: list[str] = []

    def pieces(self) -> Iterator[str]:
        for piece in self._unsent:
            self._sent.append(piece)
            yield piece

    @property
    def text(self) -> str:
        self._sent += self._unsent
        return "".join(self._sent)

    @property
    def usage(self) -> Usage:
        written = len(self.text) + sum(len(arguments) for _, _, arguments in self.calls)
        estimate = Usage(input=self._request_bytes // BYTES_PER_TOKEN, output=written // BYTES_PER_TOKEN + 1)
        return self._reply.usage or estimate


class Dialect(Protocol):
    PATH: str

    def turns(self, body: Json) -> Iterable[RequestMessage]: ...

    def tool_names(self, body: Json) -> list[str]: ...

    def opening(self, answer: RenderedReply) -> Iterable[bytes]:
        """Returns the stream up to the end of the text."""

    def closing(self, answer: RenderedReply) -> Iterable[bytes]: ...

    def whole(self, answer: RenderedReply) -> Json: ...


def text_of(content: Any) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def parts_of(content: Any) -> list[Json]:
    return content if isinstance(content, list) else []


def halves(text: str) -> list[str]:
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def sse(data: Json) -> bytes:
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def faults(body: Json, turns: list[RequestMessage], tools: list[str]) -> Iterator[str]:
    if body.get("tools") == []:
        yield "tools is an empty list"
    names = [*tools, *(name for turn in turns for _, name, _ in turn.calls)]
    yield from (f"the tool name {name!r} is not legal" for name in names if not _NAME.fullmatch(name))
    owed: list[str] = []
    seen: set[str] = set()
    for number, turn in enumerate(turns):
        if turn.role == "tool" and turn.answers not in owed:
            yield f"message {number} answers no open call"
        elif turn.role == "tool":
            owed.remove(turn.answers)
        elif owed:
            yield f"message {number} comes before the results of {', '.join(owed)}"
        if not (turn.calls or turn.text.strip() or turn.images):
            yield f"message {number} is empty"
        for call_id, name, arguments in turn.calls:
            if not call_id.strip() or call_id in seen:
                yield f"the call id {call_id!r} is blank or repeated"
            if not _is_object(arguments):
                yield f"the arguments of {name} are not a valid JSON object"
            seen.add(call_id)
            owed.append(call_id)
        if any(not _IMAGE.match(url) or len(url) > MAX_IMAGE_CHARACTERS for url in turn.images):
            yield f"message {number} has a picture that is mislabelled or too large"
    last = next((turn for turn in reversed(turns) if turn.role != "system"), turns[-1])
    if owed or last.role not in ("user", "tool"):
        yield "the history does not end with the user's message or with every result"


def _is_object(arguments: Any) -> bool:
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
        json.dumps({**parsed}, ensure_ascii=False).encode()
    except (ValueError, TypeError):
        return False
    return True


def with_appended(tools: list[str], turns: list[RequestMessage]) -> list[str]:
    """Returns the tools that the request lists, with those that the host's notices have since added or withdrawn."""
    names = dict.fromkeys(tools)
    for turn in turns:
        if turn.role != "assistant" and "<host-notice>" in turn.text:
            names |= dict.fromkeys(_ADDED_TOOL.findall(turn.text))
            for gone in _GONE_TOOLS.findall(turn.text):
                names = {name: None for name in names if name not in gone.split(", ")}
    return list(names)
