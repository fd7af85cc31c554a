"""Writes the file changes of one call: all of them, or none.

The old and new contents of each file are stored with the dispatch. After a crash the files are compared with them, and
the call is finished, confirmed, or rolled back and reported as a conflict.
"""

import asyncio
import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from moorage.checkpoints.written import WrittenFile
from moorage.core.values import Seen, Value
from moorage.store.packing import digest, private_content
from moorage.tools.base import CallContext, Result
from moorage.tools.masked_files import unseal
from moorage.workspace.diffs import unified_diff
from moorage.workspace.errors import ToolError
from moorage.workspace.files import is_torn, overwrite, parent_of, read_whole, remove
from moorage.workspace.textfile import TextFile, visible


class ChangeIntent(Value, frozen=True):
    """`before` and `after` name blobs, or are None if the file is absent. Private blobs come with a `private_diff`.

    `is_whole` means that the model gave the entire content. `mode` is the permission bits of a moved or deleted file.
    `others` are the same call's changes to further files.
    """

    path: str
    before: str | None
    after: str | None
    summary: str
    private_diff: str | None = None
    is_whole: bool = False
    mode: int | None = None
    others: tuple["ChangeIntent", ...] = ()


class _File(Struct, frozen=True):
    change: ChangeIntent
    path: Path
    name: str
    before: bytes | None
    after: bytes | None


def follow_up_prefix(call_id: str) -> str:
    """Return the id prefix of the host commands that follow a call. One (a formatter, say) may change its files."""
    return f"after-{call_id}-"


async def apply_changes(first: ChangeIntent, call: CallContext, *, may_begin: bool) -> Result:
    """Write the files, whose locks the caller holds. A call that has begun to write finishes despite `may_begin`."""
    files = [await _load(change, call) for change in (first, *first.others)]
    commands = [*call.state.host_commands, *call.state.command_results]
    was_applied = any(key.startswith(follow_up_prefix(call.id)) for key in commands)

    def settle() -> Result:
        found = [file.after if was_applied else read_whole(file.path) for file in files]
        pending = [(file, now) for file, now in zip(files, found, strict=True) if now != file.after]
        if pending and not may_begin and found == [file.before for file in files]:
            return Result(f"Stopped: {', '.join(file.name for file in files)} was not changed.", "cancelled")
        ours = [f for f, now in zip(files, found, strict=True) if call.is_resumed and _was_written_by_call(f, now)]
        conflicts = (f for f, now in pending if f.path.resolve() != f.path or not (now == f.before or f in ours))
        if conflict := next(conflicts, None):
            _roll_back(ours)
            which = conflict.name if first.others else "it"
            when = "while the host was down, and may or may not have this change" if call.is_resumed else "first"
            raise ToolError(f"conflict: someone else changed {which} {when}. It was left as it is. Read it again")
        _write([file for file, _ in pending], ours)
        return _result(files, written)

    temp = call.scope.temp
    kept = [file for file in files if not (temp and file.path.is_relative_to(temp))]
    written = [WrittenFile(str(f.path), f.before, f.after, is_private=f.change.private_diff is not None) for f in kept]
    return await call.write_files(written, settle)


async def _load(change: ChangeIntent, call: CallContext) -> _File:
    async def content(name: str | None) -> bytes | None:
        if name is None:
            return None
        blob = await call.load_blob(name)
        sealed = blob if change.private_diff is None else private_content(blob)
        return await asyncio.to_thread(unseal, sealed, call.secrets, call.id, must_know_all=call.is_resumed)

    path = Path(change.path)
    return _File(change, path, call.scope.show(path), await content(change.before), await content(change.after))


def _was_written_by_call(file: _File, found: bytes | None) -> bool:
    """Whether this call wrote all or part of the found content before a crash."""
    if found == file.before:
        return False
    if found is None or file.after is None:
        return found == file.after
    return found == file.after or is_torn(found, file.before or b"", file.after)


def _write(pending: Sequence[_File], done: Sequence[_File]) -> None:
    """Write the files. Deletions come last, so that a moved file always exists in at least one place."""
    new_folders = {folder for file in pending for folder in file.path.parents if not os.path.lexists(folder)}
    written = list(done)
    try:
        for file in sorted(pending, key=lambda file: file.after is None):
            _put(file, file.before, file.after)
            written.append(file)
    except (OSError, ToolError):
        _roll_back(written)
        for folder in sorted(new_folders, reverse=True):
            with contextlib.suppress(OSError), parent_of(folder) as parent:
                os.rmdir(folder.name, dir_fd=parent)
        raise


def _roll_back(files: Sequence[_File]) -> None:
    """Restore the files. Deletions come last, so the moved copy stays if its original cannot be restored."""
    for file in sorted(files, key=lambda file: file.before is None):
        try:
            _put(file, file.after, file.before)
        except (OSError, ToolError) as error:
            raise ToolError(
                f"it failed part-way, and {file.name} could not be put back ({error}). Check each file"
            ) from None


def _put(file: _File, old: bytes | None, new: bytes | None) -> None:
    if new is None:
        remove(file.path)
    else:
        overwrite(file.path, old, new, mode=file.change.mode if old is None else None)


def _result(files: Sequence[_File], written: Sequence[WrittenFile]) -> Result:
    seen = [
        Seen(
            path=file.change.path,
            digest=digest(file.after),
            edited_from=None if file.change.is_whole else digest(file.before or b""),
        )
        for file in files
        if file.after is not None
    ]
    diffs = (
        diff_of(f.name, f.before, f.after) if f.change.private_diff is None else f.change.private_diff for f in files
    )
    return Result(
        "\n".join(f"{file.name}: {file.change.summary}." for file in files),
        diff="".join(diffs),
        seen=next(iter(seen), None),
        also_seen=tuple(seen[1:]),
        written=written,
    )


def diff_of(name: str, before: bytes | None, after: bytes | None) -> str:
    try:
        old, new = (None if side is None else visible(TextFile.decode(side).text) for side in (before, after))
    except ToolError:
        return f"The binary file {name} is {'deleted' if after is None else 'replaced'}.\n"
    return unified_diff(name, old, new) or ("" if new is not None else f"The empty file {name} is deleted.\n")
