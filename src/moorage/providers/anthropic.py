"""The wire format of Anthropic's Messages API."""

from collections.abc import Sequence

import msgspec

from moorage.config.endpoint import Endpoint
from moorage.core.errors import OVERFLOW
from moorage.core.history import InputEntry
from moorage.core.values import Usage
from moorage.providers import wire
from moorage.providers.errors import ProviderError, classify
from moorage.providers.models import effort_for, output_limit, traits_of
from moorage.providers.output_schemas import native_schema
from moorage.providers.tool_schemas import tools_for
from moorage.providers.wire import ImageData, Json, ModelReply, RequestEntry, RequestOptions

API_VERSION = "2023-06-01"
MIN_THINKING_TOKENS = 1024

_CALL = {"type": "tool_use"}  # marks a call's place among the replayed blocks
CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_BUDGETS = {"minimal": MIN_THINKING_TOKENS, "low": 2048, "medium": 8192}
# If a long input does not stream, the server looks stalled.
_LONG_INPUT_TOOLS = ("Write", "Edit", "Bash", "ProposePlan")
_FINISHES: dict[str, wire.Finish] = {"max_tokens": "length", "refusal": "filtered"}
_FAILED_FINISHES = ("pause_turn", "schema_enforcement_failed")
_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")


class Anthropic(wire.WireFormat):
    def address(self, endpoint: Endpoint, *, stream: bool) -> str:
        return wire.join_url(endpoint.base_url, "messages", version="v1")

    def listing_address(self, endpoint: Endpoint) -> str | None:
        return wire.join_url(endpoint.base_url, "models?limit=1000", version="v1")

    def headers(self, endpoint: Endpoint) -> dict[str, str]:
        return {"anthropic-version": API_VERSION, **wire.key_in("x-api-key", endpoint)}

    def encode(self, item: RequestEntry, image_data: ImageData, endpoint: Endpoint, *, after_results: bool) -> bytes:
        if isinstance(item, InputEntry):
            return wire.items([{"role": "user", "content": _content(item, image_data)}])
        plain = [*([{"type": "text", "text": item.text}] if item.text else []), *[_CALL] * len(item.calls)]
        # A signature covers everything before its block, so the server would refuse the block after a compaction.
        layout = item.replay.get("blocks", plain) if item.follows_the_same_history else plain
        calls = ({**_CALL, "id": c.id, "name": c.name, "input": msgspec.Raw(c.arguments)} for c, _ in item.calls)
        messages = [{"role": "assistant", "content": [next(calls) if block == _CALL else block for block in layout]}]
        results = [
            {
                "type": "tool_result",
                "tool_use_id": call.id,
                "content": _content(entry, image_data),
                "is_error": entry.is_error,
            }
            for call, entry in item.calls
        ]
        return wire.items([*messages, {"role": "user", "content": results}] if results else messages)

    def assemble(self, options: RequestOptions, entries: Sequence[bytes]) -> bytes:
        return wire.with_last_array(self.fields(options), "messages", entries)

    def fields(self, options: RequestOptions) -> Json:
        endpoint = options.endpoint
        limit = options.max_tokens or output_limit(endpoint)
        fields: Json = {"model": endpoint.model_name, "stream": options.stream, "max_tokens": limit}
        fields |= _thinking(endpoint, limit, is_streamed=options.stream)
        if schema := native_schema(options):
            output = {"format": {"type": "json_schema", "schema": schema}}
            fields["output_config"] = fields.get("output_config", {}) | output
        # A top-level cache mark moves to the end of the history by itself, so no earlier byte has to change.
        cached = CACHE_MARK if options.stream and wire.allows(endpoint, "cache_marks") else {}
        fields |= cached | {"system": [{"type": "text", "text": options.system, **cached}]}
        if options.tools:
            is_eager = traits_of(endpoint).family == "claude" and wire.allows(endpoint, "eager_input")
            fields["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                | ({"eager_input_streaming": True} if is_eager and tool.name in _LONG_INPUT_TOOLS else {})
                for tool in tools_for(endpoint, options.tools)
            ]
        return fields

    def reader(self, reply: ModelReply) -> "AnthropicReader":
        return AnthropicReader(reply)


