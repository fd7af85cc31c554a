"""Draws a tool call, or a command that the user typed, in the transcript."""

from collections.abc import Mapping
from itertools import islice

from moorage import protocol as p
from moorage.core.text import count, head_and_tail
from moorage.frontends.tui.blocks import MAX_DRAWN_CHARACTERS, Block, ItemBlock, fold_mark
from moorage.frontends.tui.text.code import diff_counts, diff_lines, highlight, output_rows
from moorage.frontends.tui.text.lines import BLANK, Line, indent, margin, row, shortened, wrap
from moorage.frontends.tui.text.markdown import MarkdownRenderer

FOLDED_DIFF_LINES = 20
FOLDED_COMMAND_LINES = 3
FOLDED_OUTPUT_LINES = 5
FOLDED_TYPED_OUTPUT_LINES = 50  # the user ran the command, and so wants to read it

_MARKS = {
    "pending": ("○ ", "muted"),
    "running": ("● ", "accent"),
    "ok": ("✓ ", "good"),
    "error": ("✗ ", "bad"),
    "denied": ("⊘ ", "warning"),
    "cancelled": ("⊘ ", "muted"),
}


class CallBlock(ItemBlock[p.CallItem]):
    """A plan that the call proposed is drawn between its heading and its result. `plans` has them by call id."""

    def __init__(self, item: p.CallItem, previous: Block | None, plans: Mapping[str, str]) -> None:
        super().__init__(item)
        self._plans = plans
        self._joins_previous = item.is_quiet and isinstance(previous, CallBlock) and previous.item.is_quiet

    def draw(self, width: int, *, is_unfolded: bool) -> list[Line]:
        lines = [] if self._joins_previous and not is_unfolded else [BLANK]
        lines += self._heading(width, is_unfolded=is_unfolded)
        body = margin(self._body(width - 2, is_unfolded=is_unfolded), 2)
        if plan := self._plans.get(self.item.call_id):
            lines += [BLANK, *MarkdownRenderer().lines(plan, width), *([BLANK] if body else [])]
        return lines + body

    def _heading(self, width: int, *, is_unfolded: bool) -> list[Line]:
        call = self.item
        mark = _MARKS.get(call.status, ("? ", "warning"))
        if call.command:
            lines = wrap(highlight(call.command.strip(), "bash"), width - 4)
            if not is_unfolded and (rest := len(lines) - FOLDED_COMMAND_LINES) > 1:
                lines = [*lines[:FOLDED_COMMAND_LINES], fold_mark(count(rest, "more line"), width - 4)]
            return indent(lines, [mark, ("! " if call.job_id else "$ ", "bold")])
        title = [(f"{call.label} ", "bold"), (call.title, ""), *diff_counts(call.diff)]
        if call.summary and call.status == "ok":
            title.append((f"  {call.summary}", "muted"))
        lines = wrap(title, width - 2)
        return indent(lines if is_unfolded else lines[:2], [mark])

    def _body(self, width: int, *, is_unfolded: bool) -> list[Line]:
        call = self.item
        if call.diff:
            lines = diff_lines(call.diff, width)
            shown = list(islice(lines, None if is_unfolded else FOLDED_DIFF_LINES))
            return [*shown, fold_mark("more", width)] if next(lines, None) else shown
        if call.is_quiet and call.status == "ok" and not is_unfolded:
            return []
        rows = output_rows(head_and_tail(call.output, MAX_DRAWN_CHARACTERS))
        role = "bad" if call.status == "error" and not call.command else "muted"
        if is_unfolded:
            return wrap([("\n".join(rows), role)], width, at_words=False) if rows else []
        if len(rows) <= 2:
            return [line for text in rows for line in wrap(shortened([(text, role)], 3 * width), width)]
        most = FOLDED_TYPED_OUTPUT_LINES if call.job_id else FOLDED_OUTPUT_LINES
        if len(rows) <= most + 1:
            return [row([(text, role)], width) for text in rows]
        if call.command or call.is_live:
            last = (row([(text, role)], width) for text in rows[-most:])
            return [fold_mark(count(len(rows) - most, "earlier line"), width), *last]
        first = (row([(text, role)], width) for text in rows[:most])
        return [*first, fold_mark(count(len(rows) - most, "more line"), width)]
