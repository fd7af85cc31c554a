"""Reads the rows of a jobs file, which is JSON Lines, or CSV as a spreadsheet saves it."""

import codecs
import csv
import io
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from moorage.core.errors import MoorageError
from moorage.core.text import normalize_key, parse_json, plain_newlines

MAX_FILE_BYTES = 1 << 30
MAX_ROWS_ABOVE_HEADER = 20

REQUIRED = ("id", "repo", "prompt")

Row = tuple[int, dict[str, Any] | str]  # a line's number, and its fields or what is wrong with it


def read_rows(path: Path, fields: Iterable[str], warn: Callable[[str], None]) -> Iterator[Row]:
    text = _text_of(path, warn)
    is_json = path.suffix.lower() not in (".csv", ".tsv") and (text.lstrip()[:1] in "{[" or "json" in path.suffix)
    return _json_rows(text) if is_json else _csv_rows(text, fields)


def _text_of(path: Path, warn: Callable[[str], None]) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise MoorageError("usage", f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise MoorageError("usage", f"{path} is over {MAX_FILE_BYTES >> 30} GiB. Split it.")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise MoorageError("usage", f"{path} is a workbook or an archive. Save it as CSV.")
    try:
        text = data.decode("utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        if path.suffix.lower() != ".csv":
            raise MoorageError("usage", f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None
        warn(f"{path} is not UTF-8 (see line {line}), so it is read as Windows-1252, which Excel writes.")
        text = data.decode("cp1252", "replace")
    return plain_newlines(text)


def _json_rows(text: str) -> Iterator[Row]:
    if text.lstrip().startswith("["):
        yield 1, "this is a JSON array. Put each job on a line of its own, as `jq -c '.[]'` does"
        return
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.lstrip("\ufeff").strip():  # files that were joined have a BOM in the middle
            try:
                value = parse_json(line)
            except ValueError as error:
                value = f"this is not JSON ({getattr(error, 'msg', error)}). Each job is one object on one line"
            else:
                value = value if isinstance(value, dict) else "this is not an object. Each job is one, on one line"
            yield number, value


def _csv_rows(text: str, fields: Iterable[str]) -> Iterator[Row]:
    csv.field_size_limit(MAX_FILE_BYTES)
    lines = io.StringIO(text)
    if not (found := _header(lines)):
        if text.strip():
            yield 1, 'a jobs file is JSON Lines, or CSV with a header such as "id,repo,prompt"'
        return
    above, delimiter, names = found
    if twice := [name for name in fields if [normalize_key(other) for other in names].count(normalize_key(name)) > 1]:
        yield above, f"the column {twice[0]} is there twice"
        return
    rows, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), above + 1
    try:
        for cells in rows:
            if any(cell.strip() for cell in cells[len(names) :]):
                yield line, f"it has more cells than the header. Put quotes round a text that holds {delimiter!r}"
            elif any(cell.strip() for cell in cells):
                yield line, dict(zip(names, cells, strict=False))
            line = above + rows.line_num + 1
    except csv.Error:
        yield line, 'a quote is out of place or never closed. Inside a quoted cell, write "" for a quote'


def _header(lines: io.StringIO) -> tuple[int, str, list[str]] | None:
    """Read past any title to the header, and return its line number, its delimiter and its names."""
    for number in range(1, MAX_ROWS_ABOVE_HEADER + 2):
        line = lines.readline()
        for delimiter in ",;\t|":
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if len(set(REQUIRED) & {normalize_key(name) for name in names}) >= 2:
                return number, delimiter, names
    return None
