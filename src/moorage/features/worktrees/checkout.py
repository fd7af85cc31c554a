"""Makes and removes a worktree's checkout. If either is interrupted, running it again finishes it."""

import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from moorage.checkpoints.coverage import ALWAYS_CACHES
from moorage.config.loader import decode_text
from moorage.config.project import project_folder
from moorage.core.text import clean
from moorage.features.worktrees.records import WorktreeRecord
from moorage.workspace.errors import ToolError, first_few
from moorage.workspace.git import CARRYING_SUBJECT, FILE_MODES, SUBMODULE_MODE, Git, TreeEntry, excluding, is_file
from moorage.workspace.repository import git_folders

MAX_FILE_BYTES = 20 << 20  # a larger untracked file is not taken into a new worktree
MAX_COPIED_FILES = 10_000
MAX_CARRIED_NEW_FILES = 1000
MAX_INCLUDE_BYTES = 128 << 10
INCLUDE_FILE = ".worktreeinclude"

MAX_SUBMODULES = 200
MAX_SUBMODULE_DEPTH = 4
MAX_POINTER_BYTES = 1024

_POINTER = re.compile(rb"version https://git-lfs\S+\r?\noid sha256:([0-9a-f]{64})\r?\nsize (\d+)\r?\n")


def plan(
    git: Git, cwd: Path, home: Path, now: float, patterns: Sequence[str], may_copy: Callable[[Path], bool]
) -> WorktreeRecord:
    """Plan a worktree in the folder `home`, from the files that `cwd` has now."""
    if not (folders := git_folders(top := project_folder(cwd))):
        raise ToolError("it is not in a git repository. Run `git init` and commit, or do without a worktree")
    git.run("rev-parse", "--git-dir")  # git may refuse a repository, for example because of its owner
    refs, branch = git.within(folders[-1]), f"moorage/{home.name}"
    if (base := refs.commit_named("HEAD")) is None:
        raise ToolError("the repository has no commit yet. Make one first")
    if refs.commit_named(f"refs/heads/{branch}"):
        raise ToolError(f"there is a branch {branch} already")
    with git.within(folders[0]).on_files(top) as files:
        tree, left_out = _current_tree(files, folders[-1] / "index", base, patterns, may_copy)
    if tree != refs.text("rev-parse", f"{base}^{{tree}}"):
        base = refs.commit(tree, [base], f"{CARRYING_SUBJECT} {home.name}")
    path = home / (top.name or "repository")
    return WorktreeRecord(
        id=home.name,
        path=str(path),
        cwd=str(path / cwd.relative_to(top)),
        branch=branch,
        repository=str(top),
        shared=str(folders[0]),
        base=base,
        created_at=now,
        left_out=clean(first_few(left_out)) if left_out else "",
    )


def make(git: Git, record: WorktreeRecord, patterns: Sequence[str], may_copy: Callable[[Path], bool]) -> WorktreeRecord:
    refs, path, source = git.within(Path(record.shared)), Path(record.path), Path(record.repository)
    _clear(record)
    # The lock keeps it from being pruned by a git that cannot see it, as in the sandbox of another session.
    refs.run("worktree", "add", "--quiet", "--no-checkout", "--lock", "-B", record.branch, path, record.base)
    if (folder := record.git_folder()) is None:
        raise ToolError("git did not register it")
    filler = CheckoutFiller(git, path)
    with refs.on_files(path) as empty:
        files = empty.with_index(folder / "index")
        files.run("read-tree", "--reset", "-u", record.base)
        filler.fill(files, record.base, source, Path(record.shared))
    Path(record.cwd).mkdir(parents=True, exist_ok=True)
    with refs.on_files(source) as files:
        files.run("read-tree", record.base)
        names = list(islice(_files_to_copy(files, patterns), MAX_COPIED_FILES + 1))
    if len(names) > MAX_COPIED_FILES:
        raise ToolError(f"more than {MAX_COPIED_FILES:,} files would be copied in. Let a set-up command make them")
    copied = {name: digest_of(path / name) for name in names if may_copy(source / name) and _copy(source, path, name)}
    return replace(record, stage="ready", copied=copied, submodules=filler.submodules, large=filler.large)


