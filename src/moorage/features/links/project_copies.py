"""The copies of projects that links work on here: receives their files, makes them, and removes the idle ones.

A copy is a worktree that is named after its session. Its work is committed to a branch before it is removed.
"""

import asyncio
import contextlib
import hashlib
import logging
import os
from collections.abc import AsyncIterator
from pathlib import Path

from moorage import protocol as op
from moorage.core.state import SessionState
from moorage.features.links import wire
from moorage.features.links.projects import ProjectRepository
from moorage.features.worktrees.api import WorktreeService
from moorage.plugin import MoorageError, ToolError
from moorage.protocol.base import MAX_PAGE_ROWS
from moorage.runtime.services import Services

IDLE_DAYS = 7
PREFIX = "link-"

log = logging.getLogger(__name__)


class ProjectCopies:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._home = services.root.path / "worktrees"
        self._uploads: dict[str, bytearray] = {}  # by pairing
        self._removing = asyncio.Lock()

    def receive(self, pairing_id: str, piece: wire.UploadPiece) -> None:
        so_far = self._uploads.pop(pairing_id, bytearray())
        if len(so_far) < piece.offset or piece.offset + len(piece.data) > wire.MAX_TRANSFER_BYTES:
            raise _upload_lost()
        so_far[piece.offset :] = piece.data
        self._uploads[pairing_id] = so_far

    def drop_upload(self, pairing_id: str) -> None:
        self._uploads.pop(pairing_id, None)

    async def make(self, pairing_id: str, session_id: str, clone: str, copy: wire.CopySpec, inner: str) -> str:
        """Make the copy and return its path. Given the same session again, finish that copy."""
        self.receive(pairing_id, copy.last_piece)
        pack = self._uploads.pop(pairing_id)

        def unpack() -> None:
            if hashlib.sha256(pack).digest() != copy.digest:
                raise _upload_lost()
            ProjectRepository(Path(clone)).unpack(bytes(pack))

        def fill(made: op.Worktree) -> None:
            top = Path(made.path)
            ProjectRepository(top).check_out(made.branch, copy.head, copy.tree)
            if (folder := Path(os.path.realpath(top / inner))).is_relative_to(top.resolve()):
                folder.mkdir(parents=True, exist_ok=True)  # git does not transfer an empty or ignored folder

        await asyncio.to_thread(unpack)
        made = await self._services.provider(WorktreeService).create(clone, _name(session_id))
        await asyncio.to_thread(fill, made)
        self.remove_idle()
        return made.path

    async def of(self, state: SessionState) -> ProjectRepository:
        """Return the session's copy. Refuse an enclosing repository, whose files the link may not read."""
        async with self.held(state):
            found = await asyncio.to_thread(ProjectRepository, Path(state.cwd))
        if not found.top.is_relative_to(await asyncio.to_thread((self._home / _name(state.id)).resolve)):
            raise ToolError(f"{state.cwd} is not in a copy that was made for this work")
        return found

    @contextlib.asynccontextmanager
    async def held(self, state: SessionState) -> AsyncIterator[None]:
        """Keep the session's copy, if it has one, from being removed during the block."""
        async with self._removing:
            copy = self._home / _name(state.id)
            if Path(state.cwd).is_relative_to(copy) and not await asyncio.to_thread(copy.exists):
                raise ToolError(
                    f"This work's copy was removed, by hand or after {IDLE_DAYS} idle days. Look for its files on the "
                    f"branch moorage/{copy.name} there, and start a new session"
                )
            yield

    def remove_idle(self) -> None:
        self._services.activity.run_in_background(self, self._remove_idle, busy=False)

    async def _remove_idle(self) -> None:
        services = self._services
        limit = services.clock.now() - IDLE_DAYS * 86400
        old = await asyncio.to_thread(lambda: [c for c in self._home.glob(f"{PREFIX}*") if c.stat().st_mtime < limit])
        for copy in old:
            async with self._removing:
                if not await self._is_used_since(copy, limit):
                    try:
                        await services.provider(WorktreeService).remove(copy.name, keep_branch=True)
                    except MoorageError as error:
                        log.warning("an idle copy was not removed: %s", error)

    async def _is_used_since(self, copy: Path, moment: float) -> bool:
        """Whether any session has used it, such as a fork that this machine's owner made."""
        every = op.SessionList(include_archived=True, include_snoozed=True, include_children=True, limit=MAX_PAGE_ROWS)
        before = (float("inf"), "")
        while rows := [row for row in await self._services.index.page(every, 0, before) if row.updated_at >= moment]:
            if any(Path(row.cwd).is_relative_to(copy) for row in rows):
                return True
            before = (rows[-1].updated_at, rows[-1].id)
        return False


def _name(session_id: str) -> str:
    return PREFIX + session_id[:10]


def _upload_lost() -> MoorageError:
    return MoorageError("upload_lost", "Part of the project's changes was lost.")
