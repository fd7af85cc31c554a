"""Translates a session's items into the updates that an editor gets. It does no I/O.

The same rules serve a replay and a live turn. A call is announced before anything else is said of it, and text that
was streamed is not sent again when its reply is stored.
"""

from collections import defaultdict

from moorage import protocol as p
from moorage.acp import updates as u
from moorage.frontends.acp import calls
from moorage.frontends.acp.text_stream import TextStream
from moorage.protocol.items import Item, RowState
from moorage.view.markdown import fenced

MAX_LIVE_OUTPUT_CHARACTERS = 8000  # each update repeats all that is shown

_CHUNKS: dict[str, type[u.ThoughtChunk | u.MessageChunk]] = {"reasoning": u.ThoughtChunk, "text": u.MessageChunk}
_SEVERITIES = {"warning": "warning", "bad": "error"}
_PLAN_STATUSES: dict[RowState, u.PlanStatus] = {"pending": "pending", "active": "in_progress", "done": "completed"}
_UNSHOWN_TOPICS = ("inbox", "agents")  # an editor shows the message, or the call, instead


class UpdateTranslator:
    """`own_turn` is the turn that the editor waits for. The editor has its prompt, and gets its end as a response."""

    def __init__(self, cwd: str) -> None:
        self.cwd = cwd
        self.has_notices = False
        self.own_turn: str | None = None
        self._announced: dict[str, str] = {}  # the ids of the open calls, by item
        self._running: dict[str, tuple[int, str]] = {}  # how much each call has printed, and the end of it, by item
        self._streams: defaultdict[str, TextStream] = defaultdict(TextStream)
        self._message_id: str | None = None
        self._is_mid_paragraph = False

    def item(self, item: Item, images: tuple[u.ImageContent, ...] = ()) -> list[u.Update]:
        match item:
            case p.MessageItem(is_news=False) if item.message_id != self.own_turn:
                self._is_mid_paragraph = False
                text = item.text + "".join(f" [{file.name}]" for file in item.files)
                blocks: list[u.Block] = [*([u.Text(text)] if text else []), *images]
                return [u.UserChunk(content=block, message_id=item.message_id) for block in blocks]
            case p.TurnStartItem() if item.turn_id == self.own_turn and item.kind != "continuation":
                self._is_mid_paragraph = False
            case p.ReplyItem(is_live=False):
                said = [*self._say("reasoning", item.id, 0, item.reasoning), *self._say("text", item.id, 0, item.text)]
                self._end_message()
                return said
            case p.CallItem():
                return self._call(item, images)
            case p.NoticeItem() if item.topic not in _UNSHOWN_TOPICS:
                return self.notice(item)
            case p.TurnEndItem():
                self._end_message()
                if item.turn_id != self.own_turn and item.outcome != "completed":
                    return self.notice(p.NoticeItem(text=item.text, tone=item.tone, is_minor=item.error is None))
            case _:
                pass
        return []

    def delta(self, delta: p.ViewDelta) -> list[u.Update]:
        if delta.field in _CHUNKS:
            return self._say(delta.field, delta.item_id, delta.start_offset, delta.text)
        if delta.field == "activity":
            return self.notice(p.NoticeItem(text=delta.text, is_minor=True))
        return self._output(delta) if delta.item_id in self._running else []

    def notice(self, notice: p.NoticeItem) -> list[u.Update]:
        """In an editor that has no notices, it goes in the conversation unless it is minor. So does a model's text."""
        if self.has_notices and notice.format != "markdown":
            return [u.Notice(severity=_SEVERITIES.get(notice.tone, "info"), title=notice.text)] if notice.text else []
        return [] if notice.is_minor else [self.paragraph(notice)]

    def paragraph(self, notice: p.NoticeItem) -> u.Update:
        detail = notice.detail
        if detail and notice.format != "markdown":
            detail = fenced(detail, "diff" if notice.format == "diff" else "")
        lead = "\n\n" if self._is_mid_paragraph else ""
        self._is_mid_paragraph = False
        return u.MessageChunk(content=u.Text(lead + "".join(f"{text}\n\n" for text in (notice.text, detail) if text)))

    def _say(self, field: str, reply_id: str, offset: int, text: str) -> list[u.Update]:
        if not (unsent := self._streams[field].unsent(reply_id, offset, text)):
            return []
        if self._message_id is None:
            self._message_id = reply_id
            if self._is_mid_paragraph and field == "text":
                unsent = f"\n\n{unsent}"
        self._is_mid_paragraph = field == "text"
        return [_CHUNKS[field](content=u.Text(unsent), message_id=self._message_id)]

    def _end_message(self) -> None:
        self._streams.clear()
        self._message_id = None

    def _call(self, call: p.CallItem, images: tuple[u.ImageContent, ...]) -> list[u.Update]:
        """A call may first arrive as finished, so this sends each step that the editor has missed."""
        updates: list[u.Update] = []
        if call.id not in self._announced:
            self._announced[call.id] = call.call_id
            updates.append(calls.announcement(call))
            if not call.job_id:  # the user may type a command in the middle of a reply
                self._is_mid_paragraph = False
                self._end_message()
        if call.status in ("running", "ok") and call.id not in self._running:
            self._running[call.id] = (0, "")
            updates.append(u.CallChanged(tool_call_id=call.call_id, status="in_progress", title=calls.title(call)))
        if not call.is_live:
            del self._announced[call.id]
            self._running.pop(call.id, None)
            updates.append(calls.result(call, self.cwd, images))
        return updates

    def _output(self, delta: p.ViewDelta) -> list[u.Update]:
        length, tail = self._running[delta.item_id]
        if not (unsent := delta.text[max(0, length - delta.start_offset) :]):
            return []
        tail = (tail + unsent)[-MAX_LIVE_OUTPUT_CHARACTERS:]
        self._running[delta.item_id] = (delta.start_offset + len(delta.text), tail)
        return [u.CallChanged(tool_call_id=self._announced[delta.item_id], content=(calls.verbatim(tail),))]


def plan(panels: tuple[p.Panel, ...]) -> u.PlanChanged:
    """ACP has three statuses for an entry, so any other is spelled out in its text."""
    entries = []
    for row in (row for panel in panels if panel.is_plan for row in panel.rows):
        text = row.text if row.state in _PLAN_STATUSES else f"{row.text} ({': '.join((row.status, *row.details))})"
        status: u.PlanStatus = _PLAN_STATUSES.get(row.state, "pending" if row.state == "blocked" else "completed")
        entries.append(u.PlanEntry(content=text, priority="medium", status=status))
    return u.PlanChanged(tuple(entries))
