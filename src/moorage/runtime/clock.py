"""The clock that sessions use, which a test can replace."""

import asyncio
import time

LONGEST_SLEEP_SECONDS = 30  # timers stop while a laptop sleeps, so a long wait rechecks the time


class Clock:
    def now(self) -> float:
        return time.time()

    async def sleep_until(self, moment: float) -> None:
        while (left := moment - self.now()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(min(left, LONGEST_SLEEP_SECONDS))