def _thinking(endpoint: Endpoint, limit: int, *, is_streamed: bool) -> Json:
    style, effort = traits_of(endpoint).thinking, effort_for(endpoint)
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    if effort is None and not (style == "adaptive" and is_streamed):
        return {}
    if style == "budget":
        budget = min(_BUDGETS.get(effort or "", limit), limit // 2)
        return {"thinking": {"type": "enabled", "budget_tokens": budget}} if budget >= MIN_THINKING_TOKENS else {}
    # Without a summary, the notes that the model writes between its calls come back empty.
    thinking = {"type": "adaptive"} | ({"display": "summarized"} if wire.allows(endpoint, "summaries") else {})
    depth = {"output_config": {"effort": "low" if effort == "minimal" else effort}} if effort else {}
    return {"thinking": thinking, **depth}


def _content(entry: InputEntry, image_data: ImageData) -> list[Json]:
    sources = ({"type": "base64", "media_type": i.media_type, "data": image_data[i.blob]} for i in entry.images)
    return [{"type": "text", "text": entry.text}, *({"type": "image", "source": source} for source in sources)]


class AnthropicReader(wire.ReplyReader):
    def __init__(self, reply: ModelReply) -> None:
        self._reply = reply
        self._blocks: dict[int, tuple[Json, list[str]]] = {}
        self._counts = dict.fromkeys(_COUNTS, 0)

    def read(self, event: Json) -> bool:
        match event.get("type"):
            case "message_start":
                self._read_usage(event["message"].get("usage"))
            case "content_block_start":
                self._start_block(event["index"], event["content_block"])
            case "content_block_delta":
                self._add_delta(event["index"], event["delta"])
            case "message_delta":
                self._read_usage(event.get("usage"))
                if event["delta"].get("stop_reason"):
                    self._finish_reply(event["delta"])
            case "message_stop":
                self._finish_reply({})
                return True
            case "message":
                self._read_usage(event.get("usage"))
                for index, block in enumerate(event["content"]):
                    self._start_block(index, block)
                self._finish_reply(event)
            case _ if event.get("error"):
                raise classify(event)
            case _:
                pass
        return False

    def _read_usage(self, usage: Json | None) -> None:
        if usage:  # the counts are cumulative, and a later event may leave some out
            self._counts = {key: wire.tokens(usage.get(key)) or previous for key, previous in self._counts.items()}
            uncached, read, written, output = self._counts.values()
            self._reply.usage = Usage(input=uncached, cache_read=read, cache_write=written, output=output)

    def _start_block(self, index: int, block: Json) -> None:
        self._blocks[index] = (dict(block), [])
        self._reply.has_open_block = True
        self._add_delta(index, {key: block[key] for key in ("text", "thinking") if key in block})

    def _add_delta(self, index: int, delta: Json) -> None:
        block, pieces = self._blocks.setdefault(index, ({"type": "thinking" if "thinking" in delta else "text"}, []))
        self._reply.add_text(delta.get("text"))
        self._reply.add_reasoning(delta.get("thinking"))
        pieces.append(delta.get("text") or delta.get("thinking") or delta.get("partial_json") or "")
        if "signature" in delta:
            wire.extend(block, "signature", delta["signature"])

    def _finish_reply(self, stop_event: Json) -> None:
        reply, layout = self._reply, []
        if reply.finish is not None:
            return
        for block, pieces in self._blocks.values():
            text = "".join(pieces)
            if block["type"] == "tool_use":
                reply.add_call(block.get("id"), block.get("name"), text or block.get("input"))
                layout.append(_CALL)
            elif block["type"] == "text" and text.strip():
                layout.append({"type": "text", "text": text})
            elif block["type"] == "thinking" and "signature" in block:
                layout.append({"type": "thinking", "thinking": text, "signature": block["signature"]})
            elif block["type"] == "redacted_thinking":
                layout.append(block)
        while layout and "thinking" in layout[-1]["type"]:  # a message may not end with a thinking block
            layout.pop()
        if any("thinking" in block["type"] for block in layout):
            reply.replay = {"blocks": layout}
        reason, details = stop_event.get("stop_reason"), stop_event.get("stop_details") or {}
        reply.finish = _FINISHES.get(reason or "", "stop")
        reply.fault = reason if reason in _FAILED_FINISHES else None
        reply.refusal = str(details.get("explanation") or details.get("category") or "")
        if reason == "model_context_window_exceeded":
            raise ProviderError(OVERFLOW, "the reply reached the end of the window")
