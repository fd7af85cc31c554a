"""Accepts commits and pull requests, has them carried out, and follows a pull request on its forge.

A command's job is in the log before anything is done, so any host finishes it. Its receipt is stored with its end.
"""

import asyncio
import contextlib
import logging
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import msgspec
from msgspec.structs import replace

from moorage.core import commands
from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.state import SessionState
from moorage.core.text import count, mask
from moorage.core.values import Failure, Limits, Message
from moorage.features.landing import api
from moorage.features.landing.drafting import draft_message
from moorage.features.landing.news import News, gather_news
from moorage.features.landing.runner import (
    STOPPABLE_STEPS,
    LandingRunner,
    nothing_to_commit,
    open_forge,
    open_repository,
    selection_of,
)
from moorage.features.landing.state import LandingSlice, landing_of
from moorage.features.landing.view import ORIGIN, LandingView
from moorage.protocol.base import Done
from moorage.runtime.feature import Feature
from moorage.runtime.handlers import IdempotencyKey, handles
from moorage.runtime.host_commands import HostCommands
from moorage.runtime.senders import SENDER
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.session_changes import reporting_failure
from moorage.runtime.sessions import LoadedSessions
from moorage.runtime.warnings import warn
from moorage.store.database import StoreError

WATCH_SECONDS = 7 * 86400
FOLLOW_POLLS = 60  # after a push, checks are followed for this many polls, even if nobody watches
POLLS_FOR_CHECKS_TO_APPEAR = 3
FAILED_POLLS_TO_WARN = 3
FRESH_SECONDS = 5

R = TypeVar("R", api.Committed, api.PullRequestOpened)

log = logging.getLogger(__name__)


