"""Snapshots of a workspace, in a git repository of our own that lies in the root.

A snapshot is a commit with no parent. Its message holds what a tree cannot: unusual permissions, and the files that
were left out. The workspace need not be a repository. If it is one, nothing in its git folder is ever written.
Every method blocks, so callers use a thread.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from moorage.workspace import history
from moorage.workspace.errors import Problem
from moorage.workspace.files import require_unmoved
from moorage.workspace.git import Entry, Git

MAX_FILE_BYTES = 20 << 20
MAX_NEW_FILES = 200_000
MAX_LOOSE_FILES = 100
HISTORY_SHARE = 16  # one copy of a repository's history may take this part of the budget
GIT_SECONDS = 120

USUAL_MODES = (0o100644, 0o100664, 0o100755, 0o100775)
_WALK = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignored=matching")
_UNOPENED = re.compile(r"could not open directory '(.+?)/?': [^\n']+\n", re.DOTALL)
_PIECE = re.compile("^(?=diff --git )", re.MULTILINE)
_IDENTITY = ("-c", "user.name=Moorage", "-c", "user.email=moorage@localhost")
_WORKING_FILES = ("last", "index", "modes.json", "HEAD")  # without these, the next snapshot only takes longer
_SET_UP_MARK = "info/attributes"  # it is written last, and removed first
_SETUP = {
    "config": "[core]\nfsync = loose-object\nfsyncMethod = batch\ncompression = 1\n"
    "[gc]\npackRefs = false\nwriteCommitGraph = false\n",
    "info/exclude": "node_modules/\n.venv/\n__pycache__/\n",
    _SET_UP_MARK: "* -text -filter -ident -working-tree-encoding\n",
}


class Notes(Struct, frozen=True):
    """`unsaved` has the size and time of each ignored, huge or unreadable file.

    A name that ends in a slash was not looked into: an ignored or unreadable folder, or a hidden path.
    """

    modes: Mapping[str, int]
    unsaved: Mapping[str, str]

    def omits(self, path: str) -> bool:
        return path in self.unsaved or any(f"{name}/" in self.unsaved for name in (path, *Path(path).parents))

    def with_mode(self, path: str, entry: Entry | None) -> Entry | None:
        return entry and Entry(self.modes.get(path, entry.mode), entry.name)


class Difference(Struct, frozen=True):
    """None is a file that is not there."""

    path: str
    old: Entry | None
    new: Entry | None


class _Survey(Struct):
    """`changed` has the mode of each file that differs from the index, or None if it is gone or hidden."""

    changed: dict[str, int | None] = {}
    unsavable: list[str] = []
    ignored: list[str] = []
    now_folders: list[str] = []


def saved_mode(mode: int) -> int:
    """What a snapshot keeps of a file's mode. The usual ones are told apart only as git does it."""
    if stat.S_ISLNK(mode):
        return stat.S_IFLNK
    return mode & ~stat.S_IWGRP if mode in USUAL_MODES else mode & ~0o7000


