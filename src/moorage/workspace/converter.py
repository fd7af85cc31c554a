"""The subprocess of `documents.py`. It takes a kind and pages as arguments and a file on stdin, and prints JSON."""

import base64
import contextlib
import io
import json
import re
import resource
import sys
from typing import Any

import msgspec

from moorage.core.screen import last_frames, plain_text
from moorage.core.text import clean, count, head_and_tail, one_line
from moorage.workspace.documents import Converted
from moorage.workspace.errors import ToolError

MAX_MEMORY_BYTES = 2 << 30
MAX_PAGES = 20
MAX_TEXT_CHARACTERS = 50_000
MAX_OUTPUT_CHARACTERS = 2000  # of one output of a cell


def pdf(content: bytes, pages: str) -> Converted:
    from pypdf import PdfReader

    reader = PdfReader(io.BytesIO(content))
    if reader.is_encrypted and not reader.decrypt(""):
        raise ToolError("the PDF needs a password")
    total = len(reader.pages)
    shown: list[str] = []
    for number in _page_numbers(pages, total):
        text = reader.pages[number - 1].extract_text().strip() or "(No text. It may be a scan or a drawing.)"
        page = head_and_tail(f"[Page {number} of {total}]\n{clean(text)}", MAX_TEXT_CHARACTERS)
        if shown and (len(shown) >= MAX_PAGES or sum(map(len, shown)) + len(page) > MAX_TEXT_CHARACTERS):
            shown.append(f'[The PDF goes on. Give pages="{number}-" for more.]')
            break
        shown.append(page)
    return Converted("\n\n".join(shown) or "(The PDF has no pages.)")


def _page_numbers(pages: str, total: int) -> list[int]:
    if not pages.strip():
        return list(range(1, total + 1))
    numbers: list[int] = []
    for part in pages.split(","):
        if not (span := re.fullmatch(r"\s*(\d{1,9})\s*(?:(-)\s*(\d{0,9}))?\s*", part)):
            raise ToolError("write `pages` as 3, 1-5, 7- or 1,4")
        first = int(span[1])
        last = int(span[3] or total) if span[2] else first
        if not 1 <= first <= min(last, total):
            raise ToolError(f"it has no page {part.strip()}: the PDF has {count(total, 'page')}")
        numbers += range(first, min(last, total) + 1)
    return list(dict.fromkeys(numbers))


def notebook(content: bytes) -> Converted:
    import nbformat

    text = json.dumps(json.loads(content))  # in any Unicode encoding
    cells = nbformat.reads(text, as_version=4).cells  # type: ignore[no-untyped-call]
    lines: list[str] = []
    images = []
    for number, cell in enumerate(cells, 1):
        lines += [f"[Cell {number}: {cell.cell_type}]", *cell.source.split("\n")]
        for output in cell.get("outputs", ()):
            data = output.get("data", {})
            lines.append(f"[Output of cell {number}{': ' + ', '.join(data) if data else ''}]")
            if picture := data.get("image/png") or data.get("image/jpeg"):
                with contextlib.suppress(ValueError):
                    images.append((len(lines), base64.b64decode(picture)))
            elif text := _output_text(output):
                lines += head_and_tail(last_frames(plain_text(text)), MAX_OUTPUT_CHARACTERS).rstrip().split("\n")
    return Converted(clean("\n".join(lines)) or "(The notebook has no cells.)", tuple(images))


def _output_text(output: dict[str, Any]) -> str:
    if "ename" in output:
        return "\n".join(output.get("traceback") or [f"{output['ename']}: {output.get('evalue')}"])
    return str(output.get("text") or output.get("data", {}).get("text/plain") or "")


def main(kind: str, pages: str) -> Converted:
    with contextlib.suppress(ValueError, OSError):  # macOS does not enforce this limit
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    content = sys.stdin.buffer.read()
    try:
        return pdf(content, pages) if kind == "pdf" else notebook(content)
    except ToolError as error:
        return Converted(problem=str(error))
    except Exception as error:  # the libraries raise all kinds of errors for a damaged file
        cause = one_line(clean(str(error)), 200) or type(error).__name__
        return Converted(problem=f"it is damaged ({cause}). Read with raw=true, or use a command")


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(main(*sys.argv[1:])))
