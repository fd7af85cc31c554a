"""The contents of a folder at its last scan. A baseline lives in memory, and is stored after a scan finds changes."""

import contextlib
import hashlib
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import apsw
import msgspec
from msgspec import Struct

from moorage.checkpoints.database import CheckpointDatabase, from_json, to_json
from moorage.checkpoints.history import HistoryBackup
from moorage.checkpoints.mirror import Mirror
from moorage.checkpoints.repositories import RepositoryState
from moorage.checkpoints.versions import UNKNOWN, Version, is_linked, kept_mode
from moorage.checkpoints.watcher import Watcher
from moorage.workspace.effects import is_within

SKIPPED = "-"  # stands in for the content of a path that undo neither saves nor mentions
CROWDED = "!"  # stands in for an ignored folder that has too many files to scan


class VisibleFolder(Struct, frozen=True):
    """A folder as one session may see it. The `hidden` paths in it hold credentials, and are never read.

    If `only` is set, the baseline covers just those files, and lasts for one command.
    """

    top: str
    hidden: tuple[str, ...] = ()
    only: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return hashlib.sha256(to_json(self).encode()).hexdigest()[:20]


class BaselineEntry(Struct, array_like=True, gc=False):
    """A path as it was last scanned. If `is_borrowed`, its content is in the git mirror, not in the content store."""

    mode: int
    size: int
    inode: int
    modified: int
    changed: int  # zero if the file was so new that another write might not change its timestamps
    content: str
    is_ignored: bool = False
    is_borrowed: bool = False

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def version(self) -> Version:
        return Version(kept_mode(self.mode), UNKNOWN if self.content in (SKIPPED, CROWDED) else self.content)

    def matches(self, info: os.stat_result) -> bool:
        return (
            (self.changed == info.st_ctime_ns or is_linked(self.content))
            and self.modified == info.st_mtime_ns
            and self.size == info.st_size
            and self.inode == info.st_ino
            and self.mode == info.st_mode
        )


Listing = dict[str, BaselineEntry]


class _State(Struct):
    repositories: dict[str, RepositoryState]
    scanned_at: int


_decoder = msgspec.msgpack.Decoder(tuple[bytes, list[BaselineEntry]])


class Baseline:
    """Folder names are relative to the top folder, and end in a slash. The top folder's own name is empty."""

    def __init__(self, place: VisibleFolder, git_path: str, database: CheckpointDatabase, home: Path) -> None:
        self.place = place
        self.git_path = git_path
        self.key = place.key
        self.prefix = place.top.rstrip("/") + "/"
        self.folder = home / self.key
        self.mirror = Mirror(git_path, self.folder)
        self.history = HistoryBackup(git_path, self.mirror, self.folder)
        self.watcher: Watcher | None = None
        self.listings: dict[str, Listing] = {}
        self.repositories: dict[str, RepositoryState] = {}
        self.scanned_at = 0
        self.is_outdated = False  # its mirror holds a repository that is gone
        self.linkable: dict[str, str] = {}  # the linked name of each file that was not copied, by its path
        with database.decoding():
            self._load(database)
        self.paths = sum(map(len, self.listings.values()))

    @property
    def has_lost_its_mirror(self) -> bool:
        """Whether the mirror's folder is gone, as when the user has deleted it to free space."""
        return any(each.is_mirrored for each in self.repositories.values()) and not self.mirror.objects.exists()

    def path_of(self, folder: str) -> str:
        return (self.prefix + folder).rstrip("/") or "/"

    def entry_of(self, folder: str) -> BaselineEntry | None:
        """Return a folder's entry in its parent's listing. The top folder has none."""
        parent, slash, name = folder[:-1].rpartition("/")
        return self.listings.get(parent + slash, {}).get(name)

    def entries_within(self, path: str) -> Iterator[tuple[str, BaselineEntry]]:
        """Yield the entries at and below an absolute path, each with its absolute path."""
        if is_within(self.place.top, path):
            start = ""
        elif path.startswith(self.prefix) and (entry := self.entry_of(start := f"{path[len(self.prefix) :]}/")):
            yield path, entry
        else:
            return
        for folder, listing in self.listings.items():
            if folder.startswith(start):
                yield from ((self.prefix + folder + name, entry) for name, entry in listing.items())

    def store(self, db: apsw.Connection, folders: Iterable[str]) -> None:
        """Write the baseline's state, and the listings of these folders."""
        state = to_json(_State(self.repositories, self.scanned_at))
        db.execute(
            "INSERT INTO baselines VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET state = ?3, used_at = ?4",
            (self.key, os.fsencode(self.place.top), state, time.time()),
        )
        for folder in folders:
            if (listing := self.listings.get(folder)) is None:
                db.execute("DELETE FROM listings WHERE baseline = ? AND folder = ?", (self.key, os.fsencode(folder)))
            else:
                body = msgspec.msgpack.encode((os.fsencode("/".join(listing)), list(listing.values())))
                db.execute("REPLACE INTO listings VALUES (?, ?, ?)", (self.key, os.fsencode(folder), body))

    def start_watching(self) -> None:
        with contextlib.suppress(OSError):
            self.watcher = self.watcher or Watcher(self.place.top)

    def close(self) -> None:
        if self.watcher:
            self.watcher.close()

    def _load(self, database: CheckpointDatabase) -> None:
        for (state,) in database.rows("SELECT state FROM baselines WHERE key = ?", self.key):
            stored = from_json(state, _State)
            self.repositories = stored.repositories
            self.scanned_at = stored.scanned_at
            for folder, body in database.rows("SELECT folder, body FROM listings WHERE baseline = ?", self.key):
                self.listings[os.fsdecode(folder)] = decode_listing(body)
            entries = self.entries_within(self.place.top)
            self.linkable = {path: entry.content for path, entry in entries if is_linked(entry.content)}


def decode_listing(body: bytes) -> Listing:
    names, entries = _decoder.decode(body)
    return dict(zip(os.fsdecode(names).split("/"), entries, strict=False))


def remove_baseline(database: CheckpointDatabase, home: Path, key: str) -> None:
    with database.writing(is_synced=False) as db:
        db.execute("DELETE FROM baselines WHERE key = ?", (key,))
    shutil.rmtree(home / key, ignore_errors=True)
    with contextlib.suppress(OSError):
        home.rmdir()
