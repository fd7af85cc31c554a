"""Windows and prices of models, remembered on disk. The price list is consulted once a day for each model."""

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

LOOK_UP_SECONDS = 60

log = logging.getLogger(__name__)


class _Known(Struct):
    day: int = 0
    listed: dict[str, ModelFacts] = {}
    served: dict[str, int] = {}  # the windows that servers have reported


class ModelCatalog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._known: _Known | None = None
        self._lock = asyncio.Lock()

    async def facts_for(self, endpoints: Sequence[Endpoint]) -> list[ModelFacts]:
        """A window in the configuration comes first, then the server's own word, then the price list's."""
        known = await self._current()
        keys = [f"{maker} {e.known_as}" if (maker := price_list_provider(e)) else None for e in endpoints]
        if any(key and key not in known.listed for key in keys):
            async with self._lock:
                if missing := [key for key in dict.fromkeys(keys) if key and key not in known.listed]:
                    known.listed |= await _look_up(missing)
                    await self._save(known)
        listed = [known.listed.get(key or "", ModelFacts()) for key in keys]
        return [
            ModelFacts(e.model.context_window or known.served.get(_served_key(e)) or facts.window, facts.tariffs)
            for e, facts in zip(endpoints, listed, strict=True)
        ]

    async def note_windows(self, windows: Sequence[tuple[Endpoint, int]]) -> None:
        known = await self._current()
        served = known.served | {_served_key(endpoint): window for endpoint, window in windows}
        if served != known.served:
            known.served = served
            await self._save(known)

    async def _current(self) -> _Known:
        if self._known is None:
            try:
                loaded = msgspec.json.decode(await asyncio.to_thread(self._path.read_bytes), type=_Known)
            except (OSError, ValueError, msgspec.DecodeError):
                loaded = _Known()
            self._known = self._known or loaded
        if self._known.day != (today := int(time.time() // DAY_SECONDS)):
            self._known.day, self._known.listed = today, {}
        return self._known

    async def _save(self, known: _Known) -> None:
        with contextlib.suppress(OSError):
            await asyncio.to_thread(replace_file, self._path, msgspec.json.encode(known), durable=False)


def _served_key(endpoint: Endpoint) -> str:
    return f"{endpoint.base_url} {endpoint.model_name}"


async def _look_up(keys: list[str]) -> dict[str, ModelFacts]:
    """Nothing, if the price list fails: an unknown price is no reason to fail a turn."""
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
