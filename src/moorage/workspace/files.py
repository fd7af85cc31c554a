"""Reads and writes whole files.

A file is changed in place, which keeps its mode, owner and links. A crash can therefore leave a partial (torn) write,
which `is_torn` distinguishes from someone else's change.
"""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from moorage.workspace.errors import ToolError

MAX_EDITED_BYTES = 64 << 20
BLOCK_BYTES = 512  # no disk tears a write more finely

FOLDER_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


@contextlib.contextmanager
def parent_of(path: Path, *, create: bool = False) -> Iterator[int]:
    """Open the folder of a real path one name at a time, following no link.

    This opens exactly what was authorised, even if a command has since put a link in the way.
    """
    folder = os.open("/", FOLDER_FLAGS)
    try:
        for name in path.parent.parts[1:]:
            if create and not _has(folder, name):
                os.mkdir(name, dir_fd=folder)
                _sync(folder)
            folder, outer = os.open(name, FOLDER_FLAGS, dir_fd=folder), folder
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


@contextlib.contextmanager
def closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def readable(folder: int) -> contextlib.AbstractContextManager[int]:
    """Open a folder again to list or sync it, which a descriptor with `FOLDER_FLAGS` does not allow."""
    return closing(os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=folder))


def require_unmoved(workspace: Path) -> None:
    """Raise if the workspace's path is no longer a real one. A command in a folder above may have made it a link."""
    if os.path.realpath(workspace) != str(workspace):
        raise ToolError(f"{workspace} is now a link to another folder")


def _has(folder: int, name: str) -> bool:
    try:
        return bool(os.stat(name, dir_fd=folder, follow_symlinks=False))
    except FileNotFoundError:
        return False


def _sync(folder: int) -> None:
    with contextlib.suppress(OSError), readable(folder) as descriptor:  # some file systems cannot sync a folder
        os.fsync(descriptor)


def open_regular(path: Path, flags: int = os.O_RDONLY) -> BinaryIO:
    """Open a real path. Only a regular file is accepted, because a pipe or a device could block for ever."""
    with parent_of(path, create=bool(flags & os.O_CREAT)) as folder:
        flags |= os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY
        descriptor = os.open(path.name or ".", flags, 0o666, dir_fd=folder)
    mode = os.fstat(descriptor).st_mode
    if not stat.S_ISREG(mode):
        os.close(descriptor)
        raise ToolError("it is a folder. List it with Glob" if stat.S_ISDIR(mode) else "it is not a regular file")
    return os.fdopen(descriptor, "r+b" if flags & os.O_RDWR else "rb", buffering=0)


def read_whole(path: Path) -> bytes | None:
    """Return the file's content, or None if there is no such file."""
    try:
        file = open_regular(path)
    except FileNotFoundError:
        return None
    with file:
        if os.fstat(file.fileno()).st_size > MAX_EDITED_BYTES:
            raise ToolError(f"it is larger than {MAX_EDITED_BYTES >> 20} MiB. Use a command for it")
        return file.read()


def read_start(path: str | Path, limit: int) -> bytes | None:
    """Read up to `limit` bytes of a regular file, following links. A pipe (a password manager's, say) is not opened."""
    with contextlib.suppress(OSError, ValueError):
        if Path(path).is_file():
            with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                return file.read(limit)
    return None


def overwrite(path: Path, before: bytes | None, after: bytes, *, mode: int | None = None) -> None:
    """Write `after`, and return once it is on disk. If that fails, restore `before`."""
    with open_regular(path, os.O_RDWR | os.O_CREAT) as file, parent_of(path) as folder:
        try:
            if mode is not None:  # first, so that a private file is never open to others
                os.fchmod(file.fileno(), mode)
            _fill(file, after)
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(path.name, dir_fd=folder) if before is None else _fill(file, before)
            raise
        if before is None:
            _sync(folder)


def remove(path: Path) -> None:
    """Delete the file, and return once the deletion is on disk."""
    with parent_of(path) as folder:
        os.unlink(path.name, dir_fd=folder)
        _sync(folder)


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
