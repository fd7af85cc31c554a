"""Carries out the loop's `AskModel` action: one try at the model's next reply, or a compaction that must come first."""

import asyncio
from functools import partial

import msgspec
from msgspec.structs import replace

from moorage.core import events as ev
from moorage.core.actions import Action, next_action
from moorage.core.calls import translate
from moorage.core.errors import BAD_REPLY, LIKELY_OVERFLOW, NO_IMAGES, OVERFLOW, QUIRK, MoorageError
from moorage.core.ids import new_call_id
from moorage.core.limits import reminders
from moorage.core.prompt import refresh_context
from moorage.core.sizes import breakdown
from moorage.core.state import LONG_WAIT_SECONDS, Turn
from moorage.core.text import clean, clean_json
from moorage.core.values import Settings, ToolCall
from moorage.providers.errors import ProviderError, may_be_overflow
from moorage.providers.prices import price_of
from moorage.providers.quirks import learn_quirks
from moorage.providers.retries import FEW_RETRIES, OUTAGES, SERVER_FAULTS, describe_error
from moorage.runtime.attempt import ModelAttempt, ModelTarget, resolve_model, with_quirks
from moorage.runtime.compactor import Compactor
from moorage.runtime.requests import RequestBuilder
from moorage.runtime.session import Session
from moorage.runtime.session_facts import session_facts
from moorage.runtime.warnings import new_warnings
from moorage.tools.shell_folder import folder_notice

TRIES_BEFORE_COMPACTING = 10  # for a fallback model that the history does not fit
LEAN_BELOW_TOKENS = 8192  # in a smaller window, the prompt and the tools are cut to the essentials

_TRY_AGAIN = (
    "Your last reply could not be used: it was empty, or a tool call in it was malformed or written as text. "
    "Go on with the job by a proper tool call, or give your answer."
)
_STOPPED = "Your last reply was stopped there, before its end."


