"""Runs a session's open turn on its linked machine, and records the outcome.

Each step is chosen from the log, and is safe to repeat on both machines. The remote session is created idle, and gets a
message only once this log records it. So a crash never leaves work running that no host follows.
"""

import asyncio
import hashlib
import logging
import shlex
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from moorage.core import events as ev
from moorage.core.actions import fail_turn
from moorage.core.ids import new_id
from moorage.core.state import SessionState
from moorage.core.text import clean
from moorage.core.values import Failure, Outcome, Placement, TurnInfo
from moorage.features.links import confinement, proxy_session, wire
from moorage.features.links.api import Delegation, DelegationChanged
from moorage.features.links.channel import UnreachableError
from moorage.features.links.machines import LinkedMachines, retry_delays
from moorage.features.links.projects import ProjectRepository
from moorage.features.links.state import delegation_of
from moorage.features.links.store import SavedLink
from moorage.plugin import MoorageError, ToolError
from moorage.runtime.journal import Decide
from moorage.runtime.session import Session
from moorage.runtime.warnings import new_warnings
from moorage.store.database import StoreError
from moorage.store.disk import replace_file

WARN_AFTER_PAUSE_SECONDS = 1
MAX_LOST_UPLOADS = 10

R = TypeVar("R")

log = logging.getLogger(__name__)


