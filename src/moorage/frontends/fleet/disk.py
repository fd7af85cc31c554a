"""Helpers for files and folders that several processes share, any of which may be killed."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TypeVar

import msgspec

from moorage.core.ids import new_id
from moorage.root import try_lock

T = TypeVar("T")

LOCK_POLL_SECONDS = 0.05


def write_atomically(path: Path, data: bytes, *, durable: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{new_id()}")
    try:
        with scratch.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def read_record(path: Path, kind: type[T]) -> T | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=kind)
    return None


@contextlib.asynccontextmanager
async def locked(folder: Path) -> AsyncIterator[None]:
    """Lock a folder against other tasks and workers on this root. The lock's age shows when it was last used."""
    while (descriptor := _try_folder(folder)) is None:  # noqa: ASYNC110
        await asyncio.sleep(LOCK_POLL_SECONDS)
    try:
        yield
    finally:
        os.utime(descriptor)
        os.close(descriptor)


def _try_folder(folder: Path) -> int | None:
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileNotFoundError):  # its last holder is removing it
        return try_lock(folder / "lock")
    return None


async def remove(folder: Path) -> None:
    await asyncio.to_thread(_remove, folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):  # build tools leave folders that even their owner cannot write
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
