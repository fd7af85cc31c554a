"""Finds the lines most similar to a text that an edit did not find, so that the model can retry without a read."""

import heapq
import re
from collections.abc import Sequence
from difflib import SequenceMatcher

MAX_COMPARED_LINES = 200
MAX_COMPARED_CHARACTERS = 300
MAX_SCANNED_LINES = 200_000
MAX_SHOWN_LINES = 8
MIN_SIMILARITY = 0.55

_PLAIN = str.maketrans(
    {
        **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-"),
        **dict.fromkeys("\u2018\u2019\u201a\u201b", "'"),
        **dict.fromkeys("\u201c\u201d\u201e\u201f", '"'),
        **dict.fromkeys(["\u00a0", "\u202f", "\u205f", "\u3000", *map(chr, range(0x2002, 0x200B))], " "),
    }
)


def plain_punctuation(text: str) -> str:
    return text if text.isascii() else text.translate(_PLAIN)


def nearest_lines(lines: Sequence[str], wanted: Sequence[str]) -> str:
    """Return a sentence and numbered lines as Read shows them, or "" if no line is similar enough."""
    key = max(wanted, key=lambda line: len(line.strip()))
    lead, key = wanted.index(key), key.strip()[:MAX_COMPARED_CHARACTERS]
    words = set(re.findall(r"\w+", key.lower()))

    def in_place(at: int) -> int:
        """Count the wanted lines that match if the longest of them is aligned with this line."""
        pairs = zip(lines[max(0, at - lead) : at - lead + len(wanted)], wanted[max(0, lead - at) :], strict=False)
        return sum(have.strip() == want.strip() != "" for have, want in pairs)

    def shared(at: int) -> tuple[int, int]:
        line = lines[at].lower()
        return sum(word in line for word in words), -abs(len(line.strip()) - len(key))

    def similarity(at: int) -> float:
        excerpt = _excerpt(lines[at], words).strip()
        blocks = SequenceMatcher(None, key, excerpt, autojunk=False).get_matching_blocks()
        matched = sum(block.size for block in blocks if block.size > 1)
        return matched / max(1, len(key)) + in_place(at) - len(excerpt) / 100_000

    likely = heapq.nlargest(MAX_COMPARED_LINES, range(min(len(lines), MAX_SCANNED_LINES)), key=shared)
    score, at = max(((similarity(at), -at) for at in likely), default=(0, 0))
    if score < MIN_SIMILARITY:
        return ""
    first = -at - lead
    span = range(max(0, first), min(len(lines), first + len(wanted)))
    differing = next((n for n in span if lines[n].strip() != wanted[n - first].strip()), span[0])
    shown = [n for n in span if n >= differing - MAX_SHOWN_LINES // 4][:MAX_SHOWN_LINES]
    rows = (f"{n + 1}\t{_excerpt(lines[n], words)}".removesuffix("\r") for n in shown)
    return "\n".join([" The nearest lines are:", *rows, ""])


def _excerpt(line: str, words: set[str]) -> str:
    """Shorten a long line to the part around the longest of the words that it contains."""
    if len(line) <= MAX_COMPARED_CHARACTERS:
        return line
    at = line.lower().find(max((word for word in words if word in line.lower()), key=len, default=""))
    start = max(0, at - MAX_COMPARED_CHARACTERS // 2)
    return f"{'…' * bool(start)}{line[start : start + MAX_COMPARED_CHARACTERS]}…"
