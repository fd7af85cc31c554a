"""What the user has typed in the terminal UI: sent messages, and unsent drafts with their attachments.

They may hold secrets, so they are kept with those. Several UIs share these files with the host, which removes a
deleted session's part. A failure to write one never stops the user's work.
"""

import contextlib
import os
import shutil
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from pathlib import Path
from zlib import crc32

import msgspec
from msgspec import Struct

from moorage.root import Root

MAX_HISTORY_ENTRIES = 1000
MAX_HISTORY_CHARACTERS = 100_000  # of one entry


class _Entry(Struct, frozen=True):
    """`session` is empty until the session exists. Older releases stored the text alone."""

    text: str
    session: str = ""


class DraftFile(Struct, frozen=True):
    """An attachment of a draft."""

    name: str
    data: bytes


_DECODER = msgspec.json.Decoder(_Entry | str)


class Recall:
    def __init__(self, root: Root) -> None:
        self._folder = root.secrets / "terminal"
        self._history_file = self._folder / "history.jsonl"
        self._untagged: set[str] = set()  # typed in this UI, for a session that has no id yet

    @cached_property
    def history(self) -> list[str]:
        """The oldest first."""
        entries = self._entries()
        if len(entries) > 2 * MAX_HISTORY_ENTRIES:
            self._rewrite(lambda entries: entries[-MAX_HISTORY_ENTRIES:])
        return [entry.text for entry in entries[-MAX_HISTORY_ENTRIES:]]

    def remember(self, text: str, session_id: str) -> None:
        if len(text) <= MAX_HISTORY_CHARACTERS and self.history[-1:] != [text]:
            self.history.append(text)
            self._write(self._history_file, msgspec.json.encode(_Entry(text, session_id)) + b"\n", os.O_APPEND)
            if not session_id:
                self._untagged.add(text)

    def tag(self, session_id: str) -> None:
        """Gives a new session what was typed before it had an id."""
        texts, self._untagged = self._untagged, set()
        if texts:
            self._rewrite(lambda old: [_Entry(e.text, session_id) if _is_among(e, texts) else e for e in old])

    def has_untagged(self) -> bool:
        return any(not entry.session for entry in self._entries())

    def forget(self, session_id: str, sent: Collection[str]) -> None:
        """Removes a session's draft and history. An entry with no tag is the session's if its text was `sent` there."""
        self.drop_draft(session_id)
        self._rewrite(lambda old: [e for e in old if e.session != session_id and not _is_among(e, sent)])

    def draft(self, key: str) -> str:
        return self._read(self._draft_file(key)).decode(errors="replace")

    def draft_files(self, key: str) -> dict[str, DraftFile]:
        """The draft's attachments, by the labels that stand for them in its text."""
        files = {}
        for path in self._kept_files(key):
            with contextlib.suppress(msgspec.DecodeError, UnicodeError):
                label, file = msgspec.msgpack.decode(self._read(path), type=tuple[str, DraftFile])
                files[label] = file
        return files

    def keep_draft(self, key: str, text: str, files: Mapping[str, DraftFile]) -> None:
        """A label always stands for the same content, so a file is written only once while the text changes."""
        if not text.strip():
            self.drop_draft(key)
            return
        wanted = {self._files_folder(key) / _file_name(label): label for label in files}
        kept = self._kept_files(key)
        for path in wanted.keys() - kept:
            unfinished = path.with_suffix(".new")
            if self._write(unfinished, msgspec.msgpack.encode((wanted[path], files[wanted[path]])), os.O_TRUNC):
                with contextlib.suppress(OSError):
                    unfinished.replace(path)
        self._write(self._draft_file(key), text.encode(), os.O_TRUNC)
        for path in kept - wanted.keys():
            with contextlib.suppress(OSError):
                path.unlink()

    def drop_draft(self, key: str) -> None:
        with contextlib.suppress(OSError):
            self._draft_file(key).unlink()
        shutil.rmtree(self._files_folder(key), ignore_errors=True)

    def _entries(self) -> list[_Entry]:
        entries = []
        for line in self._read(self._history_file).splitlines():
            with contextlib.suppress(msgspec.DecodeError, UnicodeError):
                found = _DECODER.decode(line)
                entries.append(_Entry(found) if isinstance(found, str) else found)
        return entries

    def _rewrite(self, change: Callable[[list[_Entry]], list[_Entry]]) -> None:
        old = self._entries()
        if (new := change(old)) != old:
            self._write(self._history_file, msgspec.json.Encoder().encode_lines(new), os.O_TRUNC)

    def _draft_file(self, key: str) -> Path:
        return self._folder / f"draft-{_file_name(key)}"

    def _files_folder(self, key: str) -> Path:
        return self._draft_file(key).with_suffix(".files")

    def _kept_files(self, key: str) -> set[Path]:
        try:
            return set(self._files_folder(key).iterdir())
        except OSError:
            return set()

    def _read(self, path: Path) -> bytes:
        try:
            return path.read_bytes()
        except OSError:
            return b""

    def _write(self, path: Path, data: bytes, how: int) -> bool:
        """Returns whether all of it was written."""
        with contextlib.suppress(OSError):
            for folder in reversed([path.parent, self._folder, *self._folder.parents[:2]]):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | how, 0o600), "wb") as file:
                file.write(data)
            return True
        return False


def _file_name(text: str) -> str:
    return f"{crc32(os.fsencode(text)):08x}"


def _is_among(entry: _Entry, texts: Collection[str]) -> bool:
    """For an entry with no tag. The log has a `!command` without its mark."""
    return not entry.session and (entry.text in texts or entry.text.lstrip("!").strip() in texts)
