"""What commands show: help, usage, changes and the like."""

from collections.abc import Iterator, Sequence
from functools import partial

from moorage import protocol as p
from moorage.core.text import count, dollars
from moorage.frontends.tui import summary
from moorage.frontends.tui.attached import Attached
from moorage.frontends.tui.screens.pager import Pager, Section
from moorage.frontends.tui.text.code import diff_counts, diff_lines
from moorage.frontends.tui.text.lines import Line, indent, padded, prose, row, rule
from moorage.frontends.tui.text.markdown import table
from moorage.frontends.tui.widgets.menu import Choice

NAME_COLUMN = 20

_KEYS = {
    "Writing": (
        ("enter", "Send; during a turn, steer it"),
        ("tab", "Complete; during a turn, queue for the next"),
        ("ctrl+j", "New line (also shift+enter, or \\ and enter)"),
        ("↑ ↓", "Earlier messages; ↑ first takes back a queued one"),
        ("ctrl+r", "Search earlier messages"),
        ("ctrl+g", "Edit the draft in $EDITOR"),
        ("@", "Name a file, or attach an image"),
        ("! !!", "Run a shell command; with !!, in a terminal"),
    ),
    "Working": (
        ("esc", "Stop the turn, and take back what is queued"),
        ("shift+tab", "Next mode"),
        ("ctrl+s", "All sessions"),
        ("ctrl+t", "Side panel"),
        ("ctrl+c", "Clear the draft; twice, quit. The work goes on"),
    ),
    "Reading": (
        ("pgup pgdn", "Scroll (also the wheel, ctrl+↑ ↓, ctrl+home end)"),
        ("ctrl+o", "Unfold all reasoning and output; a click unfolds one"),
        ("drag", "Select and copy"),
    ),
}


def guide(commands: Sequence[tuple[str, str]]) -> Pager:
    return Pager("Help", [Section(partial(_listed, *pair)) for pair in (_KEYS | {"Commands": commands}).items()])


def changes(turns: Sequence[p.TurnChanges]) -> Pager:
    def draw(turn: p.TurnChanges, width: int) -> Iterator[Line]:
        size = [(f"  {count(len(turn.files), 'file')}", "muted"), *diff_counts(turn.patch or "")]
        yield rule(width, [(f"Turn {turn.number}", "bold accent"), *size])
        if turn.patch is None:
            yield from prose("It has no checkpoint.", width, "muted")
        else:
            yield from diff_lines(turn.patch, width, with_names=True)

    return Pager("Changes, the latest first", [Section(partial(draw, turn)) for turn in reversed(turns)])


def usage(report: p.UsageReport, context: p.Context | None) -> Pager:
    def cells(name: str, used: p.UsageRow) -> tuple[str, ...]:
        cost = dollars(used.cost) + "+" * bool(used.unpriced) if used.cost else "unknown" if used.unpriced else "$0.00"
        cached = "-" if used.cache_hit_rate is None else f"{used.cache_hit_rate:.0%}"
        numbers = (used.requests, used.input + used.cache_read + used.cache_write, used.output)
        return (name, *(f"{number:,}" for number in numbers), cached, cost)

    spent = [cells(used.key, used) for used in report.rows] + [cells("Total", report.total)] * (len(report.rows) != 1)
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


def work(session: Attached) -> Pager:
    def draw(width: int) -> list[Line]:
        lines = [shown.line for shown in summary.panel(session, width)[1:]]
        return lines or prose("This session has no goal and no tasks.", width, "muted")

    return Pager("Goal and tasks", [Section(draw)])


def reverted(verb: str, result: p.Reverted) -> tuple[str, str]:
    files = f"and {count(len(result.restored), 'file')}" if result.has_checkpoint else "only: it has no checkpoint"
    kept = [f"Left {path}: it has changed since, or the checkpoint does not hold it." for path in result.kept]
    text = "\n".join([f"{verb} the turn's conversation {files}.", *result.restored, *kept])
    return text, "muted" if result.has_checkpoint and not kept else "warning"


def model_choice(model: p.ModelInfo) -> Choice:
    window = f"{model.context_window // 1000:,}k" if model.context_window else ""
    is_priced = model.input_price is not None and model.output_price is not None
    price = f"${model.input_price:g} in, ${model.output_price:g} out" if is_priced else ""
    return Choice(model.id, [(model.id, "")], "", [(" · ".join(filter(None, (window, price))), "muted")])


def _listed(title: str, pairs: Sequence[tuple[str, str]], width: int) -> Iterator[Line]:
    yield row([(title, "bold")], width)
    for name, about in pairs:
        yield from indent(prose(about, width - NAME_COLUMN), padded([(f"  {name}", "accent")], NAME_COLUMN))


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]], width: int) -> list[Line]:
    cells = [[[(cell, "")] for cell in each] for each in (heading, *rows)]
    return table(cells, width, ["left", *["right"] * (len(heading) - 1)])
