"""The inputs that commands share: the connection to the host, the session that is meant, stdin and files."""

import codecs
import contextlib
import io
import os
import select
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from moorage.checkouts import holds_repository
from moorage.client import BlockingClient
from moorage.core.errors import MoorageError
from moorage.core.text import clean, parse_json
from moorage.frontends.common.output import note
from moorage.protocol import Operation, SessionFind, SessionInfo, SessionList
from moorage.protocol.frames import MAX_FRAME_BYTES
from moorage.protocol.turns import MAX_ATTACHMENTS, MAX_PROMPT_CHARACTERS, Attachment

PIPE_SECONDS = 3.0
MAX_ATTACHED_BYTES = 40 << 20  # in base64, they must fit a frame

R = TypeVar("R")


def remote_url(given: str | None = None) -> str | None:
    """Returns the address of the remote gateway to use, or None for this machine's host."""
    url = (given or os.environ.get("MOORAGE_REMOTE", "")).strip()
    return url if "://" in url else f"https://{url}" if url else None


def connect(*, start: bool = True) -> BlockingClient:
    """With `start=False` it ignores MOORAGE_REMOTE, since such commands are about this machine's host."""
    return BlockingClient(remote_url() if start else None, start=start, surface="cli")


def call_host(operation: Operation[R]) -> R:
    with connect() as client:
        return client.call(operation)


def ask_running_host(operation: Operation[R]) -> R | None:
    """Returns None if this machine's host is not running, and never starts it."""
    try:
        with connect(start=False) as client:
            return client.call(operation)
    except MoorageError as error:
        if error.code not in ("host_not_running", "connection_closed"):
            raise
        return None


def absolute(path: str | None) -> str:
    try:
        return str(Path(os.path.expanduser(path or ".")).absolute())  # noqa: PTH111 (it never raises)
    except FileNotFoundError:
        raise MoorageError("usage", "The current folder no longer exists.") from None


def session_named(client: BlockingClient, name: str | None) -> str:
    """Without a name, it is the latest session of this folder, or else of the nearest above it in its repository."""
    if name is not None:
        return name
    if client.url:
        return _latest_session(client, [None])
    here = Path(absolute(None))
    levels = [here, *here.parents]
    top = next((at for at, level in enumerate(levels) if holds_repository(level)), 0)
    return _latest_session(client, [str(level) for level in levels[: top + 1]])


def session_to_continue(client: BlockingClient, name: str | None, cwd: str | None) -> str:
    """A session from a folder above would give the agent a wider workspace than the user meant."""
    return _latest_session(client, [None if client.url and not cwd else absolute(cwd)]) if name is None else name


def _latest_session(client: BlockingClient, folders: Sequence[str | None]) -> str:
    for folder in folders:
        for session in client.call(SessionList(cwd=folder, include_snoozed=True, limit=1)).sessions:
            return session.id
    raise MoorageError(
        "not_found", f"{client.url or folders[0]} has no session yet. Start one with `moorage` or `moorage run`."
    )


def find_session(client: BlockingClient, name: str | None) -> SessionInfo:
    """Reads the session from the index, which also has the sessions that cannot be loaded."""
    return client.call(SessionFind(session_id=session_named(client, name)))


def text_of(words: Sequence[str]) -> str:
    """Joins the words, and adds stdin if one of them is `-`."""
    parts = [" ".join(word for word in words if word != "-"), read_stdin() if "-" in words else ""]
    text = clean("\n\n".join(part for part in parts if part.strip()))
    if len(text) > MAX_PROMPT_CHARACTERS:
        raise MoorageError("usage", f"A message may have {MAX_PROMPT_CHARACTERS:,} characters. Put this in a file.")
    return text


