"""Writing the changes of one call: all of them, or none.

Both contents of each file are stored with the dispatch, so that after a crash the files can be compared with them. The
call is then finished, confirmed, or taken back and reported as a conflict.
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


class FileChange(Value, frozen=True):
    """`before` and `after` name blobs, and are None for no file. Private blobs come with `private_diff`.

    With `is_whole`, the model gave all of the content. `mode` is that of a file that is moved here or deleted. `others`
    are the call's changes to further files.
    """

    path: str
    before: str | None
    after: str | None
    summary: str
    private_diff: str | None = None
    is_whole: bool = False
    mode: int | None = None
    others: tuple["FileChange", ...] = ()


class _File(Struct, frozen=True):
    change: FileChange
    path: Path
    name: str
    before: bytes | None
    after: bytes | None


def follow_up_prefix(call_id: str) -> str:
    """How the ids of a finished call's errands begin. One of them, a formatter say, may have changed the file again."""
    return f"after-{call_id}-"


async def apply_changes(first: FileChange, call: CallContext, *, may_begin: bool) -> Result:
    """The caller holds the files' locks. A call that has begun to write is finished even if it may not begin."""
    files = [await _loaded(change, call) for change in (first, *first.others)]
    errands = [*call.state.host_commands, *call.state.command_results]
    was_made = any(key.startswith(follow_up_prefix(call.id)) for key in errands)

    def settle() -> Result:
        found = [file.after if was_made else read_whole(file.path) for file in files]
        due = [(file, now) for file, now in zip(files, found, strict=True) if now != file.after]
        if due and not may_begin and found == [file.before for file in files]:
            return Result(f"Stopped: {', '.join(file.name for file in files)} was not changed.", "cancelled")
        ours = [file for file, now in zip(files, found, strict=True) if call.is_resumed and _is_ours(file, now)]
        conflicts = (f for f, now in due if f.path.resolve() != f.path or not (now == f.before or f in ours))
        if conflict := next(conflicts, None):
            _take_back(ours)
            which = conflict.name if first.others else "it"
            when = "while the host was down, and may or may not have this change" if call.is_resumed else "first"
            raise ToolError(f"conflict: someone else changed {which} {when}. It was left as it is. Read it again")
        _write([file for file, _ in due], ours)
        return _result(files)

    temp = call.scope.temp
    kept = [file for file in files if not (temp and file.path.is_relative_to(temp))]
    written = [WrittenFile(str(f.path), f.before, f.after, is_private=f.change.private_diff is not None) for f in kept]
    return await call.write_files(written, settle)


async def _loaded(change: FileChange, call: CallContext) -> _File:
    async def content(name: str | None) -> bytes | None:
        if name is None:
            return None
        blob = await call.load_blob(name)
        sealed = blob if change.private_diff is None else private_content(blob)
        return await asyncio.to_thread(unseal, sealed, call.secrets, call.id, must_know_all=call.is_resumed)

    path = Path(change.path)
    return _File(change, path, call.scope.show(path), await content(change.before), await content(change.after))


def _is_ours(file: _File, found: bytes | None) -> bool:
    """Whether this call, before a crash, wrote all or part of what is there."""
    if found == file.before:
        return False
    if found is None or file.after is None:
        return found == file.after
    return found == file.after or is_torn(found, file.before or b"", file.after)


def _write(due: Sequence[_File], done: Sequence[_File]) -> None:
    """Deletions come last, so that a file that is moved is never in neither place."""
    new_folders = {folder for file in due for folder in file.path.parents if not os.path.lexists(folder)}
    written = list(done)
    try:
        for file in sorted(due, key=lambda file: file.after is None):
            _put(file, file.before, file.after)
            written.append(file)
    except (OSError, ToolError):
        _take_back(written)
        for folder in sorted(new_folders, reverse=True):
            with contextlib.suppress(OSError), parent_of(folder) as parent:
                os.rmdir(folder.name, dir_fd=parent)
        raise


def _take_back(files: Sequence[_File]) -> None:
    """Removals come last here too. If a file cannot be put back, its moved copy therefore stays."""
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


def _result(files: Sequence[_File]) -> Result:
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
    )


def diff_of(name: str, before: bytes | None, after: bytes | None) -> str:
    try:
        old, new = (None if side is None else visible(TextFile.decode(side).text) for side in (before, after))
    except ToolError:
        return f"The binary file {name} is {'deleted' if after is None else 'replaced'}.\n"
    return unified_diff(name, old, new) or ("" if new is not None else f"The empty file {name} is deleted.\n")