class Landing(Feature):
    events = (api.LandingChanged, api.LandingEnded, api.PullRequestChanged)
    slice = LandingSlice
    config_tables = (api.PULL_REQUESTS,)

    def __init__(self, services: Services, sessions: LoadedSessions) -> None:
        super().__init__(services, sessions)
        self._refreshed_at: WeakKeyDictionary[Session, float] = WeakKeyDictionary()

    def view(self) -> LandingView:
        return LandingView()

    async def before_commit(self, session: Session, after: SessionState, event: ev.Event) -> Sequence[ev.Event]:
        is_archived = isinstance(event, ev.SessionArchived) and event.archived
        return landing_of(after).unwatched("The session was archived.") if is_archived else ()

    def after_commit(self, session: Session, events: Sequence[ev.Event]) -> None:
        landing = landing_of(session.state)
        if landing.job and (not events or any(isinstance(event, api.LandingChanged) for event in events)):
            self.run_in_background((session, "land"), partial(self._land, session))
        for key in session.state.host_commands if landing.job and landing.job.is_stopped else ():
            if key.startswith("landing-") and key.split("-")[2] in STOPPABLE_STEPS:
                self.services.feature(HostCommands).stop(session, key)
        if landing.watcher and not events:
            self._start_watching(session)

    async def pairings_revoked(self, pairing_ids: Collection[str], reason: str) -> None:
        for session in self.sessions.all_loaded():  # a watch keeps its session loaded
            watcher = landing_of(session.state).watcher
            if watcher and watcher.sender and watcher.sender.pairing_id in pairing_ids:
                await session.commit(lambda state: landing_of(state).unwatched(reason))

    @handles(api.CommitPreview)
    async def _preview(self, request: api.CommitPreview) -> api.CommitPlan:
        session = await self.sessions.open(request.session_id)
        try:
            plan = await asyncio.to_thread((await selection_of(session, with_mine=request.with_mine)).plan)
            _require_ready(session.state)
        except MoorageError as error:
            return api.CommitPlan(problem=error.message)
        if not (plan.files or plan.problem):
            return replace(plan, problem=nothing_to_commit(plan).message, is_empty=True)
        return replace(plan, message=landing_of(session.state).unused_message)

    @handles(api.CommitDraft)
    async def _draft(self, request: api.CommitDraft, idempotency: IdempotencyKey) -> api.CommitMessage:
        session = await self.sessions.open(request.session_id)
        selection = await selection_of(session, with_mine=True)
        if not (selection.changes or selection.whole):
            raise nothing_to_commit(await asyncio.to_thread(selection.plan))
        drafted = api.CommitMessage(message=await draft_message(session, selection))
        return await self.services.acknowledge(idempotency, drafted)

    @handles(api.SessionCommit)
    async def _commit(self, request: api.SessionCommit, idempotency: IdempotencyKey) -> api.Committed:
        return await self._carry_out(request, idempotency, api.Committed)

    @handles(api.PullRequestOpen)
    async def _open(self, request: api.PullRequestOpen, idempotency: IdempotencyKey) -> api.PullRequestOpened:
        return await self._carry_out(request, idempotency, api.PullRequestOpened)

    @handles(api.CommitStart)
    async def _start_commit(self, request: api.CommitStart, idempotency: IdempotencyKey) -> Done:
        return await self._begin(request, idempotency)

    @handles(api.PullRequestStart)
    async def _start_opening(self, request: api.PullRequestStart, idempotency: IdempotencyKey) -> Done:
        return await self._begin(request, idempotency)

    async def _begin(self, request: api.CommitRequest[Done], idempotency: IdempotencyKey) -> Done:
        session = await self.sessions.open_with(request.session_id, request.environment)
        job = await _job_for(session, request)
        return await session.command(idempotency, lambda state: (_accepted(state, job), Done()))

    async def _carry_out(self, request: api.CommitRequest[R], idempotency: IdempotencyKey, result: type[R]) -> R:
        session = await self.sessions.open_with(request.session_id, request.environment)
        job = replace(await _job_for(session, request), digest=idempotency.digest)

        def is_under_way() -> bool:
            current = landing_of(session.state).job
            return current is not None and current.command_id == job.command_id

        def own_end() -> api.LandingEnded | None:
            ended = landing_of(session.state).ended
            return ended if ended and ended.command_id == job.command_id else None

        await session.commit(lambda state: [] if is_under_way() or own_end() else _accepted(state, job))
        await session.wait_while(is_under_way)
        if (ended := own_end()) and ended.error:
            raise MoorageError(ended.error.code, ended.error.message)
        receipt = await self.services.log.receipt(job.command_id)
        assert receipt is not None
        return msgspec.json.decode(receipt.result, type=result)

    async def _land(self, session: Session) -> None:
        if (job := landing_of(session.state).job) is None:
            return
        try:
            with reporting_failure("The pull request was not opened" if job.opening else "The commit failed"):
                result = await LandingRunner(session, await open_repository(session)).run()
        except Exception as error:
            if isinstance(error, StoreError) or self.services.activity.is_draining:
                raise  # the next host goes on with it
            failure = Failure(
                code="internal", message="The host failed. Its log says why, and `git status` what was done."
            )
            if isinstance(error, MoorageError):
                failure = Failure(code=error.code, message=mask(error.message, await session.secrets()))
            else:
                log.exception("a commit or a pull request failed")
            await session.commit(lambda _: [api.LandingEnded(command_id=job.command_id, error=failure)])
            return
        if job.digest:
            key = IdempotencyKey(job.command_id, job.digest)
            await session.command(key, lambda state: (_ending(state, result), result))
        else:
            await session.commit(lambda state: _ending(state, result))
        if landing_of(session.state).watcher:
            self._start_watching(session)
        elif job.opening:
            self.run_in_background((session, "follow"), partial(self._follow_checks, session), busy=False)

    @handles(api.PullRequestQuery)
    async def _query(self, request: api.PullRequestQuery) -> api.PullRequestStatus:
        session = await self.sessions.open(request.session_id)
        is_stale = self.services.clock.now() > self._refreshed_at.get(session, 0) + FRESH_SECONDS
        if request.refresh and is_stale and landing_of(session.state).pull_request:
            await self._refresh(session, may_wake=False)
        return api.PullRequestStatus(pull_request=landing_of(session.state).pull_request)

    @handles(api.PullRequestWatch)
    async def _watch(self, request: api.PullRequestWatch, idempotency: IdempotencyKey) -> api.PullRequest:
        session = await self.sessions.open(request.session_id)
        watcher = await _new_watcher(session, request.wakes)

        def decide(state: SessionState) -> tuple[list[ev.Event], api.PullRequest]:
            if (found := landing_of(state).pull_request) is None or found.state != "open":
                raise MoorageError("not_found", "The session has no open pull request. Open one with `moorage pr`.")
            return [landing_of(state).changed(watcher, _watching(watcher))], replace(
                found, wakes_left=watcher.wakes_left
            )

        watched = await session.command(idempotency, decide)
        self._start_watching(session)
        return watched

    @handles(api.PullRequestUnwatch)
    async def _unwatch(self, request: api.PullRequestUnwatch, idempotency: IdempotencyKey) -> Done:
        session = await self.sessions.open(request.session_id)
        return await session.command(idempotency, lambda state: (landing_of(state).unwatched(), Done()))

    def _start_watching(self, session: Session) -> None:
        self.run_in_background((session, "watch"), partial(self._keep_watching, session))

    async def _keep_watching(self, session: Session) -> None:
        failures = 0
        while (watcher := landing_of(session.state).watcher) and not session.is_closed:
            if self.services.clock.now() > watcher.until:
                await session.commit(lambda state: landing_of(state).unwatched("A watch lasts a week."))
                return
            try:
                await self._refresh(session, may_wake=session.state.status == "idle")
                failures = 0
            except StoreError:
                raise
            except MoorageError as error:
                if (failures := failures + 1) == FAILED_POLLS_TO_WARN:
                    text = f"The pull request cannot be watched just now. {error.message}"
                    await warn(session, {f"watch {watcher.until}": text})
            await self._pause(session, while_watched=True)

    async def _follow_checks(self, session: Session) -> None:
        for polls in range(FOLLOW_POLLS):
            await self._pause(session, while_watched=False)
            if landing_of(session.state).watcher or session.is_closed:
                return
            await self._refresh(session, may_wake=False)
            found = landing_of(session.state).pull_request
            is_pending = found and any(check.state == "pending" for check in found.checks)
            if not is_pending and polls >= POLLS_FOR_CHECKS_TO_APPEAR:
                return

    async def _pause(self, session: Session, *, while_watched: bool) -> None:
        """Wait for the next poll. The end of a watch ends the wait, so that the host is free to exit."""
        seconds = api.PULL_REQUESTS.default.poll_seconds
        with contextlib.suppress(MoorageError):
            seconds = (await session.config(api.PULL_REQUESTS)).poll_seconds
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not session.is_closed and (landing_of(session.state).watcher or not while_watched):
                    await session.changed()

    async def _refresh(self, session: Session, *, may_wake: bool) -> None:
        landing, settings = landing_of(session.state), await session.config(api.PULL_REQUESTS)
        assert landing.pull_request is not None
        self._refreshed_at[session] = self.services.clock.now()
        secrets, news = await session.secrets(), None
        try:
            with reporting_failure("The pull request could not be read"):
                forge = await open_forge(session, landing.program)
                report = await asyncio.to_thread(forge.report, landing.pull_request.number)
                if may_wake and report.pull_request.state == "open":
                    news = await asyncio.to_thread(
                        gather_news, forge, report, set(landing.reported), settings.reviewers
                    )
        except MoorageError as error:
            raise MoorageError(error.code, mask(error.message, secrets)) from None
        news = news and news._replace(text=mask(news.text, secrets))
        await session.commit(lambda state: _refreshed(state, report.pull_request, news, settings))


