"""The pieces of a transcript. Each draws itself when it is first seen, and keeps its lines until it is `changed`."""

from collections.abc import Iterable, Sequence
from itertools import islice

from moorage.core.text import count, head_and_tail, one_line, parse_json
from moorage.frontends.tui.text.code import diff_counts, diff_lines, highlight, output_rows
from moorage.frontends.tui.text.lines import (
    BLANK,
    POINTER,
    Line,
    Span,
    filled,
    indent,
    margin,
    prose,
    row,
    shortened,
    wrap,
)
from moorage.frontends.tui.text.markdown import Markdown
from moorage.version import VERSION

MAX_DRAWN_CHARACTERS = 400_000
MAX_LIVE_CHARACTERS = 64_000
FOLDED_MESSAGE_LINES = 12
FOLDED_DIFF_LINES = 20
LIVE_REASONING_LINES = 3

_MARKS = {
    "pending": ("○", "muted"),
    "running": ("●", "accent"),
    "ok": ("✓", "good"),
    "error": ("✗", "bad"),
    "denied": ("⊘", "warning"),
    "cancelled": ("⊘", "muted"),
}
_LOOKS = {"Read", "Glob", "Grep"}
_LABELS = {
    "AskUserQuestion": "Question",
    "ProposePlan": "Plan",
    "WriteStdin": "Job",
    "StopBackgroundTask": "Stop job",
    "load_tools": "Load tools",
    "task_create": "New task",
    "task_get": "Task",
    "task_list": "Tasks",
    "task_update": "Task",
    "agent_spawn": "New agent",
    "agent_send": "Tell agent",
    "secret_request": "Secret",
    "agent_wait": "Wait for agents",
}
# What these return is meant for the model alone.
_QUIET = {*_LOOKS, "Skill", "SkillSearch", "load_tools", "agent_spawn", "agent_send", "secret_request"} | {
    name for name in _LABELS if name.startswith("task_")
}
_ASKING = {"AskUserQuestion", "ProposePlan"}  # their results say it all
_SUBJECTS = ("command", "path", "pattern", "url", "name", "query", "subject", "label")


class Block:
    def __init__(self, turn_id: str = "") -> None:
        self.turn_id = turn_id
        self.is_hidden = False
        self.is_unfolded: bool | None = None  # None follows the whole transcript
        self._drawn: tuple[tuple[int, bool], list[Line]] | None = None

    def changed(self) -> None:
        self._drawn = None

    def lines(self, width: int, unfold: bool) -> list[Line]:
        look = (width, unfold if self.is_unfolded is None else self.is_unfolded)
        if self._drawn is None or self._drawn[0] != look:
            self._drawn = (look, self.draw(*look))
        return [] if self.is_hidden else self._drawn[1]

    def draw(self, width: int, is_unfolded: bool) -> list[Line]:
        raise NotImplementedError


class Welcome(Block):
    def __init__(self, folder: str) -> None:
        super().__init__()
        self._folder = folder

    def draw(self, width: int, is_unfolded: bool) -> list[Line]:
        name = row([("Moorage", "bold accent"), (f" {VERSION}  {self._folder}", "muted")], width)
        keys = "shift+tab changes the mode · ctrl+s shows all sessions · /help"
        return [BLANK, name, *prose(keys, width, "muted")]


class Note(Block):
    """Something that the host or the UI has to say."""

    def __init__(self, spans: Sequence[Span], turn_id: str = "", mark: Span = ("· ", "muted")) -> None:
        super().__init__(turn_id)
        self.spans, self._mark = spans, mark

    def draw(self, width: int, is_unfolded: bool) -> list[Line]:
        return [BLANK, *indent(wrap(self.spans, width - 2), [self._mark])]


class Said(Block):
    """A message to the agent."""

    def __init__(self, turn_id: str, text: str, images: int = 0) -> None:
        super().__init__(turn_id)
        self.text, self._images = text, images

    def draw(self, width: int, is_unfolded: bool) -> list[Line]:
        whole = self.text.strip()
        text = head_and_tail(whole, MAX_DRAWN_CHARACTERS) if is_unfolded else whole[: 2 * FOLDED_MESSAGE_LINES * width]
        lines = prose(text, width - 2) if text else []
        if not is_unfolded and len(lines) > FOLDED_MESSAGE_LINES + 1:
            total = whole.count("\n") + 1
            size = count(total, "line") if total > FOLDED_MESSAGE_LINES else count(len(whole), "character")
            lines = [*lines[:FOLDED_MESSAGE_LINES], _more(f"{size} in all", width - 2)]
        lines += prose(f"[{count(self._images, 'image')}]", width - 2, "muted") if self._images else []
        return [BLANK, *filled(indent(lines, [(POINTER, "accent bold")]), "band")]


