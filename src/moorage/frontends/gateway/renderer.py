"""Parses Markdown in a worker process, which starts on first use and ends with its input.

Some texts take the parser or a lexer very long. A thread cannot be interrupted, and would hold up every other request.
"""

import asyncio
import sys
from asyncio.subprocess import PIPE, Process

import msgspec

MAX_TREE_BYTES = 64 << 20


class MarkdownWorker:
    def __init__(self) -> None:
        self._worker: Process | None = None
        self._lock = asyncio.Lock()

    async def tree_of(self, text: str) -> msgspec.Raw:
        """Returns the tree as JSON. If a text kills the worker, its tree is the plain text, and a new one starts."""
        async with self._lock:
            worker, self._worker = self._worker or await _start(), None
            assert worker.stdin and worker.stdout
            try:
                worker.stdin.write(msgspec.json.encode(text) + b"\n")
                tree = await worker.stdout.readuntil()
                self._worker = worker
            except (asyncio.IncompleteReadError, asyncio.LimitOverrunError):
                tree = msgspec.json.encode([text])
            finally:
                if self._worker is None:
                    worker.stdin.close()
        return msgspec.Raw(tree)

    async def aclose(self) -> None:
        if self._worker and self._worker.stdin:
            self._worker.stdin.close()
            await self._worker.wait()


async def _start() -> Process:
    """Starts the worker in its own process session, so that Ctrl-C reaches the gateway alone."""
    command = [sys.executable, "-P", "-m", "moorage.frontends.gateway.markup"]
    return await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, limit=MAX_TREE_BYTES, start_new_session=True
    )
