"""A job's checkpoints. The one that Temporal's trail names is always whole, and is removed only after the next."""

import asyncio
import time
from typing import NoReturn

from msgspec.structs import replace

from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.frontends.fleet.hold import Hold
from moorage.frontends.fleet.machine import log
from moorage.frontends.fleet.site import Site
from moorage.frontends.fleet.store import PATCH, SESSION, Store

CHECKPOINT_SECONDS = 2
CHECKPOINT_SPACING = 20  # times what the last one took, so that a large one is taken seldom
MAX_PAUSE_SECONDS = 300


class Saver:
    def __init__(self, store: Store, hold: Hold, site: Site) -> None:
        self.has_news = asyncio.Event()
        self._store, self._hold, self._site = store, hold, site
        self._took = 0.0

    async def now_and_then(self) -> NoReturn:
        while True:
            await asyncio.sleep(min(max(CHECKPOINT_SECONDS, CHECKPOINT_SPACING * self._took), MAX_PAUSE_SECONDS))
            await self.has_news.wait()
            self.has_news.clear()
            try:
                await self.save()
            except MoorageError as error:
                self.has_news.set()
                if error.code != "session_busy":
                    log(f"A checkpoint of session {self._site.session_id} failed. {error}")

    async def save(self, *, is_final: bool = False) -> None:
        """A final one is the job's patch, and is never replaced: the check may since have left files about."""
        hold, site, began = self._hold, self._site, time.monotonic()
        if hold.trail.is_final or not site.tally.has_begun:
            return
        old, name = hold.trail.checkpoint, f"{hold.store_folder}/{site.id}-{new_id(8)}"
        for suffix, data in zip((SESSION, PATCH), await site.snapshot(), strict=True):
            await asyncio.to_thread(self._store.put, name + suffix, data)
        self._took = time.monotonic() - began
        await hold.leave(replace(hold.trail, checkpoint=name, commit=site.commit, is_final=is_final))
        await asyncio.to_thread(self._store.put_trail, name, hold.trail)
        if old and old.startswith(f"{hold.store_folder}/"):
            await asyncio.to_thread(self._store.discard, old)