class ModelDriver:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._builder = RequestBuilder(session.load_blob)
        self._compactor = Compactor(session, self._failure)
        self._context_key: tuple[Settings, int, int] | None = None  # what the prompt was last built from
        self._prepared: tuple[Turn, str, ModelTarget] | None = None

    def next_action(self) -> Action | None:
        services = self._session.services
        return next_action(self._session.state, services.clock.now(), services.toolbox.parallel)

    async def ask(self) -> None:
        session = self._session
        if session.state.settings.engine or session.state.settings.placement:
            raise MoorageError("unsupported", "This host lacks the feature that runs this session's turns elsewhere.")
        turn = session.state.open_turn
        target = await self._prepare(turn)
        rewritten_seq = session.state.rewritten_seq
        for feature in session.services.features:
            await feature.before_request(session)
        if turn.ending or session.state.rewritten_seq != rewritten_seq:  # the next action may now be another
            return
        await self._add_notices(turn)
        if await self._compactor.compact_if_needed(target):
            return
        self._compactor.require_fit(target)
        attempt = ModelAttempt(session, target, "main")
        try:
            was_sent = await attempt.send(*await self._builder.build(session.state, target.endpoint))
        except asyncio.CancelledError:
            await self._keep_stopped_answer(attempt)
            raise
        if was_sent:
            if attempt.error:
                failure = await self._failure(attempt, attempt.error)
                events: list[ev.Event] = [failure, *self._correction_notice(attempt)]
            else:
                events = [attempt.finished("ok"), self._message(attempt)]
            await session.commit(lambda _: events, may_hold=not attempt.error)

    async def _keep_stopped_answer(self, attempt: ModelAttempt) -> None:
        """Keep the text of a stopped reply, since the user has read it. Its calls and reasoning are incomplete."""
        turn, text = self._session.state.open_turn, clean("".join(attempt.reply.text))
        if turn.ending and text.strip():
            kept = ev.AssistantMessage(
                turn_id=turn.id, request_id=attempt.id, model=attempt.endpoint.name, text=text, finish="stopped"
            )
            notice = ev.HostNotice(turn_id=turn.id, topic="stopped", text=_STOPPED)
            await self._session.commit(lambda _: [kept, attempt.finished("aborted"), notice] if turn.request else [])

    async def _prepare(self, turn: Turn) -> ModelTarget:
        """Choose the model and build the prompt once a turn, so that edits to files apply from the next turn."""
        session, services = self._session, self._session.services
        name = turn.fallback or await session.once_a_turn("model", self._chosen_model) or session.state.settings.model
        if self._prepared is None or self._prepared[0] is not turn or self._prepared[1] != name:
            target = await resolve_model(session, name)
            endpoint = target.endpoint
            is_priced = price_of(endpoint, target.facts, 0, 0) or endpoint.provider_id == "openrouter"
            if turn.limits.max_cost and not is_priced:
                table = f'[connections.{endpoint.connection_name}.models."{endpoint.model_name}"]'
                message = f"A cost limit needs a price, and that of {name} is unknown. Set `price` in {table}."
                raise MoorageError("invalid_config", message)
            self._prepared, self._context_key = (turn, name, target), None
        state = session.state
        offer = await session.turn_tools()
        if (context_key := (state.settings, len(state.loaded_groups), offer.revision)) != self._context_key:
            is_lean = (self._prepared[2].facts.window or LEAN_BELOW_TOKENS) < LEAN_BELOW_TOKENS
            tools = await offer.specs(state.settings, state.loaded_groups, is_lean=is_lean)
            sections = [section for part in await session.prompt_parts() for section in part.sections]
            sections += await session_facts(session, is_lean=is_lean)
            warnings = await self._warnings() | {f"tools {name}": text for name, text in offer.problems.items()}
            refresh = partial(refresh_context, sections=sections, tools=tools)
            await session.commit(lambda state: new_warnings(state, warnings) + refresh(state, now=services.clock.now()))
            self._context_key = context_key
        return with_quirks(self._prepared[2], session.state)

    async def _chosen_model(self) -> str | None:
        session = self._session
        return next(
            filter(None, [await feature.model_for_turn(session) for feature in session.services.features]), None
        )

    async def _warnings(self) -> dict[str, str]:
        session = self._session
        warnings = {key: text for part in await session.prompt_parts() for key, text in part.warnings.items()}
        if untrusted := (await session.connections()).untrusted:
            warnings["untrusted"] = f"{untrusted} is not in use. Read it, and run `moorage trust` to use it."
        if session.state.settings.mode != "full" and not (guard := await session.guard()).backend:
            consequence = "There is no sandbox, so commands that may change things need approval."
            warnings["no sandbox"] = f"{consequence} {guard.no_sandbox}"
        return warnings

    async def _add_notices(self, turn: Turn) -> None:
        session, last_notices = self._session, self._session.state.last_notices
        if turn.kind == "compact":
            return
        notices = {topic: text for f in session.services.features for topic, text in (await f.notices(session)).items()}
        notices |= reminders(session.state, session.services.clock.now())
        if session.state.shell_folder and turn.is_compacted:
            notices["shell"] = folder_notice(session.state.shell_folder)
        if changed := {topic: text for topic, text in notices.items() if text and last_notices.get(topic) != text}:
            events: list[ev.Event] = [ev.HostNotice(turn_id=turn.id, topic=k, text=v) for k, v in changed.items()]
            await session.commit(lambda _: events)

    def _message(self, attempt: ModelAttempt) -> ev.AssistantMessage:
        state, reply = self._session.state, attempt.reply
        offered = {spec.name: spec for spec in state.context.tools} if state.context else {}
        specs = self._session.services.toolbox.specs | offered if reply.calls else {}
        calls: list[ToolCall] = []
        for draft in reply.calls:
            given = clean(draft.id)
            is_taken = given in state.provider_call_ids or any(given == call.provider_id for call in calls)
            sent_name, sent_arguments = clean(draft.name), clean("".join(draft.arguments)).strip() or "{}"
            name, arguments = translate(sent_name, sent_arguments, specs)
            calls.append(
                ToolCall(
                    id=new_call_id(),
                    name=name,
                    arguments=arguments,
                    provider_id=given if given and not is_taken else None,
                    replay=_json(draft.replay),
                    sent_name=None if sent_name == name else sent_name,
                    sent_arguments=None if sent_arguments == arguments else sent_arguments,
                )
            )
        return ev.AssistantMessage(
            turn_id=state.open_turn.id,
            request_id=attempt.id,
            model=attempt.endpoint.name,
            text=clean("".join(reply.text)),
            reasoning=clean("".join(reply.reasoning)),
            calls=tuple(calls),
            finish=reply.finish or "stop",
            refusal=clean(reply.refusal),
            replay=_json(reply.replay),
        )

    def _correction_notice(self, attempt: ModelAttempt) -> list[ev.Event]:
        """Tell the model once why its reply was unusable, since the same request would likely get the same reply."""
        turn = self._session.state.open_turn
        is_first = attempt.error and attempt.error.code == BAD_REPLY and BAD_REPLY not in turn.failures
        return [ev.HostNotice(turn_id=turn.id, topic="reply", text=_TRY_AGAIN)] if is_first else []

    def _refine_code(self, attempt: ModelAttempt, error: ProviderError) -> str:
        """Also detect an overflow by the user's own list of phrases or, once, by the size of the request."""
        state, endpoint = self._session.state, attempt.endpoint
        if error.code == NO_IMAGES and not self._builder.has_images:
            return "refused"
        if any(phrase.lower() in error.detail.lower() for phrase in endpoint.connection.overflow_errors):
            return OVERFLOW
        turn = state.open_turn
        may_guess = endpoint.name in state.models_that_replied and not (turn.is_compacted or turn.kind == "compact")
        is_likely = may_guess and LIKELY_OVERFLOW not in turn.failures and may_be_overflow(error)
        return LIKELY_OVERFLOW if is_likely and self._compactor.is_long(attempt.facts.window) else error.code

    async def _failure(self, attempt: ModelAttempt, error: ProviderError) -> ev.ModelFinished:
        state, endpoint = self._session.state, attempt.endpoint
        turn, fix = state.open_turn, None
        if quirks := learn_quirks(error, endpoint, attempt.body):
            failure = describe_error(ProviderError(QUIRK, error.detail), endpoint)
            return replace(attempt.finished("failed", failure, 0), quirks=quirks)
        error.code = self._refine_code(attempt, error)
        failures = [code.rpartition(":")[2] for code in turn.failures]
        delay = attempt.retry_delay(failures)
        if error.code == OVERFLOW and delay is None:
            (part, size), *_ = (parts := breakdown(state)).most_common(1)
            fix = f"of about {parts.total():,} tokens, the most ({size:,}) are {part}"
        is_down = error.code in (*OUTAGES, *SERVER_FAULTS, "model_not_found") and not turn.fallback
        is_slow = delay is None or delay > LONG_WAIT_SECONDS or len(failures) >= FEW_RETRIES
        must_fit = delay is not None and len(failures) < TRIES_BEFORE_COMPACTING
        if is_down and is_slow and (fallback := await self._fallback(endpoint.name, must_fit=must_fit)):
            return attempt.finished("failed", describe_error(error, endpoint), 0, fallback)
        return attempt.finished("failed", describe_error(error, endpoint, fix), delay)

    async def _fallback(self, failing: str, *, must_fit: bool) -> str | None:
        """Return the fallback model. With `must_fit`, skip one for which the history would need compacting."""
        connections = await self._session.connections()
        try:
            fallback_endpoint = connections.endpoint(connections.config.fallback_model or failing)
        except MoorageError:
            return None
        (facts,) = await self._session.services.catalog.facts_for([fallback_endpoint])
        fits = facts.window is None or breakdown(self._session.state).total() < facts.window * 2 // 3
        return fallback_endpoint.name if fallback_endpoint.name != failing and (fits or not must_fit) else None


def _json(value: object) -> str | None:
    return None if value is None else msgspec.json.encode(clean_json(value)).decode()
