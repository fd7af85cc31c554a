"""The printer for a terminal: colour, Markdown, and a few live lines that are gone once their item is stored."""

import re
import sys
import time

from markdown_it import MarkdownIt
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.markdown import Markdown
from rich.spinner import Spinner
from rich.text import Text

from moorage import protocol as p
from moorage.frontends.cli.printer import Printer
from moorage.frontends.common.output import printable
from moorage.protocol.items import Item

LIVE_LINES = 6
LIVE_CHARACTERS = 4000
RESULT_LINES = 4
DIFF_LINES = 24
MAX_MARKDOWN_CHARACTERS = 200_000

_STYLES = {"warning": "yellow", "error": "red", "call": "cyan"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
_COLOURS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


class TerminalPrinter(Printer):
    def __init__(self, *, whole: bool) -> None:
        super().__init__(whole=whole)
        self._console = Console(stderr=not whole, highlight=False, markup=False, emoji=False)
        self._live: Live | None = None
        self._spinner = Spinner("dots", style="cyan")
        self._activity = ""
        self._since = 0.0
        self._streamed = ""
        self._stream = ("", "")  # its item and its field

    def show(self, item: Item) -> None:
        if isinstance(item, p.ReplyItem | p.CallItem) and item.id == self._stream[0] and not item.is_live:
            self._streamed = ""
        elif isinstance(item, p.TurnEndItem | p.PromptItem):
            self.clear_live()
        super().show(item)

    def show_delta(self, delta: p.ViewDelta) -> None:
        if delta.field != "activity":  # the spinner shows the wait
            stream = (delta.item_id, delta.field)
            kept = self._streamed if stream == self._stream and delta.start_offset else ""
            self._streamed = (kept + delta.text)[-LIVE_CHARACTERS:]
            self._stream = stream

    def show_status(self, status: p.SessionStatus) -> None:
        if status.activity != self._activity:
            self._activity = status.activity
            self._since = time.time()
            self._streamed = ""
        if not status.activity or status.status == "waiting":
            self.clear_live()
        elif self._live is None:
            self._live = Live(console=self._console, transient=True, redirect_stdout=False, get_renderable=self._frame)
            self._live.start()

    def line(self, text: str, style: str = "") -> None:
        self._console.print(Text(printable(text), _STYLES.get(style, style)), soft_wrap=True)

    def markdown(self, text: str) -> None:
        self._console.print(_markdown(text))

    def diff(self, text: str) -> None:
        for line in text.rstrip("\n").split("\n"):
            self.line(f"  {line}", _DIFF_STYLES.get(line[:1], ""))

    def result(self, call: p.CallItem) -> None:
        if call.diff:
            lines = call.diff.rstrip("\n").split("\n")[2:]
            self.diff("\n".join(lines[:DIFF_LINES]))
            if len(lines) > DIFF_LINES:
                self.line(f"  … {len(lines) - DIFF_LINES} more lines", "dim")
        elif call.command:
            lines = [line for line in call.output.split("\n") if line.strip()]
            self._console.print(Group(*_tail(lines if call.status == "ok" else lines[:-1], RESULT_LINES)))
        super().result(call)

    def answer(self, text: str) -> None:
        self.clear_live()
        if text and sys.stdout.isatty():
            console = Console(highlight=False)
            console.print()
            console.print(_markdown(text))
        else:
            super().answer(text)

    def clear_live(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _frame(self) -> RenderableType:
        self._spinner.update(text=Text(f"{self._activity} {time.time() - self._since:.0f}s", "dim"))
        text = _COLOURS.sub("", self._streamed).rstrip()
        if self._stream[1] == "output":
            return Group(*_tail(text.split("\n") if text else [], LIVE_LINES), self._spinner)
        prose = Text(printable(text), "dim italic" if self._stream[1] == "reasoning" else "")
        return Group(*(prose.wrap(self._console, self._console.width)[-LIVE_LINES:] if text else []), self._spinner)


def _tail(lines: list[str], most: int) -> list[Text]:
    last = (line.rstrip("\r").rpartition("\r")[2] for line in lines[-most:])  # a progress bar redraws its line
    return [Text(f"  {printable(line[:500])}", "dim", no_wrap=True, overflow="ellipsis") for line in last]


def _markdown(text: str) -> RenderableType:
    text = printable(text)
    if len(text) > MAX_MARKDOWN_CHARACTERS:
        return Text(text)
    markdown = Markdown("", code_theme="ansi_dark", hyperlinks=False)
    # Rich drops whatever looks like HTML, such as the <T> of a type.
    markdown.parsed = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).parse(text)
    return markdown
