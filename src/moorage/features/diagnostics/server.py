"""A session's use of one language server: it starts the server on demand, and keeps it in step with the files.

Nothing here is stored. A new host starts a new server, and what the last one had yet to report is lost.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from msgspec import Struct

from moorage import plugin
from moorage.core.text import one_line
from moorage.features.diagnostics.client import LanguageClient
from moorage.features.diagnostics.findings import CodeFinding, introduced, read_text
from moorage.features.diagnostics.project_files import FileChangeKind, ProjectFiles
from moorage.features.diagnostics.rpc import ServerGoneError
from moorage.features.diagnostics.settings import LanguageServerDefinition

MAX_FAILURES = 3  # after this many, the session goes on without the server


class TextChange(Struct, frozen=True):
    """A text of None means that there is no file."""

    path: Path
    before: str | None
    after: str | None

    @property
    def kind(self) -> FileChangeKind:
        if self.after is None:
            return FileChangeKind.DELETED
        return FileChangeKind.CREATED if self.before is None else FileChangeKind.CHANGED


class LanguageServer:
    def __init__(self, definition: LanguageServerDefinition, top: Path) -> None:
        self.definition = definition
        self.errors: list[CodeFinding] = []  # as of the latest check
        self.used_at = time.monotonic()
        self._top = top
        self._client: LanguageClient | None = None
        self._files = ProjectFiles({}, {})
        self._failures: list[str] = []
        self._is_retired = False
        self._lock = asyncio.Lock()

    @property
    def is_busy(self) -> bool:
        return self._lock.locked()

    @property
    def has_given_up(self) -> bool:
        return len(self._failures) >= MAX_FAILURES

    async def retire(self) -> None:
        """Stop for good. Work that is still waiting fails, and the user is not warned."""
        self._is_retired = True
        await self._stop()

    async def _stop(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.channel.close()

    async def check(self, session: plugin.Session, changes: Sequence[TextChange]) -> list[CodeFinding]:
        """Return the errors that these changes introduce, in their own files and in the others that are open."""
        async with self.using(session, besides=[change.path for change in changes]) as client:
            for change in changes:
                client.show(change.path, change.before or "")
            old = await client.errors()
            for change in changes:
                client.show(change.path, change.after)
            client.note_file_changes({change.path: change.kind for change in changes})
            self.errors = await client.errors()
            return introduced(old, self.errors)

    async def open(self, session: plugin.Session, path: Path) -> None:
        """Have the server analyse a file, so that it is ready for an edit."""
        async with self.using(session) as client:
            client.show(path, await asyncio.to_thread(read_text, path))
            self.errors = await client.errors()

    @contextlib.asynccontextmanager
    async def using(self, session: plugin.Session, besides: Sequence[Path] = ()) -> AsyncIterator[LanguageClient]:
        """Yield the client, up to date with every file `besides` these. Raises `ToolError` if the server fails."""
        async with self._lock:
            if self._is_retired:
                raise plugin.ToolError("the language server was stopped. Try again")
            if self.has_given_up:
                raise plugin.ToolError(f"the language server does not work: {self._failures[-1]}")
            try:
                client = await self._running(session, besides)
                paths = [path for path in client.open_paths if path not in besides]
                for path, text in zip(paths, await asyncio.to_thread(list, map(read_text, paths)), strict=True):
                    client.show(path, text)
                yield client
                if client.complaint:
                    await self._warn(session, "says", client.complaint, "It may miss errors and names.")
            except ServerGoneError as error:
                self._failures.append(str(error))
                await self._stop()
                await self._warn(session, "failed", str(error), "Edits go on without it.")
                raise plugin.ToolError(f"the language server does not work: {error}") from None
            finally:
                self.used_at = time.monotonic()
                if self._is_retired:
                    await self._stop()

    async def _warn(self, session: plugin.Session, verb: str, text: str, effect: str) -> None:
        name, cause = self.definition.name, one_line(text, 400).rstrip(".")
        advice = f"{effect} To switch it off, set `enabled = false` in [lsp.{name}]."
        if not self._is_retired:
            await session.warn(f"lsp {name} {verb}", f"The {name} language server {verb}: {cause}. {advice}")

    async def _running(self, session: plugin.Session, besides: Sequence[Path]) -> LanguageClient:
        old = self._files
        self._files = await asyncio.to_thread(ProjectFiles.scan, self._top, self.definition.extensions)
        if self._client is None or self._files.packages != old.packages:
            await self._stop()  # a server does not notice packages that were installed after it started
            return await self._start(session)
        changes = self._files.changes_since(old)
        self._client.note_file_changes({path: kind for path, kind in changes.items() if path not in besides})
        return self._client

    async def _start(self, session: plugin.Session) -> LanguageClient:
        problems = []
        for command in self.definition.commands:
            try:
                program = await session.start_program(command, self.definition.env)
                client = self._client = LanguageClient(program, self.definition, self._top)
                await client.initialize()
            except (plugin.ToolError, OSError) as error:
                problems.append(f"{Path(command[0]).name} could not start, because {error}")
                await self._stop()
            except asyncio.CancelledError:
                await self._stop()
                raise
            else:
                return client
        self._failures += [problems[0]] * MAX_FAILURES
        raise ServerGoneError(problems[0])
