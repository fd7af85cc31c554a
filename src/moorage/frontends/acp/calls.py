"""How a tool call looks in an editor: its kind, its title, the files it touches, and its diff or output."""

import os
import re

from moorage import protocol as p
from moorage.acp import updates as u
from moorage.core.text import one_line
from moorage.view.calls import TITLE_WIDTH
from moorage.view.markdown import fenced

_HUNK = re.compile(r"@@ -\d+(?:,\d+)? \+(\d+)(?:,\d+)? @@")


def announcement(call: p.CallItem) -> u.CallBegun:
    locations = (u.Location(path=_absolute(each.path, "/"), line=each.line) for each in call.locations)
    return u.CallBegun(
        tool_call_id=call.call_id,
        title=title(call),
        name=call.tool,
        kind=call.kind,
        status="pending",
        locations=tuple(locations) or None,
        raw_input=call.arguments,
    )


def title(call: p.CallItem) -> str:
    """Editors show the title of a command as the command."""
    has_label = f"{call.title} ".startswith(f"{call.label} ")
    return one_line(call.command or (call.title if has_label else f"{call.label} {call.title}"), TITLE_WIDTH)


def result(call: p.CallItem, cwd: str, images: tuple[u.ImageContent, ...]) -> u.CallChanged:
    hunks = split_diff(call.diff, cwd)
    content: list[u.CallContent] = [diff for diff, _ in hunks]
    if not hunks or call.status != "ok":
        content.append(verbatim(call.output if call.output.strip() else "(no output)"))
    return u.CallChanged(
        tool_call_id=call.call_id,
        status="completed" if call.status == "ok" else "failed",
        content=(*content, *map(u.ContentItem, images)),
        locations=tuple(u.Location(path=diff.path, line=line) for diff, line in hunks) or None,
    )


def prompt_content(prompt: p.PromptItem, cwd: str) -> tuple[u.CallContent, ...]:
    """All that a person must see in order to decide."""
    shown: list[u.CallContent] = [diff for diff, _ in split_diff(prompt.body, cwd)] if prompt.format == "diff" else []
    if prompt.body and not shown:
        shown.append(prose(prompt.body) if prompt.format == "markdown" else verbatim(prompt.body))
    return (*shown, *map(prose, prompt.notes))


def prose(text: str) -> u.ContentItem:
    return u.ContentItem(u.Text(text))


def verbatim(text: str) -> u.ContentItem:
    return prose(fenced(text))


def split_diff(diff: str, cwd: str) -> list[tuple[u.Diff, int]]:
    """Returns each hunk's old and new text, with its first line, or nothing unless all of `diff` is understood."""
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


def _absolute(path: str, cwd: str) -> str:
    if path.startswith("~/"):
        path = os.path.expanduser(path)  # noqa: PTH111
    return os.path.normpath(os.path.join(cwd, path))  # noqa: PTH118 (`..` must go, with no look at the disk)
