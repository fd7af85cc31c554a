"""Telling people who are not looking: the webhook, and `session.watch` for open pages.

News is sent only if it still holds once its delay has passed. It is sent at most once: a host that dies in that instant
loses the news, and never the work.
"""

import asyncio
import contextlib
import html
import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

import aiohttp
import msgspec

from moorage.config.endpoint import environment_proxy
from moorage.config.gateway import Notify
from moorage.core import events as ev
from moorage.core.agents import AgentChanged
from moorage.core.goals import GoalChanged
from moorage.core.ids import new_id
from moorage.core.state import State
from moorage.core.values import Value
from moorage.protocol.accounts import Revision
from moorage.protocol.notify import WATCH_SECONDS, SessionWatch
from moorage.runtime.feature import Feature, Handlers
from moorage.runtime.session import Session

if TYPE_CHECKING:
    from moorage.runtime.services import Services
    from moorage.runtime.sessions import Sessions

POST_SECONDS = 10
RETRY_SECONDS = (0, 1, 5)
GATHER_SECONDS = 0.2  # a watcher fetches the whole list, so it hears of a burst of changes once
TOPIC = "notify"

_CHANGES = (
    *(ev.TurnStarted, ev.TurnEnded, ev.InteractionOpened, ev.InteractionClosed, GoalChanged, AgentChanged),
    *(ev.SessionConfigured, ev.SessionArchived, ev.SessionSnoozed),
)
_NEEDS = {"approval": "an approval", "question": "an answer", "plan": "a decision on its plan", "secret": "a secret"}

log = logging.getLogger(__name__)


class _News(Value, frozen=True, kw_only=True):
    """It names the session, and holds nothing of its commands, files or answers."""

    event: str
    session_id: str
    title: str
    text: str
    link: str | None = None


class Notifier(Feature):
    def __init__(self, services: "Services", sessions: "Sessions") -> None:
        super().__init__(services, sessions)
        self._epoch, self._changes = new_id(8), 0
        self._changed = asyncio.Event()

    def handlers(self) -> Handlers:
        return {SessionWatch: self._watch}

    async def forget(self, session_id: str) -> None:
        self._note_change()

    def tend(self, session: Session, events: Sequence[ev.Event]) -> None:
        if not any(isinstance(event, _CHANGES) for event in events):
            return
        self._note_change()
        state = session.state
        if state.parent_id:  # what a child needs is shown in its parent too
            return
        opened = [event.interaction.id for event in events if isinstance(event, ev.InteractionOpened)]
        if opened or (state.status == "idle" and any(map(_is_ending, events))):
            self.chore(state.id, partial(self._tell, session, opened[0] if opened else None, len(state.ended)))

    def _note_change(self) -> None:
        self._changes += 1
        self._changed.set()
        self._changed = asyncio.Event()

    async def _watch(self, request: SessionWatch) -> Revision:
        if request.revision == f"{self._epoch}-{self._changes}":
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), WATCH_SECONDS)
        if request.revision:
            await asyncio.sleep(GATHER_SECONDS)
        return Revision(revision=f"{self._epoch}-{self._changes}")

    async def _tell(self, session: Session, interaction_id: str | None, turns: int) -> None:
        if (hook := (await self.services.config()).notify) is None:
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(hook.after_seconds):
                while _news(session.state, interaction_id, turns):
                    await session.changed()
        if (news := _news(session.state, interaction_id, turns)) is None or news.event not in hook.events:
            return
        if hook.link:
            news = msgspec.structs.replace(news, link=f"{hook.link.rstrip('/')}/#/s/{news.session_id}")
        if problem := await self._post(hook, news, await session.environment()):
            text = f"The notify webhook at {urlsplit(hook.url).hostname} failed: {problem}."  # its path is a secret
            log.warning("%s", text)
            await session.commit(
                lambda state: [] if TOPIC in state.warned else [ev.HostWarning(topic=TOPIC, text=text)]
            )

    async def _post(self, hook: Notify, news: _News, environment: Mapping[str, str]) -> str | None:
        """What went wrong, if anything did."""
        body, headers = _request(hook, news)
        if hook.token_env:
            if not (token := environment.get(hook.token_env, "").strip()):
                return f"{hook.token_env} is not set"
            headers["Authorization"] = f"Bearer {token}"
        pool, proxy = await self.services.transport.routes.to(hook.url, environment_proxy(environment, hook.url), None)
        problem = None
        for delay in RETRY_SECONDS:
            await asyncio.sleep(delay)
            try:
                posting = pool.post(hook.url, data=body, headers=headers, proxy=proxy, allow_redirects=False)
                async with asyncio.timeout(POST_SECONDS), posting as response:
                    problem = None if response.status < 300 else f"it answered with HTTP {response.status}"
                    if response.status < 500 and response.status != 429:
                        break
            except (TimeoutError, OSError, ValueError, aiohttp.ClientError) as error:
                problem = f"it cannot be reached ({type(error).__name__})"
        return problem


def _is_ending(event: ev.Event) -> bool:
    """What a person ended themselves is no news to them."""
    match event:
        case ev.TurnEnded():
            return event.outcome != "cancelled"
        case GoalChanged():
            return event.goal is not None and event.goal.status != "paused"
        case _:
            return False


def _news(state: State, interaction_id: str | None, turns: int) -> _News | None:
    """None if it has been answered, or the session has moved on."""
    if interaction_id:
        waiting = {**state.interactions, **state.relayed, **state.open_cards}
        if (asked := waiting.get(interaction_id) or next(iter(waiting.values()), None)) is None:
            return None
        event, text = "needs_input", f"Needs {_NEEDS.get(asked.kind, 'you')}"
    elif state.status != "idle" or len(state.ended) != turns or (turn := state.turn_info()) is None:
        return None
    else:
        event, text = "finished", "Failed" if turn.status == "failed" else "Finished"
    return _News(event=event, session_id=state.id, title=state.title or state.id, text=text)


def _request(hook: Notify, news: _News) -> tuple[bytes, dict[str, str]]:
    match hook.format or ("slack" if urlsplit(hook.url).hostname == "hooks.slack.com" else "ntfy"):
        case "json":
            return msgspec.json.encode(news), {}
        case "slack":  # these three escapes keep a title from becoming a mention or a link
            text = html.escape(f"{news.text}: {news.title}", quote=False) + (f"\n{news.link}" if news.link else "")
            return msgspec.json.encode({"text": text}), {}
        case _:
            headers = {"Content-Type": "text/plain; charset=utf-8", "Title": f"Moorage: {news.text.lower()}"}
            headers["Priority"] = "high" if news.event == "needs_input" else "default"
            return news.title.encode(), headers | ({"Click": quote(news.link, safe=":/#%[]")} if news.link else {})
