"""OpenAI chat completions, as the many servers that imitate it really speak it."""

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import msgspec

from moorage.config.endpoint import Endpoint
from moorage.core.events import ContextSet
from moorage.core.history import Exchange, Said
from moorage.core.values import Image, ToolCall, Usage
from moorage.providers.errors import ProviderError, classify
from moorage.providers.wire import DraftCall, Json, Pictures, Reply, items, join_url, tokens, with_last_array

_FINISHES = {"length": "length", "max_tokens": "length", "model_length": "length", "content_filter": "filtered"}


class OpenAIChat:
    def address(self, endpoint: Endpoint, *, listing: bool = False) -> str:
        return join_url(endpoint.connection.base_url, "models" if listing else "chat/completions")

    def headers(self, endpoint: Endpoint) -> dict[str, str]:
        return {"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}

    def encode(self, item: Said | Exchange, pictures: Pictures) -> bytes:
        if isinstance(item, Said):
            return items([_user(item.text, item.images, pictures)])
        messages = [_assistant(item)]
        messages += [{"role": "tool", "tool_call_id": call.id, "content": result.text} for call, result in item.calls]
        # A tool message cannot hold an image, so a user message after the results carries them.
        if images := [image for _, result in item.calls for image in result.images]:
            messages.append(_user("The images from those calls:", images, pictures))
        return items(messages)

    def assemble(self, endpoint: Endpoint, context: ContextSet, entries: Sequence[bytes]) -> bytes:
        fields: Json = {"model": endpoint.model_name, "stream": True, "stream_options": {"include_usage": True}}
        if limit := endpoint.model.max_output_tokens:
            # OpenAI's reasoning models refuse the older name, and many other servers know no other.
            host = urlsplit(endpoint.connection.base_url).hostname or ""
            is_openai = host.endswith((".openai.com", ".openai.azure.com"))
            fields["max_completion_tokens" if is_openai else "max_tokens"] = limit
        if endpoint.effort:
            fields["reasoning_effort"] = endpoint.effort
        if context.tools:
            fields["tools"] = [{"type": "function", "function": tool} for tool in context.tools]
        return with_last_array(fields, "messages", [items([{"role": "system", "content": context.system}]), *entries])

    def reader(self, reply: Reply) -> "ChatReader":
        return ChatReader(reply)


def _user(text: str, images: Sequence[Image], pictures: Pictures) -> Json:
    urls = (f"data:{image.media_type};base64,{pictures[image.blob]}" for image in images)
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return {"role": "user", "content": [{"type": "text", "text": text}, *parts] if parts else text}


def _assistant(exchange: Exchange) -> Json:
    message: Json = {"role": "assistant", "content": exchange.text or None}
    replay = msgspec.json.decode(exchange.replay or "{}")
    if "field" in replay:
        message[replay["field"]] = exchange.reasoning
    if "details" in replay:
        message["reasoning_details"] = replay["details"]
    if exchange.calls:
        message["tool_calls"] = [_tool_call(call) for call, _ in exchange.calls]
    return message


def _tool_call(call: ToolCall) -> Json:
    extra = {"extra_content": msgspec.Raw(call.replay)} if call.replay else {}
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}, **extra}


class ChatReader:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._by_index: dict[int, DraftCall] = {}
        self._replay: Json = {}

    def read(self, event: Json) -> bool:
        if event.get("error") or event.get("object") == "error":
            raise classify(event)
        if usage := event.get("usage"):
            cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
            cached = tokens(cached or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens"))
            uncached = max(0, tokens(usage.get("prompt_tokens")) - cached)
            self._reply.usage = Usage(input=uncached, cache_read=cached, output=tokens(usage.get("completion_tokens")))
        for choice in (event.get("choices") or ())[:1]:
            self._delta(choice.get("delta") or choice.get("message") or {})
            if (finish := choice.get("finish_reason")) == "error":
                raise classify(choice) if choice.get("error") else ProviderError("server_error", "it gave no reason")
            if finish:
                self._reply.finish = _FINISHES.get(finish, "stop")
        return False

    def _delta(self, delta: Json) -> None:
        for field in ("reasoning_content", "reasoning"):
            if isinstance(thought := delta.get(field), str) and (thought or field == "reasoning_content"):
                self._remember("field", field)
                self._reply.think(thought)
                break
        for detail in delta.get("reasoning_details") or ():
            _add_detail(self._remember("details", []), detail)
        content = delta.get("content") or delta.get("refusal")
        if isinstance(content, list):
            self._parts(content)
        else:
            self._reply.say(content)
        for piece in delta.get("tool_calls") or ():
            self._call_piece(piece)

    def _remember(self, key: str, first: Any) -> Any:
        self._reply.replay = self._replay
        return self._replay.setdefault(key, first)

    def _parts(self, parts: list[Any]) -> None:
        for part in parts:
            if isinstance(part, dict) and part.get("type") == "thinking":
                thought = part.get("thinking")
                self._reply.think("".join(p.get("text", "") for p in thought) if isinstance(thought, list) else thought)
            else:
                self._reply.say(part.get("text") if isinstance(part, dict) else part)

    def _call_piece(self, piece: Json) -> None:
        function = piece.get("function") or {}
        given_id, name = str(piece.get("id") or "").strip(), str(function.get("name") or "")
        arguments = function.get("arguments") or ""
        arguments = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        index = piece.get("index")
        calls = self._reply.calls
        if index is not None:
            call = self._by_index.get(index)
        else:
            call = next((c for c in reversed(calls) if given_id and c.id == given_id), calls[-1] if calls else None)
        if call is None or _begins_another(call, given_id, name, arguments, has_index=index is not None):
            calls.append(call := DraftCall())
            if index is not None:
                self._by_index[index] = call
        call.id, call.name = call.id or given_id, call.name or name
        call.replay = piece.get("extra_content") or call.replay
        if arguments:
            call.arguments.append(arguments)


def _begins_another(call: DraftCall, given_id: str, name: str, arguments: str, *, has_index: bool) -> bool:
    """Some servers give every call index 0, or none; others repeat the name or change the id in each piece."""
    new_id = bool(given_id and call.id and given_id != call.id)
    if not (name and call.name):
        return new_id and not arguments and bool(call.name) and _is_whole(call)
    if name != call.name or (new_id and not call.arguments and not has_index):
        return True
    is_same_id = bool(given_id) and given_id == call.id
    opens = arguments.lstrip().startswith("{") or (not arguments and (new_id or not (has_index or is_same_id)))
    return opens and (_is_whole(call) or (new_id and not call.arguments))


def _is_whole(call: DraftCall) -> bool:
    if not call.arguments or not call.arguments[-1].rstrip().endswith("}"):
        return False
    try:
        json.loads("".join(call.arguments))
    except (ValueError, RecursionError):
        return False
    return True


def _add_detail(details: list[Json], piece: Json) -> None:
    """A block of reasoning streams in pieces, and its signature holds only for the pieces joined."""
    last = details[-1] if details else {}
    field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    if field and not last.get("signature") and all(last.get(key) == piece.get(key) for key in ("type", "index")):
        text = (last.get(field) or "") + (piece.get(field) or "")
        last.update({key: value for key, value in piece.items() if value}, **{field: text})
    else:
        details.append(dict(piece))
