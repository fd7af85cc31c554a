"""Reading and changing whole files.

A file is changed in place, which keeps its mode, owner and links. So a crash can tear a write, and
`is_torn` tells that from someone else's change.
"""

import contextlib
import os
import stat
from pathlib import Path
from typing import BinaryIO

from moorage.workspace.errors import Problem

MAX_EDITED_BYTES = 64 << 20
BLOCK_BYTES = 512  # no disk tears a write more finely


def open_regular(path: Path, flags: int = os.O_RDONLY) -> BinaryIO:
    """Opens a real path. A pipe or a device could block for ever, so only a regular file will do."""
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY, 0o666)
    mode = os.fstat(descriptor).st_mode
    if not stat.S_ISREG(mode):
        os.close(descriptor)
        raise Problem("it is a folder. List it with Glob" if stat.S_ISDIR(mode) else "it is not a regular file")
    return os.fdopen(descriptor, "r+b" if flags & os.O_RDWR else "rb", buffering=0)


def read_whole(path: Path) -> bytes | None:
    """None if there is no such file."""
    try:
        file = open_regular(path)
    except FileNotFoundError:
        return None
    with file:
        if os.fstat(file.fileno()).st_size > MAX_EDITED_BYTES:
            raise Problem(f"it is larger than {MAX_EDITED_BYTES >> 20} MiB. Use a command for it")
        return file.read()


def overwrite(path: Path, before: bytes | None, after: bytes) -> None:
    """Returns once `after` is on disk. If that fails, `before` is put back."""
    created = [path, *(folder for folder in path.parents if not folder.exists())] if before is None else []
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_regular(path, os.O_RDWR | os.O_CREAT) as file:
        try:
            _fill(file, after)
        except OSError:
            with contextlib.suppress(OSError):
                path.unlink() if before is None else _fill(file, before)
            raise
    for entry in created:
        with contextlib.suppress(OSError):  # some file systems cannot sync a folder
            descriptor = os.open(entry.parent, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _fill(file: BinaryIO, data: bytes) -> None:
    file.seek(0)
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]
    file.truncate()
    os.fsync(file.fileno())


def is_torn(found: bytes, before: bytes, after: bytes) -> bool:
    """Whether `found` is what an `overwrite` from `before` to `after` could have left when it was cut off."""
    if len(found) != len(after) and not len(before) <= len(found) <= max(len(before), len(after)):
        return False
    written = after + before[len(after) :]
    for start in range(0, len(found), BLOCK_BYTES):
        block = found[start : start + BLOCK_BYTES]
        new, old = written[start : start + len(block)], before[start : start + len(block)].ljust(len(block), b"\0")
        if block not in (new, old):
            cut = next(n for n in range(len(block)) if block[n] != new[n])
            if block[cut:] != old[cut:]:
                return False
    return True
