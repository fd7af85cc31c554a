"""Records the file changes that agents make, as they make them.

A baseline finds each change on disk in exactly one of its scans, and it is scanned whenever a window on it opens
or closes. So the windows that are open during a scan have been open since the previous one. Windows and baselines are
stored, so the next host still records a command that outlives this one.
"""

import contextlib
import math
import os
import shutil
import stat
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from moorage.checkpoints import records, trash
from moorage.checkpoints.baseline import CROWDED, Baseline, VisibleFolder, remove_baseline
from moorage.checkpoints.contents import ContentStore, ContentWriter
from moorage.checkpoints.coverage import MAX_LINKED_FILES
from moorage.checkpoints.database import CheckpointDatabase, from_json, to_json
from moorage.checkpoints.folders import OpenFolders
from moorage.checkpoints.gitview import GitView
from moorage.checkpoints.history import LostHistory
from moorage.checkpoints.scan import FolderTooLargeError, Scan
from moorage.checkpoints.versions import FileChange, Version
from moorage.checkpoints.windows import Author, Claim, CommandWindow, claims_on
from moorage.workspace.effects import Effects, is_within, overlaps
from moorage.workspace.errors import ToolError
from moorage.workspace.git import git_program

MAX_NARROWED_FILES = 20
RETRY_TOO_LARGE_SECONDS = 3600

Period = tuple[float, float]
ALWAYS: Period = (0.0, math.inf)


class TrackerLimits(Struct, frozen=True):
    checkpoint_bytes: int = 2 << 30
    trash_bytes: int = 2 << 30


