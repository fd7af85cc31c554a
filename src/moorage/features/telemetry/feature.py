"""Follows each session's log in the background, and hands the spans that end to the collector's exporter.

Whether a turn is traced is decided once, from the configuration that the turn has read anyway.
"""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import msgspec
from msgspec import Struct

from moorage import plugin
from moorage import protocol as p
from moorage.config.endpoint import environment_proxy
from moorage.config.headers import expanded_headers
from moorage.core.text import head_and_tail, mask
from moorage.features.telemetry.settings import TELEMETRY, TelemetrySettings
from moorage.features.telemetry.spans import Attributes, SpanBuilder

if TYPE_CHECKING:
    from moorage.features.telemetry.exporter import Exporter

MAX_EXPORTERS = 8
MAX_CONTENT_CHARACTERS = 16_000  # of one text
CLOSE_SECONDS = 2  # how long a host that is exiting waits for the collectors

_WORTH_A_LOOK = (p.ModelRequested, p.ModelFinished, p.ToolFinished, p.TurnEnded)


class _Follower(Struct):
    """The events through `read` have been taken. Those through `old` are from before, and their spans are not sent."""

    builder: SpanBuilder
    read: int
    old: int
    is_decided: bool = False
    target: "tuple[Exporter, TelemetrySettings] | None" = None

    @property
    def is_off(self) -> bool:
        return self.is_decided and self.target is None


class Telemetry(plugin.Feature):
    config_tables = (TELEMETRY,)

    def __init__(self, *host: Any) -> None:
        super().__init__(*host)
        self._followers: WeakKeyDictionary[plugin.Session, _Follower] = WeakKeyDictionary()
        self._behind: dict[str, plugin.Session] = {}
        self._exporters: dict[bytes, Exporter] = {}
        self._making = asyncio.Lock()

    def after_commit(self, session: plugin.Session, events: Sequence[plugin.Event]) -> None:
        follower = self._followers.get(session)
        started = next((event for event in events if isinstance(event, p.TurnStarted)), None)
        if started and (follower is None or follower.is_off):
            self._followers[session] = _Follower(SpanBuilder(session.state.id), started.seq - 1, started.seq - 1)
        elif started and follower:
            follower.is_decided = False
        if not any(isinstance(event, _WORTH_A_LOOK) for event in events):
            return
        if session not in self._followers:  # an earlier host began the turn, so the log is read from its start
            self._followers[session] = _Follower(SpanBuilder(session.state.id), 0, events[0].seq - 1)
        if not self._followers[session].is_off:
            self._behind[session.state.id] = session
            self.run_in_background(session.state.id, partial(self._catch_up, session), busy=False)

    async def close(self) -> None:
        deadline = time.monotonic() + CLOSE_SECONDS
        with contextlib.suppress(TimeoutError, plugin.MoorageError):
            async with asyncio.timeout(CLOSE_SECONDS):
                for session in list(self._behind.values()):
                    await self._catch_up(session)
        for thread in [thread for exporter in self._exporters.values() for thread in exporter.finish()]:
            await asyncio.to_thread(thread.join, max(0, deadline - time.monotonic()))

    async def forget(self, session_id: str) -> None:
        self._behind.pop(session_id, None)

    async def _catch_up(self, session: plugin.Session) -> None:
        follower = self._followers[session]
        if not follower.is_decided:
            follower.target = await self._target_of(session)
            follower.is_decided = True
        while follower.target and (events := await session.events_after(follower.read)):
            exporter, settings = follower.target
            secrets = await session.secrets() if settings.content else []
            follower.read = events[-1].seq
            for span in follower.builder.take(events):
                if span.seq > follower.old:
                    content = {
                        name: _as_text(value, secrets) for name, value in span.content.items() if settings.content
                    }
                    exporter.add(span, _session_attributes(session.state) | content)
        self._behind.pop(session.state.id, None)

    async def _target_of(self, session: plugin.Session) -> "tuple[Exporter, TelemetrySettings] | None":
        try:
            settings = await session.config(TELEMETRY)
        except plugin.MoorageError:  # the turn reports a configuration that cannot be read
            return None
        try:
            return (await self._exporter_for(settings, await session.environment()), settings) if settings else None
        except ImportError:
            fix = "Install it with `pip install 'moorage[telemetry]'`, and run `moorage host restart`."
            await session.warn("telemetry", f"No telemetry is sent, because OpenTelemetry's SDK is missing. {fix}")
        except plugin.MoorageError as error:
            await session.warn("telemetry", f"No telemetry is sent. {error.message}")
        return None

    async def _exporter_for(self, settings: TelemetrySettings, environment: dict[str, str]) -> "Exporter":
        headers = expanded_headers("telemetry", settings.headers, environment)
        proxy = environment_proxy(environment, settings.endpoint)

        def make() -> "Exporter":
            from moorage.features.telemetry.exporter import Exporter

            return Exporter(settings, headers, proxy)

        async with self._making:
            if (key := msgspec.json.encode([settings, headers, proxy])) not in self._exporters:
                if len(self._exporters) >= MAX_EXPORTERS:
                    self._exporters.pop(next(iter(self._exporters))).finish()
                self._exporters[key] = await asyncio.to_thread(make)
            return self._exporters[key]


def _session_attributes(state: plugin.State) -> Attributes:
    parent: Attributes = {"moorage.parent_session.id": state.parent_id} if state.parent_id else {}
    return {"gen_ai.conversation.id": state.id, "moorage.mode": state.settings.mode, **parent}


def _as_text(content: object, secrets: Sequence[str]) -> str:
    """Mask and cut each text. Messages are sent as JSON, since a span's attribute cannot be nested."""

    def cleaned(value: object) -> object:
        if isinstance(value, dict):
            return {key: cleaned(item) for key, item in value.items()}
        if isinstance(value, list):
            return [cleaned(item) for item in value]
        return head_and_tail(mask(str(value), secrets), MAX_CONTENT_CHARACTERS)

    return str(cleaned(content)) if isinstance(content, str) else msgspec.json.encode(cleaned(content)).decode()
