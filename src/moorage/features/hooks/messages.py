"""Builds a hook's input, and interprets its exit status and output. Both follow the other agents' format."""

import contextlib
import json
import re
from itertools import islice
from typing import Any, Literal

from msgspec import Struct

from moorage.core.host_commands import ErrandFinished
from moorage.core.rules import FAMILIES, Rules, Subject
from moorage.core.state import SessionState
from moorage.core.text import clean_json, head_and_tail, parse_json
from moorage.features.hooks.definitions import GEMINI_EVENTS, Hook
from moorage.plugin import CallContext, Result, ToolError
from moorage.tools.edit import patch_sections
from moorage.workspace.commands import command_forms

MAX_RESPONSE_CHARACTERS = 60_000
MAX_JSON_STARTS = 20
BLOCKING_STATUS = 2
NOT_RUNNABLE = (126, 127)

# What other agents call each tool, Gemini CLI's name first.
_ALIASES = {
    "Bash": ("run_shell_command", "shell"),
    "Read": ("read_file",),
    "Write": ("write_file", "apply_patch"),
    "Edit": ("replace", "apply_patch", "MultiEdit"),
    "Glob": ("glob",),
    "Grep": ("grep_search", "search_file_content"),
    "WebFetch": ("web_fetch",),
}
_MODES = {"read-only": "plan", "ask": "default", "auto-edit": "acceptEdits", "full": "bypassPermissions"}
_REFUSAL = re.compile(r'"(?:permissionDecision|decision)"\s*:\s*"(deny|block|ask)"')

Json = dict[str, Any]


class ToolUse(Struct, frozen=True):
    """A tool call as a hook sees it."""

    tool: str
    input: Json
    is_patch: bool = False  # a patch counts as both an Edit and a Write


def names_of(use: ToolUse) -> tuple[str, ...]:
    tools = (use.tool, "Write") if use.is_patch else (use.tool,)
    return tuple(name for tool in tools for name in (tool, *_ALIASES.get(tool, ())))


def session_input(hook: Hook, state: SessionState) -> Json:
    return {
        "hook_event_name": GEMINI_EVENTS[hook.event] if hook.is_gemini else hook.event,
        "session_id": state.id,
        "transcript_path": "",
        "cwd": state.cwd,
        "model": state.settings.model,
        "permission_mode": _MODES.get(state.settings.mode, state.settings.mode),
    }


def uses_of(call: CallContext) -> list[ToolUse]:
    """Return the call itself and, if it gives the host a shell command to run later, that command too."""
    made = call.state.open_turn.calls[call.id].call
    given: object = None
    with contextlib.suppress(ValueError):
        given = parse_json(made.arguments)
    arguments = given if isinstance(given, dict) else {}
    if made.name == "Edit" and (patched := _patch_uses(made.arguments, call)):
        return patched
    if made.name == "Edit" and isinstance(edits := arguments.get("edits"), list):
        for key in ("old_string", "new_string"):  # a hook that checks the text must see that of every edit
            arguments.setdefault(key, "\n".join(str(edit.get(key)) for edit in edits if isinstance(edit, dict)))
    if isinstance(path := arguments.get("path"), str) and "\0" not in path:
        arguments["file_path"] = str(call.scope.absolute(path))
    check = arguments.get(call.tool.command_argument or "")
    return [ToolUse(made.name, arguments), *([ToolUse("Bash", {"command": check})] if check else [])]


def _patch_uses(arguments: str, call: CallContext) -> list[ToolUse]:
    """A patch is shown as an edit of each file. `command` is where Codex's hooks find the patch itself."""
    uses = []
    for section, patch in patch_sections(arguments, call.state.shell_folder):
        texts = {"old_string": section.side("-"), "new_string": section.side("+"), "content": section.side("+")}
        for path in section.paths:
            where = {"path": path, "file_path": str(call.scope.absolute(path))}
            uses.append(ToolUse("Edit", where | texts | {"command": patch}, is_patch=True))
    return uses


def call_input(hook: Hook, use: ToolUse, call: CallContext, result: Result | None) -> Json:
    name = _ALIASES[use.tool][0] if hook.is_gemini and use.tool in _ALIASES else use.tool
    fields: Json = {"tool_name": name, "tool_use_id": call.id, "tool_input": use.input}
    if result:
        text = head_and_tail(result.text, MAX_RESPONSE_CHARACTERS)
        response = {"success": result.status == "ok", "llmContent" if hook.is_gemini else "stdout": text}
        path = use.input.get("file_path")
        fields["tool_response"] = response | ({"filePath": path} if path else {})
    return fields


def matches_rule(rule: str, use: ToolUse, call: CallContext) -> bool:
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
        subjects = [Subject(FAMILIES.get(tool.lower(), tool), str(given.get("file_path", call.state.cwd)))]
    return Rules((), (rule,), call.state.cwd, call.scope.home).denying(subjects) is not None


class HookResponse(Struct, frozen=True):
    """`text` is for the model, and `message` for the user. `failure` says how the hook failed, if it did."""

    decision: Literal["pass", "ask", "block", "halt", "failed"]
    text: str = ""
    message: str = ""
    failure: str = ""
    new_input: object = None


def parse_response(ended: ErrandFinished) -> HookResponse:
    output = ended.output.strip()
    if ended.status == "exited" and ended.exit_status == BLOCKING_STATUS:
        return HookResponse("block", output)
    if ended.status != "exited" or ended.exit_status:
        faults = {"timeout": "ran out of time", "stopped": "was stopped", "unknown": "has an unknown outcome"}
        exited = f"exited with status {ended.exit_status}" if ended.status == "exited" else "could not start"
        return HookResponse("failed", output, failure=faults.get(ended.status, exited))
    if (answer := _json_in(output)) is None:
        # Stderr may share a line with the JSON, or the JSON may be truncated. A refusal must still count.
        found = _REFUSAL.search(output)
        if found is None:
            return HookResponse("pass", output)
        return HookResponse("ask" if found[1] == "ask" else "block", output)
    specific = answer["hookSpecificOutput"] if isinstance(answer.get("hookSpecificOutput"), dict) else {}
    reasons = (specific.get("permissionDecisionReason"), answer.get("reason"), answer.get("stopReason"))
    text = "\n".join(str(part) for part in (*reasons, specific.get("additionalContext")) if part)
    message = str(answer.get("systemMessage") or "")
    decision = str(specific.get("permissionDecision") or answer.get("decision")).lower()
    if answer.get("continue") is False:
        return HookResponse("halt", text, message)
    if decision in ("deny", "block"):
        return HookResponse("block", text, message)
    new_input = specific.get("updatedInput") or specific.get("tool_input")
    return HookResponse("ask" if decision == "ask" else "pass", text, message, new_input=new_input)


def is_broken(ended: ErrandFinished) -> bool:
    """Whether the hook could not do its job, unlike a linter that ran and found something."""
    return ended.status in ("timeout", "error") or ended.exit_status in NOT_RUNNABLE


def _json_in(output: str) -> Json | None:
    """Find the JSON response among whatever went to stderr. A linter's own JSON has none of these keys."""
    keys = {"decision", "continue", "hookSpecificOutput", "systemMessage", "suppressOutput"}
    for start in islice(re.finditer(r"(?m)^[ \t]*(?=\{)", output), MAX_JSON_STARTS):
        with contextlib.suppress(ValueError, RecursionError):
            found: Json = clean_json(json.JSONDecoder().raw_decode(output, start.end())[0])
            if output == "{}" or keys & found.keys():
                return found
    return None
