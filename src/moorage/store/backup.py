"""Backs up a database while it is in use."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import apsw

from moorage.core.errors import MoorageError
from moorage.store.disk import create_private, scratch_name, sync


def write_backup(db: apsw.Connection, target: Path, *, replace: bool = False) -> None:
    """Copy a snapshot of the database.

    A log's copy is marked as a backup, because the work that is open in it will have moved on when it is restored.
    """
    with new_backup(target, replace=replace) as scratch:
        db.execute("VACUUM INTO ?", (str(scratch),))
        with contextlib.closing(apsw.Connection(str(scratch))) as copy:
            if copy.table_exists(None, "meta"):
                copy.execute("INSERT OR REPLACE INTO meta VALUES ('is_backup', 1)")


def require_new(target: Path) -> None:
    if os.path.lexists(target):
        raise MoorageError("conflict", f"{target} exists already. Name a new file.")


@contextlib.contextmanager
def new_backup(target: Path, *, replace: bool = False) -> Iterator[Path]:
    """Yield an empty private file to fill. It becomes `target` only once it is complete."""
    if not replace:
        require_new(target)
    scratch = scratch_name(target)
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(create_private(scratch))
        try:
            yield scratch
            sync(scratch)
            scratch.replace(target)
            sync(target.parent)
        finally:
            scratch.unlink(missing_ok=True)
    except (OSError, apsw.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise MoorageError("backup_failed", f"The backup {target} could not be written: {cause}.") from None
