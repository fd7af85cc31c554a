"""Recognises PDFs and Jupyter notebooks, and converts them to text.

The parsers run in a subprocess (`converter.py`), so a crafted file cannot exhaust the host's memory or block it.
"""

import json
import subprocess
import sys
from pathlib import Path

import msgspec
from msgspec import Struct

from moorage.workspace.errors import ToolError

MAX_BYTES = 64 << 20
CONVERT_SECONDS = 25
CELLS_NOTE = "[Edit can change the text of a cell. To see the JSON, Read with raw=true.]"


class _Cell(Struct):
    cell_type: str
    source: str | list[str]


class _Notebook(Struct):
    nbformat: int
    cells: list[_Cell]


class _OldNotebook(Struct):
    """Before format 4, cells were grouped in worksheets."""

    nbformat: int
    worksheets: list[object]


class Converted(Struct, frozen=True):
    """Each of the `images` comes with its line number in the text."""

    text: str = ""
    images: tuple[tuple[int, bytes], ...] = ()
    problem: str = ""


def is_pdf(start: bytes) -> bool:
    return start.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"%PDF-")


def has_notebook_name(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


def notebook_fault(content: bytes) -> str | None:
    """Return why the content is not a notebook, or None if it is one. The reason quotes none of the content."""
    try:
        value = json.loads(content)
        is_old = isinstance(value, dict) and value.get("nbformat") in (2, 3)
        msgspec.convert(value, _OldNotebook if is_old else _Notebook)
    except json.JSONDecodeError as error:
        return f"invalid JSON at line {error.lineno}, column {error.colno}: {error.msg}"
    except msgspec.ValidationError as error:
        return f"no notebook structure: {error}"
    except (ValueError, RecursionError):
        return "invalid JSON"
    return None


def pdf_text(content: bytes, pages: str) -> str:
    return _convert(content, "pdf", pages.replace("\0", "")).text


def notebook_cells(content: bytes) -> Converted:
    return _convert(content, "notebook", "")


def _convert(content: bytes, kind: str, pages: str) -> Converted:
    if len(content) > MAX_BYTES:
        raise ToolError(f"it is larger than {MAX_BYTES >> 20} MiB. Use a command for it")
    command = [sys.executable, "-P", "-m", "moorage.workspace.converter", kind, pages]
    try:
        done = subprocess.run(command, input=content, capture_output=True, timeout=CONVERT_SECONDS)
        converted = msgspec.json.decode(done.stdout, type=Converted)
    except subprocess.TimeoutExpired:
        raise ToolError(f"reading it took more than {CONVERT_SECONDS} s. Read less of it, or use a command") from None
    except msgspec.DecodeError:
        raise ToolError("it needs more memory than a read may take. Use a command for it") from None
    if converted.problem:
        raise ToolError(converted.problem)
    return converted
