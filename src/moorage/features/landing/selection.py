"""The files that a commit is to hold, and the writing of its objects. Every function blocks."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from moorage.core.text import clean
from moorage.features.landing.api import CommitPlan, LeftOut, PreparedCommit, StagedFile
from moorage.features.landing.blobs import GitBlob
from moorage.features.landing.repository import Repository
from moorage.workspace.errors import first_few
from moorage.workspace.git import Git

MAX_EDITED = 10_000


@dataclass
class Selection:
    """`changes` have each file's old and new version. The other fields are as in `PreparedCommit`."""

    repository: Repository
    parent: str | None
    is_complete: bool
    changes: dict[str, tuple[GitBlob | None, GitBlob | None]] = field(default_factory=dict)
    whole: list[str] = field(default_factory=list)
    bases: dict[str, tuple[str, ...]] = field(default_factory=dict)
    shared: list[str] = field(default_factory=list)
    staged: dict[str, GitBlob | None] = field(default_factory=dict)
    left_out: list[LeftOut] = field(default_factory=list)
    overlapping: list[str] = field(default_factory=list)

    def plan(self) -> CommitPlan:
        problem = (
            f"The session's changes to {first_few(self.overlapping)} overlap changes that someone else made, "
            "or cannot be told apart from them. To commit both, add --with-mine."
        )
        return CommitPlan(
            repository=clean(str(self.repository.top)),
            branch=self.repository.branch(),
            files=tuple(sorted([*self.changes, *self.whole])),
            left_out=tuple(self.left_out),
            problem=problem if self.overlapping else "",
            overlapping=tuple(self.overlapping),
            is_complete=self.is_complete,
        )

    def prepare(self, message: str) -> PreparedCommit:
        """Write the commit's objects. No ref points to them yet."""
        new = {name: blob for name, (_, blob) in self.changes.items()}
        with self.repository.shared.on_files(self.repository.top) as git:
            git.run("read-tree", self.parent or "--empty")
            git.run("update-index", "-z", "--index-info", given=index_info(_written(git, new)).encode())
            edited = self.repository.touched(git) | self.repository.staged_names(self.parent)
            return PreparedCommit(
                plan=self.plan(),
                message=message,
                parent=self.parent,
                tree=git.text("write-tree"),
                whole=tuple(self.whole),
                bases=self.bases,
                shared=tuple(self.shared),
                staged=tuple(_written(git, self.staged)),
                edited=tuple(sorted(map(clean, edited))) if len(edited) <= MAX_EDITED else None,
            )


def index_info(files: Sequence[StagedFile]) -> str:
    """Return the input of `git update-index -z --index-info`. Removals come first, to make room for the rest."""
    return "".join(f"{file.mode:o} {file.name}\t{file.path}\0" for file in sorted(files, key=lambda file: file.mode))


def _written(git: Git, blobs: dict[str, GitBlob | None]) -> list[StagedFile]:
    with tempfile.TemporaryDirectory(prefix="moorage-blobs-") as scratch:
        files = [Path(scratch, str(number)) for number in range(len(blobs))]
        for file, blob in zip(files, blobs.values(), strict=True):
            file.write_bytes(blob.data if blob else b"")
        given = b"".join(bytes(file) + b"\n" for file in files)
        names = git.text("hash-object", "-w", "--no-filters", "--stdin-paths", given=given).split()
    rows = zip(blobs.items(), names, strict=True)
    return [StagedFile(path=path, mode=blob.mode if blob else 0, name=name) for (path, blob), name in rows]