async def _job_for(session: Session, request: api.CommitRequest[Any]) -> api.LandingJob:
    secrets = await session.secrets()

    def stored(text: str | None) -> str | None:
        if text and "\0" in text:
            raise MoorageError("invalid_request", "A message or a title cannot hold a NUL character.")
        return text and mask(text.replace("\r\n", "\n").removeprefix("\ufeff").strip(), secrets)

    job = api.LandingJob(command_id=request.command_id, message=stored(request.message), with_mine=request.with_mine)
    if not isinstance(request, api.PullRequestRequest):
        return job
    opening = api.PullRequestOptions(
        title=stored(request.title),
        body=stored(request.body),
        base=request.base,
        branch=request.branch,
        is_draft=request.is_draft,
        with_carried=request.with_carried,
    )
    return replace(job, opening=opening, watcher=await _new_watcher(session) if request.watch else None)


async def _new_watcher(session: Session, wakes: int | None = None) -> api.PullRequestWatcher:
    return api.PullRequestWatcher(
        wakes_left=wakes or (await session.config(api.PULL_REQUESTS)).max_wakes,
        until=session.services.clock.now() + WATCH_SECONDS,
        sender=SENDER.get(),
    )


def _watching(watcher: api.PullRequestWatcher) -> str:
    most = count(watcher.wakes_left, "time")
    return f"Watching the pull request. A failed check or a comment wakes the agent, up to {most}."


