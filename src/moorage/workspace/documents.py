"""Converts PDFs and notebooks to text.

The parsers run in a subprocess (`converter.py`), so a crafted file cannot exhaust the host's memory or block it.
"""

import subprocess
import sys

import msgspec
from msgspec import Struct

from moorage.workspace.errors import ToolError

MAX_BYTES = 64 << 20
CONVERT_SECONDS = 25


class Converted(Struct, frozen=True):
    """Each of the `images` comes with its line number in the text."""

    text: str = ""
    images: tuple[tuple[int, bytes], ...] = ()
    problem: str = ""


def is_pdf(start: bytes) -> bool:
    return start.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"%PDF-")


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
