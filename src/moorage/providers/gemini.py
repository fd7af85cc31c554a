"""The wire format of Gemini's generateContent API."""

import re
from collections.abc import Sequence
from urllib.parse import quote

import msgspec

from moorage.config.endpoint import Endpoint
from moorage.core.history import InputEntry
from moorage.core.values import ToolCall
from moorage.providers import wire
from moorage.providers.errors import classify
from moorage.providers.models import effort_for, traits_of
from moorage.providers.output_schemas import native_schema
from moorage.providers.tool_schemas import tools_for
from moorage.providers.wire import ImageData, Json, ModelReply, RequestEntry, RequestOptions

_SIGNATURE = "thoughtSignature"
_UNSIGNED = "skip_thought_signature_validator"  # Google's placeholder signature for another model's call
_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192}  # Gemini 2 has budgets in place of levels
_LEVELS = {"none": "minimal", "xhigh": "high", "max": "high"}
_FILTERED = re.compile(r"SAFETY|RECITATION|BLOCKLIST|PROHIBITED_CONTENT|SPII|MODEL_ARMOR|LANGUAGE|ESCALATION|^PUP_")
_FINISHES: dict[str, wire.Finish] = {"STOP": "stop", "MAX_TOKENS": "length"}


class Gemini(wire.WireFormat):
    sends_call_ids = True

    def address(self, endpoint: Endpoint, *, stream: bool) -> str:
        model = quote(endpoint.model_name.removeprefix("models/"))
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return wire.join_url(endpoint.base_url, f"models/{model}:{method}", version="v1beta")

    def listing_address(self, endpoint: Endpoint) -> str | None:
        return wire.join_url(endpoint.base_url, "models?pageSize=1000", version="v1beta")

    def headers(self, endpoint: Endpoint) -> dict[str, str]:
        return wire.key_in("x-goog-api-key", endpoint)

    def encode(self, item: RequestEntry, image_data: ImageData, endpoint: Endpoint, *, after_results: bool) -> bytes:
        if isinstance(item, InputEntry):
            return wire.items([{"role": "user", "parts": [{"text": item.text}, *_images(item, image_data)]}])
        layout = item.replay.get("parts") or [
            *([{"text": item.text}] if item.text else []),
            *({"functionCall": {}} | ({} if n else {_SIGNATURE: _UNSIGNED}) for n in range(len(item.calls))),
        ]
        calls = ({**self._id_of(c), "name": c.name, "args": msgspec.Raw(c.arguments)} for c, _ in item.calls)
        parts = [part | {"functionCall": next(calls)} if "functionCall" in part else part for part in layout]
        results = [_result(self._id_of(call) | {"name": call.name}, result) for call, result in item.calls]
        images = [image for _, result in item.calls for image in _images(result, image_data)]
        turns = (("model", parts), ("user", results), ("user", images))
        return wire.items([{"role": role, "parts": content} for role, content in turns if content])

    def _id_of(self, call: ToolCall) -> Json:
        return {"id": call.id} if self.sends_call_ids else {}

    def assemble(self, options: RequestOptions, entries: Sequence[bytes]) -> bytes:
        endpoint = options.endpoint
        generation: Json = {"maxOutputTokens": options.max_tokens} if options.max_tokens else {}
        if thinking := _thinking(endpoint, is_streamed=options.stream):
            generation["thinkingConfig"] = thinking
        if schema := native_schema(options):
            generation |= {"responseMimeType": "application/json", "responseJsonSchema": schema}
        fields: Json = {"systemInstruction": {"parts": [{"text": options.system}]}, "generationConfig": generation}
        if options.tools:
            declarations = [
                {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
                for tool in tools_for(endpoint, options.tools)
            ]
            fields["tools"] = [{"functionDeclarations": declarations}]
        return wire.with_last_array(fields, "contents", entries)

    def reader(self, reply: ModelReply) -> "GeminiReader":
        return GeminiReader(reply)


def _thinking(endpoint: Endpoint, *, is_streamed: bool) -> Json:
    style, effort = traits_of(endpoint).thinking, effort_for(endpoint)
    thinks = effort != "none" and (effort is not None or (is_streamed and style in ("budget", "level")))
    shown: Json = {"includeThoughts": True} if thinks and wire.allows(endpoint, "summaries") else {}
    if effort is None:
        return shown
    if style == "budget":
        return shown | {"thinkingBudget": _BUDGETS.get(effort, 24_576)}
    return shown | {"thinkingLevel": _LEVELS.get(effort, effort).upper()}


def _result(call: Json, result: InputEntry) -> Json:
    response = {"error" if result.is_error else "output": result.text}
    return {"functionResponse": {**call, "response": response}}


def _images(entry: InputEntry, image_data: ImageData) -> list[Json]:
    return [{"inlineData": {"mimeType": image.media_type, "data": image_data[image.blob]}} for image in entry.images]


class GeminiReader(wire.ReplyReader):
    def __init__(self, reply: ModelReply) -> None:
        self._reply = reply
        self._layout: list[Json] = []

    def read(self, event: Json) -> bool:
        reply = self._reply
        if event.get("error"):
            raise classify(event)
        if (usage := event.get("usageMetadata")) and usage.get("promptTokenCount"):
            output = wire.tokens(usage.get("candidatesTokenCount")) + wire.tokens(usage.get("thoughtsTokenCount"))
            cached = usage.get("cachedContentTokenCount")
            reply.usage = wire.usage_with_cache_inside(usage["promptTokenCount"], output, cached)
        if blocked := (feedback := event.get("promptFeedback") or {}).get("blockReason"):
            reply.finish = "filtered"
            reply.refusal = str(feedback.get("blockReasonMessage") or blocked)
        for candidate in (event.get("candidates") or ())[:1]:
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._add_part(part)
            if (reason := candidate.get("finishReason")) and reason != "FINISH_REASON_UNSPECIFIED":
                self._finish(reason, candidate.get("finishMessage"))
        return False

    def _finish(self, reason: str, message: object) -> None:
        """Treat an unknown finish reason as a failure. Google often adds reasons, and none has meant success."""
        reply = self._reply
        reply.finish = "filtered" if _FILTERED.search(reason) else _FINISHES.get(reason, "stop")
        if reply.finish == "filtered":
            reply.refusal = str(message or reason)
        elif reason not in _FINISHES:
            reply.fault = reason

    def _add_part(self, part: Json) -> None:
        """Keep a signed part separate from its neighbours, since its signature must be replayed on that same part."""
        reply, layout = self._reply, self._layout
        signature = {_SIGNATURE: part[_SIGNATURE]} if part.get(_SIGNATURE) else {}
        if signature:
            reply.replay = {"parts": layout}
        if call := part.get("functionCall"):
            reply.add_call(call.get("id"), call.get("name"), call.get("args"))
            layout.append({"functionCall": {}, **signature})
            return
        text, is_thought = part.get("text") or "", bool(part.get("thought"))
        (reply.add_reasoning if is_thought else reply.add_text)(text)
        if signature:
            layout.append({"text": text, **({"thought": True} if is_thought else {}), **signature})
        elif text and not is_thought and layout and layout[-1].keys() == {"text"}:
            wire.extend(layout[-1], "text", text)
        elif text and not is_thought:
            layout.append({"text": text})
