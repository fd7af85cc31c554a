"""The sessions that links start on this machine.

A session's id is derived from the link and the caller's session id, and each message, change of mode and stop has a
receipt. So a request that arrives twice, or late, takes effect only once.
"""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from msgspec.structs import replace

from moorage import protocol as op
from moorage.core import commands
from moorage.core import events as ev
from moorage.core.codec import decode_event
from moorage.core.rules import EXTERNAL_PREFIX
from moorage.core.values import Mode, Origin, TurnInfo
from moorage.features.links import confinement, projects, wire
from moorage.features.links.project_copies import ProjectCopies
from moorage.features.links.projects import ProjectRepository
from moorage.plugin import IdempotencyKey, MoorageError
from moorage.protocol.base import MAX_PAGE_ROWS
from moorage.protocol.sessions import SessionCreate
from moorage.runtime.journal import Decide
from moorage.runtime.messages import compose_message
from moorage.runtime.remote_folders import folder_check
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions
from moorage.runtime.settings import choose_settings, real_folder

REPORT_BYTES = 1 << 20

ChangeRequest = wire.CreateSession | wire.SendMessage | wire.ChangeMode | wire.AnswerInteraction | wire.StopTurn
SessionRequest = ChangeRequest | wire.LocateProject | wire.UploadPiece | wire.FollowSession | wire.CollectPatch


