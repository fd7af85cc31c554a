"""Builds a hook's input. Another agent's hook gets that agent's names for events, tools and arguments."""

import contextlib
import os
import re
from typing import Any

import msgspec
from msgspec import Struct

from moorage.core.aliases import offered_names
from moorage.core.rules import FAMILIES, Rules, Subject
from moorage.core.state import SessionState
from moorage.core.text import head_and_tail, json_object
from moorage.core.values import ToolCall
from moorage.features.hooks.definitions import FAILURE, GEMINI_EVENTS, PERMISSION, Hook
from moorage.plugin import CallContext, Result, ToolError
from moorage.runtime.jobs.keys import as_read
from moorage.runtime.jobs.tools import WriteStdin, WriteStdinArguments
from moorage.tools.edit import patch_sections
from moorage.workspace.commands import command_forms

MAX_RESPONSE_CHARACTERS = 60_000

# What each agent calls our tools, where that differs.
_TOOL_NAMES = {
    ".claude": {"agent_spawn": "Agent", "ProposePlan": "ExitPlanMode", "StopBackgroundTask": "TaskStop"},
    ".codex": {"Write": "apply_patch", "Edit": "apply_patch", "agent_spawn": "spawn_agent"},
    ".gemini": {
        "Bash": "run_shell_command",
        "Read": "read_file",
        "Write": "write_file",
        "Edit": "replace",
        "Glob": "glob",
        "Grep": "grep_search",
        "WebFetch": "web_fetch",
        "WebSearch": "google_web_search",
    },
}
_OLDER_NAMES = {"Bash": "shell", "Edit": "MultiEdit", "Grep": "search_file_content", "agent_spawn": "Task"}
_GEMINI_ARGUMENTS = {"Bash": {"workdir": "dir_path"}, "Glob": {"path": "dir_path"}, "Grep": {"path": "dir_path"}}
_MODES = {"read-only": "plan", "ask": "default", "auto-edit": "acceptEdits", "full": "bypassPermissions"}
_SHELL = re.compile(r"(?:^|[\s/;&|(])(?:(?:ba|da|fi|k|s|z)?sh|\$SHELL)(?:$|[\s;&|)])")

Json = dict[str, Any]


class ToolUse(Struct, frozen=True):
    """A tool call as a hook sees it."""

    tool: str
    input: Json
    is_patch: bool = False  # a patch counts as both an Edit and a Write


def names_of(use: ToolUse) -> list[str]:
    tools = (use.tool, "Write") if use.is_patch else (use.tool,)
    return [names.get(tool, tool) for tool in tools for names in ({}, _OLDER_NAMES, *_TOOL_NAMES.values())]


def session_input(hook: Hook, state: SessionState) -> Json:
    fields = {
        "hook_event_name": GEMINI_EVENTS.get(hook.event, hook.event) if hook.agent == ".gemini" else hook.event,
        "session_id": state.id,
        "transcript_path": "",
        "cwd": (hook.agent and state.shell_folder) or state.cwd,
        "model": state.settings.model.partition("/")[2] if hook.agent else state.settings.model,
        "permission_mode": _MODES.get(state.settings.mode, state.settings.mode),
    }
    if hook.agent and (turn := state.turn_info()):
        fields["prompt_id" if hook.agent == ".claude" else "turn_id"] = turn.id
    if state.parent_id:
        fields |= {"agent_id": state.id, "agent_type": agent_type(state)}
        fields |= {"session_id": state.parent_id} if hook.agent else {}
    return fields


def agent_type(state: SessionState) -> str:
    return state.settings.preset or "general-purpose"


def arguments_of(made: ToolCall, cwd: str) -> Json:
    """Return the call's arguments, with an absolute `file_path` beside a `path`."""
    arguments = json_object(made.arguments)
    if isinstance(description := json_object(made.sent_arguments or "").get("description"), str):
        arguments.setdefault("description", description)
    if made.name == "Edit" and isinstance(edits := arguments.get("edits"), list):
        for key in ("old_string", "new_string"):  # a hook that checks the text must see that of every edit
            arguments.setdefault(key, "\n".join(str(edit.get(key)) for edit in edits if isinstance(edit, dict)))
    if isinstance(path := arguments.get("path"), str):
        arguments["file_path"] = os.path.normpath(os.path.join(cwd, path))  # noqa: PTH118
    return arguments


def uses_of(call: CallContext) -> list[ToolUse]:
    """Return the call itself and, if it types a shell command or gives the host one to run later, that command too."""
    made = call.state.open_turn.calls[call.id].call
    if made.name == "Edit" and (patched := _patch_uses(made.arguments, call)):
        return patched
    arguments = arguments_of(made, call.state.cwd)
    if isinstance(path := arguments.get("path"), str) and "\0" not in path:
        arguments["file_path"] = str(call.scope.absolute(path))  # it may start with ~
    check = _typed_commands(made, call.state) or arguments.get(call.tool.command_argument or "")
    return [ToolUse(made.name, arguments), *([ToolUse("Bash", {"command": check})] if check else [])]


