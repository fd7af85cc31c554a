"""Follows one prompt from its recorded request to its recorded end.

A new host may take over in the middle. The relay then replays all that the engine has sent since the prompt began, and
the recorder skips what the log already has.
"""

import asyncio

from moorage.acp import methods as m
from moorage.acp import updates as u
from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.text import mask
from moorage.core.values import Failure, RequestStatus, Usage
from moorage.features.engines import approvals
from moorage.features.engines.client import DISMISSED, EngineClient, EngineRefusedError
from moorage.features.engines.recorder import PromptRecorder
from moorage.runtime.checkpointing import Checkpointing
from moorage.runtime.session import Session

WINDOW = "engine"  # the name under which its file changes are recorded
STOP_SECONDS = 5  # for the engine to confirm a cancel, before it is killed

_FINISHES = {"max_tokens": "length", "refusal": "filtered", "cancelled": "stopped"}


class PromptFollower:
    def __init__(self, session: Session, client: EngineClient, *, is_taken_over: bool) -> None:
        self.is_answered = False  # if so, the engine is idle and can be reused
        self._session, self._client, self._secrets = session, client, client.process.secrets
        self._turn = session.state.open_turn
        assert self._turn.request is not None
        self._request = self._turn.request
        self._recorder = PromptRecorder(session, self._request, self._secrets, is_taken_over=is_taken_over)
        self._halt = asyncio.Event()
        self._fault: Exception | None = None

    async def follow(self, body: bytes) -> None:
        """If this is cancelled, the engine keeps working, and the next host takes over."""
        client, failure, stopped = self._client, None, None
        client.listener = self
        try:
            stopped = await self._wait(body)
            self.is_answered = stopped is not None
        except MoorageError as error:
            self.is_answered = isinstance(error, EngineRefusedError)
            failure = Failure(code=error.code, message=mask(error.message, self._secrets))
        finally:
            client.listener = None
        await self._session.services.feature(Checkpointing).close_window(
            self._session, WINDOW, self._recorder.working_times()
        )
        if self._fault:
            self.is_answered = False
            raise self._fault
        if stopped and stopped.stop_reason == "max_turn_requests":
            failure = Failure(code="max_steps", message=f"The engine {client.name} reached its own limit of steps.")
        await self._end(stopped, failure)
        client.process.release_lines()

    async def update(self, update: u.Update) -> None:
        try:
            await self._recorder.update(update)
        except Exception as error:
            self._abort(error)

    async def permit(self, request: m.RequestPermission) -> m.PermissionResult:
        try:
            call = await self._recorder.announce_call(request.tool_call)
            allow = await approvals.is_allowed(self._session, call, self._secrets)
            call.is_denied = allow is False
            if allow:
                await self._recorder.dispatch(call)
        except Exception as error:
            self._abort(error)
            return DISMISSED
        return approvals.reply(request, allow=None if self._turn.ending else allow)

    def _abort(self, error: Exception) -> None:
        """Stop the engine, since its work can no longer be recorded."""
        self._fault = self._fault or error
        self._halt.set()

    async def _wait(self, body: bytes) -> m.PromptResult | None:
        """Return the prompt's result, or None if the engine had to be killed."""
        client = self._client
        asking = asyncio.create_task(client.prompt(body, self._request.seq))
        watches = [asyncio.create_task(self._halt.wait()), asyncio.create_task(self._until_ending())]
        try:
            await asyncio.wait([asking, *watches], return_when=asyncio.FIRST_COMPLETED)
            if not asking.done():
                client.cancel()
                await asyncio.wait([asking], timeout=STOP_SECONDS)
            if not asking.done():
                client.process.kill()
                return None
            return asking.result()
        except asyncio.CancelledError:
            client.process.detach()
            raise
        finally:
            for task in (asking, *watches):
                task.cancel()

    async def _until_ending(self) -> None:
        while not self._turn.ending:
            await self._session.changed()

    async def _end(self, stopped: m.PromptResult | None, error: Failure | None) -> None:
        reason = stopped.stop_reason if stopped else None
        is_ending = self._turn.ending is not None
        if reason == "cancelled" and not is_ending:
            stopping = ev.TurnStopping(turn_id=self._turn.id, outcome="cancelled")
            await self._session.commit(lambda _: [] if self._turn.ending else [stopping])
        status: RequestStatus = "aborted" if self._turn.ending else "failed" if error else "ok"
        finished = ev.ModelFinished(
            turn_id=self._turn.id,
            request_id=self._request.request_id,
            status=status,
            usage=_usage(stopped.usage) if stopped and stopped.usage else None,
            cost=self._cost(),
            error=error if status == "failed" else None,
        )
        await self._recorder.close(finished, _FINISHES.get(reason or "", "stop"), was_stopped=reason == "cancelled")

    def _cost(self) -> float | None:
        """Return the prompt's cost. The engine reports only its session's total, so the earlier total must be known."""
        before, after = self._client.state.cost, self._recorder.cost
        self._client.state.cost = after
        return None if before is None or after is None or after < before else after - before


def _usage(tokens: m.TokenUsage) -> Usage:
    return Usage(
        input=tokens.input_tokens or 0,
        cache_read=tokens.cached_read_tokens or 0,
        cache_write=tokens.cached_write_tokens or 0,
        output=tokens.output_tokens or 0,
    )
