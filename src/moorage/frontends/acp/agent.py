"""The methods of the agent."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from moorage import protocol as p
from moorage.acp import methods as m
from moorage.acp import rpc
from moorage.acp import updates as u
from moorage.acp.rpc import RpcError
from moorage.client import MoorageError
from moorage.frontends.acp import options, slash
from moorage.frontends.acp.editor import Editor
from moorage.frontends.acp.prompts import flatten
from moorage.frontends.acp.thread import Thread
from moorage.version import VERSION

ANNOUNCE_SECONDS = 0.1  # Zed drops the updates of a session that it has not yet set up
PAGE_ROWS = 50
LOGIN = "login"

_CAPABILITIES = m.AgentCapabilities(
    load_session=True,
    prompt_capabilities=m.PromptCapabilities(image=True, embedded_context=True),
    mcp_capabilities=m.McpCapabilities(http=True),
    session_capabilities=m.SessionCapabilities(
        list=m.Empty(), resume=m.Empty(), close=m.Empty(), delete=m.Empty(), additional_directories=m.Empty()
    ),
)
_CODES = {
    **dict.fromkeys(("no_model", "unauthorized"), rpc.AUTH_REQUIRED),
    **dict.fromkeys(("invalid_request", "ambiguous", "frame_too_large"), rpc.INVALID_PARAMS),
    "not_found": rpc.NOT_FOUND,
}


class Defaults(Struct, frozen=True, kw_only=True):
    """For new sessions. What is None is left to the configuration."""

    model: str | None
    engine: str | None
    mode: p.Mode | None
    limits: p.Limits


class Agent:
    def __init__(self, editor: Editor, defaults: Defaults) -> None:
        self._editor, self._client, self._defaults = editor, editor.client, defaults
        self._threads: dict[str, Thread] = {}
        self._listing_models: asyncio.Task[None] | None = None
        self._methods: dict[str, tuple[type, Callable[[Any], Awaitable[object]]]] = {
            "initialize": (m.Initialize, self._initialize),
            "authenticate": (m.Authenticate, self._authenticate),
            "session/new": (m.OpenSession, self._new),
            "session/load": (m.OpenSession, partial(self._reopen, replay=True)),
            "session/resume": (m.OpenSession, partial(self._reopen, replay=False)),
            "session/list": (m.ListSessions, self._list),
            "session/close": (m.SessionParams, self._close),
            "session/delete": (m.SessionParams, self._delete),
            "session/prompt": (m.PromptParams, self._prompt),
            "session/cancel": (m.SessionParams, self._cancel),
            "session/set_mode": (m.SetMode, self._set_mode),
            "session/set_config_option": (m.SetOption, self._set_option),
        }

    async def on_request(self, method: str, params: Any) -> object:
        if method not in self._methods:
            raise RpcError(rpc.METHOD_NOT_FOUND, f"Moorage has no method {method[:100]!r}.")
        kind, handle = self._methods[method]
        try:
            return await handle(rpc.convert(params, kind))
        except MoorageError as error:
            raise RpcError(_CODES.get(error.code, rpc.INTERNAL_ERROR), error.message, {"code": error.code}) from None

    async def on_notification(self, method: str, params: Any) -> None:
        if method == "session/cancel":
            await self.on_request(method, params)

    async def leave(self) -> None:
        keep_running = self._editor.keep_running
        await asyncio.gather(*(thread.close(keep_running=keep_running) for thread in self._threads.values()))

    async def _initialize(self, request: m.Initialize) -> m.InitializeResult:
        capabilities = self._editor.capabilities = request.client_capabilities or m.ClientCapabilities()
        return m.InitializeResult(
            protocol_version=m.PROTOCOL_VERSION,
            agent_capabilities=_CAPABILITIES,
            auth_methods=(_login(capabilities),),
            agent_info=m.Implementation(name="moorage", title="Moorage", version=VERSION),
        )

    async def _authenticate(self, request: m.Authenticate) -> m.Empty:
        """The sign-in itself happens in a terminal. This only says whether it has."""
        if request.method_id != LOGIN:
            raise RpcError(rpc.INVALID_PARAMS, f"The only way to sign in is {LOGIN!r}.")
        model, engine, environment = self._defaults.model, self._defaults.engine, self._editor.environment
        await self._client.call(
            p.SessionPreview(cwd="/", model=model, engine=engine, mode="full", environment=environment)
        )
        return m.Empty()

    async def _new(self, request: m.OpenSession) -> m.OpenSessionResult:
        servers, defaults = _servers(request), self._defaults
        create = p.SessionCreate(
            cwd=request.cwd,
            model=defaults.model,
            engine=defaults.engine,
            mode=defaults.mode,
            add_dirs=request.additional_directories or (),
            environment=self._editor.environment,
        )
        session = await self._client.call(create)
        try:
            if servers:
                await self._client.call(p.McpAttach(session_id=session.id, servers=servers))
        except MoorageError:
            await self._client.call(p.SessionDelete(session_id=session.id))
            raise
        settings = p.Settings(model=session.model, mode=session.mode, engine=defaults.engine)
        blank = p.Snapshot(session=session, turn=None, queue=(), interactions=(), settings=settings)
        return replace(await self._open(session.id, blank, replay=False), session_id=session.id)

    async def _reopen(self, request: m.OpenSession, *, replay: bool) -> m.OpenSessionResult:
        if not (name := request.session_id):
            raise RpcError(rpc.INVALID_PARAMS, "Invalid params: `sessionId` is missing.")
        _require_same_folder(await self._client.call(p.SessionFind(session_id=name)), request.cwd)
        if thread := self._threads.get(name):
            await thread.require_no_prompt()
        await self._client.call(p.McpAttach(session_id=name, servers=_servers(request)))
        folders = request.additional_directories or ()
        try:
            await self._client.call(
                p.SessionConfigure(session_id=name, add_dirs=folders, environment=self._editor.environment)
            )
        except MoorageError as error:
            # An editor that was started from the desktop may lack the key that the session's shell had.
            if error.code not in ("invalid_config", "no_model"):
                raise
        await self._close(m.SessionParams(name))
        return await self._open(name, await self._client.call(p.SessionQuery(session_id=name)), replay=replay)

    async def _open(self, name: str, snapshot: p.Snapshot, *, replay: bool) -> m.OpenSessionResult:
        choices = self._editor.choices
        await choices.read_configuration()
        thread = Thread(self._editor, name, snapshot)
        await thread.open(snapshot, replay=replay)
        if rival := self._threads.get(name):
            self._editor.spawn(rival.close())
        self._threads[name] = thread
        self._editor.spawn(self._announce(name, thread))
        return m.OpenSessionResult(
            modes=options.modes(thread.view.settings), config_options=choices.options(thread.view.settings)
        )

    async def _announce(self, name: str, thread: Thread) -> None:
        editor, view = self._editor, thread.view
        await asyncio.sleep(ANNOUNCE_SECONDS)
        commands = await slash.available(editor, view.narrator.cwd, with_skills=not view.settings.engine)
        if self._threads.get(name) is thread:
            view.send([commands])
        if not view.settings.engine:
            self._listing_models = self._listing_models or editor.spawn(
                editor.choices.ask_providers(editor.environment)
            )
            await self._listing_models
        if self._threads.get(name) is thread:
            view.show_settings(view.settings)

    async def _list(self, request: m.ListSessions) -> m.ListSessionsResult:
        page = await self._client.call(p.SessionList(cwd=request.cwd, cursor=request.cursor, limit=PAGE_ROWS))
        rows = tuple(
            m.ListedSession(
                session_id=row.id,
                cwd=request.cwd or row.cwd,  # as the editor spells it, which may be through a link
                title=row.title or None,
                updated_at=datetime.fromtimestamp(row.updated_at, UTC).isoformat(timespec="milliseconds"),
            )
            for row in page.sessions
        )
        return m.ListSessionsResult(sessions=rows, next_cursor=page.cursor)

    async def _close(self, request: m.SessionParams) -> m.Empty:
        if thread := self._threads.pop(request.session_id, None):
            await thread.close()
        return m.Empty()

    async def _delete(self, request: m.SessionParams) -> m.Empty:
        """One that is gone already is no error. Only a whole id will do."""
        await self._close(request)
        try:
            if (await self._client.call(p.SessionFind(session_id=request.session_id))).id == request.session_id:
                await self._client.call(p.SessionDelete(session_id=request.session_id))
        except MoorageError as error:
            if error.code not in ("not_found", "ambiguous"):
                raise
        return m.Empty()

    async def _prompt(self, request: m.PromptParams) -> m.PromptResult:
        thread = self._thread(request)
        wish = slash.interpret(thread, *flatten(request.prompt), self._defaults.limits)
        if not isinstance(wish, tuple):
            return await thread.prompt(wish)
        await thread.require_no_prompt()
        answer = await slash.carry_out(self._client, thread.id, *wish)
        thread.view.send([u.MessageChunk(content=u.Text(answer))])
        return m.PromptResult(stop_reason="end_turn")

    async def _cancel(self, request: m.SessionParams) -> m.Empty:
        self._thread(request).cancel()
        return m.Empty()

    async def _set_mode(self, request: m.SetMode) -> m.Empty:
        await self._set_option(m.SetOption(request.session_id, config_id="mode", value=request.mode_id))
        return m.Empty()

    async def _set_option(self, request: m.SetOption) -> m.OpenSessionResult:
        thread = self._thread(request)
        try:
            await self._client.call(options.change(thread.id, request.config_id, request.value))
        except MoorageError as error:
            if error.code == "invalid_config":
                raise MoorageError("invalid_request", error.message) from None
            raise
        now = await self._client.call(p.SessionQuery(session_id=thread.id))
        return m.OpenSessionResult(config_options=self._editor.choices.options(options.settings_of(now)))

    def _thread(self, request: m.SessionParams) -> Thread:
        if thread := self._threads.get(request.session_id):
            return thread
        raise RpcError(rpc.NOT_FOUND, f"Session {request.session_id[:100]} is not open here. Load or resume it first.")


def _require_same_folder(session: p.SessionInfo, cwd: str) -> None:
    """Or the user would look at one project while the agent changed another."""
    if "\0" in cwd or os.path.realpath(cwd) != session.cwd:
        how = "Open that folder in the editor, or copy the session here with `moorage sessions export` and `import`."
        raise RpcError(rpc.INVALID_PARAMS, f"This session works in {session.cwd}, and not in {cwd[:200]}. {how}")


def _login(capabilities: m.ClientCapabilities) -> m.AuthMethod:
    method = partial(m.AuthMethod, id=LOGIN, name="Set up a model")
    about = "Keep a key, or sign in to a provider"
    if capabilities.auth and capabilities.auth.terminal:
        return method(description=about, type="terminal", args=("--login",))
    if (capabilities.meta or {}).get("terminal-auth"):  # as editors asked for it before it was in the protocol
        command = {"command": sys.executable, "args": ["-P", "-m", "moorage", "login"], "label": "moorage login"}
        return method(description=about, meta={"terminal-auth": command})
    return method(description="Run `moorage login` in a terminal")


def _servers(request: m.OpenSession) -> tuple[p.McpServer, ...]:
    """The host leaves out one that it cannot use, and says why."""
    return tuple(
        p.McpServer(
            name=server.name,
            command=(server.command, *(server.args or ())) if server.command else (),
            env={pair.name: pair.value for pair in server.env or ()},
            url=server.url,
            headers={pair.name: pair.value for pair in server.headers or ()},
        )
        for server in request.mcp_servers or ()
    )
