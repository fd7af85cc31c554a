"""Finds a workspace's dotenv files, and the secrets in them.

Folders and files are read again only after they change, so checking before each call is cheap. Every function blocks.
"""

import contextlib
import io
import os
import time
from collections import deque
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from moorage.config.loader import decode_text
from moorage.core.credentials import masks_by_form, masks_of
from moorage.core.patterns import lazy_pattern
from moorage.workspace.files import read_start

MAX_FOLDERS = 1000  # the shallowest folders are searched first
MAX_FILES = 200
MAX_FILE_BYTES = 256 << 10
SETTLED_SECONDS = 2  # a change this recent may be followed by another with the same time stamp

_NAME = lazy_pattern(r"(?i)\.env(rc|[._-].*)?|.*\.env|\.npmrc|\.flaskenv|\.dev\.vars(\..*)?")
_TEMPLATE = lazy_pattern(r"(?i)example|sample|template|\.dist$|defaults")
_IN_TEXT = lazy_pattern(r"(?i)(?<![\w.~/@+-])[\w.~/@+-]{0,500}\.env[\w.-]*")
_LOOSE_LINE = lazy_pattern(r"(?m)^[ \t#]*(?:export[ \t]+|set[ \t]+)?(([\w.-]+)[ \t]*[=:][ \t]*['\"]?)(.*)")
_TRAILER = lazy_pattern(r"""['"]?(?<![ \t])[ \t]+#.*|['"]$""")  # a closing quote, and a comment
_SKIPPED = frozenset(("node_modules", "venv", "vendor", "target", "__pycache__", "site-packages", "Library"))
_HIDDEN_BUT_SEARCHED = (".devcontainer", ".vercel", ".docker", ".config")

_Stamp = tuple[int, int, int]


def mentioned_in(text: str) -> list[str]:
    """Return the words of the text that could name a dotenv file."""
    return _IN_TEXT.findall(text)[:MAX_FILES] if ".env" in text.lower() else []


def is_dotenv_name(name: str) -> bool:
    """Whether a file of this name usually holds secrets, which a template does not."""
    return bool(_NAME.fullmatch(name)) and not _TEMPLATE.search(name) and name not in (".npmrc", ".envrc")


def masks_in_file(name: str, data: bytes) -> set[str]:
    """Return a file's secrets, both as parsed and as written, since loaders differ on quotes, escapes and comments."""
    from dotenv.parser import parse_stream

    text = decode_text(data)
    found = masks_by_form(text)
    if _TEMPLATE.search(name):
        return found
    for binding in parse_stream(io.StringIO(text)):
        if binding.key and binding.value:
            found |= masks_of(binding.key, binding.value)
    for lead, key, written in _LOOSE_LINE.findall(text):
        value = _TRAILER.sub("", written.rstrip(" \t"))
        if not value.startswith("-----BEGIN") and (lead[-1] in "'\"" or " " not in value):
            found |= masks_of(key, value, lead)
    return found


class DotenvFiles:
    def __init__(self) -> None:
        self._folders: dict[str, tuple[_Stamp | None, list[str], list[str]]] = {}  # with subfolders and dotenv files
        self._files: dict[str, tuple[_Stamp | None, set[str]]] = {}

    def masks(self, tops: Sequence[str], named: Iterable[str], *, search: bool) -> set[str]:
        """Return the secrets. Without `search`, look only in `tops` and in folders already known to have such files."""
        known = [folder for folder, (_, _, files) in list(self._folders.items()) if files]
        pending, paths = deque(dict.fromkeys([*tops, *known])), list(named)
        seen = set(pending)
        while pending:
            below, files = self._listing(pending.popleft())
            paths += files
            for folder in below[: max(0, MAX_FOLDERS - len(seen))] if search else ():
                if folder not in seen:
                    seen.add(folder)
                    pending.append(folder)
        return {mask for path in list(dict.fromkeys(paths))[:MAX_FILES] for mask in self._masks_in(path)}

    def _listing(self, folder: str) -> tuple[list[str], list[str]]:
        stamp, kept = _stamp(folder), self._folders.get(folder)
        if stamp is None or kept is None or kept[0] != stamp:
            kept = self._folders[folder] = (stamp, *(_scan_once(folder, stamp) if stamp else _scan(folder)))
        return kept[1], kept[2]

    def _masks_in(self, path: str) -> set[str]:
        stamp, kept = _stamp(path), self._files.get(path)
        if stamp is None or kept is None or kept[0] != stamp:
            if (data := read_start(path, MAX_FILE_BYTES)) is None:
                return set()
            kept = self._files[path] = (stamp, masks_in_file(Path(path).name, data))
        return kept[1]


def _scan(folder: str) -> tuple[list[str], list[str]]:
    """Return the subfolders to search, and the dotenv files."""
    below, files = [], []
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                below += [entry.path] if _is_searched(entry.name) else []
            elif _NAME.fullmatch(entry.name):
                files.append(entry.path)
    return sorted(below), sorted(files)


@lru_cache(MAX_FOLDERS)
def _scan_once(folder: str, _stamp: _Stamp) -> tuple[list[str], list[str]]:
    """Cache a folder's scan for all sessions until its stamp changes."""
    return _scan(folder)


def _is_searched(name: str) -> bool:
    return name not in _SKIPPED and (not name.startswith(".") or name in _HIDDEN_BUT_SEARCHED)


def _stamp(path: str) -> _Stamp | None:
    """Return a value that changes when the path does, or None if it is missing or changed too recently to tell."""
    try:
        info = os.stat(path)  # noqa: PTH116 (this is faster)
    except (OSError, ValueError):
        return None
    return (info.st_ino, info.st_size, info.st_ctime_ns) if time.time() - info.st_ctime > SETTLED_SECONDS else None
