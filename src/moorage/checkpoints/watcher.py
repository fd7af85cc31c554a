"""Asks Linux which folders have changed, so that a scan of a large project can skip the others.

A folder that is not watched, for whatever reason, is scanned every time.
"""

import contextlib
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from moorage.workspace.effects import is_within, overlaps

MAX_WATCHED_FOLDERS = 30_000  # editors need the user's other watches

# On other file systems, a change that another machine makes is not reported.
_LOCAL_FILE_SYSTEMS = {"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}


class Watcher:
    def __init__(self, top: str) -> None:
        """Raise `OSError` if this system cannot watch folders."""
        if sys.platform != "linux":
            raise OSError("only Linux reports changes")
        from inotify_simple import INotify, flags

        self._mounts = _mounts_around(top)
        self._inotify = INotify()
        self._overflow = flags.Q_OVERFLOW
        self._ended = flags.IGNORED
        self._mask = flags.ONLYDIR | flags.DONT_FOLLOW | flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE
        self._mask |= flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
        self._folder_of: dict[int, str] = {}
        self._watch_of: dict[str, int] = {}

    def watch(self, folder: str, path: str) -> None:
        """Start watching a folder. Call this before listing it, so that no change is missed."""
        self.forget(folder)
        is_local = next((is_local for point, is_local in self._mounts if is_within(path, point)), False)
        if is_local and len(self._watch_of) < MAX_WATCHED_FOLDERS:
            with contextlib.suppress(OSError):
                watch = self._inotify.add_watch(path, self._mask)
                self._watch_of.pop(self._folder_of.get(watch, folder), None)  # a folder that moved keeps its watch
                self._folder_of[watch] = folder
                self._watch_of[folder] = watch

    def forget(self, folder: str) -> None:
        if (watch := self._watch_of.pop(folder, None)) is not None:
            del self._folder_of[watch]

    def may_have_changed(self, folders: Iterable[str]) -> set[str]:
        """Return the folders that have changed since the last call, or are not watched."""
        changed = set()
        has_overflowed = False
        for event in self._inotify.read(timeout=0):
            has_overflowed |= bool(event.mask & self._overflow)
            if (folder := self._folder_of.get(event.wd)) is not None:
                changed.add(folder)
                if event.mask & self._ended:
                    self.forget(folder)
        return {f for f in folders if has_overflowed or f in changed or f not in self._watch_of}

    def close(self) -> None:
        self._inotify.close()


def _mounts_around(top: str) -> list[tuple[str, bool]]:
    """List each mount point above or below `top`, innermost first, and whether its file system is local."""
    mounts = {}
    for line in Path("/proc/self/mounts").read_text(errors="surrogateescape").splitlines():
        _, written, kind, *_ = line.split(" ")
        point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), written)
        if overlaps(top, point):
            mounts[point] = kind in _LOCAL_FILE_SYSTEMS
    return sorted(mounts.items(), reverse=True)
