"""Keeps the history within the model's window. It decides when to compact, and requests the summary."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from moorage.core import compaction
from moorage.core import events as ev
from moorage.core.errors import BAD_REPLY, LIKELY_OVERFLOW, OVERFLOW, QUIRK, MoorageError
from moorage.core.sizes import entry_tokens, fixed_parts, text_tokens
from moorage.core.state import SessionState
from moorage.providers.errors import ProviderError
from moorage.providers.prices import cheap_window
from moorage.providers.quirks import learn_quirks
from moorage.providers.retries import FEW_RETRIES, describe_error
from moorage.runtime.attempt import ModelAttempt, ModelTarget
from moorage.runtime.requests import side_request
from moorage.runtime.session import Session
from moorage.runtime.warnings import warn
from moorage.store.packing import digest

KIND = "history_compact"
USUAL_OUTPUT_TOKENS = 16_000
ASSUMED_WINDOW = 128_000  # only for sizing a summary's request
NEARLY_FULL = 0.6
LONG_HISTORY_TOKENS = 2000  # where the window is unknown
MAX_SUMMARY_TOKENS = 16_000  # includes the model's reasoning
OLLAMA_REMEDY = "Start Ollama with OLLAMA_CONTEXT_LENGTH=32768 or more, or raise the context length in its settings."


class Compactor:
    def __init__(
        self, session: Session, failure: Callable[[ModelAttempt, ProviderError], Awaitable[ev.ModelFinished]]
    ) -> None:
        self._session, self._failure = session, failure
        self._sized_at = -1
        self._prefix_tokens = 0
        self._totals = [0]  # item n is the estimated size of the first n entries

    async def compact_if_needed(self, target: ModelTarget) -> bool:
        """Return True if this action was spent on compacting, so that the model is asked in the next one."""
        state, turn = self._session.state, self._session.state.open_turn
        if turn.is_compacted:
            return False
        estimate, size = self._measure(state)
        room = await self._room(target)
        on_request = turn.kind == "compact"
        was_refused = OVERFLOW in turn.failures or LIKELY_OVERFLOW in turn.failures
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
            for feature in self._session.services.features:
                await feature.before_compaction(self._session)
            if not turn.ending:
                await self._summarise(planned, target)
        else:
            await self._session.commit(lambda _: [planned.event])
        return True

    def require_fit(self, target: ModelTarget) -> None:
        """Refuse a prompt that is too long for Ollama, which unlike other servers would silently drop part of it."""
        window = target.facts.window
        if target.endpoint.provider_id != "ollama" or window is None:
            return
        size = self._measure(self._session.state)[1] + self._prefix_tokens
        if size > window:
            message = (
                f"The request takes about {size:,} tokens, and Ollama runs {target.endpoint.model_name} with "
                f"{window:,}, so it would drop part of it. {OLLAMA_REMEDY}"
            )
            raise MoorageError(OVERFLOW, message)

    def is_long(self, window: int | None) -> bool:
        """Whether the request is so long that an unexplained refusal is likely an overflow."""
        state = self._session.state
        size = self._measure(state)[1]
        return size + self._prefix_tokens > window * NEARLY_FULL if window else size > LONG_HISTORY_TOKENS

    def _measure(self, state: SessionState) -> tuple[int, int]:
        """Return the history's size by our estimate, and then the larger of that and the provider's count."""
        if self._sized_at != state.rewritten_seq:
            self._sized_at = state.rewritten_seq
            self._prefix_tokens = fixed_parts(state.prefix_context).total()
            self._totals = [0]
        for entry in state.history[len(self._totals) - 1 :]:
            self._totals.append(self._totals[-1] + entry_tokens(entry))
        counted, entries = state.reported_tokens
        return self._totals[-1], self._totals[-1] + max(0, counted - self._prefix_tokens - self._totals[entries])

    async def _room(self, target: ModelTarget) -> float:
        """Return the tokens that the history may take. With an unknown window, only a refusal shows the limit."""
        if (window := target.facts.window) is None:
            return float("inf")
        output = min(target.endpoint.model.max_output_tokens or USUAL_OUTPUT_TOKENS, window // 4)
        room = (window - output) * 0.9 - self._prefix_tokens
        if (cheap := cheap_window(target.endpoint, target.facts)) and cheap < window - output:
            return max(cheap * 0.9 - self._prefix_tokens, cheap / 4)
        topic = f"crowded {target.endpoint.name}"
        if room < window / 4 and topic not in self._session.state.warned:
            is_ollama = target.endpoint.provider_id == "ollama"
            remedy = OLLAMA_REMEDY if is_ollama else "Fewer tools (--tools) would leave more room."
            text = (
                f"The system prompt and tools take about {self._prefix_tokens:,} of the {window:,} tokens of "
                f"{target.endpoint.name}, so little history is kept. {remedy}"
            )
            await warn(self._session, {topic: text})
        return max(room, window / 4)

    async def _summarise(self, planned: compaction.CompactionPlan, target: ModelTarget) -> None:
        session, endpoint, state = self._session, target.endpoint, self._session.state
        window = target.facts.window or ASSUMED_WINDOW
        output = min(endpoint.model.max_output_tokens or MAX_SUMMARY_TOKENS, MAX_SUMMARY_TOKENS, window // 4)
        failures = state.open_turn.failures
        tries = sum(code.startswith(KIND) and not code.endswith(QUIRK) for code in failures)
        words = planned.budget // 3 >> failures.count(f"{KIND}:{BAD_REPLY}")
        system = f"{compaction.SUMMARY_SYSTEM}Use at most {max(30, words)} words."
        if endpoint.effort not in (None, "none", "minimal"):  # deep reasoning would use up the output limit
            endpoint = replace(endpoint, effort="low")
        fits = int(((window - output) * 0.9 - text_tokens(system)) / min(planned.scale, compaction.MAX_REAL_SCALE))
        is_guessed_overflow = LIKELY_OVERFLOW in failures
        if is_guessed_overflow:
            fits = min(fits, planned.event.size_before * 2 // 3)

        def build() -> bytes:
            return side_request(endpoint, state.id, system, compaction.summary_prompt(planned.old, fits), output)

        body, attempt = await asyncio.to_thread(build), ModelAttempt(session, target, KIND)
        if not await attempt.send(body, digest(body)):
            return
        summary, ending = None, attempt.finished("ok")
        if attempt.error is None and attempt.reply.finish == "length":
            attempt.error = ProviderError(BAD_REPLY, "the summary was cut off at the output limit")
        if error := attempt.error:
            # Drop history unsummarised only if this request is at fault. An outage is waited out, or fails the turn.
            is_request_at_fault = error.code == BAD_REPLY or error.status == 500
            gives_up = error.code in (OVERFLOW, "refused") or (is_request_at_fault and tries >= FEW_RETRIES)
            may_retry = not gives_up or is_guessed_overflow or learn_quirks(error, endpoint, body)
            if may_retry or state.open_turn.kind == "compact":
                ending = await self._failure(attempt, error)
                await session.commit(lambda _: [ending])
                return
            ending = attempt.finished("failed", describe_error(error, endpoint), 0)
        elif attempt.reply.finish != "filtered":
            summary = attempt.text
        compacted = await asyncio.to_thread(compaction.conclude, planned, list(state.history), summary)
        await session.commit(lambda _: [ending, compacted])
