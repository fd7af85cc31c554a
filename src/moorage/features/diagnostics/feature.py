"""Checks each file that a tool has changed. What a slow language server finds follows later, as a notice."""

import asyncio
import contextlib
from collections.abc import Awaitable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from msgspec import Struct

from moorage import plugin
from moorage.features.diagnostics import pool
from moorage.features.diagnostics.findings import CodeFinding, read_text, report, text_of
from moorage.features.diagnostics.project_files import extensions_in
from moorage.features.diagnostics.server import LanguageServer, TextChange
from moorage.features.diagnostics.settings import DIAGNOSTICS, SERVERS, LanguageServerDefinition
from moorage.features.diagnostics.tools import TOOLS
from moorage.protocol import SessionConfigured

WAIT_SECONDS = 0.95  # for all the checks of one call
MAX_CHECKED_FILES = 20  # of one call
MAX_WAITING_CHECKS = 20  # of one session

Check = asyncio.Task[list[CodeFinding] | None]  # None if the server failed


class _SessionChecks(Struct):
    """The servers that a session's turn can use, and the checks that took too long for their call."""

    definitions: Sequence[LanguageServerDefinition] = ()
    late: list[tuple[LanguageServer, Check]] = []


class Diagnostics(plugin.Feature):
    config_tables = (DIAGNOSTICS, SERVERS)

    def __init__(self, *host: Any) -> None:
        super().__init__(*host)
        self._pool = pool.LanguageServerPool()
        self._checks: WeakKeyDictionary[plugin.Session, _SessionChecks] = WeakKeyDictionary()
        self._tasks: set[asyncio.Task[Any]] = set()

    def tools(self) -> Sequence[plugin.Tool[Any, Any]]:
        return [kind(self._find_server) for kind in TOOLS]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self._pool.stop()

    async def forget(self, session_id: str) -> None:
        await self._pool.stop(session_id)

    def after_commit(self, session: plugin.Session, events: Sequence[plugin.Event]) -> None:
        """Stop the servers when the session's settings change, since those decide what a server may do."""
        if any(isinstance(event, SessionConfigured) for event in events):
            self.run_in_background(session.state.id, partial(self._pool.stop, session.state.id), busy=False)

    async def prompt_parts(self, session: plugin.Session) -> plugin.PromptParts:
        """The tools are offered only if a server reads some of the project's files."""
        definitions, warnings = await pool.available(session)
        self._checks.setdefault(session, _SessionChecks()).definitions = definitions
        present = await asyncio.to_thread(extensions_in, Path(session.state.cwd)) if definitions else set()
        is_useful = any(present.intersection(definition.extensions) for definition in definitions)
        return plugin.PromptParts(withheld=() if is_useful else [tool.name for tool in TOOLS], warnings=warnings)

    async def after_call(self, session: plugin.Session, call: plugin.CallContext, result: plugin.Result) -> str:
        if result.written:
            return await self._check(session, call, result.written[:MAX_CHECKED_FILES])
        if result.seen and _may_edit(session.state):
            path = Path(result.seen.path)
            if (server := await self._server_for(session, call, path)) and not server.is_busy:
                self._spawn(server.open(session, path))
        return ""

    async def notices(self, session: plugin.Session) -> Mapping[str, str]:
        """Report what the slow checks found, unless a later edit has mended it."""
        checks = self._checks.get(session)
        if not checks or not checks.late:
            return {}
        busy = {server for server, check in checks.late if not check.done()}
        done = [(server, check) for server, check in checks.late if server not in busy and not check.cancelled()]
        checks.late = [(server, check) for server, check in checks.late if server in busy]
        found = [(server, finding) for server, check in done for finding in check.result() or ()]
        current = [error for server, finding in found for error in server.errors if error.is_same(finding)]
        heading = "Your recent edits introduced these errors, which a language server has only now found:"
        text = report(heading, list(dict.fromkeys(current)), session.state.cwd)
        return {"diagnostics": await session.mask(text)}

    async def _check(
        self, session: plugin.Session, call: plugin.CallContext, files: Sequence[plugin.WrittenFile]
    ) -> str:
        deadline = asyncio.get_running_loop().time() + WAIT_SECONDS
        with_syntax = (await session.config(DIAGNOSTICS)).syntax
        changes, syntax_errors = await asyncio.to_thread(_read_changes, files, with_syntax=with_syntax)
        by_server: dict[LanguageServer, list[TextChange]] = {}
        for change in changes:
            if server := await self._server_for(session, call, change.path):
                by_server.setdefault(server, []).append(change)
        found: list[CodeFinding] = []
        if by_server and len(late := self._checks[session].late) < MAX_WAITING_CHECKS:
            checks = {server: self._spawn(server.check(session, own)) for server, own in by_server.items()}
            await asyncio.wait(checks.values(), timeout=max(0, deadline - asyncio.get_running_loop().time()))
            for server, check in checks.items():
                if not check.done():
                    late.append((server, check))
                elif (errors := check.result()) is not None:  # the server knows the syntax better
                    answered = {change.path for change in by_server[server]}
                    syntax_errors = [error for error in syntax_errors if error.path not in answered]
                    found += errors
        return report("This change introduced errors:", [*syntax_errors, *found], session.state.cwd)

    async def _find_server(self, call: plugin.CallContext, path: Path) -> tuple[plugin.Session, LanguageServer | None]:
        session = await self.open_session(call.session_id)
        return session, await self._server_for(session, call, path)

    async def _server_for(self, session: plugin.Session, call: plugin.CallContext, path: Path) -> LanguageServer | None:
        if session not in self._checks:  # a new host has taken up the turn
            self._checks[session] = _SessionChecks((await pool.available(session))[0])
        definitions = self._checks[session].definitions
        definition = next((each for each in definitions if path.suffix.lower() in each.extensions), None)
        if definition is None or not (call.scope.holds(path) and call.may_read(path)):
            return None
        server = await self._pool.server(call, definition)
        self.run_in_background("idle servers", self._pool.stop_when_idle, busy=False)
        return server

    def _spawn(self, work: Awaitable[list[CodeFinding] | None]) -> Check:
        async def guarded() -> list[CodeFinding] | None:
            with contextlib.suppress(plugin.ToolError, plugin.MoorageError):  # the user has been warned
                return await work
            return None

        task = asyncio.create_task(guarded())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _may_edit(state: plugin.State) -> bool:
    exact = state.settings.tools
    return state.settings.mode != "read-only" and (exact is None or "Edit" in exact)


def _read_changes(
    files: Sequence[plugin.WrittenFile], *, with_syntax: bool
) -> tuple[list[TextChange], list[CodeFinding]]:
    """Return the changes and their syntax errors. Each file is read again, since a hook may have formatted it."""
    from moorage.features.diagnostics.syntax import new_errors

    changes = []
    for file in files:
        change = TextChange(Path(file.path), text_of(file.before), read_text(Path(file.path)))
        if change.before != change.after and (change.before is not None or file.before is None):
            changes.append(change)
    checked = changes if with_syntax else ()
    return changes, [e for c in checked if c.after is not None for e in new_errors(c.path, c.before, c.after)]
