"""Decides when to ask the provider to enforce an output schema. The host validates the answer either way."""

from collections.abc import Iterator

from moorage.providers.models import traits_of
from moorage.providers.wire import Json, RequestOptions, allows

_NAMED_PARTS = ("properties", "$defs", "definitions")
_PARTS = ("items", "prefixItems", "anyOf", "oneOf", "allOf")


def native_schema(options: RequestOptions) -> Json | None:
    """Return the schema to send, if the model can still call tools with it. Many servers force it on every reply."""
    endpoint, schema = options.endpoint, options.output_schema
    if schema is None or schema.get("type") != "object" or not allows(endpoint, "output_schema"):
        return None
    traits = traits_of(endpoint)
    if endpoint.api == "anthropic":
        is_recent_claude = traits.family == "claude" and traits.thinking != "never"
        is_supported = is_recent_claude and all(map(_is_closed, _objects(schema)))
    elif endpoint.api == "gemini":
        is_supported = traits.family == "gemini" and traits.thinking == "level"
    else:
        is_supported = traits.family == "gpt" and "gpt-oss" not in endpoint.model_name.lower()
    return {key: value for key, value in schema.items() if key != "$schema"} if is_supported else None


def openai_schema(schema: Json) -> Json:
    """Wrap a schema for OpenAI, whose strict mode takes only closed objects that require all of their properties."""
    is_strict = all(
        _is_closed(part) and set(part.get("properties", ())) == set(part.get("required") or ())
        for part in _objects(schema)
    )
    return {"name": "answer", "strict": is_strict, "schema": schema}


def _is_closed(schema: Json) -> bool:
    return schema.get("additionalProperties") is False


def _objects(schema: object) -> Iterator[Json]:
    if isinstance(schema, list):
        for part in schema:
            yield from _objects(part)
    elif isinstance(schema, dict):
        if schema.get("type") == "object" or "properties" in schema:
            yield schema
        yield from _objects([schema.get(key) for key in _PARTS])
        yield from _objects([list(schema[key].values()) for key in _NAMED_PARTS if isinstance(schema.get(key), dict)])
