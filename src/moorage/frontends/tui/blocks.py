"""The pieces of a transcript. Each draws itself when it is first seen, and keeps its lines until it is `changed`."""

from moorage.core.text import count, head_and_tail, one_line
from moorage.frontends.tui.text.lines import BLANK, POINTER, Line, filled, indent, margin, prose, row
from moorage.frontends.tui.text.markdown import Markdown
from moorage.version import VERSION

MAX_DRAWN_CHARACTERS = 400_000
MAX_LIVE_CHARACTERS = 64_000
FOLDED_MESSAGE_LINES = 12
FOLDED_NEWS_LINES = 2
LIVE_REASONING_LINES = 3

_NOTE_MARKS = {"muted": "· ", "warning": "! ", "bad": "✗ ", "good": "✓ "}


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

    def __init__(self, text: str, role: str, turn_id: str) -> None:
        super().__init__(turn_id)
        self._text, self._role = text, role

    def draw(self, width: int, is_unfolded: bool) -> list[Line]:
        return [BLANK, *indent(prose(self._text, width - 2, self._role), [(_NOTE_MARKS[self._role], self._role)])]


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
            lines = [*lines[:FOLDED_MESSAGE_LINES], fold_mark(f"{size} in all", width - 2)]
        if self._images:
            lines += prose(f"[{count(self._images, 'image')}]", width - 2, "muted")
        return [BLANK, *filled(indent(lines, [(POINTER, "accent bold")]), "band")]


class News(Block):
    """What the host told the agent of its goal, a job or a child."""

    def __init__(self, turn_id: str, text: str) -> None:
        super().__init__(turn_id)
        self._text = text.strip()

    def draw(self, width: int, is_unfolded: bool) -> list[Line]:
        lines = prose(head_and_tail(self._text, MAX_LIVE_CHARACTERS), width - 2, "muted")
        if not is_unfolded:
            lines = [line for line in lines if line.text.strip()]
            if (rest := len(lines) - FOLDED_NEWS_LINES) > 1:
                lines = [*lines[:FOLDED_NEWS_LINES], fold_mark(count(rest, "more line"), width - 2)]
        return [BLANK, *indent(lines, [("↳ ", "accent")])]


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
            start = one_line(text.strip("*# "), width)
            return [BLANK, row([(f"▸ {label}  ", "muted"), (start, "muted italic")], width)]
        return [BLANK, row([(f"▾ {label}", "muted")], width), *margin(body, 2)]


def fold_mark(what: str, width: int) -> Line:
    line = row([(f"… {what}", "muted"), ("  ctrl+o", "faint")], width)
    return line._replace(gutter=len(line.text))
