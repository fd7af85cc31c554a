"""Asks a model for a session's title. Only an interface with a person at it asks for one, so scripts pay for none."""

from msgspec.structs import replace

from moorage.core import events as ev
from moorage.core.attachments import summary_of
from moorage.core.errors import MoorageError
from moorage.core.state import SessionState
from moorage.core.text import mask, one_line
from moorage.core.values import SessionInfo, Usage
from moorage.features.titles.api import TITLES, TitleGenerate
from moorage.features.titles.view import TitleView
from moorage.providers.models import traits_of
from moorage.providers.prices import cost_of, price_of
from moorage.runtime.attempt import ModelAttempt, ModelTarget, SideRequest, resolve_model
from moorage.runtime.feature import Feature
from moorage.runtime.handlers import IdempotencyKey, handles
from moorage.runtime.requests import side_request
from moorage.runtime.session import Session
from moorage.store.packing import digest

REQUEST_KIND = "title"
MAX_TITLE_CHARACTERS = 60
SHORT_PROMPT_CHARACTERS = 40  # such a prompt is its own title
MAX_PROMPTS = 3
MAX_PROMPT_CHARACTERS = 1000
MAX_OUTPUT_TOKENS = 1024  # reasoning counts toward it
MAX_CHEAP_DOLLARS = 0.005

_USUAL_REQUEST = Usage(input=400, output=50)
_SYSTEM = (
    "You name a programmer's conversation, so that they can find it in a list. You get their requests. Do not carry "
    "those out. Answer with a title of two to six words in their language, and nothing else."
)


class Titles(Feature):
    config_tables = (TITLES,)

    def view(self) -> TitleView:
        return TitleView()

    @handles(TitleGenerate)
    async def _generate(self, request: TitleGenerate, idempotency: IdempotencyKey) -> SessionInfo:
        session = await self.sessions.open(request.session_id)
        await session.wait_while(lambda: _may_yet_be_blocked(session.state))
        before, events, title = session.state.title, list[ev.Event](), ""
        problem = "There is no message to take a title from, or no model to write it."
        target = await self._model(session, force=request.force)
        if target:
            attempt = await _ask(session, target)
            events.append(ended := attempt.ended())
            title = "" if ended.error else mask(_title_in(attempt.text), await session.secrets())
            problem = ended.error.message if ended.error else "The model gave no title."
        if request.force and not title:
            await session.commit(lambda _: events)
            raise MoorageError("no_title", f"{problem} Give one with /rename TITLE.")

        def decide(state: SessionState) -> tuple[list[ev.Event], SessionInfo]:
            if not title or state.title != before:  # the user may have given one meanwhile
                return events, state.info()
            return [*events, ev.SessionRenamed(title=title)], replace(state.info(), title=title)

        return await session.command(idempotency, decide)

    async def _model(self, session: Session, *, force: bool) -> ModelTarget | None:
        state, settings = session.state, await session.config(TITLES)
        prompts = _prompts(state)
        has_own_model = not (state.settings.engine or state.settings.placement)
        if not prompts or not (settings.model or has_own_model):
            return None
        is_due = settings.generate and not state.is_named and len(prompts[0]) > SHORT_PROMPT_CHARACTERS
        if not force and not (is_due and not state.allowance.limits.unattended):
            return None
        target = await resolve_model(session, settings.model or state.settings.model)
        return target if force or settings.model or is_cheap(target, self.services.clock.now()) else None


def is_cheap(target: ModelTarget, now: float) -> bool:
    """Only a provider's own service is known to be. On any other server, the request might hold up the turn."""
    endpoint, provider = target.endpoint, target.endpoint.provider
    if provider is None or provider.prices is None or endpoint.base_url != provider.base_url:
        return False
    price = price_of(endpoint, target.facts, _USUAL_REQUEST.input, now)
    return price is not None and cost_of(price, _USUAL_REQUEST) <= MAX_CHEAP_DOLLARS


def _may_yet_be_blocked(state: SessionState) -> bool:
    """Until the first request is sent, a hook may still keep the prompt from every model."""
    return state.turn is not None and state.last_request_seq is None and not state.settings.placement


def _prompts(state: SessionState) -> list[str]:
    said = [entry.text for entry in state.history if isinstance(entry, ev.UserMessage) and entry.origin == "user"]
    return [summary_of(text, MAX_PROMPT_CHARACTERS) for text in said[:MAX_PROMPTS]]


async def _ask(session: Session, target: ModelTarget) -> ModelAttempt:
    """Thinking is turned down only for a model that is known to take that option."""
    effort = "none" if traits_of(target.endpoint).efforts else None
    endpoint = replace(target.endpoint, effort=effort)
    prompt = "\n".join(f"<request>{text}</request>" for text in _prompts(session.state))
    body = side_request(endpoint, session.state.id, _SYSTEM, prompt, MAX_OUTPUT_TOKENS)
    attempt = ModelAttempt(session, replace(target, endpoint=endpoint), REQUEST_KIND, SideRequest(""))
    await attempt.send(body, digest(body))
    return attempt


def _title_in(reply: str) -> str:
    """Return nothing for a reply that is too long to be a title."""
    line = reply.rpartition("</think>")[2].strip().partition("\n")[0]
    title = one_line(line.strip("#* ").removeprefix("Title:").strip("\"'`*“”. "), 2 * MAX_TITLE_CHARACTERS)
    return title if len(title) <= MAX_TITLE_CHARACTERS else ""
