"""Detects what a command did to a repository's history, and saves destroyed commits and stashes in a git bundle.

The bundle is made from the mirror after the loss. If objects cannot be hard-linked into the mirror, the bundle is made
in advance instead, whenever the refs change.
"""

import contextlib
import hashlib
import os
import shlex
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from moorage.checkpoints.mirror import Mirror
from moorage.checkpoints.repositories import GIT_SECONDS, Head, RepositoryState, joint_stamp
from moorage.core.text import clean
from moorage.workspace.errors import ToolError
from moorage.workspace.git import Git, make_git_folder

HISTORY_SHARE = 16  # a bundle that is made in advance may take a sixteenth of the budget
MAX_HEAD_BYTES = 1000

_STASHES = "refs/stashes/"
_UNPUSHED = ("--all", "--not", "--remotes")


class LostHistory(Struct, frozen=True):
    """Commits or stashes that were destroyed. `bundle` holds everything that the repository had and no remote has."""

    repository: str
    has_commits: bool
    bundle: Path

    def describe(self, saved_bundle: Path) -> str:
        what = "Commits that no remote has" if self.has_commits else "Stashed changes"
        return clean(
            f"{what} were deleted from {self.repository}. To get them back within 30 days, run this in the repository "
            "or, if that is gone or damaged, in a new clone (with no remote, after `git init`): "
            f"git fetch {shlex.quote(str(saved_bundle))} 'refs/*:refs/rescued/*'"
        )


class MovedHead(Struct, frozen=True):
    """Undo never moves HEAD itself, but tells the user how to move it back."""

    repository: str
    before: Head
    after: Head

    def describe(self) -> str:
        moved = f"Git's HEAD in {self.repository} moved from {self.before} to {self.after}, and undo leaves it there."
        if not self.before.commit:
            return clean(moved)
        commit = self.before.commit[:12]
        if not self.before.branch:
            command = f"git update-ref --no-deref HEAD {commit} && git reset"
        elif self.before.branch != self.after.branch:
            command = f"git symbolic-ref HEAD {shlex.quote('refs/heads/' + self.before.branch)} && git reset {commit}"
        else:
            command = f"git reset {commit}"
        return clean(f"{moved} To move it back without changing any file, run: {command}")


