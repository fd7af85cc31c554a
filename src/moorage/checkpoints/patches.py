"""Formats a turn's changes as a git patch. A private, large or unsaved file is only named."""

import os
import re
import stat
import tempfile
from collections.abc import Callable, Sequence
from itertools import zip_longest
from pathlib import Path

from msgspec.structs import replace

from moorage.checkpoints.contents import ContentStore
from moorage.checkpoints.planner import by_path
from moorage.checkpoints.versions import FileChange, Version, blob_name, is_linked
from moorage.core.text import clean
from moorage.workspace.git import Git, make_git_folder

MAX_COMPARED_BYTES = 20 << 20  # of one file
MAX_PATCH_INPUT_BYTES = 200 << 20


class MovedSecrets:
    """Marks a file as private if it holds an ignored file's content, in whichever command or folder it was moved."""

    def __init__(self, private: Sequence[FileChange]) -> None:
        self._paths = {change.path for change in private if change.before is None}
        self._contents = {change.before.content for change in private if change.before} - {"", blob_name(b"")}

    def marked(self, change: FileChange) -> FileChange:
        is_moved = change.before is None and change.after is not None and change.after.content in self._contents
        if is_moved:
            self._paths.add(change.path)
        return replace(change, is_private=True) if change.path in self._paths else change


def patch_of(
    changes: Sequence[FileChange], cwd: str, contents: ContentStore, git_path: str, may_show: Callable[[str], bool]
) -> tuple[list[str], str]:
    """Return the changed paths and the patch. A file that someone else edited in between appears more than once."""
    sure = (change for change in changes if change.is_sure)
    runs = by_path(FileChange(c.path, _as_file(c.before), _as_file(c.after), c.is_private) for c in sure)
    compared = []
    named = []
    room = MAX_PATCH_INPUT_BYTES
    for path, run in sorted(runs.items()):
        versions = [version for change in run for version in (change.before, change.after) if version]
        sizes = [None if is_linked(version.content) else contents.size(version.content) for version in versions]
        total = sum(size or 0 for size in sizes)
        if any(change.is_private for change in run) or not may_show(path):
            named.append(_not_compared(path, cwd, run, "It is ignored or private"))
        elif total > room or any(size is None or size > MAX_COMPARED_BYTES for size in sizes):
            named.append(_not_compared(path, cwd, run, "It is too large, or was not saved"))
        else:
            compared.append(run)
            room -= total
    rounds = [list(filter(None, changes)) for changes in zip_longest(*compared)]
    patch = b"".join(compare_versions(changes, cwd, contents, git_path, "-p") for changes in rounds)
    return sorted(runs), patch.decode(errors="replace") + "".join(named)


def shown_path(path: str, cwd: str) -> str:
    """Make a path relative to the workspace, if it lies inside it."""
    return path.removeprefix(cwd.rstrip("/") + "/")


def _as_file(version: Version | None) -> Version | None:
    return None if version and version.is_folder else version


def compare_versions(
    changes: Sequence[FileChange],
    cwd: str,
    contents: ContentStore,
    git_path: str,
    *options: str,
    read: Callable[[str], bytes] | None = None,
) -> bytes:
    """Return what `git diff-tree` prints with these options. `read` stands in for the store's own."""
    stream = bytearray()
    for side in ("before", "after"):
        stream += f"commit refs/heads/{side}\ncommitter Moorage <moorage@localhost> 0 +0000\ndata 0\n".encode()
        for change in changes:
            if version := change.before if side == "before" else change.after:
                data = (read or contents.read)(version.content)
                name = _quoted(shown_path(change.path, cwd).lstrip("/"))
                stream += os.fsencode(f"M {git_mode(version):o} inline {name}\ndata {len(data)}\n") + data + b"\n"
    with tempfile.TemporaryDirectory(dir=contents.folder.parent) as scratch:
        make_git_folder(folder := Path(scratch))
        variables = {"GIT_DIR": scratch, "GIT_CONFIG_NOSYSTEM": "1", "HOME": scratch, "XDG_CONFIG_HOME": scratch}
        git = Git(git_path, folder, variables)
        settings = ("-c", "core.fsync=none", "-c", "core.compression=0", "-c", "fastimport.unpackLimit=0")
        git.run(*settings, "fast-import", "--quiet", given=bytes(stream))
        return git.run("diff-tree", "-r", *options, "before", "after")


def git_mode(version: Version) -> int:
    if not version.is_file:
        return stat.S_IFLNK
    return 0o100755 if version.mode & stat.S_IXUSR else 0o100644


def _not_compared(path: str, cwd: str, run: Sequence[FileChange], why: str) -> str:
    name = clean(shown_path(path, cwd))
    old, new = (_quoted(f"{side}/{name.lstrip('/')}") for side in "ab")
    what = "created" if run[0].before is None else "deleted" if run[-1].after is None else "changed"
    return f"diff --git {old} {new}\nNot compared: {_quoted(name)} was {what}. {why}.\n"


def _quoted(name: str) -> str:
    """Quote a file name as git does, so that it fits on one line."""
    escaped = re.sub(r'[\0-\x1f"\\]', lambda match: _ESCAPES.get(match[0], f"\\{ord(match[0]):03o}"), name)
    return name if escaped == name else f'"{escaped}"'


_ESCAPES = {"\n": r"\n", "\t": r"\t", '"': r"\"", "\\": r"\\"}
