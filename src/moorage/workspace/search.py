"""Finds files and text with ripgrep. Its output is streamed, and it is stopped once there are enough results."""

import asyncio
import contextlib
import os
import re
import shutil
import sysconfig
from collections.abc import AsyncGenerator, Callable, Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct

from moorage.workspace.errors import ToolError
from moorage.workspace.files import open_regular
from moorage.workspace.programs import without_loader_variables
from moorage.workspace.repository import checkout_root
from moorage.workspace.scope import Scope
from moorage.workspace.textfile import Encoding, sniff, visible

MAX_FILES = 500
MAX_MATCHES = 200
MAX_LINES = 1000  # with their context
MAX_RESULT_CHARACTERS = 30_000
MAX_LINE_BYTES = 400
MAX_SECONDS = 120
SANDBOX_TRIES = 3
READ_BYTES = 1 << 16

# `--glob` would let in files that .gitignore shuts out, so patterns are matched here instead.
_COMMON = ("--no-config", "--hidden", "--glob=!.git", "--null", "--no-messages")

SandboxPrefix = Callable[[Path], Sequence[str]]  # the words that run a search of this folder in the sandbox


class FileSearch(Struct, frozen=True, kw_only=True):
    """A search of `folder`, or of one `file` in it. `matches` filters the names. A `limit` of 0 means the maximum."""

    folder: Path
    matches: Callable[[str], bool]
    scope: Scope
    sandbox_prefix: SandboxPrefix
    file: str | None = None
    with_ignored: bool = False
    offset: int = 0
    limit: int = 0
    seconds: float = MAX_SECONDS


class _Line(Struct, frozen=True, order=True):
    """A matching line or, with no `match_at`, a line of context. Offsets are in bytes from the file's start."""

    path: str
    number: int
    starts_at: int
    match_at: int | None
    text: bytes


class SearchResult(Struct, frozen=True):
    lines: list[str]
    is_complete: bool


@cache
def _ripgrep() -> str:
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    folders = os.pathsep.join(sysconfig.get_path("scripts", scheme) for scheme in schemes)
    if found := shutil.which("rg") or shutil.which("rg", path=folders):
        return found
    raise ToolError("ripgrep (rg) is not installed. Use a command such as grep or find")


def glob_matcher(*patterns: str) -> Callable[[str], bool]:
    """As in .gitignore, a pattern with no slash matches a name at any depth. Brackets also match literally."""
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.MATCHBASE | glob.NEGATE | glob.NEGATEALL
    forms = []
    for pattern in patterns:
        folders, slash, name = pattern.removeprefix("./").rpartition("/")
        literal = _literal_brackets(folders) + slash
        forms += [folders + slash + name, literal + name, literal + _literal_brackets(name)]
    try:
        matcher = glob.compile(list(dict.fromkeys(forms)), flags=flags)
    except Exception as error:
        raise ToolError(f"the glob is not valid ({error})") from None
    return matcher.match


def _literal_brackets(pattern: str) -> str:
    return re.sub(r"(?<!\\)[][]", r"\\\g<0>", pattern)


async def find_files(search: FileSearch, pattern: Sequence[str] = ()) -> SearchResult:
    """List the files that `search` covers. With ripgrep's options for a `pattern`, list only those that match it."""
    arguments = [*pattern, "--files-with-matches"] if pattern else ["--files"]
    rows, is_complete = await _page(search, arguments, b"\0", MAX_FILES)
    return SearchResult(sorted(search.scope.show(search.folder / _name(row)) for row in rows), is_complete)


async def count_matches(search: FileSearch, pattern: Sequence[str]) -> SearchResult:
    arguments = [*pattern, "--count", "--with-filename"]
    rows, is_complete = await _page(search, arguments, b"\n", MAX_FILES)
    counts = ((search.folder / _name(row), os.fsdecode(row.rpartition(b"\0")[2]).strip()) for row in rows)
    return SearchResult(sorted(f"{search.scope.show(path)}:{number}" for path, number in counts), is_complete)


async def find_text(
    search: FileSearch, pattern: Sequence[str], *, is_numbered: bool, has_context: bool
) -> SearchResult:
    arguments = [
        *("--with-filename", "--line-number", "--column", "--byte-offset", "--no-context-separator"),
        *(f"--max-columns={MAX_LINE_BYTES}", "--max-columns-preview", "--field-context-separator=::", *pattern),
    ]
    rows, is_complete = await _page(search, arguments, b"\n", MAX_LINES if has_context else MAX_MATCHES, _parse)
    return SearchResult(await asyncio.to_thread(_render, rows, search, is_numbered=is_numbered), is_complete)


