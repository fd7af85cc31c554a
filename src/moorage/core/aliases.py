"""The names that models have learned in other agents for our tools and their arguments.

Names are compared by their letters and digits alone, so `oldString` needs no entry beside `old_string`.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from moorage.core.text import suggestion
from moorage.core.values import ToolSpec

APPLY_PATCH = "apply_patch"
CALL_TOOL = "call_tool"


def normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _by_spelling(table: dict[str, str]) -> dict[str, str]:
    return {
        normalize_name(spelling): ours for ours, spellings in table.items() for spelling in (ours, *spellings.split())
    }


TOOLS = _by_spelling(
    {
        "Read": "read_file view view_file view_image open_file ls list_dir list_directory NotebookRead",
        "Write": "write_file create_file write_to_file",
        "Edit": f"{APPLY_PATCH} MultiEdit edit_file replace str_replace search_replace",
        "Glob": "find find_files file_search glob_file_search",
        "Grep": "grep_search search_file_content grep_files rg ripgrep",
        "Bash": "shell exec_command shell_command local_shell run_shell_command run_command run_terminal_cmd "
        "execute_bash execute_command container.exec",
        "WriteStdin": "BashOutput TaskOutput",
        "StopBackgroundTask": "KillShell KillBash TaskStop",
        "WebFetch": "fetch fetch_url",
        "WebSearch": "google_web_search search_web",
        "AskUserQuestion": "question ask_user request_user_input",
        "ProposePlan": "ExitPlanMode",
        "agent_spawn": "Agent Task spawn_agent",
        "agent_wait": "wait_agent",
    }
)
# Each of these is a single tool whose `command` argument says whether it reads, creates or edits.
EDITORS = ("strreplaceeditor", "strreplacebasededittool")
EDITOR_COMMANDS = {"view": "Read", "create": "Write", "str_replace": "Edit"}

_PATH = {"path": "file_path absolute_path filename file target_file notebook_path dir_path directory"}
_REPLACEMENT = {
    "old_string": "old_text old_str old search",
    "new_string": "new_text new_str new replace",
    "replace_all": "allow_multiple",
}
_JOB = {"ref": "session_id bash_id shell_id task_id id"}
_TASK = {"id": "task_id"}
ARGUMENTS = {
    tool: _by_spelling(table)
    for tool, table in {
        "Read": _PATH | {"offset": "start_line line_offset", "limit": "n_lines max_lines", "pages": "page"},
        "Write": _PATH | {"content": "contents text file_text"},
        "Edit": _PATH | _REPLACEMENT | {"patch": "input patch_text"},
        "FormatJson": _PATH,
        "Glob": _PATH | {"pattern": "glob glob_pattern", "limit": "head_limit max_results"},
        "Grep": _PATH
        | {
            "pattern": "query regex",
            "glob": "include include_pattern file_pattern",
            "ignore_case": "-i case_insensitive",
            "after": "-A",
            "before": "-B",
            "context": "-C context_lines",
            "line_numbers": "-n",
            "only_matching": "-o",
            "literal": "-F fixed_strings",
            "head_limit": "limit max_results max_matches total_max_matches",
        },
        "Bash": {
            "command": "cmd",
            "workdir": "cwd directory dir_path working_directory",
            "run_in_background": "background is_background",
            "pty": "tty",
            "reason": "justification",
        },
        "WriteStdin": _JOB | {"input": "chars text", "wait_ms": "yield_time_ms timeout"},
        "StopBackgroundTask": _JOB,
        "agent_spawn": {"prompt": "message task", "preset": "subagent_type agent_type", "name": "description"},
        "agent_wait": {"agents": "ids"},
        "task_get": _TASK,
        "task_update": _TASK,
        "load_tools": {"group": "name"},
    }.items()
}

# These arguments only label a call, or ask for what happens anyway. Any other unknown one fails the call.
_LABELS = {
    normalize_name(name) for name in ("description", "explanation", "instruction", "reason", "title", "activeForm")
}
_NEEDLESS = {
    tool: {normalize_name(name) for name in names.split()}
    for tool, names in {
        "Bash": "yield_time_ms max_output_tokens login prefix_rule",
        "WriteStdin": "max_output_tokens block",
        "WebFetch": "prompt format timeout",
        "ProposePlan": "allowedPrompts",
        "agent_spawn": "run_in_background",
    }.items()
}

_INSTEAD = _by_spelling(
    {
        "task_create and task_update": "TodoWrite update_plan write_todos todo",
        "task_list": "TodoRead",
        "Edit, which also changes a notebook's JSON": "NotebookEdit",
        "Read, once for each file": "read_many_files",
        "load_tools": "ToolSearch",
        "WebFetch, with an address": "WebSearch",
        "Grep": "codebase_search search search_files",
        "Bash": "python execute run terminal delete_file",
        "Read, Write or Edit": " ".join(EDITORS),
    }
)

# What a family of models is offered in place of our own names.
_OFFERED_NAMES = {
    "claude": {
        **{tool: {"path": "file_path"} for tool in ("Read", "Write", "Edit", "FormatJson")},
        "Grep": {"ignore_case": "-i", "after": "-A", "before": "-B", "context": "-C"},
        "Bash": {"timeout_ms": "timeout"},
        "agent_spawn": {"preset": "subagent_type"},
    },
    "gemini": {tool: {"path": "file_path"} for tool in ("Read", "Write", "Edit", "FormatJson")},
}
_PATCH = ToolSpec(
    name=APPLY_PATCH,
    description="Change files, all or none. Between *** Begin Patch and *** End Patch, give sections headed "
    "*** Add File: PATH, *** Delete File: PATH or *** Update File: PATH (then *** Move to: PATH, and @@ hunks).",
    parameters={"type": "object", "required": ["input"], "properties": {"input": {"type": "string"}}},
)


class ToolAliases(Struct, frozen=True, kw_only=True):
    """How other agents spell a feature's tool. A string lists several spellings, with spaces between them."""

    names: str = ""
    arguments: dict[str, str] = {}  # the other spellings of each argument
    ignored: str = ""  # arguments that are dropped from a call
    offered: dict[str, dict[str, str]] = {}  # by model family: the spelling under which each argument is offered

    def register(self, tool: str) -> None:
        TOOLS.update(_by_spelling({tool: self.names}))
        ARGUMENTS[tool] = _by_spelling(self.arguments)
        _NEEDLESS[tool] = {normalize_name(name) for name in self.ignored.split()}
        for family, names in self.offered.items():
            _OFFERED_NAMES.setdefault(family, {})[tool] = names