class Checkpoints:
    def __init__(self, program: str, home: Path, workspace: Path) -> None:
        self.workspace, self._home = workspace, home
        self._folder = home / hashlib.sha256(bytes(workspace)).hexdigest()[:16]
        self._history = self._folder / "history"
        self._plain_git = Git(program, workspace, seconds=GIT_SECONDS)
        places = dict.fromkeys(("GIT_DIR", "HOME", "XDG_CONFIG_HOME"), str(self._folder))  # so no setting of the user's
        variables = places | {"GIT_WORK_TREE": str(workspace), "GIT_CONFIG_NOSYSTEM": "1"}
        self._git = replace(self._plain_git, variables=variables)

    def take(self, owners: Sequence[str], hidden: Sequence[Path], budget: int) -> str:
        """The snapshot's name. It is kept for each of these sessions."""
        private = tuple(f"{p.relative_to(self.workspace)}/" for p in hidden if p.is_relative_to(self.workspace))
        last = self._folder / "last"  # the latest snapshot's name and notes, for as long as the index is that snapshot
        with self._locked():
            require_unmoved(self.workspace)
            found = self._survey(private, budget)
            if found.now_folders:  # git may be silent on a folder while the index has a file of that name
                last.unlink(missing_ok=True)
                self._update_modes(dict.fromkeys(found.now_folders))
                self._git.update("--force-remove", found.now_folders)
                found = self._survey(private, budget)
            notes = json.dumps(asdict(Notes(self._update_modes(found.changed), self._unsaved(found))), sort_keys=True)
            if found.changed or found.unsavable:
                last.unlink(missing_ok=True)
                self._update_index(found)
            name, _, old_notes = last.read_text().partition("\n") if last.exists() else ("", "", "")
            if is_new := notes != old_notes:
                name = self._git.text(*_IDENTITY, "commit-tree", self._git.text("write-tree"), given=notes.encode())
                _replace(self._folder / "HEAD", f"{name}\n")  # or `git status` would list every file as new
                last.write_text(f"{name}\n{notes}")
            require_unmoved(self.workspace)
            for owner in owners:
                _replace(self._folder / "refs" / f"{name}-{owner}", f"{name}\n")
            if is_new:
                self._keep_within(budget)
            return name

    def save_history(self, budget: int) -> None:
        with self._locked():
            if history.save(self._plain_git, self._history, budget // HISTORY_SHARE):
                self._keep_within(budget)

    def lost_history(self) -> dict[Path, float]:
        with self._locked():
            return history.lost(self._plain_git, self._history)

    def notes(self, name: str) -> Notes:
        return Notes(**json.loads(self._git.run("cat-file", "commit", name).partition(b"\n\n")[2]))

    def differences(self, old: str, new: str) -> list[Difference]:
        pairs, before, after = self._git.differences(old, new), self.notes(old), self.notes(new)
        if only_in_mode := {path for path, _ in before.modes.items() ^ after.modes.items()} - pairs.keys():
            entries = self._git.entries(new)
            pairs |= {path: (entries[path], entries[path]) for path in only_in_mode & entries.keys()}
        return [
            Difference(path, before.with_mode(path, was), after.with_mode(path, now))
            for path, (was, now) in sorted(pairs.items())
        ]

    def patch(self, old: str, new: str) -> str:
        """A file that one snapshot left out is only named: it was not made or deleted, and it may be private."""
        before, after = self.notes(old), self.notes(new)
        shown: list[str] = []
        pieces = _PIECE.split(self._git.run("diff-tree", "-r", "-p", old, new).decode(errors="replace"))[1:]
        by_file = groupby(pieces, lambda piece: piece.partition("\n")[0])  # a file that becomes a link has two
        for (path, (was, now)), (heading, own) in zip(self._git.differences(old, new).items(), by_file, strict=True):
            is_unseen = (not was and before.omits(path)) or (not now and after.omits(path))
            shown += [_not_compared(heading)] if is_unseen else list(own)
        return "".join(shown)

    def content(self, entry: Entry) -> bytes:
        return self._git.run("cat-file", "blob", entry.name)

    def forget(self, owner: str) -> None:
        if self._folder.exists():
            with self._locked():
                refs = self._refs()
                if all(ref.name.endswith(owner) for ref in refs):
                    _discard(self._folder)
                else:
                    self._drop([ref for ref in refs if ref.name.endswith(owner)])

    def _survey(self, private: tuple[str, ...], budget: int) -> _Survey:
        found = _Survey(changed=dict.fromkeys(self._indexed(private)), ignored=list(private))
        size, pending = 0, self._walk()
        while pending and len(found.changed) <= MAX_NEW_FILES:
            status, name = pending.pop()
            if f"{name}/".startswith(private):
                continue
            if status == "!":
                found.ignored.append(name)
            elif name.endswith("/"):  # a nested repository, whose files count like any others
                pending += [(row[0], name + row[3:]) for row in _status(self._within(name)) if row[0] in "?!"]
            elif (info := self._look(name)) and stat.S_ISDIR(info.st_mode):
                found.changed[name] = None
                found.now_folders.append(name)
            elif status == "D":
                found.changed[name] = None
            elif info and self._can_save(name, info):
                found.changed[name], size = saved_mode(info.st_mode), size + info.st_size
            else:
                found.unsavable.append(name)
        if len(found.changed) > MAX_NEW_FILES or size > budget:
            raise Problem(
                f"the workspace has {len(found.changed):,} new files of {size >> 20:,} MiB, which is too much"
            )
        if len(found.ignored) > MAX_NEW_FILES:
            raise Problem(f"the workspace has {len(found.ignored):,} ignored files, which is too many")
        return found

    def _indexed(self, private: tuple[str, ...]) -> list[str]:
        """The hidden files that the index has from a session that can see them."""
        names = self._git.names("ls-files", "-z", "--", *(name[:-1] for name in private)) if private else []
        return [name for name in names if f"{name}/".startswith(private)]

    def _walk(self) -> list[tuple[str, str]]:
        """Each path that differs from the index, with git's letter for how: D is deleted, ? new and ! ignored.

        `git status` is silent on a file of which only the permissions have changed, but it then rewrites the index.
        So it is given a copy, and only if it rewrites that is the original asked which files were touched.
        """
        index, copy = self._folder / "index", self._folder / "index-copy"
        inode = Path(shutil.copy2(index, copy)).stat().st_ino if index.exists() else None
        paths = {row[3:]: row[1] for row in _status(self._git.with_index(copy)) if row[1] != " "}
        if inode and copy.stat().st_ino != inode:
            touched = self._git.names("diff-files", "-z", "--name-only")
            paths = dict.fromkeys(touched, "M") | paths
            if not touched:  # git has only made sure of some very recent files, which it need not do again
                copy.replace(index)
        return [(letter, path) for path, letter in paths.items()]

    def _within(self, folder: str) -> Git:
        top = self.workspace / folder
        git = replace(self._git, cwd=top, variables={**self._git.variables, "GIT_WORK_TREE": str(top)})
        return git.with_index(self._folder / "no-index")

    def _look(self, name: str) -> os.stat_result | None:
        try:
            return (self.workspace / name).lstat()
        except OSError:
            return None

    def _can_save(self, name: str, info: os.stat_result) -> bool:
        is_readable = stat.S_ISREG(info.st_mode) and os.access(self.workspace / name, os.R_OK)
        return stat.S_ISLNK(info.st_mode) or (is_readable and info.st_size <= MAX_FILE_BYTES)

    def _update_modes(self, changed: Mapping[str, int | None]) -> dict[str, int]:
        """Before the index, which would otherwise be left by a crash with files whose modes nobody looks at again."""
        file = self._folder / "modes.json"
        old: dict[str, int] = json.loads(file.read_text()) if file.exists() else {}
        new = {
            name: mode for name, mode in {**old, **changed}.items() if mode and mode not in (*USUAL_MODES, stat.S_IFLNK)
        }
        if new != old:
            _replace(file, json.dumps(new))
        return new

    def _update_index(self, found: _Survey) -> None:
        if gone := [*found.unsavable, *(name for name, mode in found.changed.items() if mode is None)]:
            self._git.update("--force-remove", gone)
        if present := sorted(name for name, mode in found.changed.items() if mode):
            as_one_pack = ("-c", "core.bigFileThreshold=0") if len(present) > MAX_LOOSE_FILES else ()
            self._git.names(
                *as_one_pack, "update-index", "--add", "--remove", "--replace", "-z", "--stdin", given=present
            )

    def _unsaved(self, found: _Survey) -> dict[str, str]:
        infos = {name: None if name.endswith("/") else self._look(name) for name in (*found.ignored, *found.unsavable)}
        return {name: f"{info.st_size} {info.st_mtime_ns}" if info else "" for name, info in infos.items()}

    def _keep_within(self, budget: int) -> None:
        """Other workspaces' snapshots go first, the longest unused first, and then this one's oldest."""

        def size(folder: Path) -> int:
            with contextlib.suppress(OSError, ValueError):
                return int((folder / "size").read_text())
            return 0

        self._measure()
        others = sorted(set(self._home.glob("*/size")) - {self._folder / "size"}, key=os.path.getmtime)
        while others and size(self._folder) + sum(size(other.parent) for other in others) > budget:
            folder = others.pop(0).parent
            with contextlib.suppress(OSError), (folder / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # one that is in use is spared
                _discard(folder)
        while size(self._folder) > budget and len(refs := sorted(self._refs(), key=os.path.getmtime)) > 2:
            self._drop(refs[: len(refs) // 2])

    def _refs(self) -> list[Path]:
        return list((self._folder / "refs").glob("*-*"))

    def _drop(self, refs: Sequence[Path]) -> None:
        for ref in refs:
            ref.unlink()
        for ref in filter(_is_blank, self._refs()):
            _replace(ref, f"{ref.name.partition('-')[0]}\n")
        self._git.run("gc", "--quiet", "--prune=now")
        self._measure()

    def _measure(self) -> None:
        counts = dict(line.split(": ") for line in self._git.text("count-objects", "-v").splitlines())
        copies = sum(file.stat().st_size for file in self._history.glob("*"))
        (self._folder / "size").write_text(str(copies + ((int(counts["size"]) + int(counts["size-pack"])) << 10)))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (self._folder / _SET_UP_MARK).exists():
                for remnant in set(self._folder.iterdir()) - {self._folder / "lock"}:
                    shutil.rmtree(remnant) if remnant.is_dir() else remnant.unlink()
                self._git.run("init", "--quiet", "--template=")
                (self._folder / "info").mkdir()
                for name, text in _SETUP.items():
                    with (self._folder / name).open("a") as file:
                        file.write(text)
            for name in ("index.lock", "index-copy.lock"):  # left by a crash
                (self._folder / name).unlink(missing_ok=True)
            if any(_is_blank(self._folder / name) for name in _WORKING_FILES):
                for name in _WORKING_FILES[:-1]:
                    (self._folder / name).unlink(missing_ok=True)
                _replace(self._folder / "HEAD", "ref: refs/heads/none\n")
            yield


def _status(git: Git) -> list[str]:
    """A folder that git cannot open counts as ignored. Otherwise undo would take its files for new once it can be."""
    done = git.succeed(*_WALK)
    unopened = (f"!! {folder}/" for folder in _UNOPENED.findall(os.fsdecode(done.stderr)))
    return [*filter(None, os.fsdecode(done.stdout).split("\0")), *unopened]


def _not_compared(heading: str) -> str:
    """The heading has the name twice, quoted so that it fits on a line."""
    names = heading.removeprefix("diff --git ")
    name = names[: len(names) // 2].replace("a/", "", 1)
    return f"{heading}\nNot compared: {name} was ignored, hidden or too large before the turn or after it.\n"


def _discard(folder: Path) -> None:
    (folder / _SET_UP_MARK).unlink(missing_ok=True)
    shutil.rmtree(folder)


def _is_blank(file: Path) -> bool:
    """Our own files are not synced, so a power cut can leave one empty, or filled with zeros."""
    with contextlib.suppress(FileNotFoundError), file.open("rb") as opened:
        return not opened.read(1).strip(b"\0")
    return False


def _replace(file: Path, text: str) -> None:
    """Git takes no notice of a name that ends in .lock."""
    (new := file.with_name("new.lock")).write_text(text)
    new.replace(file)
