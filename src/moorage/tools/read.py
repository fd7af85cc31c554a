"""The Read tool, for text files, folders, images, PDFs and notebooks."""

import asyncio
import contextlib
import hashlib
import io
import os
from itertools import islice
from pathlib import Path
from typing import Annotated, BinaryIO

from msgspec import Meta, Struct

from moorage.core.rules import Subject
from moorage.core.text import clean, suggestion
from moorage.core.values import Seen, Value
from moorage.tools.arguments import UNLISTED
from moorage.tools.base import CallContext, Plan, Result, Tool
from moorage.view.calls import CallStyle
from moorage.workspace import documents
from moorage.workspace.errors import ToolError
from moorage.workspace.files import MAX_EDITED_BYTES, open_regular, parent_of, readable
from moorage.workspace.images import MAX_SOURCE_BYTES, Picture, is_image, prepare_image
from moorage.workspace.line_window import DEFAULT_LINES, read_window
from moorage.workspace.textfile import SNIFF_BYTES, Encoding, sniff

MAX_NEIGHBOURS = 2000
MAX_NOTEBOOK_IMAGES = 4
HASHED_BLOCK_BYTES = 1 << 20


class ReadIntent(Value, frozen=True):
    """The real path that a read-only call was allowed to read."""

    path: str


async def plan_reading(written: str, call: CallContext, title: str = "") -> Plan[ReadIntent]:
    path = await asyncio.to_thread(call.scope.locate, written, writing=False)
    shown = call.scope.title(path)
    if title:
        shown = title if shown == "." else f"{title} in {shown}"
    return Plan(
        title=shown,
        intent=ReadIntent(clean(str(path))),
        access=call.guard.path_access(written, path, writing=False),
        fingerprint=clean(str(path)),
    )


class ReadArguments(Struct, frozen=True):
    path: str
    offset: Annotated[int, Meta(ge=0, description="First line, from 1")] = 1
    limit: Annotated[int, Meta(ge=1)] = DEFAULT_LINES
    pages: Annotated[str, Meta(max_length=200, description="Of a PDF, such as 1-5")] = ""
    raw: Annotated[bool, UNLISTED] = False


class Read(Tool[ReadArguments, ReadIntent]):
    name = "Read"
    style = CallStyle(kind="read", is_quiet=True)
    description = "Read a text file as numbered lines, or an image, PDF or notebook."
    runs_in_parallel = True
    recovers_exactly = True

    async def prepare(self, arguments: ReadArguments, call: CallContext) -> Plan[ReadIntent]:
        return await plan_reading(arguments.path, call)

    async def run(self, arguments: ReadArguments, intent: ReadIntent, call: CallContext) -> Result:
        return await asyncio.to_thread(_read, Path(intent.path), arguments, call)


def _read(path: Path, arguments: ReadArguments, call: CallContext) -> Result:
    if path.is_dir():
        return _list(path, call)
    try:
        file = open_regular(path)
    except FileNotFoundError:
        raise missing_file_error(path) from None
    with file:
        start = file.read(SNIFF_BYTES)
        if documents.is_pdf(start) and not arguments.raw:
            return _read_pdf(start + file.read(documents.MAX_BYTES), arguments)
        if arguments.pages:
            raise ToolError("`pages` is only for a PDF. Use offset and limit")
        if is_image(start):
            picture = prepare_image(start + file.read(MAX_SOURCE_BYTES))
            return Result(picture.description, pictures=(picture,))
        if (encoding := sniff(start)) is None:
            raise ToolError("it is a binary file. Inspect it with a command such as `file` or `od`")
        if documents.has_notebook_name(path) and not arguments.raw:
            content = start + file.read(documents.MAX_BYTES)
            if documents.notebook_fault(content) is None:  # a broken one is shown raw, so it can be repaired
                return _read_notebook(path, content, arguments)
        digest = _digest(file)  # hashed first, so that a change during the read makes the digest stale
        window = read_window(file, encoding, arguments.offset, arguments.limit)
    if digest is None:
        return Result(window.text)
    seen = Seen(path=str(path), digest=digest, lines=window.lines, reaches_end=window.reaches_end, is_cut=window.is_cut)
    return Result(window.text, seen=seen)


def _list(path: Path, call: CallContext) -> Result:
    with parent_of(path / "entry") as folder, readable(folder) as descriptor, os.scandir(descriptor) as entries:
        found = {entry.name: entry.is_dir() for entry in islice(entries, MAX_NEIGHBOURS + 1)}
    shown = (name for name in sorted(found) if not call.guard.rules.denying([Subject("Read", str(path / name))]))
    names = [clean(name) + "/" * found[name] for name in shown]
    more = ["[There are more. Use Glob.]"] if len(found) > MAX_NEIGHBOURS else []
    return Result("\n".join(["It is a folder, with:", *names, *more]) if names else "It is an empty folder.")


def _read_pdf(content: bytes, arguments: ReadArguments) -> Result:
    if arguments.offset > 1:
        raise ToolError("a PDF is read by `pages`, such as 3-5, and not by offset")
    text = documents.pdf_text(content, arguments.pages)
    lines = text.split("\n")
    more = ["[The pages go on. Raise limit for more.]"] if len(lines) > arguments.limit else []
    return Result("\n".join([*lines[: arguments.limit], *more]))


def _read_notebook(path: Path, content: bytes, arguments: ReadArguments) -> Result:
    """Show a notebook's cells. They are not the whole file, so this read does not let Write replace it."""
    cells = documents.notebook_cells(content)
    window = read_window(io.BytesIO(cells.text.encode()), Encoding(), arguments.offset, arguments.limit)
    pictures: list[Picture] = []
    for line, data in cells.images:
        if window.lines[0] <= line <= window.lines[1] and len(pictures) < MAX_NOTEBOOK_IMAGES:
            with contextlib.suppress(ToolError):
                pictures.append(prepare_image(data))
    seen = Seen(path=str(path), digest=hashlib.sha256(content).hexdigest(), lines=window.lines, is_cut=True)
    return Result(f"{window.text}\n{documents.CELLS_NOTE}", pictures=tuple(pictures), seen=seen)


def _digest(file: BinaryIO) -> str | None:
    """Return the file's SHA-256, or None if it is too large for Write to replace."""
    if os.fstat(file.fileno()).st_size > MAX_EDITED_BYTES:
        return None
    file.seek(0)
    hashed = hashlib.sha256()
    while file.tell() <= MAX_EDITED_BYTES and (block := file.read(HASHED_BLOCK_BYTES)):
        hashed.update(block)
    return hashed.hexdigest()


def missing_file_error(path: Path) -> ToolError:
    close = suggestion(path.name, (entry.name for entry in islice(path.parent.glob("*"), MAX_NEIGHBOURS)))
    return ToolError(f"there is no such file{f'. Its folder has {close}' if close else ''}")
