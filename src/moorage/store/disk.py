"""Writes the root's small files, which only their owner may read."""

import os
from pathlib import Path

from moorage.core.ids import new_id


def create_private(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)


def scratch_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{new_id(8)}")


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_file(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Replace a file atomically, so that a reader sees either the old content or the new."""
    scratch = scratch_name(path)
    try:
        with os.fdopen(create_private(scratch), "wb") as file:
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
    if durable:
        sync(path.parent)
