"""Works out the commit that holds a session's changes and nothing else. Every function blocks.

Each file's changes are made again on its version in HEAD, and on its version in the index. The working files are only
read, so the user's unstaged work stays as it is, and their staged work stays staged.
"""

import contextlib
import os
import stat
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from moorage.checkpoints.mirror import read_blobs
from moorage.checkpoints.net_changes import FileHistory, NetChanges
from moorage.checkpoints.patches import MAX_COMPARED_BYTES, git_mode, shown_path
from moorage.checkpoints.versions import Version, blob_hash, blob_name, is_linked, linked_name
from moorage.core.credentials import keys_in
from moorage.core.errors import MoorageError
from moorage.core.text import clean
from moorage.features.landing.api import CommitPlan, LeftOut, PreparedCommit, StagedFile
from moorage.features.landing.repository import Repository, nul_separated
from moorage.workspace.dotenv_files import is_dotenv_name
from moorage.workspace.errors import first_few
from moorage.workspace.git import FILE_MODES, SUBMODULE_MODE, Git, TreeEntry, is_file
from moorage.workspace.line_merge import edit_different_lines, merge_lines, split_lines
from moorage.workspace.repository import checkout_root

MAX_FILES = 5000
MAX_READ_BYTES = 200 << 20

_CONVERTING_ATTRIBUTES = ("filter", "ident", "working-tree-encoding")
_KEY_FILES = (".netrc", ".pgpass", ".git-credentials", "id_rsa", "id_ecdsa", "id_ed25519")


class Blob(NamedTuple):
    """A file as git stores it."""

    mode: int
    data: bytes


class OverlapError(Exception):
    """The session changed lines that someone else has changed too."""


class _LeftOutError(Exception):
    """A file is not to be committed. The message says why."""


