"""Decides when a client sends a request again."""

import time

from moorage.client.connection import SUBSCRIBING
from moorage.core.errors import MoorageError
from moorage.protocol.host import HostStop

RETRY_SECONDS = 0.05
MAX_DRAIN_WAIT_SECONDS = 60
MAX_QUICK_LOSSES = 20
QUICK_SECONDS = 5
REDIAL_SECONDS = 1
MAX_OUTAGE_SECONDS = 120  # a follower waits for ever


class RetryPolicy:
    """Counts the retries of one request."""

    def __init__(self, operation: str) -> None:
        self._operation = operation
        self._outage_began: float | None = None
        self._began = self._last_loss = time.monotonic()
        self._losses = 0

    def delay_after(self, error: MoorageError, *, was_connected: bool) -> float:
        """Returns the seconds to wait before the next try. Raises `error` if there should be none."""
        now = time.monotonic()
        if error.code == "unreachable" and was_connected:  # an address that never worked is more likely a mistake
            self._outage_began = self._outage_began or now
            if now - self._outage_began < MAX_OUTAGE_SECONDS or self._operation in SUBSCRIBING:
                return REDIAL_SECONDS
        self._outage_began = None
        if error.code == "host_draining" and now - self._began < MAX_DRAIN_WAIT_SECONDS:
            return RETRY_SECONDS
        self._losses = self._losses + 1 if now - self._last_loss < QUICK_SECONDS else 1
        self._last_loss = now
        is_safe = self._operation != HostStop.operation  # a second one would stop the next host
        if error.code == "connection_closed" and is_safe and self._losses <= MAX_QUICK_LOSSES:
            return 0
        raise error