def remove(git: Git, record: WorktreeRecord, *, keep_branch: bool) -> None:
    _clear(record)
    if not keep_branch and Path(record.shared).exists():
        git.within(Path(record.shared)).run("update-ref", "-d", f"refs/heads/{record.branch}")


def digest_of(path: Path) -> str:
    """Return a digest of a file or a link, or an empty string for anything else."""
    if path.is_symlink():
        return f"link:{hashlib.sha256(bytes(path.readlink())).hexdigest()}"
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _current_tree(
    files: Git, index: Path, head: str, patterns: Sequence[str], may_copy: Callable[[Path], bool]
) -> tuple[str, list[str]]:
    """Return the tree of `head` plus the uncommitted changes, less those that Moorage must never commit.

    Also return the files that are left out for their size, their number or a filter.
    """
    files.run("read-tree", head)
    theirs = files.with_index(index)  # only read. It knows what is unchanged, and what a sparse checkout omits
    if not index.is_file() or theirs.attempt("ls-files", "--unmerged").returncode:
        theirs = files
    changed = theirs.names("diff-index", "-z", "--name-only", "--ignore-submodules=all", head)
    copied = set(_files_to_copy(files, patterns))
    new = theirs.names("ls-files", "-z", "--others", "--exclude-standard", *excluding(ALWAYS_CACHES))
    names = {*changed, *(new if len(new) <= MAX_CARRIED_NEW_FILES else ())} - copied
    # With its filter off, a file of Git LFS would be stored whole, and one of git-crypt in the clear.
    plain = names - {name for name, _, _ in files.attributes(names, "filter")}
    paths = {name: files.cwd / name for name in plain if not name.endswith("/") and may_copy(files.cwd / name)}
    present = {name: path for name, path in paths.items() if is_file(path)}
    files.update("--force-remove", paths.keys() - present.keys())
    carried = [name for name, path in present.items() if _can_carry(path)]
    files.update("--add", carried)
    others = sorted({*new, *present} - copied - set(carried))
    return files.text("write-tree"), [name for name in others if not name.endswith("/") and may_copy(files.cwd / name)]


def _can_carry(path: Path) -> bool:
    return path.is_symlink() or (os.access(path, os.R_OK) and path.stat().st_size <= MAX_FILE_BYTES)


def _files_to_copy(files: Git, patterns: Sequence[str]) -> Iterator[str]:
    """Yield the untracked files that match. As in .gitignore, a pattern with no slash matches at any depth."""
    listed = files.cwd / INCLUDE_FILE
    if listed.is_file() and listed.stat().st_size > MAX_INCLUDE_BYTES:
        raise ToolError(f"{listed} is larger than {MAX_INCLUDE_BYTES >> 10} KiB. Use patterns in it")
    lines = decode_text(listed.read_bytes()).replace("\0", "").split("\n") if listed.is_file() else []
    wanted = [line.strip() for line in (*patterns, *lines) if line.strip()[:1] not in ("", "#")]
    if not wanted:
        return
    # A package in node_modules may have a .env too, so an ignored folder is entered only if a pattern names it.
    ignored = files.names("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    named = {part for pattern in wanted for part in pattern.split("/")}
    closed = {Path(name) for name in ignored if name.endswith("/") and Path(name).name not in named}
    closed -= {folder for name in ignored for folder in Path(name).parents}  # listed only for what they hold
    options = [os.fsdecode(f"--exclude={line}".encode()) for line in wanted]  # in UTF-8, whatever the locale
    for name in files.names("ls-files", "-z", "--others", "--ignored", *options):
        if not name.endswith("/") and closed.isdisjoint(Path(name).parents):
            yield name


def _copy(source: Path, target: Path, name: str) -> bool:
    """Copy a file, or a link as a link. Never write through a link that the commit holds."""
    place = target / name
    if os.path.lexists(place) or place.parent.resolve() != place.parent:
        return False
    place.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source / name, place, follow_symlinks=False)
    return True


