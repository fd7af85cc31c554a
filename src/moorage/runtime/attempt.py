"""One HTTP request to a model. It is logged before it is sent, and again when it has ended."""

import asyncio
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from moorage.config.endpoint import Endpoint
from moorage.core import events as ev
from moorage.core.ids import new_id
from moorage.core.state import SessionState
from moorage.core.text import clean, duration
from moorage.core.values import SCHEDULED, Failure
from moorage.providers.errors import ProviderError
from moorage.providers.local import is_local, served_window
from moorage.providers.prices import ModelFacts, cost_of, price_of
from moorage.providers.replies import repair_reply
from moorage.providers.retries import RetryContext, describe_error, retry_delay
from moorage.providers.wire import ModelReply
from moorage.runtime.session import Session
from moorage.tools.sandbox_setup import changeable_folders


class ModelTarget(Struct, frozen=True):
    endpoint: Endpoint
    facts: ModelFacts


async def resolve_model(session: Session, model: str) -> ModelTarget:
    endpoint = (await session.connections()).endpoint(model)
    if effort := session.state.settings.effort:
        endpoint = replace(endpoint, effort=None if effort == "default" else effort)
    if endpoint.sign_in_advice:
        endpoint = replace(endpoint, workspace=tuple(changeable_folders(await session.guard())))
    services, served = session.services, None
    if is_local(endpoint):
        served = await served_window(services.transport, await services.credentials.authorise(endpoint))
        await services.catalog.note_windows([(endpoint, served)] if served else [])
    (facts,) = await services.catalog.facts_for([endpoint])
    if served and facts.window:  # the configuration cannot raise the server's window
        facts = replace(facts, window=min(served, facts.window))
    return with_quirks(ModelTarget(endpoint, facts), session.state)


def with_quirks(target: ModelTarget, state: SessionState) -> ModelTarget:
    quirks = state.quirks.get(target.endpoint.name)
    return replace(target, endpoint=replace(target.endpoint, quirks=quirks)) if quirks else target


class SideRequest(Struct, frozen=True):
    """A request about the turn `turn_id` that is not one of its steps. It is abandoned unless it `is_wanted`.

    With an empty `turn_id` it is no part of the session's work, and may be made during a turn.
    """

    turn_id: str
    is_wanted: Callable[[], bool] = lambda: True
    is_streamed: bool = False


class ModelAttempt:
    """Only a request of the kind "main" is shown to the user."""

    def __init__(self, session: Session, target: ModelTarget, kind: str, side: SideRequest | None = None) -> None:
        self.id = new_id(12)
        self.endpoint = target.endpoint
        self.error: ProviderError | None = None
        self.facts = target.facts
        self.body = b""
        self._session, self._kind = session, kind
        if side is None:
            turn = session.state.open_turn
            side = SideRequest(turn.id, lambda: not turn.ending, is_streamed=kind == "main")
        self._turn_id, self._is_wanted = side.turn_id, side.is_wanted
        self._is_streamed = side.is_streamed
        self.reply = ModelReply(partial(session.show, self.id)) if kind == "main" else ModelReply()

    async def send(self, body: bytes, sha256: str) -> bool:
        """Return False if the request is no longer wanted. Otherwise the caller must commit `finished`."""
        session, services = self._session, self._session.services
        self.body = body
        try:
            self.endpoint = await services.credentials.authorise(self.endpoint)
        except ProviderError as error:  # the sign-in server is down: this counts as a failed attempt
            self.error = error
        requested = ev.ModelRequested(
            turn_id=self._turn_id,
            request_id=self.id,
            model=self.endpoint.name,
            provider=self.endpoint.provider_id,
            kind=self._kind,
            sha256=sha256,
            size=len(body),
        )
        if not await session.commit(lambda _: [requested] if self._is_wanted() else [], request=body):
            return False
        try:
            if self.error is None:
                stream = self._is_streamed
                await services.transport.ask(self.endpoint, body, self.reply, self._show_wait, stream=stream)
                if self._kind in ("main", "history_compact"):
                    repair_reply(self.reply, self.endpoint, has_tools=stream)
        except ProviderError as error:
            self.error = error
            if error.code == "unauthorized" and services.credentials.reject(self.endpoint):
                error.code = "token_expired"
        except asyncio.CancelledError:
            has_answer = self._kind == "main" and "".join(self.reply.text).strip()  # then the caller records the end
            if not self._is_wanted() and self.reply.usage and not has_answer:  # with no usage, the loop records it
                await session.commit(lambda _: [self.finished("aborted")])
            raise
        return True

    @property
    def text(self) -> str:
        return clean("".join(self.reply.text))

    def ended(self) -> ev.ModelFinished:
        """The end of a request that is not tried again. It has an `error` if the request failed."""
        return self.finished("failed", describe_error(self.error, self.endpoint)) if self.error else self.finished("ok")

    def retry_delay(self, failures: Sequence[str]) -> float | None:
        """Return the seconds to wait before retrying this failed request, or None to give up."""
        assert self.error is not None
        state, now = self._session.state, self._session.services.clock.now()
        limits, turn = state.allowance.limits, state.turn
        waited = now - state.outage.since if state.outage else 0
        context = RetryContext(
            failures=failures,
            max_retries=self.endpoint.connection.max_retries,
            seconds_left=(limits.max_wait_seconds or math.inf) - waited,
            has_answered=self.endpoint.name in state.models_that_replied,
            has_begun=self.reply.has_begun,
            is_watched=turn is not None and turn.origin != SCHEDULED and not (limits.detached or state.parent_id),
        )
        return retry_delay(self.error, context)

    def finished(
        self,
        status: Literal["ok", "failed", "aborted"],
        error: Failure | None = None,
        delay: float | None = None,
        fallback: str | None = None,
    ) -> ev.ModelFinished:
        now = self._session.services.clock.now()
        return ev.ModelFinished(
            turn_id=self._turn_id,
            request_id=self.id,
            status=status,
            usage=self.reply.usage,
            cost=self._cost(now),
            error=error,
            retry_at=None if delay is None else round(now + delay, 3),
            fallback=fallback,
        )

    def _cost(self, now: float) -> float | None:
        reply, usage = self.reply, self.reply.usage
        if reply.cost is not None and self.endpoint.provider_id == "openrouter" and not self.endpoint.model.price:
            return reply.cost
        if usage is None:
            was_refused = self.error is not None and self.error.code not in ("stream_cut", "stalled")
            return 0.0 if was_refused and not reply.has_begun else None
        if reply.finish is None and reply.has_begun:
            return None  # the output token count comes last, and did not arrive
        price = price_of(self.endpoint, self.facts, usage.prompt, now)
        return cost_of(price, usage, reply.searches) if price else None

    def _show_wait(self, seconds: float) -> None:
        self._session.show(self.id, "status", f"Nothing from the model for {duration(round(seconds))}.\n")
