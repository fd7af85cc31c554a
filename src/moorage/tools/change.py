"""The tools that change a file.

Each works out the file's new bytes. Both contents are stored with the dispatch, so that after a crash
the file can be compared with them: the write is finished, confirmed, or reported as a conflict.
"""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, TypeVar
from weakref import WeakValueDictionary

from msgspec import Struct

from moorage.core.text import clean, count
from moorage.core.values import Value
from moorage.store.packing import digest
from moorage.tools.base import Call, Plan, Result, Tool
from moorage.tools.read import missing
from moorage.workspace.diffs import unified_diff
from moorage.workspace.editing import replace_text
from moorage.workspace.errors import Problem
from moorage.workspace.files import is_torn, overwrite, read_whole
from moorage.workspace.jsonformat import format_json
from moorage.workspace.textfile import TextFile, visible

T = TypeVar("T")


class Change(Value, frozen=True):
    """`before` and `after` name blobs. `before` is None for a new file."""

    path: str
    before: str | None
    after: str
    summary: str


class FileArguments(Struct, frozen=True):
    path: str


F = TypeVar("F", bound=FileArguments)


class ChangeTool(Tool[F, Change]):
    _locks: ClassVar[WeakValueDictionary[Path, asyncio.Lock]] = WeakValueDictionary()

    def change(self, arguments: F, path: Path, before: bytes | None) -> tuple[bytes, str]:
        """The new bytes, and what to tell the model of them."""
        raise NotImplementedError

    async def prepare(self, arguments: F, call: Call) -> Plan[Change]:
        path = await asyncio.to_thread(call.scope.locate, arguments.path, writing=True)
        if clean(str(path)) != str(path):
            raise Problem("its real name is not valid UTF-8. Use a command for it")
        await self._lock(path, call)
        access = call.guard.path_access(arguments.path, path, writing=True)
        if call.guard.judge(access).action == "refuse":  # it is not even read
            return Plan(title=call.scope.show(path), intent=Change(str(path), None, "", ""), access=access)

        def plan() -> Plan[Change]:
            name = call.scope.show(path)
            before = read_whole(path)
            try:
                after, summary = self.change(arguments, path, before)
            except Problem:
                if access.beyond and call.guard.mode != "full":  # the reason could quote a file not yet approved
                    raise Problem(f"it does not apply to the file as it is. {access.beyond} Read it first") from None
                raise
            change = Change(str(path), None if before is None else digest(before), digest(after), summary)
            return Plan(
                title=name,
                intent=change,
                access=access,
                detail=_diff(name, before, after),
                fingerprint=f"{change.path} {change.before}",
                blobs=(after,) if before is None else (before, after),
            )

        return await asyncio.to_thread(plan)

    async def run(self, arguments: F, intent: Change, call: Call) -> Result:
        return await self._settle(intent, call, may_begin=True)

    async def stop(self, intent: Change, call: Call) -> Result:
        return await self._settle(intent, call, may_begin=False)

    async def _lock(self, path: Path, call: Call) -> None:
        await call.held.enter_async_context(self._locks.setdefault(path, asyncio.Lock()))

    async def _settle(self, change: Change, call: Call, *, may_begin: bool) -> Result:
        path = Path(change.path)
        if call.is_resumed:
            await self._lock(path, call)
        before = None if change.before is None else await call.load_blob(change.before)
        after = await call.load_blob(change.after)
        errands = [*call.state.errands, *call.state.errand_results]
        was_made = any(key.startswith(follow_up(call.id)) for key in errands)

        def settle() -> Result:
            name, found = call.scope.show(path), after if was_made else read_whole(path)
            if found == before != after and not may_begin:
                return Result(f"Stopped: {name} was not changed.", "cancelled")
            if found != after:
                is_ours = call.is_resumed and found is not None and is_torn(found, before or b"", after)
                if path.resolve() != path or not (found == before or is_ours):
                    when = (
                        "while the host was down, and may or may not have this change" if call.is_resumed else "first"
                    )
                    raise Problem(f"conflict: someone else changed it {when}. It was left as it is. Read it again")
                overwrite(path, before, after)
            return Result(f"{name}: {change.summary}.", diff=_diff(name, before, after))

        return await _to_the_end(settle)


def follow_up(call_id: str) -> str:
    """How the ids of a finished call's errands begin. One of them, a formatter say, may have changed the file again."""
    return f"after-{call_id}-"


async def _to_the_end(work: Callable[[], T]) -> T:
    """A thread cannot be cancelled, so the file's lock must be held until it is done."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(running)
    finally:
        while not running.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([running])


def _diff(name: str, before: bytes | None, after: bytes) -> str:
    try:
        old = None if before is None else visible(TextFile.decode(before).text)
        return unified_diff(name, old, visible(TextFile.decode(after).text))
    except Problem:
        return f"The binary file {name} is replaced.\n"


def _existing(path: Path, content: bytes | None) -> TextFile:
    if content is None:
        raise missing(path)
    return TextFile.decode(content)


class WriteArguments(FileArguments, frozen=True):
    content: str


class Write(ChangeTool[WriteArguments]):
    name = "Write"
    description = "Create a file, with its folders, or replace all of one. For part of a file, use Edit."

    def change(self, arguments: WriteArguments, path: Path, before: bytes | None) -> tuple[bytes, str]:
        text = arguments.content
        lines = count(text.count("\n") + (not text.endswith("\n") and bool(text)), "line")
        if before is None:
            return text.encode(), f"created with {lines}"
        try:
            after = TextFile.decode(before).rewrite(text)
        except Problem:
            after = text.encode()
        summary = "unchanged" if after == before else f"replaced with {lines}"
        kept = "" if after == text.encode() else ". Its CRLF endings or encoding were kept; a command can convert them"
        return after, summary + kept


class EditArguments(FileArguments, frozen=True):
    old_string: str
    new_string: str
    replace_all: bool = False


class Edit(ChangeTool[EditArguments]):
    name = "Edit"
    description = (
        "Replace text in a file. old_string must match exactly one place, unless replace_all is set. "
        "Leave out the line numbers that Read shows."
    )

    def change(self, arguments: EditArguments, path: Path, before: bytes | None) -> tuple[bytes, str]:
        old, new = arguments.old_string, arguments.new_string
        after, places = replace_text(_existing(path, before), old, new, everywhere=arguments.replace_all)
        return after, f"edited in {count(places, 'place')}"


class FormatJsonArguments(FileArguments, frozen=True):
    sort_keys: bool = False


class FormatJson(ChangeTool[FormatJsonArguments]):
    name = "FormatJson"
    description = "Check a JSON file and rewrite it indented, with its data unchanged."

    def change(self, arguments: FormatJsonArguments, path: Path, before: bytes | None) -> tuple[bytes, str]:
        file = _existing(path, before)
        after = file.rewrite(format_json(visible(file.text), sort_keys=arguments.sort_keys))
        return after, "formatted already" if after == before else "formatted"
