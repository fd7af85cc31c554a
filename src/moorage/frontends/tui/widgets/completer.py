"""The menu that opens over the transcript while a command or a path is being typed."""

from textual.worker import Worker

from moorage.frontends.tui.completion import Completions, Word, word_at
from moorage.frontends.tui.widgets.composer import Composer
from moorage.frontends.tui.widgets.menu import Choice, Menu
from moorage.frontends.tui.workers import spawn

SHOWN_CHOICES = 8


class Completer(Menu):
    DEFAULT_CSS = "Completer { dock: bottom; layer: over; }"

    def __init__(self, composer: Composer, completions: Completions) -> None:
        super().__init__(SHOWN_CHOICES, has_rule=True)
        self.completions = completions
        self._composer = composer
        self._word: Word | None = None
        self._offered_for: Word | None = None
        self._is_dismissed = False
        self._looking: Worker[None] | None = None

    def track(self) -> None:
        composer = self._composer
        word = None if composer.is_recalling else word_at(composer.before_cursor, composer.cursor_location[0])
        if word != self._word:
            self._word, self._is_dismissed = word, False
            if word is None or word.is_command:
                self._offer(self.completions.commands(word) if word else [])
            if word and (self._looking is None or self._looking.is_finished):
                self._looking = spawn(self, self._look_up)

    def press(self, key: str) -> bool:
        """Returns whether it has used the key. Enter on a command completes it, and then goes on to send it."""
        self.track()
        if (value := self.value) is None or (word := self._word) is None:
            return False
        if key in ("up", "down"):
            self.move(-1 if key == "up" else 1)
        elif key == "escape":
            self._is_dismissed = True
            self._offer([])
        elif key in ("tab", "enter") and word == self._offered_for:
            self._composer.complete(len(word.typed), value)
            self.track()
            return key == "tab" or not word.is_command
        else:
            return key == "tab"
        return True

    def on_menu_clicked(self) -> None:
        self.press("tab")

    async def _look_up(self) -> None:
        word = None
        while self._word and self._word != word:
            if (word := self._word).is_command:
                await self.completions.refresh_commands()
                if self._word == word and not self._is_dismissed:
                    self._offer(self.completions.commands(word), self.value if self._at else None)
            else:
                files = await self.completions.files(word)
                if self._word == word and not self._is_dismissed:
                    self._offer(files)

    def _offer(self, choices: list[Choice], keep: str | None = None) -> None:
        self._offered_for = self._word
        self.offer(choices, keep)
