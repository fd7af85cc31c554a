"""How a tool call is shown."""

import posixpath
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from moorage.core.events import AssistantMessage, ToolFinished
from moorage.core.rules import EXTERNAL_PREFIX
from moorage.core.text import count, json_object, one_line
from moorage.core.values import ToolCall
from moorage.protocol.items import CallItem, CallKind, FileLocation

MAX_PATH_CHARACTERS = 4096
TITLE_WIDTH = 160
SUMMARY_WIDTH = 200

_SUBJECTS = ("command", "pattern", "path", "url", "query", "name", "subject", "label", "group", "task", "prompt")


class CallStyle(Struct, frozen=True):
    """How a tool's calls are shown. `label` defaults to the tool's name.

    Until the tool has prepared a call, its title is the first of the arguments `subjects` that holds text.
    """

    label: str = ""
    kind: CallKind = "other"
    is_quiet: bool = False  # its output is meant for the model
    is_shell: bool = False  # its argument `command` is a shell command
    has_title: bool = True
    subjects: tuple[str, ...] = _SUBJECTS


# An outside agent's calls are stored under the names of our tools where there is one, and otherwise under these.
OUTSIDE_STYLES = {
    "Delete": CallStyle(kind="delete"),
    "Move": CallStyle(kind="move"),
    "Search": CallStyle(kind="search"),
    "Think": CallStyle(kind="think"),
    "WebSearch": CallStyle(kind="fetch"),
}


def announced(call: ToolCall, style: CallStyle, cwd: str, message: AssistantMessage) -> CallItem:
    arguments = json_object(call.arguments)
    subject = next((arguments[key] for key in style.subjects if isinstance(arguments.get(key), str)), "")
    command = arguments.get("command") if style.is_shell else ""
    return CallItem(
        id=call_item_id(call.id),
        turn_id=message.turn_id,
        model=message.model,
        call_id=call.id,
        tool=one_line(call.name, TITLE_WIDTH),
        kind=style.kind,
        label=style.label or one_line(_spoken(call.name), TITLE_WIDTH) or "A call with no name",
        title=one_line(subject, TITLE_WIDTH) if style.has_title else "",
        command=command if isinstance(command, str) else "",
        arguments=arguments or None,
        locations=_locations(arguments, cwd),
        is_quiet=style.is_quiet,
    )


def dispatched(item: CallItem, style: CallStyle, title: str) -> CallItem:
    title = title or item.title if style.has_title else ""
    return replace(item, status="running", title=title, command=item.command or (title if style.is_shell else ""))


def finished(item: CallItem, event: ToolFinished) -> CallItem:
    summary = ""
    if event.status != "ok":
        summary = one_line(event.text.strip().rpartition("\n")[2].strip("[]"), SUMMARY_WIDTH)  # the cause comes last
    elif item.is_quiet and item.kind in ("read", "search") and (breaks := event.text.strip().count("\n")):
        summary = count(breaks + 1, "line")
    return replace(item, status=event.status, output=event.text, diff=event.diff, images=event.images, summary=summary)


def call_item_id(call_id: str) -> str:
    return f"call:{call_id}"


def _spoken(name: str) -> str:
    """Turn `mcp__github__create_issue` into `github: create issue`, and leave other names as they are."""
    server, _, tool = name.removeprefix(EXTERNAL_PREFIX).partition("__")
    return f"{server}: {tool.replace('_', ' ')}" if name.startswith(EXTERNAL_PREFIX) and tool else name


def _locations(arguments: dict[str, Any], cwd: str) -> tuple[FileLocation, ...]:
    path, line = arguments.get("path"), arguments.get("offset")
    if not isinstance(path, str) or not 0 < len(path) <= MAX_PATH_CHARACTERS:
        return ()
    whole = path if path.startswith("~/") else posixpath.normpath(posixpath.join(cwd, path))
    return (FileLocation(path=whole, line=line if type(line) is int and 0 < line < 2**31 else None),)