@dataclass
class Selection:
    """`changes` have each file's old and new version. The other fields are as in `PreparedCommit`."""

    repository: Repository
    parent: str | None
    is_complete: bool
    changes: dict[str, tuple[Blob | None, Blob | None]] = field(default_factory=dict)
    whole: list[str] = field(default_factory=list)
    bases: dict[str, tuple[str, ...]] = field(default_factory=dict)
    shared: list[str] = field(default_factory=list)
    staged: dict[str, Blob | None] = field(default_factory=dict)
    left_out: list[LeftOut] = field(default_factory=list)
    overlapping: list[str] = field(default_factory=list)

    def plan(self) -> CommitPlan:
        problem = (
            f"The session's changes to {first_few(self.overlapping)} overlap changes that someone else made. "
            "To commit both, add --with-mine."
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
            return PreparedCommit(
                plan=self.plan(),
                message=message,
                parent=self.parent,
                tree=git.text("write-tree"),
                whole=tuple(self.whole),
                bases=self.bases,
                shared=tuple(self.shared),
                staged=tuple(_written(git, self.staged)),
            )


def index_info(files: Sequence[StagedFile]) -> str:
    """Return the input of `git update-index -z --index-info`. Removals come first, to make room for the rest."""
    return "".join(f"{file.mode:o} {file.name}\t{file.path}\0" for file in sorted(files, key=lambda file: file.mode))


def _written(git: Git, blobs: dict[str, Blob | None]) -> list[StagedFile]:
    with tempfile.TemporaryDirectory(prefix="moorage-blobs-") as scratch:
        files = [Path(scratch, str(number)) for number in range(len(blobs))]
        for file, blob in zip(files, blobs.values(), strict=True):
            file.write_bytes(blob.data if blob else b"")
        given = b"".join(bytes(file) + b"\n" for file in files)
        names = git.text("hash-object", "-w", "--no-filters", "--stdin-paths", given=given).split()
    rows = zip(blobs.items(), names, strict=True)
    return [StagedFile(path=path, mode=blob.mode if blob else 0, name=name) for (path, blob), name in rows]


def select(net: NetChanges, repository: Repository, secrets: Sequence[str], *, with_mine: bool) -> Selection:
    repository.require_settled()
    if len(net.files) > MAX_FILES:
        message = f"The session changed more than {MAX_FILES:,} files. Commit them with git, or have git ignore some."
        raise MoorageError("too_large", message)
    with repository.shared.on_files(repository.top) as files:
        return _Selector(net, repository, files, secrets).run(with_mine=with_mine)


class _Selector:
    def __init__(self, net: NetChanges, repository: Repository, files: Git, secrets: Sequence[str]) -> None:
        self._net, self._top, self._files, self._secrets = net, repository.top, files, secrets
        self._selection = Selection(repository, parent := repository.head(), net.is_whole)
        self._committed = repository.git.entries(parent) if parent else {}
        self._staged = repository.staged()
        self._room = MAX_READ_BYTES
        self._names = {path: shown_path(path, str(self._top)) for path in (*net.files, *sorted(net.unsure))}
        inside = [name for path, name in self._names.items() if self._is_inside(path)]
        self._ignored = _ignored(files, [name for name in inside if name not in self._committed])
        rows = files.names("check-attr", "-z", "--stdin", *_CONVERTING_ATTRIBUTES, given=inside)
        pairs = zip(rows[::3], rows[2::3], strict=False)
        self._converted = {name for name, value in pairs if value not in ("unspecified", "unset")}
        self._stored = self._read_stored([name for name in inside if name not in self._converted])

    def run(self, *, with_mine: bool) -> Selection:
        for path, name in self._names.items():
            try:
                self._consider(path, name, with_mine=with_mine)
            except _LeftOutError as reason:
                self._selection.left_out.append(LeftOut(path=clean(name), reason=str(reason)))
            except OverlapError:
                self._selection.overlapping.append(name)
        return self._selection

    def _is_inside(self, path: str) -> bool:
        parent = Path(path).parent
        return ".git" not in Path(path).parts[len(self._top.parts) :] and checkout_root(parent) == self._top

    def _read_stored(self, names: Sequence[str]) -> dict[str, bytes]:
        """Return the contents that HEAD and the index have for these files, but for those that are too large."""
        entries = (tree.get(name) for name in names for tree in (self._committed, self._staged))
        wanted = "".join({f"{entry.name}\n" for entry in entries if entry and entry.mode != SUBMODULE_MODE})
        listed = self._files.text("cat-file", "--batch-check", given=wanted.encode()).splitlines()
        sizes = {row[0]: int(row[2]) for row in map(str.split, listed) if len(row) == 3}
        fitting = [name for name, size in sizes.items() if self._has_room(size)]
        return dict(zip(fitting, read_blobs(self._files, fitting), strict=True))

    def _has_room(self, size: int | None) -> bool:
        if size is None or size > min(self._room, MAX_COMPARED_BYTES):
            return False
        self._room -= size
        return True

    def _consider(self, path: str, name: str, *, with_mine: bool) -> None:
        history, committed = self._net.files.get(path), self._committed.get(name)
        if history and history.before == history.after and (committed is None or history.is_private):
            return
        if committed is None and not os.path.lexists(path):
            return
        if not self._is_inside(path):
            raise _LeftOutError("it is not in this repository")
        if name in self._ignored:
            raise _LeftOutError("git ignores it")
        if history is None:
            raise _LeftOutError("someone else may have changed it")
        if clean(name) != name:
            raise _LeftOutError("its name is not valid UTF-8")
        is_key_file = is_dotenv_name(Path(name).name) or Path(name).name in _KEY_FILES
        if history.is_private or (is_key_file and history.after):
            raise _LeftOutError("it is private, or may hold secrets")
        if committed is None and history.before and name not in self._staged:
            raise _LeftOutError("it was there before the session, and is not in git")
        if self._can_merge(name, history):
            self._merge(name, history, with_mine=with_mine)
        else:
            self._take_whole(name, history)

    def _can_merge(self, name: str, history: FileHistory) -> bool:
        entries = filter(None, (self._committed.get(name), self._staged.get(name)))
        is_plain = name not in self._converted and all(entry.name in self._stored for entry in entries)
        sizes = [self._net.size(version) for version in set(history.versions) if version]
        path = self._top / name
        sizes += [size if (size := path.lstat().st_size) <= MAX_COMPARED_BYTES else None] if is_file(path) else []
        return is_plain and None not in sizes and self._has_room(max(filter(None, sizes), default=0))

    def _merge(self, name: str, history: FileHistory, *, with_mine: bool) -> None:
        committed, staged = self._blob(self._committed.get(name)), self._blob(self._staged.get(name))
        working = self._cleaned(name, _working_blob(self._top / name), committed)
        if working == committed:
            return
        versions = [
            self._cleaned(name, self._saved_blob(each), committed) for each in history.versions[history.clean_from :]
        ]
        try:
            if history.clean_from and committed not in versions:
                raise OverlapError
            new = self._moved(history, versions) if committed is None else replay(versions, committed)
            new_staged = new if new == committed else _staged_after(versions, committed, new, staged)
        except OverlapError:
            if not with_mine:
                raise
            if staged not in (committed, working, *versions):
                raise _LeftOutError("you have staged another version of it") from None
            new = new_staged = working
        if new == committed:
            return
        if new and self._adds_secret(new.data, committed.data if committed else b""):
            raise _LeftOutError("the session put a secret in it")
        if new_staged != new:
            self._selection.staged[name] = new_staged
        if working != new:
            self._selection.shared.append(name)
        self._selection.changes[name] = (committed, new)

    def _moved(self, history: FileHistory, versions: Sequence[Blob | None]) -> Blob | None:
        """Return a new file's version. One that the session only moved here leaves out the user's edits to it."""
        arrived = history.versions[1] if history.before is None and not history.clean_from else None
        if (origin := self._origins.get(arrived.content) if arrived else None) is None:
            return replay(versions, None)
        if (entry := self._committed.get(origin)) is None or entry.name not in self._stored:
            raise _LeftOutError(f"it was {clean(origin)}, which is not in git")
        return replay(versions[1:], self._blob(entry))

    @cached_property
    def _origins(self) -> dict[str, str]:
        """The names of the files that the session removed, by the content that they had before it."""
        removed = (each for each in self._net.files.values() if each.after is None)
        return {
            each.before.content: self._names[each.path]
            for each in removed
            if each.before and self._net.size(each.before)
        }

    def _take_whole(self, name: str, history: FileHistory) -> None:
        """Git's filters may run only in the sandbox, so such a file cannot be compared with HEAD here."""
        committed = self._committed.get(name)
        is_staged = committed is not None and self._staged.get(name) != committed
        if committed and not is_staged and name not in self._touched:
            return
        if history.clean_from or not _is_at(self._top / name, history.after):
            raise _LeftOutError("it has changed since, and is too large or filtered to be committed in part")
        if is_staged:
            raise _LeftOutError("it has staged changes, and is too large or filtered to be committed in part")
        self._selection.whole.append(name)
        hashes = tuple(version.content for version in history.versions if version)
        if committed and history.after and not any(map(is_linked, hashes)):
            self._selection.bases[name] = hashes

    @cached_property
    def _touched(self) -> set[str]:
        """The files whose size or times are not as the index has them. If git cannot tell, that is all of them."""
        index = self._files.with_index(self._selection.repository.git.folder / "index")
        listed = index.attempt("diff-files", "--name-only", "-z", "--ignore-submodules=all")
        return set(self._committed) if listed.returncode else set(map(os.fsdecode, listed.stdout.split(b"\0")))

    def _blob(self, entry: TreeEntry | None) -> Blob | None:
        return Blob(entry.mode, self._stored[entry.name]) if entry else None

    def _saved_blob(self, version: Version | None) -> Blob | None:
        return Blob(git_mode(version), self._net.read(version.content)) if version else None

    def _cleaned(self, name: str, blob: Blob | None, committed: Blob | None) -> Blob | None:
        """Convert line endings where `git add` would. It does not once a file is committed with CRLF."""
        if not blob or blob.mode not in FILE_MODES or b"\r\n" not in blob.data:
            return blob
        if committed and b"\r\n" in committed.data:
            return blob
        ways = (f"--path={name}", "--no-filters")
        hashes = {self._files.text("hash-object", "--stdin", way, given=blob.data) for way in ways}
        return blob if len(hashes) == 1 else Blob(blob.mode, blob.data.replace(b"\r\n", b"\n"))

    def _adds_secret(self, new: bytes, old: bytes) -> bool:
        after, before = new.decode(errors="replace"), old.decode(errors="replace")
        known = (secret for secret in self._secrets if "\0" not in secret)
        return any(secret in after and secret not in before for secret in (*known, *keys_in(after)))


def replay(versions: Sequence[Blob | None], onto: Blob | None) -> Blob | None:
    """Make the changes that lead through `versions` on another version, which may have the earlier ones already."""
    first, last = versions[0], versions[-1]
    if onto in versions or last is None:
        return last
    if onto is None:
        raise OverlapError
    for base in _nearest_first(versions, onto):
        is_contained = base == first or first is None or edit_different_lines(base.data, first.data, onto.data)
        if not is_contained:
            continue
        if first is None and set(split_lines(base.data)).isdisjoint(split_lines(onto.data)):
            break
        if (data := merge_lines(base.data, last.data, onto.data)) is None:
            break
        return Blob(onto.mode if base.mode == last.mode else last.mode, data)
    raise OverlapError


def _staged_after(
    versions: Sequence[Blob | None], committed: Blob | None, new: Blob | None, staged: Blob | None
) -> Blob | None:
    """What the user staged stays, even in a file that the session has deleted."""
    if staged in (committed, new):
        return new
    return staged if new is None and staged not in versions[1:] else replay(versions, staged)


def _nearest_first(versions: Sequence[Blob | None], other: Blob) -> Iterator[Blob]:
    theirs = Counter(split_lines(other.data))

    def distance(version: Blob) -> int:
        ours = Counter(split_lines(version.data))
        return (ours - theirs).total() + (theirs - ours).total()

    return iter(sorted(filter(None, versions), key=distance))


def _ignored(files: Git, names: Sequence[str]) -> Collection[str]:
    """This command refuses literal pathspecs, so each name gets a prefix that keeps it from being read as magic."""
    plain = Git(files.program, files.cwd, {**files.variables, "GIT_LITERAL_PATHSPECS": "0"})
    asked = [f"./{name}" for name in names if is_file(files.cwd / name)]
    found = plain.attempt("check-ignore", "--no-index", "-z", "--stdin", given=nul_separated(asked)).stdout
    return {os.fsdecode(name).removeprefix("./") for name in found.split(b"\0")}


def _working_blob(path: Path) -> Blob | None:
    if not is_file(path):
        return None
    if path.is_symlink():
        return Blob(stat.S_IFLNK, bytes(path.readlink()))
    with path.open("rb") as file:
        return Blob(git_mode(Version(os.fstat(file.fileno()).st_mode)), file.read())


def _is_at(path: Path, version: Version | None) -> bool:
    """Whether the working file has this version's content."""
    if version is None or not is_file(path):
        return version is None and not is_file(path)
    if path.is_symlink():
        return blob_name(bytes(path.readlink())) == version.content
    if is_linked(version.content):
        return linked_name(path.lstat()) == version.content
    with contextlib.suppress(OSError), path.open("rb") as file:
        digest = blob_hash(os.fstat(file.fileno()).st_size)
        while chunk := file.read(1 << 20):
            digest.update(chunk)
        return digest.hexdigest() == version.content
    return False
