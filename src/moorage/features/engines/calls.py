"""Translates an engine's tool call: its name, arguments and result, and the access that it needs."""

import contextlib
import os
import shlex
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from moorage.acp import updates as u
from moorage.core.rules import Subject
from moorage.core.text import head_and_tail, mask, one_line
from moorage.plugin import Access, ToolError
from moorage.runtime.call_runner import MAX_RESULT_CHARACTERS
from moorage.tools.base import TITLE_WIDTH
from moorage.tools.command_access import access_of
from moorage.tools.guard import Guard
from moorage.workspace.diffs import additions_diff, unified_diff
from moorage.workspace.gitignore import is_ignored

NAME_WIDTH = 64

# A call is named by its kind, so that clients show it like Moorage's own.
_NAMES = {
    "execute": "Bash",
    "fetch": "WebFetch",
    **{kind: kind.title() for kind in ("read", "edit", "delete", "move", "search", "think")},
}
READING_NAMES = ("Read", "Search", "Think", "WebFetch")
_WRITING = ("edit", "delete", "move")
_PLACES = ("cwd", "workdir")
_PATHS = ("path", "file_path", "filePath", "filepath")
_OUTPUTS = ("output", "formatted_output", "aggregated_output", "stdout", "error")
_RUN_BY_ENGINE = "The engine runs it itself."

Stage = Literal["received", "announced", "dispatched", "finished"]


