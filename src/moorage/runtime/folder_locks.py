"""One piece of work at a time in any folder. Work in folders that do not overlap goes on side by side."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Collection
from typing import TypeVar

from moorage.workspace.effects import is_within

T = TypeVar("T")


class FolderLocks:
    def __init__(self) -> None:
        self._held: list[Collection[str]] = []
        self._waiting: list[tuple[Collection[str], asyncio.Future[None]]] = []

    @contextlib.asynccontextmanager
    async def holding(self, wanted: Callable[[], Collection[str]]) -> AsyncIterator[None]:
        """`wanted` is asked again after each wait, since the holder may have changed its answer."""
        paths = wanted()
        while any(_overlap(paths, held) for held in self._held):
            self._waiting.append((paths, turn := asyncio.get_running_loop().create_future()))
            await turn
            paths = wanted()
        self._held.append(paths)
        try:
            yield
        finally:
            self._held.remove(paths)
            waiting = self._waiting
            self._waiting = []
            for others, turn in waiting:
                if turn.done():
                    continue
                if _overlap(others, paths):
                    turn.set_result(None)
                else:
                    self._waiting.append((others, turn))


def _overlap(paths: Collection[str], others: Collection[str]) -> bool:
    return any(is_within(path, other) or is_within(other, path) for path in paths for other in others)


async def run_uncancellable(work: Callable[[], T]) -> T:
    """Runs `work` in a thread. A thread cannot be cancelled, so the caller keeps its locks until that is done."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(running)
    finally:
        while not running.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([running])
