"""When a client sends a request again."""

import time

from moorage.core.errors import MoorageError
from moorage.protocol.operations import HostStop
from moorage.root import Root

RETRY_SECONDS = 0.05
MAX_DRAIN_WAIT_SECONDS = 60
MAX_QUICK_LOSSES = 20
QUICK_SECONDS = 5


class Patience:
    """One request's allowance of retries."""

    def __init__(self, operation: str) -> None:
        self._operation = operation
        self._began = self._last_loss = time.monotonic()
        self._losses = 0

    def delay_after(self, error: MoorageError) -> float:
        """Seconds to wait before the next try. Raises `error` if there should be none."""
        now = time.monotonic()
        if error.code == "host_draining" and now - self._began < MAX_DRAIN_WAIT_SECONDS:
            return RETRY_SECONDS
        self._losses = self._losses + 1 if now - self._last_loss < QUICK_SECONDS else 1
        self._last_loss = now
        is_safe = self._operation != HostStop.operation  # a second one would stop the next host
        if error.code == "connection_closed" and is_safe and self._losses <= MAX_QUICK_LOSSES:
            return 0
        raise error


def was_stopped(root: Root) -> bool:
    """A host that is stopped takes its registration with it. One that dies leaves it behind."""
    return not root.registration.exists()
