"""Records the files that a tool writes. Their contents are known exactly, so no scan is needed."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from moorage.checkpoints.contents import ContentWriter
from moorage.checkpoints.tracker import Tracker
from moorage.checkpoints.versions import FileChange, Version, kept_mode
from moorage.checkpoints.windows import Author
from moorage.workspace.errors import ToolError
from moorage.workspace.files import read_whole

T = TypeVar("T")


class WrittenFile(Struct, frozen=True):
    """`path` is absolute, with symlinks resolved. A content of None means no file."""

    path: str
    before: bytes | None
    after: bytes | None
    is_private: bool = False


def write(
    tracker: Tracker,
    authors: Sequence[Author],
    call_id: str,
    files: Sequence[WrittenFile],
    work: Callable[[], T],
    on_failure: Callable[[Exception], None],
) -> T:
    """Run `work`, which writes the files. A failure to record them goes to `on_failure`, and does not fail the work."""
    new_folders = sorted({str(above) for file in files for above in Path(file.path).parents if not above.exists()})
    old_modes = {file.path: _mode_of(file.path) for file in files}
    with tracker.writing({*new_folders, *old_modes}):
        try:
            return work()
        finally:
            try:
                writer = ContentWriter(tracker.contents)
                changes = [FileChange(path, None, Version(mode)) for path in new_folders if (mode := _mode_of(path))]
                changes += [_change(file, old_modes[file.path], writer) for file in files if _is_done(file)]
                tracker.record(authors, call_id, changes, writer)
            except (ToolError, OSError) as error:
                on_failure(error)


def _is_done(file: WrittenFile) -> bool:
    try:
        return file.before != file.after and read_whole(Path(file.path)) == file.after
    except (ToolError, OSError):
        return False


def _change(file: WrittenFile, old_mode: int | None, writer: ContentWriter) -> FileChange:
    new_mode = _mode_of(file.path) or old_mode or 0o100644
    before = None if file.before is None else Version(old_mode or new_mode, writer.add(file.before))
    after = None if file.after is None else Version(new_mode, writer.add(file.after))
    return FileChange(file.path, before, after, file.is_private, time.time())


def _mode_of(path: str) -> int | None:
    try:
        return kept_mode(os.lstat(path).st_mode)
    except OSError:
        return None
