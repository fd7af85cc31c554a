"""Gives a new worktree the submodules and Git LFS files that its repository already has. Nothing is fetched."""

import contextlib
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from moorage.workspace.errors import ToolError
from moorage.workspace.git import FILE_MODES, SUBMODULE_MODE, Git, TreeEntry
from moorage.workspace.repository import git_folders

MAX_SUBMODULES = 200
MAX_SUBMODULE_DEPTH = 4
MAX_POINTER_BYTES = 1024

_POINTER = re.compile(rb"version https://git-lfs\S+\r?\noid sha256:([0-9a-f]{64})\r?\nsize (\d+)\r?\n")


class CheckoutFiller:
    """`submodules` has the commit of each one that was checked out, and `large` the SHA-256 of each LFS file.

    Both are keyed by the path from the worktree's `top`.
    """

    def __init__(self, git: Git, top: Path) -> None:
        self._git, self._top = git, top
        self.submodules: dict[str, str] = {}
        self.large: dict[str, str] = {}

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
        rows = files.names("check-attr", "-z", "--stdin", "filter", given=entries)
        filled = []
        for name in (name for name, value in zip(rows[::3], rows[2::3], strict=False) if value == "lfs"):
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
