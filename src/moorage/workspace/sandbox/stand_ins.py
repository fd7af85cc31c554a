"""Keeps git in a Linux sandbox from taking the tracked files that are hidden there for deleted or changed ones.

Each gets a stand-in that holds nothing and cannot be read, with the size and time that git's index has for the file.
Git is told to compare only those, so it finds the file unchanged. If it does try to read one, it fails with an error.
"""

import contextlib
import hashlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from moorage.workspace.errors import ToolError
from moorage.workspace.git import Git, config_variables, git_program
from moorage.workspace.repository import checkout_root, git_folders
from moorage.workspace.sandbox.layout import is_in

MAX_STAND_INS = 5000  # for one hidden folder
LIST_SECONDS = 10

_SETTINGS = (("core.checkStat", "minimal"), ("core.trustctime", "false"))
_ENTRY = re.compile(rb"(?s)(\d{6}) \w+ \d\t([^\0]+)\0.*?mtime: (\d+):(\d+).*?size: (\d+)[^\n]*\n")


class _Entry(NamedTuple):
    path: Path
    mode: int
    modified_ns: int
    size: int


def stand_ins(hidden: Iterable[Path], folders: Sequence[Path], home: Path) -> dict[Path, Path]:
    """Return what to show in place of each hidden path that has tracked files. They are made in `home`. It blocks."""
    by_checkout: dict[Path, list[Path]] = {}
    for path in hidden:
        if is_in(path, folders) and (top := checkout_root(path.parent)):
            by_checkout.setdefault(top, []).append(path)
    shown = {}
    for top, paths in by_checkout.items():
        entries = _tracked(top, paths, folders)
        for path in paths:
            if inside := [entry for entry in entries if entry.path.is_relative_to(path)]:
                shown[path] = _made(path, inside, home)
    # An index may list a file where there is now a folder.
    return {path: made for path, made in shown.items() if path.is_dir() == made.is_dir()}


def git_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to add, so that git accepts the stand-ins."""
    return config_variables(_SETTINGS, int(variables["GIT_CONFIG_COUNT"]))


def _tracked(top: Path, paths: Sequence[Path], folders: Sequence[Path]) -> list[_Entry]:
    with contextlib.suppress(ToolError, IndexError):  # git in the sandbox cannot use such a repository either
        variables = {"GIT_DIR": str(git_folders(top)[-1]), "GIT_WORK_TREE": str(top)}
        git = Git(git_program(top, *folders), top, variables, seconds=LIST_SECONDS)
        listed = git.run("ls-files", "-z", "--stage", "--debug", "--", *paths)
        return [
            _Entry(top / os.fsdecode(name), int(mode, 8), int(seconds) * 10**9 + int(nanoseconds), int(size))
            for mode, name, seconds, nanoseconds, size in _ENTRY.findall(listed)
            if b".." not in name.split(b"/")  # a command can write the index
        ]
    return []


def _made(path: Path, entries: Sequence[_Entry], home: Path) -> Path:
    """A set that was made earlier stays as it is, since a running command may have it mounted."""
    place = home / hashlib.sha256(repr((path, entries)).encode()).hexdigest()[:16]
    if not place.exists():
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(dir=home))
        if len(entries) > MAX_STAND_INS or any(stat.S_ISLNK(entry.mode) for entry in entries):
            # No link is unreadable. Git also passes over the files of a folder that it may not search.
            (scratch / path.name).mkdir(mode=0o444)
        else:
            for entry in entries:
                with contextlib.suppress(FileExistsError, NotADirectoryError):  # a conflict lists a file several times
                    _add(scratch / entry.path.relative_to(path.parent), entry)
        try:
            scratch.rename(place)
        except OSError:  # another command has just made it
            shutil.rmtree(scratch)
    return place / path.name


def _add(file: Path, entry: _Entry) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    if stat.S_ISREG(entry.mode):
        with file.open("xb") as opened:
            opened.truncate(entry.size)
        file.chmod(entry.mode & stat.S_IXUSR)
    else:
        file.mkdir()  # a submodule that is not checked out counts as unchanged
    os.utime(file, ns=(entry.modified_ns, entry.modified_ns))
