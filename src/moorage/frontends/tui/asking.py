"""An open interaction: how it is shown, and what a key or a line of text answers.

No single letter answers anything, and Enter does so only after a moment. So a person who is typing when it appears
approves nothing by accident.
"""

import time
from collections.abc import Iterator
from typing import NamedTuple

from moorage import protocol as p
from moorage.frontends.tui.text.code import diff_lines, highlight
from moorage.frontends.tui.text.lines import BLANK, POINTER, Line, Span, filled, indent, margin, prose, row, rule, wrap
from moorage.frontends.tui.widgets.canvas import hints

ARMING_SECONDS = 0.4
MIN_DETAIL_LINES = 3

_YES, _NO = ("y", "yes", "allow"), ("n", "no", "deny")


class _Option(NamedTuple):
    label: str
    answer: p.Answer | None = None  # none for a question's


class Asking:
    def __init__(self, interaction: p.Interaction, *, has_draft: bool) -> None:
        self.interaction = interaction
        self.has_draft = has_draft  # what was being written before it appeared is a message, and no answer
        self._shown_at = time.monotonic()
        self._answers: list[str] = []
        self._at = self._scrolled = self._room = 0
        self._options = list(self._offer())
        self._detail: tuple[int, list[Line]] = (0, [])

    @property
    def is_armed(self) -> bool:
        return time.monotonic() - self._shown_at >= ARMING_SECONDS

    @property
    def is_secret(self) -> bool:
        return self.interaction.kind == "secret"

    @property
    def invitation(self) -> str:
        if self.is_secret:
            return "Type or paste it here. The model never sees it"
        if self.interaction.questions:
            return "Or type your own answer" if self._options else "Type your answer"
        return "Or say what to change" if self.interaction.kind == "plan" else "Or say what to do instead"

    @property
    def keys(self) -> list[Span]:
        if self.has_draft:
            return [("Press ↓ to answer this. Your draft is kept", "warning")]
        if self._options and not self.is_secret:
            return hints("↑↓ move", "enter answers", "esc stops")
        return hints("enter answers", "esc stops")

    def come_into_view(self) -> None:
        """The Enter that sent a draft or closed a screen may be pressed twice."""
        self._shown_at = time.monotonic()

    def move(self, by: int) -> None:
        self._at = (self._at + by) % max(1, len(self._options))

    def page(self, direction: int) -> bool:
        """False if all of it is on the screen."""
        hidden = len(self._detail[1]) - self._room
        self._scrolled = max(0, min(self._scrolled + direction * self._room, hidden))
        return hidden > 0

    def choose(self, typed: str) -> p.Answer | None:
        """None while there are more questions, or nothing to answer with."""
        at = self._meant(typed)
        if not self.interaction.questions:
            return p.Answer(allow=False, message=typed) if at is None else self._options[at].answer
        if at is None and not typed:
            return None
        self._answers.append(typed if at is None else self._options[at].label)
        if len(self._answers) < len(self.interaction.questions):
            self._at, self._options, self._detail = 0, list(self._offer()), (0, [])
            return None
        answers, self._answers = tuple(self._answers), self._answers[:-1]  # sending it may fail
        return p.Answer(allow=True, answers=answers)

    def draw(self, width: int, height: int, typed: str, others: int) -> list[Line]:
        chosen = None if self.has_draft or (typed and self.is_secret) else self._meant(typed)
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

    def _meant(self, typed: str) -> int | None:
        names = {str(number + 1): number for number in range(len(self._options))}
        if self.interaction.questions:
            names |= {option.label.lower(): number for number, option in enumerate(self._options)}
        else:
            names |= dict.fromkeys(_YES, 0) | dict.fromkeys(_NO, len(self._options) - 1)
        return names.get(typed.lower()) if typed or not self._options else self._at

    def _offer(self) -> Iterator[_Option]:
        asked = self.interaction
        if asked.questions:
            yield from map(_Option, asked.questions[len(self._answers)].options)
        elif self.is_secret:
            yield _Option("Decline", p.Answer(allow=False))
        elif asked.kind == "plan":
            yield _Option("Yes, in auto mode", p.Answer(allow=True, mode="auto"))
            yield _Option("Yes, and ask before commands", p.Answer(allow=True, mode="auto-edit"))
            yield _Option("Yes, and ask before commands and edits", p.Answer(allow=True, mode="ask"))
            yield _Option("No, keep planning", p.Answer(allow=False))
        else:
            yield _Option("Yes", p.Answer(allow=True))
            if asked.rules:
                yield _Option("Yes, for the rest of this session", p.Answer(allow=True, scope="session"))
                yield _Option("Yes, always in this project", p.Answer(allow=True, scope="project"))
            yield _Option("No", p.Answer(allow=False))

    def _title(self) -> str:
        asked = self.interaction
        if (total := len(asked.questions)) > 1:
            title = f"Question {len(self._answers) + 1} of {total}"
        elif asked.questions or asked.kind == "plan":
            title = "Question" if asked.questions else "Carry out this plan?"
        elif self.is_secret:
            title = f"A secret is needed: {asked.title}"
        elif asked.tool:
            title = "Run this command?" if asked.tool == "Bash" else f"Allow {asked.tool} {asked.title}?"
        else:
            title = asked.title
        return f"{asked.agent}: {title}" if asked.agent else title

    def _detail_lines(self, width: int) -> list[Line]:
        asked = self.interaction
        if asked.questions:
            return prose(asked.questions[len(self._answers)].question, width)
        if asked.kind == "plan" and asked.agent is None:
            return []  # it is in the transcript, which has more room
        if asked.tool == "Bash":
            lines = indent(wrap(highlight(asked.detail or asked.title, "bash"), width - 2), [("$ ", "bold")])
        elif asked.detail.startswith("--- "):
            lines = list(diff_lines(asked.detail, width))
        else:
            lines = prose(asked.detail, width) if asked.detail else []
        # The title may have been cut short, and an approval must hide nothing.
        whole = prose(asked.title, width) if asked.tool != "Bash" and len(self._title()) > width - 20 else []
        rules = f"Options 2 and 3 allow {', '.join(asked.rules)}." if asked.rules else ""
        reasons = [prose(text, width, "muted") for text in (asked.reason, rules) if text]
        return [*whole, *lines, *(line for reason in reasons for line in reason)]

    def _option_lines(self, width: int, most: int, chosen: int | None) -> list[Line]:
        lines: list[Line] = []
        end = 0
        for number, option in enumerate(self._options):
            prefix = [(POINTER if number == chosen else "  ", "accent bold"), (f"{number + 1}. ", "muted")]
            lines += filled(indent(prose(option.label, width - 6), prefix), "chosen" if number == chosen else "")
            if number == chosen:
                end = len(lines)
        if len(lines) <= most:
            return lines
        start = max(0, end - (most - 1))
        return [*lines[start : start + most - 1], row([(f"  … {len(self._options)} options in all", "muted")], width)]
