"""A tool's arguments: the schema that the model is shown, and the validation of what it sends."""

from functools import cache
from typing import Any, TypeVar

import msgspec

from moorage.core.text import parse_json
from moorage.core.values import ToolSpec
from moorage.workspace.errors import ToolError

A = TypeVar("A", bound=msgspec.Struct)

UNLISTED = msgspec.Meta(extra_json_schema={"unlisted": True})  # accepted, but left out to keep the schema short
REQUIRED = msgspec.Meta(extra_json_schema={"shown_required": True})  # though an unlisted argument can replace it


@cache
def schema_of(kind: type) -> dict[str, Any]:
    (root,), definitions = msgspec.json.schema_components([kind], ref_template="{name}")

    def plain(schema: dict[str, Any]) -> dict[str, Any]:
        """Inline references and drop nulls, because some servers accept only the simplest schemas."""
        if "$ref" in schema:
            return plain(definitions[schema["$ref"]])
        if "anyOf" in schema:
            choices = [choice for choice in schema["anyOf"] if choice.get("type") != "null"]
            return plain(min(choices, key=lambda choice: choice.get("type") != "string"))
        fields = {name: field for name, field in schema.get("properties", {}).items() if "unlisted" not in field}
        required = [
            name for name, field in fields.items() if name in schema.get("required", ()) or "shown_required" in field
        ]
        schema = schema | {"required": required}
        simple = {key: schema[key] for key in ("type", "description", "required", "enum") if schema.get(key)}
        if "enum" in simple:
            simple["type"] = "string"
        if "properties" in schema:
            simple["properties"] = {name: plain(field) for name, field in fields.items()}
        if "items" in schema:
            simple["items"] = plain(schema["items"])
        return simple

    return plain(root)


def without_descriptions(spec: ToolSpec) -> ToolSpec:
    fields = spec.parameters["properties"].items()
    bare = {name: {key: value for key, value in field.items() if key != "description"} for name, field in fields}
    return msgspec.structs.replace(spec, parameters=spec.parameters | {"properties": bare})


def parse_object(text: str) -> dict[str, Any]:
    try:
        given = parse_json(text) if text.strip() else None
    except ValueError as error:
        raise ToolError(
            f"its arguments are not valid JSON ({error}), so it was not run. "
            "If they were cut off at the output limit, do the work in smaller calls"
        ) from None
    if not isinstance(given, dict | None):
        raise ToolError("its arguments must be a JSON object")
    return given or {}


def parse_arguments(text: str, kind: type[A]) -> tuple[A, list[str]]:
    given = {name: value for name, value in parse_object(text).items() if value is not None}
    names = kind.__struct_fields__
    try:
        return msgspec.convert(given, kind, strict=False), [name for name in given if name not in names]
    except msgspec.ValidationError as error:
        raise ToolError(f"its arguments are wrong: {error}. It takes {', '.join(names)}") from None
