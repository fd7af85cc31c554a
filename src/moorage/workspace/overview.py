"""Summarises a workspace for the system prompt: its top-level files, and its branch, status and latest commits."""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

from moorage.core.text import clean, one_line
from moorage.workspace.errors import ToolError
from moorage.workspace.git import Git
from moorage.workspace.programs import trusted_program
from moorage.workspace.repository import checkout_root, git_folders

MAX_SCANNED_ENTRIES = 2000
MAX_TOP_CHARACTERS = 300
MAX_STATUS_CHARACTERS = 200
MAX_LINE_CHARACTERS = 64
SHOWN_COMMITS = 3
GIT_SECONDS = 2
LARGE_INDEX_BYTES = 1 << 20  # about 10,000 files
STATUS = "Git status: "


def is_large_repository(cwd: Path) -> bool:
    """Whether `git status` has so many files to look at that a person would notice the wait."""
    with contextlib.suppress(OSError, IndexError):
        return (git_folders(cwd)[-1] / "index").stat().st_size > LARGE_INDEX_BYTES
    return False


def overview(
    cwd: Path, folders: Sequence[Path], is_shown: Callable[[Path], bool], *, with_status: bool = True
) -> list[str]:
    """Return the summary's lines, leaving out whatever cannot be found quickly."""
    lines = []
    with contextlib.suppress(OSError):
        lines.append(f"Top level: {_listed(_top_level(cwd, is_shown), MAX_TOP_CHARACTERS) or 'empty'}")
    if (top := checkout_root(cwd)) is None:
        return [*lines, "It is not a git repository."]
    repository = git_folders(top)
    if repository and (program := trusted_program("git", os.environ, [top, *folders])):
        git = Git(program, top, seconds=GIT_SECONDS)
        with contextlib.suppress(ToolError, OSError):
            head, history = _history(git.within(repository[-1]))
            lines += history
            if not with_status:
                return lines
            changed = [
                f"{mark} {os.path.relpath(top / name, cwd)}{'/' * name.endswith('/')}"
                for mark, name in _status(git, repository, head)
                if is_shown(top / name)
            ]
            lines.append(f"{STATUS}{_listed(changed, MAX_STATUS_CHARACTERS) or 'clean'}")
    return lines


def _top_level(cwd: Path, is_shown: Callable[[Path], bool]) -> list[str]:
    with os.scandir(cwd) as entries:
        found = [entry for entry in islice(entries, MAX_SCANNED_ENTRIES) if entry.name != ".git"]
        found.sort(key=lambda entry: (entry.name.startswith("."), not entry.is_dir(), entry.name.lower()))
        return [entry.name + "/" * entry.is_dir() for entry in found if is_shown(cwd / entry.name)]


def _history(git: Git) -> tuple[str | None, list[str]]:
    """Return the latest commit, if there is one, and the lines that describe the branch and the commits."""
    options = ("--no-show-signature", "--no-color", "--decorate=short", "--format=%H%x00%D%x00%h %s")
    output = os.fsdecode(git.attempt("log", f"-{SHOWN_COMMITS}", *options).stdout)
    rows = [row.split("\0") for row in output.split("\n") if row.count("\0") == 2]
    named = re.match(r"HEAD -> (\S+?)(, |$)", rows[0][1]) if rows else None
    branch = named[1] if named else git.text("branch", "--show-current") or "none (detached)"
    commits = "; ".join(_short(row[2]) for row in rows) or "none"
    return rows[0][0] if rows else None, [f"Git branch: {_short(branch)}", f"Latest commits: {commits}"]


def _status(git: Git, repository: Sequence[Path], head: str | None) -> list[tuple[str, str]]:
    """Run `git status` in an empty git folder that borrows the index, so that the repository's filters do not run."""
    own = repository[-1]
    with git.within(repository[0]).on_files(git.cwd) as files:
        if head:
            (files.folder / "HEAD").write_text(f"{head}\n")
        for shared in own.glob("sharedindex.*"):
            (files.folder / shared.name).symlink_to(shared)
        words = ("--no-optional-locks", "status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=all")
        return [(row[:2].strip(), row[3:]) for row in files.with_index(own / "index").names(*words)]


def _short(text: str) -> str:
    return one_line(clean(text), MAX_LINE_CHARACTERS)


def _listed(names: Sequence[str], room: int) -> str:
    shown = []
    for name in map(_short, names):
        if (room := room - len(name.encode()) - len(", ")) < 0:
            break
        shown.append(name)
    more = f" and {len(names) - len(shown):,} more" if len(shown) < len(names) else ""
    return ", ".join(shown) + more
