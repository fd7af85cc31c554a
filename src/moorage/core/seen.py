"""Works out what the model has seen of a file, from the history that it is sent.

A result that is hidden, clipped, summarised or undone loses its `Seen`, so there is no other state to keep in step.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

from moorage.core.events import UserMessage
from moorage.core.history import HistoryEntry, Step
from moorage.core.values import Seen

Coverage = Literal["whole", "partial", "cut", "stale", "unread"]


def coverage(history: Sequence[HistoryEntry], path: str, digest: str) -> Coverage:
    """Return how much of the content with this digest the model had seen when it gave its last reply."""
    records = [seen for seen in _records(history) if seen.path == path]
    whole: set[str] = set()
    reads: dict[str, list[Seen]] = {}
    for seen in records:
        if seen.is_cut:
            continue
        if seen.lines:
            reads.setdefault(seen.digest, []).append(seen)
            is_whole = _cover_every_line(reads[seen.digest])
        else:
            is_whole = seen.edited_from is None or seen.edited_from in whole
        if is_whole:
            whole.add(seen.digest)
    if digest in whole:
        return "whole"
    if any(seen.is_cut for seen in records if seen.digest == digest):
        return "cut"
    if digest in reads:
        return "partial"
    return "stale" if whole or any(seen.lines for seen in records) else "unread"


def is_attached(history: Sequence[HistoryEntry], path: str, text: str) -> bool:
    """Whether a message names the file and holds all of this text in a code fence, as an editor attaches it."""
    fenced = "```\n" + text.removesuffix("\n") + "\n```"
    return any(isinstance(entry, UserMessage) and path in entry.text and fenced in entry.text for entry in history)


def _records(history: Sequence[HistoryEntry]) -> Iterator[Seen]:
    """Skip the reads of the last reply, whose results the model has not seen. It does know what that reply wrote."""
    steps = [entry for entry in history if isinstance(entry, Step)]
    for step in steps:
        for result in step.results.values():
            if result.seen and not (result.seen.lines and step is steps[-1]):
                yield result.seen
            yield from result.also_seen


def _cover_every_line(reads: Sequence[Seen]) -> bool:
    reached = 0
    for first, last in sorted(read.lines for read in reads if read.lines):
        if first > reached + 1:
            return False
        reached = max(reached, last)
    return any(read.reaches_end for read in reads)
