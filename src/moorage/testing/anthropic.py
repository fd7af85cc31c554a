"""The server's side of Anthropic messages."""

import re
from collections.abc import Iterator

from moorage.testing.dialect import RenderedReply, RequestMessage, RequestRefusedError, halves, parts_of, sse, text_of
from moorage.testing.script import Json

PATH = "/messages"


def turns(body: Json) -> Iterator[RequestMessage]:
    if not body.get("max_tokens") or body["messages"][0]["role"] != "user":
        raise RequestRefusedError("max_tokens is missing, or the first message is not the user's")
    for message in body["messages"]:
        blocks = parts_of(message["content"])
        calls = [(block["id"], block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
        if not all(block.get(key, "x").strip() for block in blocks for key in ("text", "signature")):
            raise RequestRefusedError("a text or a signature is blank")
        if not all(re.fullmatch(r"[\w-]+", call_id, re.ASCII) for call_id, _, _ in calls):
            raise RequestRefusedError("a call id has an illegal character")
        results = [block for block in blocks if block["type"] == "tool_result"]
        for r in results:
            yield RequestMessage("tool", text_of(r["content"]), [], r["tool_use_id"], _images(r["content"]))
        if len(results) < max(1, len(blocks)):
            yield RequestMessage(message["role"], text_of(message["content"]), calls, "", _images(blocks))


def _images(content: object) -> list[str]:
    sources = [block["source"] for block in parts_of(content) if block["type"] == "image"]
    return [f"data:{source['media_type']};base64,{source['data']}" for source in sources]


def tool_names(body: Json) -> list[str]:
    return [tool["name"] for tool in body.get("tools", ())]


def opening(answer: RenderedReply) -> Iterator[bytes]:
    yield sse({"type": "message_start", "message": _message([], {"input_tokens": 0, "output_tokens": 0})})
    if answer.reasoning:
        yield _start(0, {"type": "thinking", "thinking": "", "signature": ""})
        yield _delta(0, "thinking", thinking=answer.reasoning) + _delta(0, "signature", signature=answer.signature)
        yield _stop(0)
    yield _start(index := int(bool(answer.reasoning)), {"type": "text", "text": ""})
    yield from (_delta(index, "text", text=piece) for piece in answer.pieces())


def closing(answer: RenderedReply) -> Iterator[bytes]:
    yield _stop(text_index := int(bool(answer.reasoning)))
    for index, (call_id, name, arguments) in enumerate(answer.calls, text_index + 1):
        yield _start(index, {"type": "tool_use", "id": call_id, "name": name, "input": {}})
        yield from (_delta(index, "input_json", partial_json=half) for half in halves(arguments))
        yield _stop(index)
    end = {"stop_reason": "tool_use" if answer.calls else "end_turn", "stop_sequence": None}
    yield sse({"type": "message_delta", "delta": end, "usage": _usage(answer)}) + sse({"type": "message_stop"})


def whole(answer: RenderedReply) -> Json:
    return _message([{"type": "text", "text": answer.text}], _usage(answer)) | {"stop_reason": "end_turn"}


def _message(content: list[Json], usage: Json) -> Json:
    identity = {"id": "msg", "type": "message", "role": "assistant", "model": "scripted"}
    return {**identity, "content": content, "usage": usage}


def _usage(answer: RenderedReply) -> Json:
    used = answer.usage
    cached = {"cache_read_input_tokens": used.cache_read, "cache_creation_input_tokens": used.cache_write}
    return {"input_tokens": used.input, "output_tokens": used.output, **cached}


def _start(index: int, block: Json) -> bytes:
    return sse({"type": "content_block_start", "index": index, "content_block": block})


def _delta(index: int, kind: str, **fields: str) -> bytes:
    return sse({"type": "content_block_delta", "index": index, "delta": {"type": f"{kind}_delta", **fields}})


def _stop(index: int) -> bytes:
    return sse({"type": "content_block_stop", "index": index})