def _typed_commands(made: ToolCall, state: SessionState) -> str:
    """Return the lines that this call enters into a running shell, with what was typed of the first before."""
    if made.name != WriteStdin.name:
        return ""
    with contextlib.suppress(msgspec.DecodeError, ToolError):
        typing = msgspec.json.decode(made.arguments, type=WriteStdinArguments, strict=False)
        if (job := state.jobs.get(typing.ref.strip().lower())) and _SHELL.search(job.command):
            return as_read(job.typed + typing.text).rpartition("\n")[0].strip()
    return ""


def _patch_uses(arguments: str, call: CallContext) -> list[ToolUse]:
    """A patch is shown as an edit of each file. `command` is where Codex's hooks find the patch itself."""
    uses = []
    for section, patch in patch_sections(arguments, call.state.shell_folder):
        texts = {"old_string": section.side("-"), "new_string": section.side("+"), "content": section.side("+")}
        for path in section.paths:
            where = {"path": path, "file_path": str(call.scope.absolute(path))}
            uses.append(ToolUse("Edit", where | texts | {"command": patch}, is_patch=True))
    return uses


def for_agent(agent: str | None, use: ToolUse) -> tuple[str, Json]:
    """Return the tool's name and arguments, as that agent would show them."""
    if agent is None:
        return use.tool, use.input
    name, given = _TOOL_NAMES[agent].get(use.tool, use.tool), dict(use.input)
    if name == "apply_patch":
        return name, {"command": given.get("command") or _as_patch(use)}
    renamed = offered_names("claude", use.tool) if agent == ".claude" else offered_names("gemini", use.tool)
    renamed = renamed | (_GEMINI_ARGUMENTS.get(use.tool, {}) if agent == ".gemini" else {})
    if "path" in given:
        given.pop("path" if renamed.get("path") == "file_path" else "file_path")
    if agent == ".claude" and use.tool == "Edit":
        given.setdefault("replace_all", False)
    if agent == ".claude" and use.tool == "agent_spawn":
        given = {"preset": "general-purpose", "description": given.pop("name", "")} | given
    return name, {renamed.get(key, key): value for key, value in given.items()}


def _as_patch(use: ToolUse) -> str:
    def marked(mark: str, key: str) -> list[str]:
        return [mark + line for line in str(use.input.get(key, "")).splitlines()]

    if use.tool == "Write":
        lines = [f"*** Add File: {use.input.get('path')}", *marked("+", "content")]
    else:
        lines = [f"*** Update File: {use.input.get('path')}", "@@", *marked("-", "old_string")]
        lines += marked("+", "new_string")
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


def call_input(hook: Hook, use: ToolUse, call_id: str, result: Result | None = None) -> Json:
    name, given = for_agent(hook.agent, use)
    fields: Json = {"tool_name": name, "tool_use_id": call_id, "tool_input": given}
    if hook.event == PERMISSION:
        fields["permission_suggestions"] = []
    if result is None:
        return fields
    text = head_and_tail(result.text, MAX_RESPONSE_CHARACTERS)
    if hook.event == FAILURE:
        return fields | {"error": text, "is_interrupt": result.status == "cancelled"}
    return fields | {"tool_response": text if hook.agent == ".codex" else _response(hook, use, result, text)}


def _response(hook: Hook, use: ToolUse, result: Result, text: str) -> Json:
    given, path = use.input, use.input.get("file_path")
    response = {"success": result.status == "ok", "llmContent" if hook.agent == ".gemini" else "stdout": text}
    response |= {"filePath": path} if path else {}
    if hook.agent != ".claude":
        return response
    match use.tool:
        case "Bash":
            return response | {"stdout": text.rstrip("\n"), "stderr": "", "interrupted": False, "isImage": False}
        case "Read":
            content = re.sub(r"(?m)^ *\d+\t", "", text)
            return {"type": "text", "file": {"filePath": path, "content": content}}
        case "Write":
            return response | {
                "type": "create" if "created" in text[-200:].lower() else "update",
                "content": given.get("content"),
            }
        case "Edit":
            strings = {"oldString": given.get("old_string"), "newString": given.get("new_string")}
            return response | strings | {"replaceAll": bool(given.get("replace_all"))}
        case _:
            return response


def matches_rule(rule: str, use: ToolUse, cwd: str, home: str) -> bool:
    """Whether this rule, read as a deny rule, matches the call. It may parse a script, so it blocks."""
    tool, given = use.tool, use.input
    if tool == "Bash":
        try:
            subjects = [Subject("Bash", " ".join(form)) for form in command_forms(str(given.get("command", "")))]
        except ToolError:  # it may hold anything, so the hook sees it
            return True
    elif tool == "WebFetch":
        subjects = [Subject(tool, host) for host in re.findall(r"//(?:[^/@]*@)?([^/:?#]+)", str(given.get("url")))]
    else:
        subjects = [Subject(FAMILIES.get(tool.lower(), tool), str(given.get("file_path", cwd)))]
    return Rules((), (rule,), cwd, home).denying(subjects) is not None
