"""The pieces of a transcript. Each is drawn when it is first seen, and keeps its lines until it is invalidated."""

import time
from typing import Generic, TypeVar

from moorage import protocol as p
from moorage.core.text import count, head_and_tail, one_line
from moorage.frontends.tui.text.code import diff_lines, highlight
from moorage.frontends.tui.text.lines import BLANK, POINTER, Line, filled, indent, margin, prose, row, wrap
from moorage.frontends.tui.text.markdown import MarkdownRenderer
from moorage.protocol.items import Item, TextFormat
from moorage.version import VERSION

MAX_DRAWN_CHARACTERS = 400_000
MAX_FOLDED_CHARACTERS = 64_000  # of reasoning, news and output
FOLDED_MESSAGE_LINES = 12
FOLDED_NEWS_LINES = 2
LIVE_REASONING_LINES = 3

ItemT = TypeVar("ItemT", bound=Item)

_TONE_MARKS = {"warning": "! ", "bad": "✗ ", "good": "✓ "}


class Block:
    def __init__(self) -> None:
        self.is_hidden = False
        self.is_unfolded: bool | None = None  # None follows the whole transcript
        self._drawn: tuple[tuple[int, bool], list[Line]] | None = None

    @property
    def is_empty(self) -> bool:
        return False

    def invalidate(self) -> None:
        self._drawn = None

    def lines(self, width: int, *, unfold: bool) -> list[Line]:
        if self.is_hidden or self.is_empty:
            return []
        is_unfolded = unfold if self.is_unfolded is None else self.is_unfolded
        if self._drawn is None or self._drawn[0] != (width, is_unfolded):
            self._drawn = ((width, is_unfolded), self.draw(width, is_unfolded=is_unfolded))
        return self._drawn[1]

    def draw(self, width: int, *, is_unfolded: bool) -> list[Line]:
        raise NotImplementedError


class WelcomeBlock(Block):
    def __init__(self, folder: str) -> None:
        super().__init__()
        self._folder = folder

    def draw(self, width: int, *, is_unfolded: bool) -> list[Line]:
        name = row([("Moorage", "bold accent"), (f" {VERSION}  {self._folder}", "muted")], width)
        keys = "shift+tab changes the mode · ctrl+s shows all sessions · /help"
        return [BLANK, name, *prose(keys, width, "muted")]


class ItemBlock(Block, Generic[ItemT]):
    def __init__(self, item: ItemT) -> None:
        super().__init__()
        self.item = item

    def show(self, item: ItemT) -> None:
        self.item = item
        self.invalidate()


class NoticeBlock(ItemBlock[p.NoticeItem | p.TurnEndItem]):
    def draw(self, width: int, *, is_unfolded: bool) -> list[Line]:
        item = self.item
        role = item.tone if item.tone in _TONE_MARKS else "muted"
        text, detail = item.text, []
        if isinstance(item, p.NoticeItem):
            text += time.strftime(" The wait ends on %a at %H:%M.", time.localtime(item.until)) if item.until else ""
            if item.format == "markdown":
                detail = MarkdownRenderer().lines(item.detail, width - 2, is_growing=False)
            else:
                detail = formatted(item.detail, item.format, width - 2, role)
        return [BLANK, *indent([*prose(text, width - 2, role), *detail], [(_TONE_MARKS.get(role, "· "), role)])]


class MessageBlock(ItemBlock[p.MessageItem]):
    def draw(self, width: int, *, is_unfolded: bool) -> list[Line]:
        whole = self.item.text.strip()
        text = head_and_tail(whole, MAX_DRAWN_CHARACTERS) if is_unfolded else whole[: 2 * FOLDED_MESSAGE_LINES * width]
        lines = prose(text, width - 2) if text else []
        if not is_unfolded and len(lines) > FOLDED_MESSAGE_LINES + 1:
            total = whole.count("\n") + 1
            size = count(total, "line") if total > FOLDED_MESSAGE_LINES else count(len(whole), "character")
            lines = [*lines[:FOLDED_MESSAGE_LINES], fold_mark(f"{size} in all", width - 2)]
        if self.item.images:
            lines += prose(f"[{count(len(self.item.images), 'image')}]", width - 2, "muted")
        for file in self.item.files:
            size = count(file.text.rstrip("\n").count("\n") + 1, "line")
            lines += prose(f"[{file.name.rpartition('/')[2]}, {size}]", width - 2, "muted")
        return [BLANK, *filled(indent(lines, [(POINTER, "accent bold")]), "band")]


class NewsBlock(ItemBlock[p.MessageItem]):
    """A message from the host to the agent, such as the end of a job or of a child agent."""

    def draw(self, width: int, *, is_unfolded: bool) -> list[Line]:
        lines = prose(head_and_tail(self.item.text.strip(), MAX_FOLDED_CHARACTERS), width - 2, "muted")
        if not is_unfolded:
            lines = [line for line in lines if line.text.strip()]
            if (rest := len(lines) - FOLDED_NEWS_LINES) > 1:
                lines = [*lines[:FOLDED_NEWS_LINES], fold_mark(count(rest, "more line"), width - 2)]
        return [BLANK, *indent(lines, [("↳ ", "accent")])]


class ReplyBlock(ItemBlock[p.ReplyItem]):
    def __init__(self, item: p.ReplyItem) -> None:
        super().__init__(item)
        self._markdown = MarkdownRenderer()

    @property
    def is_empty(self) -> bool:
        return not self.item.text or self.item.text.isspace()

    def draw(self, width: int, *, is_unfolded: bool) -> list[Line]:
        text = head_and_tail(self.item.text, MAX_DRAWN_CHARACTERS)
        return [BLANK, *self._markdown.lines(text, width, is_growing=self.item.is_live)]


class ReasoningBlock(ItemBlock[p.ReplyItem]):
    @property
    def is_empty(self) -> bool:
        return not self.item.reasoning or self.item.reasoning.isspace()

    def show(self, item: p.ReplyItem) -> None:
        """Reasoning is not drawn again for each piece of the text that follows it."""
        if item.reasoning != self.item.reasoning or _is_thinking(item) != _is_thinking(self.item):
            self.invalidate()
        self.item = item

    def draw(self, width: int, *, is_unfolded: bool) -> list[Line]:
        text = self.item.reasoning.strip()
        label = "Thinking" if _is_thinking(self.item) else "Thought"
        if is_unfolded:
            body = prose(head_and_tail(text, MAX_FOLDED_CHARACTERS), width - 2, "muted italic")
        elif _is_thinking(self.item):
            last = [part for part in text[-MAX_FOLDED_CHARACTERS // 8 :].split("\n") if part][-LIVE_REASONING_LINES:]
            body = prose("\n".join(last), width - 2, "muted italic")[-LIVE_REASONING_LINES:]
        else:
            start = one_line(text.strip("*# "), width)
            return [BLANK, row([(f"▸ {label}  ", "muted"), (start, "muted italic")], width)]
        return [BLANK, row([(f"▾ {label}", "muted")], width), *margin(body, 2)]


def formatted(text: str, format: TextFormat, width: int, role: str = "") -> list[Line]:
    if not text:
        return []
    if format == "command":
        return indent(wrap(highlight(text, "bash"), width - 2), [("$ ", "bold")])
    return list(diff_lines(text, width)) if format == "diff" else prose(text, width, role)


def fold_mark(what: str, width: int) -> Line:
    line = row([(f"… {what}", "muted"), ("  ctrl+o", "faint")], width)
    return line._replace(gutter=len(line.text))


def _is_thinking(reply: p.ReplyItem) -> bool:
    return reply.is_live and not reply.text
