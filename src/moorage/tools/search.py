"""The Glob and Grep tools. They skip ignored files unless aimed at them, and an empty result says what was skipped."""

import asyncio
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from moorage.core.rules import Subject, patterns
from moorage.tools.arguments import UNLISTED
from moorage.tools.base import A, CallContext, Plan, Result, Tool
from moorage.tools.read import ReadIntent, plan_reading
from moorage.tools.sandboxes import Sandboxes
from moorage.view.calls import CallStyle
from moorage.workspace.errors import ToolError
from moorage.workspace.gitignore import is_ignored
from moorage.workspace.search import FileSearch, SearchResult, count_matches, find_files, find_text, glob_matcher

MAX_CONTEXT_LINES = 500
MAX_SKIPPED_NAMED = 5
SKIPPED_SECONDS = 5

Pattern = Annotated[str, Meta(min_length=1, max_length=10_000)]
Count = Annotated[int, Meta(ge=0)]
Lines = Annotated[int, Meta(ge=0, le=MAX_CONTEXT_LINES)]


class SearchTool(Tool[A, ReadIntent]):
    runs_in_parallel = True
    recovers_exactly = True

    def __init__(self, sandboxes: Sandboxes) -> None:
        self._sandboxes = sandboxes

    def _search(self, target: Path, globs: Sequence[str], call: CallContext, *, with_ignored: bool) -> FileSearch:
        """Build a search. It blocks. Ripgrep resolves names as it goes, so only the sandbox can keep it in bounds."""
        guard, backend = call.guard, call.guard.backend
        is_file = not target.is_dir()
        folder = target.parent if is_file else target
        matches = glob_matcher(*globs)
        layout = partial(self._sandboxes.layout, guard, is_read_only=True)
        return FileSearch(
            folder=folder,
            file=target.name if is_file else None,
            matches=lambda name: matches(name) and _may_show(target, name, call),
            scope=call.scope,
            sandbox_prefix=lambda at: backend.wrap_search(layout(), at) if backend else [],
            with_ignored=with_ignored or is_file or _is_aimed_at_ignored(folder, globs, call),
        )


class GlobArguments(Struct, frozen=True):
    pattern: Pattern
    path: Annotated[str, Meta(description="Folder to search")] = "."
    limit: Annotated[Count, UNLISTED] = 0
    offset: Annotated[Count, UNLISTED] = 0
    include_ignored: Annotated[bool, UNLISTED] = False


class Glob(SearchTool[GlobArguments]):
    name = "Glob"
    style = CallStyle(kind="search", is_quiet=True)
    description = "List the files that match a glob, such as src/**/*.py. Skips what .gitignore lists."

    async def prepare(self, arguments: GlobArguments, call: CallContext) -> Plan[ReadIntent]:
        folder, pattern = _split(arguments)
        return await plan_reading(folder, call, pattern.removeprefix("/"))

    async def run(self, arguments: GlobArguments, intent: ReadIntent, call: CallContext) -> Result:
        folder = Path(intent.path)
        if not await asyncio.to_thread(folder.is_dir):
            raise ToolError(f"{call.scope.show(folder)} is not a folder")
        globs = [_split(arguments)[1]]
        search = await asyncio.to_thread(self._search, folder, globs, call, with_ignored=arguments.include_ignored)
        search = replace(search, offset=arguments.offset, limit=arguments.limit)
        return await _report(await find_files(search), search, (), call)


def _split(arguments: GlobArguments) -> tuple[str, str]:
    """Return the folder and the pattern. A pattern that leaves its folder sets the folder, which may need approval."""
    lead = re.match(r"(/|~/|\.\./)([^*?\[{/]*/)*", arguments.pattern)
    if not lead:
        return arguments.path, arguments.pattern
    folder = f"{arguments.path}/{lead[0]}" if lead[1] == "../" else lead[0]
    return folder, arguments.pattern[lead.end() :] or "*"


class GrepArguments(Struct, frozen=True):
    pattern: Pattern
    path: str = "."
    glob: Annotated[str, Meta(max_length=10_000, description="Such as *.py")] = ""
    type: Annotated[str, Meta(pattern=r"^[\w+.-]*$")] = ""
    output_mode: Literal["content", "files_with_matches", "count"] = "content"
    ignore_case: bool = False
    context: Lines = 0
    before: Lines | None = None
    after: Lines | None = None
    multiline: bool = False
    head_limit: Count = 0
    offset: Annotated[Count, UNLISTED] = 0
    literal: Annotated[bool, UNLISTED] = False
    line_numbers: Annotated[bool, UNLISTED] = True
    only_matching: Annotated[bool, UNLISTED] = False
    include_ignored: Annotated[bool, UNLISTED] = False

    def options(self) -> list[str]:
        """Return the ripgrep options that decide what counts as a match."""
        chosen = {
            "--ignore-case": self.ignore_case,
            "--fixed-strings": self.literal,
            "--multiline": self.multiline,
            "--multiline-dotall": self.multiline,
            f"--type={self.type}": self.type,
        }
        return ["--crlf", "--engine=auto", f"--regexp={self.pattern}", *(name for name, on in chosen.items() if on)]


