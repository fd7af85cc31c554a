"""The base class of the tools that change files, and the Write and FormatJson tools."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar
from weakref import WeakValueDictionary

from msgspec import Struct
from msgspec.structs import replace

from moorage.core.permissions import Access
from moorage.core.text import clean, count, one_line
from moorage.tools.base import TITLE_WIDTH, A, CallContext, Plan, Result, Tool
from moorage.tools.drafts import CurrentFile, Draft
from moorage.tools.file_changes import ChangeIntent, apply_changes, diff_of
from moorage.tools.overwrite_checks import require_seen
from moorage.view.calls import CallStyle
from moorage.workspace.diffs import additions_diff
from moorage.workspace.errors import ToolError
from moorage.workspace.jsonformat import format_json
from moorage.workspace.textfile import TextFile, sniff, visible

MAX_CALL_BYTES = 256 << 20  # of all the contents, old and new, that one call stores


class ChangeTool(Tool[A, ChangeIntent]):
    _locks: ClassVar[WeakValueDictionary[Path, asyncio.Lock]] = WeakValueDictionary()

    async def plan(
        self, names: Sequence[str], change: Callable[[Mapping[str, Draft]], None], call: CallContext
    ) -> Plan[ChangeIntent]:
        """Plan a change. `change` runs in a thread, and gets a draft of each file, keyed by its name as written."""
        paths = await asyncio.to_thread(lambda: {name: call.scope.locate(name, writing=True) for name in names})
        if any(clean(str(path)) != str(path) for path in paths.values()):
            raise ToolError("its real name is not valid UTF-8. Use a command for it")
        await self._lock(list(paths.values()), call)
        each = {name: call.guard.path_access(name, path, writing=True) for name, path in paths.items()}
        access, history = _combined_access(list(each.values())), list(call.state.history)
        shown = list(dict.fromkeys(map(call.scope.title, paths.values())))
        title = one_line(", ".join(shown), TITLE_WIDTH) if shown[1:] else shown[0]
        if call.guard.judge(access).action == "refuse":  # a refused call does not read its files
            return Plan(title=title, intent=ChangeIntent(str(paths[names[0]]), None, None, ""), access=access)

        def plan() -> Plan[ChangeIntent]:
            drafts: dict[Path, Draft] = {}
            for name, path in paths.items():
                drafts[path] = drafts.get(path) or Draft(path, each[name], call, history)
                if sum(2 * len(draft.before or b"") for draft in drafts.values()) > MAX_CALL_BYTES:
                    raise ToolError(f"its files hold more than {MAX_CALL_BYTES >> 21} MiB. Change fewer at a time")
            change({name: drafts[path] for name, path in paths.items()})
            stored = [draft.stored() for draft in drafts.values()]
            first, *others = changes = [each for each, _ in stored]
            return Plan(
                title=title,
                intent=replace(first, others=tuple(others)),
                access=access,
                detail="".join(draft.diff() for draft in drafts.values()),
                fingerprint="\n".join(f"{each.path} {each.before}" for each in changes),
                blobs=tuple(blob for _, blobs in stored for blob in blobs),
            )

        return await asyncio.to_thread(plan)

    async def run(self, arguments: A, intent: ChangeIntent, call: CallContext) -> Result:
        return await self._settle(intent, call, may_begin=True)

    async def stop(self, intent: ChangeIntent, call: CallContext) -> Result:
        return await self._settle(intent, call, may_begin=False)

    async def _settle(self, intent: ChangeIntent, call: CallContext, *, may_begin: bool) -> Result:
        if call.is_resumed:
            await self._lock([Path(change.path) for change in (intent, *intent.others)], call)
        return await apply_changes(intent, call, may_begin=may_begin)

    async def _lock(self, paths: Sequence[Path], call: CallContext) -> None:
        for path in sorted(set(paths)):  # a fixed order prevents deadlock
            await call.held.enter_async_context(self._locks.setdefault(path, asyncio.Lock()))


def _combined_access(accesses: Sequence[Access]) -> Access:
    """Merge the files' accesses. If any file is out of bounds, the whole call is."""
    return Access(
        "edit",
        beyond=" ".join(dict.fromkeys(access.beyond for access in accesses if access.beyond)) or None,
        barred=next((access.barred for access in accesses if access.barred), None),
        touches=tuple(subject for access in accesses for subject in access.touches),
        needs=tuple(dict.fromkeys(subject for access in accesses for subject in access.needs)),
    )


def write_whole(draft: Draft, text: str) -> None:
    def change(file: CurrentFile) -> tuple[bytes, str]:
        before = file.content
        lines = count(text.count("\n") + (not text.endswith("\n") and bool(text)), "line")
        if before is None and draft.before and not draft.is_whole:  # a patch has deleted it, to add it again
            require_seen(file.history, file.path, draft.before)
        if before is None:
            return text.encode(), f"{'created' if draft.before is None else 'replaced'} with {lines}"
        after = text.encode() if sniff(before) is None else file.decode().rewrite(text)
        if before and after != before and not draft.is_whole:
            require_seen(file.history, file.path, before)
        summary = "unchanged" if after == before else f"replaced with {lines}"
        kept = "" if after == text.encode() else ". Its CRLF endings or encoding were kept; a command can convert them"
        return after, summary + kept

    draft.revise(change, text, is_whole=True)
    if not draft.is_private:
        return
    if draft.before is None or sniff(draft.before) is None:
        draft.private_diff = diff_of(draft.name, draft.before, text.encode())
    else:
        draft.private_diff = additions_diff(draft.name, visible(TextFile.decode(draft.before).text), text)


class WriteArguments(Struct, frozen=True):
    path: str
    content: str


class Write(ChangeTool[WriteArguments]):
    name = "Write"
    style = CallStyle(kind="edit")
    description = (
        "Create a file, with its folders, or replace one that you have read whole. For part of a file, use Edit."
    )

    async def prepare(self, arguments: WriteArguments, call: CallContext) -> Plan[ChangeIntent]:
        path = arguments.path
        return await self.plan([path], lambda drafts: write_whole(drafts[path], arguments.content), call)


class FormatJsonArguments(Struct, frozen=True):
    path: str
    sort_keys: bool = False


class FormatJson(ChangeTool[FormatJsonArguments]):
    name = "FormatJson"
    style = CallStyle(kind="edit")
    description = "Check a JSON file and rewrite it indented, with its data unchanged."

    async def prepare(self, arguments: FormatJsonArguments, call: CallContext) -> Plan[ChangeIntent]:
        def formatted(file: CurrentFile) -> tuple[bytes, str]:
            decoded = file.decode()
            if decoded.has_unknown_encoding:
                raise ToolError("it is not UTF-8 but another encoding. Use a command that names the encoding")
            after = decoded.rewrite(format_json(visible(decoded.text), sort_keys=arguments.sort_keys))
            return after, "formatted already" if after == file.content else "formatted"

        def change(drafts: Mapping[str, Draft]) -> None:
            draft = drafts[arguments.path]
            draft.revise(formatted, "", is_whole=False)
            draft.private_diff = f"{draft.name} is formatted. Its content is not shown, because git ignores it.\n"

        return await self.plan([arguments.path], change, call)
