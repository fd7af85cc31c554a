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
import shutil
import stat
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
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
_UNTRACKED = ("ls-files", "-z", "--others", "--exclude-standard")
_SETUP = {
    "config": "[core]\nfsync = loose-object\nfsyncMethod = batch\ncompression = 1\n"
    "[gc]\npackRefs = false\nwriteCommitGraph = false\n[user]\nname = Moorage\nemail = moorage@localhost\n",
    "info/exclude": "node_modules/\n.venv/\n__pycache__/\n",
    "info/attributes": "* -text -filter -ident -working-tree-encoding\n",  # last, since it marks the set-up as done
}


class Notes(Struct, frozen=True):
    """`unsaved` has the size and time of each ignored, huge or unreadable file. An ignored folder ends in a slash."""

    modes: Mapping[str, int]
    unsaved: Mapping[str, str]

    def omits(self, path: str) -> bool:
        return path in self.unsaved or any(f"{folder}/" in self.unsaved for folder in Path(path).parents)

    def with_mode(self, path: str, entry: Entry | None) -> Entry | None:
        return entry and Entry(self.modes.get(path, entry.mode), entry.name)


class Difference(Struct, frozen=True):
    """None is a file that is not there."""

    path: str
    old: Entry | None
    new: Entry | None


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

    def take(self, owner: str, hidden: Sequence[Path], budget: int) -> str:
        """The snapshot's name."""
        private = tuple(f"{p.relative_to(self.workspace)}/" for p in hidden if p.is_relative_to(self.workspace))
        last = self._folder / "last"  # the latest snapshot's name and notes, for as long as the index is that snapshot
        with self._locked():
            require_unmoved(self.workspace)
            with ThreadPoolExecutor() as pool:  # each listing is a walk of its own
                untracked, listing = pool.submit(self._git.names, *_UNTRACKED), pool.submit(self._git.ignored)
                changed, skipped = self._changed(self._touched(), untracked.result(), private, budget)
                ignored = listing.result()
            modes = self._update_modes(changed)
            if changed or skipped:
                last.unlink(missing_ok=True)
                self._update_index(changed, skipped)
                if untracked.result():  # git looks into a nested repository only once the index has a file of it
                    ignored = self._git.ignored()
            notes = json.dumps(asdict(Notes(modes, self._unsaved(ignored, skipped, private))), sort_keys=True)
            name, _, old_notes = last.read_text().partition("\n") if last.exists() else ("", "", "")
            if is_new := notes != old_notes:
                name = self._git.text("commit-tree", self._git.text("write-tree"), given=notes.encode())
                last.write_text(f"{name}\n{notes}")
            require_unmoved(self.workspace)
            (self._folder / "refs" / f"{time.time_ns()}-{owner}").write_text(f"{name}\n")
            if is_new:
                self._keep_within(budget)
            return name

    def save_history(self, budget: int) -> None:
        with self._locked():
            if history.save(self._plain_git, self._history, budget // HISTORY_SHARE):
                self._keep_within(budget)

    def lost_history(self) -> Path | None:
        with self._locked():
            return history.set_aside_if_lost(self._plain_git, self._history)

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
        return self._git.run("diff-tree", "-r", "-p", old, new).decode(errors="replace")

    def content(self, entry: Entry) -> bytes:
        return self._git.run("cat-file", "blob", entry.name)

    def forget(self, owner: str) -> None:
        if self._folder.exists():
            with self._locked():
                refs = list((self._folder / "refs").glob("*-*"))
                if all(ref.name.endswith(owner) for ref in refs):
                    shutil.rmtree(self._folder)
                else:
                    self._drop([ref for ref in refs if ref.name.endswith(owner)])

    def _touched(self) -> dict[str, str]:
        """Git's letter for each saved file that no longer looks the same, if only in its times or permissions."""
        fields = self._git.names("diff-files", "-z", "--name-status")
        return dict(zip(fields[1::2], fields[::2], strict=True))

    def _changed(
        self, statuses: Mapping[str, str], untracked: Sequence[str], private: tuple[str, ...], budget: int
    ) -> tuple[dict[str, int | None], list[str]]:
        """The mode of each file that has changed, or None if it is gone. Then those that cannot be saved."""
        pending = [*untracked, *(name for name, status in statuses.items() if status != "D")]
        changed: dict[str, int | None] = {name: None for name, status in statuses.items() if status == "D"}
        skipped: list[str] = []
        size = 0
        while pending and len(changed) <= MAX_NEW_FILES:
            if f"{(name := pending.pop())}/".startswith(private):
                continue
            if name.endswith("/"):  # a nested repository, whose files count like any others
                pending += [name + inner for inner in self._within(name).names(*_UNTRACKED)]
            elif (info := self._look(name)) is None or stat.S_ISDIR(info.st_mode):
                changed[name] = None
            elif self._can_save(name, info):
                changed[name], size = saved_mode(info.st_mode), size + info.st_size
            else:
                skipped.append(name)
        if len(changed) > MAX_NEW_FILES or size > budget:
            raise Problem(f"the workspace has {len(changed):,} new files of {size >> 20:,} MiB, which is too much")
        return changed, skipped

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
            file.with_suffix(".new").write_text(json.dumps(new))
            file.with_suffix(".new").replace(file)
        return new

    def _update_index(self, changed: Mapping[str, int | None], skipped: Sequence[str]) -> None:
        if gone := [*skipped, *(name for name, mode in changed.items() if mode is None)]:
            self._git.update("--force-remove", gone)
        if present := sorted(name for name, mode in changed.items() if mode):
            as_one_pack = ("-c", "core.bigFileThreshold=0") if len(present) > MAX_LOOSE_FILES else ()
            self._git.names(
                *as_one_pack, "update-index", "--add", "--remove", "--replace", "-z", "--stdin", given=present
            )

    def _unsaved(self, ignored: Sequence[str], skipped: Sequence[str], private: tuple[str, ...]) -> dict[str, str]:
        names = [name for name in ignored if not f"{name}/".startswith(private)]
        if len(names) > MAX_NEW_FILES:
            raise Problem(f"the workspace has {len(names):,} ignored files, which is too many")
        infos = {name: None if name.endswith("/") else self._look(name) for name in (*names, *skipped)}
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
            shutil.rmtree(others.pop(0).parent, ignore_errors=True)
        while size(self._folder) > budget and len(refs := sorted((self._folder / "refs").glob("*-*"))) > 2:
            self._drop(refs[: len(refs) // 2])

    def _drop(self, refs: Sequence[Path]) -> None:
        for file in (self._folder / "last", *refs):
            file.unlink(missing_ok=True)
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
            if not (self._folder / "info/attributes").exists():
                self._git.run("init", "--quiet", "--template=")
                (self._folder / "info").mkdir(exist_ok=True)
                for name, text in _SETUP.items():
                    with (self._folder / name).open("a") as file:
                        file.write(text)
            (self._folder / "index.lock").unlink(missing_ok=True)  # left by a crash
            yield