async def _page(
    search: FileSearch, arguments: Sequence[str], separator: bytes, most: int, is_row: Callable[[bytes], object] = bool
) -> tuple[list[bytes], bool]:
    """Return the rows from the search's offset on, and whether there are no more.

    Pages need a stable order. Ripgrep sorts only with a single thread, so the faster unsorted search is tried first.
    """
    limit = min(search.limit or most, most)

    async def collect(order: Sequence[str]) -> tuple[list[bytes], bool]:
        rows: list[bytes] = []
        passed = size = 0
        async with contextlib.aclosing(_run(search, [*order, *arguments], separator)) as batches:
            async for batch in batches:
                for row in batch:
                    if not (is_row(row) and search.matches(_name(row))):
                        continue
                    if (passed := passed + 1) <= search.offset:
                        continue
                    if len(rows) >= limit or (size := size + len(row)) > MAX_RESULT_CHARACTERS:
                        return rows, False
                    rows.append(row)
        return rows, True

    async def in_a_sandbox(order: Sequence[str]) -> tuple[list[bytes], bool]:
        """Retry if the sandbox fails to start, as it does when a socket vanishes just before it is hidden."""
        for _ in range(SANDBOX_TRIES - 1):
            try:
                return await collect(order)
            except ToolError as error:
                if not str(error).startswith("bwrap: "):
                    raise
        return await collect(order)

    if not search.offset and (whole := await in_a_sandbox(()))[1]:
        return whole
    return await in_a_sandbox(["--sort=path"])


def _name(row: bytes) -> str:
    return os.fsdecode(row.partition(b"\0")[0]).removeprefix("./")


def _parse(row: bytes) -> _Line | None:
    """A match is `path NUL line:column:offset:text`, and context is `path NUL line::offset::text`."""
    fields = row.partition(b"\0")[2].split(b":", 3)
    if len(fields) < 4 or not fields[0].isdigit():
        return None
    number, column, offset, text = fields
    match_at = int(offset) + int(column) - 1 if column else None
    return _Line(_name(row), int(number), int(offset), match_at, text if column else text[1:])


def _render(found: list[bytes], search: FileSearch, *, is_numbered: bool) -> list[str]:
    folder, scope = search.folder, search.scope
    rows = []
    for line in sorted(filter(None, map(_parse, found))):
        text = line.text.removesuffix(b"\r")
        if line.match_at and len(text) > MAX_LINE_BYTES and line.match_at - line.starts_at > MAX_LINE_BYTES // 2:
            text = _window(folder / line.path, line.match_at) or text
        mark = "-" if line.match_at is None else ":"
        shown = visible(text.decode(errors="surrogateescape"))
        number = f"{line.number}{mark}" if is_numbered else ""
        rows.append(f"{scope.show(folder / line.path)}{mark}{number}{shown}")
    return rows


def _window(path: Path, at: int) -> bytes | None:
    """Return the text around a match that lies too far into its line for ripgrep's preview."""
    with contextlib.suppress(OSError, ToolError), open_regular(path) as file:
        if (sniff(file.read(16)) or Encoding()).codec == "utf-8":
            file.seek(at - MAX_LINE_BYTES // 2)
            text = file.read(MAX_LINE_BYTES).partition(b"\n")[0].decode(errors="ignore")
            return f"…{text}…".encode()
    return None


def _ignore_flags(folder: Path, workspace: Path) -> list[str]:
    """Outside a repository .gitignore still counts, but not one from above the workspace, such as a home folder's."""
    if checkout_root(folder):
        return []
    above = [level / ".gitignore" for level in folder.parents if level.is_relative_to(workspace)]
    return ["--no-require-git", "--no-ignore-parent", *(f"--ignore-file={file}" for file in above if file.is_file())]


async def _run(search: FileSearch, arguments: Sequence[str], separator: bytes) -> AsyncGenerator[list[bytes]]:
    folder, workspace = search.folder, search.scope.cwd
    ignoring = ["--no-ignore"] if search.with_ignored else await asyncio.to_thread(_ignore_flags, folder, workspace)
    arguments = [*ignoring, *arguments, "--", f"./{search.file}" if search.file else "."]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *await asyncio.to_thread(search.sandbox_prefix, folder),
        _ripgrep(),
        *_COMMON,
        *arguments,
        cwd=folder,
        env=without_loader_variables(os.environ),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=pipe,
        stderr=pipe,
    )
    assert process.stdout and process.stderr
    stderr_text = asyncio.create_task(process.stderr.read())
    loop = asyncio.get_running_loop()
    deadline = loop.time() + search.seconds
    rest, chunk = b"", None
    try:
        while chunk := await asyncio.wait_for(process.stdout.read(READ_BYTES), deadline - loop.time()):
            *rows, rest = (rest + chunk).split(separator)
            yield rows
            await asyncio.sleep(0)  # a pipe that is always full would otherwise starve the event loop
        errors = (await stderr_text).decode(errors="replace").strip()
        if await process.wait() and errors and "No files were searched" not in errors:
            raise ToolError(errors.removeprefix("rg: "))
    except TimeoutError:
        raise ToolError(f"the search took more than {search.seconds:g} s. Narrow the path") from None
    finally:
        if chunk != b"":
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.stdout.read()
        await asyncio.gather(stderr_text, process.wait())
