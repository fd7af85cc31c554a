"""Posts notifications to the webhook and to Web Push, and answers `session.watch`.

A notification is saved before its cause is committed, and removed once it is posted or out of date. So the next host
posts what the last one did not, and repeats a post only if that host died in the middle of it.
"""

import asyncio
import contextlib
import html
import logging
from collections.abc import Collection, Mapping, Sequence
from urllib.parse import quote, urlsplit

import aiohttp
import msgspec
from msgspec import Struct

from moorage.config.endpoint import environment_proxy
from moorage.core import events as ev
from moorage.core.agents import AgentChanged
from moorage.core.ids import new_id
from moorage.core.state import SessionState
from moorage.core.text import mask
from moorage.features.notify import api
from moorage.features.notify.api import NOTIFY, PUSH, WATCH_SECONDS, NotifySettings, SessionWatch
from moorage.features.notify.push import PushSubscriptions
from moorage.plugin import Feature, FeatureEvent, MoorageError, Value, handles
from moorage.protocol.accounts import Revision
from moorage.protocol.base import Done
from moorage.runtime.pairing import Pairing
from moorage.runtime.senders import SENDER
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions
from moorage.runtime.warnings import warn
from moorage.store.document import Document

POST_SECONDS = 10
RETRY_SECONDS = (0, 1, 5)
ENDED_STATUSES = (404, 410)  # from a push service, once the browser has dropped its subscription
DEBOUNCE_SECONDS = 0.2  # a watcher fetches the whole list, so a burst of changes wakes it only once

_CHANGES = (
    *(ev.TurnStarted, ev.TurnEnded, ev.InteractionOpened, ev.InteractionClosed, FeatureEvent, AgentChanged),
    *(ev.SessionConfigured, ev.SessionArchived, ev.SessionSnoozed),
)
_NEEDS = {
    "approval": "an approval",
    "question": "an answer",
    "plan": "a decision on its plan",
    "secret": "a secret",
    "link": "a link to another machine",
}

log = logging.getLogger(__name__)


class _Notification(Value, frozen=True, kw_only=True):
    """What is posted. It names the session, and holds nothing of its commands, files or answers."""

    id: str
    event: str
    session_id: str
    title: str
    text: str
    link: str | None = None


class _Pending(Struct, frozen=True):
    """A notification to post. A later one of the same kind replaces it. `id` lets a receiver detect a repeat."""

    session_id: str
    event: str
    id: str
    is_push: bool = False

    @property
    def key(self) -> tuple[str, str, bool]:
        return self.session_id, self.event, self.is_push


class _Outbox(Struct):
    due: tuple[_Pending, ...] = ()


