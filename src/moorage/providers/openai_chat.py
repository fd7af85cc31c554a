"""The wire format of OpenAI's Chat Completions API, with the variations of the many servers that imitate it."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from moorage.config.endpoint import Endpoint
from moorage.core.history import InputEntry, RepairedStep
from moorage.core.values import Image, ToolCall
from moorage.providers import wire
from moorage.providers.errors import ProviderError, classify
from moorage.providers.markup import ThinkSplitter
from moorage.providers.models import effort_for, output_limit, traits_of
from moorage.providers.output_schemas import native_schema, openai_schema
from moorage.providers.quirks import ADJACENT_MESSAGES
from moorage.providers.tool_schemas import tools_for
from moorage.providers.wire import DraftCall, ImageData, Json, ModelReply, RequestEntry, RequestOptions

OPENROUTER_OUTPUT_TOKENS = 16_384
MAX_COST = 1e6  # in dollars for one request; a larger reported cost is ignored
MAX_REFUSAL_CHARACTERS = 10_000
MAX_REPARSED_CHARACTERS = 1 << 28  # for one call, on a server that does not say where its calls end

_FINISHES: dict[str, wire.Finish] = {
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "sensitive", "safety"), "filtered"),
}
_FAILED_FINISHES = ("abort", "insufficient_system_resource", "network_error", "malformed_function_call")


class OpenAIChat(wire.WireFormat):
    def address(self, endpoint: Endpoint, *, stream: bool) -> str:
        return wire.join_url(endpoint.base_url, "chat/completions")

    def encode(self, item: RequestEntry, image_data: ImageData, endpoint: Endpoint, *, after_results: bool) -> bytes:
        # Mistral, and a chat template that wants roles to alternate, refuse a user message straight after a tool's.
        needs_bridge = endpoint.provider_id == "mistral" or not wire.allows(endpoint, ADJACENT_MESSAGES)
        bridge = [{"role": "assistant", "content": "Go on."}] if needs_bridge else []
        if isinstance(item, InputEntry):
            return wire.items([*(bridge if after_results else []), _user(item.text, item.images, image_data)])
        messages = [_assistant(item, endpoint)]
        messages += [{"role": "tool", "tool_call_id": call.id, "content": result.text} for call, result in item.calls]
        # A tool message cannot hold an image, so a user message after the results carries them.
        if images := [image for _, result in item.calls for image in result.images]:
            messages += [*bridge, _user("The images from those calls:", images, image_data)]
        return wire.items(messages)

    def assemble(self, options: RequestOptions, entries: Sequence[bytes]) -> bytes:
        endpoint, provider = options.endpoint, options.endpoint.provider_id
        fields: Json = {"model": endpoint.model_name, "stream": options.stream}
        # Mistral always reports usage, and refuses unknown fields.
        if options.stream and provider != "mistral" and wire.allows(endpoint, "stream_options"):
            fields["stream_options"] = {"include_usage": True}
        is_openai, is_openrouter = provider in ("openai", "azure"), provider == "openrouter"
        # With no limit, OpenRouter demands credit for the longest reply that the model can give.
        default_limit = output_limit(endpoint, unknown=OPENROUTER_OUTPUT_TOKENS) if is_openrouter else None
        limit = options.max_tokens or default_limit
        if limit:  # OpenAI's reasoning models refuse the older name, and many servers know no other
            fields["max_completion_tokens" if is_openai else "max_tokens"] = limit
        traits = traits_of(endpoint)
        if effort := effort_for(endpoint):
            fields["reasoning_effort"] = effort
        elif is_openrouter and options.stream and traits.thinking == "adaptive":
            fields["reasoning"] = {"enabled": True}
        if is_openai and wire.allows(endpoint, "cache_key"):
            fields["prompt_cache_key"] = options.cache_key
        elif is_openrouter and traits.family == "claude" and options.stream and wire.allows(endpoint, "cache_marks"):
            fields["cache_control"] = {"type": "ephemeral"}
        if schema := native_schema(options):
            fields["response_format"] = {"type": "json_schema", "json_schema": openai_schema(schema)}
        if options.tools:
            fields["tools"] = [{"type": "function", "function": tool} for tool in tools_for(endpoint, options.tools)]
        system = wire.items([{"role": "system", "content": options.system}])
        return wire.with_last_array(fields, "messages", [system, *entries])

    def reader(self, reply: ModelReply) -> "ChatReader":
        return ChatReader(reply)


def _user(text: str, images: Sequence[Image], image_data: ImageData) -> Json:
    parts = [{"type": "image_url", "image_url": {"url": wire.data_url(image, image_data)}} for image in images]
    return {"role": "user", "content": [{"type": "text", "text": text}, *parts] if parts else text}


def _assistant(step: RepairedStep, endpoint: Endpoint) -> Json:
    message: Json = {"role": "assistant", "content": step.text or None}
    if step.replay.get("field") == "content":
        message["content"] = f"<think>{step.reasoning}</think>\n\n{step.text}"
    elif "field" in step.replay:
        message[step.replay["field"]] = step.reasoning
    elif step.calls and endpoint.provider_id in ("deepseek", "moonshot"):  # they require it on every call
        message["reasoning_content"] = " "
    if "details" in step.replay:
        message["reasoning_details"] = step.replay["details"]
    if step.calls:
        message["tool_calls"] = [_tool_call(call) for call, _ in step.calls]
    return message


def _tool_call(call: ToolCall) -> Json:
    extra = {"extra_content": msgspec.Raw(call.replay)} if call.replay else {}
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}, **extra}


class ChatReader(wire.ReplyReader):
    def __init__(self, reply: ModelReply) -> None:
        self._reply = reply
        self._by_index: dict[int, DraftCall] = {}
        self._by_id: dict[str, DraftCall] = {}
        self._replay: Json = {}
        self._content = ThinkSplitter(reply)

    def read(self, event: Json) -> bool:
        if event.get("error") or event.get("object") == "error":
            raise classify(event)
        if usage := event.get("usage"):
            self._read_usage(usage)
        for choice in (event.get("choices") or ())[:1]:
            self._add_delta(choice.get("delta") or choice.get("message") or {})
            if (finish := choice.get("finish_reason")) == "error":
                raise classify(choice) if choice.get("error") else ProviderError("server_error", "it gave no reason")
            if finish:
                self.end()
                self._reply.finish = "filtered" if self._reply.refusal else _FINISHES.get(finish, "stop")
                reasons = (finish, choice.get("native_finish_reason"))
                self._reply.fault = next((r for r in reasons if str(r).lower() in _FAILED_FINISHES), None)
        return False

    def end(self) -> None:
        self._content.flush()
        if self._content.has_reasoning:
            self._set_replay("field", "content")

    def _read_usage(self, usage: Json) -> None:
        details = usage.get("prompt_tokens_details") or {}
        read = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
        prompt = wire.tokens(usage.get("prompt_tokens"))
        # xAI leaves reasoning out of completion_tokens, but not out of the total or the bill.
        output = max(wire.tokens(usage.get("completion_tokens")), wire.tokens(usage.get("total_tokens")) - prompt)
        self._reply.usage = wire.usage_with_cache_inside(prompt, output, read, details.get("cache_write_tokens"))
        if isinstance(cost := usage.get("cost"), int | float) and 0 <= cost <= MAX_COST:
            # With the user's own key, `cost` is OpenRouter's fee alone. Otherwise it includes the upstream's.
            upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost")
            upstream = upstream if isinstance(upstream, int | float) and 0 <= upstream <= MAX_COST else 0
            self._reply.cost = float(cost) + (upstream if usage.get("is_byok", upstream > cost) else 0)

    def _add_delta(self, delta: Json) -> None:
        for field in ("reasoning_content", "reasoning"):
            if isinstance(thought := delta.get(field), str) and (thought or field == "reasoning_content"):
                self._set_replay("field", field)
                self._reply.add_reasoning(thought)
                break
        for detail in delta.get("reasoning_details") or ():
            _add_detail(self._set_replay("details", []), detail)
        if isinstance(refusal := delta.get("refusal"), str):
            self._reply.refusal = (self._reply.refusal + refusal)[:MAX_REFUSAL_CHARACTERS]
        if isinstance(content := delta.get("content"), list):
            self._add_parts(content)
        else:
            self._content.feed(content)
        for piece in delta.get("tool_calls") or ():
            self._add_call_piece(piece)

    def _set_replay(self, key: str, default: Any) -> Any:
        self._reply.replay = self._replay
        return self._replay.setdefault(key, default)

    def _add_parts(self, parts: list[Any]) -> None:
        for part in parts:
            if isinstance(part, dict) and part.get("type") == "thinking":
                thought = part.get("thinking")
                text = "".join(p.get("text", "") for p in thought) if isinstance(thought, list) else thought
                self._reply.add_reasoning(text)
            else:
                self._reply.add_text(part.get("text") if isinstance(part, dict) else part)

    def _add_call_piece(self, piece: Json) -> None:
        function = piece.get("function") or {}
        given_id, name = str(piece.get("id") or "").strip(), str(function.get("name") or "")
        arguments = wire.as_text(function.get("arguments") or "")
        index = piece.get("index")
        calls = self._reply.calls
        if index is not None:
            call = self._by_index.get(index)
        else:
            call = self._by_id.get(given_id) or (calls[-1] if calls else None)
        if call is None or _starts_new_call(call, given_id, name, arguments, has_index=index is not None):
            calls.append(call := DraftCall())
            if index is not None:
                self._by_index[index] = call
        if given_id and not call.id:
            self._by_id[given_id] = call
        call.id, call.name = call.id or given_id, call.name or name
        call.replay = piece.get("extra_content") or call.replay
        if arguments:
            call.arguments.append(arguments)


def _starts_new_call(call: DraftCall, given_id: str, name: str, arguments: str, *, has_index: bool) -> bool:
    """Guess whether a piece starts a call. Servers may reuse or omit the index, repeat the name, or change the id."""
    new_id = bool(given_id and call.id and given_id != call.id)
    if not (name and call.name):
        return new_id and not arguments and bool(call.name) and _has_complete_arguments(call)
    if name != call.name or (new_id and not call.arguments and not has_index):
        return True
    is_same_id = bool(given_id) and given_id == call.id
    opens = arguments.lstrip().startswith("{") or (not arguments and (new_id or not (has_index or is_same_id)))
    return opens and (_has_complete_arguments(call) or (new_id and not call.arguments))


def _has_complete_arguments(call: DraftCall) -> bool:
    if not call.arguments or not call.arguments[-1].rstrip().endswith("}"):
        return False
    call.arguments = ["".join(call.arguments)]
    call.reparsed += len(call.arguments[0])
    if call.reparsed > MAX_REPARSED_CHARACTERS:
        raise ProviderError("bad_response", "the arguments of a call never came to an end")
    try:
        json.loads(call.arguments[0])
    except (ValueError, RecursionError):
        return False
    return True


def _add_detail(details: list[Json], piece: Json) -> None:
    """Join the streamed pieces of a reasoning block, since its signature is valid only for the whole block."""
    last = details[-1] if details else {}
    field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    if field and not last.get("signature") and all(last.get(key) == piece.get(key) for key in ("type", "index")):
        last.update({key: value for key, value in piece.items() if value and key != field})
        wire.extend(last, field, piece.get(field) or "")
    else:
        details.append(dict(piece))
