"""The server's side of OpenAI chat completions."""

from collections.abc import Iterator

from moorage.testing.dialect import RenderedReply, RequestMessage, RequestRefusedError, halves, parts_of, sse, text_of
from moorage.testing.script import Json

PATH = "/chat/completions"

_HEAD = {"id": "scripted", "object": "chat.completion.chunk", "created": 0, "model": "scripted"}


def turns(body: Json) -> Iterator[RequestMessage]:
    for message in body["messages"]:
        content, calls = message.get("content"), message.get("tool_calls", ())
        images = [part["image_url"]["url"] for part in parts_of(content) if "image_url" in part]
        if calls == [] or (images and message["role"] != "user"):
            raise RequestRefusedError("tool_calls is an empty list, or a picture is not the user's")
        named = [(call["id"], call["function"]["name"], call["function"]["arguments"]) for call in calls]
        yield RequestMessage(message["role"], text_of(content), named, message.get("tool_call_id", ""), images)


def tool_names(body: Json) -> list[str]:
    return [tool["function"]["name"] for tool in body.get("tools", ())]


def opening(answer: RenderedReply) -> Iterator[bytes]:
    yield _chunk({"role": "assistant"})
    if answer.reasoning:
        yield _chunk({"reasoning_content": answer.reasoning})
    yield from (_chunk({"content": piece}) for piece in answer.pieces())


def closing(answer: RenderedReply) -> Iterator[bytes]:
    for index, (call_id, name, arguments) in enumerate(answer.calls):
        head = {"index": index, "id": call_id, "type": "function", "function": {"name": name, "arguments": ""}}
        yield _chunk({"tool_calls": [head]})
        yield from (_chunk({"tool_calls": [{"index": index, "function": {"arguments": h}}]}) for h in halves(arguments))
    yield _chunk({}, "tool_calls" if answer.calls else "stop")
    yield sse(_HEAD | {"choices": [], "usage": _usage(answer)}) + b"data: [DONE]\n\n"


def whole(answer: RenderedReply) -> Json:
    choice = {"index": 0, "message": {"role": "assistant", "content": answer.text}, "finish_reason": "stop"}
    return _HEAD | {"object": "chat.completion", "choices": [choice], "usage": _usage(answer)}


def _usage(answer: RenderedReply) -> Json:
    used = answer.usage
    counts = {"prompt_tokens": used.prompt, "completion_tokens": used.output, "total_tokens": used.prompt + used.output}
    cached = {"cached_tokens": used.cache_read, "cache_write_tokens": used.cache_write}
    return {**counts, "prompt_tokens_details": cached}


def _chunk(delta: Json, finish: str | None = None) -> bytes:
    return sse(_HEAD | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})
