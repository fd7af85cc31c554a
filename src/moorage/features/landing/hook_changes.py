"""Deals with what git's hooks did to a commit and to its working files. Every function blocks."""

from collections.abc import Iterable, Mapping

from moorage.checkpoints.contents import ContentWriter
from moorage.checkpoints.folders import OpenFolders
from moorage.checkpoints.patches import MAX_COMPARED_BYTES
from moorage.checkpoints.tracker import Tracker
from moorage.checkpoints.versions import FileChange, Version
from moorage.core.errors import MoorageError
from moorage.core.text import clean
from moorage.features.landing.api import LandingJob, StagedFile
from moorage.features.landing.repository import Repository
from moorage.workspace.errors import first_few
from moorage.workspace.git import SUBMODULE_MODE, is_file


def save_versions(tracker: Tracker, repository: Repository, names: Iterable[str]) -> dict[str, Version]:
    """Save these working files, but for those that are missing or too large to compare."""
    writer, versions = ContentWriter(tracker.contents), {}
    with OpenFolders() as folders:
        for name in names:
            path = repository.top / name
            if is_file(path) and (info := path.lstat()).st_size <= MAX_COMPARED_BYTES:
                versions[name] = writer.add_path(folders, str(path), info)[0]
    writer.flush()
    return versions


def changes_since(
    tracker: Tracker, repository: Repository, before: Mapping[str, Version], commit: str | None
) -> dict[str, FileChange]:
    """Return how the files have changed. With a `commit`, only a change that a hook has staged for it counts."""
    now = save_versions(tracker, repository, before)
    changed = [name for name in now if now[name] != before[name]]
    if commit and changed:
        entries = repository.git.entries(commit)
        changed = [name for name in changed if name in entries and entries[name].name == now[name].content]
    return {name: FileChange(str(repository.top / name), before[name], now[name]) for name in changed}


def settle(repository: Repository, job: LandingJob, commit: str) -> tuple[tuple[str, ...], list[StagedFile]]:
    """Return a commit's files and the index entries for them. It is taken back if a hook staged the user's work."""
    prepared = job.prepared
    assert prepared is not None
    parent = repository.git.commit_named(f"{commit}^")
    restaged = repository.differences(prepared.tree, commit)
    own, shared = set(prepared.plan.files), restaged.keys() & prepared.shared
    edited = set(restaged if prepared.edited is None else prepared.edited)
    outside = {clean(name): old for name, (old, _) in restaged.items() if name not in own}
    others = [name for name, old in outside.items() if name in edited or not old or old.mode == SUBMODULE_MODE]
    if others or (shared and not job.with_mine):
        words = ("HEAD", parent, commit) if parent else ("-d", "HEAD", commit)
        repository.git.attempt("update-ref", "-m", "reset: a hook added other changes", *words)
        raise MoorageError("commit_failed", _way_forward(others, sorted(shared), job.command))
    changed = repository.differences(parent, commit)
    staged = {file.path: file for file in prepared.staged if file.path not in shared}
    for name, (old, new) in changed.items():
        entry = new or old
        assert entry is not None
        staged.setdefault(name, StagedFile(path=name, mode=entry.mode if new else 0, name=entry.name))
    return tuple(changed), list(staged.values())


def _way_forward(others: list[str], shared: list[str], command: str) -> str:
    why = f"a hook added changes to {first_few([*others, *shared])} that are not the session's"
    steps = [f"Commit or stash {first_few(others)} yourself (`git stash -u -- FILES`)"] if others else []
    if shared:
        steps.append(f"To commit {first_few(shared)} with your edits, run `{command} --with-mine`")
    else:
        steps.append(f"Then run `{command}` again")
    return f"The commit was taken back, because {why}. {'. '.join(steps)}."
