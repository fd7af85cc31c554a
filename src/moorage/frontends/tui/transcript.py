"""The blocks that draw a session's items, mixed with the UI's own notices.

A block is emptied or hidden and never taken out, so that a place in the list stays valid.
"""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from moorage import protocol as p
from moorage.client import SessionView
from moorage.frontends.tui.blocks import (
    Block,
    ItemBlock,
    MessageBlock,
    NewsBlock,
    NoticeBlock,
    ReasoningBlock,
    ReplyBlock,
)
from moorage.frontends.tui.calls import CallBlock
from moorage.protocol.items import Item

# The queue, the side panel and the transcript itself show these changes already.
_UNSHOWN_TOPICS = ("inbox", "agents", "undo", "redo")


class TranscriptBlocks:
    def __init__(self, view: SessionView, welcome: Block, *, is_new: bool) -> None:
        self.blocks: list[Block] = [welcome] if is_new else []
        self.running_jobs: dict[str, p.CallItem] = {}  # the user's commands whose output has to be fetched
        self._view = view
        self._welcome = welcome
        self._by_item: dict[str, list[ItemBlock[Any]]] = {}
        self._plans: dict[str, str] = {}  # by the id of the call that proposed it

    def add_notice(self, notice: p.NoticeItem) -> None:
        self.blocks.append(NoticeBlock(notice))

    def apply(self, change: p.ViewUpdate | p.ViewDelta) -> None:
        changed = self._view.apply(change)
        if isinstance(change, p.ViewDelta):
            self._show(changed, self.blocks)
            return
        if change.is_reset:
            self._forget_items()
        was_stopped = any(isinstance(item, p.TurnEndItem) and item.outcome == "cancelled" for item in changed)
        for block in (block for item_id in change.removed for block in self._by_item.get(item_id, ())):
            ended = replace(block.item, is_live=False)  # a stopped reply stays, since people stop one to read it
            block.show(ended if was_stopped else replace(ended, text="", reasoning=""))
        self._show((item for item in changed if item.position >= (self._view.before or 0)), self.blocks)
        if change.undone is not None:
            self._hide_undone()
        if self._view.before is None and self.blocks[:1] != [self._welcome]:
            self.blocks.insert(0, self._welcome)

    def prepend(self, page: p.ViewUpdate) -> int:
        """Adds an earlier page, and returns the number of new blocks."""
        self._view.add_page(page)
        earlier = [self._welcome] if page.before is None else []
        self._show((item for item in self._view.transcript(with_undone=True) if item.id not in self._by_item), earlier)
        self.blocks[:0] = earlier
        self._hide_undone()
        return len(earlier)

    def block_of(self, item_id: str) -> Block | None:
        return next(reversed(self._by_item.get(item_id, ())), None)

    def show_output(self, job_id: str, output: str) -> None:
        if item := self.running_jobs.get(job_id):
            self._by_item[item.id][0].show(replace(item, output=output))

    def _show(self, items: Iterable[Item], blocks: list[Block]) -> None:
        """Updates the blocks of each item. Those of a new item are appended to `blocks`."""
        for item in items:
            if item.id not in self._by_item:
                self._by_item[item.id] = self._blocks_for(item, blocks)
                blocks += self._by_item[item.id]
            for block in self._by_item[item.id]:
                block.show(item)
            match item:
                case p.CallItem(job_id=str(job_id), status="running", output=""):
                    self.running_jobs[job_id] = item
                case p.CallItem(job_id=str(job_id)):
                    self.running_jobs.pop(job_id, None)
                case p.PromptItem(interaction=p.Interaction(kind="plan", agent=None, call_id=str(call_id))):
                    self._show_plan(call_id, item.body)
                case _:
                    pass

    def _blocks_for(self, item: Item, earlier: list[Block]) -> list[ItemBlock[Any]]:
        match item:
            case p.MessageItem(is_minor=False):
                return [NewsBlock(item) if item.is_news else MessageBlock(item)]
            case p.ReplyItem():
                return [ReasoningBlock(item), ReplyBlock(item)]
            case p.CallItem():
                previous = next((block for block in reversed(earlier) if not block.is_empty), None)
                return [CallBlock(item, previous, self._plans)]
            case p.NoticeItem() if item.topic not in _UNSHOWN_TOPICS:
                return [NoticeBlock(item)]
            case p.TurnEndItem() if item.text:
                return [NoticeBlock(item)]
            case _:
                return []

    def _show_plan(self, call_id: str, plan: str) -> None:
        self._plans[call_id] = plan
        for block in self.blocks:
            if isinstance(block, CallBlock) and block.item.call_id == call_id:
                block.invalidate()

    def _hide_undone(self) -> None:
        for blocks in self._by_item.values():
            for block in blocks:
                block.is_hidden = block.item.turn_id in self._view.undone

    def _forget_items(self) -> None:
        for blocks in self._by_item.values():
            for block in blocks:
                block.is_hidden = True
        self._by_item.clear()
        self.running_jobs.clear()
