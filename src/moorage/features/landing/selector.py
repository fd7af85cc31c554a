"""Works out the commit that holds a session's changes and nothing else. Every function blocks.

Each file's changes are made again on its version in HEAD, and on its version in the index. The working files are only
read, so the user's unstaged work stays as it is, and their staged work stays staged.
"""

import contextlib
import io
import os
import re
import stat
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from moorage.checkpoints.contents import MAX_ROW_BYTES
from moorage.checkpoints.mirror import read_blobs
from moorage.checkpoints.net_changes import FileHistory, NetChanges
from moorage.checkpoints.patches import MAX_COMPARED_BYTES, git_mode, shown_path
from moorage.checkpoints.versions import Version, blob_hash, blob_name, is_linked, linked_name
from moorage.core.errors import MoorageError
from moorage.core.text import clean
from moorage.features.landing.api import LeftOut
from moorage.features.landing.blobs import GitBlob, OverlapError
from moorage.features.landing.replay import FileStep, replay
from moorage.features.landing.repository import Repository
from moorage.features.landing.scanning import secrets_in
from moorage.features.landing.selection import Selection
from moorage.workspace.dotenv_files import is_dotenv_name
from moorage.workspace.git import FILE_MODES, SUBMODULE_MODE, Git, TreeEntry, is_file
from moorage.workspace.line_merge import split_lines
from moorage.workspace.repository import checkout_root

MAX_FILES = 5000
MAX_READ_BYTES = 200 << 20

_CONVERTING_ATTRIBUTES = ("filter", "ident", "working-tree-encoding")
_KEY_FILES = (".netrc", ".pgpass", ".git-credentials", "id_rsa", "id_ecdsa", "id_ed25519")


class _LeftOutError(Exception):
    """A file is not to be committed. The message says why."""


class _Removed(NamedTuple):
    """A file that the session removed, perhaps by moving it, and that may have held uncommitted work.

    `lines` are None unless it is text that can be read. `own_lines` are those that HEAD is known to lack.
    """

    name: str
    history: FileHistory
    lines: set[bytes] | None
    own_lines: set[bytes]

    @property
    def telling_lines(self) -> set[bytes]:
        return self.own_lines or self.lines or set()

    def may_be_in(self, name: str, gained: set[bytes] | None) -> bool:
        """Whether it may have gone into the file that gains these lines. None means that they are not known."""
        if self.lines is None:
            old, new = Path(self.name), Path(name)
            return gained is None or old.stem == new.stem or old.suffix == new.suffix
        if gained is None:
            return Path(self.name).suffix == Path(name).suffix
        shared = len(self.lines & gained)
        return bool(self.own_lines & gained) or 2 * shared >= min(len(self.lines), len(gained)) > 0


