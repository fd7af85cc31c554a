"""Finds the work in a worktree that its repository lacks, and merges it with the repository's files.

A worktree's work is the difference between its files, committed or not, and the last commit that it shares with the
repository. Each file is merged on its own. Nothing here writes to the repository's files.
"""

import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from moorage.checkpoints.coverage import ALWAYS_CACHES
from moorage.features.worktrees.api import WorktreeStatus
from moorage.features.worktrees.checkout import digest_of
from moorage.features.worktrees.records import WorktreeRecord
from moorage.workspace.errors import ToolError, first_few
from moorage.workspace.git import FILE_MODES, SUBMODULE_MODE, EntryChange, Git, TreeEntry, is_file, tree_of_files

_MOVE = re.compile(r"^(?:checkout: moving from|Branch: renamed) (\S+) to (\S+)$", re.MULTILINE)


class WorktreeChanges(Struct, frozen=True, kw_only=True):
    """`pending` is what applying would do to the repository's files. `untracked` is work that git does not see.

    `has_own_commits` says that `head` is only on the worktree's own branches.
    """

    head: str
    tree: str
    changed: int
    has_commits: bool
    has_own_commits: bool
    is_committed: bool
    pending: Mapping[str, EntryChange] = {}
    conflicts: tuple[str, ...] = ()
    untracked: tuple[str, ...] = ()

    @property
    def status(self) -> WorktreeStatus:
        is_on_another_branch = self.is_committed and not self.has_own_commits
        if self.untracked or ((self.pending or self.conflicts) and not is_on_another_branch):
            return "conflicting" if self.conflicts else "unmerged"
        return "merged" if self.changed or self.has_commits else "empty"


def examine(git: Git, record: WorktreeRecord) -> WorktreeChanges:
    refs, folder = git.within(Path(record.shared)), record.git_folder()
    if not (Path(record.repository).is_dir() and refs.cwd.is_dir()):
        raise ToolError(f"its repository, {record.repository}, is gone")
    tip = folder and refs.commit_named(f"worktrees/{folder.name}/HEAD")
    head = tip or refs.commit_named(f"refs/heads/{record.branch}") or record.base
    committed = refs.text("rev-parse", f"{head}^{{tree}}")
    tree, untracked = _snapshot(refs, record, head) if Path(record.path).is_dir() else (committed, [])
    theirs = Git(git.program, Path(record.repository)).commit_named("HEAD") or record.base
    base = refs.answer("merge-base", head, theirs) or record.base
    if _precedes(refs, base, record.base) and _precedes(refs, record.base, head):
        base = record.base  # the repository dropped that commit, but it is not this worktree's work
    with refs.on_files(Path(record.repository)) as files:
        changes = files.differences(base, tree)
        is_kept = record.applied and files.attempt("cat-file", "-e", record.applied).returncode == 0  # git may prune it
        since = files.differences(record.applied, tree) if record.applied and is_kept else None
        pending, conflicts = _merge(files, changes, since)
    return WorktreeChanges(
        head=head,
        tree=tree,
        changed=len(changes),
        has_commits=head != record.base,
        has_own_commits=has_own_commits(refs, record, head),
        is_committed=tree == committed,
        pending=pending,
        conflicts=tuple(conflicts),
        untracked=tuple(untracked),
    )


def has_own_commits(refs: Git, record: WorktreeRecord, commit: str) -> bool:
    """Whether only the worktree's own branches, and their copies on a remote, hold the commit."""
    if commit == record.base:
        return False
    own = _own_branches(refs, record)
    pushed = {refs.text("for-each-ref", "--format=%(upstream)", f"refs/heads/{name}") for name in own}
    holders = refs.text("for-each-ref", "--format=%(refname)", "--contains", commit, "refs/heads", "refs/remotes")
    return all(
        re.sub(r"^refs/(heads|remotes/[^/]+)/", "", ref) in own or (ref in pushed and refs.commit_named(ref) == commit)
        for ref in holders.splitlines()
    )


