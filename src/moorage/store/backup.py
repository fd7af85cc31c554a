"""Backs up the database while it is in use."""

import contextlib
import os
from pathlib import Path

import apsw

from moorage.core.errors import MoorageError
from moorage.store.disk import create_private, scratch_name, sync


def write_backup(db: apsw.Connection, target: Path, *, replace: bool = False) -> None:
    """Copy a snapshot of the database. `target` appears only once it is complete.

    The copy is marked as a backup, because the work that is open in it will have moved on by the time it is restored.
    """
    if os.path.lexists(target) and not replace:
        raise MoorageError("conflict", f"{target} exists already. Name a new file.")
    scratch = scratch_name(target)
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(create_private(scratch))
        try:
            db.execute("VACUUM INTO ?", (str(scratch),))
            with contextlib.closing(apsw.Connection(str(scratch))) as copy:
                copy.execute("INSERT OR REPLACE INTO meta VALUES ('is_backup', 1)")
            sync(scratch)
            scratch.replace(target)
            sync(target.parent)
        finally:
            scratch.unlink(missing_ok=True)
    except (OSError, apsw.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise MoorageError("backup_failed", f"The backup {target} could not be written: {cause}.") from None
