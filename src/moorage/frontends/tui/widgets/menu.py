"""A list to choose from, steered by whichever text field has the keyboard."""

from collections.abc import Sequence
from typing import NamedTuple

from textual import events
from textual.message import Message

from moorage.frontends.tui.text.lines import POINTER, Line, Span, padded, row, rule, width_of
from moorage.frontends.tui.widgets.canvas import Canvas

ROWS_AROUND = 7  # in a low window, these are left for the title, the text field and the hints


class Choice(NamedTuple):
    """A choice with no `value` is a heading."""

    value: str | None
    label: Sequence[Span]
    about: str = ""
    trailing: Sequence[Span] = ()


def plain(value: str, about: str = "") -> Choice:
    return Choice(value, [(value, "")], about)


def matching(choices: Sequence[Choice], query: str) -> list[Choice]:
    """Keeps the choices that hold every word. Names that start with the first word lead, then names that hold it."""
    if not (words := query.lower().split()):
        return list(choices)

    def name(choice: Choice) -> str:
        return "".join(text for text, _ in choice.label).lower()

    found = [c for c in choices if all(word in f"{name(c)} {c.about.lower()}" for word in words)]
    return sorted(found, key=lambda choice: (not name(choice).startswith(words[0]), words[0] not in name(choice)))


class Menu(Canvas):
    class Clicked(Message):
        pass

    def __init__(self, most: int | None = None, *, empty: str = "", has_rule: bool = False) -> None:
        """With no `most`, it takes the height that it is given."""
        super().__init__()
        self.empty = empty
        self._most, self._has_rule = most, has_rule
        self._choices: Sequence[Choice] = ()
        self._at = self._first = 0

    @property
    def value(self) -> str | None:
        return self._choices[self._at].value if self._choices else None

    def offer(self, choices: Sequence[Choice], keep: str | None = None) -> None:
        self._choices = choices
        usable = [at for at, choice in enumerate(choices) if choice.value is not None]
        self._at = next((at for at in usable if choices[at].value == keep), usable[0] if usable else 0)
        self._first = self._first if keep else 0
        self.redraw()

    def move(self, by: int) -> None:
        """A move by one step wraps around at the ends."""
        if usable := [at for at, choice in enumerate(self._choices) if choice.value is not None]:
            wanted = usable.index(self._at) + by
            self._at = usable[wanted % len(usable) if abs(by) == 1 else min(max(0, wanted), len(usable) - 1)]
            self.redraw()

    def draw(self, width: int) -> list[Line]:
        if not self._choices:
            return [row([(f"  {self.empty}", "muted")], width)] if self.empty else []
        height = max(1, min(self._most, self.app.size.height - ROWS_AROUND) if self._most else self.size.height)
        highest = min(max(0, self._at - 1), max(0, len(self._choices) - height))
        self._first = max(min(self._first, highest), self._at - height + 1)
        shown = self._choices[self._first : self._first + height]
        column = min(width // 2, max((width_of(choice.label) for choice in shown if choice.about), default=0)) + 2
        lines = [self._row(c, column, width, is_chosen=at == self._at) for at, c in enumerate(shown, self._first)]
        place = [(f"{self._at + 1}/{len(self._choices)}", "muted")] if len(self._choices) > height else []
        return [rule(width, right=place), *lines] if self._has_rule else lines

    def on_click(self, event: events.Click) -> None:
        at = self._first + event.y - self._has_rule
        if self._first <= at < len(self._choices) and self._choices[at].value is not None:
            self._at = at
            self.post_message(self.Clicked())

    def on_mouse_scroll_up(self) -> None:
        self.move(-2)

    def on_mouse_scroll_down(self) -> None:
        self.move(2)

    def _row(self, choice: Choice, column: int, width: int, *, is_chosen: bool) -> Line:
        if choice.value is None:
            return row(choice.label, width)
        label = [*padded(choice.label, column - 2), (f"  {choice.about}", "muted")] if choice.about else choice.label
        pointer = (POINTER if is_chosen else "  ", "accent bold")
        return row([pointer, *label], width, choice.trailing, "chosen" if is_chosen else "")
