"""The wire format of OpenAI's Responses API. The provider stores nothing, so encrypted reasoning is sent back to it."""

from collections.abc import Sequence
from typing import Any

from moorage.config.endpoint import Endpoint
from moorage.core.aliases import APPLY_PATCH
from moorage.core.history import InputEntry
from moorage.core.text import parse_json
from moorage.core.values import ToolCall, ToolSpec
from moorage.providers import wire
from moorage.providers.errors import classify
from moorage.providers.models import effort_for, traits_of
from moorage.providers.output_schemas import native_schema, openai_schema
from moorage.providers.tool_schemas import tools_for
from moorage.providers.wire import ImageData, Json, ModelReply, RequestEntry, RequestOptions

_CALL = {"type": "function_call"}  # marks a call's place among the replayed items
_FREE_TEXT = "custom_tool_call"
_FINISHES: dict[str, wire.Finish] = {"max_output_tokens": "length", "content_filter": "filtered"}
_TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
_REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")


class OpenAIResponses(wire.WireFormat):
    def address(self, endpoint: Endpoint, *, stream: bool) -> str:
        return wire.join_url(endpoint.base_url, "responses")

    def encode(self, item: RequestEntry, image_data: ImageData, endpoint: Endpoint, *, after_results: bool) -> bytes:
        if isinstance(item, InputEntry):
            return wire.items([{"type": "message", "role": "user", "content": _content(item, image_data)}])
        layout = item.replay.get("items") or [*([_message(item.text)] if item.text else []), *[_CALL] * len(item.calls)]
        made = [_call(call, endpoint) for call, _ in item.calls]
        results = [
            {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": _content(result, image_data)}
            for call, (_, result) in zip(made, item.calls, strict=True)
        ]
        calls = iter(made)
        return wire.items([*(next(calls) if part == _CALL else part for part in layout), *results])

    def assemble(self, options: RequestOptions, entries: Sequence[bytes]) -> bytes:
        endpoint = options.endpoint
        fields: Json = {"model": endpoint.model_name, "stream": options.stream, "store": False}
        fields["instructions"] = options.system
        if wire.allows(endpoint, "cache_key"):
            fields["prompt_cache_key"] = options.cache_key
        if traits_of(endpoint).thinking != "never":
            fields["include"] = ["reasoning.encrypted_content"]
            if reasoning := _reasoning(endpoint, is_streamed=options.stream):
                fields["reasoning"] = reasoning
        if options.max_tokens:
            fields["max_output_tokens"] = options.max_tokens
        if schema := native_schema(options):
            fields["text"] = {"format": {"type": "json_schema", **openai_schema(schema)}}
        if options.tools:
            fields["tools"] = [_tool(tool, endpoint) for tool in tools_for(endpoint, options.tools)]
        return wire.with_last_array(fields, "input", entries)

    def reader(self, reply: ModelReply) -> "ResponsesReader":
        return ResponsesReader(reply)


def _tool(tool: ToolSpec, endpoint: Endpoint) -> Json:
    """Declare the patch tool as free text if possible, since the model was trained on patches with no JSON escapes."""
    common = {"name": tool.name, "description": tool.description}
    if tool.name == APPLY_PATCH and traits_of(endpoint).takes_free_text:
        return {"type": "custom", **common}
    # `strict` would make every optional argument required.
    return {"type": "function", **common, "parameters": tool.parameters, "strict": False}


def _call(call: ToolCall, endpoint: Endpoint) -> Json:
    named = {"call_id": call.id, "name": call.name}
    if call.replay and traits_of(endpoint).takes_free_text:  # only a free-text call has a `replay`
        return {"type": _FREE_TEXT, **named, "input": parse_json(call.arguments).get("input", "")}
    return {**_CALL, **named, "arguments": call.arguments}


def _reasoning(endpoint: Endpoint, *, is_streamed: bool) -> Json:
    """Assume that an unknown model on OpenAI or Azure reasons: most do, and an Azure deployment may have any name."""
    effort = effort_for(endpoint)
    thinks = effort or traits_of(endpoint).thinking != "unknown" or endpoint.provider_id in ("openai", "azure")
    has_summary = thinks and is_streamed and effort != "none" and wire.allows(endpoint, "summaries")
    return ({"effort": effort} if effort else {}) | ({"summary": "auto"} if has_summary else {})


def _content(entry: InputEntry, image_data: ImageData) -> str | list[Json]:
    urls = (wire.data_url(image, image_data) for image in entry.images)
    images = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in urls]
    return [{"type": "input_text", "text": entry.text}, *images] if images else entry.text


def _message(text: str, phase: object = None) -> Json:
    return {"type": "message", "role": "assistant", "content": text} | ({"phase": phase} if phase else {})


def _text_of(parts: Any) -> str:
    return parts if isinstance(parts, str) else "".join(p.get("text") or p.get("refusal") or "" for p in parts or ())


def _has_refusal(parts: Any) -> bool:
    return isinstance(parts, list) and any(part.get("type") == "refusal" for part in parts)


class _Item:
    def __init__(self, fields: Json) -> None:
        self.fields = fields
        self.streamed: list[str] = []


