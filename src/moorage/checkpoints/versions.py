"""The state of one path, and a change between two such states."""

import hashlib
import os
import stat

from msgspec import Struct

UNKNOWN = "?"  # stands in for the content of a file that was never read, or of a folder that is not scanned


class Version(Struct, frozen=True, array_like=True, gc=False):
    """`content` is a git blob name, the `linked_name` of a file that was not copied, or `UNKNOWN`.

    A scanned folder has no content, since its files have versions of their own.
    """

    mode: int
    content: str = ""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    def has_content_of(self, other: "Version | None") -> bool:
        """Whether the two differ in nothing but permissions."""
        if other is None or stat.S_IFMT(self.mode) != stat.S_IFMT(other.mode):
            return False
        return self.is_folder or self.content == other.content != UNKNOWN


class FileChange(Struct, frozen=True, gc=False):
    """`path` is absolute, and a version of None means no file. The content of a private file is never shown.

    `at` is the file's ctime. Changes that one scan found together have the same `batch`.
    """

    path: str
    before: Version | None
    after: Version | None
    is_private: bool = False
    at: float = 0.0
    batch: int = 0
    is_sure: bool = True  # whether the turn that lists this change is known to have made it

    def reversed(self) -> "FileChange":
        return FileChange(self.path, self.after, self.before, self.is_private, self.at, self.batch, self.is_sure)


def blob_hash(size: int) -> "hashlib._Hash":
    return hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)


def blob_name(data: bytes) -> str:
    digest = blob_hash(len(data))
    digest.update(data)
    return digest.hexdigest()


def stamp_of(info: os.stat_result) -> str:
    """Identify a file's content without its ctime, which changes when the file is linked or renamed."""
    return f"{info.st_ino}-{info.st_size}-{info.st_mtime_ns}"


def linked_name(info: os.stat_result) -> str:
    return f"@{stamp_of(info)}"


def is_linked(content: str) -> bool:
    return content.startswith("@")


def kept_mode(mode: int) -> int:
    """Return the mode to restore. Setuid and setgid are dropped from files, and a symlink has no permissions."""
    if stat.S_ISLNK(mode):
        return stat.S_IFLNK
    return mode if stat.S_ISDIR(mode) else mode & ~(stat.S_ISUID | stat.S_ISGID)


def parent_and_name(path: str) -> tuple[str, str]:
    parent, _, name = path.rpartition("/")
    return parent or "/", name
