"""Looks over a project's files, so that a language server can be told what commands and people have changed."""

import contextlib
import os
from collections import deque
from collections.abc import Collection, Iterator
from enum import IntEnum
from itertools import islice
from pathlib import Path

from msgspec import Struct

MAX_ENTRIES = 50_000
MAX_GLANCED_ENTRIES = 2000

_SKIPPED = frozenset(("node_modules", "venv", "target", "vendor", "__pycache__"))
_SETTINGS = (".json", ".toml", ".mod", ".work", ".cfg")
_INSTALLED = ("node_modules", "node_modules/@types", ".venv/lib/*/site-packages", "venv/lib/*/site-packages")


class FileChangeKind(IntEnum):
    """The numbers are the protocol's."""

    CREATED = 1
    CHANGED = 2
    DELETED = 3


class ProjectFiles(Struct, frozen=True):
    """When each source or settings file was last changed, and each folder of installed packages."""

    sources: dict[str, int]
    packages: dict[Path, int]

    @classmethod
    def scan(cls, top: Path, extensions: Collection[str]) -> "ProjectFiles":
        wanted, found = (*extensions, *_SETTINGS), cls({}, {})
        for entry in islice(_entries(top), MAX_ENTRIES):
            if entry.name.endswith(wanted):
                with contextlib.suppress(OSError):
                    found.sources[entry.path] = entry.stat(follow_symlinks=False).st_ctime_ns
        with contextlib.suppress(OSError):
            found.packages.update({path: path.stat().st_mtime_ns for name in _INSTALLED for path in top.glob(name)})
        return found

    def changes_since(self, old: "ProjectFiles") -> dict[Path, FileChangeKind]:
        changed = (path for path, at in self.sources.items() if old.sources.get(path) != at)
        kinds = {path: FileChangeKind.CHANGED if path in old.sources else FileChangeKind.CREATED for path in changed}
        kinds |= dict.fromkeys(old.sources.keys() - self.sources.keys(), FileChangeKind.DELETED)
        return {Path(path): kind for path, kind in kinds.items()}


def extensions_in(top: Path) -> set[str]:
    """Return the extensions of the files that lie nearest to the top."""
    return {f".{entry.name.rpartition('.')[2].lower()}" for entry in islice(_entries(top), MAX_GLANCED_ENTRIES)}


def _entries(top: Path) -> Iterator[os.DirEntry[str]]:
    """Walk breadth first, past hidden folders, dependencies and links."""
    folders = deque([str(top)])
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.popleft()) as listing:
            for entry in listing:
                if entry.is_dir(follow_symlinks=False) and entry.name[0] != "." and entry.name not in _SKIPPED:
                    folders.append(entry.path)
                yield entry
