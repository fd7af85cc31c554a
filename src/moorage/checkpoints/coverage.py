"""Which files undo covers, and how much of them it copies."""

import os
import re
import stat
from collections.abc import Iterable

MAX_PATHS = 500_000
MAX_SCAN_SECONDS = 60
MAX_IGNORED_PATHS = 20_000  # past this, no more ignored folders are scanned
MAX_IGNORED_PER_FOLDER = 5_000
MAX_COPIED_BYTES = 128 << 20
MAX_RECOPIED_BYTES = 20 << 20  # a larger file that is written in place, such as a database, is copied only once
MAX_LINKED_FILES = 2_000
MAX_REPOSITORIES = 200

ORDINARY_SHARE = 2  # a folder's ordinary files may take half of the budget
BULK_SHARE = 8  # its bulky files may take an eighth, so that data never crowds out source code or a `.env`

# These are left out whether or not git ignores them.
ALWAYS_CACHES = frozenset(("__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"))
ALWAYS_DEPENDENCIES = frozenset(("node_modules", ".venv"))

# These are left out if git ignores them. Undo does not even mention a cache.
CACHES = ALWAYS_CACHES | {
    *(".cache", ".ccls-cache", ".eslintcache", ".gradle", ".hypothesis", ".idea", ".import_linter_cache", ".nox"),
    *(".parcel-cache", ".sass-cache", ".tox", ".turbo", ".vite", ".vs", ".zig-cache"),
}
BUILD_FOLDERS = ALWAYS_DEPENDENCIES | {
    *(".angular", ".build", ".bundle", ".dart_tool", ".direnv", ".eggs", ".next", ".nuxt", ".output", ".pixi"),
    *(".pnpm-store", ".stack-work", ".svelte-kit", ".terraform", "DerivedData", "Pods", "_build", "bower_components"),
    *("build", "coverage", "deps", "dist", "dist-newstyle", "htmlcov", "obj", "out", "site-packages", "target"),
    *("vendor", "venv", "zig-out"),
}

# A folder that holds one of these is generated.
ALWAYS_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")
BUILD_MARKERS = (*ALWAYS_MARKERS, "CMakeCache.txt")

SPARE_PREFIX = ".moorage-spare-"  # marks files that a `Move` is about to put in place, or has just set aside

_SCRATCH_FILE = re.compile(rf"\.DS_Store|\..+\.sw[m-p]|\.#.+|{re.escape(SPARE_PREFIX)}.+")


def is_scratch(name: str) -> bool:
    """Whether an editor or the system keeps this file for itself."""
    return name[0] == "." and bool(_SCRATCH_FILE.fullmatch(name))


def are_small_files(paths: Iterable[str]) -> bool:
    """Whether each path is missing, or is a file so small that it can always be saved."""
    infos = (os.lstat(path) for path in paths if os.path.lexists(path))
    return not any(stat.S_ISDIR(info.st_mode) or is_bulky(info.st_size, is_ignored=True) for info in infos)


def is_bulky(size: int, *, is_ignored: bool) -> bool:
    return size > (64 << 10 if is_ignored else 1 << 20)
