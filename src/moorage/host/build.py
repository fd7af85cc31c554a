"""Identifies the code that this host runs, since other code may fold the same log to something else."""

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterator, Sequence


def build_of(features: Sequence[type]) -> str:
    """Hash Python's version, the installed distributions, the features, and the source files of their packages.

    A version number alone would miss an edit to a checkout or to a plug-in.
    """
    packages = sorted({feature.__module__.partition(".")[0] for feature in features})
    files = [stamp for package in packages for stamp in _stamps(package)]
    return hashlib.sha256(repr((sys.version, sorted(_distributions()), features, sorted(files))).encode()).hexdigest()


def _distributions() -> Iterator[str]:
    for folder in sys.path:
        with contextlib.suppress(OSError):
            yield from (name for name in os.listdir(folder) if name.endswith(".dist-info"))  # noqa: PTH208


def _stamps(package: str) -> Iterator[tuple[str, int, int, int]]:
    """This runs as the host starts, and `pathlib` would take several times as long."""
    module = sys.modules.get(package)
    paths = [getattr(module, "__file__", None) or ""]
    for top in getattr(module, "__path__", ()):
        for folder, folders, names in os.walk(top):
            folders[:] = [name for name in folders if name.isidentifier() and name != "__pycache__"]
            paths += [f"{folder}/{name}" for name in names if name.endswith(".py")]
    for path in paths:
        try:
            info = os.stat(path)  # noqa: PTH116
        except OSError:
            continue
        yield path, info.st_ino, info.st_size, info.st_mtime_ns
