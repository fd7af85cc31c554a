"""Whether a session has begun and not yet ended, as its hooks see it."""

from collections.abc import Sequence
from typing import Self

from msgspec.structs import replace

from moorage.core.events import Event, HistoryCompacted
from moorage.core.state import SessionState, Slice
from moorage.features.hooks.api import HookSessionEnded, HookSessionStarted


class HookSession(Slice, frozen=True):
    reads = (HookSessionStarted, HookSessionEnded, HistoryCompacted)

    is_open: bool = False
    was_summarised: bool = False  # since the `SessionStart` hooks last ran

    def apply(self, event: Event, state: SessionState) -> Self:
        if isinstance(event, HistoryCompacted):
            return replace(self, was_summarised=self.was_summarised or event.method != "hide")
        if isinstance(event, HookSessionStarted):
            return replace(self, is_open=True, was_summarised=False)
        return replace(self, is_open=False)

    @property
    def has_work(self) -> bool:
        return self.is_open

    def on_copy(self) -> Sequence[Event]:
        return [HookSessionEnded()] if self.is_open else []
