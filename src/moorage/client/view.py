"""A client's copy of a session's view, with no I/O."""

from msgspec.structs import replace

from moorage.protocol.items import (
    CallItem,
    Item,
    MessageItem,
    Panel,
    PromptItem,
    ReplyItem,
    SessionStatus,
    ViewDelta,
    ViewUpdate,
)

MAX_LIVE_CHARACTERS = {"text": 400_000, "reasoning": 64_000, "output": 64_000}


class SessionView:
    """Give `apply` all that `follow_view` yields, and `add_page` the earlier pages. Live text is put into its item."""

    def __init__(self) -> None:
        self.seq = 0
        self.before: int | None = None  # for `ViewQuery`, while there are earlier items
        self.items: dict[str, Item] = {}
        self.status: SessionStatus | None = None
        self.panels: tuple[Panel, ...] = ()
        self.prompts: tuple[PromptItem, ...] = ()
        self.queue: tuple[MessageItem, ...] = ()
        self.undone: frozenset[str] = frozenset()
        self._live_lengths: dict[tuple[str, str], int] = {}

    def transcript(self, *, with_undone: bool = False) -> list[Item]:
        """The loaded items, in order."""
        loaded = (item for item in self.items.values() if item.position >= (self.before or 0))
        shown = (item for item in loaded if with_undone or item.turn_id not in self.undone)
        return sorted(shown, key=lambda item: item.position)

    def apply(self, change: ViewUpdate | ViewDelta) -> list[Item]:
        """Returns the items that were added or changed."""
        if isinstance(change, ViewDelta):
            return self._extend(change)
        if change.is_reset:
            self.items.clear()
            self._live_lengths.clear()
            self.before = change.before
        self.seq = change.seq
        self.status = change.status or self.status
        self.panels = self.panels if change.panels is None else change.panels
        self.prompts = self.prompts if change.prompts is None else change.prompts
        self.queue = self.queue if change.queue is None else change.queue
        self.undone = self.undone if change.undone is None else frozenset(change.undone)
        for item_id in change.removed:
            self.items.pop(item_id, None)
        changed = self._merge(change.items)
        self._live_lengths = {key: length for key, length in self._live_lengths.items() if self._is_live(key[0])}
        return changed

    def add_page(self, page: ViewUpdate) -> None:
        """Takes the result of `ViewQuery(before=self.before)`."""
        self.before = page.before
        self._merge(page.items)

    def _merge(self, items: tuple[Item, ...]) -> list[Item]:
        newer = [item for item in items if item.id not in self.items or self.items[item.id].revision < item.revision]
        self.items.update((item.id, item) for item in newer)
        return newer

    def _is_live(self, item_id: str) -> bool:
        return isinstance(item := self.items.get(item_id), ReplyItem | CallItem) and item.is_live

    def _extend(self, delta: ViewDelta) -> list[Item]:
        """A new host counts from 0 again, and a late subscriber gets only the end."""
        if delta.field == "activity" and self.status:
            self.status = replace(self.status, activity=delta.text)
        if delta.field not in MAX_LIVE_CHARACTERS or not self._is_live(delta.item_id):
            return []
        item, key = self.items[delta.item_id], (delta.item_id, delta.field)
        follows_on = delta.start_offset == self._live_lengths.get(key, 0)
        kept = getattr(item, delta.field) if follows_on else "…" if delta.start_offset else ""
        self._live_lengths[key] = delta.start_offset + len(delta.text)
        text = (kept + delta.text)[-MAX_LIVE_CHARACTERS[delta.field] :]
        item = self.items[item.id] = replace(item, **{delta.field: text})
        return [item]
