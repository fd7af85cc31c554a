"""Requests as Moorage builds them, and each vendor's own SDK types as their judge."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from moorage.config.connections import Connections
from moorage.config.loader import parse_config
from moorage.core.history import InputEntry
from moorage.core.values import ToolSpec
from moorage.providers.formats import format_of
from moorage.providers.replies import repair_reply
from moorage.providers.wire import ModelReply, RequestOptions

KEYS = {f"{name}_API_KEY": "k" for name in ("ANTHROPIC", "OPENAI", "GEMINI", "OPENROUTER", "GROQ", "XAI")}
WRITE = ToolSpec(name="Write", description="Write.", parameters={"type": "object", "properties": {}})


def endpoint(config, name=None, **environment):
    file = Path("config.toml")
    return Connections(parse_config(config.encode(), file), file, environment, ()).endpoint(name)


def body_for(chosen, tools=(WRITE,)):
    wire, limit = format_of(chosen), chosen.model.max_output_tokens
    asking = RequestOptions(endpoint=chosen, system="Work.", tools=tools, cache_key="s", max_tokens=limit)
    return wire.assemble(asking, [wire.encode(InputEntry("Go."), {}, chosen, after_results=False)])


def request(name, config=""):
    """The first request to this model, which its vendor's types accept."""
    chosen = endpoint(config, name, **KEYS)
    body = json.loads(body_for(chosen))
    if chosen.provider_id != "openrouter":  # which has fields of its own
        check_types(chosen.api, body)
    return body


def read(name, *events):
    """The reply that these events make."""
    chosen, reply = endpoint("", name, **KEYS), ModelReply()
    reader = format_of(chosen).reader(reply)
    for event in events:
        reader.read(event)
    repair_reply(reply, chosen, has_tools=True)
    return reply


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list | tuple | Iterator) else value


@cache
def _adapter(kind):
    import pydantic

    return pydantic.TypeAdapter(kind)


def check_types(api, body):
    """Fails unless the vendor's types accept the request and know every field of it."""
    if api == "gemini":
        from google.genai import types

        kinds = {"contents": list[types.Content], "tools": list[types.Tool], "systemInstruction": types.Content}
        kinds["generationConfig"] = types.GenerationConfig
        assert set(body) == set(kinds)
        for key, kind in kinds.items():  # these models forbid unknown fields
            _adapter(kind).validate_json(json.dumps(body[key]))
        return
    if api == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Params
    elif api == "openai-chat":
        from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as Params

        # Other servers' own field, which goes back only to them.
        messages = [{k: v for k, v in message.items() if k != "reasoning_content"} for message in body["messages"]]
        body = body | {"messages": messages}
    else:
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as Params
    assert without_nulls(_adapter(Params).validate_python(body)) == without_nulls(body)  # it drops what is unknown
