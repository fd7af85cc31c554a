"""The items of one session, in the order in which they are drawn and in the order in which they changed.

An item keeps its position for ever. A removed one is remembered, so that a client which resumes is told of it.
Items are kept whole, and shortened as they are served.
"""

from bisect import bisect_left
from functools import partial
from itertools import takewhile

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.core.events import Event
from moorage.core.text import head_and_tail
from moorage.protocol.items import CallItem, Item, MessageItem, NoticeItem, ReplyItem, ViewUpdate

PAGE_BYTES = 512 << 10  # a page ends with the item that passes this
MAX_TEXT_CHARACTERS = 400_000
MAX_OUTPUT_CHARACTERS = 64_000
MAX_ARGUMENT_BYTES = 64_000
POSITION_BITS = 16  # a position is its event's seq, and then the item's number among that event's


class Transcript(Struct):
    _items: dict[str, Item] = {}  # the one that changed last comes last
    _order: list[str] = []
    _removed: set[str] = set()
    _first_written: dict[int, str] = {}  # by the seq of each event
    _last_position: int = 0

    def __getitem__(self, item_id: str) -> Item:
        return self._items[item_id]

    def find(self, item_id: str) -> tuple[Item, ...]:
        return (self._items[item_id],) if item_id in self._items and item_id not in self._removed else ()

    def written_by(self, seq: int) -> str:
        """The id of the first item that this event added or changed. It is empty if there is none."""
        return self._first_written.get(seq, "")

    def whole(self) -> list[Item]:
        return [self._items[key] for key in self._order if key not in self._removed]

    def put(self, item: Item, event: Event) -> str:
        """Adds or replaces an item, and returns its id."""
        if old := self._items.pop(item.id, None):
            item = replace(item, position=old.position, at=old.at, revision=event.seq)
            self._removed.discard(item.id)
        else:
            position = self._last_position = max(self._last_position + 1, event.seq << POSITION_BITS)
            item = replace(item, id=item.id or str(position), position=position, at=event.at, revision=event.seq)
            self._order.append(item.id)
        self._items[item.id] = item
        self._first_written.setdefault(event.seq, item.id)
        return item.id

    def remove(self, item_id: str, event: Event) -> None:
        self._removed.add(self.put(self._items[item_id], event))

    def page(self, before: int | None, limit: int) -> tuple[tuple[Item, ...], int | None]:
        """The last items whose position is below `before`, and the `before` of the page before them."""
        before = self._last_position + 1 if before is None else before
        end = bisect_left(self._order, before, key=lambda key: self._items[key].position)
        page: list[Item] = []
        size = 0
        for index in reversed(range(end)):
            if (item := self._items[self._order[index]]).id in self._removed:
                continue
            if len(page) >= limit or size >= PAGE_BYTES:
                return tuple(reversed(page)), item.position + 1
            page.append(_shortened(item))
            size += len(msgspec.json.encode(page[-1]))
        return tuple(reversed(page)), None

    def changes(self, after: int, through: int) -> ViewUpdate:
        """What changed since the event `after`. If that is more than a page, its `seq` falls short of `through`."""
        changed = list(takewhile(lambda item: item.revision > after, reversed(self._items.values())))
        taken: list[Item] = []
        size = 0
        for item in reversed(changed):
            if size >= PAGE_BYTES and item.revision > taken[-1].revision:
                through = taken[-1].revision
                break
            if item.id not in self._removed or item.position >> POSITION_BITS <= after:  # else it was never sent
                taken.append(_shortened(item))
                size += len(msgspec.json.encode(taken[-1]))
        taken.sort(key=lambda item: item.position)
        return ViewUpdate(
            seq=through,
            items=tuple(item for item in taken if item.id not in self._removed),
            removed=tuple(item.id for item in taken if item.id in self._removed),
        )


def _shortened(item: Item) -> Item:
    """A prompt is left whole, since a person must see all that they approve."""
    text = partial(head_and_tail, limit=MAX_TEXT_CHARACTERS)
    match item:
        case MessageItem():
            return replace(item, text=text(item.text))
        case ReplyItem():
            return replace(item, text=text(item.text), reasoning=text(item.reasoning))
        case NoticeItem():
            return replace(item, text=text(item.text), detail=text(item.detail))
        case CallItem():
            return replace(
                item,
                command=head_and_tail(item.command, MAX_OUTPUT_CHARACTERS),
                output=head_and_tail(item.output, MAX_OUTPUT_CHARACTERS),
                diff=text(item.diff),
                arguments=item.arguments if len(msgspec.json.encode(item.arguments)) <= MAX_ARGUMENT_BYTES else None,
            )
        case _:
            return item
