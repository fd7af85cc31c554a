"""Plans how to shrink a history until it fits its room in the context window.

Any change to the history invalidates the provider's cache, so changes are rare and large: each must bring the history
down to half of its room. Hiding old tool output is tried first, because that needs no model and loses least. Otherwise
all but the latest entries are replaced by a summary.
"""

import re
from collections.abc import Iterator, Sequence
from typing import TypeGuard

from msgspec import Struct
from msgspec.structs import replace

from moorage.core import events as ev
from moorage.core.history import HistoryEntry, Step, compact, is_amendment, seq_of
from moorage.core.sizes import BYTES_PER_TOKEN, entry_tokens, text_tokens
from moorage.core.text import head_and_tail, one_line
from moorage.core.values import PROMPT_ORIGINS

MAX_KEPT_TOKENS = 20_000
MAX_REPLACEMENT_TOKENS = 12_000
MIN_CLIP_CHARACTERS = 400
MIN_WORTH_REPLACING_TOKENS = 150
MAX_REAL_SCALE = 2  # tokens that the provider counts beyond this factor are not in the text, so a summary sheds them
LISTED_CALLS = 30

SUMMARY_SYSTEM = """\
You write the notes with which a software engineer will go on with a job, once the conversation below is gone.
Give: the user's goal and constraints; what has been done, with file paths; what was learned, with exact names, \
commands and errors; what is left, and the next step. Do not go on with the job. Write only the notes.
"""
_REFUSAL = re.compile(r"\W*(sorry|i('m| am) (sorry|unable|not able)|i can('t|not))\b", re.IGNORECASE)
_OPENING = "The earlier part of this conversation was removed to save room. Go on from these notes."
_MESSAGES = "The user's latest messages from that part:"


class CompactionPlan(Struct, frozen=True):
    """If `old` is empty, `event` is complete. Otherwise `old` needs a summary of up to `budget` tokens."""

    event: ev.HistoryCompacted
    old: Sequence[HistoryEntry] = ()
    budget: int = 0
    scale: float = 1


