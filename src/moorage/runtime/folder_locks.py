"""Locks on folders. Work in overlapping folders takes turns, and other work runs concurrently."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Collection
from typing import TypeVar

from moorage.workspace.effects import overlaps

T = TypeVar("T")


class FolderLocks:
    def __init__(self) -> None:
        self._held: list[Collection[str]] = []
        self._waiting: list[tuple[Collection[str], asyncio.Future[None]]] = []

    @contextlib.asynccontextmanager
    async def holding(self, wanted: Callable[[], Collection[str]]) -> AsyncIterator[None]:
        """Hold the lock on the `wanted` paths. They are computed again after each wait, since they may have changed."""
        paths = wanted()
        while any(_overlap(paths, held) for held in self._held):
            self._waiting.append((paths, waiter := asyncio.get_running_loop().create_future()))
            await waiter
            paths = wanted()
        self._held.append(paths)
        try:
            yield
        finally:
            self._held.remove(paths)
            waiting = self._waiting
            self._waiting = []
            for others, waiter in waiting:
                if waiter.done():
                    continue
                if _overlap(others, paths):
                    waiter.set_result(None)
                else:
                    self._waiting.append((others, waiter))


def _overlap(paths: Collection[str], others: Collection[str]) -> bool:
    return any(overlaps(path, other) for path in paths for other in others)


async def run_uncancellable(work: Callable[[], T]) -> T:
    """Run `work` in a thread, and wait for it even if cancelled, so that the caller keeps its locks until it ends."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(running)
    finally:
        while not running.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([running])
