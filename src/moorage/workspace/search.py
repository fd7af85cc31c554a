"""Finding files and text with ripgrep. Its output is streamed, and it is stopped once there is enough."""

import asyncio
import contextlib
import os
import shutil
import sysconfig
from collections.abc import AsyncGenerator, Callable, Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct

from moorage.workspace.errors import Problem
from moorage.workspace.files import open_regular
from moorage.workspace.programs import without_loading
from moorage.workspace.scope import Scope
from moorage.workspace.textfile import Encoding, sniff, visible

MAX_FILES = 500
MAX_MATCHES = 200
MAX_RESULT_CHARACTERS = 30_000
MAX_LINE_BYTES = 400
MAX_SECONDS = 120
READ_BYTES = 1 << 16

# `--glob` would let in files that .gitignore shuts out, so patterns are matched here instead.
_COMMON = ("--no-config", "--hidden", "--glob=!.git", "--null", "--no-messages")

Jail = Callable[[Path], Sequence[str]]  # what to put before a program that searches this folder


class Line(Struct, frozen=True, order=True):
    """A match or, with no `match_at`, a line of context. Offsets are in bytes from the file's start."""

    path: str
    number: int
    starts_at: int
    match_at: int | None
    text: bytes


class Found(Struct, frozen=True):
    lines: list[str]
    is_complete: bool


@cache
def _ripgrep() -> str:
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    folders = os.pathsep.join(sysconfig.get_path("scripts", scheme) for scheme in schemes)
    if found := shutil.which("rg") or shutil.which("rg", path=folders):
        return found
    raise Problem("ripgrep (rg) is not installed. Use a command such as grep or find")


def glob_matcher(pattern: str) -> Callable[[str], bool]:
    """As in .gitignore, a pattern with no slash matches a name at any depth."""
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.MATCHBASE | glob.NEGATE | glob.NEGATEALL
    try:
        matcher = glob.compile(pattern.removeprefix("./"), flags=flags)
    except Exception as error:
        raise Problem(f"the glob is not valid ({error})") from None
    return matcher.match


async def find_files(folder: Path, matches: Callable[[str], bool], scope: Scope, jail: Jail) -> Found:
    names: list[str] = []
    async with contextlib.aclosing(_run(["--files"], folder, scope.cwd, jail, b"\0")) as batches:
        async for batch in batches:
            names += filter(matches, map(os.fsdecode, batch))
            if len(names) > MAX_FILES:
                break
    return Found([scope.show(folder / name) for name in sorted(names)[:MAX_FILES]], len(names) <= MAX_FILES)


async def find_text(
    target: Path, pattern: str, context: int, matches: Callable[[str], bool], scope: Scope, jail: Jail
) -> Found:
    is_folder = await asyncio.to_thread(target.is_dir)
    folder = target if is_folder else target.parent
    arguments = [
        *("--with-filename", "--line-number", "--column", "--byte-offset", "--no-context-separator", "--crlf"),
        *(f"--max-columns={MAX_LINE_BYTES}", "--max-columns-preview", f"--context={context}"),
        *("--field-context-separator=::", "--engine=auto", f"--regexp={pattern}"),
        *("--", "." if is_folder else f"./{target.name}"),
    ]
    lines: list[Line] = []
    hits = size = 0
    async with contextlib.aclosing(_run(arguments, folder, scope.cwd, jail, b"\n")) as batches:
        async for batch in batches:
            for line in filter(None, map(_parse, batch)):
                if not matches(line.path):
                    continue
                hits, size = hits + (line.match_at is not None), size + len(line.path) + len(line.text)
                if hits > MAX_MATCHES or size > MAX_RESULT_CHARACTERS:
                    return Found(await asyncio.to_thread(_render, lines, folder, scope), False)
                lines.append(line)
    return Found(await asyncio.to_thread(_render, lines, folder, scope), True)


def _parse(row: bytes) -> Line | None:
    """A match is `path NUL line:column:offset:text`, and context is `path NUL line::offset::text`."""
    path, _, rest = row.partition(b"\0")
    fields = rest.split(b":", 3)
    if len(fields) < 4 or not fields[0].isdigit():
        return None
    number, column, offset, text = fields
    match_at = int(offset) + int(column) - 1 if column else None
    return Line(os.fsdecode(path).removeprefix("./"), int(number), int(offset), match_at, text if column else text[1:])


def _render(lines: list[Line], folder: Path, scope: Scope) -> list[str]:
    rows = []
    for line in sorted(lines):
        text = line.text.removesuffix(b"\r")
        if line.match_at and len(text) > MAX_LINE_BYTES and line.match_at - line.starts_at > MAX_LINE_BYTES // 2:
            text = _window(folder / line.path, line.match_at) or text
        mark = "-" if line.match_at is None else ":"
        shown = visible(text.decode(errors="surrogateescape"))
        rows.append(f"{scope.show(folder / line.path)}{mark}{line.number}{mark}{shown}")
    return rows


def _window(path: Path, at: int) -> bytes | None:
    """The text around a match that lies too far into its line for ripgrep's preview."""
    with contextlib.suppress(OSError, Problem), open_regular(path) as file:
        if (sniff(file.read(16)) or Encoding()).codec == "utf-8":
            file.seek(at - MAX_LINE_BYTES // 2)
            text = file.read(MAX_LINE_BYTES).partition(b"\n")[0].decode(errors="ignore")
            return f"…{text}…".encode()
    return None


def _ignoring(folder: Path, workspace: Path) -> list[str]:
    """Outside a repository .gitignore still counts, but not one from above the workspace, such as a home folder's."""
    if any(os.path.lexists(level / ".git") for level in (folder, *folder.parents)):
        return []
    above = [level / ".gitignore" for level in folder.parents if level.is_relative_to(workspace)]
    return ["--no-require-git", "--no-ignore-parent", *(f"--ignore-file={file}" for file in above if file.is_file())]


async def _run(
    arguments: Sequence[str], folder: Path, workspace: Path, jail: Jail, separator: bytes
) -> AsyncGenerator[list[bytes]]:
    arguments = [*await asyncio.to_thread(_ignoring, folder, workspace), *arguments]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *await asyncio.to_thread(jail, folder),
        _ripgrep(),
        *_COMMON,
        *arguments,
        cwd=folder,
        env=without_loading(os.environ),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=pipe,
        stderr=pipe,
    )
    assert process.stdout and process.stderr
    complaints = asyncio.create_task(process.stderr.read())
    deadline = asyncio.get_running_loop().time() + MAX_SECONDS
    rest, chunk = b"", None
    try:
        while chunk := await asyncio.wait_for(
            process.stdout.read(READ_BYTES), deadline - asyncio.get_running_loop().time()
        ):
            *rows, rest = (rest + chunk).split(separator)
            yield rows
            await asyncio.sleep(0)  # a full pipe would otherwise keep the loop to ourselves
        said = (await complaints).decode(errors="replace").strip()
        if await process.wait() and said and "No files were searched" not in said:
            raise Problem(said.removeprefix("rg: "))
    except TimeoutError:
        raise Problem(f"the search took more than {MAX_SECONDS} s. Narrow the path") from None
    finally:
        if chunk != b"":
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.stdout.read()
        await asyncio.gather(complaints, process.wait())
