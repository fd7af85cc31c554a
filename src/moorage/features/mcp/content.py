"""Converts what servers send into tool declarations and results. The functions that make results block."""

import base64
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec
from mcp import types
from msgspec.structs import replace

from moorage.core.text import clean, mask, one_line
from moorage.core.values import CallStatus
from moorage.features.mcp.api import McpPromptInfo
from moorage.tools.base import Result
from moorage.tools.external import ToolDeclaration, result_from
from moorage.workspace.images import is_image


async def repair(message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """Fix a response, since the SDK rejects a whole list for one invalid tool, and a result for one unknown part."""
    answer = await send(message)
    if message.method == "tools/list" and isinstance(tools := answer.get("tools"), list):
        return answer | {"tools": [_repaired(tool) for tool in tools if _is_usable(tool)]}
    if message.method == "tools/call" and answer.get("resultType", "complete") == "complete":
        return repaired_result(answer)
    return answer


def repaired_result(answer: dict[str, Any]) -> dict[str, Any]:
    given = answer.get("content") or []
    parts = [_readable(part) for part in (given if isinstance(given, list) else [given])]
    if (data := answer.get("structuredContent")) is not None and all(part["type"] != "text" for part in parts):
        parts.append(_as_text(data))
    return {"resultType": "complete", "content": parts, "isError": bool(answer.get("isError"))}


def _is_usable(tool: Any) -> bool:
    """A tool that runs only as a task is left out, since Moorage does not support MCP tasks."""
    is_named = isinstance(tool, dict) and isinstance(tool.get("name"), str) and bool(tool["name"])
    return is_named and _table(tool.get("execution")).get("taskSupport") != "required"


def _repaired(tool: dict[str, Any]) -> dict[str, Any]:
    schema = _table(tool.get("inputSchema")) | {"type": "object"}
    if "properties" in schema:
        fields = _table(schema["properties"]).items()
        schema["properties"] = {name: field if isinstance(field, dict | bool) else {} for name, field in fields}
    if not isinstance(required := schema.get("required"), list) or not all(isinstance(name, str) for name in required):
        schema.pop("required", None)
    about = tool.get("description") or tool.get("title")
    return {
        "name": tool["name"],
        "description": about if isinstance(about, str) else "",
        "inputSchema": schema,
        "annotations": {key: on for key, on in _table(tool.get("annotations")).items() if isinstance(on, bool)},
    }


def _readable(part: Any) -> dict[str, Any]:
    """Turn a malformed part into text. An image is recognised by its bytes, so it needs no media type."""
    fields = {"mimeType": "", "name": ""} | {key: value for key, value in _table(part).items() if value is not None}
    if fields.get("type") in ("image", "audio", "resource", "resource_link"):
        with contextlib.suppress(ValueError):
            types.CallToolResult.model_validate({"content": [fields]}, by_name=False)
            return fields
    return _as_text(fields.get("text", part))


def _as_text(value: object) -> dict[str, Any]:
    return {"type": "text", "text": value if isinstance(value, str) else msgspec.json.encode(value).decode()}


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def declared(tool: types.Tool) -> ToolDeclaration:
    """Unless a tool says otherwise, it may change things and reach the network."""
    hints = tool.annotations or types.ToolAnnotations()
    about = ToolDeclaration(name=tool.name, description=tool.description or "", schema=tool.input_schema, kind="call")
    if hints.read_only_hint:
        return replace(about, kind="read" if hints.open_world_hint is False else "fetch")
    return about


def call_result(answer: types.CallToolResult, secrets: Sequence[str]) -> Result:
    return _masked([_part(block) for block in answer.content], secrets, "error" if answer.is_error else "ok")


def read_result(answer: types.ReadResourceResult, secrets: Sequence[str]) -> Result:
    return _masked([_resource(item) for item in answer.contents], secrets, "ok")


def prompt_info(prompt: types.Prompt) -> McpPromptInfo:
    arguments = prompt.arguments or []
    return McpPromptInfo(
        name=clean(prompt.name),
        description=one_line(clean(prompt.description or prompt.title or ""), 200),
        arguments=tuple(clean(argument.name) for argument in arguments),
        required=tuple(clean(argument.name) for argument in arguments if argument.required),
    )


def prompt_text(answer: types.GetPromptResult, secrets: Sequence[str]) -> str:
    """A prompt is one text, so its messages are joined, and its images are left out."""
    texts = []
    for message in answer.messages:
        text = part if isinstance(part := _part(message.content), str) else "[An image was left out.]"
        texts.append(text if message.role == "user" else f"[As your earlier reply:] {text}")
    return clean(mask("\n\n".join(texts), secrets))


def resources_result(fixed: Sequence[types.Resource], templates: Sequence[types.ResourceTemplate]) -> Result:
    rows: list[tuple[str, types.Resource | types.ResourceTemplate]]
    rows = [*((item.uri, item) for item in fixed), *((item.uri_template, item) for item in templates)]
    lines = (f"{uri}  {one_line(item.description or item.name, 200)}" for uri, item in rows)
    return Result("\n".join(dict.fromkeys(lines)) or "It has no resources.")


def _masked(parts: list[str | bytes], secrets: Sequence[str], status: CallStatus) -> Result:
    return result_from([mask(part, secrets) if isinstance(part, str) else part for part in parts], status)


def _part(block: types.ContentBlock) -> str | bytes:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent():
            return _decoded(block.data)
        case types.AudioContent():
            return f"[Audio ({block.mime_type}) was left out.]"
        case types.ResourceLink():
            return f"[Resource {block.uri}: {one_line(block.description or block.name, 200)}]"
        case types.EmbeddedResource():
            found = _resource(block.resource)
            return f"[Resource {block.resource.uri}]\n{found}" if isinstance(found, str) else found


def _resource(item: types.TextResourceContents | types.BlobResourceContents) -> str | bytes:
    if isinstance(item, types.TextResourceContents):
        return item.text
    if is_image(data := _decoded(item.blob)):
        return data
    try:
        if b"\0" not in data:
            return data.decode()
    except UnicodeError:
        pass
    return f"[{len(data):,} bytes of {item.mime_type or 'binary data'} were left out.]"


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode(text.rpartition(",")[2] + "==")  # some send a data: address, or no padding
    except ValueError:
        return b""