def plan(
    history: list[HistoryEntry], room: int, turn_id: str, *, scale: float = 1, everything: bool = False
) -> CompactionPlan | None:
    """Return None if nothing would shrink the history much. `scale` is the provider's token count over our estimate."""
    sizes = [entry_tokens(entry) for entry in history]
    unseen = len(history) if everything else _first_unseen(history, turn_id)
    cut = _cut_index(sizes, unseen, 0 if everything else min(room // 4, MAX_KEPT_TOKENS))
    event = ev.HistoryCompacted(turn_id=turn_id, method="hide", through_seq=0, size_before=sum(sizes))
    if unseen < len(history) and isinstance(last := history[unseen], Step) and sizes[unseen] > room // 2:
        share = room // 3 * BYTES_PER_TOKEN // max(1, len(last.results))
        event = replace(event, clip_to=max(MIN_CLIP_CHARACTERS, share))
        if _size_after([last], event) > room * 3 // 4:  # its own text or arguments are too large to keep
            cut = unseen + 1
    old = history[:cut]
    event = replace(event, through_seq=max(map(seq_of, old), default=0))
    hidden = replace(event, size_after=_size_after(history, event))
    replaceable = sum(sizes[n] for n, entry in enumerate(old) if not isinstance(entry, ev.HistoryCompacted))
    if not everything and hidden.size_after <= room // 2:
        return CompactionPlan(hidden)
    if everything or replaceable * scale >= min(MIN_WORTH_REPLACING_TOKENS, sum(sizes) / 4):
        budget = min(room // 3, sum(sizes[:cut]) * 2 // 3) * max(1, scale / MAX_REAL_SCALE)
        return CompactionPlan(event, old, min(int(budget), MAX_REPLACEMENT_TOKENS), scale)
    return CompactionPlan(hidden) if hidden.size_after < hidden.size_before * 3 // 4 else None


def _first_unseen(history: list[HistoryEntry], turn_id: str) -> int:
    """Return where this turn's latest results and messages begin. They must stay until the model has read them."""
    for index in reversed(range(len(history))):
        entry = history[index]
        if isinstance(entry, Step):
            return index + (entry.message.turn_id != turn_id)
        if isinstance(entry, ev.HistoryCompacted) or entry.turn_id != turn_id:
            return index + 1
    return 0


def _cut_index(sizes: list[int], unseen: int, keep: int) -> int:
    cut, kept = unseen, sum(sizes[unseen:])
    while cut and kept + sizes[cut - 1] <= keep:
        cut, kept = cut - 1, kept + sizes[cut - 1]
    return cut


def _size_after(history: list[HistoryEntry], event: ev.HistoryCompacted) -> int:
    return sum(map(entry_tokens, compact(history, event)))


def summary_prompt(old: Sequence[HistoryEntry], tokens: int) -> str:
    """Render the old entries as text that fits. Long items are cut first, and then the middle of the whole."""
    items, limit = list(_transcript_items(old)), tokens * BYTES_PER_TOKEN
    cap = max(map(len, items), default=0)
    while cap > MIN_CLIP_CHARACTERS and sum(min(len(item), cap) for item in items) > limit:
        cap //= 2
    return _truncate("\n\n".join(head_and_tail(item, cap) for item in items), tokens)


def _is_prompt(entry: HistoryEntry) -> TypeGuard[ev.UserMessage]:
    return isinstance(entry, ev.UserMessage) and entry.origin in PROMPT_ORIGINS


def _transcript_items(entries: Sequence[HistoryEntry]) -> Iterator[str]:
    for entry in entries:
        if is_amendment(entry):
            continue
        if not isinstance(entry, Step):
            yield f"[{'user' if _is_prompt(entry) else 'notes'}] {entry.text}"
            continue
        if entry.message.text.strip():
            yield f"[engineer] {entry.message.text}"
        for call in entry.message.calls:
            yield f"[call] {call.name} {call.arguments}"
            yield f"[result] {entry.results[call.id].text}"


def conclude(planned: CompactionPlan, history: list[HistoryEntry], summary: str | None) -> ev.HistoryCompacted:
    """Complete the planned event. With no usable summary, only the earlier notes, calls and prompts are kept."""
    summary = "" if summary is None or _REFUSAL.match(summary) else summary.strip()
    earlier = next((entry for entry in planned.old if isinstance(entry, ev.HistoryCompacted)), None)
    said = [*(earlier.said if earlier else ()), *(entry.text for entry in planned.old if _is_prompt(entry))]
    carried = _latest_that_fit(said, planned.budget // 2)
    left = planned.budget - sum(map(text_tokens, carried))
    steps = [entry for entry in planned.old if isinstance(entry, Step)]
    calls = [f"{c.name} {one_line(c.arguments, 120)}: {s.results[c.id].status}" for s in steps for c in s.message.calls]
    notes = summary or (earlier.notes if earlier else "")
    notes = _truncate(notes, max(left * 3 // 4, MIN_WORTH_REPLACING_TOKENS // 3))
    listed = _latest_that_fit(calls[-LISTED_CALLS:], left - text_tokens(notes), whole=True)
    sections = [_OPENING, notes, "\n".join(["The latest calls:", *listed]) if listed else ""]
    sections += [_MESSAGES, *(f"<user>\n{text}\n</user>" for text in carried)] if carried else []
    method = "summary" if summary else "trim"
    event = replace(planned.event, method=method, text="\n\n".join(filter(None, sections)), notes=notes, said=carried)
    after = _size_after(history, event)
    is_no_gain = after >= event.size_before * max(1, planned.scale / MAX_REAL_SCALE)
    if is_no_gain:
        return replace(planned.event, through_seq=0, clip_to=None, size_after=event.size_before)
    return replace(event, size_after=after)


def _latest_that_fit(texts: Sequence[str], tokens: int, *, whole: bool = False) -> tuple[str, ...]:
    """Return the last texts that fit. Unless `whole`, the very last is cut to fit, since it is the current task."""
    kept: list[str] = []
    for text in reversed(texts):
        text = text if kept or whole else _truncate(text, max(tokens, MIN_WORTH_REPLACING_TOKENS // 3))
        if (tokens := tokens - text_tokens(text)) < 0 and (kept or whole):
            break
        kept.append(text)
    return tuple(reversed(kept))


def _truncate(text: str, tokens: int) -> str:
    return head_and_tail(text, max(2, len(text) * tokens // text_tokens(text)))
