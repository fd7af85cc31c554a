"""The server's side of chat completions, as strict as the strictest real providers."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from moorage.testing.script import Call, Json, Reply

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_IMAGE = re.compile(r"data:image/(png;base64,iVBOR|jpeg;base64,/9j/|gif;base64,R0lGOD|webp;base64,UklGR)")
MAX_IMAGE_CHARACTERS = 5 << 20


def text_of(content: Any) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def texts(body: Json, role: str) -> list[str]:
    return [text_of(message.get("content")) for message in body["messages"] if message["role"] == role]


def tool_names(body: Json) -> list[str]:
    return [tool["function"]["name"] for tool in body.get("tools", ())]


def faults(body: Json) -> Iterator[str]:
    if body.get("tools") == []:
        yield "tools is an empty list"
    yield from (f"the tool name {name!r} is not legal" for name in tool_names(body) if not _NAME.fullmatch(name))
    owed: list[str] = []
    seen: set[str] = set()
    for number, message in enumerate(body["messages"]):
        role, calls = message["role"], message.get("tool_calls", ())
        if role == "tool" and message["tool_call_id"] not in owed:
            yield f"message {number} answers no open call"
        elif role == "tool":
            owed.remove(message["tool_call_id"])
        elif owed:
            yield f"message {number} comes before the results of {', '.join(owed)}"
        if calls == [] or not (calls or text_of(message.get("content")).strip()):
            yield f"message {number} is empty"
        for call in calls:
            if not call["id"].strip() or call["id"] in seen:
                yield f"the call id {call['id']!r} is blank or repeated"
            yield from _call_faults(call["function"])
            seen.add(call["id"])
            owed.append(call["id"])
        for part in message["content"] if isinstance(message.get("content"), list) else ():
            url = part.get("image_url", {}).get("url")
            if url and (role != "user" or not _IMAGE.match(url) or len(url) > MAX_IMAGE_CHARACTERS):
                yield f"message {number} has a picture that is misplaced, mislabelled or too large"
    if owed or body["messages"][-1]["role"] not in ("user", "tool"):
        yield "the history does not end with the user's message or with every result"


def _call_faults(function: Json) -> Iterator[str]:
    if not _NAME.fullmatch(function["name"]):
        yield f"the name {function['name']!r} is not legal"
    try:
        json.dumps({**json.loads(function["arguments"])}, ensure_ascii=False).encode()
    except (ValueError, TypeError):
        yield f"the arguments of {function['name']} are not a valid JSON object"


def error(message: str) -> bytes:
    return json.dumps({"error": {"message": message, "type": "error"}}).encode()


def opening(reply: Reply, pieces: Iterable[str]) -> Iterator[bytes]:
    yield _chunk({"role": "assistant"})
    if reply.reasoning:
        yield _chunk({"reasoning_content": reply.reasoning})
    yield from (_chunk({"content": piece}) for piece in pieces)


def closing(reply: Reply, serial: int, usage: tuple[int, int]) -> Iterator[bytes]:
    for index, call in enumerate(reply.calls):
        arguments = arguments_of(call)
        head = {"id": f"call_{serial}_{index}", "type": "function", "function": {"name": call.name, "arguments": ""}}
        yield _chunk({"tool_calls": [{"index": index, **head}]})
        for piece in (arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :]):
            yield _chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield _chunk({}, "tool_calls" if reply.calls else "stop")
    counts = {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    yield _event({"choices": [], "usage": counts}) + b"data: [DONE]\n\n"


def arguments_of(call: Call) -> str:
    return call.arguments if isinstance(call.arguments, str) else json.dumps(dict(call.arguments))


def _chunk(delta: Json, finish: str | None = None) -> bytes:
    return _event({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


def _event(fields: Json) -> bytes:
    head = {"id": "scripted", "object": "chat.completion.chunk", "created": 0, "model": "scripted"}
    return f"data: {json.dumps(head | fields)}\n\n".encode()