def select(net: NetChanges, repository: Repository, secrets: Sequence[str], *, with_mine: bool) -> Selection:
    repository.require_settled()
    if sum(history.before != history.after for history in net.files.values()) > MAX_FILES:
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
        self._commits_since, self._differences = cache(repository.commits_since), cache(repository.differences)
        self._trusts_modes = files.answer("config", "--type=bool", "core.filemode") != "false"
        self._names = {path: shown_path(path, str(self._top)) for path in (*net.files, *sorted(net.unsure))}
        inside = [name for path, name in self._names.items() if self._is_inside(path)]
        self._ignored = files.ignored(
            name for name in inside if name not in self._committed and is_file(self._top / name)
        )
        given = files.attributes(inside, *_CONVERTING_ATTRIBUTES)
        self._converted = {name for name, _, _ in given}
        self._encoded = {name for name, attribute, _ in given if attribute == "working-tree-encoding"}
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
        return self._read_blobs(filter(None, entries))

    def _read_blobs(self, entries: Iterable[TreeEntry]) -> dict[str, bytes]:
        wanted = "".join({f"{entry.name}\n" for entry in entries if entry.mode != SUBMODULE_MODE})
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
        if committed is None and not os.path.lexists(path):
            return
        if history and history.before == history.after and not self._may_need_restoring(name, history):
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
        can_merge = self._can_merge(name, history)
        is_untracked = committed is None and history.before and name not in self._staged
        if is_untracked and not (can_merge and None in history.versions and self._last_entry(name, history)):
            raise _LeftOutError("it was there before the session, and is not in git")
        if can_merge:
            self._merge(name, history, with_mine=with_mine)
            return
        if len(history.versions) > 2 and not history.clean_from and self._entries(name, history) == [committed]:
            history = replace(history, versions=(history.before, history.after))  # none between them was committed
        self._take_whole(name, history, with_mine=with_mine)

    def _entries(self, name: str, history: FileHistory) -> list[TreeEntry | None]:
        """Return the versions that HEAD has had of a file, from before the session changed it until now."""
        began_at = int(history.changes[0].at)  # it is 0 if it is not known
        commits = [*(self._commits_since(began_at) if began_at else ()), self._selection.parent]
        links = (self._differences(old, new) for old, new in pairwise(commits) if old != new)
        changes = [link[name] for link in links if name in link]
        entries = [*(old for old, _ in changes), self._committed.get(name)]
        return entries[1:] if commits[0] is None and history.before and changes else entries

    def _last_entry(self, name: str, history: FileHistory) -> TreeEntry | None:
        """Return git's last version of a file, even if its deletion has been committed since the session began."""
        return self._committed.get(name) or next(filter(None, reversed(self._entries(name, history))), None)

    def _may_need_restoring(self, name: str, history: FileHistory) -> bool:
        """Whether a commit may hold changes to a file that the session has since put back as it found it."""
        committed = self._committed.get(name)
        if history.is_private or not (committed or (history.before and self._is_inside(history.path))):
            return False
        if committed and history.before and committed.name == history.before.content:
            return True  # only the mode can differ, which is cheaper to compare than to look up
        return len(self._entries(name, history)) > 1

    def _can_merge(self, name: str, history: FileHistory) -> bool:
        entries = filter(None, (self._committed.get(name), self._staged.get(name)))
        is_plain = name not in self._converted and all(entry.name in self._stored for entry in entries)
        sizes = [self._net.size(version) for version in set(history.versions) if version]
        path = self._top / name
        is_plain = is_plain and self._are_saved(history)
        sizes += [size if (size := path.lstat().st_size) <= MAX_COMPARED_BYTES else None] if is_file(path) else []
        return is_plain and None not in sizes and self._has_room(max(filter(None, sizes), default=0))

    def _are_saved(self, history: FileHistory) -> bool:
        sides = {side for change in history.changes for side in (change.before, change.after) if side}
        return None not in map(self._net.size, sides)

    def _merge(self, name: str, history: FileHistory, *, with_mine: bool) -> None:
        committed, staged = self._blob(self._committed.get(name)), self._blob(self._staged.get(name))
        working = self._cleaned(name, _working_blob(self._top / name), committed)
        if working == committed:
            return
        steps = self._steps(name, history, committed)
        saved = [step.working for step in steps]
        steps += [FileStep(working, is_sessions=False)] if working != saved[-1] else []
        try:
            entries = [self._committed.get(name)] if saved[0] == committed else self._entries(name, history)
            commits = self._blobs(entries)
            if origin := self._origin(name, history):
                steps, commits = self._after_origin(origin, steps, commits)
            if (new := replay(steps, commits)) == committed:
                return
            if new and new != commits[-1]:
                sources = self._sources(name, _gained(new, commits[-1]))
                self._require_committed([each for each in sources if each.history != origin], with_mine=with_mine)
            if staged in (committed, new):
                new_staged = new
            elif new is None and staged not in saved[1:]:  # what the user staged stays, even in a deleted file
                new_staged = staged
            else:
                new_staged = replay(steps, [*commits, staged])
        except OverlapError:
            if not with_mine:
                raise
            if staged not in (committed, working, *saved):
                raise _LeftOutError("you have staged another version of it") from None
            new = new_staged = working
        if new and self._adds_secret(new.data, committed.data if committed else b""):
            raise _LeftOutError("the session put a secret in it")
        if new_staged != new:
            self._selection.staged[name] = new_staged
        if working != new:
            self._selection.shared.append(name)
        self._selection.changes[name] = (committed, new)

    def _steps(self, name: str, history: FileHistory, committed: GitBlob | None) -> list[FileStep]:
        @cache
        def blob(version: Version | None) -> GitBlob | None:
            return self._cleaned(name, self._saved_blob(version), committed)

        steps: list[FileStep] = []
        for change in history.changes:
            if not steps or steps[-1].working != blob(change.before):
                steps.append(FileStep(blob(change.before), is_sessions=False))
            steps.append(FileStep(blob(change.after), is_sessions=True))
        return steps

    def _origin(self, name: str, history: FileHistory) -> FileHistory | None:
        """Return the file that the session moved here, so that the user's edits to that one are left out too."""
        if history.before or not (arrived := history.changes[0].after):
            return None
        if not (origin := self._origins.get(arrived.content)):
            lines = _lines(self._net.read(arrived.content))
            sources = [each for each in self._removed if lines and each.may_be_in(name, lines)]
            origin = sources[0].history if len(sources) == 1 and sources[0].lines else None
        return origin if origin and self._names[origin.path] not in self._converted else None

    def _after_origin(
        self, origin: FileHistory, steps: list[FileStep], commits: list[GitBlob | None]
    ) -> tuple[list[FileStep], list[GitBlob | None]]:
        """Return a moved file's steps and commits under both its names."""
        name = self._names[origin.path]
        earlier = self._blobs(filter(None, self._entries(name, origin)))
        if not (commits := [*earlier, *filter(None, commits)]):
            raise _LeftOutError(f"it was {clean(name)}, which is not in git")
        if not self._are_saved(origin):
            raise OverlapError
        return [*(step for step in self._steps(name, origin, commits[0]) if step.working), *steps[1:]], commits

    def _sources(self, name: str, gained: set[bytes] | None) -> list[_Removed]:
        """Return the removed files whose uncommitted work may now be in this one."""
        found = [each for each in self._removed if each.name != name and each.may_be_in(name, gained)]
        if name not in self._committed:
            return found
        # If only the new name is in HEAD, the move may be committed already. Only the lines can show that it is not.
        return [each for each in found if each.name in self._committed or (gained or set()) & each.telling_lines]

    @cached_property
    def _removed(self) -> list[_Removed]:
        gone = {
            self._names[path]: history
            for path, history in self._net.files.items()
            if history.before and None in history.versions and self._is_inside(path)
        }
        ignored = self._files.ignored(name for name in gone if name not in self._committed and self._is_direct(name))
        removed = []
        for name, history in gone.items():
            versions = history.versions[history.clean_from :]
            first, entry = next(filter(None, versions), None), self._last_entry(name, history)
            if first is None or name in ignored or self._is_known_clean(name, history):
                continue
            old = self._blob(entry) if entry and self._load([entry]) else None
            blob = self._cleaned(name, self._saved_blob(first), old) if self._has_room(self._net.size(first)) else None
            if blob and old and blob.data == old.data:
                continue
            lines, committed = _lines(blob.data) if blob else None, _lines(old.data) if old else None
            own = lines - committed if lines and committed is not None else set()
            removed.append(_Removed(name, history, lines, own))
        return removed

    def _is_direct(self, name: str) -> bool:
        """Git refuses to look up a name that lies behind a link."""
        return (parent := (self._top / name).parent).resolve() == parent

    def _is_known_clean(self, name: str, history: FileHistory) -> bool:
        """Whether HEAD has one of the file's versions. The index vouches for a version that was too large to hash."""
        if (committed := self._last_entry(name, history)) is None:
            return False
        contents = [version.content for version in history.versions[history.clean_from :] if version]
        stamps = [_index_stamp(content) for content in contents if is_linked(content)]
        if stamps and self._staged.get(name) == committed and self._selection.repository.staged_stamp(name) in stamps:
            return True
        return committed.name in contents

    def _require_committed(self, sources: Sequence[_Removed], *, with_mine: bool) -> None:
        """Refuse a file that may come from these, unless git can yet show that they had no uncommitted work."""
        for source in () if with_mine else sources:
            if source.name not in self._converted or source.name not in self._committed:
                raise OverlapError
            self._check_in_sandbox(source.name, source.history)

    def _check_in_sandbox(self, name: str, history: FileHistory) -> None:
        """Have the commit fail unless HEAD's version, with git's filters applied, is one of the session's."""
        hashes = tuple(version.content for version in history.versions[history.clean_from :] if version)
        if not hashes or is_linked(hashes[0]):
            raise OverlapError
        self._selection.bases[name] = hashes

    @cached_property
    def _origins(self) -> dict[str, FileHistory]:
        """The files that the session removed, by the content that they had before it."""
        removed = (each for each in self._net.files.values() if each.after is None)
        return {each.before.content: each for each in removed if each.before and self._net.size(each.before)}

    def _take_whole(self, name: str, history: FileHistory, *, with_mine: bool) -> None:
        """Git's filters may run only in the sandbox, so such a file cannot be compared with HEAD here."""
        committed = self._committed.get(name)
        is_staged = committed is not None and self._staged.get(name) != committed
        if committed and not is_staged and name not in self._touched:
            return
        if history.clean_from or not _is_at(self._top / name, history.after):
            raise _LeftOutError("it has changed since, and is too large or filtered to be committed in part")
        if is_staged:
            raise _LeftOutError("it has staged changes, and is too large or filtered to be committed in part")
        if history.after:
            size = self._net.size(history.after)
            lines = _lines(self._net.read(history.after.content)) if self._removed and size is not None else None
            self._require_committed(self._sources(name, lines), with_mine=with_mine)
            if committed and not with_mine and not self._is_known_clean(name, history):
                self._check_in_sandbox(name, history)
            if self._whole_adds_secret(name, history.before if committed else None):
                self._selection.bases.pop(name, None)
                raise _LeftOutError("the session put a secret in it")
        self._selection.whole.append(name)

    def _whole_adds_secret(self, name: str, before: Version | None) -> bool:
        """If the earlier version was not saved, every secret counts as new."""
        path, contents, is_wide = self._top / name, self._net.contents, name in self._encoded
        with io.BytesIO(bytes(path.readlink())) if path.is_symlink() else path.open("rb") as file:
            found = secrets_in(file, self._secrets, is_wide=is_wide)
        if found and before and (size := contents.size(before.content)) is not None:
            is_row = size <= MAX_ROW_BYTES
            with (
                io.BytesIO(contents.read(before.content))
                if is_row
                else (contents.folder / before.content).open("rb") as old
            ):
                found -= secrets_in(old, self._secrets, is_wide=is_wide)
        return bool(found)

    @cached_property
    def _touched(self) -> set[str]:
        return self._selection.repository.touched(self._files)

    def _blob(self, entry: TreeEntry | None) -> GitBlob | None:
        return GitBlob(entry.mode, self._stored[entry.name]) if entry else None

    def _blobs(self, entries: Iterable[TreeEntry | None]) -> list[GitBlob | None]:
        if not self._load(filter(None, entries := list(entries))):
            raise OverlapError
        return list(map(self._blob, entries))

    def _load(self, entries: Iterable[TreeEntry]) -> bool:
        """Return whether there was room to read them all."""
        if missing := [entry for entry in entries if entry.name not in self._stored]:
            self._stored |= self._read_blobs(missing)
        return all(entry.name in self._stored for entry in missing)

    def _saved_blob(self, version: Version | None) -> GitBlob | None:
        return GitBlob(git_mode(version), self._net.read(version.content)) if version else None

    def _cleaned(self, name: str, blob: GitBlob | None, committed: GitBlob | None) -> GitBlob | None:
        """Set the mode and line endings as `git add` would. It keeps the endings once a file is committed with CRLF."""
        if not blob or blob.mode not in FILE_MODES:
            return blob
        if not self._trusts_modes:
            blob = blob._replace(mode=committed.mode if committed and committed.mode in FILE_MODES else FILE_MODES[0])
        if b"\r\n" not in blob.data or (committed and b"\r\n" in committed.data):
            return blob
        ways = (f"--path={name}", "--no-filters")
        hashes = {self._files.text("hash-object", "--stdin", way, given=blob.data) for way in ways}
        return blob if len(hashes) == 1 else GitBlob(blob.mode, blob.data.replace(b"\r\n", b"\n"))

    def _adds_secret(self, new: bytes, old: bytes) -> bool:
        found = secrets_in(io.BytesIO(new), self._secrets)
        return bool(found and found - secrets_in(io.BytesIO(old), self._secrets))


def _lines(data: bytes) -> set[bytes] | None:
    """Return the lines that hold a letter or a digit, without indentation, or None for a binary file."""
    if b"\0" in data:
        return None
    return {line.strip() for line in split_lines(data) if re.search(rb"[\w\x80-\xff]", line)}


def _gained(new: GitBlob, old: GitBlob | None) -> set[bytes] | None:
    lines = _lines(new.data)
    return lines and lines - (_lines(old.data if old else b"") or set())


def _index_stamp(linked: str) -> tuple[int, ...]:
    """Return a `linked_name` in the form of `Repository.staged_stamp`. The index keeps 32 bits of each number."""
    inode, size, time = map(int, linked.removeprefix("@").split("-", 2))
    return tuple(number % (1 << 32) for number in (*divmod(time, 10**9), inode, size))


def _working_blob(path: Path) -> GitBlob | None:
    if not is_file(path):
        return None
    if path.is_symlink():
        return GitBlob(stat.S_IFLNK, bytes(path.readlink()))
    with path.open("rb") as file:
        return GitBlob(git_mode(Version(os.fstat(file.fileno()).st_mode)), file.read())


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
