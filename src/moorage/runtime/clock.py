import asyncio
import time

LONGEST_SLEEP_SECONDS = 30  # timers stand still while a laptop sleeps, so a long wait looks at the time now and then


class Clock:
    """The time of day, as sessions see it. A test may script it."""

    def now(self) -> float:
        return time.time()

    async def sleep_until(self, moment: float) -> None:
        while (left := moment - self.now()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(min(left, LONGEST_SLEEP_SECONDS))
