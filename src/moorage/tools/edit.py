"""The Edit tool: one replacement, several in one file, or a patch to many files. Each applies fully or not at all."""

import asyncio
import os
import stat
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from moorage.core.history import Step
from moorage.core.text import count
from moorage.tools.arguments import REQUIRED, UNLISTED, parse_arguments
from moorage.tools.base import CallContext, Plan
from moorage.tools.change import ChangeTool, write_whole
from moorage.tools.drafts import CurrentFile, Draft
from moorage.tools.file_changes import ChangeIntent
from moorage.tools.overwrite_checks import refuse_broken_notebook, require_seen
from moorage.tools.read import missing_file_error
from moorage.view.calls import CallStyle
from moorage.workspace import documents
from moorage.workspace.diffs import changed_lines, unified_diff
from moorage.workspace.errors import ToolError
from moorage.workspace.patches import PatchSection, apply_hunks, parse_patch
from moorage.workspace.replacement import TextNotFoundError, replace_in_cells, replace_text
from moorage.workspace.textfile import TextFile

MAX_EDITS = 100


class Replacement(Struct, frozen=True, forbid_unknown_fields=True):
    old_string: str
    new_string: str
    replace_all: bool = False


class EditArguments(Struct, frozen=True):
    path: Annotated[str, REQUIRED] = ""
    old_string: str | None = None
    new_string: str | None = None
    replace_all: bool = False
    edits: Annotated[tuple[Replacement, ...], Meta(max_length=MAX_EDITS, description="Or several, in order")] = ()
    patch: Annotated[str | None, UNLISTED] = None
    workdir: Annotated[str, UNLISTED] = ""  # the folder that a patch's paths are relative to
    shell_folder: Annotated[str | None, UNLISTED] = None  # for a patch sent as a command, the folder of its `cd`

    def replacements(self) -> Sequence[Replacement]:
        is_single = self.old_string is not None or self.new_string is not None or self.replace_all
        if self.path and not (self.workdir or self.shell_folder):
            if self.edits and not is_single:
                return self.edits
            if self.old_string is not None and self.new_string is not None and not self.edits:
                return [Replacement(self.old_string, self.new_string, self.replace_all)]
        raise ToolError("give the file's path, and either old_string with new_string, or edits")

    def sections(self, shell_folder: str | None) -> list[PatchSection]:
        """Return the patch's sections, with their paths made relative to the workspace."""
        if self.path or self.edits or self.old_string or self.new_string:
            raise ToolError("a patch names its own files and changes, so give it alone")
        start = self.workdir or ("" if self.shell_folder is None else shell_folder or "")
        folder = _below(start, "" if self.shell_folder == "." else self.shell_folder or "")
        return [
            replace(
                section, path=_below(folder, section.path), move_to=section.move_to and _below(folder, section.move_to)
            )
            for section in parse_patch(self.patch or "")
        ]


def patch_sections(arguments: str, shell_folder: str | None) -> list[tuple[PatchSection, str]]:
    """Pair each section of a call's patch with the whole patch. Return nothing unless the call is a valid patch."""
    try:
        given, _ = parse_arguments(arguments, EditArguments)
        return [(section, given.patch) for section in given.sections(shell_folder)] if given.patch else []
    except ToolError:
        return []


def _below(folder: str, name: str) -> str:
    return name if name.startswith(("/", "~/")) or not folder else f"{folder}/{name}"


class Edit(ChangeTool[EditArguments]):
    name = "Edit"
    style = CallStyle(kind="edit")
    description = (
        "Replace text in a file. old_string must match exactly one place, unless replace_all is set. "
        "Leave out the line numbers that Read shows."
    )

    async def prepare(self, arguments: EditArguments, call: CallContext) -> Plan[ChangeIntent]:
        if arguments.patch is None:
            path, replacements = arguments.path, arguments.replacements()
            return await self.plan([path], lambda drafts: _edit(drafts[path], replacements), call)
        sections = await asyncio.to_thread(arguments.sections, call.state.shell_folder)
        names = [name for section in sections for name in section.paths]
        return await self.plan(names, partial(_patch, sections, call), call)