class HostedSessions:
    def __init__(self, services: Services, sessions: LoadedSessions, copies: ProjectCopies) -> None:
        self._services, self._sessions, self._copies = services, sessions, copies
        self._changing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def serve(self, origin: Origin, request: SessionRequest, environment: Mapping[str, str]) -> object:
        match request:
            case wire.LocateProject():
                return await self._locate(origin, request, environment)
            case wire.UploadPiece():
                self._copies.receive(origin.pairing_id, request)
                return op.Done()
            case wire.FollowSession():
                return await self._follow(await self._sessions.open(_session_id(origin, request.work)), request.after)
            case wire.CollectPatch():
                session = await self._sessions.open(_session_id(origin, request.work))
                copy = await self._copies.of(session.state)
                return await asyncio.to_thread(copy.patch, request.since, await confinement.may_read(session))
            case _:  # a change finishes even if the caller disconnects
                return await self._services.activity.finish_anyway(self._change(origin, request, environment))

    async def _change(self, origin: Origin, request: ChangeRequest, environment: Mapping[str, str]) -> object:
        key = _session_id(origin, request.work)
        async with self._changing.setdefault(key, asyncio.Lock()):
            if isinstance(request, wire.CreateSession):
                return await self._create(origin, key, request, environment)
            session = await self._sessions.open(key)
            match request:
                case wire.SendMessage():
                    await self._send(session, request)
                case wire.ChangeMode():
                    mode = confinement.lowest_mode(request.mode, origin.access)
                    name = f"mode {request.change_id}"
                    await _commit_once(session, name, lambda s: commands.configure(s, replace(s.settings, mode=mode)))
                case wire.AnswerInteraction():
                    await self._respond(origin, session, request)
                case wire.StopTurn():
                    stop = partial(commands.stop, turn_id=None, withdraw_queued=True)
                    await _commit_once(session, f"stop {request.turn_id}", stop)
        return op.Done()

    async def _locate(
        self, origin: Origin, request: wire.LocateProject, environment: Mapping[str, str]
    ) -> wire.ProjectLocation:
        if request.path:
            folder = await self._folder(origin.access, request.path)
            repository = await asyncio.to_thread(ProjectRepository, Path(folder))
            commits = await asyncio.to_thread(repository.known_commits, request.project.commits)
            return wire.ProjectLocation(str(repository.top), commits)
        allowed = (await self._services.config()).gateway.folders
        why_forbidden = await self._folder_check(origin.access)
        wanted = op.SessionList(include_archived=True, include_snoozed=True, limit=MAX_PAGE_ROWS)
        used = [Path(row.cwd) for row in await self._services.index.page(wanted, 0, (float("inf"), ""))]

        def is_allowed(folder: Path) -> bool:
            return not folder.is_relative_to(self._services.root.path) and not why_forbidden(folder)

        def find() -> wire.ProjectLocation:
            tops = [Path(top).expanduser() for top in allowed or (environment.get("PWD", "~"), "~")]
            return projects.find(request.project, dict.fromkeys(used), tops, is_allowed)

        return await asyncio.to_thread(find)

    async def _create(
        self, origin: Origin, key: str, request: wire.CreateSession, environment: Mapping[str, str]
    ) -> wire.CreatedSession:
        services = self._services
        if not await services.index.has(key):
            mode = confinement.lowest_mode(request.mode, origin.access)
            folder = await self._folder(mode, request.path)  # by mode, since the link's access may be higher
            known = request.tools and tuple(
                name for name in request.tools if services.toolbox.find(name) or EXTERNAL_PREFIX in name
            )
            chosen = SessionCreate(cwd=folder, model=request.model, mode=mode, tools=known)
            settings = await choose_settings(services, folder, environment, None, chosen)
            if request.copy:
                if origin.access == "read-only":
                    raise MoorageError("forbidden", "A link with read-only access cannot make a copy of a project.")
                folder = await self._copies.make(origin.pairing_id, key, folder, request.copy, request.inner)
            cwd = await self._folder(mode, f"{folder}/{request.inner}")
            created = ev.SessionCreated(
                cwd=cwd, settings=replace(settings, prompt=request.prompt, origin=origin, add_dirs=())
            )
            await self._sessions.create(key, created, dict(environment))
        session = await self._sessions.open(key)
        if request.copy is None:
            return wire.CreatedSession(key, session.state.cwd, None)
        copy = await self._copies.of(session.state)
        tree = await asyncio.to_thread(copy.snapshot, await confinement.may_read(session))
        return wire.CreatedSession(key, session.state.cwd, tree)

    async def _send(self, session: Session, request: wire.SendMessage) -> None:
        if not await self._services.log.receipt(_receipt(session, f"stop {request.turn_id}")):
            message, blobs = await compose_message(session, request.message_id, request.text, request.images)
            message = replace(message, steer=True, origin="parent", limits=request.limits)
            async with self._copies.held(session.state):
                await _commit_once(session, f"message {message.id}", lambda state: commands.send(state, message), blobs)

    async def _respond(self, origin: Origin, session: Session, request: wire.AnswerInteraction) -> None:
        key, given = request.interaction_id, request.answer
        if (asked := session.state.interactions.get(key) or session.state.relayed.get(key)) is None:
            return
        if given.allow and confinement.exceeds_access(asked, origin.access):
            raise MoorageError("forbidden", f"That goes beyond the sandbox, and the link has {origin.access} access.")
        given = replace(given, scope="once", mode=confinement.lowest_mode(given.mode, origin.access))
        asker = await self._sessions.open(asked.session_id)
        await asker.commit(lambda state: commands.answer(state, key, given) if key in state.interactions else [])
        closed = ev.InteractionClosed(interaction_id=key, answer=given)
        while asker.state.parent_id:  # or the next report would still show it
            asker = await self._sessions.open(asker.state.parent_id)
            await asker.commit(lambda state: [closed] if key in state.relayed else [])

    async def _follow(self, session: Session, after: int) -> wire.ProgressReport:
        state = session.state
        if after > state.seq:
            raise MoorageError("conflict", "The session there has lost part of its log, as after a restore.")
        stored = (await session.snapshot()).session
        if after == stored.last_seq and stored.status != "idle":
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wire.FOLLOW_SECONDS):
                    await session.changed()
        now = await session.snapshot()
        has_jobs, cost, tokens = state.has_jobs, state.cost, state.tokens  # as of that snapshot
        rows = await self._services.log.read(state.id, after, now.session.last_seq, REPORT_BYTES)
        is_whole = after + len(rows) == now.session.last_seq
        last = now.turn or TurnInfo(id="", status="cancelled")  # a stop came before the first message
        return wire.ProgressReport(
            events=tuple(event for event in map(decode_event, rows) if isinstance(event, wire.ReportedEvent)),
            through=after + len(rows),
            asked=now.interactions if is_whole else (),
            ended=last if is_whole and now.session.status == "idle" else None,
            has_jobs=has_jobs,
            cost=cost,
            tokens=tokens,
        )

    async def _folder(self, mode: Mode, written: str) -> str:
        """Resolve and check a folder. A relative path starts at the home folder."""
        why_forbidden = await self._folder_check(mode)

        def check() -> str:
            folder = real_folder(str(Path.home() / os.path.expanduser(written)))  # noqa: PTH111 (it never raises)
            if why := why_forbidden(Path(folder)):
                raise MoorageError("forbidden", f"{folder} {why}. Working there needs full access and full mode.")
            return folder

        return await asyncio.to_thread(check)

    async def _folder_check(self, mode: Mode) -> Callable[[Path], str | None]:
        return (lambda _: None) if mode == "full" else await folder_check(self._services)


async def _commit_once(session: Session, name: str, decide: Decide, blobs: tuple[bytes, ...] = ()) -> None:
    if not await session.services.log.receipt(key := _receipt(session, name)):
        await session.command(IdempotencyKey(key, b""), lambda state: (decide(state), op.Done()), blobs=blobs)


def _session_id(origin: Origin, work: str) -> str:
    return hashlib.sha256(f"{origin.pairing_id} {work}".encode()).hexdigest()[:16]


def _receipt(session: Session, name: str) -> str:
    return f"link {session.state.id} {name}"
