"""How a tool call looks in an editor: its kind, its title, the files it touches, and its diff or output."""

import os
import re
from typing import Any

from moorage import protocol as p
from moorage.acp import updates as u
from moorage.core.text import one_line, parse_json

TITLE_WIDTH = 160

# Our tools, and then the names that the calls of an outside engine are stored under.
_KINDS = {
    **dict.fromkeys(("Read", "Skill"), "read"),
    **dict.fromkeys(("Write", "Edit", "FormatJson"), "edit"),
    **dict.fromkeys(("Glob", "Grep", "SkillSearch"), "search"),
    **dict.fromkeys(("Bash", "WriteStdin", "StopBackgroundTask"), "execute"),
    **dict.fromkeys(("WebFetch", "WebSearch"), "fetch"),
    **dict.fromkeys(("task_create", "task_get", "task_list", "task_update"), "think"),
    "ProposePlan": "switch_mode",
    **{name.title(): name for name in ("delete", "move", "search", "think")},
}
_SUBJECTS = ("command", "pattern", "path", "url", "query", "name", "subject", "group", "condition", "task", "prompt")
_HUNK = re.compile(r"@@ -\d+(?:,\d+)? \+(\d+)(?:,\d+)? @@")


def announce(call: p.ToolCall, cwd: str) -> u.CallBegun:
    arguments = _arguments(call)
    subject = next((arguments[key] for key in _SUBJECTS if isinstance(arguments.get(key), str)), "")
    path, line = arguments.get("path"), arguments.get("offset")
    line = line if type(line) is int and 0 < line < 2**31 else None
    return u.CallBegun(
        tool_call_id=call.id,
        title=title(call.name, subject),
        name=call.name,
        kind=kind(call.name),
        status="pending",
        locations=(u.Location(path=_absolute(path, cwd), line=line),) if path and isinstance(path, str) else None,
        raw_input=arguments or None,
    )


def kind(tool: str) -> str:
    return _KINDS.get(tool, "other")


def title(tool: str, subject: str) -> str:
    """Editors show the title of a command as the command."""
    is_bare = subject and (tool == "Bash" or subject.startswith(f"{tool} ") or subject == tool)
    return one_line(subject if is_bare else f"{tool} {subject}", TITLE_WIDTH) or "A call with no name"


def result(event: p.ToolFinished, cwd: str, images: tuple[u.Image, ...]) -> u.CallChanged:
    hunks = split_diff(event.diff, cwd)
    content: list[u.CallContent] = [diff for diff, _ in hunks]
    if not hunks or event.status != "ok":
        content.append(verbatim(event.text if event.text.strip() else "(no output)"))
    return u.CallChanged(
        tool_call_id=event.call_id,
        status="completed" if event.status == "ok" else "failed",
        content=(*content, *map(u.ContentItem, images)),
        locations=tuple(u.Location(path=diff.path, line=line) for diff, line in hunks) or None,
    )


def evidence(asked: p.Interaction, cwd: str) -> tuple[u.CallContent, ...]:
    """All that a person must see in order to decide."""
    if asked.kind == "plan":
        return (prose(asked.detail),)
    shown: list[u.CallContent] = []
    if kind(asked.tool or "") == "edit":
        shown += [diff for diff, _ in split_diff(asked.detail, cwd)]
    if asked.detail and not shown:
        shown.append(verbatim(asked.detail))
    return (*shown, prose(asked.reason)) if asked.reason else tuple(shown)


def prose(text: str) -> u.ContentItem:
    return u.ContentItem(u.Text(text))


def verbatim(text: str) -> u.ContentItem:
    return prose(fenced(text))


def fenced(text: str, language: str = "") -> str:
    """Editors render Markdown, so the fence is longer than any in the text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("```+", text))])
    return "\n".join([fence + language, text.removesuffix("\n"), fence])


def split_diff(diff: str, cwd: str) -> list[tuple[u.Diff, int]]:
    """Each hunk as its old and new text, with its first line. Empty unless the whole of `diff` is understood."""
    hunks: list[tuple[u.Diff, int]] = []
    for file in re.split(r"(?m)^(?=--- .*\n\+\+\+ .*\n@@ )", diff):
        header, *bodies = re.split(r"(?m)^(?=@@ )", file)
        names = re.fullmatch(r"--- (.*)\n\+\+\+ (.*)\n", header)
        if file and not names:
            return []
        for body in bodies:
            first, *lines = body.removesuffix("\n").split("\n")
            if not (names and (start := _HUNK.match(first)) and all(line[:1] in " +-\\" for line in lines)):
                return []
            old = None if names[1] == "/dev/null" else _side(lines, "-")
            path = _absolute(names[1] if names[2] == "/dev/null" else names[2], cwd)
            hunks.append((u.Diff(path=path, old_text=old, new_text=_side(lines, "+")), max(1, int(start[1]))))
    return hunks


def _side(lines: list[str], sign: str) -> str:
    kept = []
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if line[:1] in (" ", sign):
            kept.append(line[1:] if following.startswith("\\") else f"{line[1:]}\n")
    return "".join(kept)


def _arguments(call: p.ToolCall) -> dict[str, Any]:
    try:
        parsed = parse_json(call.arguments)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _absolute(path: str, cwd: str) -> str:
    if path.startswith("~/"):
        path = os.path.expanduser(path)  # noqa: PTH111
    return os.path.normpath(os.path.join(cwd, path))  # noqa: PTH118 (`..` must go, with no look at the disk)
