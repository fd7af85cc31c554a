"""Connects links to the kernel, and handles their operations.

Work that is handed over is a session on each machine: one with a `Placement` on the calling machine, and one with an
`Origin` on the machine that does the work.
"""

import asyncio
import contextlib
import os
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from moorage import protocol as op
from moorage.core import events as ev
from moorage.core.ids import new_id
from moorage.core.state import SessionState
from moorage.core.values import Mode, Placement, Settings
from moorage.features.links import confinement, proxy_session, wire
from moorage.features.links.hosted_sessions import HostedSessions
from moorage.features.links.linker import Linker, settle_closed
from moorage.features.links.machines import LinkedMachines, find_link
from moorage.features.links.project_copies import ProjectCopies
from moorage.features.links.remote_turns import RemoteTurnRunner
from moorage.features.links.server import LinkServer
from moorage.features.links.state import LinkSlice, delegation_of
from moorage.features.links.tools import EnvironmentLink, EnvironmentList
from moorage.plugin import IdempotencyKey, MoorageError, handles
from moorage.runtime.callbacks import Driver, PromptParts
from moorage.runtime.feature import Feature
from moorage.runtime.pairing import LINK, Pairing
from moorage.runtime.protocols import PlacementProvider
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions
from moorage.runtime.settings import real_folder
from moorage.tools.base import AnyTool, CallContext, Plan
from moorage.workspace.repository import git_folders

_RESUMING = (ev.TurnStarted, ev.InteractionClosed)


