"""Brings a baseline up to date with the disk, and lists what has changed.

Folders are visited level by level. That way git is asked about a whole level at once, and shallow files are saved first
if there is not room for all.
"""

import contextlib
import os
import stat
import time
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from moorage.checkpoints import coverage
from moorage.checkpoints.baseline import CROWDED, SKIPPED, Baseline, BaselineEntry, Listing
from moorage.checkpoints.contents import ContentWriter, UnreadableFileError
from moorage.checkpoints.folders import OpenFolders
from moorage.checkpoints.gitview import GitView
from moorage.checkpoints.versions import UNKNOWN, FileChange, Version, is_linked, linked_name
from moorage.workspace.effects import is_within
from moorage.workspace.errors import ToolError
from moorage.workspace.files import require_unmoved

WATCH_FROM_PATHS = 1000  # a smaller folder is quicker to scan than to watch
CLOCK_TICK_NS = 20_000_000  # two writes this close together may leave a file with the same time
COARSE_TICK_NS = 2_000_000_000  # the same, on file systems that keep whole seconds

Found = dict[str, os.stat_result]


class FolderTooLargeError(ToolError):
    """A folder is too large to scan, so trying again soon would not help."""


class _Totals(Struct):
    """How much the baseline holds, which decides how much more it may save."""

    ordinary_bytes: int = 0
    bulk_bytes: int = 0
    ignored_paths: int = 0
    private_contents: set[str] = set()

    def add(self, entry: BaselineEntry, sign: int = 1) -> None:
        self.ignored_paths += sign * entry.is_ignored
        if len(entry.content) > 1 and not entry.is_borrowed and not is_linked(entry.content):
            if coverage.is_bulky(entry.size, is_ignored=entry.is_ignored):
                self.bulk_bytes += sign * entry.size
            else:
                self.ordinary_bytes += sign * entry.size
            if entry.is_ignored and entry.size:
                self.private_contents.add(entry.content)


