"""Works out what an undo or a redo would do, from a turn's changes and the current files."""

import contextlib
import os
import stat
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from moorage.checkpoints import versions
from moorage.checkpoints.contents import ContentStore, ContentWriter, UnreadableFileError
from moorage.checkpoints.coverage import MAX_COPIED_BYTES, MAX_RECOPIED_BYTES
from moorage.checkpoints.folders import OpenFolders
from moorage.checkpoints.move import MoveStep
from moorage.checkpoints.trash import Discarded
from moorage.checkpoints.versions import UNKNOWN, FileChange, Version, is_linked, parent_and_name
from moorage.workspace.git import Git

os.umask(UMASK := os.umask(0o077))  # it can be read only by setting it
_NEW_FOLDER = Version(stat.S_IFDIR | (0o777 & ~UMASK))

SkipReason = Literal["changed", "unsure", "unsaved", "only_copy", "read_only"]


class MovePlan(Struct, kw_only=True):
    """`left` are the paths that are skipped. `discarded` are the versions that must go to the trash."""

    steps: list[MoveStep] = []
    left: dict[str, SkipReason] = {}
    merged: list[str] = []  # these keep someone else's changes
    discarded: list[Discarded] = []
    linked: set[str] = set()  # the large files involved, which may now have a link in the store


class _SkippedError(Exception):
    def __init__(self, reason: SkipReason) -> None:
        self.reason = reason


def inverse_changes(changes: Sequence[FileChange]) -> list[FileChange]:
    """Return the changes that undo these."""
    return [change.reversed() for change in reversed(changes)]


def by_path(changes: Iterable[FileChange]) -> dict[str, list[FileChange]]:
    """Group changes by path, and join those that follow directly on each other."""
    runs: defaultdict[str, list[FileChange]] = defaultdict(list)
    for change in changes:
        run = runs[change.path]
        if run and run[-1].after == change.before and run[-1].is_sure == change.is_sure:
            last = run.pop()
            change = replace(change, before=last.before, is_private=last.is_private or change.is_private)
        if change.before != change.after:
            run.append(change)
    return {path: run for path, run in runs.items() if run}


