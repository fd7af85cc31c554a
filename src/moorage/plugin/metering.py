"""Requests that a tool makes during its call. They are logged as a model's are, so usage and cost limits count them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any, cast

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.config.endpoint import Endpoint
from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.values import RequestStatus
from moorage.plugin.session import Session
from moorage.providers.retries import FEW_RETRIES
from moorage.runtime import session as runtime
from moorage.runtime.attempt import ModelAttempt, SideRequest, resolve_model
from moorage.runtime.requests import side_request
from moorage.store.packing import digest

MAX_RETRY_SECONDS = 5  # for a longer wait the call fails, and the model decides


class SideQuestion(Struct, frozen=True):
    """A request with no history. `fields` are added to its body, and `count_searches` finds what those are charged."""

    kind: str
    system: str
    prompt: str
    max_tokens: int
    fields: dict[str, Any] = {}
    count_searches: Callable[[dict[str, Any]], int] = lambda _: 0


def _whole(session: Session) -> runtime.Session:
    """Return the host's own session, of which a plug-in sees only a part."""
    return cast("runtime.Session", session)


async def model_of(session: Session) -> Endpoint:
    """Return the model that the session is using."""
    return (await _whole(session).connections()).endpoint(_whole(session).state.model_in_use)


async def ask_model(session: Session, question: SideQuestion) -> dict[str, Any]:
    """Ask the session's model, with little reasoning, and return its whole response. Raises `MoorageError`."""
    turn = _whole(session).state.open_turn
    target = await resolve_model(_whole(session), _whole(session).state.model_in_use)
    target = replace(target, endpoint=replace(target.endpoint, effort=target.endpoint.effort and "low"))
    plain = side_request(target.endpoint, session.state.id, question.system, question.prompt, question.max_tokens)
    body = msgspec.json.encode(msgspec.json.decode(plain) | question.fields)
    failures: list[str] = []
    while True:
        attempt = ModelAttempt(_whole(session), target, question.kind, SideRequest(turn.id, lambda: not turn.ending))
        try:
            if not await attempt.send(body, digest(body)):
                raise MoorageError("cancelled", "The turn was stopped.")
            response = attempt.reply.response
            attempt.reply.searches = question.count_searches(response) if response else 0
            ended = attempt.ended()
            await _end(session, ended)
        finally:
            await _end(session, attempt.finished("aborted"))
        if (failure := ended.error) is None:
            return response
        delay = attempt.retry_delay(failures) if len(failures) < FEW_RETRIES else None
        if delay is None or delay > MAX_RETRY_SECONDS:
            raise MoorageError(failure.code, failure.message)
        failures.append(failure.code)
        await asyncio.sleep(delay)


@contextlib.asynccontextmanager
async def metered(session: Session, kind: str, name: str, request: object, cost: float | None) -> AsyncIterator[None]:
    """Log a request to another service, whose `name` is `group/service`. It costs nothing if it fails."""
    turn_id = _whole(session).state.open_turn.id
    request_id = new_id(12)
    body = msgspec.json.encode(request)
    requested = ev.ModelRequested(
        turn_id=turn_id,
        request_id=request_id,
        model=name,
        provider=name.rpartition("/")[2],
        kind=kind,
        sha256=digest(body),
        size=len(body),
    )
    status: RequestStatus = "aborted"
    try:
        await _whole(session).commit(lambda _: [requested], request=body)
        yield
        status = "ok"
    except Exception:
        status, cost = "failed", 0
        raise
    finally:
        await _end(session, ev.ModelFinished(turn_id=turn_id, request_id=request_id, status=status, cost=cost))


async def _end(session: Session, finished: ev.ModelFinished) -> None:
    """Record a request's end, unless that has been done."""
    await _whole(session).commit(lambda state: [finished] if finished.request_id in state.side_requests else [])
