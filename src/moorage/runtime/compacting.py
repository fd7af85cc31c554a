"""Keeping the history within the model's window: when to compact, and the request for a summary."""

import asyncio
from collections.abc import Awaitable, Callable

from moorage.core import compaction
from moorage.core import events as ev
from moorage.core.sizes import entry_tokens, fixed_parts, text_tokens
from moorage.core.state import OVERFLOW, State
from moorage.core.text import clean
from moorage.providers.errors import ProviderError
from moorage.providers.retries import FAULTS, FEW_RETRIES, describe
from moorage.runtime.attempt import Attempt, Target
from moorage.runtime.requests import side_request
from moorage.runtime.session import Session
from moorage.store.packing import digest

KIND = "history_compact"
USUAL_OUTPUT_TOKENS = 16_000
ASSUMED_WINDOW = 128_000  # only for sizing a summary's request
MAX_SUMMARY_TOKENS = 8192


class Compactor:
    def __init__(
        self, session: Session, failure: Callable[[Attempt, ProviderError], Awaitable[ev.ModelFinished]]
    ) -> None:
        self._session, self._failure = session, failure
        self._sized_at = -1
        self._fixed = 0
        self._totals = [0]  # the estimate of the first n entries

    async def compact_if_needed(self, target: Target) -> bool:
        """True if it used up this action, so that the model is asked in the next."""
        state, turn = self._session.state, self._session.state.open_turn
        if turn.is_compacted:
            return False
        estimate, size = self._measure(state)
        room = await self._room(target)
        on_request, was_refused = turn.kind == "compact", OVERFLOW in turn.failures
        if not (on_request or was_refused or size > room):
            return False
        room = min(room, size * 0.6) if on_request or was_refused else room
        scale = size / max(1, estimate)
        history = list(state.history)
        planned = await asyncio.to_thread(
            compaction.plan, history, int(room / scale), turn.id, scale=scale, everything=on_request
        )
        if planned is None:
            return False
        if planned.old:
            await self._summarise(planned, target)
        else:
            await self._session.commit(lambda _: [planned.event])
        return True

    def _measure(self, state: State) -> tuple[int, int]:
        """The history by our estimate, and by the larger of that and the provider's count."""
        if self._sized_at != state.rewritten_seq:
            self._sized_at, self._fixed, self._totals = state.rewritten_seq, fixed_parts(state.context).total(), [0]
        for entry in state.history[len(self._totals) - 1 :]:
            self._totals.append(self._totals[-1] + entry_tokens(entry))
        counted, entries = state.reported
        return self._totals[-1], self._totals[-1] + max(0, counted - self._fixed - self._totals[entries])

    async def _room(self, target: Target) -> float:
        """With an unknown window, only the provider's refusal tells that the history is too long."""
        if (window := target.facts.window) is None:
            return float("inf")
        output = min(target.endpoint.model.max_output_tokens or USUAL_OUTPUT_TOKENS, window // 4)
        room = (window - output) * 0.9 - self._fixed
        topic = f"crowded {target.endpoint.name}"
        if room < window / 4 and topic not in self._session.state.warned:
            text = (
                f"The system prompt and tools take about {self._fixed:,} of the {window:,} tokens of "
                f"{target.endpoint.name}, so little history is kept. Fewer tools (--tools) would leave more room."
            )
            await self._session.commit(lambda _: [ev.HostWarning(topic=topic, text=text)])
        return max(room, window / 4)

    async def _summarise(self, planned: compaction.Plan, target: Target) -> None:
        session, endpoint, state = self._session, target.endpoint, self._session.state
        window = target.facts.window or ASSUMED_WINDOW
        output = min(endpoint.model.max_output_tokens or MAX_SUMMARY_TOKENS, MAX_SUMMARY_TOKENS, window // 4)
        system = f"{compaction.SUMMARY_SYSTEM}Use at most {max(30, planned.budget // 3)} words."
        fits = int(((window - output) * 0.9 - text_tokens(system)) / min(planned.scale, compaction.MAX_REAL_SCALE))

        def build() -> bytes:
            return side_request(endpoint, state.id, system, compaction.summary_prompt(planned.old, fits), output)

        body, attempt = await asyncio.to_thread(build), Attempt(session, target, KIND)
        if not await attempt.make(body, digest(body)):
            return
        summary, ending = None, attempt.finished("ok")
        if error := attempt.error:
            # Only a fault of this very request is worth losing history for. An outage is waited out, or fails the turn.
            tries = sum(code.startswith(KIND) for code in state.open_turn.failures)
            is_lost = error.code in (OVERFLOW, "refused") or (error.code in FAULTS and tries >= FEW_RETRIES)
            if not is_lost or state.open_turn.kind == "compact":
                ending = await self._failure(attempt, error)
                await session.commit(lambda _: [ending])
                return
            ending = attempt.finished("failed", describe(error, endpoint), 0)
        elif attempt.reply.finish != "filtered":
            summary = clean("".join(attempt.reply.text))
        compacted = await asyncio.to_thread(compaction.conclude, planned, list(state.history), summary)
        await session.commit(lambda _: [ending, compacted])
