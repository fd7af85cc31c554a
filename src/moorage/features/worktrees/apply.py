"""Plans the file changes that apply a worktree's merged work to its repository."""

import os
import stat
import tempfile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from moorage.checkpoints.contents import ContentWriter
from moorage.checkpoints.folders import OpenFolders
from moorage.checkpoints.planner import MovePlan, Planner
from moorage.checkpoints.tracker import Tracker
from moorage.checkpoints.versions import Version
from moorage.features.worktrees import merge
from moorage.features.worktrees.records import WorktreeRecord
from moorage.workspace.errors import ToolError, first_few
from moorage.workspace.git import Git


def plan_apply(
    tracker: Tracker, git: Git, record: WorktreeRecord, work: merge.WorktreeChanges, record_file: Path
) -> MovePlan:
    """The plan also updates the worktree's record, so that the record always agrees with the files."""
    saver = ContentWriter(tracker.contents)
    top = Path(record.repository)
    targets: dict[str, Version | None] = {}
    with tempfile.TemporaryDirectory(dir=tracker.home) as scratch, OpenFolders() as folders:
        merge.check_out(git, record, work, Path(scratch))
        for name, (_, merged) in work.pending.items():
            if merged:
                version, _ = saver.add_path(folders, f"{scratch}/{name}", os.lstat(f"{scratch}/{name}"))
                targets[str(top / name)] = _with_permissions_of(folders.look(str(top / name)), version)
            else:
                targets[str(top / name)] = None
                for above in (top / folder for folder in Path(name).parents[:-1]):  # removed if it ends up empty
                    targets.setdefault(str(above), None)
    applied = msgspec.json.encode(replace(record, applied=work.tree))
    targets[str(record_file)] = Version(stat.S_IFREG | 0o600, saver.add(applied))
    saver.flush()
    plan = Planner(tracker.contents, git.program).replacing(targets)
    if plan.left:
        raise ToolError(f"{first_few(sorted(plan.left))} cannot be written, or what is there cannot be saved")
    merge.require_as_merged(git, record, work)
    return replace(plan, discarded=[each for each in plan.discarded if each.path != str(record_file)])


def _with_permissions_of(present: os.stat_result | None, version: Version) -> Version:
    """Keep the present file's permissions, since git records only whether a file is executable."""
    if not (present and version.is_file and stat.S_ISREG(present.st_mode)):
        return version
    runnable = (present.st_mode & 0o444) >> 2 if version.mode & stat.S_IXUSR else 0
    return Version(stat.S_IFREG | (present.st_mode & 0o666) | runnable, version.content)
