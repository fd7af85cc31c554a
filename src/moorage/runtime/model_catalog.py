"""Caches each model's context window and prices on disk. The price list is consulted once a day for each model."""

import asyncio
import contextlib
import logging
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from moorage.config.endpoint import Endpoint
from moorage.providers.prices import DAY_SECONDS, ModelFacts, price_list_provider
from moorage.store.disk import replace_file
from moorage.store.document import read_json_or

LOOK_UP_SECONDS = 60

log = logging.getLogger(__name__)


class _Cache(Struct):
    day: int = 0
    listed: dict[str, ModelFacts] = {}
    served: dict[str, int] = {}  # the windows that servers have reported


class ModelCatalog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._cache: _Cache | None = None
        self._lock = asyncio.Lock()

    async def facts_for(self, endpoints: Sequence[Endpoint]) -> list[ModelFacts]:
        """For the window, the configuration wins over the server's report, and that over the price list."""
        cache = await self._current()
        keys = [f"{maker} {e.known_as}" if (maker := price_list_provider(e)) else None for e in endpoints]
        if any(key and key not in cache.listed for key in keys):
            async with self._lock:
                if missing := [key for key in dict.fromkeys(keys) if key and key not in cache.listed]:
                    cache.listed |= await _look_up(missing)
                    await self._save(cache)
        listed = [cache.listed.get(key or "", ModelFacts()) for key in keys]
        return [
            ModelFacts(e.model.context_window or cache.served.get(_served_key(e)) or facts.window, facts.tariffs)
            for e, facts in zip(endpoints, listed, strict=True)
        ]

    async def note_windows(self, windows: Sequence[tuple[Endpoint, int]]) -> None:
        cache = await self._current()
        served = cache.served | {_served_key(endpoint): window for endpoint, window in windows}
        if served != cache.served:
            cache.served = served
            await self._save(cache)

    async def _current(self) -> _Cache:
        if self._cache is None:
            loaded = await asyncio.to_thread(read_json_or, self._path, _Cache, _Cache())
            self._cache = self._cache or loaded
        if self._cache.day != (today := int(time.time() // DAY_SECONDS)):
            self._cache.day, self._cache.listed = today, {}
        return self._cache

    async def _save(self, cache: _Cache) -> None:
        with contextlib.suppress(OSError):
            await asyncio.to_thread(replace_file, self._path, msgspec.json.encode(cache), durable=False)


def _served_key(endpoint: Endpoint) -> str:
    return f"{endpoint.base_url} {endpoint.model_name}"


async def _look_up(keys: list[str]) -> dict[str, ModelFacts]:
    """Return nothing if the price list fails, since an unknown price is no reason to fail a turn."""
    pipe = asyncio.subprocess.PIPE
    command = (sys.executable, "-P", "-m", "moorage.providers.price_list")
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
    try:
        async with asyncio.timeout(LOOK_UP_SECONDS):
            output, _ = await process.communicate(msgspec.json.encode([key.split(" ", 1) for key in keys]))
        return dict(zip(keys, msgspec.json.decode(output, type=list[ModelFacts]), strict=True))
    except (TimeoutError, msgspec.DecodeError):
        log.warning("the price list could not be read")
        return {}
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
