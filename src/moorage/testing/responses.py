"""The server's side of OpenAI Responses."""

from collections.abc import Iterator

from moorage.testing.dialect import RenderedReply, RequestMessage, RequestRefusedError, halves, parts_of, sse, text_of
from moorage.testing.script import Json

PATH = "/responses"


def turns(body: Json) -> list[RequestMessage]:
    found: list[RequestMessage] = []
    for item, following in zip(body["input"], [*body["input"][1:], {"role": "user"}], strict=True):
        kind, content = item.get("type", "message"), item.get("content", item.get("output"))
        images = [part["image_url"] for part in parts_of(content) if "image_url" in part]
        if kind == "reasoning" and (following.get("role") == "user" or not item.get("encrypted_content")):
            raise RequestRefusedError("a reasoning item lacks its encrypted content, or the item that it led to")
        if kind in ("function_call", "custom_tool_call"):
            arguments = item["arguments"] if kind == "function_call" else {"input": item["input"]}
            found += [] if found[-1].role == "assistant" else [RequestMessage("assistant")]
            found[-1].calls.append((item["call_id"], item["name"], arguments))
        elif kind != "reasoning":
            role = item.get("role", "tool")
            found.append(RequestMessage(role, text_of(content), [], item.get("call_id", ""), images))
    return found


def tool_names(body: Json) -> list[str]:
    return [tool["name"] for tool in body.get("tools", ()) if tool["type"] != "web_search"]


def opening(answer: RenderedReply) -> Iterator[bytes]:
    yield _event("created", response={"id": "scripted", "object": "response", "output": []})
    if answer.reasoning:
        yield _event("output_item.added", output_index=0, item={"type": "reasoning", "id": "rs", "summary": []})
        yield _event("reasoning_summary_text.delta", output_index=0, item_id="rs", delta=answer.reasoning)
        yield _event("output_item.done", output_index=0, item=_reasoning(answer)[0])
    where = {"output_index": len(_reasoning(answer)), "item_id": "msg", "content_index": 0}
    yield _event("output_item.added", **where, item=_message([]))
    yield _event("content_part.added", **where, part={"type": "output_text", "text": "", "annotations": []})
    yield from (_event("output_text.delta", **where, delta=piece, logprobs=[]) for piece in answer.pieces())


def closing(answer: RenderedReply) -> Iterator[bytes]:
    response = whole(answer)
    for index, item in list(enumerate(response["output"]))[len(_reasoning(answer)) :]:
        if item["type"] == "function_call":
            yield _event("output_item.added", output_index=index, item=item | {"arguments": ""})
            for half in halves(item["arguments"]):
                yield _event("function_call_arguments.delta", output_index=index, item_id=item["id"], delta=half)
        yield _event("output_item.done", output_index=index, item=item)
    yield _event("completed", response=response)


def whole(answer: RenderedReply) -> Json:
    calls = [
        {"type": "function_call", "id": f"fc_{key}", "call_id": key, "name": name, "arguments": arguments}
        for key, name, arguments in answer.calls
    ]
    used = answer.usage
    details = {"cached_tokens": used.cache_read, "cache_write_tokens": used.cache_write}
    usage = {"input_tokens": used.prompt, "input_tokens_details": details, "output_tokens": used.output}
    usage |= {"total_tokens": used.prompt + used.output, "output_tokens_details": {"reasoning_tokens": 0}}
    output = [*_reasoning(answer), _message([{"type": "output_text", "text": answer.text, "annotations": []}]), *calls]
    return {"id": "scripted", "object": "response", "status": "completed", "output": output, "usage": usage}


def _reasoning(answer: RenderedReply) -> list[Json]:
    summary = [{"type": "summary_text", "text": answer.reasoning}]
    item = {"type": "reasoning", "id": "rs", "summary": summary, "encrypted_content": answer.signature}
    return [item] if answer.reasoning else []


def _message(content: list[Json]) -> Json:
    return {"type": "message", "id": "msg", "role": "assistant", "status": "completed", "content": content}


def _event(kind: str, **fields: object) -> bytes:
    return sse({"type": f"response.{kind}", "sequence_number": 0, **fields})
