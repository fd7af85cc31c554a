"""Rewrites the schemas of external tools into forms that providers accept. A refused schema would fail every request.

A rewritten schema may accept more than the original, so calls are validated against the original.
"""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec.structs import replace

from moorage.config.endpoint import Endpoint
from moorage.core.aliases import tools_for_family
from moorage.core.rules import EXTERNAL_PREFIX
from moorage.core.values import ToolSpec
from moorage.providers.models import traits_of

MAX_SCHEMA_DEPTH = 12
MAX_SCHEMA_NODES = 2000  # inlining references can multiply a schema's size
MAX_DESCRIPTION_CHARACTERS = 2000
MAX_ENUM_VALUES = 500
MAX_CHAT_TOOLS = 128

Schema = dict[str, Any]

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
# Some provider or local server refuses each of these keywords, so they are moved into the description.
_DESCRIBED_KEYWORDS = (
    *("default", "format", "pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
)
_ANTHROPIC_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_PROVIDERS_WITH_TOOL_LIMIT = ("openai", "azure", "groq", "deepseek")


def portable_schema(schema: Schema) -> Schema:
    """Return a schema with no references, a plain object at its root, and `items` for every array."""
    root = _Simplifier(schema).simplify(schema, (), 0)
    properties, required = root.get("properties", {}), root.get("required", [])
    branches = _objects_among(root.get("anyOf", []))
    for name in dict.fromkeys(name for branch in branches for name in branch.get("properties", {})):
        forms = [branch["properties"][name] for branch in branches if name in branch.get("properties", {})]
        properties = {**properties, name: properties.get(name) or _any_of(forms)}
    needs = [branch.get("required", []) for branch in branches]
    always = [name for name in properties if name in required or (needs and all(name in need for need in needs))]
    flat: Schema = {"type": "object", "properties": properties, **({"required": always} if always else {})}
    if extra := root.get("additionalProperties"):
        flat["additionalProperties"] = extra
    choices = list(dict.fromkeys(", ".join(need) for need in needs))
    has_choices = len(choices) > 1 and all(choices)
    return _with_note(flat, f"Give one of these sets: {'; '.join(choices)}") if has_choices else flat


def tools_for(endpoint: Endpoint, tools: Sequence[ToolSpec]) -> Sequence[ToolSpec]:
    """Adapt tools to a model: built-in ones get the names that it knows, and external ones a schema that it accepts."""
    family = traits_of(endpoint).family
    tools = tools_for_family(family, tools)
    if endpoint.api == "openai-chat" and endpoint.provider_id in _PROVIDERS_WITH_TOOL_LIMIT:
        tools = tools[:MAX_CHAT_TOOLS]
    if endpoint.api == "gemini" or family == "gemini":
        fit = _for_gemini
    elif endpoint.api == "anthropic" or family == "claude":
        fit = _for_anthropic
    else:
        return tools
    return [replace(t, parameters=fit(t.parameters)) if t.name.startswith(EXTERNAL_PREFIX) else t for t in tools]


def _for_gemini(schema: Schema) -> Schema:
    """Gemini accepts only strings in an enum, nothing beside `anyOf`, and only declared properties in `required`."""
    fitted = {key: value for key, value in schema.items() if key != "additionalProperties"}
    choices = [choice for choice in fitted.pop("anyOf", []) if choice.get("type") != "null"]
    if choices and "type" not in fitted:
        return _any_of([_for_gemini(choice | _description_of(fitted)) for choice in choices])
    is_text = fitted.get("type") == "string" and all(v and isinstance(v, str) for v in fitted.get("enum", ()))
    if "enum" in fitted and not is_text:
        fitted = _with_note(fitted, f"one of {_json(fitted.pop('enum'))}")
    if "properties" in fitted:
        fitted["properties"] = {name: _for_gemini(field) for name, field in fitted["properties"].items()}
    if "required" in fitted:
        fitted["required"] = [name for name in fitted["required"] if name in fitted.get("properties", {})]
    if "items" in fitted:
        fitted["items"] = _for_gemini(fitted["items"])
    return fitted


def _for_anthropic(schema: Schema) -> Schema:
    """Describe in words the arguments with names such as `$filter`, which Anthropic refuses in a schema."""
    properties = schema.get("properties", {})
    if not (illegal := {name: field for name, field in properties.items() if not _ANTHROPIC_KEY.fullmatch(name)}):
        return schema
    legal = {name: field for name, field in properties.items() if name not in illegal}
    required = [name for name in schema.get("required", []) if name not in illegal]
    return _with_note(schema | {"properties": legal, "required": required}, f"It also takes {_json(illegal)}")


class _Simplifier:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._nodes = 0

    def simplify(self, given: object, within: tuple[str, ...], depth: int) -> Schema:
        """`within` lists the references being inlined. A circular reference becomes a plain object."""
        self._nodes += 1
        if not isinstance(given, dict) or depth > MAX_SCHEMA_DEPTH or self._nodes > MAX_SCHEMA_NODES:
            return {}
        parts = [self.simplify(part, within, depth + 1) for part in _as_list(given.get("allOf"))]
        if isinstance(reference := given.get("$ref"), str):
            is_loop = reference in within or reference == "#" or len(within) > MAX_SCHEMA_DEPTH
            inlined = {"type": "object"} if is_loop else self._resolve(reference)
            parts.append(self.simplify(inlined, (*within, reference), depth))
        merged: Schema = {}
        for part in (*parts, self._own_keywords(given, within, depth + 1)):
            both = {"properties": merged.get("properties", {}) | part.get("properties", {})}
            both["required"] = list(dict.fromkeys([*merged.get("required", []), *part.get("required", [])]))
            merged |= part | {key: value for key, value in both.items() if value}
        words = [f"{key}: {_json(given[key])}" for key in _DESCRIBED_KEYWORDS if given.get(key) is not None]
        return _with_single_type(_with_note(merged, ", ".join(words)) if words else merged)

    def _own_keywords(self, given: Schema, within: tuple[str, ...], depth: int) -> Schema:
        def inner(part: object) -> Schema:
            return self.simplify(part, within, depth)

        own: Schema = {}
        if kinds := [kind for kind in _TYPES if kind in _as_list(given.get("type"))]:
            own["type"] = kinds[0] if len(kinds) == 1 else kinds
        if isinstance(description := given.get("description"), str) and description:
            own["description"] = description[:MAX_DESCRIPTION_CHARACTERS]
        values = [given["const"]] if "const" in given else _as_list(given.get("enum"))
        if 0 < len(values) <= MAX_ENUM_VALUES:
            own["enum"] = values
        if isinstance(properties := given.get("properties"), dict):
            own["properties"] = {name: inner(field) for name, field in properties.items() if field is not False}
        own["required"] = [name for name in _as_list(given.get("required")) if isinstance(name, str)]
        if isinstance(extra := given.get("additionalProperties"), dict) and extra:
            own["additionalProperties"] = inner(extra)
        if items := [item for key in ("prefixItems", "items") for item in _as_list(given.get(key)) if item]:
            own["items"] = _any_of([inner(item) for item in items])
        if choices := [*_as_list(given.get("anyOf")), *_as_list(given.get("oneOf"))]:
            own["anyOf"] = [inner(choice) for choice in choices]
        return {key: value for key, value in own.items() if key != "required" or value}

    def _resolve(self, reference: str) -> object:
        """Follow a JSON pointer into this schema. A reference to any other document resolves to None."""
        found: Any = self._root if reference.startswith("#/") else None
        for step in unquote(reference).split("/")[1:]:
            found = {str(number): item for number, item in enumerate(found)} if isinstance(found, list) else found
            found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
        return found


def _with_single_type(schema: Schema) -> Schema:
    """Give the schema a single type, and the keywords that this type requires."""
    if isinstance(kinds := schema.get("type"), list):
        of_kind = {"object": ("properties", "required", "additionalProperties"), "array": ("items",), "null": ()}
        forms = [{"type": k} | {key: schema[key] for key in of_kind.get(k, ("enum",)) if key in schema} for k in kinds]
        return _description_of(schema) | {"anyOf": schema.get("anyOf") or [_with_single_type(form) for form in forms]}
    if kinds is None and "anyOf" not in schema:
        is_text = "enum" in schema and all(isinstance(value, str) for value in schema["enum"])
        kinds = "object" if "properties" in schema else "array" if "items" in schema else "string" if is_text else None
    demanded: dict[str | None, Schema] = {"object": {"properties": {}}, "array": {"items": {}}}
    return {"type": kinds, **demanded.get(kinds, {}), **schema} if kinds else schema


def _objects_among(choices: list[Schema]) -> list[Schema]:
    flat = [form for choice in choices for form in (_objects_among(choice["anyOf"]) if "anyOf" in choice else [choice])]
    return [form for form in flat if form.get("type", "object") == "object"]


def _any_of(forms: list[Schema]) -> Schema:
    distinct = list({_json(form): form for form in forms}.values())
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _description_of(schema: Schema) -> Schema:
    return {"description": schema["description"]} if "description" in schema else {}


def _with_note(schema: Schema, note: str) -> Schema:
    description, note = schema.get("description"), note[:MAX_DESCRIPTION_CHARACTERS]
    return schema | {"description": f"{description} ({note})" if description else note}


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
