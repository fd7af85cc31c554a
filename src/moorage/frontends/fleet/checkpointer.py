"""Saves a job's checkpoints. The one that the trail names is always complete, and is removed only after the next."""

import asyncio
import time
from typing import NoReturn

from msgspec.structs import replace

from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.frontends.fleet.heartbeat import Heartbeat
from moorage.frontends.fleet.job_session import JobSession
from moorage.frontends.fleet.machine import log
from moorage.frontends.fleet.store import PATCH, SESSION, Store

CHECKPOINT_SECONDS = 2
CHECKPOINT_SPACING = 20  # wait this many times as long as the last one took
MAX_PAUSE_SECONDS = 300


class Checkpointer:
    def __init__(self, store: Store, heartbeat: Heartbeat, session: JobSession) -> None:
        self.has_changes = asyncio.Event()
        self._store, self._heartbeat, self._session = store, heartbeat, session
        self._took = 0.0

    async def save_periodically(self) -> NoReturn:
        while True:
            await asyncio.sleep(min(max(CHECKPOINT_SECONDS, CHECKPOINT_SPACING * self._took), MAX_PAUSE_SECONDS))
            await self.has_changes.wait()
            self.has_changes.clear()
            try:
                await self.save()
            except MoorageError as error:
                self.has_changes.set()
                if error.code != "session_busy":
                    log(f"A checkpoint of session {self._session.session_id} failed. {error}")

    async def save(self, *, is_final: bool = False) -> None:
        """A final checkpoint is the job's patch. It is never replaced, since the check may leave files behind."""
        heartbeat, session = self._heartbeat, self._session
        began = time.monotonic()
        if heartbeat.trail.is_final or not session.tally.has_begun:
            return
        old, name = heartbeat.trail.checkpoint, f"{heartbeat.store_folder}/{session.id}-{new_id(8)}"
        for suffix, data in zip((SESSION, PATCH), await session.snapshot(), strict=True):
            await asyncio.to_thread(self._store.put, name + suffix, data)
        self._took = time.monotonic() - began
        await heartbeat.save_trail(replace(heartbeat.trail, checkpoint=name, commit=session.commit, is_final=is_final))
        await asyncio.to_thread(self._store.put_trail, name, heartbeat.trail)
        if old and old.startswith(f"{heartbeat.store_folder}/"):
            await asyncio.to_thread(self._store.discard, old)
