"""Snapshots of a workspace, in a git repository of our own that lies in the root.

The workspace need not be a repository. If it is one, its index, refs and configuration are never read or written.
Every method blocks, so callers use a thread.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import stat
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from moorage.workspace.errors import Problem
from moorage.workspace.files import require_unmoved

MAX_FILE_BYTES = 20 << 20
MAX_NEW_FILES = 200_000
MAX_LOOSE_FILES = 100
GIT_SECONDS = 120

_EXACT_BYTES = "* -text -filter -ident -working-tree-encoding\n"
_ALWAYS_IGNORED = "node_modules/\n.venv/\n__pycache__/\n"
_OPTIONS = (
    "core.fsync=loose-object",
    "core.fsyncMethod=batch",
    "core.compression=1",
    "core.quotePath=false",
    "gc.auto=0",
    "gc.packRefs=false",
)


class Entry(Struct, frozen=True):
    mode: int
    name: str


class Difference(Struct, frozen=True):
    """None is a file that is not there."""

    path: str
    old: Entry | None
    new: Entry | None


class Checkpoints:
    def __init__(self, git: str | None, home: Path, workspace: Path) -> None:
        self.workspace = workspace
        self._git, self._home = git, home
        self._folder = home / hashlib.sha256(bytes(workspace)).hexdigest()[:16]

    def take(self, owner: str, hidden: Sequence[Path], budget: int) -> tuple[str, list[str]]:
        """The snapshot's name, and the files that were too large or unreadable to be in it."""
        with self._locked():
            require_unmoved(self.workspace)
            changed, skipped, size = self._changed(hidden)
            if len(changed) > MAX_NEW_FILES or size > budget:
                raise Problem(f"the workspace has {len(changed):,} new files of {size >> 20:,} MiB, which is too much")
            if skipped:
                self._run("update-index", "--force-remove", "-z", "--stdin", given=skipped)
            last = self._folder / "tree"
            if changed or skipped or not last.exists():
                last.unlink(missing_ok=True)
                as_one_pack = ("-c", "core.bigFileThreshold=0") if len(changed) > MAX_LOOSE_FILES else ()
                self._run(
                    *as_one_pack, "update-index", "--add", "--remove", "--replace", "-z", "--stdin", given=changed
                )
                last.write_bytes(self._run("write-tree"))
            require_unmoved(self.workspace)
            tree = last.read_text().strip()
            (self._folder / "refs" / f"{time.time_ns()}-{owner}").write_text(f"{tree}\n")
            if changed:
                self._keep_within(budget)
            return tree, skipped

    def differences(self, old: str, new: str) -> list[Difference]:
        def entry(mode: str, name: str) -> Entry | None:
            return Entry(int(mode, 8), name) if int(mode, 8) else None

        fields = _names(self._run("diff-tree", "-r", "-z", "--no-renames", old, new))
        rows = [(row[1:].split(), path) for row, path in zip(fields[::2], fields[1::2], strict=True)]
        return [Difference(path, entry(row[0], row[2]), entry(row[1], row[3])) for row, path in rows]

    def patch(self, old: str, new: str) -> str:
        return self._run("diff-tree", "-r", "-p", "--no-ext-diff", "--no-textconv", old, new).decode(errors="replace")

    def content(self, entry: Entry) -> bytes:
        return self._run("cat-file", "blob", entry.name)

    def ignored(self, paths: Sequence[str]) -> set[str]:
        return set(_names(self._run("check-ignore", "--no-index", "-z", "--stdin", given=paths, may_fail=True)))

    def forget(self, owner: str) -> None:
        if self._folder.exists():
            with self._locked():
                refs = list((self._folder / "refs").glob("*-*"))
                if all(ref.name.endswith(owner) for ref in refs):
                    shutil.rmtree(self._folder)
                else:
                    self._drop([ref for ref in refs if ref.name.endswith(owner)])

    def _changed(self, hidden: Sequence[Path]) -> tuple[list[str], list[str], int]:
        private = tuple(
            f"{path.relative_to(self.workspace)}/" for path in hidden if path.is_relative_to(self.workspace)
        )
        listing = ("ls-files", "-z", "--others", "--exclude-standard")
        pending, size = _names(self._run(*listing, "--modified")), 0
        changed: list[str] = []
        skipped: list[str] = []
        while pending and len(changed) <= MAX_NEW_FILES:
            if f"{(name := pending.pop())}/".startswith(private):
                continue
            if name.endswith("/"):  # a nested repository, whose files count like any others
                pending += [name + inner for inner in _names(self._run(*listing, within=name))]
                continue
            try:
                info = (self.workspace / name).lstat()
            except OSError:
                changed.append(name)
                continue
            is_readable = stat.S_ISREG(info.st_mode) and os.access(self.workspace / name, os.R_OK)
            is_kept = stat.S_ISLNK(info.st_mode) or (is_readable and info.st_size <= MAX_FILE_BYTES)
            (changed if is_kept else skipped).append(name)
            size += info.st_size * is_kept
        return sorted(changed), skipped, size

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
        for ref in refs:
            ref.unlink()
        self._run("gc", "--quiet", "--prune=now")
        self._measure()

    def _measure(self) -> None:
        counts = dict(line.split(": ") for line in self._run("count-objects", "-v").decode().splitlines())
        (self._folder / "size").write_text(str((int(counts["size"]) + int(counts["size-pack"])) << 10))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (attributes := self._folder / "info" / "attributes").exists():
                self._run("init", "--quiet", "--template=")
                attributes.parent.mkdir(exist_ok=True)
                attributes.with_name("exclude").write_text(_ALWAYS_IGNORED)
                attributes.write_text(_EXACT_BYTES)
            (self._folder / "index.lock").unlink(missing_ok=True)  # left by a crash
            yield

    def _run(self, *words: str, given: Sequence[str] = (), within: str = "", may_fail: bool = False) -> bytes:
        if self._git is None:
            raise Problem("git is not installed")
        tree = self.workspace / within
        environment = {"GIT_DIR": str(self._folder), "GIT_WORK_TREE": str(tree), "GIT_CONFIG_NOSYSTEM": "1"}
        environment |= {"GIT_INDEX_FILE": str(self._folder / "no-index")} if within else {}
        command = [self._git, *(word for option in _OPTIONS for word in ("-c", option)), *words]
        names = b"".join(os.fsencode(name) + b"\0" for name in given)
        try:
            done = subprocess.run(
                command, cwd=tree, env=environment, input=names, capture_output=True, timeout=GIT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise Problem(f"git took more than {GIT_SECONDS} s") from None
        if done.returncode and not may_fail:
            raise Problem(done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "git failed")
        return done.stdout


def _names(output: bytes) -> list[str]:
    return [os.fsdecode(name) for name in output.split(b"\0") if name]
