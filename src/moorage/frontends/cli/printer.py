"""Prints a session's items as lines of plain text. `terminal.py` adds colour and live text."""

import sys
import time
from collections.abc import Callable

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.core.errors import MoorageError
from moorage.core.text import head_and_tail, one_line
from moorage.frontends.common.output import note, printable, say
from moorage.protocol.items import Item

MAX_SHOWN_CHARACTERS = 4000
NEWS_WIDTH = 200

_STYLES = {"warning": "warning", "bad": "error"}


class Printer:
    """With `whole`, the conversation itself is shown too, on stdout. Otherwise only progress is, on stderr.

    A line cannot be taken back, so an item is printed once. A call is printed as it starts, and again as it ends.
    """

    def __init__(self, *, whole: bool) -> None:
        self._whole = whole
        self._write: Callable[[str], None] = say if whole else note
        self._printed: set[str] = set()
        self._topics: set[str] = set()  # of the notices that were printed

    def show_change(self, change: p.ViewUpdate | p.ViewDelta) -> None:
        if isinstance(change, p.ViewDelta):
            self.show_delta(change)
            return
        for item in change.items:
            self.show(item)
        if change.status:
            self.show_status(change.status)

    def show_stored(self, client: BlockingClient, session: p.SessionInfo, after: int = 0) -> p.ViewUpdate:
        """Prints what changed since that event, and returns the last page."""
        while True:
            page = client.call(p.ViewQuery(session_id=session.id, after=after))
            for item in page.items:
                self.show(item)
            if page.status and page.seq < session.last_seq:
                raise MoorageError("damaged", f"The session's log is damaged: event {page.seq + 1} cannot be read.")
            if page.status:
                return page
            after = page.seq

    def show(self, item: Item) -> None:
        match item:
            case p.CallItem(status="pending") | p.ReplyItem(is_live=True):
                pass
            case p.CallItem():
                if self._is_new(item.id):
                    self.line(f"• {item.label} {item.title}".rstrip(), "call")
                if not item.is_live and self._is_new(f"{item.id} ended"):
                    self.result(item)
            case _ if self._is_new(item.id):
                self._print(item)
            case _:
                pass

    def has_explained(self, shortfall: p.Shortfall) -> bool:
        return shortfall.topic in self._topics

    def show_delta(self, delta: p.ViewDelta) -> None:
        if delta.field == "activity":
            self.line(f"{delta.text}.", "dim")

    def show_status(self, status: p.SessionStatus) -> None:
        """Plain text has no live line to show it in."""

    def line(self, text: str, style: str = "") -> None:
        self._write(text)

    def markdown(self, text: str) -> None:
        self._write(text)

    def diff(self, text: str) -> None:
        self._write(text.rstrip("\n"))

    def result(self, call: p.CallItem) -> None:
        if call.status != "ok":
            self.line(f"  {call.summary}", "error")

    def answer(self, text: str) -> None:
        if text:
            print(printable(text) if sys.stdout.isatty() else text, end="" if text.endswith("\n") else "\n", flush=True)

    def clear_live(self) -> None:
        """Removes whatever is live from the screen."""

    def _is_new(self, key: str) -> bool:
        is_new = key not in self._printed
        self._printed.add(key)
        return is_new

    def _print(self, item: Item) -> None:
        match item:
            case p.MessageItem(is_minor=True):
                pass
            case p.MessageItem(is_news=True):
                self.line(one_line(item.text, NEWS_WIDTH), "dim")
            case p.MessageItem() if self._whole or item.is_steer:
                text = head_and_tail(item.text.strip(), MAX_SHOWN_CHARACTERS) + " [image]" * len(item.images)
                text += "".join(f" [{file.name}]" for file in item.files)
                self.line("\n".join(f"> {line}" for line in text.split("\n")), "bold")
            case p.ReplyItem() if item.text.strip() and (item.has_calls or self._whole):
                self.markdown(item.text.strip())
            case p.NoticeItem():
                self._topics.add(item.topic)
                until = time.strftime(" Waiting until %a %H:%M:%S.", time.localtime(item.until)) if item.until else ""
                self.line(f"{item.text}{until}\n{item.detail}".rstrip(), _STYLES.get(item.tone, "dim"))
            case p.PromptItem(interaction=asked) if self._whole:
                self.line(f"? {asked.kind} {asked.id}: {asked.tool or ''} {asked.title}", "warning")
            case p.TurnEndItem() if self._whole and item.outcome != "completed":
                self.line(item.text, "error")
            case _:
                pass
