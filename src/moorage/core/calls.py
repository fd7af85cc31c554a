"""Translates a model's tool call into Moorage's own tool and argument names.

This happens once, before the call is logged, so rules, hooks, tool lists, undo and recovery see one name for each tool.
Whatever cannot be translated is left as it is, and the tool then refuses it by name.
"""

import contextlib
import json
import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from moorage.core.aliases import ARGUMENTS, CALL_TOOL, EDITOR_COMMANDS, EDITORS, TOOLS, is_ignorable, normalize_name
from moorage.core.patterns import lazy_pattern
from moorage.core.rules import EXTERNAL_PREFIX
from moorage.core.text import parse_json
from moorage.core.values import ToolSpec

MAX_TIMEOUT_IN_SECONDS = 999  # a `timeout` up to this is read as seconds, and a larger one as milliseconds

Json = dict[str, Any]

_PREFIX = lazy_pattern(r"^(functions|default_api|tools)[.:]")
_PATCH_COMMAND = lazy_pattern(
    r"\s*(?:cd\s+(?P<folder>[\w./@+-]+|'[^']+'|\"[^\"$`\\]+\")\s*&&\s*)?apply_?patch\s*"
    r"(?:<<-?\s*(?P<quote>['\"]?)(?P<end>\w+)(?P=quote)[ \t]*\r?\n(?P<document>.*?)\r?\n(?P=end)|'(?P<word>[^']*)')\s*",
    re.DOTALL,
)
_KINDS: dict[str, type | tuple[type, ...]] = {
    "object": dict,
    "array": list,
    "boolean": bool,
    "integer": int,
    "number": (int, float),
}


def translate(name: str, text: str, specs: Mapping[str, ToolSpec]) -> tuple[str, str]:
    """Return our name for the tool, and its arguments as JSON. `specs` are all the tools that the session knows."""
    given = _parse_object(text)
    if given is None:
        is_bare_patch = text.lstrip().startswith("*** Begin Patch") and _tool_name(name, specs) == "Edit"
        return ("Edit", _to_json({"patch": text})) if is_bare_patch else (_tool_name(name, specs), text)
    arguments = given
    if _tool_name(name, specs) == CALL_TOOL and isinstance(inner := given.get("name"), str):
        rest = {key: value for key, value in given.items() if key != "name"}
        wrapped = rest["arguments"] or {} if rest.keys() == {"arguments"} else rest
        written = wrapped if isinstance(wrapped, str) else _to_json(wrapped)
        if (unwrapped := _parse_object(written)) is None:
            return _tool_name(inner, specs), written
        name, arguments = inner, unwrapped
    if normalize_name(name) in EDITORS and (tool := EDITOR_COMMANDS.get(str(arguments.get("command")))):
        name, arguments = tool, {key: value for key, value in arguments.items() if key != "command"}
    name = _tool_name(name, specs)
    if spec := specs.get(name):
        name, arguments = _translate_arguments(spec, arguments)
    is_unchanged = text.lstrip().startswith("{") and _to_json(arguments) == _to_json(given)
    return name, text if is_unchanged else _to_json(arguments)


def _parse_object(text: str) -> Json | None:
    with contextlib.suppress(ValueError):
        value = parse_json(text)
        value = parse_json(value) if isinstance(value, str) else value  # some servers encode it twice
        return value if isinstance(value, dict) else None
    return None


def _to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _tool_name(written: str, specs: Mapping[str, ToolSpec]) -> str:
    name = _PREFIX.sub("", written.strip()).partition("<|")[0]
    if name in specs or name.startswith(EXTERNAL_PREFIX):
        return name
    key = normalize_name(name)
    return next((own for own in specs if normalize_name(own) == key), None) or TOOLS.get(key, written)


def _translate_arguments(spec: ToolSpec, given: Json) -> tuple[str, Json]:
    fields = spec.parameters.get("properties", {})
    if spec.name.startswith(EXTERNAL_PREFIX):
        return spec.name, {key: _decode_value(value, fields.get(key, {})) for key, value in given.items()}
    arguments = _rename_arguments(spec.name, given, fields)
    arguments = {
        key: _wrap_in_list(_decode_value(value, fields.get(key, {})), fields.get(key, {}))
        for key, value in arguments.items()
    }
    if convert := _CONVERSIONS.get(spec.name):
        convert(arguments)
    if spec.name == "Bash" and (patch := _patch_in(arguments)):
        return "Edit", patch
    return spec.name, arguments


def _rename_arguments(tool: str, given: Json, fields: Mapping[str, object]) -> Json:
    ours = ARGUMENTS.get(tool, {}) | {normalize_name(name): name for name in fields}
    renamed = {key: value for key, value in given.items() if key in fields and value is not None}
    for key, value in given.items():
        name = ours.get(normalize_name(key))
        if key in fields or value is None or (name is None and is_ignorable(tool, key)):
            continue
        is_free = name is not None and renamed.get(name, value) == value
        if name and is_free:
            renamed[name] = value
        elif not is_ignorable(tool, key):
            renamed[key] = value
    return {key: renamed[key] for key in (*given, *renamed) if key in renamed}


