"""Putting a model's call into our own terms.

This happens once, before the call is logged. So rules, hooks, tool lists, undo and recovery know one name for each
tool. What cannot be translated is left as it is, and the tool then refuses it by name.
"""

import contextlib
import json
import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from moorage.core.aliases import ARGUMENTS, CALL_TOOL, EDITOR_COMMANDS, EDITORS, TOOLS, is_ignorable, normalize_name
from moorage.core.rules import EXTERNAL_PREFIX
from moorage.core.text import parse_json
from moorage.core.values import ToolSpec

MAX_TIMEOUT_IN_SECONDS = 999  # some agents count `timeout` in seconds, and no command is meant to get under one

Json = dict[str, Any]

_PREFIX = re.compile(r"^(functions|default_api|tools)[.:]")
_PATCH_COMMAND = re.compile(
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
    """Our name for the tool, and its arguments as JSON. `specs` are all the tools that the session knows of."""
    given = _object(text)
    if given is None:
        is_bare_patch = text.lstrip().startswith("*** Begin Patch") and _named(name, specs) == "Edit"
        return ("Edit", _encoded({"patch": text})) if is_bare_patch else (_named(name, specs), text)
    arguments = given
    if _named(name, specs) == CALL_TOOL and isinstance(inner := given.get("name"), str):
        rest = {key: value for key, value in given.items() if key != "name"}
        wrapped = rest["arguments"] or {} if rest.keys() == {"arguments"} else rest
        written = wrapped if isinstance(wrapped, str) else _encoded(wrapped)
        if (unwrapped := _object(written)) is None:
            return _named(inner, specs), written
        name, arguments = inner, unwrapped
    if normalize_name(name) in EDITORS and (tool := EDITOR_COMMANDS.get(str(arguments.get("command")))):
        name, arguments = tool, {key: value for key, value in arguments.items() if key != "command"}
    name = _named(name, specs)
    if spec := specs.get(name):
        name, arguments = _in_our_terms(spec, arguments)
    is_unchanged = text.lstrip().startswith("{") and _encoded(arguments) == _encoded(given)
    return name, text if is_unchanged else _encoded(arguments)


def _object(text: str) -> Json | None:
    with contextlib.suppress(ValueError):
        value = parse_json(text)
        value = parse_json(value) if isinstance(value, str) else value  # some servers encode it twice
        return value if isinstance(value, dict) else None
    return None


def _encoded(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _named(written: str, specs: Mapping[str, ToolSpec]) -> str:
    name = _PREFIX.sub("", written.strip()).partition("<|")[0]
    if name in specs or name.startswith(EXTERNAL_PREFIX):
        return name
    key = normalize_name(name)
    return next((own for own in specs if normalize_name(own) == key), None) or TOOLS.get(key, written)


def _in_our_terms(spec: ToolSpec, given: Json) -> tuple[str, Json]:
    fields = spec.parameters.get("properties", {})
    if spec.name.startswith(EXTERNAL_PREFIX):
        return spec.name, {key: _decoded(value, fields.get(key, {})) for key, value in given.items()}
    arguments = _renamed(spec.name, given, fields)
    arguments = {
        key: _listed(_decoded(value, fields.get(key, {})), fields.get(key, {})) for key, value in arguments.items()
    }
    if convert := _CONVERSIONS.get(spec.name):
        convert(arguments)
    if spec.name == "Bash" and (patch := _patch_in(arguments)):
        return "Edit", patch
    return spec.name, arguments


def _renamed(tool: str, given: Json, fields: Mapping[str, object]) -> Json:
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


def _decoded(value: object, field: Json) -> object:
    """A value that was written as JSON text, where the schema wants another type."""
    kind = _KINDS.get(str(field.get("type")))
    if kind and isinstance(value, str):
        with contextlib.suppress(ValueError):
            parsed = parse_json(value.strip().lower() if kind is bool else value)
            if isinstance(parsed, kind) and (kind is bool or not isinstance(parsed, bool)):
                return parsed
    return value


def _listed(value: object, field: Json) -> object:
    """One item, where the schema wants a list of them."""
    item = {"string": str, "object": dict}.get(field.get("items", {}).get("type"))
    return [value] if item and value and isinstance(value, item) else value


def _read(arguments: Json) -> None:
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


def _write(arguments: Json) -> None:
    """A list may be meant as lines, unless the file is JSON."""
    content = arguments.get("content")
    is_json = str(arguments.get("path")).lower().endswith((".json", ".ipynb"))
    if isinstance(content, dict) or (is_json and isinstance(content, list)):
        arguments["content"] = json.dumps(content, ensure_ascii=False, indent=2) + "\n"
    elif type(content) is int:
        arguments["content"] = str(content)


def _edit(arguments: Json) -> None:
    if arguments.get("expected_replacements") == 1:
        del arguments["expected_replacements"]
    if isinstance(edits := arguments.get("edits"), list):
        arguments["edits"] = [_renamed("Edit", edit, {}) if isinstance(edit, dict) else edit for edit in edits]


def _grep(arguments: Json) -> None:
    if isinstance(arguments.get("case_sensitive"), bool) and "ignore_case" not in arguments:
        arguments["ignore_case"] = not arguments.pop("case_sensitive")


def _bash(arguments: Json) -> None:
    match arguments.get("command"):
        case ["bash" | "/bin/bash" | "sh" | "/bin/sh", "-c" | "-lc", str(script)]:
            arguments["command"] = script
        case ["apply_patch", str(patch)]:
            arguments["command"] = f"apply_patch <<'END_OF_PATCH'\n{patch}\nEND_OF_PATCH"
        case list(words) if all(isinstance(word, str) for word in words):
            arguments["command"] = shlex.join(words)
        case _:
            pass
    timeout = _decoded(arguments.get("timeout"), {"type": "number"})
    if isinstance(timeout, int | float) and "timeout_ms" not in arguments:
        del arguments["timeout"]
        arguments["timeout_ms"] = round(timeout * 1000 if 0 <= timeout <= MAX_TIMEOUT_IN_SECONDS else timeout)
    if str(arguments.get("shell")).rpartition("/")[2] == "bash":
        del arguments["shell"]
    for name, asks, keeps in _ESCALATIONS:
        if name in arguments and arguments[name] in (asks, keeps) and arguments.pop(name) == asks:
            arguments["needs"] = ["unsandboxed"]


def _spawn(arguments: Json) -> None:
    if arguments.get("preset") in ("general-purpose", "general", "default"):
        del arguments["preset"]
    if arguments.get("isolation") == "worktree":
        arguments["worktree"] = bool(arguments.pop("isolation"))


def _patch_in(arguments: Json) -> Json | None:
    """The arguments for Edit, if the whole of this command is one `apply_patch`."""
    command = arguments.get("command")
    if not (isinstance(command, str) and (found := _PATCH_COMMAND.fullmatch(command))):
        return None
    if found["end"] and found["end"] in found["document"].splitlines():  # the here-document ended earlier
        return None
    patch = {"patch": found["document"] or found["word"] or "", "shell_folder": (found["folder"] or ".").strip("'\"")}
    return patch | ({"workdir": arguments["workdir"]} if arguments.get("workdir") else {})


# An argument, the value with which it asks to leave the sandbox, and the value with which it does not.
_ESCALATIONS = (
    ("dangerouslyDisableSandbox", True, False),
    ("with_escalated_permissions", True, False),
    ("sandbox_permissions", "require_escalated", "use_default"),
)
_CONVERSIONS: dict[str, Callable[[Json], None]] = {
    "Read": _read,
    "Write": _write,
    "Edit": _edit,
    "Grep": _grep,
    "Bash": _bash,
    "agent_spawn": _spawn,
}
