"""Stores the contents of files, each under its hash.

Small contents are compressed rows in the database, and larger ones are files. A file that is too large to copy is kept
by a hard link, which survives `rm` and `mv` but not a write in place. So a linked content is valid only while its size
and modification time still match its name.
"""

import contextlib
import io
import os
import stat
import time
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import BinaryIO

from moorage.checkpoints.database import CheckpointDatabase, to_json
from moorage.checkpoints.folders import OpenFolders
from moorage.checkpoints.versions import Version, blob_hash, blob_name, is_linked, kept_mode, linked_name
from moorage.store.disk import create_private, scratch_name, sync
from moorage.workspace.errors import ToolError

MAX_ROW_BYTES = 256 << 10
COMPRESSION_LEVEL = 1
MAX_UNWRITTEN_BYTES = 16 << 20
CHUNK_BYTES = 1 << 20

_READ_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class UnreadableFileError(ToolError):
    """A file could not be read in order to save it. The content store itself is fine."""


class ContentStore:
    def __init__(self, database: CheckpointDatabase, folder: Path) -> None:
        self.database = database
        self.folder = folder
        self.tidied_at: float  # the time of the last `keep_only`
        self.added_bytes: int  # since `tidied_at`
        [(self.tidied_at, self.added_bytes)] = database.rows("SELECT tidied_at, added_bytes FROM upkeep")

    def size(self, name: str) -> int | None:
        """Return a content's size, or None if it is not in the store."""
        if is_linked(name):
            with contextlib.suppress(FileNotFoundError):
                info = (self.folder / name).lstat()
                return info.st_size if linked_name(info) == name else None
            return None
        rows = self.database.rows("SELECT size FROM contents WHERE name = ?", name)
        return rows[0][0] if rows else None

    def has(self, version: Version) -> bool:
        return not version.content or self.size(version.content) is not None

    def present(self, names: Collection[str]) -> set[str]:
        """Return those of the names whose contents are stored as copies."""
        query = "SELECT name FROM contents WHERE name IN (SELECT value FROM json_each(?))"
        return {name for (name,) in self.database.rows(query, to_json(list(names)))}

    def read(self, name: str) -> bytes:
        body = self._body(name)
        return (self.folder / name).read_bytes() if body is None else body

    def write(self, name: str, descriptor: int) -> None:
        """Write a content to an open file. A damaged one raises and is dropped, so that the next undo skips it."""
        body = self._body(name)
        written = self._copy_file(name, descriptor) if body is None else blob_name(body)
        if written != name:
            with self.database.writing() as db:
                db.execute("DELETE FROM contents WHERE name = ?", (name,))
            (self.folder / name).unlink(missing_ok=True)
            raise ToolError("a saved copy of a file was damaged, and has been dropped")
        while body:
            body = body[os.write(descriptor, body) :]

    def link(self, name: str, folders: OpenFolders, path: str) -> bool:
        """Keep the file at `path` by a hard link called `name`. Return False if the system does not allow it."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.suppress(OSError):
            folder, base = folders.locate(path)
            os.link(base, self.folder / name, src_dir_fd=folder, follow_symlinks=False)
        return self.size(name) is not None

    def unlink_shared(self, names: Iterable[str]) -> None:
        """Remove our links to the files that still have another name. Keep a link that is a file's last copy."""
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                if (self.folder / name).lstat().st_nlink > 1:
                    (self.folder / name).unlink()

    def sizes(self) -> dict[str, int]:
        """Return the size of each copied content. Linked ones are left out, since a link takes no space."""
        return dict(self.database.rows("SELECT name, size FROM contents"))

    def keep_only(self, names: Collection[str]) -> None:
        """Delete every other content. No thread may be saving contents meanwhile."""
        self.tidied_at = time.time()
        self.added_bytes = 0
        rows = self.database.rows("SELECT rowid, name FROM contents")
        self.database.erase("contents", [rowid for rowid, name in rows if name not in names])
        with self.database.writing() as db:
            db.execute("UPDATE upkeep SET tidied_at = ?, added_bytes = 0", (self.tidied_at,))
        for file in list(self.folder.glob("*")):
            if file.name not in names:
                file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.folder.rmdir()

    def last_copies(self) -> dict[str, int]:
        """Return the size of each linked content whose original was deleted, so that it now takes up space."""
        found = {}
        for file in self.folder.glob("@*"):
            with contextlib.suppress(FileNotFoundError):
                if (info := file.lstat()).st_nlink == 1:
                    found[file.name] = info.st_size
        return found

    def _copy_file(self, name: str, descriptor: int) -> str | None:
        """Copy a stored file, and return the hash of the bytes that were actually copied."""
        if not (self.folder / name).exists():
            return None
        with (self.folder / name).open("rb") as source, open(descriptor, "wb", closefd=False) as target:
            digest = blob_hash(os.fstat(source.fileno()).st_size)
            while chunk := source.read(CHUNK_BYTES):
                digest.update(chunk)
                target.write(chunk)
        return digest.hexdigest()

    def _body(self, name: str) -> bytes | None:
        rows = self.database.rows("SELECT body FROM contents WHERE name = ?", name)
        try:
            return zlib.decompress(rows[0][0]) if rows and rows[0][0] is not None else None
        except zlib.error:
            raise ToolError(f"the saved content {name} is damaged") from None