class HistoryBackup(Struct, frozen=True):
    git_path: str
    mirror: Mirror
    folder: Path

    def has_moved(self, repository: RepositoryState) -> bool:
        return _refs_stamp(repository) != repository.refs_stamp

    def save(self, repository: RepositoryState, budget: int) -> None:
        """Make sure that the current refs can be bundled later, or raise `ToolError`."""
        repository.refs_stamp = _refs_stamp(repository)
        old = repository.refs
        repository.refs = self._read_refs(repository)
        repository.head = _head_of(repository)
        repository.is_mirrored = self.mirror.add(repository.objects, repository.linked)
        if repository.refs and not repository.is_mirrored and repository.refs != old:
            bundle = self._bundle_of(repository)
            repository.is_unsaved = True
            bundle.unlink(missing_ok=True)
            self._write_bundle(repository.objects, repository.refs, bundle, budget // HISTORY_SHARE)
            repository.is_unsaved = False

    def find_loss(self, repository: RepositoryState, *, counts_stashes: bool) -> LostHistory | None:
        """Report what has disappeared since the last `save`. The caller becomes the owner of the bundle file."""
        kept = {name: tip for name, tip in repository.refs.items() if not name.startswith("refs/remotes/")}
        stashes = {tip for name, tip in kept.items() if name.startswith(_STASHES)}
        tips = {tip for name, tip in kept.items() if not name.startswith(_STASHES)}
        has_commits = not self._reaches(repository, tips)
        has_stashes = counts_stashes and stashes and not stashes <= set(self._read_refs(repository).values())
        if not (has_commits or has_stashes):
            return None
        bundle = self._bundle_of(repository)
        if repository.is_mirrored:
            self._write_bundle(self.mirror.objects, repository.refs, bundle, None)
        if not bundle.exists():  # a remote has it all
            return None
        repository.refs = {}
        return LostHistory(repository.work_tree, has_commits, bundle.rename(bundle.with_suffix(".lost")))

    def _reaches(self, repository: RepositoryState, tips: set[str]) -> bool:
        """Whether a ref or the reflog still leads to each of these commits."""
        if not tips or not os.path.isdir(repository.own_folder):  # noqa: PTH112
            return not tips
        given = "".join(f"{tip}\n" for tip in tips).encode()
        done = self._git(repository).attempt("rev-list", "-1", "--stdin", "--not", "--all", "--reflog", given=given)
        return not (done.returncode or done.stdout)

    def _read_refs(self, repository: RepositoryState) -> dict[str, str]:
        """Read the refs, adding one for each stash and one for a detached HEAD."""
        if not os.path.isdir(repository.own_folder):  # noqa: PTH112
            return {}
        git = self._git(repository)
        rows = [row.split(" ", 1) for row in os.fsdecode(git.attempt("show-ref", "--head").stdout).splitlines()]
        refs = {name: tip for tip, name in rows}
        if (head := refs.pop("HEAD", None)) and head not in refs.values():
            refs["refs/detached"] = head
        if refs.pop("refs/stash", None):
            stashes = git.attempt("rev-list", "--walk-reflogs", "refs/stash").stdout.decode().split()
            refs |= {f"{_STASHES}{number}": tip for number, tip in enumerate(stashes)}
        return refs

    def _write_bundle(self, objects: Path, refs: Mapping[str, str], file: Path, max_bytes: int | None) -> None:
        with self._with_refs(objects, refs) as git:
            if not git.run("rev-list", "-1", *_UNPUSHED):
                return
            if max_bytes and (size := int(git.text("rev-list", "--objects", "--disk-usage", *_UNPUSHED))) > max_bytes:
                raise ToolError(f"no remote has {size >> 20:,} MiB of it. Push that, or raise host.checkpoint_mib")
            Path(f"{file}.lock").unlink(missing_ok=True)  # a crash can leave one
            git.run("bundle", "create", "--quiet", file, *_UNPUSHED)

    @contextlib.contextmanager
    def _with_refs(self, objects: Path, refs: Mapping[str, str]) -> Iterator[Git]:
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            make_git_folder(folder := Path(scratch), is_sha256=any(len(tip) == 64 for tip in refs.values()))
            (folder / "packed-refs").write_bytes(os.fsencode("".join(f"{t} {n}\n" for n, t in refs.items())))
            variables = {"GIT_DIR": scratch, "GIT_OBJECT_DIRECTORY": str(objects)}
            yield Git(self.git_path, folder, variables, seconds=GIT_SECONDS)

    def _git(self, repository: RepositoryState) -> Git:
        return repository.git(self.git_path).within(Path(repository.own_folder))

    def _bundle_of(self, repository: RepositoryState) -> Path:
        return self.folder / f"{hashlib.sha256(os.fsencode(repository.top)).hexdigest()[:12]}.bundle"


def _head_of(repository: RepositoryState) -> Head:
    """Read HEAD. The repository's `refs` must be up to date."""
    file = Path(repository.own_folder, "HEAD")
    if file.is_symlink() or not file.is_file():
        return Head()
    with file.open("rb") as opened:
        text = os.fsdecode(opened.readline(MAX_HEAD_BYTES)).strip()
    if text.startswith("ref: refs/heads/"):
        return Head(text.removeprefix("ref: refs/heads/"), repository.refs.get(text.removeprefix("ref: "), ""))
    return Head(commit=text if text in repository.refs.values() else "")


def _refs_stamp(repository: RepositoryState) -> str:
    """Return a value that changes when any ref does. Git renames a ref into place, which updates its folder's time."""
    shared = repository.shared_folder
    folders = [f"{repository.own_folder}/HEAD"]
    folders += [f"{shared}/{name}" for name in ("packed-refs", "reftable", "logs/refs/stash", "objects/pack")]
    for folder, below, _ in os.walk(f"{shared}/refs"):
        below[:] = sorted(name for name in below if name != "remotes")
        folders.append(folder)
    return hashlib.sha256(joint_stamp(folders).encode()).hexdigest()[:16]
