"""Replaces a damaged checkpoint database with an empty one, so that work and later undos can continue."""

import shutil
import time
from pathlib import Path

from moorage.checkpoints.database import CheckpointDatabase, DamagedError
from moorage.checkpoints.tracker import Tracker
from moorage.core.ids import new_id


def open_tracker(file: Path, home: Path, backups: Path) -> Tracker:
    """Open the tracker. A database that is too damaged to open is set aside first."""
    try:
        return _open(file, home, backups)
    except DamagedError:
        set_aside(file, home)
        return _open(file, home, backups)


def set_aside(file: Path, home: Path) -> None:
    """Move the closed database away, along with the large contents, since one may be a file's only copy."""
    folder = home / f"damaged-{time.strftime('%Y%m%d')}-{new_id(4)}"
    folder.mkdir(mode=0o700, parents=True)
    shutil.rmtree(home / "mirrors", ignore_errors=True)
    for path in (home / "contents", Path(f"{file}-wal"), Path(f"{file}-shm"), file):
        if path.exists():
            shutil.move(path, folder)


def damaged_copies(home: Path) -> list[Path]:
    return sorted(home.glob("damaged-*"))


def _open(file: Path, home: Path, backups: Path) -> Tracker:
    database = CheckpointDatabase(file, backups)
    try:
        return Tracker(database, home)
    except BaseException:
        database.close()
        raise
