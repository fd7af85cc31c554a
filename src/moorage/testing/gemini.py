"""The server's side of Gemini generateContent."""

import json
from collections.abc import Iterator

from moorage.testing.dialect import RenderedReply, RequestMessage, RequestRefusedError, sse, text_of
from moorage.testing.script import Json

PATH = "enerateContent"  # in both generateContent and streamGenerateContent


def turns(body: Json) -> Iterator[RequestMessage]:
    for content in body["contents"]:
        parts = content["parts"]
        calling = [part for part in parts if "functionCall" in part]
        if calling and not calling[0].get("thoughtSignature"):
            raise RequestRefusedError("a step's first call lacks its thought signature")
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        for result in results:
            yield RequestMessage("tool", "".join(result["response"].values()), [], result["id"])
        if len(results) < max(1, len(parts)):
            calls = [(call["id"], call["name"], call["args"]) for call in (part["functionCall"] for part in calling)]
            inline = [part["inlineData"] for part in parts if "inlineData" in part]
            images = [f"data:{image['mimeType']};base64,{image['data']}" for image in inline]
            role = {"user": "user", "model": "assistant"}[content["role"]]
            yield RequestMessage(role, text_of(parts), calls, "", images)


def tool_names(body: Json) -> list[str]:
    return [function["name"] for tool in body.get("tools", ()) for function in tool.get("functionDeclarations", ())]


def opening(answer: RenderedReply) -> Iterator[bytes]:
    if answer.reasoning:
        yield sse(_chunk([{"text": answer.reasoning, "thought": True}]))
    yield from (sse(_chunk([{"text": piece}])) for piece in answer.pieces())


def closing(answer: RenderedReply) -> Iterator[bytes]:
    parts: list[Json] = [{"functionCall": {"name": name, "args": json.loads(text)}} for _, name, text in answer.calls]
    parts = parts or [{"text": ""}]
    parts[0]["thoughtSignature"] = answer.signature
    yield sse(_last(answer, parts))


def whole(answer: RenderedReply) -> Json:
    return _last(answer, [{"text": answer.text}])


def _last(answer: RenderedReply, parts: list[Json]) -> Json:
    used = answer.usage
    counts = {"promptTokenCount": used.prompt, "candidatesTokenCount": used.output}
    return _chunk(parts, finishReason="STOP") | {"usageMetadata": counts | {"cachedContentTokenCount": used.cache_read}}


def _chunk(parts: list[Json], **more: str) -> Json:
    return {"candidates": [{"content": {"role": "model", "parts": parts}, **more}]}