class RemoteTurnRunner:
    def __init__(
        self, session: Session, placement: Placement, machines: LinkedMachines, uploading: asyncio.Lock
    ) -> None:
        self._session, self._placement, self._machines, self._uploading = session, placement, machines, uploading
        self._state, self._turn = session.state, session.state.open_turn
        self._seen = 0  # may exceed the logged `seen_seq`, since an empty report is not committed

    async def run(self) -> None:
        try:
            await self._unless(lambda: not self._is_open(), self._run_turn())
            return
        except StoreError:
            raise
        except MoorageError as error:
            failure = Failure(code=error.code, message=error.message)
        except (ToolError, OSError) as problem:
            message = f"The work cannot be sent to {self._placement.label}: {problem}."
            failure = Failure(code="link_failed", message=clean(message))
        except Exception as error:
            log.exception("session %s failed", self._state.id)
            failure = Failure(code="internal", message=f"A fault in Moorage ({type(error).__name__}). See its logs.")
        await self._commit(lambda state: fail_turn(state, failure))

    async def _run_turn(self) -> None:
        losses = 0
        while self._is_open():
            try:
                await self._step(await self._link())
            except MoorageError as error:  # a host that restarts there loses the pieces that it has received
                if error.code != "upload_lost" or (losses := losses + 1) > MAX_LOST_UPLOADS:
                    raise

    async def _link(self) -> SavedLink:
        return self._machines.require_usable(await self._machines.named(self._placement.machine))

    async def _ask(self, link: SavedLink, request: wire.RemoteRequest[R]) -> R:
        """Retry for as long as the machine is unreachable and the link lasts."""
        waits = retry_delays()
        while True:
            if (await self._link()).pairing_id != link.pairing_id:
                raise MoorageError("link_revoked", f"{link.label} was linked again, which ended this work.")
            try:
                await self._machines.deliver_stops(link.id)  # an earlier turn's stop must arrive first
                return await self._machines.ask(link, request)
            except UnreachableError as error:
                if (pause := next(waits)) > WARN_AFTER_PAUSE_SECONDS:
                    await self._warn("away", f"{error.message} The work is kept, and goes on when it is back.")
                await asyncio.sleep(pause)

    async def _step(self, link: SavedLink) -> None:
        state, ask = self._state, self._ask
        if (known := delegation_of(state)) is None:
            return await self._begin(link)
        if (known.owner_id, known.pairing_id) != (state.id, link.pairing_id):
            why = "is a copy" if known.owner_id != state.id else f"belongs to an earlier link to {link.label}"
            raise MoorageError("invalid_request", f"This session {why}, so it cannot go on. Start a new one.")
        seq, mode = state.seq, state.settings.mode
        if mode != known.mode:
            await ask(link, wire.ChangeMode(state.id, new_id(), mode))
            await self._update(lambda old: replace(old, mode=mode))
        elif waiting := proxy_session.unsent_messages(state):
            await ask(link, await self._send_request(waiting[0]))
            await self._update(lambda old: replace(old, sent_seq=waiting[0].seq, patch=None, patch_problem=""))
        elif known.answers:
            key, answer = next(iter(known.answers.items()))
            await ask(link, wire.AnswerInteraction(state.id, key, answer))
            await self._update(lambda old: replace(old, answers={k: a for k, a in old.answers.items() if k != key}))
        else:
            following = ask(link, wire.FollowSession(state.id, max(self._seen, known.seen_seq)))
            if report := await self._unless(lambda: state.seq != seq, following):
                await self._commit(lambda state: proxy_session.events_from_report(report, state, self._placement))
                self._seen = report.through
                if report.ended and not proxy_session.unsent_messages(state):
                    await self._finish_turn(link, known, report.ended, has_jobs=report.has_jobs)
        return None

    async def _begin(self, link: SavedLink) -> None:
        state, placement, settings = self._state, self._placement, self._state.settings
        request = wire.CreateSession(
            work=state.id,
            path=placement.path or state.cwd,
            mode=settings.mode,
            model=placement.model,
            tools=settings.tools,
            prompt=settings.prompt,
        )
        if placement.in_worktree:
            repository = await asyncio.to_thread(ProjectRepository, Path(state.cwd))
            project = await asyncio.to_thread(repository.describe)
            found = await self._ask(link, wire.LocateProject(project, placement.path))
            request = replace(request, path=found.path, inner=str(Path(state.cwd).relative_to(repository.top)))
            if link.access == "read-only":
                await self._warn("copy", f"The link is read-only, so no copy is made: it reads {found.path} as it is.")
            else:
                shared = [commit for commit in found.commits if commit in project.commits]
                return await self._begin_on_copy(link, request, repository, project.commits[0], shared)
        return await self._make_session(link, request)

    async def _begin_on_copy(
        self, link: SavedLink, request: wire.CreateSession, repository: ProjectRepository, head: str, shared: list[str]
    ) -> None:
        may_read = await confinement.may_read(self._session) if self._placement.with_changes else None
        async with self._uploading:
            tree, pack = await asyncio.to_thread(repository.pack, head, shared, may_read)
            *ahead, last = (
                wire.UploadPiece(start, pack[start : start + wire.PIECE_BYTES])
                for start in range(0, len(pack), wire.PIECE_BYTES)
            )
            for piece in ahead:
                await self._ask(link, piece)
            digest = await asyncio.to_thread(lambda: hashlib.sha256(pack).digest())
            await self._make_session(
                link, replace(request, copy=wire.CopySpec(head=head, tree=tree, digest=digest, last_piece=last))
            )

    async def _make_session(self, link: SavedLink, request: wire.CreateSession) -> None:
        created = await self._ask(link, request)
        made = Delegation(
            owner_id=request.work,
            pairing_id=link.pairing_id,
            session_id=created.session_id,
            cwd=created.cwd,
            mode=request.mode,
            tree=created.tree,
        )
        await self._commit(lambda _: [DelegationChanged(delegation=made)])

    async def _send_request(self, message: ev.UserMessage) -> wire.SendMessage:
        return wire.SendMessage(
            work=self._state.id,
            turn_id=self._turn.id,
            message_id=message.message_id,
            text=message.text,
            images=tuple([await self._session.load_blob(image.blob) for image in message.images]),
            limits=self._turn.limits,
        )

    async def _finish_turn(self, link: SavedLink, known: Delegation, ended: TurnInfo, *, has_jobs: bool) -> None:
        tree, patch, note, problem = known.tree, None, "", ""
        if tree:
            try:
                made = await self._ask(link, wire.CollectPatch(known.owner_id, tree))
                tree, patch = made.tree, await self._save_patch(made) if made.data else None
                if patch:
                    note = f"{link.label} changed files. At the repository's top, run: git apply {shlex.quote(patch)}"
            except MoorageError as error:
                if error.code != "link_failed":
                    raise
                note = problem = f"No patch came back. {error.message} It worked in {known.cwd} there."

        def decide(state: SessionState) -> list[ev.Event]:
            old = delegation_of(state)
            if proxy_session.unsent_messages(state) or old is None:
                return []
            ending = ev.TurnStopping if has_jobs else ev.TurnEnded  # a stop is passed on, and ends the remote jobs
            new = replace(old, tree=tree, patch=patch, patch_problem=problem, seen_seq=self._seen)
            return [
                *proxy_session.close_open_work(state),
                DelegationChanged(delegation=new),
                *([ev.HostWarning(topic=f"patch {self._turn.id}", text=note)] if note else []),
                ending(turn_id=self._turn.id, outcome=_outcome_of(ended), error=ended.error),
            ]

        await self._commit(decide)

    async def _save_patch(self, patch: wire.CollectedPatch) -> str:
        """Save it with the outputs of the session that will apply it, where that session's commands can read it."""
        state = self._state
        file = self._session.services.root.outputs / (state.parent_id or state.id) / f"{state.id[:6]}-{state.seq}.patch"
        await asyncio.to_thread(file.parent.mkdir, mode=0o700, exist_ok=True)
        await asyncio.to_thread(replace_file, file, patch.data)
        return str(file)

    async def _warn(self, topic: str, text: str) -> None:
        await self._commit(lambda state: new_warnings(state, {f"{topic} {self._turn.id}": text}))

    async def _update(self, change: Callable[[Delegation], Delegation]) -> None:
        await self._commit(lambda s: [DelegationChanged(delegation=change(old))] if (old := delegation_of(s)) else [])

    async def _commit(self, decide: Decide) -> None:
        await self._session.commit(lambda state: decide(state) if self._is_open() else [])

    def _is_open(self) -> bool:
        return self._state.turn is self._turn and not self._turn.ending and not self._session.is_closed

    async def _unless(self, is_obsolete: Callable[[], bool], work: Coroutine[Any, Any, R]) -> R | None:
        """Return the work's result, or None if a commit makes the work obsolete first."""

        async def until_obsolete() -> None:
            while not is_obsolete():
                await self._session.changed()

        working, watching = asyncio.create_task(work), asyncio.create_task(until_obsolete())
        try:
            await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
            return working.result() if working.done() else None
        finally:
            working.cancel()
            watching.cancel()


def _outcome_of(ended: TurnInfo) -> Outcome:
    """Count remote work that was stopped with an error, as when its link ended, as failed."""
    if ended.status == "completed":
        return "completed"
    return "failed" if ended.error else "cancelled"
