"""Tracks the host's tasks, and whether any of them is work that a crash would interrupt."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Coroutine, Hashable, Iterator
from typing import Any, TypeVar

from moorage.core.errors import MoorageError
from moorage.keeper.link import KeeperLink

R = TypeVar("R")

log = logging.getLogger(__name__)


class HostActivity:
    def __init__(self, keeper: KeeperLink) -> None:
        self._keeper = keeper
        self._tasks: set[asyncio.Task[None]] = set()
        self._background: dict[Hashable, Callable[[], Coroutine[Any, Any, None]] | None] = {}
        self._busy = 0
        self._quiet_since = time.monotonic()
        self.is_draining = False

    @property
    def quiet_seconds(self) -> float:
        return 0 if self._busy else time.monotonic() - self._quiet_since

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        """While this is entered, the keeper restarts the host if it dies. Enter it before committing any work."""
        self._busy += 1
        self._keeper.set_busy(busy=True)
        try:
            yield
        finally:
            self._busy -= 1
            self._quiet_since = time.monotonic()
            self._keeper.set_busy(busy=self._busy > 0)

    async def finish_anyway(self, work: Coroutine[Any, Any, R]) -> R:
        """Awaits `work`, which goes on, and keeps the host busy, even if the caller is cancelled."""

        async def run() -> R:
            with self.busy():
                return await work

        return await asyncio.shield(run())

    def spawn(self, work: Coroutine[Any, Any, None], *, busy: bool = False) -> asyncio.Task[None]:
        held = contextlib.ExitStack()
        if busy:
            held.enter_context(self.busy())

        def done(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            held.close()
            if not task.cancelled() and (error := task.exception()):
                log.error("a task failed", exc_info=error)

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(done)
        return task

    def run_in_background(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, None]], *, busy: bool) -> None:
        async def repeat() -> None:
            try:
                while (due := self._background[key]) and not self.is_draining:
                    self._background[key] = None
                    try:
                        await due()
                    except MoorageError as error:  # the session is gone or set aside, or the host is draining
                        log.warning("background work was abandoned: %s", error)
            finally:
                del self._background[key]

        is_running, self._background[key] = key in self._background, work
        if not is_running:
            self.spawn(repeat(), busy=busy)

    async def cancel_all(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
