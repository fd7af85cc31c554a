"""Asks git about the files in a repository. Nothing here writes to the repository, or runs a program that it names."""

import os
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from moorage.checkpoints.coverage import ALWAYS_CACHES, ALWAYS_DEPENDENCIES
from moorage.workspace.git import Git

GIT_SECONDS = 120


class Head(Struct, frozen=True):
    """A detached HEAD has no `branch`, and a branch with no commit yet has no `commit`."""

    branch: str = ""
    commit: str = ""

    def __str__(self) -> str:
        return " at ".join(filter(None, (self.branch, self.commit[:8]))) or "nothing"


class RepositoryState(Struct, kw_only=True):
    """What a baseline remembers of a repository, or of the part of one that lies in its folder.

    `forced` are the tracked files that an ignore rule matches, relative to `top`. The stamps say when those and the
    `refs` were last read. `linked` belongs to `Mirror.add`.
    """

    top: str
    work_tree: str
    own_folder: str
    shared_folder: str
    index_stamp: str = ""
    forced: list[str] = []
    refs_stamp: str = ""
    refs: dict[str, str] = {}
    head: Head = Head()
    is_mirrored: bool = False
    is_unsaved: bool = False  # neither the mirror nor a bundle has its commits
    linked: dict[str, int] = {}

    @property
    def objects(self) -> Path:
        return Path(self.shared_folder, "objects")

    def git(self, git_path: str) -> Git:
        variables = {"GIT_DIR": self.own_folder, "GIT_WORK_TREE": self.work_tree}
        return Git(git_path, Path(self.top), variables, seconds=GIT_SECONDS)


def joint_stamp(paths: Iterable[str | Path]) -> str:
    """Return a value that changes when any of these files or folders is written, replaced or removed."""

    def stamp(path: str | Path) -> str:
        try:
            info = os.lstat(path)
        except OSError:
            return "-"
        return f"{info.st_ino}:{info.st_size}:{info.st_mtime_ns}"

    return " ".join(map(stamp, paths))


def forced_files(git: Git, among: Iterable[str]) -> list[str]:
    """List the tracked files that an ignore rule matches. If `among` is empty, all files are checked."""
    always = [f"--exclude={name}/" for name in sorted(ALWAYS_CACHES | ALWAYS_DEPENDENCIES)]
    return git.names("ls-files", "-z", "--cached", "--ignored", "--exclude-standard", *always, "--", *among)


class CleanFiles(Struct, frozen=True):
    """The blob of each tracked file that matches the index. `sizes` is set if git may convert file contents."""

    blobs: dict[str, str] = {}
    sizes: dict[str, int] | None = None

    def blob_of(self, name: str, size: int) -> str | None:
        """Return the blob only if it holds exactly the file's bytes. Every conversion changes the size."""
        blob = self.blobs.get(name)
        return blob if self.sizes is None or self.sizes.get(blob or "") == size else None


def clean_files(git_path: str, repository: RepositoryState) -> CleanFiles:
    git = repository.git(git_path)
    with git.within(Path(repository.shared_folder)).on_files(Path(repository.work_tree)) as neutral:
        neutral = replace(neutral.with_index(Path(repository.own_folder, "index")), cwd=git.cwd)
        dirty = neutral.names("diff-files", "-z", "--name-only", "--relative", "--ignore-submodules=all")
        rows = os.fsdecode(git.run("ls-files", "-z", "--stage", "-v")).split("\0")
        # A row is "H 100644 BLOB 0\tNAME". Other letters and stages are files that git does not compare.
        blobs = {row[52:]: row[9:49] for row in rows if row[:5] == "H 100" and row[49:52] == " 0\t"}
        for name in dirty:
            blobs.pop(name, None)
        if not _may_convert(git, repository, blobs.keys() | dirty):
            return CleanFiles(blobs)
        asked = "".join(f"{blob}\n" for blob in set(blobs.values())).encode()
        answers = neutral.text("cat-file", "--buffer", "--batch-check=%(objectname) %(objectsize)", given=asked)
    sizes = (line.split() for line in answers.splitlines())
    return CleanFiles(blobs, {blob: int(size) for blob, size in sizes if size.isdigit()})


def _may_convert(git: Git, repository: RepositoryState, names: Iterable[str]) -> bool:
    settings = git.attempt("config", "--get-regexp", r"^core\.(autocrlf|eol|attributesfile)$").stdout
    personal = Path(os.environ.get("XDG_CONFIG_HOME") or Path(os.environ.get("HOME", "/"), ".config"), "git")
    above = [level / ".gitattributes" for level in (git.cwd, *git.cwd.parents)]
    files = [Path(repository.shared_folder, "info", "attributes"), personal / "attributes", *above]
    return bool(settings) or any(map(os.path.exists, files)) or any(n.endswith("/.gitattributes") for n in names)