class ResponsesReader(wire.ReplyReader):
    """Builds the reply from the item events. The final event's `output` supplies what they left out."""

    def __init__(self, reply: ModelReply) -> None:
        self._reply = reply
        self._items: list[_Item] = []
        self._by_key: dict[object, _Item] = {}
        self._is_refusal = False

    def read(self, event: Json) -> bool:
        kind = event.get("type") or ""
        response = event.get("response") or (event if "output" in event else {})
        if usage := response.get("usage"):
            details = usage.get("input_tokens_details") or {}
            cached = (details.get("cached_tokens"), details.get("cache_write_tokens"))
            counts = (usage.get("input_tokens"), usage.get("output_tokens"), *cached)
            self._reply.usage = wire.usage_with_cache_inside(*counts)
        if kind in ("error", "response.failed") or event.get("error") or response.get("error"):
            raise classify(response if response.get("error") else event)
        if kind in ("response.output_item.added", "response.output_item.done"):
            self._find_or_add_item(event, event["item"]["type"], is_new=kind.endswith("added")).fields |= event["item"]
        elif kind in _TEXT_DELTAS:
            self._add_delta(event, "message")
            self._is_refusal |= kind == "response.refusal.delta"
            self._reply.add_text(event["delta"])
        elif kind in _REASONING_DELTAS:
            self._add_delta(event, "reasoning")
            self._reply.add_reasoning(event["delta"])
        elif kind == "response.reasoning_summary_part.added" and self._reply.reasoning:
            self._reply.add_reasoning("\n\n")
        elif kind == "response.function_call_arguments.delta":
            self._add_delta(event, "function_call")
        elif kind == "response.custom_tool_call_input.delta":
            self._add_delta(event, _FREE_TEXT)
        elif kind in ("response.completed", "response.incomplete", "response.done") or response is event:
            self._finish(response)
            return True
        return False

    def _find_or_add_item(self, event: Json, kind: str, *, is_new: bool = False) -> _Item:
        """Find the item that an event is about. Servers identify it by index, by id, by call id, or not at all."""
        fields = event.get("item", {})
        names = (event.get("output_index"), event.get("item_id") or fields.get("id"), fields.get("call_id"))
        keys: list[object] = [(kind, name) for name in names if name is not None]
        latest = [] if fields and keys else [kind]
        item = None if is_new else next(filter(None, map(self._by_key.get, [*keys, *latest])), None)
        if item is None:
            self._items.append(item := _Item({"type": kind}))
            self._reply.has_open_block = True
        self._by_key |= dict.fromkeys([*keys, kind], item)
        return item

    def _add_delta(self, event: Json, kind: str) -> None:
        self._find_or_add_item(event, kind).streamed.append(event["delta"])

    def _finish(self, response: Json) -> None:
        reply = self._reply
        layout: list[Json] = []
        if not self._items:
            self._items = [_Item(fields) for fields in response.get("output") or ()]
        self._take_encrypted_content(response.get("output") or ())
        for item in self._items:
            fields, streamed = item.fields, "".join(item.streamed)
            call_id, name = fields.get("call_id"), fields.get("name")
            if fields["type"] == "function_call":
                reply.add_call(call_id, name, fields.get("arguments") or streamed)
                layout.append(_CALL)
            elif fields["type"] == _FREE_TEXT:
                reply.add_call(call_id, name, {"input": fields.get("input") or streamed}, replay={"type": _FREE_TEXT})
                layout.append(_CALL)
            elif fields["type"] == "message" and (text := streamed or _text_of(fields.get("content"))):
                reply.add_text("" if streamed else text)
                self._is_refusal |= _has_refusal(fields.get("content"))
                layout += [_message(text, fields.get("phase"))] if text.strip() else []
            elif fields["type"] == "reasoning":
                if not streamed:
                    reply.add_reasoning(_text_of(fields.get("summary")) or _text_of(fields.get("content")))
                # With no content, the id would refer to nothing.
                if fields.get("encrypted_content") or fields.get("content"):
                    replayed = {key: value for key, value in fields.items() if key != "status" and value is not None}
                    layout.append({"summary": []} | replayed)
        while layout and layout[-1]["type"] == "reasoning":  # the server refuses reasoning that no item follows
            layout.pop()
        if any(part["type"] == "reasoning" or "phase" in part for part in layout):
            reply.replay = {"items": layout}
        reason = (response.get("incomplete_details") or {}).get("reason")
        reply.finish = "filtered" if self._is_refusal else _FINISHES.get(str(reason), "stop")
        if self._is_refusal:
            reply.refusal = "".join(reply.text)
        elif reply.finish == "stop" and (reason or response.get("status") in ("incomplete", "cancelled")):
            reply.fault = str(reason or response["status"])

    def _take_encrypted_content(self, output: Sequence[Json]) -> None:
        """Copy encrypted reasoning from the final event, where alone Azure sends it. A gateway may change the ids."""
        final = [fields for fields in output if fields.get("type") == "reasoning"]
        by_id = {fields.get("id"): fields for fields in final}
        streamed = [item.fields for item in self._items if item.fields["type"] == "reasoning"]
        for number, fields in enumerate(streamed):
            same = by_id.get(fields.get("id")) or (final[number] if len(final) == len(streamed) else {})
            if same.get("encrypted_content") and not fields.get("encrypted_content"):
                fields |= same
