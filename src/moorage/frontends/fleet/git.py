"""Runs git for a worker, with no prompts and with a time limit."""

import asyncio
import contextlib
import os
import re
import signal
from collections.abc import Mapping
from pathlib import Path
from subprocess import PIPE

from moorage.core.errors import MoorageError
from moorage.core.text import duration, one_line
from moorage.frontends.fleet.store import without_credentials

GIT_SECONDS = 3600
KEPT_STDERR_BYTES = 1 << 16

_ISOLATED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_PROGRESS = re.compile(r"\d% \(|ing objects: \d|^Cloning into|^remote: Total|^From |^ [ *+-] .* -> ")


class GitError(MoorageError):
    def __init__(self, message: str) -> None:
        super().__init__("repository", without_credentials(message))


class GitTimeoutError(GitError):
    """Git timed out, so trying another way to fetch would only time out again."""


async def git(
    *words: str,
    cwd: Path | None = None,
    isolated: bool = False,
    given: bytes = b"",
    paths: Mapping[str, Path] = {},
    silence: float | None = None,
) -> bytes:
    """Run git and return its output. It is killed if it writes nothing to stderr for `silence` seconds.

    Fetching needs the user's configuration, for credentials. `isolated` ignores it, so that all machines behave alike.
    """
    environment = {"PATH": os.environ.get("PATH", os.defpath), **_ISOLATED} if isolated else dict(os.environ)
    environment |= {"GIT_TERMINAL_PROMPT": "0", "LANGUAGE": "en"} | {name: str(path) for name, path in paths.items()}
    try:
        process = await asyncio.create_subprocess_exec(
            "git", *words, cwd=cwd or "/", env=environment, start_new_session=True, stdin=PIPE, stdout=PIPE, stderr=PIPE
        )
    except OSError as error:
        raise GitError(f"git cannot run: {error.filename}: {error.strerror}.") from None
    assert process.stdin and process.stdout and process.stderr
    process.stdin.write(given)
    process.stdin.close()
    output = asyncio.create_task(process.stdout.read())
    try:
        async with asyncio.timeout(GIT_SECONDS):
            message = await _read_errors(process.stderr, silence)
            if await process.wait():
                raise GitError(message or "git failed")
            return await output
    except TimeoutError:
        raise GitTimeoutError(f"git took more than {duration(GIT_SECONDS)}.") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)  # on which it removes its lock files
            await process.wait()
        output.cancel()  # only now, since `wait` lasts until the pipes are empty


async def _read_errors(stderr: asyncio.StreamReader, silence: float | None) -> str:
    """Read stderr to its end, and return everything but the progress reports."""
    output_tail = b""
    try:
        while not stderr.at_eof():
            async with asyncio.timeout(silence):
                output_tail = (output_tail + await stderr.read(KEPT_STDERR_BYTES))[-KEPT_STDERR_BYTES:]
    except TimeoutError:
        raise GitTimeoutError(f"its server has sent nothing for {duration(silence or 0)}.") from None
    lines = (line for line in output_tail.decode(errors="replace").splitlines() if not _PROGRESS.search(line))
    return one_line(" ".join(line.removeprefix("fatal: ") for line in lines), 500)