def _edit(draft: Draft, replacements: Sequence[Replacement]) -> None:
    if not draft.content and not replacements[0].old_string:  # how some models create a file
        write_whole(draft, replacements[0].new_string)
        replacements = replacements[1:]

    def change(file: CurrentFile) -> tuple[bytes, str]:
        text, places = file.decode(), 0
        for number, replacement in enumerate(replacements, 1):
            try:
                after, found = _replaced(text, replacement, file)
            except ToolError as error:
                lead = f"no edit was made, because of edit {number}: " if replacements[1:] else ""
                raise ToolError(f"{lead}{error}") from None
            text, places = TextFile.decode(after), places + found
        lines = changed_lines(file.decode().text, text.text)
        return after, f"edited in {count(places, 'place')}, at {lines}" if lines else "unchanged"

    if replacements:
        draft.revise(change, replacements, is_whole=False)
        draft.private_diff += _private_diff(draft, [(each.old_string, each.new_string) for each in replacements])


def _replaced(text: TextFile, replacement: Replacement, file: CurrentFile) -> tuple[bytes, int]:
    """Apply one replacement. In a notebook, try both the JSON and the cells, starting with the form last read."""
    strategies = [replace_text]
    if documents.has_notebook_name(file.path) and documents.notebook_fault(text.encode(text.text)) is None:
        strategies.insert(0 if _was_read_as_cells(file) else 1, replace_in_cells)
    errors = []
    for strategy in strategies:
        try:
            old, new = replacement.old_string, replacement.new_string
            return strategy(text, old, new, everywhere=replacement.replace_all, may_quote=not file.is_ignored)
        except TextNotFoundError as error:
            errors.append(error)
    raise errors[0]


def _was_read_as_cells(file: CurrentFile) -> bool:
    results = (result for entry in file.history if isinstance(entry, Step) for result in entry.results.values())
    reads = [result for result in results if result.seen and result.seen.lines and result.seen.path == str(file.path)]
    return bool(reads) and documents.CELLS_NOTE in reads[-1].text


def _private_diff(draft: Draft, pairs: Sequence[tuple[str, str]]) -> str:
    """Build the diff of an ignored file from the model's own text alone."""
    ended = [[text and text.removesuffix("\n") + "\n" for text in pair] for pair in pairs if draft.is_private]
    return "".join(unified_diff(draft.name, old, new) for old, new in ended)


def _patch(sections: Sequence[PatchSection], call: CallContext, drafts: Mapping[str, Draft]) -> None:
    for section in sections:
        draft = drafts[section.path]
        try:
            if section.kind == "add":
                write_whole(draft, section.content)
            elif section.hunks:
                draft.revise(partial(_patched, section), section, is_whole=False)
                draft.private_diff += _private_diff(draft, [(section.side("-"), section.side("+"))])
            if section.kind == "delete":
                _remove(draft, section.path, call)
            elif section.move_to and drafts[section.move_to] is not draft:
                _move(draft, drafts[section.move_to], section.path, call)
            elif draft.content is None:
                raise missing_file_error(draft.path)
            draft.summary = draft.summary or "unchanged"
        except ToolError as error:
            raise ToolError(f"no file was changed, because of {draft.name}: {error}") from None


def _patched(section: PatchSection, file: CurrentFile) -> tuple[bytes, str]:
    text = file.decode()
    after = apply_hunks(text, section.hunks, may_quote=not file.is_ignored)
    lines = changed_lines(text.text, TextFile.decode(after).text)
    return after, f"edited at {lines}" if lines else "unchanged"


def _remove(draft: Draft, written: str, call: CallContext) -> None:
    if call.scope.absolute(written).is_symlink():
        raise ToolError("it is a link, and a patch would remove the file that it leads to. Use a command for it")
    if draft.content is None:
        raise missing_file_error(draft.path)
    if draft.before is not None and draft.mode is None:
        draft.mode = stat.S_IMODE(os.lstat(draft.path).st_mode)
    draft.content, draft.summary = None, "deleted"
    draft.private_diff = f"{draft.name} is deleted. Its content is not shown, because git ignores it.\n"


def _move(source: Draft, target: Draft, written: str, call: CallContext) -> None:
    content, edited, source_diff = source.content, source.summary, source.private_diff
    if target.content and not target.is_whole:
        try:
            require_seen(target.history, target.path, target.content)
        except ToolError as error:
            raise ToolError(f"it would replace {target.name}, and {error}") from None
    _remove(source, written, call)
    assert content is not None
    refuse_broken_notebook(target.path, source.before, content)
    target.content, target.mode, target.is_whole = content, source.mode, source.is_whole
    target.is_private |= source.is_private
    target.summary = f"moved here from {source.name}{f', and {edited}' if edited else ''}"
    target.private_diff = f"{source.name} is moved to {target.name}.\n{source_diff}"
    source.summary = f"moved to {target.name}"
    source.private_diff = ""
