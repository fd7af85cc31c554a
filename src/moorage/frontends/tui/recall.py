"""What the user has typed: sent messages and unsent drafts. They may hold secrets, so they are kept with those.

Several UIs share these files, and a failure to write one never stops the user's work.
"""

import contextlib
import os
from functools import cached_property
from pathlib import Path
from zlib import crc32

import msgspec

MAX_HISTORY_ENTRIES = 1000
MAX_HISTORY_CHARACTERS = 100_000  # of one entry


class Recall:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._history_file = folder / "history.jsonl"

    @cached_property
    def history(self) -> list[str]:
        """The oldest first."""
        lines, entries = self._read(self._history_file).splitlines(), []
        for line in lines[-MAX_HISTORY_ENTRIES:]:
            with contextlib.suppress(msgspec.DecodeError, UnicodeError):
                entries.append(msgspec.json.decode(line, type=str))
        if len(lines) > 2 * MAX_HISTORY_ENTRIES:
            self._write(self._history_file, msgspec.json.Encoder().encode_lines(entries), os.O_TRUNC)
        return entries

    def remember(self, text: str) -> None:
        if len(text) <= MAX_HISTORY_CHARACTERS and self.history[-1:] != [text]:
            self.history.append(text)
            self._write(self._history_file, msgspec.json.encode(text) + b"\n", os.O_APPEND)

    def draft(self, key: str) -> str:
        return self._read(self._draft_file(key)).decode(errors="replace")

    def keep_draft(self, key: str, text: str) -> None:
        if text.strip():
            self._write(self._draft_file(key), text.encode(), os.O_TRUNC)
        else:
            with contextlib.suppress(OSError):
                self._draft_file(key).unlink()

    def _draft_file(self, key: str) -> Path:
        return self._folder / f"draft-{crc32(os.fsencode(key)):08x}"

    def _read(self, path: Path) -> bytes:
        try:
            return path.read_bytes()
        except OSError:
            return b""

    def _write(self, path: Path, data: bytes, how: int) -> None:
        with contextlib.suppress(OSError):
            for folder in reversed([self._folder, *self._folder.parents[:2]]):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | how, 0o600), "wb") as file:
                file.write(data)
