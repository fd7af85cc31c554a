"""An error in a file, how new ones are told from old ones, and how they are worded for the model."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from moorage import plugin
from moorage.core.text import one_line
from moorage.workspace.files import read_whole
from moorage.workspace.textfile import TextFile, visible

MAX_CHECKED_BYTES = 512 << 10
MAX_SHOWN = 10
MESSAGE_WIDTH = 240


class CodeFinding(Struct, frozen=True):
    """`line` counts from 1, and `code` is that line's text."""

    path: Path
    line: int
    message: str
    code: str

    @classmethod
    def at(cls, path: Path, lines: Sequence[str], line: int, message: str) -> "CodeFinding":
        return cls(path, line, message, lines[line - 1].strip() if 0 < line <= len(lines) else "")

    @property
    def kind(self) -> tuple[Path, str]:
        """What stays the same when an edit moves the error."""
        return self.path, re.sub(r"\b(line|column) \d+", "", self.message)

    def is_same(self, other: "CodeFinding") -> bool:
        return self.code == other.code and self.kind == other.kind


def introduced(old: Sequence[CodeFinding], new: Sequence[CodeFinding]) -> list[CodeFinding]:
    """Return the findings that `new` has in excess of `old`. Among equal messages, those on untouched lines are old."""
    excess = Counter(finding.kind for finding in new) - Counter(finding.kind for finding in old)
    untouched = {(finding.kind, finding.code) for finding in old}
    found = []
    for finding in sorted(new, key=lambda finding: (finding.kind, finding.code) in untouched):
        if excess[finding.kind] > 0:
            excess[finding.kind] -= 1
            found.append(finding)
    return sorted(found, key=lambda finding: (finding.path, finding.line))


def report(heading: str, findings: Sequence[CodeFinding], cwd: str) -> str:
    lines = [f"{shown(f.path, cwd)}:{f.line}: {one_line(f.message, MESSAGE_WIDTH)}" for f in findings[:MAX_SHOWN]]
    more = [f"… and {len(findings) - MAX_SHOWN} more."] if len(findings) > MAX_SHOWN else []
    return "\n".join([heading, *lines, *more]) if findings else ""


def shown(path: Path, cwd: str) -> str:
    return os.path.relpath(path, cwd) if path.is_relative_to(cwd) else str(path)


def text_of(content: bytes | None) -> str | None:
    """Return a file's text with plain line endings, or None if the file is absent, binary or too large to check."""
    if content is None or len(content) > MAX_CHECKED_BYTES:
        return None
    try:
        return re.sub(r"\r\n?", "\n", visible(TextFile.decode(content).text))
    except plugin.ToolError:
        return None


def read_text(path: Path) -> str | None:
    """The same for the file at a real path. No link is followed, so it cannot lead to a file that is closed."""
    try:
        return text_of(read_whole(path))
    except (OSError, plugin.ToolError):
        return None
