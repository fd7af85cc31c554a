"""Tool calls and typed commands, as pieces of a transcript."""

from collections.abc import Iterable
from itertools import islice

from moorage.core.text import count, parse_json
from moorage.frontends.tui.blocks import MAX_LIVE_CHARACTERS, Block, Streamed, fold_mark
from moorage.frontends.tui.text.code import diff_counts, diff_lines, highlight, output_rows
from moorage.frontends.tui.text.lines import BLANK, Line, indent, margin, row, shortened, wrap

FOLDED_DIFF_LINES = 20
FOLDED_COMMAND_LINES = 3

_MARKS = {
    "pending": ("○ ", "muted"),
    "running": ("● ", "accent"),
    "ok": ("✓ ", "good"),
    "error": ("✗ ", "bad"),
    "denied": ("⊘ ", "warning"),
    "cancelled": ("⊘ ", "muted"),
}
_LOOKS = {"Read", "Glob", "Grep"}
# What these return is meant for the model alone, so it is folded away unless the call fails.
_QUIET_LABELS = {
    "Skill": "Skill",
    "SkillSearch": "Search skills",
    "load_tools": "Load tools",
    "task_create": "New task",
    "task_get": "Task",
    "task_list": "Tasks",
    "task_update": "Task",
    "agent_spawn": "New agent",
    "agent_send": "Tell agent",
    "agent_cancel": "Stop agent",
    "agent_list": "Agents",
    "memory_save": "Remember",
    "memory_forget": "Forget",
    "memory_search": "Search memory",
    "environment_link": "Ask for a machine",
    "environment_list": "Machines",
    "secret_request": "Secret",
}
_LABELS = _QUIET_LABELS | {
    "AskUserQuestion": "Question",
    "ProposePlan": "Plan",
    "WriteStdin": "Job",
    "StopBackgroundTask": "Stop job",
    "agent_wait": "Wait for agents",
}
_QUIET = {*_LOOKS, *_QUIET_LABELS}
_ASKING = {"AskUserQuestion", "ProposePlan"}  # their results say it all
_SUBJECTS = ("command", "path", "pattern", "url", "name", "query", "subject", "label")


class Call(Streamed):
    """A tool call. Its `text` is its live output, and then its result."""

    folded_lines = 5
    sigil = "$"

    def __init__(self, turn_id: str, name: str, arguments: str, after: Block | None = None) -> None:
        super().__init__(turn_id)
        self.name, self.title, self.status, self.diff = name, "", "pending", ""
        self._arguments = arguments
        self._is_in_a_run = isinstance(after, Call) and {name, after.name} <= _QUIET

    def extend(self, offset: int, text: str) -> None:
        super().extend(offset, text)
        self.text = self.text[-MAX_LIVE_CHARACTERS:]

    def draw(self, width: int, is_unfolded: bool) -> list[Line]:
        gap = [] if self._is_in_a_run and not is_unfolded else [BLANK]
        return [*gap, *self._heading(width, is_unfolded), *margin(self._body(width - 2, is_unfolded), 2)]

    def _heading(self, width: int, is_unfolded: bool) -> list[Line]:
        mark = _MARKS.get(self.status, ("? ", "warning"))
        if self.name == "Bash":
            lines = wrap(highlight((self._subject() or self.title).strip(), "bash"), width - 4)
            if not is_unfolded and (rest := len(lines) - FOLDED_COMMAND_LINES) > 1:
                lines = [*lines[:FOLDED_COMMAND_LINES], fold_mark(count(rest, "more line"), width - 4)]
            return indent(lines, [mark, (f"{self.sigil} ", "bold")])
        title = [("" if self.name in _ASKING else self.title or self._subject(), ""), *diff_counts(self.diff)]
        if self.name in _LOOKS and self.status == "ok" and (found := self.text.strip().count("\n")):
            title.append((f"  {count(found + 1, 'line')}", "muted"))
        lines = wrap([(f"{_LABELS.get(self.name, self.name)} ", "bold"), *title], width - 2)
        return indent(lines if is_unfolded else lines[:2], [mark])

    def _body(self, width: int, is_unfolded: bool) -> list[Line]:
        if self.diff:
            lines = diff_lines(self.diff, width)
            shown = list(islice(lines, None if is_unfolded else FOLDED_DIFF_LINES))
            return [*shown, fold_mark("more", width)] if next(lines, None) else shown
        rows, role = output_rows(self.text), "bad" if self.status == "error" and self.name != "Bash" else "muted"
        if is_unfolded:
            return wrap([("\n".join(rows), role)], width, at_words=False) if rows else []
        if self.name in _QUIET and self.status == "ok":
            return []
        if len(rows) <= 2:
            return [line for text in rows for line in wrap(shortened([(text, role)], 3 * width), width)]
        if len(rows) <= self.folded_lines + 1:
            return [row([(text, role)], width) for text in rows]
        if self.name == "Bash" or self.is_growing:
            last = (row([(text, role)], width) for text in rows[-self.folded_lines :])
            return [fold_mark(count(len(rows) - self.folded_lines, "earlier line"), width), *last]
        first = (row([(text, role)], width) for text in rows[: self.folded_lines])
        return [*first, fold_mark(count(len(rows) - self.folded_lines, "more line"), width)]

    def _subject(self) -> str:
        """What the call is about, before its tool has given it a title."""
        try:
            arguments = parse_json(self._arguments)
        except ValueError:
            return ""
        values: Iterable[object] = map(arguments.get, _SUBJECTS) if isinstance(arguments, dict) else ()
        return next((value for value in values if isinstance(value, str)), "")


class TypedCommand(Call):
    """A command that the user ran, and so wants to read."""

    folded_lines = 50
    sigil = "!"

    def __init__(self, command: str, is_pty: bool) -> None:
        super().__init__("", "Bash", "")
        self.title, self.status = command, "running"
        self.text = "It runs in a terminal, which /jobs opens." if is_pty else ""
