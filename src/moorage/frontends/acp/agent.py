"""Handles each ACP method that an editor calls."""

import asyncio
import contextlib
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
from moorage.frontends.acp import options
from moorage.frontends.acp.editor import Editor
from moorage.frontends.acp.prompts import flatten
from moorage.frontends.acp.session import EditorSession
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
    **dict.fromkeys(("invalid_request", "usage", "ambiguous", "frame_too_large"), rpc.INVALID_PARAMS),
    "not_found": rpc.NOT_FOUND,
}


class SessionDefaults(Struct, frozen=True, kw_only=True):
    """The settings of new sessions. One that is None is left to the configuration."""

    model: str | None
    engine: str | None
    mode: p.Mode | None
    limits: p.Limits


class AcpAgent:
    def __init__(self, editor: Editor, defaults: SessionDefaults) -> None:
        self._editor = editor
        self._client = editor.client
        self._defaults = defaults
        self._sessions: dict[str, EditorSession] = {}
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
        await asyncio.gather(*(session.close(keep_running=keep_running) for session in self._sessions.values()))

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
            editor_dirs=request.additional_directories,
            environment=self._editor.environment,
        )
        session = await self._client.call(create)
        try:
            if servers:
                await self._client.call(p.McpAttach(session_id=session.id, servers=servers))
        except MoorageError:
            await self._client.call(p.SessionDelete(session_id=session.id))
            raise
        return replace(await self._open(session.id, replay=False), session_id=session.id)

    async def _reopen(self, request: m.OpenSession, *, replay: bool) -> m.OpenSessionResult:
        if not (name := request.session_id):
            raise RpcError(rpc.INVALID_PARAMS, "Invalid params: `sessionId` is missing.")
        _require_same_folder(await self._client.call(p.SessionFind(session_id=name)), request.cwd)
        if session := self._sessions.get(name):
            await session.require_no_prompt()
        await self._client.call(p.McpAttach(session_id=name, servers=_servers(request)))
        configure = p.SessionConfigure(session_id=name, editor_dirs=request.additional_directories or ())
        try:
            await self._client.call(replace(configure, environment=self._editor.environment))
        except MoorageError as error:
            # An editor that was started from the desktop may lack the key that the session's shell had.
            if error.code not in ("invalid_config", "no_model"):
                raise
            await self._client.call(configure)
        await self._close(m.SessionParams(name))
        return await self._open(name, replay=replay)

    async def _open(self, name: str, *, replay: bool) -> m.OpenSessionResult:
        choices = self._editor.choices
        await choices.read_configuration()
        latest = await self._client.call(p.ViewQuery(session_id=name))
        session = EditorSession(self._editor, name, latest)
        await session.open(latest, replay=replay)
        if earlier := self._sessions.get(name):
            self._editor.spawn(earlier.close())
        self._sessions[name] = session
        self._editor.spawn(self._announce(name, session))
        return m.OpenSessionResult(
            modes=options.modes(session.view.status.settings),
            config_options=choices.options(session.view.status.settings),
        )

    async def _announce(self, name: str, session: EditorSession) -> None:
        """Sends the slash commands, and then the models that the providers list."""
        editor, view = self._editor, session.view
        await asyncio.sleep(ANNOUNCE_SECONDS)
        cwd = None if view.status.settings.engine else view.status.cwd  # an engine expands no prompt of ours
        with contextlib.suppress(MoorageError):
            listed = await editor.queries.ask(p.SlashList(cwd=cwd, environment=editor.environment), cwd)
            if self._sessions.get(name) is session:
                view.send([u.CommandsChanged(tuple(map(_command, listed.commands)))])
        if not view.status.settings.engine:
            self._listing_models = self._listing_models or editor.spawn(
                editor.choices.ask_providers(editor.environment)
            )
            await self._listing_models
        if self._sessions.get(name) is session:
            view.show_options()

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
        if session := self._sessions.pop(request.session_id, None):
            await session.close()
        return m.Empty()

    async def _delete(self, request: m.SessionParams) -> m.Empty:
        """Takes only a whole id. A session that is gone already is no error."""
        await self._close(request)
        try:
            if (await self._client.call(p.SessionFind(session_id=request.session_id))).id == request.session_id:
                await self._client.call(p.SessionDelete(session_id=request.session_id))
        except MoorageError as error:
            if error.code not in ("not_found", "ambiguous"):
                raise
        return m.Empty()

    async def _prompt(self, request: m.PromptParams) -> m.PromptResult:
        return await self._session(request).prompt(flatten(request.prompt), self._defaults.limits)

    async def _cancel(self, request: m.SessionParams) -> m.Empty:
        self._session(request).cancel()
        return m.Empty()

    async def _set_mode(self, request: m.SetMode) -> m.Empty:
        await self._set_option(m.SetOption(request.session_id, config_id="mode", value=request.mode_id))
        return m.Empty()

    async def _set_option(self, request: m.SetOption) -> m.OpenSessionResult:
        session = self._session(request)
        try:
            await self._client.call(options.change(session.id, request.config_id, request.value))
        except MoorageError as error:
            if error.code == "invalid_config":
                raise MoorageError("invalid_request", error.message) from None
            raise
        settings = (await self._client.call(p.SessionQuery(session_id=session.id))).settings
        return m.OpenSessionResult(
            config_options=self._editor.choices.options(settings or session.view.status.settings)
        )

    def _session(self, request: m.SessionParams) -> EditorSession:
        if session := self._sessions.get(request.session_id):
            return session
        raise RpcError(rpc.NOT_FOUND, f"Session {request.session_id[:100]} is not open here. Load or resume it first.")


def _command(info: p.SlashInfo) -> u.AvailableCommand:
    hint = info.arguments or ("more to say" if info.is_prompt else "")
    return u.AvailableCommand(name=info.name, description=info.help, input=u.CommandInput(hint) if hint else None)


def _require_same_folder(session: p.SessionInfo, cwd: str) -> None:
    """Otherwise the user would look at one project while the agent changed another."""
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
    """The host leaves out a server that it cannot use, and says why."""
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
