"""Handles the operations that list and import other agents' sessions."""

import asyncio
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from moorage.config.project import project_of
from moorage.core import events as ev
from moorage.core.state import SessionState
from moorage.features.imports import api as op
from moorage.plugin import Feature, IdempotencyKey, MoorageError, handles
from moorage.protocol.sessions import SessionCreate
from moorage.runtime.settings import choose_settings, real_folder
from moorage.store import copies
from moorage.workspace.dotenv_files import DotenvFiles


class Imports(Feature):
    """The readers are loaded on first use, so that they do not slow the host's start."""

    @cached_property
    def _lock(self) -> asyncio.Lock:
        return asyncio.Lock()

    @handles(op.OtherSessionList)
    async def _list(self, request: op.OtherSessionList) -> op.OtherSessions:
        from moorage.features.imports.formats import FORMATS, find

        cwd = await asyncio.to_thread(real_folder, request.cwd)
        environment = os.environ if request.environment is None else request.environment
        secrets = await self._secrets(cwd, environment)
        agents = [request.agent] if request.agent else list(FORMATS)
        found = [await asyncio.to_thread(find, agent, cwd, environment, secrets) for agent in agents]
        sessions = sorted((one for each in found for one in each.sessions), key=lambda one: -one.updated_at)
        return op.OtherSessions(
            sessions=tuple([replace(s, is_imported=await self.services.index.has(s.session_id)) for s in sessions]),
            skipped=tuple(file for each in found for file in each.skipped),
        )

    @handles(op.OtherSessionImport)
    async def _import(self, request: op.OtherSessionImport, idempotency: IdempotencyKey) -> op.Imported:
        services, cwd = self.services, await asyncio.to_thread(real_folder, request.cwd)
        if not request.path.startswith("/") or "\0" in request.path:
            raise MoorageError("invalid_request", f"{request.path[:200]!r} is not an absolute path.")
        environment = dict(os.environ) if request.environment is None else request.environment
        settings = await choose_settings(services, cwd, environment, None, SessionCreate(cwd=cwd))
        created = ev.SessionCreated(cwd=cwd, settings=settings)
        secrets = await self._secrets(cwd, environment)
        async with self._lock:
            copy, state = await asyncio.to_thread(self._convert, request, created, secrets, services.clock.now())
            if await services.index.has(copy.id):
                known = op.Imported(session=await services.index.find(copy.id), is_new=False)
                return await services.acknowledge(idempotency, known)
            warning = next((event.text for event in copy.events if isinstance(event, ev.HostWarning)), "")
            made = op.Imported(session=state.info(), is_new=True, warning=warning)
            await services.environments.save(copy.id, environment)
            project, receipt = await asyncio.to_thread(project_of, cwd), idempotency.receipt(made)
            await services.database.write(lambda db: copies.write_copy(db, copy, state, project, receipt))
        return made

    def _convert(
        self, request: op.OtherSessionImport, created: ev.SessionCreated, secrets: list[str], now: float
    ) -> tuple[copies.SessionCopy, SessionState]:
        from moorage.features.imports.formats import FORMATS, session_id_for
        from moorage.features.imports.log_builder import LogBuilder
        from moorage.features.imports.rows import UnreadableError, rows_of

        kind, path = FORMATS[request.agent], Path(request.path)
        try:
            identity = kind.identify(path, rows_of(path))
            if identity is None or not (conversation := kind.read(rows_of(path))).items:
                raise UnreadableError(f"it holds no conversation of {kind.label}")
        except UnreadableError as error:
            raise MoorageError("unreadable", f"{path} is skipped: {error}.") from None
        session_id = session_id_for(request.agent, identity)
        builder = LogBuilder(session_id, kind.label, self.services.toolbox.specs, secrets, now)
        builder.record(created, conversation)
        return copies.SessionCopy(session_id, builder.events, blobs=[*builder.blobs.values()]), builder.state

    async def _secrets(self, cwd: str, environment: Mapping[str, str]) -> list[str]:
        in_files = await asyncio.to_thread(lambda: DotenvFiles().masks([cwd], (), search=True))
        return await self.services.secrets(environment, in_files)