class Grep(SearchTool[GrepArguments]):
    name = "Grep"
    style = CallStyle(kind="search", is_quiet=True)
    description = "Show the lines that match a regular expression, by ripgrep. Skips what .gitignore lists."

    async def prepare(self, arguments: GrepArguments, call: CallContext) -> Plan[ReadIntent]:
        if "\0" in arguments.pattern:
            raise ToolError("a pattern cannot hold a NUL character")
        return await plan_reading(arguments.path, call, arguments.pattern)

    async def run(self, arguments: GrepArguments, intent: ReadIntent, call: CallContext) -> Result:
        target = Path(intent.path)
        if not await asyncio.to_thread(lambda: target.is_dir() or target.is_file()):
            raise ToolError(f"{call.scope.show(target)} is not a file or a folder")
        globs = [glob for glob in re.split(r"\s*,\s*(?![^{]*})|\s+(?=[*!])", arguments.glob) if glob] or ["*"]
        search = await asyncio.to_thread(self._search, target, globs, call, with_ignored=arguments.include_ignored)
        search, options = replace(search, offset=arguments.offset, limit=arguments.head_limit), arguments.options()
        if arguments.output_mode == "content":
            found = await _matching_lines(search, arguments)
        else:
            found = await (count_matches if arguments.output_mode == "count" else find_files)(search, options)
        return await _report(found, search, options, call)


async def _matching_lines(search: FileSearch, arguments: GrepArguments) -> SearchResult:
    before, after = (arguments.context if lines is None else lines for lines in (arguments.before, arguments.after))
    options = [*arguments.options(), f"--before-context={before}", f"--after-context={after}"]
    options += ["--only-matching"] if arguments.only_matching else []
    return await find_text(search, options, is_numbered=arguments.line_numbers, has_context=bool(before or after))


def _is_aimed_at_ignored(folder: Path, globs: Sequence[str], call: CallContext) -> bool:
    """Whether the path, followed by the glob's literal folders, is a place where git would ignore any new file."""
    lead = re.match(r"([^*?\[{!/]+/)*", globs[0]) if len(globs) == 1 else None
    aim = call.scope.absolute(lead[0] if lead and lead[0] else ".", folder)
    return (
        aim != call.scope.cwd
        and aim.is_dir()
        and is_ignored(aim / "any-new-file", call.scope.folders, if_unknown=False)
    )


def _may_show(folder: Path, name: str, call: CallContext) -> bool:
    """Whether a search may show this file: it must not be denied, private, or in need of its own approval."""
    path = f"{folder}/{name}"
    closed = (own for own in call.scope.private if not folder.is_relative_to(own))
    is_private = any(f"{path}/".startswith(f"{own}/") for own in closed)
    rules, read = call.guard.rules, [Subject("Read", path)]
    is_unapproved = rules.asking(read) and not rules.asking([Subject("Read", str(folder))])
    return not (is_private or is_unapproved or rules.denying(read))


async def _report(found: SearchResult, search: FileSearch, pattern: Sequence[str], call: CallContext) -> Result:
    if found.lines:
        more = f"[There are more. Narrow the search, or go on with offset={search.offset + len(found.lines)}.]"
        return Result("\n".join(found.lines if found.is_complete else [*found.lines, more]))
    if search.offset:
        return Result(f"No matches from offset {search.offset} on.")
    note = " Files that a rule denies were skipped." if patterns(call.guard.rules.deny, "Read") else ""
    return Result(await _skipped(search, pattern) + note)


async def _skipped(search: FileSearch, pattern: Sequence[str]) -> str:
    """Briefly search the files that an empty search skipped, and describe what was found."""
    what = "ignored or binary" if pattern else "ignored"
    wider = replace(search, with_ignored=True, limit=MAX_SKIPPED_NAMED, seconds=SKIPPED_SECONDS)
    try:
        found = await find_files(wider, [*pattern, "--binary"] if pattern else ())
    except ToolError:
        return f"No matches. Files that are {what} were skipped: set include_ignored for those that git ignores."
    if not found.lines:
        return f"No matches, even in {what} files. Links and .git are never searched."
    names = ", ".join(found.lines) + ("" if found.is_complete else " and more")
    return f"No matches, but these were skipped as {what}: {names}. Give their path, or set include_ignored."