class Links(Feature, PlacementProvider):
    events = (op.CardSettled, op.DelegationChanged)
    slice = LinkSlice

    def __init__(self, services: Services, sessions: LoadedSessions) -> None:
        super().__init__(services, sessions)
        self._machines = LinkedMachines(services)
        self._linker = Linker(self._machines, services.clock)
        self._copies = ProjectCopies(services)
        hosted = HostedSessions(services, sessions, self._copies)
        self._server = LinkServer(services, self._machines, hosted, self._watch)
        self._uploading: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by machine

    def tools(self) -> Sequence[AnyTool]:
        return [EnvironmentLink(self._machines), EnvironmentList(self._machines)]

    async def remote_settings(
        self,
        machine: str,
        cwd: str,
        mode: Mode,
        *,
        path: str | None,
        in_worktree: bool,
        with_changes: bool,
        model: str | None,
    ) -> Settings:
        link = self._machines.require_usable(await self._machines.named(machine))
        if path and path.split("/")[0] in (".", ".."):  # there it would be relative to the home folder
            how = "Give a whole path, or none to work on this project."
            raise MoorageError("invalid_request", f"{path[:200]} names no folder on {link.label}. {how}")
        placement = Placement(
            machine=link.id,
            label=link.label,
            access=link.access,
            path=path or None,
            in_worktree=in_worktree or (not path and bool(await asyncio.to_thread(git_folders, Path(cwd)))),
            with_changes=with_changes,
            model=model or None,
        )
        return Settings(
            model=f"{link.label}/{model or 'default'}",
            mode=confinement.lowest_mode(mode, link.access),
            placement=placement,
        )

    def remote_patches(self, state: SessionState) -> tuple[tuple[str, ...], str]:
        links = state.slice(LinkSlice)
        return links.patches, links.delegation.patch_problem if links.delegation else ""

    async def start(self) -> None:
        self._copies.remove_idle()
        with contextlib.suppress(MoorageError):  # a damaged file is reported to whoever uses a link
            for link in await self._incoming():
                self._watch(link.id)
            await self._machines.keep_delivering_stops()
        for asked in await self.services.index.open_interactions(None):
            if asked.fingerprint.startswith(proxy_session.REMOTE_PREFIX):  # it may be answered on the other machine
                with contextlib.suppress(MoorageError):
                    self.after_commit(await self.sessions.open(asked.session_id), ())

    def driver(self, session: Session) -> Driver | None:
        return proxy_session.RemoteTurnDriver(session) if session.state.settings.placement else None

    async def prompt_parts(self, session: Session) -> PromptParts:
        if session.state.settings.origin is None:
            return PromptParts()
        return PromptParts(withheld=[tool.name for tool in self.services.toolbox.tools.values() if not tool.for_links])

    async def before_call(self, session: Session, call: CallContext, plan: Plan[Any]) -> str | None:
        return await confinement.why_ended(self.services, origin) if (origin := session.state.settings.origin) else None

    async def before_commit(self, session: Session, after: SessionState, event: ev.Event) -> Sequence[ev.Event]:
        if isinstance(event, ev.InteractionClosed) and event.interaction_id in after.slice(LinkSlice).pending:
            return settle_closed(after, event)
        placement, mode = after.settings.placement, after.settings.mode
        if (link := placement or after.settings.origin) is None:
            return ()
        if isinstance(event, ev.SessionConfigured) and confinement.lowest_mode(mode, link.access) != mode:
            raise MoorageError("forbidden", f"The link with {link.label} has {link.access} access, below {mode}.")
        delegation = delegation_of(after)
        if placement and isinstance(event, ev.TurnStopping) and delegation and delegation.owner_id == after.id:
            await self._machines.queue_stop(placement.machine, after.id, event.turn_id)
        return proxy_session.before_commit(session.state, after, event, placement) if placement else ()

    def after_commit(self, session: Session, events: Sequence[ev.Event]) -> None:
        state = session.state
        if state.settings.placement and state.turn:
            self.run_in_background(state.id, partial(self._run_turn, session, state.settings.placement))
        if state.settings.origin and (not events or any(isinstance(e, _RESUMING) for e in events)):
            self.run_in_background(state.id, partial(confinement.stop_if_ended, session))

    async def _run_turn(self, session: Session, placement: Placement) -> None:
        state = session.state
        # A question of this host's own, such as whether to resume after a restore, holds the turn back.
        is_held = any(not asked.fingerprint for asked in state.interactions.values())
        if state.turn and not state.turn.ending and not is_held:
            await RemoteTurnRunner(session, placement, self._machines, self._uploading[placement.machine]).run()

    def _watch(self, pairing_id: str) -> None:
        async def watch() -> None:
            await self.services.feature(Pairing).until_ended(pairing_id)
            self._copies.drop_upload(pairing_id)
            with self.services.activity.busy():
                await confinement.stop_all_ended(self.services, self.sessions)

        self.run_in_background(("link", pairing_id), watch, busy=False)

    @handles(op.MachineQuery)
    async def _describe(self, _: op.MachineQuery) -> op.MachineInfo:
        identity = await self._machines.identity()
        return op.MachineInfo(id=identity.id, label=await self._machines.label(), key=identity.public)

    async def _incoming(self) -> list[op.LinkInfo]:
        return [
            op.LinkInfo(
                id=p.id, label=p.label, direction="in", access=p.access, status="ready", expires_at=p.expires_at
            )
            for p in await self.services.feature(Pairing).every()
            if p.kind == LINK
        ]

    @handles(op.LinkList)
    async def _list(self, request: op.LinkList) -> op.LinkListing:
        if request.probe:
            await self._machines.probe()
        return op.LinkListing(links=(*await self._machines.listed(), *await self._incoming()))

    @handles(op.LinkReceive)
    async def _receive(self, request: op.LinkReceive) -> op.SealedReply:
        return await self._server.receive(request)

    @handles(op.LinkAdd)
    async def _add(self, request: op.LinkAdd) -> op.LinkInfo:
        return await self._machines.describe(await self.services.activity.finish_anyway(self._linker.add(request)))

    @handles(op.LinkAnswer)
    async def _answer(self, request: op.LinkAnswer) -> op.CardOutcome:
        session = await self.sessions.open(await self.services.index.session_of_interaction(request.interaction_id))
        return await self.services.activity.finish_anyway(self._linker.answer(session, request))

    @handles(op.LinkRemove)
    async def _remove(self, request: op.LinkRemove, idempotency: IdempotencyKey) -> op.LinkInfo:
        """If no link in the requested direction has this name, look in the other direction."""
        outgoing, incoming = await self._machines.listed(), await self._incoming()
        asked, other = (outgoing, incoming) if request.direction == "out" else (incoming, outgoing)
        if (info := find_link(asked, request.machine) or find_link(other, request.machine)) is None:
            raise MoorageError("not_found", f"There is no link {request.machine}. See `moorage links`.")
        if info.direction == "in":
            await self.services.feature(Pairing).end(info.id)
            await confinement.stop_all_ended(self.services, self.sessions)
        else:
            await self._machines.remove(link := await self._machines.named(info.id))
            info = await self._machines.describe(link)
        return await self.services.acknowledge(idempotency, info)

    @handles(op.LinkSessionCreate)
    async def _create(self, request: op.LinkSessionCreate, idempotency: IdempotencyKey) -> op.SessionInfo:
        cwd = await asyncio.to_thread(real_folder, request.cwd)
        settings = await self.remote_settings(
            request.machine,
            cwd,
            request.mode or (await self.services.connections(None, cwd)).mode,
            path=request.path,
            in_worktree=request.in_worktree,
            with_changes=request.with_changes,
            model=request.model,
        )
        tools = None if request.tools is None else self.services.toolbox.exact_list(request.tools)
        link = await self._machines.named(request.machine)
        await self._machines.ask(link, wire.Ping())  # fail now if it is unreachable, while the user is waiting
        created = ev.SessionCreated(cwd=cwd, settings=replace(settings, tools=tools))
        return (await self.sessions.create(new_id(), created, dict(os.environ), idempotency)).state.info()
