"""The checks that keep a file tool from destroying content that the model has not seen. Each raises `ToolError`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from moorage.core.history import HistoryEntry
from moorage.core.seen import Coverage, coverage, is_attached
from moorage.store.packing import digest
from moorage.workspace import documents
from moorage.workspace.errors import ToolError
from moorage.workspace.line_window import CUT_MARKER
from moorage.workspace.textfile import TextFile, sniff

_REASONS: dict[Coverage, str] = {
    "unread": "it exists, and you have not read it, or that result is no longer in view. "
    "Read it and wait for the result before you replace it, or use Edit",
    "stale": "it has changed since you last saw it, by the user, a command or a hook. "
    "Read it again and keep those changes, or use Edit",
    "partial": "you have read only part of it. Read the rest before you replace it, or use Edit",
    "cut": "a line of it was cut when you read it, so replacing the file would lose that text. Use Edit",
}


def require_seen(history: Sequence[HistoryEntry], path: Path, content: bytes) -> None:
    found = coverage(history, str(path), digest(content))
    if found == "whole":
        return
    if sniff(content) is None:
        raise ToolError(
            "it is a binary file, which you cannot have read. To replace it, delete it with a command first"
        )
    if not is_attached(history, str(path), TextFile.decode(content).text):
        raise ToolError(_REASONS[found])


def refuse_new_cut_marker(before: bytes | None, after: bytes) -> None:
    if (markers := _cut_markers(after)) and (added := markers - _cut_markers(before or b"")):
        raise ToolError(
            f"the new text holds `{next(iter(added))}`, which Read shows in place of the rest of a long line. "
            "Use Edit on a part of the line that you have seen, and leave the marker out"
        )


def refuse_broken_notebook(path: Path, before: bytes | None, after: bytes) -> None:
    """Refuse to break a valid notebook. One that is already broken may be repaired in several steps."""
    if not documents.has_notebook_name(path) or (fault := documents.notebook_fault(after)) is None:
        return
    if not before or documents.notebook_fault(before) is None:
        raise ToolError(
            f"the result would not be a valid notebook ({fault}), so nothing was saved. Correct the new text"
        )


def _cut_markers(content: bytes) -> Counter[str]:
    try:
        return Counter(CUT_MARKER.findall(TextFile.decode(content).text))
    except ToolError:
        return Counter()
