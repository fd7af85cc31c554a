"""Reads a range of a text file's lines in bounded memory, however long the file or its lines are."""

import io
import re
from typing import BinaryIO

from msgspec import Struct

from moorage.core.text import count
from moorage.workspace.errors import ToolError
from moorage.workspace.textfile import Encoding, visible

DEFAULT_LINES = 2000
MAX_LINE_CHARACTERS = 2000
MAX_WINDOW_CHARACTERS = 50_000
MAX_SKIPPED_CHARACTERS = 1 << 30
SKIP_CHARACTERS = 1 << 20

CUT_MARKER = re.compile(r"… \[cut: the line has [\d,]+ characters]")


class LineWindow(Struct, frozen=True):
    """`lines` are the numbers of the first and last lines in `text`."""

    text: str
    lines: tuple[int, int]
    reaches_end: bool
    is_cut: bool


def read_window(file: BinaryIO, encoding: Encoding, first: int, limit: int) -> LineWindow:
    """Return numbered lines from line `first`, with a note on how to read what was left out."""
    file.seek(len(encoding.mark))
    errors = "surrogateescape" if encoding.codec == "utf-8" else "replace"
    stream = io.TextIOWrapper(file, encoding.codec, errors, newline="\n")
    shown: list[str] = []
    notes: list[str] = []
    number = size = passed = 0
    is_cut = False
    while line := stream.readline(MAX_LINE_CHARACTERS + 2):
        number += 1
        if len(shown) >= limit or size >= MAX_WINDOW_CHARACTERS:
            notes.append(f"[The file goes on. Read with offset={number} for more.]")
            break
        length, piece = len(line), line
        while piece and not piece.endswith("\n") and passed + length <= MAX_SKIPPED_CHARACTERS:
            length += len(piece := stream.readline(SKIP_CHARACTERS))
        if (passed := passed + length) > MAX_SKIPPED_CHARACTERS:
            raise ToolError(f"that is more than {MAX_SKIPPED_CHARACTERS >> 30} GiB into it. Use a command such as tail")
        if number < first:
            continue
        text = visible(line.removesuffix("\n").removesuffix("\r"))
        if len(text) > MAX_LINE_CHARACTERS:
            text = f"{text[:MAX_LINE_CHARACTERS]}… [cut: the line has {length:,} characters]"
            notes = ["[To see further into a long line, Grep for text in it, or use `cut -c`.]"]
            is_cut = True
        shown.append(f"{number}\t{text}")
        size += len(shown[-1])
    if not shown and number:
        raise ToolError(f"offset {first} is past its end: it has {count(number, 'line')}")
    start = max(first, 1)
    text = "\n".join([*shown, *notes]) or "(The file is empty.)"
    return LineWindow(text, (start, start + len(shown) - 1), reaches_end=not line, is_cut=is_cut)
