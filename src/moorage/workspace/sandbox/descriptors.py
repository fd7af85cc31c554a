"""Divides a sandbox process's file descriptors among its sandboxes, so that none can use up those of another.

Half of the process's limit is given out as reserves. A sandbox that has used its reserve borrows from a common pool.
"""

MAX_BORROWED = 2048  # by one sandbox, and never more than half of the pool


class Descriptors:
    def __init__(self, limit: int) -> None:
        self._reservable = limit // 2
        self.pool = limit * 3 // 8  # the rest is for the process itself and for files that it opens briefly
        self.max_borrowed = min(MAX_BORROWED, self.pool // 2)
        self.reserved = 0

    def reserve(self, count: int) -> "Share | None":
        """Return a share with this reserve, or None if there is no room. The first one is never refused."""
        if self.reserved and self.reserved + count > self._reservable:
            return None
        self.reserved += count
        return Share(self, count)


class Share:
    """One sandbox's part of the descriptors."""

    def __init__(self, whole: Descriptors, reserve: int) -> None:
        self._whole, self._reserve = whole, reserve
        self._used = 0

    def take(self, count: int) -> bool:
        more = self._borrowed(self._used + count) - self._borrowed(self._used)
        if more > self._whole.pool or self._borrowed(self._used + count) > self._whole.max_borrowed:
            return False
        self._whole.pool -= more
        self._used += count
        return True

    def give_back(self, count: int) -> None:
        self._whole.pool += self._borrowed(self._used) - self._borrowed(self._used - count)
        self._used -= count

    def release(self) -> None:
        """Return the reserve, once the sandbox has closed everything."""
        self.give_back(self._used)
        self._whole.reserved -= self._reserve

    def _borrowed(self, used: int) -> int:
        return max(0, used - self._reserve)