class Tracker:
    """The caller of any method holds the lock on `folders_to_lock` for the folders involved."""

    def __init__(self, database: CheckpointDatabase, home: Path) -> None:
        self.database = database
        self.home = home
        self.mirrors = home / "mirrors"
        self.moves = home / "moves"
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        for leftover in home.glob("tmp*"):  # a host died while it used this folder
            shutil.rmtree(leftover, ignore_errors=True)
        self.contents = ContentStore(database, home / "contents")
        self.limits = TrackerLimits()
        self.baselines: dict[VisibleFolder, Baseline] = {}  # the loaded ones, with the last used at the end
        self.unmarked: set[Author] = set()  # incomplete turns that the database had no room to mark
        self._too_large: dict[VisibleFolder, tuple[str, float]] = {}  # the error, and when to scan again
        with database.decoding():
            rows = database.rows("SELECT id, body FROM windows")
            self.windows = {key: from_json(body, CommandWindow) for key, body in rows}
        for window in self.windows.values():
            window.is_background = True

    def folders_to_lock(self, paths: Iterable[str]) -> set[str]:
        """Return these paths, plus the top folder of each baseline that must be scanned before they change."""
        given = set(paths)
        return given | {place.top for place in self.active_places(given)}

    def active_places(self, paths: Collection[str]) -> list[VisibleFolder]:
        """Return the places that have an open window and overlap any of the paths."""
        places = {place for window in list(self.windows.values()) for place in window.places}
        return [p for p in places if any(overlaps(path, p.top) for path in paths)]

    def begin_turn(self, authors: Sequence[Author]) -> None:
        with self.database.writing(is_synced=False) as db:
            for author in authors:
                records.add_turn(db, author, is_whole=True)

    def open(self, window: CommandWindow) -> dict[str, str]:
        """Open a window, without the places that cannot be scanned. Return warnings by topic."""
        window.places = self._narrowed(window.places, window.effects)
        warnings = self._scan_for(window)
        window.places = tuple(place for place in window.places if place in self.baselines)
        for place in window.places:
            self._link_large_files(self.baselines[place], window.effects)
        with self._marking_on_failure(window.authors), self.database.writing(is_synced=window.effects.destroys) as db:
            self.begin_turn(window.authors[1:])  # a parent may have given the work to a later turn of its own
            db.execute("REPLACE INTO windows VALUES (?, ?)", (window.id, to_json(window)))
        self.windows[window.id] = window
        return warnings

    def close(self, window_id: str, confirmed: Sequence[Period] = ()) -> dict[str, str]:
        """Close a window. A background window's changes in the `confirmed` periods count as its command's."""
        if (window := self.windows.get(window_id)) is None:
            return {}
        warnings = self._scan_for(window)
        del self.windows[window_id]
        with self.database.writing(is_synced=False) as db:
            db.execute("DELETE FROM windows WHERE id = ?", (window_id,))
            for since, until in confirmed if window.is_background else ():
                for author in window.authors:
                    records.confirm(db, author, window_id, since, until)
        self._drop_narrowed(window.places)
        return warnings

    def catch_up(self, paths: Collection[str], own_writes: Collection[str] = ()) -> None:
        """Scan the baselines that have open windows around these paths. No window may claim `own_writes`."""
        for place in self.active_places(paths):
            self._scan_for_others(place, own_writes)

    @contextlib.contextmanager
    def writing(self, paths: Collection[str]) -> Iterator[None]:
        """Wrap the host's own writes to these files, so that they are not attributed to a running command."""
        self.catch_up(paths)
        try:
            yield
        finally:
            self.catch_up(paths, own_writes=paths)

    def record(
        self, authors: Sequence[Author], source: str, changes: Sequence[FileChange], writer: ContentWriter
    ) -> None:
        """Record changes that are known exactly. A call that is resumed after a crash records them only once."""
        if not changes or records.has_source(self.database, authors[0], source):
            return
        own, *inherited = (Claim(author, source, "sure") for author in authors)
        claimed = [(change, [own, *(c for c in inherited if c.author.covers(change.path))]) for change in changes]
        with self._marking_on_failure(authors), self.database.writing() as db:
            writer.flush()
            self.begin_turn(authors[1:])
            records.add_changes(db, claimed)

    def unsavable(self, places: Sequence[VisibleFolder], effects: Effects) -> list[str]:
        """List the paths that a command with these effects would destroy for good. Folders end in a slash."""
        in_place = [*effects.overwrites, *effects.compresses]
        lost: list[str] = []
        for place in (places := self._narrowed(places, effects)):
            self._scan(place, (), in_place)
            self._link_large_files(baseline := self.baselines[place], effects)
            lost += [path for path in baseline.linkable if any(is_within(path, target) for target in in_place)]
            for path, entry in (found for target in effects.deletes for found in baseline.entries_within(target)):
                if entry.is_ignored and effects.spares_ignored:
                    continue
                if entry.content == CROWDED:
                    lost.append(f"{path}/")
                elif path in baseline.linkable and not self.contents.has(entry.version):
                    lost.append(path)
            lost += [
                f"{repository.shared_folder}/"
                for repository in baseline.repositories.values()
                if repository.is_unsaved and any(is_within(repository.shared_folder, t) for t in effects.deletes)
            ]
        self._drop_narrowed(places)
        return list(dict.fromkeys(lost))

    def release_links(self, folders: Collection[str]) -> None:
        """Remove our links to large files that still exist, since programs such as gzip refuse a linked file."""
        for place, baseline in list(self.baselines.items()):
            if place.top in folders:
                self._release_links_of(baseline)

    def unload(self, place: VisibleFolder) -> None:
        if baseline := self.baselines.pop(place, None):
            baseline.close()

    def shut_down(self) -> None:
        for place in list(self.baselines):
            self.unload(place)
        self.database.close()

    def _narrowed(self, places: Sequence[VisibleFolder], effects: Effects) -> tuple[VisibleFolder, ...]:
        """Narrow each place that is not loaded to the files that a command changes, if it names just a few."""
        sources = filter(os.path.isfile, effects.mentions)  # a copy of an ignored file is private too
        targets = sorted({*effects.writes, *effects.deletes, *sources})
        is_plain = effects.is_complete and len(targets) <= MAX_NARROWED_FILES
        if not is_plain or any(Path(path).is_dir() or "/.git/" in f"{path}/" for path in targets):
            return tuple(places)
        named = {place: tuple(path for path in targets if is_within(path, place.top)) for place in places}
        return tuple(
            place if place in self.baselines else replace(place, only=only) for place, only in named.items() if only
        )

    def _drop_narrowed(self, places: Iterable[VisibleFolder]) -> None:
        for place in places:
            if place.only and place not in self.active_places([place.top]) and place in self.baselines:
                self._release_links_of(self.baselines[place])
                self.unload(place)
                remove_baseline(self.database, self.mirrors, place.key)

    def _scan_for(self, window: CommandWindow) -> dict[str, str]:
        for other in self.active_places([place.top for place in window.places]):
            if other not in window.places:
                self._scan_for_others(other, ())
        warnings: dict[str, str] = {}
        for place in window.places:
            try:
                with self._marking_on_failure(window.authors):
                    warnings |= self._scan(place, (), ())
            except (ToolError, OSError) as error:
                warnings |= failure_warning(error)
        return warnings

    def _scan_for_others(self, place: VisibleFolder, own_writes: Collection[str]) -> None:
        """Scan a place for other commands' windows. A failure marks their turns incomplete, and is not raised."""
        authors = [a for window in list(self.windows.values()) if place in window.places for a in window.authors]
        with contextlib.suppress(ToolError, OSError), self._marking_on_failure(authors):
            self._scan(place, own_writes, ())

    def _scan(self, place: VisibleFolder, own_writes: Collection[str], wanted: Sequence[str]) -> dict[str, str]:
        """Scan a place, and record its changes. Large files below the `wanted` paths are copied if there is room."""
        if (failure := self._too_large.get(place)) and time.time() < failure[1]:
            raise ToolError(failure[0])
        baseline = self._take_baseline(place)
        windows = list(self.windows.values())
        own = [window for window in windows if place in window.places]
        destructive = [window for window in own if window.may_destroy]
        try:
            git = GitView(baseline, self.limits.checkpoint_bytes)
            writer = ContentWriter(self.contents)
            counts_stashes = not any(window.effects.pops_stash for window in own)
            rechecked = git.refresh(finds_losses=bool(destructive), counts_stashes=counts_stashes)
            large = (path for path in baseline.linkable if any(is_within(path, target) for target in wanted))
            scan = Scan(baseline, git, writer, self.limits.checkpoint_bytes)
            scan.run(rechecked | {path[len(baseline.prefix) :] for path in large})
            offered = [change for change in scan.changes if own and change.path not in own_writes]
            claimed = [(change, claims) for change in offered if (claims := claims_on(change, windows, place))]
            needed = {change.before.content for change, _ in claimed if change.before}
            for content in baseline.mirror.read(sorted(scan.borrowed & needed)):
                writer.add(content)
            if scan.folders or git.has_changed_repository:
                is_synced = bool(claimed or git.losses or (writer.has_unwritten and not place.only))
                with self.database.writing(is_synced=is_synced) as db:
                    writer.flush()
                    baseline.store(db, scan.folders)
                    records.add_changes(db, claimed)
                    for loss in git.losses:
                        self._keep_bundle(loss, destructive, writer)
                    for move in git.moved_heads:
                        records.add_moved_head(db, _could_have_run_git(own), move)
        except BaseException as error:
            if isinstance(error, FolderTooLargeError):
                self._too_large[place] = (str(error), time.time() + RETRY_TOO_LARGE_SECONDS)
            baseline.close()  # it is ahead of the database, so the next scan must reload it
            raise
        self.baselines[place] = baseline
        return git.warnings

    def _take_baseline(self, place: VisibleFolder) -> Baseline:
        """Take a baseline out of the loaded ones, or load it. It is put back only if its scan succeeds."""
        git_path = git_program(place.top) if place not in self.baselines else self.baselines[place].git_path
        baseline = self.baselines.pop(place, None) or Baseline(place, git_path, self.database, self.mirrors)
        if not baseline.has_lost_its_mirror:
            return baseline
        baseline.close()
        remove_baseline(self.database, self.mirrors, place.key)
        return Baseline(place, git_path, self.database, self.mirrors)

    def _keep_bundle(self, loss: LostHistory, destructive: Sequence[CommandWindow], writer: ContentWriter) -> None:
        with loss.bundle.open("rb") as file:
            content = writer.add_file(file, loss.bundle.stat().st_size)
        writer.flush()
        loss.bundle.unlink()
        copy = trash.Discarded(f"{loss.repository}/lost-{content[:8]}.bundle", Version(stat.S_IFREG | 0o600, content))
        note = loss.describe(self.contents.folder / content)
        with self.database.writing() as db:
            for window in destructive:
                trash.add(self.contents, [copy], window.authors[0].session, "command")
                for author in window.authors:
                    records.add_note(db, author, note)

    def _release_links_of(self, baseline: Baseline) -> None:
        """Keep a file linked for as long as any session's command could delete it."""
        guarded = [place.top for window in list(self.windows.values()) if window.may_destroy for place in window.places]
        self.contents.unlink_shared(
            name for path, name in baseline.linkable.items() if not any(is_within(path, top) for top in guarded)
        )

    def _link_large_files(self, baseline: Baseline, effects: Effects) -> None:
        with OpenFolders() as folders:
            for path, name in islice(baseline.linkable.items(), MAX_LINKED_FILES):
                if path in effects.compresses:  # gzip refuses a file that has another link
                    self.contents.unlink_shared([name])
                else:
                    self.contents.link(name, folders, path)

    @contextlib.contextmanager
    def _marking_on_failure(self, authors: Sequence[Author]) -> Iterator[None]:
        try:
            yield
        except (ToolError, OSError):
            try:
                with self.database.writing() as db:
                    records.mark_incomplete(db, authors)
            except ToolError:
                self.unmarked.update(authors)
            raise


def _could_have_run_git(windows: Sequence[CommandWindow]) -> set[Author]:
    return {author for w in windows if not (w.is_job or w.effects.is_complete) for author in w.authors}


def failure_warning(error: Exception) -> dict[str, str]:
    return {"checkpoint": f"Some of this turn's file changes cannot be undone: {str(error).rstrip('.')}."}
