"""Reads another agent's JSON Lines files, and never writes to them."""

import codecs
import stat
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from moorage.core.text import parse_json

MAX_FILE_BYTES = 512 << 20

T = TypeVar("T")


class UnreadableError(Exception):
    """Its text completes the sentence "The file is skipped: …"."""


class JsonRow(Struct, frozen=True):
    number: int
    fields: dict[str, Any]

    def read_as(self, kind: type[T], key: str | None = None) -> T:
        try:
            return msgspec.convert(self.fields.get(key) if key else self.fields, kind)
        except msgspec.ValidationError as error:
            raise UnreadableError(f"line {self.number} is damaged, or in a newer form ({str(error)[:200]})") from None

    @property
    def at(self) -> float:
        """The row's time, or zero if it has none."""
        try:
            return datetime.fromisoformat(self.fields["timestamp"]).timestamp()
        except (KeyError, TypeError, ValueError, OverflowError):
            return 0.0


def rows_of(path: Path) -> Iterator[JsonRow]:
    try:
        if not stat.S_ISREG((status := path.stat()).st_mode):
            raise UnreadableError("it is not a regular file")
        with path.open("rb") as file:
            is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        with path.open(encoding="utf-16" if is_utf16 else "utf-8-sig", errors="replace") as text:
            room = MAX_FILE_BYTES
            for number, line in enumerate(iter(lambda: text.readline(MAX_FILE_BYTES + 1), ""), 1):
                if (room := room - len(line)) < 0:
                    raise UnreadableError(f"it has {status.st_size >> 20} MiB, and the limit is {MAX_FILE_BYTES >> 20}")
                if line.strip():
                    yield _row(number, line)
    except OSError as error:
        raise UnreadableError(f"it cannot be read ({error.strerror})") from None


def _row(number: int, line: str) -> JsonRow:
    try:
        fields = parse_json(line)
    except ValueError:
        fields = None
    if not isinstance(fields, dict):
        fault = "is damaged" if line.endswith("\n") else "is cut short, or is still being written"
        raise UnreadableError(f"line {number} {fault}")
    return JsonRow(number, fields)


def require_known_version(version: str, newest_major: int) -> None:
    major = version.partition(".")[0][:9]
    if major.isdecimal() and int(major) > newest_major:
        raise UnreadableError(f"version {version[:30]} wrote it, which is newer than this Moorage can read")
