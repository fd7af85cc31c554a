"""Unified diffs, for people to read."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from moorage.core.text import count, head_and_tail

CONTEXT_LINES = 3
MAX_COMPARED_LINES = 4000  # difflib is quadratic at worst; a larger change is shown as one block
MAX_DIFF_CHARACTERS = 200_000
MAX_RANGES_NAMED = 10


def unified_diff(name: str, before: str | None, after: str | None) -> str:
    """Return a unified diff. None stands for a file that does not exist."""
    old, new = _lines(before or ""), _lines(after or "")
    same_start, same_end = common_ends(old, new)
    skip, drop = max(0, same_start - CONTEXT_LINES), max(0, same_end - CONTEXT_LINES)
    old, new = old[skip : len(old) - drop], new[skip : len(new) - drop]
    if old == new:
        return ""
    if len(old) + len(new) > MAX_COMPARED_LINES:
        hunks = [[("replace", 0, len(old), 0, len(new))]]
    else:
        hunks = [list(hunk) for hunk in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(CONTEXT_LINES)]
    lines = [f"--- {'/dev/null' if before is None else name}\n", f"+++ {'/dev/null' if after is None else name}\n"]
    for hunk in hunks:
        (_, old_from, _, new_from, _), (_, _, old_to, _, new_to) = hunk[0], hunk[-1]
        lines.append(f"@@ -{_range(skip + old_from, skip + old_to)} +{_range(skip + new_from, skip + new_to)} @@\n")
        for tag, a, b, c, d in hunk:
            if tag == "equal":
                lines += [f" {line}" for line in old[a:b]]
            else:
                lines += [*(f"-{line}" for line in old[a:b]), *(f"+{line}" for line in new[c:d])]
    return head_and_tail("".join(lines), MAX_DIFF_CHARACTERS)


def common_ends(old: Sequence[object], new: Sequence[object]) -> tuple[int, int]:
    """Return how many items the two share at their start, and how many of the rest at their end."""
    shortest = min(len(old), len(new))
    same_start = next((n for n in range(shortest) if old[n] != new[n]), shortest)
    same_end = next((n for n in range(shortest - same_start) if old[-1 - n] != new[-1 - n]), shortest - same_start)
    return same_start, same_end


def changed_lines(before: str, after: str) -> str:
    """Describe where `after` has changed, as in "lines 3-4, 9". The result is empty if nothing changed."""
    numbers: dict[int, None] = {}
    number = 0
    for line in unified_diff("", before, after).split("\n")[2:]:
        if start := re.match(r"@@ -\S+ \+(\d+)", line):
            number = max(1, int(start[1]))
        elif line.startswith(("+", "-")):
            numbers[number] = None
        number += line.startswith((" ", "+"))
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    shown = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:MAX_RANGES_NAMED]]
    more = ", …" * (len(runs) > MAX_RANGES_NAMED)
    return f"line{'s' * (len(numbers) > 1)} {', '.join(shown)}{more}" if numbers else ""


def additions_diff(name: str, before: str, after: str) -> str:
    """Return a diff for an ignored file. It shows only the new lines, and how many lines were removed."""
    old, new = before.splitlines(), after.splitlines()
    added = Counter(new) - Counter(old)
    removed = (Counter(old) - Counter(new)).total()
    note = f"[{count(removed, 'line')}, not shown because git ignores this file]\n" if removed else ""
    return unified_diff(name, note, "".join(f"{line}\n" for line in new if line in added))


def _lines(text: str) -> list[str]:
    *whole, last = text.replace("\r\n", "\n").split("\n")
    return [f"{line}\n" for line in whole] + ([f"{last}\n\\ No newline at end of file\n"] if last else [])


def _range(start: int, end: int) -> str:
    return f"{start + 1 if end > start else start},{end - start}"
