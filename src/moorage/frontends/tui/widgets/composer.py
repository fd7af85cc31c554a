"""The text field in which messages are written."""

from collections.abc import Callable

from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.widgets import TextArea

from moorage.core.text import clean
from moorage.frontends.common.output import printable
from moorage.frontends.tui.mentions import dropped_file, mention
from moorage.frontends.tui.pastes import LABEL, Pastes

NEW_LINE_KEYS = ("shift+enter", "alt+enter", "ctrl+j")

_SAME_AS = {"ctrl+p": "up", "ctrl+n": "down"}
_ACTIONS = {
    **{key: binding.action for binding in Binding.make_bindings(TextArea.BINDINGS) for key in binding.key.split(",")},
    "alt+left": "cursor_word_left",
    "alt+right": "cursor_word_right",
    "alt+b": "cursor_word_left",
    "alt+f": "cursor_word_right",
    "alt+d": "delete_word_right",
    "ctrl+b": "cursor_left",
    "ctrl+f": "cursor_right",
    "ctrl+underscore": "undo",
    "shift+backspace": "delete_left",
}


def as_typed(text: str) -> str:
    """Makes control characters visible, which the text area would not, and mends line ends, which are pasted as CR."""
    return printable(clean(text).replace("\r\n", "\n").replace("\r", "\n"))


def _is_text(character: str) -> bool:
    """`str.isprintable` would refuse the ideographic space, and the joiners of emoji and of Persian."""
    return character not in "\t\n" and printable(character) == character


class Composer(TextArea, inherit_bindings=False):
    """`on_press` sees each key first, and returns whether it has dealt with it.

    Every key is dealt with at once. Textual's bindings run a moment later than plain characters, so in a burst of
    input, as over a slow link, a backspace would erase the wrong one.
    """

    DEFAULT_CSS = """
    Composer {
        height: auto; max-height: 40vh; padding: 0; border: none; scrollbar-size: 0 0;
        &:focus { border: none; }
        & .text-area--placeholder { color: ansi_default; text-style: dim; }
    }
    """

    def __init__(self, on_press: Callable[[str], bool], history: Callable[[], list[str]]) -> None:
        super().__init__(highlight_cursor_line=False)
        self.cursor_blink = self.match_cursor_bracket = False
        self._on_press, self._history = on_press, history
        self.is_masked = False
        self.pastes = Pastes()
        self._steps_back = 0
        self._before_recall = ""

    @property
    def before_cursor(self) -> str:
        row, column = self.cursor_location
        return "" if self.is_masked else self.document[row][:column]

    @property
    def whole_text(self) -> str:
        """The draft with its long pastes unfolded."""
        return self.pastes.unfold(self.text)

    @property
    def is_recalling(self) -> bool:
        return self._steps_back > 0 and self.text == self._history()[-self._steps_back]

    def put(self, text: str) -> None:
        """Replaces the draft, in a way that can be undone."""
        self.history.checkpoint()
        self.move_cursor(self.replace(as_typed(text), (0, 0), self.document.end).end_location)
        self.call_after_refresh(self.scroll_cursor_visible)

    def mask(self, *, is_masked: bool) -> None:
        """Unmasking erases what was typed under the mask, from the undo history too."""
        if self.is_masked and not is_masked:
            self.load_text("")
        self.is_masked = is_masked

    def get_line(self, line_index: int) -> Text:
        line = super().get_line(line_index)
        if self.is_masked:
            return Text("•" * len(line), end="", no_wrap=True)
        line.highlight_regex(LABEL, "bold")
        return line

    def take(self) -> str:
        text, self._steps_back = self.whole_text, 0
        self.put("")
        return text

    def give_back(self, text: str) -> None:
        self.put("\n\n".join(filter(None, [text, self.text])))

    def complete(self, typed: int, text: str) -> None:
        """Replaces that many characters before the cursor."""
        row, column = self.cursor_location
        self.replace(as_typed(text), (row, column - typed), (row, column), maintain_selection_offset=False)

    def is_at_edge(self, key: str) -> bool:
        """Whether this is Up or Down, with no line for the cursor to move to."""
        if key == "up":
            return self.navigator.is_first_wrapped_line(self.cursor_location)
        return key == "down" and self.navigator.is_last_wrapped_line(self.cursor_location)

    async def on_key(self, event: events.Key) -> None:
        key = _SAME_AS.get(event.key, event.key)
        if key in NEW_LINE_KEYS:
            self.complete(0, "\n")
        elif key == "enter" and self.before_cursor.endswith("\\"):
            self.complete(1, "\n")
        elif key == "backspace" and (label := self._label_before_cursor()):
            self.complete(len(label), "")
        elif self._on_press(key) or self._recall(key):
            pass
        elif key in _ACTIONS:
            await self.run_action(_ACTIONS[key])
        elif event.character and _is_text(event.character) and not key.startswith("alt+"):
            self.replace(event.character, *self.selection, maintain_selection_offset=False)
        event.stop()
        event.prevent_default()

    def on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.prevent_default()
        if not event.text:  # some terminals paste an image as nothing
            self._on_press("ctrl+v")
        elif dropped := dropped_file(event.text):
            self.add(f"{mention(dropped)} ")
        else:
            self.paste_text(event.text)

    def paste_text(self, pasted: str) -> None:
        """A long text is folded into a label. Pasting it again unfolds that."""
        text = as_typed(pasted)
        label = text if self.is_masked else self.pastes.fold(text)
        if label != text and self._label_before_cursor() == label:
            self.complete(len(label), text)
        else:
            self.add(label)

    def add(self, text: str) -> None:
        self.replace(as_typed(text), *self.selection, maintain_selection_offset=False)
        self.call_after_refresh(self.scroll_cursor_visible)

    def _label_before_cursor(self) -> str:
        before = "" if self.selected_text else self.before_cursor
        found = LABEL.fullmatch(before, max(0, before.rfind("[")))
        return found[0] if found else ""

    def _recall(self, key: str) -> bool:
        if not (self.is_at_edge(key) or (self.is_recalling and key in ("up", "down"))):
            return False
        wanted = self._steps_back + (1 if key == "up" else -1)
        if not 0 <= wanted <= len(self._history()) or (self.is_recalling and not self.cursor_at_end_of_text):
            return False
        if not self._steps_back:
            self._before_recall = self.text
        self._steps_back = wanted
        self.put(self._history()[-wanted] if wanted else self._before_recall)
        return True