def offered_names(family: str, tool: str) -> dict[str, str]:
    """Return what a family of models, and so its maker's agent, calls each of a tool's arguments."""
    return _OFFERED_NAMES.get(family, {}).get(tool, {})


def is_ignorable(tool: str, argument: str) -> bool:
    return normalize_name(argument) in _LABELS or normalize_name(argument) in _NEEDLESS.get(tool, ())


def suggest_tool(name: str, offered: Iterable[str]) -> str | None:
    """Name an offered tool that can do the work of one that Moorage lacks."""
    offered = list(offered)
    advice = _INSTEAD.get(normalize_name(name), "")
    return advice if re.split("[ ,]", advice)[0] in offered else suggestion(name, offered)


def tools_for_family(family: str, tools: Sequence[ToolSpec]) -> list[ToolSpec]:
    """Rewrite tools with the names and forms that this family of models has learned."""
    offered = []
    for tool in tools:
        names = offered_names(family, tool.name)
        offered.append(replace(tool, parameters=_renamed(tool.parameters, names)) if names else tool)
        if family == "gpt" and tool.name == "Edit":
            single = {name: field for name, field in tool.parameters["properties"].items() if name != "edits"}
            offered[-1] = replace(tool, parameters=tool.parameters | {"properties": single})
            offered.append(_PATCH)
    return offered


def _renamed(schema: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    properties = {names.get(name, name): field for name, field in schema["properties"].items()}
    return schema | {
        "required": [names.get(name, name) for name in schema.get("required", ())],
        "properties": properties,
    }
