"""The box above the composer that shows an open prompt, and turns a key or a line of text into its answer.

No single letter answers anything, and Enter does so only after a moment. So a person who is typing when the box
appears approves nothing by accident.
"""

import time

from moorage import protocol as p
from moorage.frontends.tui.blocks import formatted
from moorage.frontends.tui.text.lines import BLANK, POINTER, Line, Span, filled, indent, margin, prose, row, rule
from moorage.frontends.tui.widgets.canvas import hints

ARMING_SECONDS = 0.4
MIN_DETAIL_LINES = 3

_YES = ("y", "yes", "allow")
_NO = ("n", "no", "deny")


class PromptBox:
    def __init__(self, prompt: p.PromptItem, *, has_draft: bool) -> None:
        self.prompt = prompt
        self.has_draft = has_draft  # text that was being written before the box appeared is a message, not an answer
        self._questions = prompt.interaction.questions
        self._shown_at = time.monotonic()
        self._answers: list[str] = []
        self._at = self._scrolled = self._room = 0
        self._detail: tuple[int, list[Line]] = (0, [])  # the width that it was drawn at, and its lines

    @property
    def is_armed(self) -> bool:
        return time.monotonic() - self._shown_at >= ARMING_SECONDS

    @property
    def is_secret(self) -> bool:
        return self.prompt.input == "secret"

    @property
    def placeholder(self) -> str:
        return "Or type your own answer" if self._questions and self._options else self.prompt.placeholder

    @property
    def keys(self) -> list[Span]:
        if self.has_draft:
            return [("Press ↓ to answer this. Your draft is kept", "warning")]
        if self._options and not self.is_secret:
            return hints("↑↓ move", "enter answers", "esc stops")
        return hints("enter answers", "esc stops")

    @property
    def _options(self) -> tuple[str, ...]:
        if self._questions:
            return self._questions[len(self._answers)].options
        return tuple(choice.label for choice in self.prompt.choices)

    def disarm(self) -> None:
        """Ignores Enter for a moment again, since the one that sent a draft or closed a screen may be pressed twice."""
        self._shown_at = time.monotonic()

    def move(self, by: int) -> None:
        self._at = (self._at + by) % max(1, len(self._options))

    def page(self, direction: int) -> bool:
        """Scrolls the details. Returns False if all of them fit on the screen."""
        hidden = len(self._detail[1]) - self._room
        self._scrolled = max(0, min(self._scrolled + direction * self._room, hidden))
        return hidden > 0

    def choose(self, typed: str) -> p.Answer | None:
        """Returns None while there are more questions, or there is nothing to answer with."""
        at = self._option_for(typed)
        if not self._questions:
            return p.Answer(allow=False, message=typed) if at is None else self.prompt.choices[at].answer
        if at is None and not typed:
            return None
        self._answers.append(typed if at is None else self._options[at])
        if len(self._answers) < len(self._questions):
            self._at = 0
            self._detail = (0, [])
            return None
        answers = tuple(self._answers)
        self._answers.pop()  # the last question stays on show, since sending the answer may fail
        return p.Answer(allow=True, answers=answers)

    def draw(self, width: int, height: int, typed: str, others: int) -> list[Line]:
        chosen = None if self.has_draft or (typed and self.is_secret) else self._option_for(typed)
        options = self._option_lines(width, max(2, height - MIN_DETAIL_LINES - 2), chosen)
        if self._detail[0] != width:
            self._detail = (width, margin(self._detail_lines(width - 2), 2))
        detail, room = self._detail[1], max(MIN_DETAIL_LINES, height - len(options) - 2)
        self._room = len(detail) if len(detail) <= room + 1 else room
        shown = detail[self._scrolled : self._scrolled + self._room]
        if len(shown) < len(detail):
            place = f"  lines {self._scrolled + 1:,} to {self._scrolled + len(shown):,} of {len(detail):,}"
            shown.append(row([(f"{place} · pgup pgdn", "warning")], width))
        elif shown and len(shown) <= room and options:
            shown.append(BLANK)
        waiting = [(f"{others} more waiting", "muted")] if others else []
        return [rule(width, [(self._title(), "bold")], waiting, "warning"), *shown, *options]

    def _option_for(self, typed: str) -> int | None:
        names = {str(number + 1): number for number in range(len(self._options))}
        if self._questions:
            names |= {option.lower(): number for number, option in enumerate(self._options)}
        else:
            names |= dict.fromkeys(_YES, 0) | dict.fromkeys(_NO, len(self._options) - 1)
        return names.get(typed.lower()) if typed or not self._options else self._at

    def _title(self) -> str:
        total = len(self._questions)
        return f"{self.prompt.heading}: {len(self._answers) + 1} of {total}" if total > 1 else self.prompt.heading

    def _detail_lines(self, width: int) -> list[Line]:
        prompt, asked = self.prompt, self.prompt.interaction
        if self._questions:
            return prose(self._questions[len(self._answers)].question, width)
        if asked.kind == "plan" and asked.agent is None:
            return []  # the plan is in the transcript, which has more room
        # The heading may have been cut short, and an approval must hide nothing.
        whole = prose(asked.title, width) if prompt.format != "command" and len(prompt.heading) > width - 20 else []
        notes = (line for note in prompt.notes for line in prose(note, width, "muted"))
        return [*whole, *formatted(prompt.body, prompt.format, width), *notes]

    def _option_lines(self, width: int, most: int, chosen: int | None) -> list[Line]:
        lines: list[Line] = []
        end = 0
        for number, option in enumerate(self._options):
            prefix = [(POINTER if number == chosen else "  ", "accent bold"), (f"{number + 1}. ", "muted")]
            lines += filled(indent(prose(option, width - 6), prefix), "chosen" if number == chosen else "")
            if number == chosen:
                end = len(lines)
        if len(lines) <= most:
            return lines
        start = max(0, end - (most - 1))
        return [*lines[start : start + most - 1], row([(f"  … {len(self._options)} options in all", "muted")], width)]