class News(Block):
    """What the host told the agent of its goal, a job or a child."""

    def __init__(self, turn_id: str, text: str) -> None:
        super().__init__(turn_id)
        self._text = text.strip()

    def draw(self, width: int, is_unfolded: bool) -> list[Line]:
        text = head_and_tail(self._text, MAX_LIVE_CHARACTERS) if is_unfolded else one_line(self._text, 2 * width - 20)
        return [BLANK, *indent(prose(text, width - 2, "muted"), [("↳ ", "accent")])]


class Streamed(Block):
    """Text that arrives in pieces, and then once more as a whole."""

    def __init__(self, turn_id: str) -> None:
        super().__init__(turn_id)
        self.text = ""
        self.is_growing = True
        self._length = 0

    def extend(self, offset: int, text: str) -> None:
        """A new host counts from 0 again, and a late subscriber gets only the end."""
        kept = self.text if offset == self._length else "…" if offset else ""
        self.text, self._length = kept + text, offset + len(text)
        self.changed()

    def settle(self, text: str) -> None:
        self.text, self.is_growing = text, False
        self.changed()


class Reply(Streamed):
    def __init__(self, turn_id: str) -> None:
        super().__init__(turn_id)
        self._markdown = Markdown()

    def draw(self, width: int, is_unfolded: bool) -> list[Line]:
        text = head_and_tail(self.text, MAX_DRAWN_CHARACTERS)
        lines = self._markdown.lines(text, width, is_growing=self.is_growing) if text.strip() else []
        return [BLANK, *lines] if lines else []


class Reasoning(Streamed):
    def draw(self, width: int, is_unfolded: bool) -> list[Line]:
        if not (text := self.text.strip()):
            return []
        label = "Thinking" if self.is_growing else "Thought"
        if is_unfolded:
            body = prose(head_and_tail(text, MAX_LIVE_CHARACTERS), width - 2, "muted italic")
        elif self.is_growing:
            last = [part for part in text[-MAX_LIVE_CHARACTERS // 8 :].split("\n") if part][-LIVE_REASONING_LINES:]
            body = prose("\n".join(last), width - 2, "muted italic")[-LIVE_REASONING_LINES:]
        else:
            return [
                BLANK,
                row([(f"▸ {label}  ", "muted"), (one_line(text.strip("*# "), width), "muted italic")], width),
            ]
        return [BLANK, row([(f"▾ {label}", "muted")], width), *margin(body, 2)]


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
        mark, role = _MARKS.get(self.status, ("?", "warning"))
        opening = [
            (f"{mark} ", role),
            (f"{self.sigil if self.name == 'Bash' else _LABELS.get(self.name, self.name)} ", "bold"),
        ]
        if self.name == "Bash":
            command = highlight((self._subject() or self.title).strip(), "bash")
            lines = indent(wrap(command, width - 4), opening)
            return lines if is_unfolded or len(lines) <= 4 else [*lines[:3], *margin([_fold(lines[3:], width - 4)], 4)]
        title = [("" if self.name in _ASKING else self.title or self._subject(), ""), *diff_counts(self.diff)]
        if self.name in _LOOKS and self.status == "ok" and (found := self.text.strip().count("\n")):
            title.append((f"  {count(found + 1, 'line')}", "muted"))
        return indent(wrap([opening[1], *title], width - 2)[: None if is_unfolded else 2], opening[:1])

    def _body(self, width: int, is_unfolded: bool) -> list[Line]:
        if self.diff:
            lines = diff_lines(self.diff, width)
            shown = list(islice(lines, None if is_unfolded else FOLDED_DIFF_LINES))
            return shown + [_more("more", width) for _ in islice(lines, 1)]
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
            return [_more(count(len(rows) - self.folded_lines, "earlier line"), width), *last]
        first = (row([(text, role)], width) for text in rows[: self.folded_lines])
        return [*first, _fold(rows[self.folded_lines :], width)]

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


def _fold(rest: Sequence[object], width: int) -> Line:
    return _more(count(len(rest), "more line"), width)


def _more(what: str, width: int) -> Line:
    line = row([(f"… {what}", "muted"), ("  ctrl+o", "faint")], width)
    return line._replace(gutter=len(line.text))