class Scan:
    """After `run`, `changes` lists what changed, and `folders` names the listings that must be stored."""

    def __init__(self, baseline: Baseline, git: GitView, writer: ContentWriter, budget: int) -> None:
        self.changes: list[FileChange] = []
        self.folders: set[str] = set()
        self.borrowed: set[str] = set()  # the contents that `changes` name and only the mirror has
        self._baseline = baseline
        self._git = git
        self._writer = writer
        self._budget = budget
        self._opened = OpenFolders()
        self._started = time.time_ns()
        self._due: defaultdict[int, set[str]] = defaultdict(set)  # folders, by depth
        self._created: set[str] = set()  # folders that were not there before
        self._first_scanned: set[str] = set()  # folders that existed, but had never been scanned
        self._rechecked: set[str] = set()
        self._removed_unchecked: list[str] = []  # files deleted with their folder, and not known to be ignored
        self._hidden = {path[len(baseline.prefix) :] for path in baseline.place.hidden}

    def run(self, rechecked: set[str]) -> None:
        """Scan the folder. The `rechecked` paths are examined again even if they have not changed."""
        baseline = self._baseline
        if baseline.place.top == "/":
            raise FolderTooLargeError("the whole file system is too large to save")
        require_unmoved(Path(baseline.place.top))
        known = baseline.listings.keys()
        due = baseline.watcher.may_have_changed(known) if baseline.watcher else set(known)
        self._rechecked = set(rechecked)
        for folder in {"", *due, *(path[: path.rfind("/") + 1] for path in rechecked)}:
            self._due[folder.count("/")].add(folder)
        with self._opened:
            while self._due:
                self._scan_level(sorted(self._due.pop(min(self._due))))
        self._hide_newly_ignored()
        baseline.scanned_at = self._started

    @cached_property
    def _totals(self) -> _Totals:
        totals = _Totals()
        for listing in self._baseline.listings.values():
            for entry in listing.values():
                if not entry.is_borrowed:
                    totals.add(entry)
        return totals

    def _scan_level(self, folders: list[str]) -> None:
        changed: dict[str, tuple[Found, list[str]]] = {}
        top = self._baseline.place.top
        unlisted = 0
        for folder in folders:
            if (found := self._list(folder)) is None:
                continue
            if ".git" in found or not (folder or self._baseline.scanned_at):
                self._git.discover(folder)
            if folder not in self._baseline.listings:
                if self._is_crowded(folder, found):
                    continue
                self._begin_listing(folder, found)
            self._recheck_ignored(folder, found)
            if names := self._differing(folder, found):
                changed[folder] = (found, names)
                unlisted += len(found) - len(self._baseline.listings[folder])
            if self._baseline.paths + unlisted > coverage.MAX_PATHS:
                raise FolderTooLargeError(f"{top} has more than {coverage.MAX_PATHS:,} files and folders")
        paths = {folder: [folder + name for name in names] for folder, (_, names) in changed.items()}
        ignored = self._git.ignored(paths)
        for folder, (found, names) in changed.items():
            self._update(folder, found, names, ignored)
            if time.time_ns() > self._started + coverage.MAX_SCAN_SECONDS * 10**9:
                raise FolderTooLargeError(f"saving {top} takes more than {coverage.MAX_SCAN_SECONDS} s")

    def _hide_newly_ignored(self) -> None:
        """Check the files of deleted folders against the ignore rules, which may be newer than their entries."""
        by_folder: defaultdict[str, list[str]] = defaultdict(list)
        for path in self._removed_unchecked:
            by_folder[path[: path.rfind("/") + 1]].append(path)
        ignored = {self._baseline.prefix + path for path in self._git.ignored(by_folder) - self._git.forced}
        self.changes = [replace(c, is_private=True) if c.path in ignored else c for c in self.changes]

    def _list(self, folder: str) -> Found | None:
        """Return None if the folder is not to be scanned, or cannot be read. Its listing then stays as it was."""
        baseline = self._baseline
        path = self._baseline.path_of(folder)
        if folder and not self._is_scanned(folder):
            return None
        if baseline.paths > WATCH_FROM_PATHS:
            baseline.start_watching()
        if baseline.watcher:
            baseline.watcher.watch(folder, path)
        try:
            found = self._opened.list(path, self._wanted_in(folder))
        except (FileNotFoundError, NotADirectoryError):
            return None if folder else {}
        except PermissionError:
            return None
        if baseline.watcher and any(info.st_nlink > 1 and stat.S_ISREG(info.st_mode) for info in found.values()):
            baseline.watcher.forget(folder)  # a write through the file's other name would not be reported
        return found

    def _wanted_in(self, folder: str) -> set[str] | None:
        """Return the names that a narrowed baseline covers in a folder, or None if it covers all of them."""
        only = self._baseline.place.only
        inside = self._baseline.prefix + folder
        if not only or any(is_within(inside, target) for target in only):
            return None
        return {".git", *(target[len(inside) :].partition("/")[0] for target in only if target.startswith(inside))}

    def _is_scanned(self, folder: str) -> bool:
        entry = self._baseline.entry_of(folder)
        if entry is None or not entry.is_folder or folder[:-1] in self._hidden:
            return False
        return not entry.content or folder in self._baseline.listings or folder[:-1] in self._git.forced

    def _is_crowded(self, folder: str, found: Found) -> bool:
        """Mark an ignored folder that has too many files. Only its tracked files are scanned from then on."""
        entry = self._baseline.entry_of(folder)
        if entry is None or entry.content or not entry.is_ignored or folder in self._baseline.repositories:
            return False
        room = min(coverage.MAX_IGNORED_PER_FOLDER, coverage.MAX_IGNORED_PATHS - self._totals.ignored_paths)
        if len(found) <= room:
            return False
        before = entry.version
        entry.content = CROWDED
        self.folders.add(folder[: folder.rfind("/", 0, -1) + 1])
        if folder in self._created:
            path = self._baseline.path_of(folder)
            self.changes.append(FileChange(path, before, entry.version, is_private=True, at=time.time()))
        return folder[:-1] not in self._git.forced

    def _begin_listing(self, folder: str, found: Found) -> None:
        """Start a folder's listing with its clean tracked files, which need not be read."""
        listing = self._baseline.listings[folder] = {}
        self.folders.add(folder)
        if folder not in self._created:
            self._first_scanned.add(folder)
        clean, inner = self._git.clean_files_in(folder)
        for name, info in found.items() if clean.blobs else ():
            blob = clean.blob_of(inner + name, info.st_size)
            is_clean = stat.S_ISREG(info.st_mode) and self._has_stable_times(info)
            if blob and is_clean and folder + name not in self._hidden:
                listing[name] = BaselineEntry(
                    info.st_mode, info.st_size, info.st_ino, info.st_mtime_ns, info.st_ctime_ns, blob, is_borrowed=True
                )
        self._baseline.paths += len(listing)

    def _recheck_ignored(self, folder: str, found: Found) -> None:
        """If a `.gitignore` has changed, check the ignored folders below it again."""
        entry = self._baseline.listings[folder].get(".gitignore")
        info = found.get(".gitignore")
        if entry is None or (info and entry.modified == info.st_mtime_ns):
            return
        for inner, listing in self._baseline.listings.items():
            if inner.startswith(folder):
                ignored = {inner + name for name, each in listing.items() if each.is_folder and each.is_ignored}
                self._rechecked |= ignored
                if ignored and inner != folder:
                    self._due[inner.count("/")].add(inner)

    def _differing(self, folder: str, found: Found) -> list[str]:
        """List the names that changed: first the deleted ones, and then the others from the smallest up."""
        old = self._baseline.listings[folder]
        names = {name for name, info in found.items() if not ((entry := old.get(name)) and entry.matches(info))}
        if self._rechecked:
            names |= {name for name in found if folder + name in self._rechecked}
        return [*(old.keys() - found.keys()), *sorted(names, key=lambda name: found[name].st_size)]

    def _update(self, folder: str, found: Found, names: list[str], ignored: set[str]) -> None:
        baseline = self._baseline
        listing = baseline.listings[folder]
        parent = baseline.entry_of(folder)
        is_parent_ignored = bool(parent and parent.is_ignored) and folder not in baseline.repositories
        is_parent_left_out = bool(parent and parent.content)
        self.folders.add(folder)
        for name in names:
            path = folder + name
            old = listing.get(name)
            info = found.get(name)
            is_folder = stat.S_ISDIR(info.st_mode) if info else bool(old and old.is_folder)
            is_tracked_anyway = path in self._git.forced and not is_folder
            is_ignored = (name == ".git" or is_parent_ignored or path in ignored) and not is_tracked_anyway
            is_left_out = is_parent_left_out and not is_tracked_anyway and (old is None or old.content == SKIPPED)
            new = info and self._examine(path, info, old, is_ignored=is_ignored, is_left_out=is_left_out)
            at = info.st_ctime if info else self._time_of(folder)
            if old and old.is_folder and not (new and new.is_folder):
                self._remove_below(path, old, at)
            if new and new.is_folder:
                self._due[path.count("/") + 1].add(f"{path}/")
                if not (old.is_folder if old else folder in self._first_scanned):
                    self._created.add(f"{path}/")
            if not (old and info and old.matches(info)):
                self._report(path, old, new, at, is_ignored=is_ignored, was_seen=folder not in self._first_scanned)
            self._put(listing, path, new)

    def _examine(
        self, path: str, info: os.stat_result, old: BaselineEntry | None, *, is_ignored: bool, is_left_out: bool
    ) -> BaselineEntry:
        name = path.rpartition("/")[2]
        mode = info.st_mode
        if path in self._hidden or (is_left_out and path not in self._git.forced) or coverage.is_scratch(name):
            content = SKIPPED
        elif stat.S_ISDIR(mode):
            content = UNKNOWN if is_left_out else self._folder_content(path, old, is_ignored=is_ignored)
        elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            content, info = self._save(path, info, old, is_ignored=is_ignored)
            is_ignored = is_ignored or content in self._totals.private_contents  # as after `mv .env env.bak`
        else:
            content = SKIPPED
        changed = info.st_ctime_ns if self._has_stable_times(info) else 0
        return BaselineEntry(info.st_mode, info.st_size, info.st_ino, info.st_mtime_ns, changed, content, is_ignored)

    def _folder_content(self, path: str, old: BaselineEntry | None, *, is_ignored: bool) -> str:
        name = path.rpartition("/")[2]
        whole = self._baseline.prefix + path
        if old and old.is_folder and old.content and old.content != SKIPPED and is_ignored:
            return old.content
        if name in (coverage.CACHES if is_ignored else coverage.ALWAYS_CACHES):
            return SKIPPED
        if name == ".git" or name in (coverage.BUILD_FOLDERS if is_ignored else coverage.ALWAYS_DEPENDENCIES):
            return UNKNOWN
        if is_ignored and name.endswith(".egg-info"):
            return SKIPPED
        markers = coverage.BUILD_MARKERS if is_ignored else coverage.ALWAYS_MARKERS
        is_generated = any(os.path.lexists(f"{whole}/{marker}") for marker in markers)
        return UNKNOWN if is_generated and (is_ignored or not self._git.tracks_files_in(f"{path}/")) else ""

    def _save(
        self, path: str, info: os.stat_result, old: BaselineEntry | None, *, is_ignored: bool
    ) -> tuple[str, os.stat_result]:
        """Copy a file if there is room, and return its content's name. A file that is not copied gets a linked name."""
        is_bulky = coverage.is_bulky(info.st_size, is_ignored=is_ignored)
        used = self._totals.bulk_bytes if is_bulky else self._totals.ordinary_bytes
        room = self._budget // (coverage.BULK_SHARE if is_bulky else coverage.ORDINARY_SHARE) - used
        room += old.size if old and not is_linked(old.content) and not old.is_borrowed else 0
        is_rewritten = old is not None and old.inode == info.st_ino and old.modified != info.st_mtime_ns
        limit = coverage.MAX_RECOPIED_BYTES if is_rewritten else coverage.MAX_COPIED_BYTES
        is_kept_linked = old is not None and old.content == linked_name(info) and path not in self._rechecked
        if (info.st_size <= min(room, limit) and not is_kept_linked) or stat.S_ISLNK(info.st_mode):
            with contextlib.suppress(UnreadableFileError):
                version, info = self._writer.add_path(self._opened, self._baseline.prefix + path, info)
                return version.content, info
        return linked_name(info), info

    def _remove_below(self, path: str, entry: BaselineEntry, at: float) -> None:
        folder = f"{path}/"
        if (listing := self._baseline.listings.pop(folder, None)) is None:
            entry.content = entry.content or UNKNOWN  # it could not be read
            return
        self.folders.add(folder)
        if self._baseline.watcher:
            self._baseline.watcher.forget(folder)
        for name, old in list(listing.items()):
            if old.is_folder:
                self._remove_below(folder + name, old, at)
            elif not old.is_ignored:
                self._removed_unchecked.append(folder + name)
            self._report(folder + name, old, None, at, is_ignored=False, was_seen=True)
            self._put(listing, folder + name, None)

    def _report(
        self,
        path: str,
        old: BaselineEntry | None,
        new: BaselineEntry | None,
        at: float,
        *,
        is_ignored: bool,
        was_seen: bool,
    ) -> None:
        before = old.version if old and old.content != SKIPPED else None
        after = new.version if new and new.content != SKIPPED else None
        if after and before is None and (old or not was_seen):  # it was not covered before
            if after.is_folder or not 0 < self._baseline.scanned_at < at * 1e9:
                return
            before = Version(after.mode, UNKNOWN)
        if before and after and before.is_folder and after.is_folder:
            before = Version(before.mode)
            after = Version(after.mode)
        if before != after:
            is_private = is_ignored or any(entry.is_ignored for entry in (old, new) if entry)
            self.changes.append(FileChange(self._baseline.prefix + path, before, after, is_private, at))
            if old and old.is_borrowed:
                self.borrowed.add(old.content)

    def _put(self, listing: Listing, path: str, new: BaselineEntry | None) -> None:
        baseline = self._baseline
        totals = self._totals
        name = path.rpartition("/")[2]
        if old := listing.pop(name, None):
            totals.add(old, -1)
            baseline.linkable.pop(baseline.prefix + path, None)
        if new:
            totals.add(new)
            listing[name] = new
            if is_linked(new.content):
                baseline.linkable[baseline.prefix + path] = new.content
        baseline.paths += bool(new) - bool(old)

    def _has_stable_times(self, info: os.stat_result) -> bool:
        tick = CLOCK_TICK_NS if info.st_ctime_ns % 1_000_000_000 else COARSE_TICK_NS
        return info.st_ctime_ns < self._started - tick

    def _time_of(self, folder: str) -> float:
        """Return when a name in the folder was last added or removed."""
        info = self._opened.look(self._baseline.path_of(folder))
        return info.st_ctime if info else time.time()