class EngineCall:
    """All that the engine has reported about one call. `stage` says how much of that is in the log."""

    def __init__(self, call_id: str, engine_id: str, stage: Stage = "received") -> None:
        self.id, self.engine_id = call_id, engine_id
        self.stage = stage
        self.is_denied = False
        self.shown = 0  # how many characters of its output have been shown
        self._known = u.CallFields(tool_call_id=engine_id)
        self._printed = ""
        self._diffs: tuple[u.Diff, ...] = ()

    @property
    def status(self) -> str:
        return self._known.status or "pending"

    @property
    def kind(self) -> str:
        return self._known.kind or "other"

    @property
    def name(self) -> str:
        title = self._known.title or ""
        own = self._known.name or (title if title.isidentifier() else "Tool")
        return _NAMES.get(self.kind) or one_line(own, NAME_WIDTH)

    @property
    def is_described(self) -> bool:
        """Some engines announce a call before the model has written its arguments."""
        return any(key not in _PLACES for key in self._input)

    @property
    def command(self) -> str | None:
        given = self._input.get("command", self._input.get("cmd")) if self.kind == "execute" else None
        if isinstance(given, list):
            return shlex.join(map(str, given))
        return given if isinstance(given, str) and given.strip() else None

    @property
    def paths(self) -> list[str]:
        named = (self._input.get(key) for key in _PATHS)
        found = [*(place.path for place in self._known.locations or ()), *(diff.path for diff in self._diffs), *named]
        return list(dict.fromkeys(path for path in found if path and isinstance(path, str)))

    @property
    def arguments(self) -> str:
        ours = {"command": self.command} if self.kind == "execute" else {"path": next(iter(self.paths), None)}
        return msgspec.json.encode(self._input | {key: value for key, value in ours.items() if value}).decode()

    @property
    def output(self) -> str:
        blocks = (part.content for part in self._known.content or () if isinstance(part, u.ContentItem))
        return self._printed or "\n".join(map(_unfenced, map(text_of, blocks)))

    @property
    def result(self) -> str:
        raw = self._known.raw_output
        if isinstance(raw, dict):
            raw = next((raw[key] for key in _OUTPUTS if isinstance(raw.get(key), str)), raw)
        if raw and not isinstance(raw, str):
            raw = msgspec.json.encode(raw).decode()
        return self.output or raw or ""

    def merge_update(self, update: u.CallFields) -> str:
        """Merge an update, and return the call's new output if the engine streams it."""
        changes = {
            name: value for name in u.CallFields.__struct_fields__ if (value := getattr(update, name)) is not None
        }
        self._known = replace(self._known, **changes)
        self._diffs = tuple(part for part in update.content or () if isinstance(part, u.Diff)) or self._diffs
        meta = update.meta if isinstance(update.meta, dict) else {}
        piece = meta.get("terminal_output") or meta.get("terminal_output_delta")
        printed = str(piece.get("data") or "") if isinstance(piece, dict) else ""
        self._printed += printed
        if len(self._printed) > 2 * MAX_RESULT_CHARACTERS:
            self._printed = head_and_tail(self._printed, MAX_RESULT_CHARACTERS)
        return printed

    def title(self, cwd: str, secrets: list[str]) -> str:
        """Describe the call's subject. Some engines give only the tool's name as its title."""
        paths = self.paths if self.kind in ("read", *_WRITING) else []
        files = ", ".join(dict.fromkeys(_shown(path, cwd) for path in paths))
        own = (self._known.title or "").removeprefix(f"{self.name} ")
        return one_line(mask(self.command or files or ("" if own == self.name else own), secrets), TITLE_WIDTH)

    def diff(self, cwd: str) -> str:
        return "".join(_diff(change, cwd) for change in self._diffs)

    def detail(self, cwd: str) -> str:
        """Return the text for an approval to show."""
        return self.command or self.diff(cwd) or (self.arguments if self._input else self.output)

    def runs_elsewhere(self, cwd: str) -> str | None:
        """Return the command's folder if it is not the workspace, since no rule allows a command elsewhere."""
        places = (str(self._input[key]) for key in _PLACES if self._input.get(key))
        return next((place for place in places if Path(cwd, place) != Path(cwd)), None)

    def access(self, guard: Guard) -> Access:
        """Judge the call as if there were no sandbox. If the engine is vague about it, the user is asked."""
        guard = replace(guard, backend=None, no_sandbox=_RUN_BY_ENGINE, scope=replace(guard.scope, temp=None))
        with contextlib.suppress(ToolError, ValueError, OSError):
            if self.command:
                return self._command_access(self.command, guard)
            if self.kind in ("read", "search", *_WRITING) and self.paths:
                return self._file_access(guard, writing=self.kind in _WRITING)
            if self.kind == "fetch" and (host := urlsplit(str(self._input.get("url", ""))).hostname):
                return Access("fetch", needs=(Subject("WebFetch", host),))
        if self.kind == "fetch" and isinstance(query := self._input.get("query"), str):
            return Access("fetch", needs=(Subject("WebSearch", query),), proposed=("WebSearch",))
        if self.kind in ("read", "search", "think", "fetch"):
            return Access("read", beyond="The engine does not say what it would read.")
        return Access("command", unsandboxed=_RUN_BY_ENGINE)

    @property
    def _input(self) -> dict[str, Any]:
        return self._known.raw_input if isinstance(self._known.raw_input, dict) else {}

    def _command_access(self, command: str, guard: Guard) -> Access:
        access = access_of(command, (), "", guard)
        if place := self.runs_elsewhere(str(guard.scope.cwd)):
            return Access("command", unsandboxed=f"The engine runs it itself, in {place}.", touches=access.touches)
        return access

    def _file_access(self, guard: Guard, *, writing: bool) -> Access:
        each = [guard.path_access(path, guard.scope.resolve(path), writing=writing) for path in self.paths]
        return Access(
            each[0].kind,
            beyond=next((access.beyond for access in each if access.beyond), None),
            barred=next((access.barred for access in each if access.barred), None),
            touches=tuple(subject for access in each for subject in access.touches),
            needs=tuple(subject for access in each for subject in access.needs),
        )


def text_of(block: u.Block) -> str:
    match block:
        case u.Text():
            return block.text
        case u.ResourceLink():
            return block.uri
        case u.Resource(resource):
            return resource.text or resource.uri
        case u.ImageContent() | u.Audio():
            return "[The engine sent a picture or a sound, which is left out.]"


def _diff(change: u.Diff, cwd: str) -> str:
    name = _shown(change.path, cwd)
    path, top = Path(cwd, change.path), Path(cwd)
    if change.old_text and "\0" not in change.path and is_ignored(Path(os.path.realpath(path)), [top]):
        return additions_diff(name, change.old_text, change.new_text)
    return unified_diff(name, change.old_text, change.new_text)


def _shown(path: str, cwd: str) -> str:
    return path.removeprefix(f"{cwd.rstrip('/')}/")


def _unfenced(text: str) -> str:
    """Remove the code block in which engines wrap output for editors."""
    first, _, rest = text.partition("\n")
    fence = first[: len(first) - len(first.lstrip("`"))]
    body, _, last = rest.rstrip("\n").rpartition("\n")
    return body if len(fence) >= 3 and last == fence else text