def has_piped_input(timeout: float = PIPE_SECONDS) -> bool:
    """Wait for a pipeline's first byte, however long it takes.

    Many programs also leave a pipe open on their children's stdin and never write to it, so any other wait is limited.
    """
    if not sys.stdin or sys.stdin.isatty():
        return False
    try:
        is_ready = bool(select.select([sys.stdin], [], [], timeout)[0])
        if not is_ready and _is_fed_by_a_command():
            note("Waiting for the piped input.")
            is_ready = True
        if is_ready or select.select([sys.stdin], [], [], 0)[0]:  # its writer may have finished meanwhile
            return bool(cast("io.BufferedReader", sys.stdin.buffer).peek(1))
    except OSError:  # nohup leaves a stdin that cannot be read
        return False
    note(f"Nothing came on stdin in {timeout:g} s, so it is left out. Add - to wait for it, or </dev/null not to.")
    return False


def _is_fed_by_a_command() -> bool:
    """Whether stdin is the output of a command that is still running, as in `make test | moorage run`."""
    with contextlib.suppress(OSError):
        # A shell at a terminal gives each pipeline a process group, which its first command leads.
        parent = os.getppid()
        if os.getsid(parent) == os.getsid(0) and os.getpgid(0) not in (os.getpid(), os.getpgid(parent)):
            return True
    pipe = f"pipe:[{os.fstat(sys.stdin.fileno()).st_ino}]"
    for process in Path("/proc").glob("[0-9]*"):
        for descriptor in ("fd/1", "fd/2"):
            with contextlib.suppress(OSError):
                if str((process / descriptor).readlink()) == pipe:
                    return True
    return False


def read_schema(path: str) -> dict[str, Any]:
    if path.lstrip().startswith("{"):
        raise MoorageError("usage", "--output-schema takes a file's name. Put the schema in a file.")
    try:
        schema = parse_json(_decoded(read_attachment(path)))
    except ValueError as error:
        raise MoorageError("usage", f"{path} is not JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise MoorageError("usage", f'{path} is not a JSON Schema. One looks like {{"type": "object", …}}.')
    return schema


def read_stdin() -> str:
    return _decoded(sys.stdin.buffer.read(MAX_FRAME_BYTES + 1) if sys.stdin else b"")


def _decoded(data: bytes) -> str:
    is_utf16 = data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")


def read_hidden(prompt: str) -> str:
    """Reads a secret from the terminal without echo, or else from all of stdin."""
    if not (sys.stdin and sys.stdin.isatty()):
        return clean(read_stdin()).strip()
    import getpass

    try:
        return clean(getpass.getpass(prompt)).strip()
    except EOFError:
        raise MoorageError("usage", "Nothing was typed.") from None


def addresses_and_code(urls: Sequence[str]) -> tuple[tuple[str, ...], str]:
    """Asks for the pairing code, unless an address is a link from `moorage pair`, which holds the code."""
    parts = [url.partition("#pair=") for url in urls]
    if not (code := next((code for _, _, code in parts if code), None) or read_hidden("Pairing code: ")):
        raise MoorageError("usage", "There is no code on stdin. `moorage pair` on that machine gives one.")
    return tuple(address for address, _, _ in parts), code


def read_attachment(path: str) -> bytes:
    try:
        with Path(absolute(path)).open("rb") as file:
            return file.read(MAX_FRAME_BYTES)
    except OSError as error:
        raise MoorageError("usage", f"{path} cannot be read: {error.strerror}.") from None


def attachments_of(paths: Sequence[str]) -> tuple[Attachment, ...]:
    if len(paths) > MAX_ATTACHMENTS:
        raise MoorageError("usage", f"A message may have {MAX_ATTACHMENTS} attached files.")
    files = tuple(Attachment(name=clean(path), data=read_attachment(path)) for path in paths)
    if sum(len(file.data) for file in files) > MAX_ATTACHED_BYTES:
        size = f"A message's files may have {MAX_ATTACHED_BYTES >> 20} MiB together."
        raise MoorageError(
            "usage", f"{size} Name a larger file's path in the message, and the agent reads what it needs."
        )
    return files


def shorten_home(path: str) -> str:
    home = os.environ.get("HOME", "").rstrip("/")
    return f"~{path[len(home) :]}" if home and f"{path}/".startswith(f"{home}/") else path