def _own_branches(refs: Git, record: WorktreeRecord) -> set[str]:
    """Return the branches that the worktree's HEAD is or was on, except the repository's current one."""

    def current(git: Git) -> str:
        return os.fsdecode(git.attempt("symbolic-ref", "--quiet", "HEAD").stdout).strip().removeprefix("refs/heads/")

    names = {record.branch}
    if folder := record.git_folder():
        moves = os.fsdecode(refs.attempt("log", "-g", "--format=%gs", f"worktrees/{folder.name}/HEAD", "--").stdout)
        names |= {name.removeprefix("refs/heads/") for pair in _MOVE.findall(moves) for name in pair}
        names.add(current(refs.within(folder)))
    return names - {"", current(Git(refs.program, Path(record.repository)))}


def check_out(git: Git, record: WorktreeRecord, work: WorktreeChanges, folder: Path) -> None:
    """Write the merged files into `folder`, with the line endings that the repository gives them."""
    with git.within(Path(record.shared)).on_files(Path(record.repository)) as files:
        _fill_index(files, {name: merged for name, (_, merged) in work.pending.items()})
        files.run("checkout-index", "--all", f"--prefix={folder}/")


def require_as_merged(git: Git, record: WorktreeRecord, work: WorktreeChanges) -> None:
    """Raise if the repository's files have changed since the merge."""
    with git.within(Path(record.shared)).on_files(Path(record.repository)) as files:
        _fill_index(files, {name: ours for name, (ours, _) in work.pending.items()})
        files.attempt("update-index", "-q", "--refresh")
        new = [name for name, (ours, _) in work.pending.items() if ours is None and is_file(files.cwd / name)]
        if changed := [*new, *files.names("diff-files", "-z", "--name-only")]:
            raise ToolError(f"{first_few(changed)} changed just now. Try again")


def prepare_removal(git: Git, record: WorktreeRecord, *, on_branch: bool) -> None:
    """Raise unless the worktree's folder can be deleted with no loss. `on_branch` commits its work first."""
    if (work := examine(git, record)).untracked:
        raise ToolError(f"git cannot keep {first_few(work.untracked)}. Move or delete that in {record.path} first")
    if on_branch:
        _save(git, record, work)
    elif work.status in ("unmerged", "conflicting"):
        raise ToolError(
            f"it has unmerged work in {first_few([*work.conflicts, *work.pending])}. Bring it over with `moorage "
            f"worktrees apply {record.id}`, or add --keep-branch to leave it on the branch {record.branch}"
        )
    elif work.has_own_commits:  # they may be on a detached HEAD
        _save(git, record, replace(work, is_committed=True))


def _save(git: Git, record: WorktreeRecord, work: WorktreeChanges) -> None:
    """Commit all the work to the worktree's branch, keeping the commits that the branch had."""
    refs, branch = git.within(Path(record.shared)), f"refs/heads/{record.branch}"
    old, commit = refs.commit_named(branch), work.head
    has_diverged = old is not None and not _precedes(refs, old, commit)
    if has_diverged or not work.is_committed:
        parents = [work.head, *([old] if old and has_diverged else [])]
        commit = refs.commit(work.tree, parents, f"Save the work in worktree {record.id}")
    refs.run("update-ref", branch, commit)


def _precedes(refs: Git, ancestor: str, commit: str) -> bool:
    return ancestor == commit or refs.attempt("merge-base", "--is-ancestor", ancestor, commit).returncode == 0


def _snapshot(refs: Git, record: WorktreeRecord, head: str) -> tuple[str, list[str]]:
    path, folder = Path(record.path), record.git_folder()
    tree, nested = tree_of_files(
        refs, path, folder and folder / "index", head, partial(_is_work, record, path), ALWAYS_CACHES
    )
    edited = [
        name
        for name, digest in record.copied.items()
        if digest_of(path / name) not in ("", digest, digest_of(Path(record.repository, name)))
    ]
    return tree, [*edited, *(name for name in sorted(nested) if _holds_work(refs, record, path / name))]


