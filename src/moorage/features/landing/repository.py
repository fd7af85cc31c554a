"""Reads a session's repository from outside the sandbox, without running any program that it names. It all blocks."""

import os
import re
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

from moorage.core.errors import MoorageError
from moorage.workspace.git import EntryChange, Git, TreeEntry, git_program
from moorage.workspace.repository import checkout_root, git_folders

MAX_COMMITS = 100  # that are followed one by one. The earlier ones count as one

_UNFINISHED = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
}
_CONFIG_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM")


class Repository:
    """`git` deals in the checkout's refs and objects, and `shared` is the same for its common git folder."""

    def __init__(self, cwd: str, environment: Mapping[str, str]) -> None:
        top, folders = checkout_root(Path(cwd)), git_folders(Path(cwd))
        if top is None or not folders:
            raise MoorageError("not_a_repository", f"{cwd} is not in a git repository. Run `git init` there.")
        own = {name: environment[name] for name in _CONFIG_VARIABLES if name in environment}
        self.top = top
        self.git = Git(git_program(top), folders[-1], own | {"GIT_DIR": str(folders[-1])})
        self.shared = Git(self.git.program, folders[0], own | {"GIT_DIR": str(folders[0])})

    @cached_property
    def _empty_tree(self) -> str:
        return self.git.text("hash-object", "-t", "tree", "--stdin")

    def head(self) -> str | None:
        return self.git.commit_named("HEAD")

    def branch(self) -> str | None:
        return self.git.answer("symbolic-ref", "--quiet", "HEAD").removeprefix("refs/heads/") or None

    def require_settled(self) -> None:
        for name, work in _UNFINISHED.items():
            if (self.git.folder / name).exists():
                raise MoorageError("conflict", f"Git is in the middle of a {work}. Finish or abort that first.")
        if self.git.answer("ls-files", "--unmerged"):
            raise MoorageError("conflict", "Git has unresolved conflicts. Resolve them, and `git add` the files first.")
        if (lock := self.git.folder / "index.lock").exists():
            raise MoorageError("conflict", f"Another git is at work. If none is, delete {lock}.")

    def staged(self) -> dict[str, TreeEntry]:
        """Return the index. A file that is only marked with `git add -N` is not in it yet."""
        entries = self.git.index_entries()
        empty = self.git.text("hash-object", "--stdin")
        if any(entry.name == empty for entry in entries.values()):
            words = ("diff-index", "--cached", "--ita-invisible-in-index", "--name-only", "-z", self._empty_tree)
            return {name: entries[name] for name in self.git.names(*words)}
        return entries

    def staged_names(self, head: str | None) -> set[str]:
        return set(self.git.names("diff-index", "--cached", "--name-only", "-z", head or self._empty_tree))

    def touched(self, files: Git) -> set[str]:
        """Return the files whose size or times are not as the index has them. If git cannot tell, that is them all."""
        index = files.with_index(self.git.folder / "index")
        listed = index.attempt("diff-files", "--name-only", "-z", "--ignore-submodules=all")
        names = filter(None, listed.stdout.split(b"\0"))
        return set(self.git.index_entries()) if listed.returncode else set(map(os.fsdecode, names))

    def flagged(self, names: Collection[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return those of the files that the index marks as skip-worktree, and as assume-unchanged."""
        rows = [(row[0], row[2:]) for row in self.git.names("ls-files", "-v", "-z") if row[2:] in names]
        return tuple(name for tag, name in rows if tag in "Ss"), tuple(name for tag, name in rows if tag.islower())

    def commits_since(self, time: int) -> list[str | None]:
        """Return where HEAD was before this second, and the commits that it has gained since. None is no commit."""
        start = self.git.answer("rev-list", "-1", "--first-parent", f"--min-age={time - 1}", "HEAD", "--") or None
        if start:  # the reflog is surer, since a pull brings commits with earlier dates and a rebase gives later ones
            start = self.git.commit_named(f"HEAD@{{{time - 1}}}") or start
        since = (f"^{start}",) if start else ()
        listed = self.git.answer("rev-list", "--first-parent", f"--max-count={MAX_COMMITS}", "HEAD", *since, "--")
        return [start, *reversed(listed.split())]

    def differences(self, old: str | None, new: str | None) -> dict[str, EntryChange]:
        return self.git.differences(old or self._empty_tree, new or self._empty_tree)

    def staged_stamp(self, name: str) -> tuple[int, ...]:
        """Return the time in seconds and nanoseconds, the inode and the size that a file had when it was staged."""
        listed = self.git.answer("ls-files", "--debug", "--", name)
        found = re.search(r"(?s)\n  mtime: (\d+):(\d+)\n.*ino: (\d+)\n.*size: (\d+)", listed)
        return tuple(map(int, found.groups())) if found else ()

    def messages(self, *revisions: str, limit: int) -> list[str]:
        """Return the messages of these commits, the newest first."""
        listed = self.git.answer("rev-list", f"--max-count={limit}", "--format=%x00%B%x00", *revisions, "--")
        return [message.strip() for message in listed.split("\0")[1::2]]

    def commit_marked(self, mark: str) -> str | None:
        """Return the commit whose entry in the reflog has this mark."""
        words = ("rev-list", "--walk-reflogs", "--fixed-strings", f"--grep-reflog={mark}", "HEAD", "--")
        return next(reversed(self.git.answer(*words).split()), None)

    def remotes(self) -> dict[str, str]:
        """Return each remote's address for fetching."""
        return {name: self.git.answer("remote", "get-url", "--", name) for name in self.git.answer("remote").split()}

    def is_branch_name(self, name: str) -> bool:
        is_plain = not re.match(r"-|HEAD$", name) and name.isprintable()
        return is_plain and self.git.attempt("check-ref-format", f"refs/heads/{name}").returncode == 0
