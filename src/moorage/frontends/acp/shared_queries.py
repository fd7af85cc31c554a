"""Shares the result of a query that seldom changes, and is the same for many sessions.

A result is shared for a moment only. That serves sessions which open together, as when an editor restores its
threads, and one that opens later still sees an edit to the configuration.
"""

import asyncio
from collections.abc import Hashable
from typing import Any, TypeVar

from moorage import protocol as p
from moorage.client import Client

SHARE_SECONDS = 0.5

R = TypeVar("R")


class SharedQueries:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._recent: dict[Hashable, asyncio.Task[Any]] = {}

    async def ask(self, operation: p.Operation[R], *depends_on: Hashable) -> R:
        key = (operation.operation, *depends_on)
        if key not in self._recent:
            loop = asyncio.get_running_loop()
            self._recent[key] = loop.create_task(self._client.call(operation))
            self._recent[key].add_done_callback(lambda _: loop.call_later(SHARE_SECONDS, self._recent.pop, key))
        answer: R = await asyncio.shield(self._recent[key])
        return answer