def _is_work(record: WorktreeRecord, folder: Path, name: str) -> bool:
    """Whether a file that git sees as changed is real work, and not a copied file or a filled-in LFS file."""
    key = str((folder / name).relative_to(record.path))
    return key not in record.copied and not (key in record.large and record.large[key] == digest_of(folder / name))


def _holds_work(refs: Git, record: WorktreeRecord, path: Path) -> bool:
    """Whether a nested repository holds work. Each does, except a submodule that is still as it was checked out."""
    if not any(path.iterdir()):
        return False
    commit, own = record.submodules.get(str(path.relative_to(record.path))), refs.within(path / ".git")
    if commit is None or not own.cwd.is_dir() or own.commit_named("HEAD") != commit:
        return True
    if own.attempt("rev-list", "-1", "--all", "--not", commit, "--remotes", "--tags").stdout:
        return True
    tree, nested = tree_of_files(own, path, own.cwd / "index", commit, partial(_is_work, record, path), ALWAYS_CACHES)
    is_changed = tree != own.text("rev-parse", f"{commit}^{{tree}}")
    return is_changed or any(_holds_work(refs, record, path / name) for name in nested)


def _merge(
    files: Git, changes: Mapping[str, EntryChange], since: Mapping[str, EntryChange] | None
) -> tuple[dict[str, EntryChange], list[str]]:
    wanted = {**(since or {}), **changes}
    blocked = {name for name in wanted if _is_blocked(files.cwd, name, wanted)}
    files.update("--add", [name for name in wanted if name not in blocked and is_file(files.cwd / name)])
    present = files.index_entries()
    pending: dict[str, EntryChange] = {}
    for name, (old, new) in wanted.items():
        ours = present.get(name)
        if since is not None and name in changes and ours != old:  # merge from the last apply
            old = since[name][0] if name in since else new
        if name in blocked or new in (ours, old):
            continue
        merged = new if ours == old else _merge_file(files, old, ours, new)
        if (merged is None and ours != old) or any(entry and entry.mode == SUBMODULE_MODE for entry in (old, new)):
            blocked.add(name)
        elif merged != ours:
            pending[name] = (ours, merged)
    return pending, sorted(name for name in blocked if wanted[name][1] or present.get(name))


def _is_blocked(top: Path, name: str, wanted: Mapping[str, EntryChange]) -> bool:
    """Whether something that the work does not replace is in the way of this file."""
    if (path := top / name).is_dir() and not path.is_symlink():
        return any(is_file(inner) and str(inner.relative_to(top)) not in wanted for inner in path.rglob("*"))
    return any(is_file(top / above) and str(above) not in wanted for above in Path(name).parents[:-1])


def _merge_file(files: Git, old: TreeEntry | None, ours: TreeEntry | None, new: TreeEntry | None) -> TreeEntry | None:
    if not (old and ours and new and all(entry.mode in FILE_MODES for entry in (old, ours, new))):
        return None
    sides = [files.folder / name for name in ("ours", "old", "new")]
    for side, entry in zip(sides, (ours, old, new), strict=True):
        side.write_bytes(files.run("cat-file", "blob", entry.name))
    if (merged := files.attempt("merge-file", "--stdout", *sides)).returncode:
        return None
    name = files.text("hash-object", "-w", "--stdin", given=merged.stdout)
    return TreeEntry(ours.mode if new.mode == old.mode else new.mode, name)


def _fill_index(files: Git, entries: Mapping[str, TreeEntry | None]) -> None:
    rows = (f"{entry.mode:o} {entry.name}\t{name}\0" for name, entry in entries.items() if entry)
    files.run("update-index", "-z", "--index-info", given=os.fsencode("".join(rows)))
