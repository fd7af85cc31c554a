"""Reserves disk space, so that a turn can still be recorded as failed when the disk is full."""

import contextlib
import os
import shutil
from pathlib import Path

from moorage.store.disk import create_private

RESERVE_BYTES = 1 << 20


class Reserve:
    def __init__(self, path: Path) -> None:
        self._path = path

    def hold(self) -> bool:
        """Create the reserve. Return False if the disk has less than twice its size free."""
        try:
            if self._path.exists() and self._path.stat().st_size == RESERVE_BYTES:
                return True
            if shutil.disk_usage(self._path.parent).free < 2 * RESERVE_BYTES:  # trying would take the last of it
                return False
            with os.fdopen(create_private(self._path), "wb") as file:
                file.write(os.urandom(2 * RESERVE_BYTES))  # a compressing file system would keep no room for zeros
                file.flush()
                file.truncate(RESERVE_BYTES)
        except OSError:
            self.release()
            return False
        return True

    def release(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()
