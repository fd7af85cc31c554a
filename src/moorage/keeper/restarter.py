"""Starts a new host when one dies with unfinished work."""

import os
import subprocess
import time
from typing import Any

from moorage.root import Root, try_lock

FREE_RESTARTS = 3  # crashes in a row, with no progress between them, before the backoff begins
FIRST_BACKOFF_SECONDS = 0.25
MAX_BACKOFF_SECONDS = 30.0
MAX_FAILED_STARTS = 20
LOCK_POLL_SECONDS = 0.02


class Restarter:
    def __init__(self, root: Root) -> None:
        self._root = root
        self._launch: dict[str, Any] = {}
        self._child: subprocess.Popen[bytes] | None = None
        self._crashes = 0
        self._failed_starts = 0
        self._wanted = False
        self._at = 0.0

    @property
    def wake_at(self) -> float | None:
        return self._at if self._wanted and self._child is None else None

    def host_attached(self, launch: dict[str, Any] | None) -> None:
        self._launch, self._wanted, self._failed_starts = launch or {}, False, 0

    def host_progressed(self) -> None:
        self._crashes = 0

    def host_left(self, delay: float | None = None) -> None:
        """Schedule a restart after `delay`. None means that the host crashed, so the backoff applies."""
        self._wanted = bool(self._launch)
        self._at = time.monotonic() + (self._backoff() if delay is None else delay)

    def tick(self, now: float) -> None:
        if self._child and self._child.poll() is not None:
            self._child = None
            if self._wanted and self._failed_starts:
                self._at = now + self._backoff()
        if self.wake_at is None or now < self._at:
            return
        if self._failed_starts >= MAX_FAILED_STARTS or not self._root.run.exists():
            self._wanted = False  # a client can still start one, and is then told why it fails
            return
        try:
            self._start(now)
        except OSError:
            self._at = now + self._backoff()

    def _start(self, now: float) -> None:
        self._failed_starts += 1  # reset when the new host attaches
        lock = try_lock(self._root.host_lock)
        if lock is None:  # the old host is still running, or a client is starting a new one
            self._failed_starts -= 1
            self._at = now + LOCK_POLL_SECONDS
            return
        try:
            self._child = subprocess.Popen(
                [*self._launch["argv"], "--lock-fd", str(lock)],
                env=self._launch["env"],
                pass_fds=[lock],
                start_new_session=True,
            )
        finally:
            os.close(lock)

    def _backoff(self) -> float:
        self._crashes += 1
        excess = min(self._crashes - FREE_RESTARTS, 16)
        return min(FIRST_BACKOFF_SECONDS * 2.0 ** (excess - 1), MAX_BACKOFF_SECONDS) if excess > 0 else 0.0