class Planner:
    """Planning saves a copy of every file that the plan would replace, and changes nothing else."""

    def __init__(self, contents: ContentStore, git_path: str) -> None:
        self._contents = contents
        self._writer = ContentWriter(contents)
        self._git = Git(git_path, Path("/"), {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull})
        self._folders = OpenFolders()
        self._saved: set[str] = set()
        self._exists = cache(os.path.lexists)
        self._is_writable = cache(lambda folder: os.access(folder, os.W_OK | os.X_OK) or not os.path.lexists(folder))

    def plan(self, changes: Sequence[FileChange]) -> MovePlan:
        """Plan these changes, skipping those that no longer apply."""
        plan = MovePlan()
        runs = by_path(changes)
        with self._folders:
            found = {path: self._save_current(path, run) for path, run in runs.items()}
            self._writer.flush()
            self._saved = self._contents.present({change.after.content for change in changes if change.after})
            self._link_moved(changes, found)
            # What a batch created may be all that is left of a file that it destroyed, as after `gzip`.
            destroying = {c.batch for run in runs.values() for c in run if self._restores_unsaved_file(c)}
            for path, run in runs.items():
                current, stamp = found[path]
                try:
                    target, is_sure = self._target_version(current, run, destroying)
                except _SkippedError as skipped:
                    plan.left[path] = skipped.reason
                    continue
                if not is_sure:
                    plan.left[path] = "unsure"
                if target != current:
                    plan.steps.append(MoveStep(path, current, target, stamp))
                if target and current and target.is_file and not any(target.has_content_of(c.after) for c in run):
                    plan.merged.append(path)
            self._drop_blocked(plan)
        self._writer.flush()
        final = {path: current for path, (current, _) in found.items()} | {s.path: s.new for s in plan.steps}
        plan.discarded = _discarded(changes, runs, plan, final)
        plan.linked = {v.content for v in (*final.values(), *(s.old for s in plan.steps)) if v and is_linked(v.content)}
        return plan

    def replacing(self, targets: dict[str, Version | None]) -> MovePlan:
        """Plan to give these paths these versions, whatever they hold now."""
        with self._folders:
            found = {path: self._save_current(path, []) for path in targets}
        return self.plan([FileChange(path, found[path][0], target) for path, target in targets.items()])

    def _save_current(self, path: str, run: Sequence[FileChange]) -> tuple[Version | None, str]:
        """Return a path's current version and stamp. Its content is saved if that is possible."""
        try:
            info = self._folders.look(path) if self._exists(parent_and_name(path)[0]) else None
        except PermissionError:
            return Version(stat.S_IFREG, UNKNOWN), ""
        if info is None:
            return None, ""
        if stat.S_ISDIR(info.st_mode):
            return Version(info.st_mode), ""
        name = versions.linked_name(info)
        is_known_by_link = any(v and v.content == name for change in run for v in (change.before, change.after))
        is_plain = stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode)
        if is_plain and not is_known_by_link and (info.st_size <= MAX_COPIED_BYTES or self._has_size(run, info)):
            with contextlib.suppress(UnreadableFileError):
                version, info = self._writer.add_path(self._folders, path, info)
                return version, versions.stamp_of(info)
        return Version(versions.kept_mode(info.st_mode), name if is_plain else UNKNOWN), versions.stamp_of(info)

    def _has_size(self, run: Sequence[FileChange], info: os.stat_result) -> bool:
        return any(change.before and self._contents.size(change.before.content) == info.st_size for change in run)

    def _is_saved(self, version: Version) -> bool:
        return version.content in self._saved or self._contents.has(version)

    def _restores_unsaved_file(self, change: FileChange) -> bool:
        return change.is_sure and change.after is not None and change.after.is_file and not self._is_saved(change.after)

    def _link_moved(self, changes: Sequence[FileChange], found: dict[str, tuple[Version | None, str]]) -> None:
        """Link the large files that were only renamed, so that they can be restored from their new names."""
        wanted = {change.after.content for change in changes if change.after and is_linked(change.after.content)}
        for path, (current, _) in found.items():
            if current and current.content in wanted:
                self._contents.link(current.content, self._folders, path)

    def _target_version(
        self, current: Version | None, run: Sequence[FileChange], destroying: set[int]
    ) -> tuple[Version | None, bool]:
        """Return the version that the sure changes lead to, and whether all the changes were sure."""
        version = current
        is_sure = True
        for change in run:
            before = change.before
            after = change.after
            if _is_same(version, after) and not _is_same(before, after):
                continue  # someone has made this change already
            if not change.is_sure:
                is_sure = False
                continue
            version = self._apply(version, before, after)
            if version is None and change.batch in destroying and before and not before.is_folder:
                raise _SkippedError("only_copy")
        if version and not version.has_content_of(current) and not self._is_saved(version):
            raise _SkippedError("unsaved")
        return version, is_sure

    def _apply(self, current: Version | None, before: Version | None, after: Version | None) -> Version | None:
        if before and before.is_folder and before.content and not (after and after.is_folder):
            raise _SkippedError("unsaved")
        if any(side and side.is_file and side.content == UNKNOWN for side in (before, after)):
            raise _SkippedError("unsaved")
        if _is_same(current, before):
            if current and before and after and stat.S_IFMT(before.mode) == stat.S_IFMT(after.mode):
                return Version(_merged_mode(current, before, after), after.content)
            return after
        if not (current and before and after and current.is_file and before.is_file and after.is_file):
            raise _SkippedError("unsaved" if after and not self._is_saved(after) else "changed")
        content = current.content if before.content == after.content else self._merge(current, before, after)
        return Version(_merged_mode(current, before, after), content)

    def _merge(self, *sides: Version) -> str:
        """Apply the change from the second version to the third onto the first, and return the result's name."""
        self._writer.flush()
        sizes = [None if is_linked(side.content) else self._contents.size(side.content) for side in sides]
        if any(size is None or size > MAX_RECOPIED_BYTES for size in sizes):
            raise _SkippedError("changed" if self._is_saved(sides[2]) else "unsaved")
        with tempfile.TemporaryDirectory(dir=self._contents.folder.parent) as scratch:
            files = [Path(scratch, str(number)) for number in range(3)]
            for file, side in zip(files, sides, strict=True):
                file.write_bytes(self._contents.read(side.content))
            merged = self._git.attempt("merge-file", "--stdout", *files)
        if merged.returncode:
            raise _SkippedError("changed")
        content = self._writer.add(merged.stdout)
        self._writer.flush()
        return content

    def _drop_blocked(self, plan: MovePlan) -> None:
        """Drop the steps that something blocks, and add the parent folders that the others need."""
        steps = {step.path: step for step in plan.steps}
        for step in sorted(plan.steps, key=lambda step: -len(step.path)):
            if reason := self._obstacle(step, steps):
                del steps[step.path]
                if step.new or not (step.old and step.old.is_folder):  # a folder that is still in use simply stays
                    plan.left[step.path] = reason
        for step in sorted(steps.values(), key=lambda step: len(step.path)):
            if step.new and not self._make_parents(step.path, steps):
                del steps[step.path]
                plan.left[step.path] = "changed"
        plan.steps = sorted(steps.values(), key=lambda step: step.path)
        plan.merged = [path for path in plan.merged if path in steps]

    def _obstacle(self, step: MoveStep, steps: dict[str, MoveStep]) -> SkipReason | None:
        old = step.old
        parent = parent_and_name(step.path)[0]
        if step.is_chmod:
            return None
        if parent not in steps and not self._is_writable(parent):
            return "read_only"
        if old and old.is_folder:
            try:
                inside = [steps.get(f"{step.path}/{name}") for name in self._folders.list(step.path)]
            except OSError:
                return "read_only"
            return None if all(inner and inner.new is None for inner in inside) else "changed"
        if old and is_linked(old.content) and self._contents.link(old.content, self._folders, step.path):
            return None
        return "unsaved" if old and not self._is_saved(old) else None

    def _make_parents(self, path: str, steps: dict[str, MoveStep]) -> bool:
        """Add steps for missing parent folders. Return False if a file or a symlink is in the way."""
        parent = parent_and_name(path)[0]
        if step := steps.get(parent):
            if step.new is None and step.old and step.old.is_folder:
                del steps[parent]
                return self._make_parents(parent, steps)
            step.new = step.new or _NEW_FOLDER  # the file that was there is deleted anyway
            return step.new.is_folder
        if parent == "/" or (info := self._folders.look(parent)):
            return parent == "/" or (info is not None and stat.S_ISDIR(info.st_mode))
        if not self._make_parents(parent, steps):
            return False
        steps[parent] = MoveStep(parent, None, _NEW_FOLDER)
        return True


def _is_same(one: Version | None, other: Version | None) -> bool:
    """Whether two versions are the same apart from permissions."""
    return one.has_content_of(other) if one else other is None


def _merged_mode(current: Version, before: Version, after: Version) -> int:
    flipped = before.mode ^ after.mode
    return (current.mode & ~flipped) | (after.mode & flipped)


def _discarded(
    changes: Sequence[FileChange], runs: dict[str, list[FileChange]], plan: MovePlan, final: dict[str, Version | None]
) -> list[Discarded]:
    """List the versions that the steps replace, those that could not be restored, and every intermediate one."""
    notable = {(step.path, step.old) for step in plan.steps}
    notable |= {(path, runs[path][-1].after) for path in plan.left if path in runs}
    passing = {(change.path, version) for change in changes for version in (change.before, change.after)}
    return [
        Discarded(path, version, (path, version) not in notable)
        for path, version in notable | passing
        if version and not version.is_folder and not version.has_content_of(final.get(path))
    ]
