"""What commands take from their surroundings: the session that is meant, text from stdin, files."""

import codecs
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from moorage.client import BlockingClient
from moorage.core.errors import MoorageError
from moorage.core.text import clean
from moorage.protocol import SessionList
from moorage.protocol.frames import MAX_FRAME_BYTES
from moorage.protocol.operations import MAX_PROMPT_CHARACTERS


def connect(*, start: bool = True) -> BlockingClient:
    return BlockingClient(start=start, surface="cli")


def absolute(path: str | None) -> str:
    try:
        return str(Path(os.path.expanduser(path or ".")).absolute())  # noqa: PTH111 (it never raises)
    except FileNotFoundError:
        raise MoorageError("usage", "The current folder no longer exists.") from None


def session_named(client: BlockingClient, name: str | None, cwd: str | None = None) -> str:
    if name is not None:
        return name
    folder = absolute(cwd)
    for session in client.call(SessionList(cwd=folder, limit=1)).sessions:
        return session.id
    raise MoorageError("not_found", f"{folder} has no session yet. Start one with `moorage run`, or name one.")


def text_of(words: Sequence[str]) -> str:
    """The words, and then stdin if one of them is `-`. Without one, stdin is never read."""
    parts = [" ".join(word for word in words if word != "-"), read_stdin() if "-" in words else ""]
    text = clean("\n\n".join(part for part in parts if part.strip()))
    if len(text) > MAX_PROMPT_CHARACTERS:
        raise MoorageError("usage", f"A message may have {MAX_PROMPT_CHARACTERS:,} characters. Put this in a file.")
    return text


def read_stdin() -> str:
    data = sys.stdin.buffer.read(MAX_FRAME_BYTES + 1) if sys.stdin else b""
    is_utf16 = data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")


def read_attachment(path: str) -> bytes:
    try:
        with Path(absolute(path)).open("rb") as file:
            return file.read(MAX_FRAME_BYTES)
    except OSError as error:
        raise MoorageError("usage", f"{path} cannot be read: {error.strerror}.") from None


def shorten_home(path: str) -> str:
    home = os.environ.get("HOME", "").rstrip("/")
    return f"~{path[len(home) :]}" if home and f"{path}/".startswith(f"{home}/") else path
