"""One question at the foot of the screen: a choice from a list, or a line of text."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.screen import ModalScreen
from textual.widgets import Input

from moorage.frontends.tui.text.lines import BLANK, Line, margin, prose, row, rule
from moorage.frontends.tui.widgets.canvas import LineBox, hints
from moorage.frontends.tui.widgets.menu import Choice, Menu, matching, plain

SHOWN_CHOICES = 10

LIST_KEYS: list[BindingType] = [
    Binding("up,ctrl+p,shift+tab", "move(-1)", priority=True),
    Binding("down,ctrl+n,ctrl+r,tab", "move(1)", priority=True),
    Binding("pageup", f"move(-{SHOWN_CHOICES})", priority=True),
    Binding("pagedown", f"move({SHOWN_CHOICES})", priority=True),
    Binding("escape,ctrl+c", "dismiss", priority=True),
]


def text_field(field: Input) -> Horizontal:
    field.cursor_blink = field.select_on_focus = False
    caption = LineBox(lambda width: [row([("  > ", "accent")], width)])
    caption.styles.width = 4
    return Horizontal(caption, field, classes="field")


class Dialog(ModalScreen[str | None]):
    """Returns the chosen value, or None. With `takes_text`, what is typed may be the answer too."""

    BINDINGS: ClassVar[list[BindingType]] = LIST_KEYS
    DEFAULT_CSS = "Dialog > Vertical { dock: bottom; height: auto; padding: 0 1; background: ansi_default; }"

    def __init__(
        self,
        title: str,
        choices: Sequence[Choice] = (),
        *,
        about: str = "",
        problem: str = "",
        value: str = "",
        takes_text: bool = False,
        is_secret: bool = False,
    ) -> None:
        super().__init__()
        self._title, self._about, self._problem = title, about, problem
        self._choices = choices
        self._value = value or None
        self._takes_text = takes_text or not choices
        self._menu = Menu(SHOWN_CHOICES, empty="Nothing matches." if choices else "")
        placeholder = "Type to filter, or give another name" if takes_text else "Type to filter"
        self._field = Input(placeholder=placeholder) if choices else Input(value, password=is_secret)

    def compose(self) -> ComposeResult:
        with Vertical():
            yield LineBox(self._heading)
            yield text_field(self._field)
            yield self._menu
            yield LineBox(self._footer)

    def on_mount(self) -> None:
        self._menu.offer(self._choices, self._value)
        self._field.action_end()

    def on_input_changed(self) -> None:
        if self._choices:
            typed = self._field.value.strip()
            is_new = self._takes_text and typed and all(choice.value != typed for choice in self._choices)
            found = [*matching(self._choices, typed), *([plain(typed, "as typed")] if is_new else [])]
            self._menu.offer(found, None if typed else self._value)

    def on_input_submitted(self) -> None:
        answer = self._menu.value if self._choices else self._field.value.strip()
        if answer is not None and self.is_active:
            self.dismiss(answer)

    def on_menu_clicked(self) -> None:
        self.on_input_submitted()

    def action_move(self, by: int) -> None:
        self._menu.move(by)

    def _footer(self, width: int) -> list[Line]:
        keys = hints("↑↓ move", "enter choose", "esc back") if self._choices else hints("enter go on", "esc back")
        total = [(f"{len(self._choices):,} in all", "muted")] if len(self._choices) > SHOWN_CHOICES else []
        return [rule(width, right=total), row([("  ", ""), *keys], width)]

    def _heading(self, width: int) -> list[Line]:
        said = [(text, role) for text, role in ((self._about, "muted"), (self._problem, "bad")) if text]
        lines = [line for text, role in said for line in margin(prose(text, width - 4, role), 2)]
        return [BLANK, rule(width, [(self._title, "bold")], role="accent"), *lines]
