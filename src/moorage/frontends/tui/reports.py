"""The pages that commands open: help, usage and the panels."""

from collections.abc import Iterator, Sequence
from functools import partial

from moorage import protocol as p
from moorage.frontends.tui.screens.pager import Pager, Section
from moorage.frontends.tui.session import ChatSession
from moorage.frontends.tui.text.lines import Line, indent, margin, padded, prose, row
from moorage.frontends.tui.text.markdown import table
from moorage.frontends.tui.widgets.panel import panel_lines
from moorage.view.commands import cost_text

NAME_COLUMN = 28
MIN_HELP_WIDTH = 45

_KEYS = {
    "Writing": (
        ("enter", "Send; during a turn, steer it"),
        ("tab", "Complete; during a turn, queue for the next"),
        ("ctrl+j", "New line (also shift+enter, or \\ and enter)"),
        ("↑ ↓", "Earlier messages; ↑ first takes back a queued one"),
        ("ctrl+r", "Search earlier messages"),
        ("ctrl+g", "Edit the draft in $EDITOR"),
        ("@", "Name a file, or attach an image or a PDF"),
        ("ctrl+v", "Paste an image from the clipboard"),
        ("paste", "A long one folds; paste it again to unfold"),
        ("! !!", "Run a shell command; with !!, in a terminal"),
    ),
    "Working": (
        ("esc", "Stop the turn, and take back what is queued"),
        ("esc esc", "Rewind to an earlier prompt"),
        ("enter", "After a failed turn, try it again"),
        ("shift+tab", "Next mode"),
        ("↑ ↓ enter", "Answer an approval; a draft waits meanwhile"),
        ("ctrl+s", "All sessions"),
        ("ctrl+t", "Side panel"),
        ("ctrl+c", "Clear the draft; twice, quit. The work goes on"),
        ("ctrl+z", "Suspend; fg comes back"),
    ),
    "Reading": (
        ("pgup pgdn", "Scroll (also the wheel, ctrl+↑ ↓, ctrl+home end)"),
        ("ctrl+o", "Unfold all reasoning and output; a click unfolds one"),
        ("drag", "Select and copy"),
    ),
}


def help_page(commands: Sequence[p.SlashInfo]) -> Pager:
    sections = _KEYS | {"Commands": [(f"/{info.name} {info.arguments}", info.help) for info in commands]}
    return Pager("Help", [Section(partial(_listed, *pair)) for pair in sections.items()])


def usage(report: p.UsageReport, context: p.Context | None) -> Pager:
    def cells(name: str, used: p.UsageRow) -> tuple[str, ...]:
        cached = "-" if used.cache_hit_rate is None else f"{used.cache_hit_rate:.0%}"
        numbers = (used.requests, used.input + used.cache_read + used.cache_write, used.output)
        return (name, *(f"{number:,}" for number in numbers), cached, cost_text(used))

    spent = [cells(used.key, used) for used in report.rows]
    if len(spent) != 1:
        spent.append(cells("Total", report.total))
    costs = Section(partial(_table, ("Model", "Requests", "Input", "Output", "Cached", "Cost"), spent))
    return Pager("Usage of this session", [costs, *(_context(context) if context else ())])


def _context(context: p.Context) -> list[Section]:
    total = sum(part.tokens for part in context.parts)
    parts = [(part.name, f"{part.tokens:,}", f"{part.tokens / max(1, total):.0%}") for part in context.parts]
    window = f"{total / context.window:.0%} of the window of {context.window:,}" if context.window else "window unknown"
    return [
        Section(partial(_table, ("The next request holds", "Tokens", "Share"), parts)),
        Section(lambda width: prose(f"About {total:,} tokens ({window}). /compact frees some.", width, "muted")),
    ]


def panels(session: ChatSession) -> Pager:
    def draw(width: int) -> list[Line]:
        lines = [shown.line for shown in panel_lines(session, width)[1:]]
        return lines or prose("This session has none yet.", width, "muted")

    return Pager("Tasks, jobs, agents and other work", [Section(draw)])


def _listed(title: str, pairs: Sequence[tuple[str, str]], width: int) -> Iterator[Line]:
    yield row([(title, "bold")], width)
    for name, about in pairs:
        label = [(f"  {name}", "accent")]
        if width >= NAME_COLUMN + MIN_HELP_WIDTH:
            yield from indent(prose(about, width - NAME_COLUMN), padded(label, NAME_COLUMN))
        else:
            yield from [row(label, width), *margin(prose(about, width - 4), 4)]


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]], width: int) -> list[Line]:
    cells = [[[(cell, "")] for cell in each] for each in (heading, *rows)]
    return table(cells, width, ["left", *["right"] * (len(heading) - 1)])
