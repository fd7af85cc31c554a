"""What an undo or a redo did or would do, in the words that every interface uses."""

from moorage.core.text import count, first_lines
from moorage.features.undo.api import Reverted
from moorage.protocol.items import NoticeItem, Tone

SHOWN_PLANNED_FILES = 10

_REASONS = {
    "changed": "it has changed since, and the two changes do not merge",
    "unsure": "it has a change that someone else may have made",
    "only_copy": "it may be the only copy of a file that could not be saved",
    "read_only": "its folder cannot be written",
    "unsaved": "it was too large or unreadable, or its saved copy is gone",
}
_FOLDER_NOT_SAVED = "dependency, build and git folders are not saved, nor are crowded ignored ones"
_PLANNED = {"restored": "restore", "deleted": "delete", "merged": "merge", "left": "leave"}


def turns_of(result: Reverted) -> str:
    """Such as `turn 3 ("Fix the port")`."""
    numbers = sorted(turn.number for turn in result.turns)
    if len(numbers) > 1:
        return f"turns {numbers[0]} to {numbers[-1]}"
    if not numbers:
        return "the turn"
    return f'turn {numbers[0]} ("{result.turns[0].prompt}")' if result.turns[0].prompt else f"turn {numbers[0]}"


def summary(verb: str, result: Reverted) -> str:
    if result.keeps_conversation:
        gap = "" if result.has_checkpoint else " There is no checkpoint of its other changes."
        return f"{verb} the changes of {turns_of(result)} to {count(len(result.restored), 'file')}.{gap}"
    files = f" and {count(len(result.restored), 'file')}" if result.restored else ""
    if result.has_checkpoint:
        return f"{verb} {turns_of(result)}: the conversation{files}."
    return f"{verb} {turns_of(result)}: only the conversation{files}. There is no checkpoint of its other changes."


def changed_files(result: Reverted) -> list[tuple[str, str]]:
    """Each path, after the word for what happens to it."""
    words = dict.fromkeys(result.merged, "merged") | dict.fromkeys(result.deleted, "deleted")
    return [(words.get(path, "restored"), path) for path in result.restored]


def left_files(result: Reverted) -> list[str]:
    """Each path, with the reason why it stays as it is."""
    reasons = dict.fromkeys(result.kept, "changed") | dict.fromkeys(result.unsaved, "unsaved") | result.reasons
    return [f"{path} ({_explained(path, reason)})" for path, reason in reasons.items()]


def file_lines(result: Reverted, *, is_preview: bool = False) -> list[str]:
    """One for each path, whether it changes or stays."""
    rows = [*changed_files(result), *(("left", line) for line in left_files(result))]
    return [f"{_PLANNED[word] if is_preview else word:8} {text}" for word, text in rows]


def advice(result: Reverted) -> list[str]:
    trashed = f"The trash keeps {count(result.trashed, 'file version')} from this for 30 days: see `moorage trash`."
    return [*result.notes, *result.moved_heads, *([trashed] if result.trashed else [])]


def planned_files(preview: Reverted) -> str:
    return first_lines(file_lines(preview, is_preview=True), SHOWN_PLANNED_FILES)


def report(verb: str, result: Reverted) -> tuple[NoticeItem, ...]:
    detail = "\n".join(file_lines(result))
    tone: Tone = "info" if result.is_complete else "warning"
    first = NoticeItem(text=summary(verb, result), tone=tone, detail=detail, format="code" if detail else "text")
    return first, *(NoticeItem(text=text) for text in advice(result))


def _explained(path: str, reason: str) -> str:
    return _FOLDER_NOT_SAVED if reason == "unsaved" and path.endswith("/") else _REASONS.get(reason, reason)
