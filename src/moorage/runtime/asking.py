"""One attempt at a model request: recorded before it is sent, and again when it has ended."""

import msgspec

from moorage.config.endpoint import Endpoint, resolve_endpoint
from moorage.core import events as ev
from moorage.core.ids import new_call_id, new_id
from moorage.core.prompt import refresh_context
from moorage.core.state import NO_IMAGES, Turn
from moorage.core.text import clean, clean_json, duration
from moorage.core.values import ToolCall
from moorage.providers.errors import ProviderError
from moorage.providers.retries import describe, retry_delay
from moorage.providers.wire import Reply
from moorage.runtime.requests import RequestBuilder
from moorage.runtime.session import Session


class Asker:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._builder = RequestBuilder(session.load_blob)
        self._prepared: tuple[Turn, Endpoint] | None = None

    async def ask(self) -> None:
        session = self._session
        turn = session.state.open_turn
        endpoint = await self._prepare(turn)
        body, sha256 = await self._builder.build(session.state, endpoint)
        request_id = new_id(12)
        requested = ev.ModelRequested(
            turn_id=turn.id, request_id=request_id, model=endpoint.name, kind="main", sha256=sha256, size=len(body)
        )
        if not await session.commit(lambda _: [] if turn.ending else [requested], request=body):
            return

        def show_wait(seconds: float) -> None:
            session.show(request_id, "status", f"Nothing from the model for {duration(round(seconds))}.\n")

        reply = Reply(lambda channel, text: session.show(request_id, channel, text))
        try:
            await session.services.transport.ask(endpoint, body, reply, show_wait)
            finished = ev.ModelFinished(turn_id=turn.id, request_id=request_id, status="ok", usage=reply.usage)
            events: list[ev.Event] = [finished, self._message(requested, reply)]
        except ProviderError as error:
            events = [self._failure(requested, reply, endpoint, error)]
        await session.commit(lambda _: events)

    async def _prepare(self, turn: Turn) -> Endpoint:
        """Reads the configuration and renders the prompt once a turn, so that edits apply from the next."""
        if self._prepared is None or self._prepared[0] is not turn:
            session, services = self._session, self._session.services
            settings = session.state.settings
            config, environment = await services.config(), await session.environment()
            endpoint = resolve_endpoint(config, services.root.config, settings.model, environment)
            tools = services.toolbox.specs(settings.tools)
            await session.commit(lambda state: refresh_context(state, tools, services.clock.now()))
            self._prepared = (turn, endpoint)
        return self._prepared[1]

    def _message(self, requested: ev.ModelRequested, reply: Reply) -> ev.AssistantMessage:
        calls: list[ToolCall] = []
        for draft in reply.calls:
            given, name = clean(draft.id), clean(draft.name)
            is_taken = given in self._session.state.provider_call_ids or any(given == c.provider_id for c in calls)
            tool = self._session.services.toolbox.find(name)
            calls.append(
                ToolCall(
                    id=new_call_id(),
                    name=tool.name if tool else name,
                    arguments=clean("".join(draft.arguments)).strip() or "{}",
                    provider_id=given if given and not is_taken else None,
                    replay=_json(draft.replay),
                )
            )
        return ev.AssistantMessage(
            turn_id=requested.turn_id,
            request_id=requested.request_id,
            model=requested.model,
            text=clean("".join(reply.text)),
            reasoning=clean("".join(reply.reasoning)),
            calls=tuple(calls),
            finish=reply.finish or "stop",
            replay=_json(reply.replay),
        )

    def _failure(
        self, requested: ev.ModelRequested, reply: Reply, endpoint: Endpoint, error: ProviderError
    ) -> ev.ModelFinished:
        state = self._session.state
        if error.code == NO_IMAGES and not self._builder.has_images:
            error.code = "refused"
        delay = retry_delay(
            error,
            state.open_turn.failures,
            endpoint.connection.max_retries,
            has_answered=endpoint.name in state.models_heard,
        )
        return ev.ModelFinished(
            turn_id=requested.turn_id,
            request_id=requested.request_id,
            status="failed",
            usage=reply.usage,
            error=describe(error, endpoint),
            retry_at=None if delay is None else round(self._session.services.clock.now() + delay, 3),
        )


def _json(value: object) -> str | None:
    return None if value is None else msgspec.json.encode(clean_json(value)).decode()
