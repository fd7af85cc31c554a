"""Frees disk space, and removes the checkpoints of deleted sessions. The caller holds the lock on every folder."""

import os
import shutil
import time

from moorage.checkpoints import format1, records, trash
from moorage.checkpoints.baseline import decode_listing, remove_baseline
from moorage.checkpoints.damage import damaged_copies
from moorage.checkpoints.mirror import has_orphans
from moorage.checkpoints.tracker import Tracker, TrackerLimits
from moorage.workspace.effects import overlaps

MAX_LOADED_BASELINES = 64
MAX_LOADED_PATHS = 300_000
MAX_WATCHERS = 16  # Linux allows a user 128 inotify instances, and editors need some
TIDY_SHARE = 8  # tidying is due once an eighth of the budget has been added
TIDY_EVERY_SECONDS = 24 * 3600


def is_due(tracker: Tracker) -> bool:
    loaded = list(tracker.baselines.values())
    return (
        tracker.contents.added_bytes > tracker.limits.checkpoint_bytes // TIDY_SHARE
        or time.time() > tracker.contents.tidied_at + TIDY_EVERY_SECONDS
        or any(baseline.is_outdated for baseline in loaded)
        or _has_too_much_loaded(tracker)
    )


def tidy(tracker: Tracker, limits: TrackerLimits) -> None:
    """Bring memory and disk use within the limits. Baselines are dropped first, since they can be rebuilt."""
    database = tracker.database
    expired = time.time() - trash.KEPT_SECONDS
    _remove_unlisted(tracker, expired)
    outdated = {baseline.key for baseline in tracker.baselines.values() if baseline.is_outdated}
    for key, used_at in database.rows("SELECT key, used_at FROM baselines"):
        if key in outdated or used_at < expired or has_orphans(tracker.mirrors / key):
            _remove_if_idle(tracker, key)
    active = tracker.active_places(["/"])
    for place in list(tracker.baselines):
        if place not in active and _has_too_much_loaded(tracker, share=2):
            tracker.unload(place)
    with database.writing() as db:
        trash.trim(db, limits.trash_bytes)
    sizes = tracker.contents.sizes()
    # The last baseline and the last turn stay, whatever their size.
    baselines = [key for (key,) in database.rows("SELECT key FROM baselines ORDER BY used_at")][:-1]
    turns = database.rows(
        """SELECT session, turn FROM turns AS own
        WHERE EXISTS (SELECT 1 FROM claims WHERE session = own.session AND turn = own.turn) ORDER BY at"""
    )[:-1]
    needed = _needed_contents(tracker)
    while sum(sizes.get(name, 0) for name in needed) > limits.checkpoint_bytes and (baselines or turns):
        if baselines:
            _remove_if_idle(tracker, baselines.pop(0))
        else:
            oldest = max(1, len(turns) // 4)
            with database.writing() as db:
                records.drop_turns(db, turns[:oldest])
            del turns[:oldest]
        needed = _needed_contents(tracker)
    _keep_only(tracker, needed)


def empty_trash(tracker: Tracker) -> None:
    """Empty the trash, and drop the links to deleted large files, even if an undo would have restored those."""
    with tracker.database.writing() as db:
        db.execute("DELETE FROM trash")
    _keep_only(tracker, _needed_contents(tracker) - tracker.contents.last_copies().keys())


def used_bytes(tracker: Tracker) -> int:
    return sum(tracker.contents.sizes().values()) + sum(tracker.contents.last_copies().values())


def forget(tracker: Tracker, session: str) -> None:
    """Remove a session's records, and the baselines of its folders, which may still hold files that were deleted."""
    database = tracker.database
    for window in list(tracker.windows.values()):
        if window.authors[0].session == session:
            del tracker.windows[window.id]
            with database.writing() as db:
                db.execute("DELETE FROM windows WHERE id = ?", (window.id,))
    folders = [os.fsdecode(path) for (path,) in database.rows("SELECT path FROM folders WHERE session = ?", session)]
    if not folders:
        return
    tracker.catch_up(folders)
    for key, top in database.rows("SELECT key, top FROM baselines"):
        if any(overlaps(os.fsdecode(top), folder) for folder in folders):
            _remove_if_idle(tracker, key)
    with database.writing() as db:
        for table in ("turns", "trash"):
            db.execute(f"DELETE FROM {table} WHERE session = ?", (session,))
    _keep_only(tracker, _needed_contents(tracker))
    others = {os.fsdecode(path) for (path,) in database.rows("SELECT path FROM folders WHERE session != ?", session)}
    for folder in set(folders) - others:
        format1.remove_bundles(format1.repository_of(tracker.home, folder))
    with database.writing() as db:  # this is last, so that a crash makes the next host redo the rest
        db.execute("DELETE FROM folders WHERE session = ?", (session,))
    database.shrink()


def _remove_unlisted(tracker: Tracker, expired: float) -> None:
    """Remove mirrors that have no baseline, and expired damaged databases and format 1 bundles."""
    keys = {key for (key,) in tracker.database.rows("SELECT key FROM baselines")}
    keys |= {baseline.key for baseline in tracker.baselines.values()}
    mirrors = [folder for folder in tracker.mirrors.glob("*") if folder.name not in keys]
    damaged = [folder for folder in damaged_copies(tracker.home) if folder.stat().st_mtime < expired]
    for folder in (*mirrors, *damaged):
        shutil.rmtree(folder, ignore_errors=True)
    for history in list(tracker.home.glob("*/history")):
        if history.stat().st_mtime < expired:
            format1.remove_bundles(history.parent)


def _has_too_much_loaded(tracker: Tracker, share: int = 1) -> bool:
    """Whether too many idle baselines are in memory. The most recently used one does not count."""
    active = tracker.active_places(["/"])
    idle = [baseline for place, baseline in list(tracker.baselines.items())[:-1] if place not in active]
    return (
        len(idle) > MAX_LOADED_BASELINES // share
        or sum(baseline.paths for baseline in idle) > MAX_LOADED_PATHS // share
        or sum(baseline.watcher is not None for baseline in idle) > MAX_WATCHERS // share
    )


def _remove_if_idle(tracker: Tracker, key: str) -> None:
    if all(place.key != key for place in tracker.active_places(["/"])):
        for place in [place for place, baseline in tracker.baselines.items() if baseline.key == key]:
            tracker.unload(place)
        remove_baseline(tracker.database, tracker.mirrors, key)


def _needed_contents(tracker: Tracker) -> set[str]:
    """Return the contents that turns and baselines need. A deleted large file expires when trash would."""
    database = tracker.database
    with database.writing() as db:
        db.execute("DELETE FROM changes WHERE id NOT IN (SELECT change FROM claims)")
    needed: set[str] = set()
    for side in ("before", "after"):
        query = f"SELECT DISTINCT {side} FROM changes WHERE {side} NOT LIKE '@%' OR at > ?"
        needed.update(name for (name,) in database.rows(query, time.time() - trash.KEPT_SECONDS))
    for (key,) in database.rows("SELECT key FROM baselines"):
        for (body,) in database.rows("SELECT body FROM listings WHERE baseline = ?", key):
            with database.decoding():
                needed.update(entry.content for entry in decode_listing(body).values() if not entry.is_borrowed)
    return needed


def _keep_only(tracker: Tracker, needed: set[str]) -> None:
    tracker.contents.keep_only(needed | {name for (name,) in tracker.database.rows("SELECT content FROM trash")})
    tracker.database.shrink()