class Notifier(Feature):
    config_tables = (NOTIFY, PUSH)

    def __init__(self, services: Services, sessions: LoadedSessions) -> None:
        super().__init__(services, sessions)
        self._epoch, self._changes = new_id(8), 0
        self._changed = asyncio.Event()
        self._outbox = Document(services.root.database.with_name("news.json"), _Outbox, "Remove it.")
        self._push = PushSubscriptions(services.root.secrets / "push.json")

    async def pairings_revoked(self, pairing_ids: Collection[str], reason: str) -> None:
        with contextlib.suppress(MoorageError):  # nothing is pushed to an ended pairing either way
            await self._push.remove(pairing_ids)

    async def forget(self, session_id: str) -> None:
        self._wake_watchers()

    async def start(self) -> None:
        with contextlib.suppress(MoorageError):
            for pending in (await self._outbox.read()).due:
                self._schedule(pending)

    async def before_commit(self, session: Session, after: SessionState, event: ev.Event) -> Sequence[ev.Event]:
        if (kind := _kind_of(event)) and not after.parent_id:  # a child's interactions show in its parent too
            with contextlib.suppress(MoorageError):  # a notification is not worth refusing a commit for
                if (hook := await session.config(NOTIFY)) and kind in hook.events:
                    await self._queue(_Pending(after.id, kind, new_id()))
            with contextlib.suppress(MoorageError):
                if await self._push.by_pairing():
                    await self._queue(_Pending(after.id, kind, new_id(), is_push=True))
        return ()

    def after_commit(self, session: Session, events: Sequence[ev.Event]) -> None:
        if any(isinstance(event, _CHANGES) for event in events):
            self._wake_watchers()

    def _wake_watchers(self) -> None:
        self._changes += 1
        self._changed.set()
        self._changed = asyncio.Event()

    @handles(SessionWatch)
    async def _watch(self, request: SessionWatch) -> Revision:
        if request.revision == f"{self._epoch}-{self._changes}":
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), WATCH_SECONDS)
        if request.revision:
            await asyncio.sleep(DEBOUNCE_SECONDS)
        return Revision(revision=f"{self._epoch}-{self._changes}")

    @handles(api.PushQuery)
    async def _query_push(self, _: api.PushQuery) -> api.PushInfo:
        own = (await self._push.by_pairing()).get(_calling_pairing())
        return api.PushInfo(key=await self._push.browser_key(), endpoint=own.endpoint if own else None)

    @handles(api.PushSubscribe)
    async def _subscribe(self, request: api.PushSubscribe) -> Done:
        await self._push.add(_calling_pairing(), request, PUSH.of(await self.services.config()).services)
        return Done()

    @handles(api.PushUnsubscribe)
    async def _unsubscribe(self, _: api.PushUnsubscribe) -> Done:
        await self._push.remove([_calling_pairing()])
        return Done()

    async def _queue(self, pending: _Pending) -> None:
        async with self._outbox.editing() as outbox:
            others = (old for old in outbox.due if old.key != pending.key)
            outbox.due = (*others, pending)
        self._schedule(pending)

    def _schedule(self, pending: _Pending) -> None:
        async def send_and_remove() -> None:
            if await self.services.index.has(pending.session_id):
                await self._send(await self.sessions.open(pending.session_id), pending)
            async with self._outbox.editing() as outbox:
                outbox.due = tuple(other for other in outbox.due if other != pending)

        self.run_in_background(pending.key, send_and_remove)

    async def _send(self, session: Session, pending: _Pending) -> None:
        async with session.lock:  # wait for the commit that queued it
            hook = NOTIFY.of(await self.services.config())
        while pending.event == "finished" and session.state.is_winding_down and not session.is_closed:
            await session.changed()  # a child that the turn cancelled keeps the session running until it has stopped
        if pending.is_push:
            await self._send_push(session, pending)
        elif hook:
            await self._send_webhook(session, pending, hook)

    async def _send_push(self, session: Session, pending: _Pending) -> None:
        paired = {pairing.id for pairing in await self.services.feature(Pairing).every()}
        await self._push.remove((await self._push.by_pairing()).keys() - paired)
        if (message := await self._current(session, pending)) is None:
            return

        async def push(pairing_id: str, subscription: api.PushSubscribe) -> None:
            body, headers = await self._push.request_for(subscription, msgspec.json.encode(message))
            outcome = await self._post(subscription.endpoint, body, headers, await session.environment())
            if outcome in ENDED_STATUSES:
                await self._push.remove([pairing_id])
            elif problem := _problem(outcome):
                await _warn(session, "push", f"Web Push through {urlsplit(subscription.endpoint).hostname}", problem)

        await asyncio.gather(*(push(*entry) for entry in (await self._push.by_pairing()).items()))

    async def _send_webhook(self, session: Session, pending: _Pending, hook: NotifySettings) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(hook.after_seconds):
                while await self._current(session, pending):
                    await session.changed()
        if (message := await self._current(session, pending)) is None:
            return
        if hook.link:
            message = msgspec.structs.replace(message, link=f"{hook.link.rstrip('/')}/#/s/{message.session_id}")
        if problem := await self._post_webhook(hook, message, await session.environment()):
            await _warn(session, "notify", f"The notify webhook at {urlsplit(hook.url).hostname}", problem)

    async def _current(self, session: Session, pending: _Pending) -> _Notification | None:
        is_due = pending in (await self._outbox.read()).due and not session.is_closed
        return _notification(session.state, pending, await session.secrets()) if is_due else None

    async def _post_webhook(
        self, hook: NotifySettings, message: _Notification, environment: Mapping[str, str]
    ) -> str | None:
        """Return what went wrong, if anything."""
        body, headers = _request(hook, message)
        headers["Idempotency-Key"] = message.id
        if hook.token_env:
            if not (token := environment.get(hook.token_env, "").strip()):
                return f"{hook.token_env} is not set"
            headers["Authorization"] = f"Bearer {token}"
        return _problem(await self._post(hook.url, body, headers, environment))

    async def _post(
        self, url: str, body: bytes, headers: dict[str, str], environment: Mapping[str, str]
    ) -> int | Exception:
        """Post it, with retries, and return the last HTTP status or error."""
        pool, proxy = await self.services.transport.pools.for_address(url, environment_proxy(environment, url), None)
        outcome: int | Exception
        for delay in RETRY_SECONDS:
            await asyncio.sleep(delay)
            try:
                posting = pool.post(url, data=body, headers=headers, proxy=proxy, allow_redirects=False)
                async with asyncio.timeout(POST_SECONDS), posting as response:
                    outcome = response.status
                    if response.status < 500 and response.status != 429:
                        break
            except (TimeoutError, OSError, ValueError, aiohttp.ClientError) as error:
                outcome = error
        return outcome