class ContentWriter:
    """Adds contents to the store in batches. They are stored once `flush` returns."""

    def __init__(self, contents: ContentStore) -> None:
        self._contents = contents
        self._rows: dict[str, tuple[int, bytes | None]] = {}
        self._unwritten = 0

    @property
    def has_unwritten(self) -> bool:
        return bool(self._rows)

    def add(self, data: bytes) -> str:
        if len(data) > MAX_ROW_BYTES:
            return self.add_file(io.BytesIO(data), len(data))
        name = blob_name(data)
        self._remember(name, len(data), zlib.compress(data, COMPRESSION_LEVEL))
        return name

    def add_file(self, source: BinaryIO, size: int) -> str:
        """Save the first `size` bytes as a separate file, and return their name."""
        folder = self._contents.folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        scratch = scratch_name(folder / "new")
        digest = blob_hash(size)
        copied = 0
        try:
            with os.fdopen(create_private(scratch), "wb") as copy:
                while chunk := source.read(min(CHUNK_BYTES, size - copied)):
                    digest.update(chunk)
                    copied += copy.write(chunk)
            if copied != size:
                raise UnreadableFileError("a file shrank while it was being saved")
            if not (target := folder / digest.hexdigest()).exists():
                sync(scratch)
                scratch.replace(target)
                sync(folder)
        finally:
            scratch.unlink(missing_ok=True)
        self._remember(target.name, copied, None)
        return target.name

    def add_path(self, folders: OpenFolders, path: str, info: os.stat_result) -> tuple[Version, os.stat_result]:
        """Save a file or symlink. Return its version, and its `stat` from just before it was read."""
        try:
            folder, name = folders.locate(path)
            target = os.readlink(os.fsencode(name), dir_fd=folder) if stat.S_ISLNK(info.st_mode) else None
            descriptor = -1 if target else os.open(name, _READ_FLAGS, dir_fd=folder)
        except OSError as error:
            raise UnreadableFileError(f"{path} cannot be read: {error.strerror}") from None
        if target:
            return Version(stat.S_IFLNK, self.add(target)), info
        if not stat.S_ISREG((info := os.fstat(descriptor)).st_mode):
            os.close(descriptor)
            raise UnreadableFileError(f"{path} is not a regular file")
        with os.fdopen(descriptor, "rb") as file:
            is_small = info.st_size <= MAX_ROW_BYTES
            content = self.add(file.read(info.st_size)) if is_small else self.add_file(file, info.st_size)
        return Version(kept_mode(info.st_mode), content), info

    def flush(self) -> None:
        if self._rows:
            rows = [(name, *row) for name, row in self._rows.items()]
            with self._contents.database.writing(is_synced=False) as db:  # a later write syncs them
                db.executemany("INSERT OR IGNORE INTO contents VALUES (?, ?, ?)", rows)
                db.execute("UPDATE upkeep SET added_bytes = ?", (self._contents.added_bytes,))
        self._rows = {}
        self._unwritten = 0

    def _remember(self, name: str, size: int, body: bytes | None) -> None:
        self._rows[name] = (size, body)
        self._unwritten += len(body or b"")
        self._contents.added_bytes += size
        if self._unwritten > MAX_UNWRITTEN_BYTES:
            self.flush()