def _accepted(state: SessionState, job: api.LandingJob) -> list[ev.Event]:
    _require_ready(state)
    return [api.LandingChanged(job=job)]


def _require_ready(state: SessionState) -> None:
    if landing_of(state).job:
        raise MoorageError("session_busy", "A commit or a pull request of this session is under way already.")
    commands.require_idle(state.id, state.work_status)
    if state.settings.mode == "read-only":
        raise MoorageError("forbidden", "The session is in read-only mode, so git cannot write. Change its mode first.")


def _ending(state: SessionState, result: api.Committed | api.PullRequestOpened) -> list[ev.Event]:
    landing = landing_of(state)
    assert landing.job is not None
    if isinstance(result, api.Committed):
        return [api.LandingEnded(command_id=landing.job.command_id)]
    assert landing.job.target is not None
    is_same = landing.pull_request is not None and landing.pull_request.url == result.pull_request.url
    changed = api.PullRequestChanged(
        pull_request=result.pull_request,
        program=landing.job.target.program,
        watcher=landing.job.watcher or (landing.watcher if is_same else None),
        note=_watching(landing.job.watcher) if landing.job.watcher else "",
    )
    return [api.LandingEnded(command_id=landing.job.command_id, opened=result), changed]


def _refreshed(
    state: SessionState, found: api.PullRequest, news: News | None, settings: api.PullRequestSettings
) -> list[ev.Event]:
    """The agent is woken in the commit that marks the news as reported, so it gets each item once."""
    old = landing_of(state)
    if old.pull_request is None or old.pull_request.number != found.number:
        return []
    landing, watcher = replace(old, pull_request=found), old.watcher
    if watcher and found.state != "open":
        return landing.unwatched(f"It was {found.state}.")
    if not (watcher and news and state.status == "idle"):
        return [] if found == replace(old.pull_request, wakes_left=None) else [landing.changed(watcher)]
    limits = Limits(max_steps=settings.max_steps, sender=watcher.sender, detached=True)
    message = Message(id=new_id(), text=news.text, origin=ORIGIN, limits=limits)
    changed = landing.changed(replace(watcher, wakes_left=watcher.wakes_left - 1))
    if watcher.wakes_left == 1:
        changed = landing.changed(None, "This is the watch's last wake. `/pr watch` starts another.")
    return [replace(changed, reported=news.ids), *commands.send(state, message)]