def _decode_value(value: object, field: Json) -> object:
    """Parse a value that was sent as JSON text where the schema wants another type."""
    kind = _KINDS.get(str(field.get("type")))
    if kind and isinstance(value, str):
        with contextlib.suppress(ValueError):
            parsed = parse_json(value.strip().lower() if kind is bool else value)
            if isinstance(parsed, kind) and (kind is bool or not isinstance(parsed, bool)):
                return parsed
    return value


def _wrap_in_list(value: object, field: Json) -> object:
    """Wrap a single item where the schema wants a list."""
    item = {"string": str, "object": dict}.get(field.get("items", {}).get("type"))
    return [value] if item and value and isinstance(value, item) else value


def _convert_read(arguments: Json) -> None:
    match arguments.get("view_range"):
        case [int(first), int(last)] if not {"offset", "end_line"} & arguments.keys():
            del arguments["view_range"]
            arguments |= {"offset": first} | ({} if last == -1 else {"end_line": last})
        case _:
            pass
    start = arguments.get("offset", 1)
    if isinstance(start, int) and isinstance(arguments.get("end_line"), int) and "limit" not in arguments:
        arguments["limit"] = arguments.pop("end_line") - max(start, 1) + 1
    if isinstance(arguments.get("pages"), int):
        arguments["pages"] = str(arguments["pages"])


def _convert_write(arguments: Json) -> None:
    """Turn structured content into text. A list counts as JSON only in a JSON file, since it may be meant as lines."""
    content = arguments.get("content")
    is_json = str(arguments.get("path")).lower().endswith((".json", ".ipynb"))
    if isinstance(content, dict) or (is_json and isinstance(content, list)):
        arguments["content"] = json.dumps(content, ensure_ascii=False, indent=2) + "\n"
    elif type(content) is int:
        arguments["content"] = str(content)


def _convert_edit(arguments: Json) -> None:
    if arguments.get("expected_replacements") == 1:
        del arguments["expected_replacements"]
    if isinstance(edits := arguments.get("edits"), list):
        arguments["edits"] = [_rename_arguments("Edit", edit, {}) if isinstance(edit, dict) else edit for edit in edits]


def _convert_grep(arguments: Json) -> None:
    if isinstance(arguments.get("case_sensitive"), bool) and "ignore_case" not in arguments:
        arguments["ignore_case"] = not arguments.pop("case_sensitive")


def _convert_bash(arguments: Json) -> None:
    match arguments.get("command"):
        case ["bash" | "/bin/bash" | "sh" | "/bin/sh", "-c" | "-lc", str(script)]:
            arguments["command"] = script
        case ["apply_patch", str(patch)]:
            arguments["command"] = f"apply_patch <<'END_OF_PATCH'\n{patch}\nEND_OF_PATCH"
        case list(words) if all(isinstance(word, str) for word in words):
            arguments["command"] = shlex.join(words)
        case _:
            pass
    timeout = _decode_value(arguments.get("timeout"), {"type": "number"})
    if isinstance(timeout, int | float) and "timeout_ms" not in arguments:
        del arguments["timeout"]
        arguments["timeout_ms"] = round(timeout * 1000 if 0 <= timeout <= MAX_TIMEOUT_IN_SECONDS else timeout)
    if str(arguments.get("shell")).rpartition("/")[2] == "bash":
        del arguments["shell"]
    for name, asks, keeps in _ESCALATIONS:
        if name in arguments and arguments[name] in (asks, keeps) and arguments.pop(name) == asks:
            arguments["needs"] = ["unsandboxed"]


def _convert_spawn(arguments: Json) -> None:
    if arguments.get("preset") in ("general-purpose", "general", "default"):
        del arguments["preset"]
    if arguments.get("isolation") == "worktree":
        arguments["worktree"] = bool(arguments.pop("isolation"))


def _patch_in(arguments: Json) -> Json | None:
    """Return the arguments for Edit, if this whole command is one `apply_patch`."""
    command = arguments.get("command")
    if not (isinstance(command, str) and (found := _PATCH_COMMAND.fullmatch(command))):
        return None
    if found["end"] and found["end"] in found["document"].splitlines():  # the here-document ended earlier
        return None
    patch = {"patch": found["document"] or found["word"] or "", "shell_folder": (found["folder"] or ".").strip("'\"")}
    return patch | ({"workdir": arguments["workdir"]} if arguments.get("workdir") else {})


# Each row has an argument, the value that asks to leave the sandbox, and the value that does not.
_ESCALATIONS = (
    ("dangerouslyDisableSandbox", True, False),
    ("with_escalated_permissions", True, False),
    ("sandbox_permissions", "require_escalated", "use_default"),
)
_CONVERSIONS: dict[str, Callable[[Json], None]] = {
    "Read": _convert_read,
    "Write": _convert_write,
    "Edit": _convert_edit,
    "Grep": _convert_grep,
    "Bash": _convert_bash,
    "agent_spawn": _convert_spawn,
}
