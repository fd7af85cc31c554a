"""Which Moorage this process runs, and whether another has been installed over it since."""

import contextlib
import os
import re
import sys
from pathlib import Path


def _installed_version() -> str:
    # importlib.metadata would give the same answer, but importing it doubles a command's start-up time.
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for name in os.listdir(folder or "."):  # noqa: PTH208 (a glob takes five times as long)
                if name.startswith("moorage-") and name.endswith(".dist-info"):
                    return name.removeprefix("moorage-").removesuffix(".dist-info")
    return "0"


def _stamp() -> tuple[int, int] | None:
    try:
        info = Path(__file__).stat()
    except OSError:
        return None
    return info.st_ino, info.st_mtime_ns


VERSION = _installed_version()
_LOADED = _stamp()


def is_outdated() -> bool:
    """True once an install has replaced this process's files, even with the same version number."""
    return _stamp() not in (None, _LOADED) or _installed_version() not in ("0", VERSION)


def is_newer(version: str, than: str) -> bool:
    def release(text: str) -> list[int]:
        numbers = re.match(r"\d+(\.\d+)*", text)
        return [int(part) for part in numbers[0].split(".")] if numbers else []

    return release(version) > release(than)