def _problem(outcome: int | Exception) -> str | None:
    if isinstance(outcome, Exception):
        return f"it cannot be reached ({type(outcome).__name__})"
    return None if outcome < 300 else f"it answered with HTTP {outcome}"


async def _warn(session: Session, topic: str, receiver: str, problem: str) -> None:
    """`receiver` names only a host, since the path of its address is a secret."""
    text = f"{receiver} failed: {problem}."
    log.warning("%s", text)
    await warn(session, {topic: text})


def _calling_pairing() -> str:
    if (sender := SENDER.get()) is None:
        raise MoorageError("invalid_request", "Web Push is for a browser that is paired through a gateway.")
    return sender.pairing_id


def _kind_of(event: ev.Event) -> str | None:
    """Return the kind of notification that an event causes. Users are not told of what they ended themselves."""
    match event:
        case ev.InteractionOpened():
            return "needs_input"
        case ev.TurnEnded() if event.outcome != "cancelled":
            return "finished"
        case FeatureEvent(ends_work=True):
            return "finished"
        case _:
            return None


def _notification(state: SessionState, pending: _Pending, secrets: Sequence[str]) -> _Notification | None:
    """Return None if the interaction was answered, or the session has moved on."""
    waiting, turn = state.open_interactions, state.turn_info()
    if pending.event == "needs_input" and waiting:
        text = f"Needs {_NEEDS.get(waiting[0].kind, 'you')}"
    elif pending.event == "finished" and state.status == "idle" and turn and turn.status != "cancelled":
        text = "Failed" if turn.status == "failed" else "Did not succeed" if state.shortfall else "Finished"
    else:
        return None
    title = mask(state.title, secrets) or state.id  # it may be older than a secret that it holds
    return _Notification(id=pending.id, event=pending.event, session_id=state.id, title=title, text=text)


def _request(hook: NotifySettings, message: _Notification) -> tuple[bytes, dict[str, str]]:
    match hook.format or ("slack" if urlsplit(hook.url).hostname == "hooks.slack.com" else "ntfy"):
        case "json":
            return msgspec.json.encode(message), {}
        case "slack":  # these three escapes keep a title from becoming a mention or a link
            text = html.escape(f"{message.text}: {message.title}", quote=False)
            return msgspec.json.encode({"text": f"{text}\n{message.link}" if message.link else text}), {}
        case _:
            headers = {"Content-Type": "text/plain; charset=utf-8", "Title": f"Moorage: {message.text.lower()}"}
            headers["Priority"] = "high" if message.event == "needs_input" else "default"
            if message.link:
                headers["Click"] = quote(message.link, safe=":/#%[]")
            return message.title.encode(), headers
