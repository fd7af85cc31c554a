"""The form in which a comment on a diff is written."""

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.screen import ModalScreen

from moorage.features.review.api import MAX_COMMENT_CHARACTERS
from moorage.frontends.tui.text.lines import BLANK, Line, row, rule
from moorage.frontends.tui.widgets.canvas import LineBox, hints
from moorage.frontends.tui.widgets.composer import Composer


class CommentForm(ModalScreen[str | None]):
    """Returns the comment, which is empty to drop it, or None to change nothing."""

    AUTO_FOCUS = "Composer"
    DEFAULT_CSS = """
    CommentForm > Vertical { dock: bottom; height: auto; padding: 0 1; background: ansi_default; }
    CommentForm Composer { margin: 0 2; }
    """

    def __init__(self, place: str, text: str, *, is_new: bool) -> None:
        super().__init__()
        self._place, self._text, self._is_new = place, text, is_new
        self._composer = Composer(self._press, list)
        self._below = LineBox(self._footer)

    def compose(self) -> ComposeResult:
        yield Vertical(LineBox(self._heading), self._composer, self._below)

    def on_mount(self) -> None:
        self._composer.placeholder = "What should change here?" if self._is_new else "Enter drops the comment"
        self._composer.put(self._text)

    def on_text_area_changed(self) -> None:
        self._below.redraw()

    @property
    def _comment(self) -> str:
        return self._composer.whole_text.strip()

    def _press(self, key: str) -> bool:
        if key in ("escape", "ctrl+c") and self.is_active:
            self.dismiss(None)
        elif key == "enter" and self.is_active and len(self._comment) <= MAX_COMMENT_CHARACTERS:
            self.dismiss(self._comment)
        return key in ("escape", "ctrl+c", "enter")

    def _heading(self, width: int) -> list[Line]:
        return [BLANK, rule(width, [(f"Comment on {self._place}", "bold")], role="accent")]

    def _footer(self, width: int) -> list[Line]:
        size = len(self._comment)
        problem = [(f"It has {size:,} characters, and may have {MAX_COMMENT_CHARACTERS:,}.", "bad")]
        keys = hints("enter keep", "ctrl+j new line", *["empty it to drop it"] * (not self._is_new), "esc back")
        return [rule(width, problem if size > MAX_COMMENT_CHARACTERS else []), row([("  ", ""), *keys], width)]
