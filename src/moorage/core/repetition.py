"""Detects a model that keeps making the same calls and getting the same results."""

from collections.abc import Sequence
from itertools import takewhile

from moorage.core.events import UserMessage
from moorage.core.history import HistoryEntry, Step

WARN_AFTER = 3
STOP_AFTER = 6
LONGEST_CYCLE = 3


def repetitions(history: Sequence[HistoryEntry]) -> int:
    """Count how many times in a row the latest step, or cycle of steps, has occurred since the last message."""
    recent = reversed(history[-2 * STOP_AFTER * LONGEST_CYCLE :])
    since_user = takewhile(lambda entry: not isinstance(entry, UserMessage), recent)
    steps = [entry for entry in since_user if isinstance(entry, Step)]
    most = 1
    for length in range(1, LONGEST_CYCLE + 1):
        matching = 0
        while matching + length < len(steps) and _same(steps[matching], steps[matching + length]):
            matching += 1
        most = max(most, 1 + matching // length)
    return most


def _same(one: Step, other: Step) -> bool:
    def calls_and_results(step: Step) -> list[object]:
        results = step.results
        return [(c.name, c.arguments, results[c.id].text, results[c.id].images) for c in step.message.calls]

    return calls_and_results(one) == calls_and_results(other)