def _clear(record: WorktreeRecord) -> None:
    for folder in filter(None, (record.git_folder(), Path(record.path))):
        for parent, children, _ in os.walk(folder):  # a module cache makes its folders read-only
            for child in (Path(parent, name) for name in children):
                if not child.is_symlink() and not os.access(child, os.R_OK | os.W_OK | os.X_OK):
                    child.chmod(0o700)
        if folder.exists():
            shutil.rmtree(folder)


class CheckoutFiller:
    """Gives a new worktree the submodules and Git LFS files that its repository already has. Nothing is fetched."""

    def __init__(self, git: Git, top: Path) -> None:
        self._git, self._top = git, top
        self.submodules: dict[str, str] = {}  # the commit of each one that was checked out, by its path from `top`
        self.large: dict[str, str] = {}  # the SHA-256 of each LFS file, likewise

    def fill(self, files: Git, commit: str, source: Path, store: Path, depth: int = 0) -> None:
        """`files` has just checked `commit` out. `source` is the original checkout, and `store` its git folder."""
        has_large = (store / "lfs" / "objects").is_dir()
        has_submodules = depth < MAX_SUBMODULE_DEPTH and (files.cwd / ".gitmodules").exists()
        entries = files.entries(commit) if has_large or has_submodules else {}
        if has_large:
            self._add_large(files, entries, store / "lfs" / "objects")
        for name, entry in entries.items() if has_submodules else ():
            if entry.mode == SUBMODULE_MODE and len(self.submodules) < MAX_SUBMODULES:
                self._add_submodule(source / name, files.cwd / name, entry.name, depth)

    def _add_large(self, files: Git, entries: Mapping[str, TreeEntry], objects: Path) -> None:
        filled = []
        for name in (name for name, _, value in files.attributes(entries, "filter") if value == "lfs"):
            path = files.cwd / name
            is_small = entries[name].mode in FILE_MODES and path.stat().st_size <= MAX_POINTER_BYTES
            if not (is_small and (pointer := _POINTER.match(path.read_bytes()))):
                continue
            stored = objects / (oid := pointer[1].decode())[:2] / oid[2:4] / oid
            # Commands can write to the store, so a link in it could lead to any file.
            is_plain_file = stored.is_file() and os.path.realpath(stored) == str(stored)
            if is_plain_file and stored.stat().st_size == int(pointer[2]):
                shutil.copyfile(stored, path)
                self.large[str(path.relative_to(self._top))] = oid
                filled.append(f"{entries[name].mode:o} {entries[name].name}\t{name}")
        if filled:  # with no size in the index, git compares each through its filter, and finds it unchanged
            files.names("update-index", "-z", "--index-info", given=filled)

    def _add_submodule(self, source: Path, path: Path, commit: str, depth: int) -> None:
        """Check out a submodule as a separate repository that borrows the original's objects."""
        if not (os.path.lexists(source / ".git") and source.resolve() == source and (folders := git_folders(source))):
            return
        theirs, own = self._git.within(folders[0]), self._git.within(path / ".git")
        if theirs.commit_named(commit) is None:
            return
        object_format = theirs.text("rev-parse", "--show-object-format")
        Git(self._git.program, path).run("init", "--quiet", "--template=", f"--object-format={object_format}")
        (path / ".git/objects/info/alternates").write_bytes(bytes(folders[0] / "objects") + b"\n")
        own.run("update-ref", "--no-deref", "HEAD", commit)
        with contextlib.suppress(ToolError):  # it may have no such remote
            own.run("remote", "add", "--", "origin", theirs.text("config", "remote.origin.url"))
        self.submodules[str(path.relative_to(self._top))] = commit
        with own.on_files(path) as empty:
            files = empty.with_index(path / ".git/index")
            files.run("read-tree", "--reset", "-u", commit)
            self.fill(files, commit, source, folders[0], depth + 1)
