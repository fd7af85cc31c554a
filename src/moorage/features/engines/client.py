"""The ACP client for one engine: its session, its settings and its prompts.

The engine's updates go to the `listener` while a prompt is open. Others, such as a replay, are dropped.
"""

import asyncio
import contextlib
from typing import Any, Protocol, TypeVar

import msgspec

from moorage.acp import methods as m
from moorage.acp import rpc
from moorage.acp import updates as u
from moorage.core.errors import MoorageError
from moorage.core.text import did_you_mean, mask, one_line
from moorage.core.values import MODES, McpServer, Mode, Settings
from moorage.features.engines.api import EngineModes
from moorage.features.engines.process import EngineProcess
from moorage.store.packing import digest
from moorage.version import VERSION

ANSWER_SECONDS = 180  # for any request but a prompt. `npx` may have to fetch the engine first
ERROR_WIDTH = 600
FIRST_PROMPT_ID = 1 << 30  # a prompt's id follows from the log, so that every host expects the same answer

# For each Moorage mode, the names that agents use for modes that allow no more, best match first.
_NEAREST: dict[Mode, tuple[str, ...]] = {
    "read-only": ("read-only", "plan", "ask", "default"),
    "ask": ("ask", "default", "read-only", "build"),
    "auto-edit": ("auto-edit", "acceptEdits", "autoEdit", "default", "read-only", "build"),
    "auto": ("workspace-write", "acceptEdits", "autoEdit", "auto", "default", "build"),
    "full": ("full", "agent-full-access", "full-access", "bypassPermissions", "yolo", "build", "default"),
}
DISMISSED = m.PermissionResult(m.PermissionOutcome(outcome="cancelled"))

T = TypeVar("T")


class PromptListener(Protocol):
    async def update(self, update: u.Update) -> None: ...

    async def permit(self, request: m.RequestPermission) -> m.PermissionResult: ...


class EngineError(MoorageError):
    """Its message may quote the engine, so it must be masked."""


class EngineRefusedError(EngineError):
    """The engine answered with an error, and is still there."""


class EngineSessionOptions(msgspec.Struct, frozen=True, kw_only=True):
    """What the engine's session is opened with. `servers` are an editor's MCP servers, and the tool bridge."""

    modes: EngineModes
    folders: tuple[str, ...]
    servers: tuple[McpServer, ...]


class EngineState(msgspec.Struct):
    """What is known of an engine. It is saved with the relay before each prompt, for the next host to take over."""

    identity: str
    hello: m.InitializeResult = m.InitializeResult(protocol_version=m.PROTOCOL_VERSION)
    session_id: str | None = None
    options: tuple[u.ConfigOption, ...] = ()
    modes: m.Modes | None = None
    first_mode: Any = None  # the mode in which its session opened
    chosen: dict[str, str] = {}
    cost: float | None = None  # the session's total, as last reported


class EngineClient:
    def __init__(self, name: str, process: EngineProcess, setup: EngineSessionOptions) -> None:
        self.name, self.process = name, process
        self.listener: PromptListener | None = None
        self._setup = setup
        launch = process.launch
        identity = digest(repr((launch.command, launch.cwd, sorted(launch.environment.items()), setup)).encode())
        self.state = EngineState(identity)

    @property
    def sees_images(self) -> bool:
        return self.state.hello.agent_capabilities.prompt_capabilities.image

    def can_replace(self, other: "EngineClient") -> bool:
        return self.process.is_alive and self.state.identity == other.state.identity

    async def start(self) -> None:
        await self.process.start()
        self.process.serve(self._on_request, self._on_notification)
        hello = m.Initialize(
            protocol_version=m.PROTOCOL_VERSION,
            client_capabilities=m.ClientCapabilities(meta={"terminal_output": True}),
            client_info=m.Implementation(name="moorage", title="Moorage", version=VERSION),
        )
        self.state.hello = await self._ask("initialize", hello, m.InitializeResult)
        if (version := self.state.hello.protocol_version) != m.PROTOCOL_VERSION:
            raise EngineError("engine_failed", f"The engine {self.name} speaks version {version} of ACP, and not 1.")

    async def take_over(self) -> bool:
        """Take over an earlier host's engine. Return False if it is gone."""
        if (relay := await self.process.take_over()) is None or relay.note is None:
            return False
        self.state = msgspec.convert(relay.note, EngineState)
        return True

    def save_handover(self) -> None:
        assert self.process.relay is not None
        self.process.relay.set_note(msgspec.to_builtins(self.state))
        self.process.relay.hold("turn")  # or a host that finds it before the prompt is sent may end it as idle

    async def begin(self) -> None:
        opened = await self._open("session/new", None)
        if not opened.session_id:
            raise EngineError("engine_failed", f"The engine {self.name} opened a session with no id.")
        self.state.session_id, self.state.cost = opened.session_id, 0.0

    async def reload(self, session_id: str) -> None:
        can = self.state.hello.agent_capabilities
        if not can.session_capabilities.resume and not can.load_session:
            raise EngineRefusedError("engine_failed", f"The engine {self.name} cannot reload a session.")
        await self._open("session/resume" if can.session_capabilities.resume else "session/load", session_id)
        self.state.session_id = session_id

    async def configure(self, settings: Settings) -> dict[str, str]:
        """Apply the settings, and return warnings for the user by topic."""
        warnings = await self.set_mode(settings.mode)
        if settings.model != self.name:
            await self._choose("model", settings.model)
        if settings.effort not in (None, "default"):
            await self._choose("thought_level", settings.effort)
        return warnings

    async def set_mode(self, mode: Mode) -> dict[str, str]:
        """Set the nearest mode. Return a warning if the engine accepts only a lower one, as Gemini may."""
        if self.state.session_id is None:
            return {}
        offered = [own.id for own in self.state.modes.available_modes] if self.state.modes else self._values("mode")
        named: str | None = getattr(self._setup.modes, mode.replace("-", "_"))
        first = [name for name in offered if name == self.state.first_mode]  # or it would keep the last that we set
        nearest = named or next((name for name in (*_NEAREST[mode], *first) if name in offered), None)
        if nearest is None:
            return {}
        try:
            await self._enter_mode(nearest, offered)
        except EngineRefusedError as refusal:
            for lower in () if named else [name for name in _fallbacks(mode) if name in offered and name != nearest]:
                with contextlib.suppress(EngineRefusedError):
                    await self._enter_mode(lower, offered)
                    text = f"{refusal.message} It runs in its mode {lower}, the highest that it accepts."
                    return {f"engine mode {nearest}": mask(text, self.process.secrets)}
            raise
        return {}

    async def _enter_mode(self, name: str, offered: list[str]) -> None:
        if self.state.modes is None:
            await self._choose("mode", name)
        elif name != self.state.modes.current_mode_id:
            self._require("mode", name, offered)
            await self._ask("session/set_mode", m.SetMode(self.state.session_id or "", mode_id=name), object)
            self._record_mode(name)

    async def prompt(self, body: bytes, seq: int) -> m.PromptResult:
        """Send the request that is logged at `seq`, unless an earlier host has, and wait for its end."""
        self.process.hold_lines()
        self.process.serve(self._on_request, self._on_notification)
        return await self._ask("session/prompt", msgspec.Raw(body), m.PromptResult, None, FIRST_PROMPT_ID + seq)

    def cancel(self) -> None:
        self.process.peer.notify("session/cancel", m.SessionParams(self.state.session_id or ""))

    async def _open(self, method: str, session_id: str | None) -> m.OpenSessionResult:
        can, setup = self.state.hello.agent_capabilities, self._setup
        folders = setup.folders if can.session_capabilities.additional_directories else ()
        servers = (each for each in setup.servers if each.command or (each.url and can.mcp_capabilities.http))
        request = m.OpenSession(
            session_id=session_id,
            cwd=self.process.launch.cwd,
            mcp_servers=tuple(map(_server, servers)),
            additional_directories=folders or None,
        )
        opened = await self._ask(method, request, m.OpenSessionResult)
        self.state.options, self.state.modes = opened.config_options or (), opened.modes
        self.state.chosen, self.state.cost = {}, None
        option = self._option("mode")
        self.state.first_mode = opened.modes.current_mode_id if opened.modes else option and option.current_value
        return opened

    def _option(self, category: str) -> u.ConfigOption | None:
        return next((option for option in self.state.options if category in (option.category, option.id)), None)

    def _values(self, category: str) -> list[str]:
        choices = option.options if (option := self._option(category)) else ()
        return [leaf.value for choice in choices for leaf in choice.options or [choice] if leaf.value]

    async def _choose(self, category: str, value: str) -> None:
        option, what = self._option(category), "effort" if category == "thought_level" else category
        if option is None:
            raise EngineError("invalid_config", f"The engine {self.name} offers no choice of {what}.")
        if value in (option.current_value, self.state.chosen.get(category)):
            return
        request = m.SetOption(self.state.session_id or "", config_id=option.id, value=value)
        try:  # some engines accept values that they do not list
            changed = await self._ask("session/set_config_option", request, m.OpenSessionResult)
        except EngineRefusedError:
            self._require(what, value, self._values(category))
            raise
        self.state.options = changed.config_options or self.state.options
        if category != "mode":  # an engine changes its mode by itself too
            self.state.chosen[category] = value

    def _require(self, what: str, value: str, offered: list[str]) -> None:
        if value not in offered:
            hint = did_you_mean(value, offered, f"It has: {one_line(', '.join(offered), ERROR_WIDTH)}.")
            raise EngineError("invalid_config", f"The engine {self.name} has no {what} {value}. {hint}") from None

    def _record_mode(self, mode: str) -> None:
        if self.state.modes:
            self.state.modes = msgspec.structs.replace(self.state.modes, current_mode_id=mode)

    async def _ask(
        self,
        method: str,
        params: object,
        result: type[T],
        seconds: float | None = ANSWER_SECONDS,
        key: int | None = None,
    ) -> T:
        try:
            async with asyncio.timeout(seconds):
                return await self.process.peer.request(method, params, result, key)
        except TimeoutError:
            message = f"The engine {self.name} did not answer {method} in {seconds} s. Does its command speak ACP?"
            raise EngineError("engine_failed", message) from None
        except rpc.ConnectionClosedError:
            then = "The next turn starts it again" if self.state.session_id else f"Check [engines.{self.name}]"
            message = f"The engine {self.name} {await self.process.exit_reason()}. {then}."
            raise EngineError("engine_died", message) from None
        except rpc.RpcError as error:
            detail = "" if error.data is None else f" {msgspec.json.encode(error.data).decode()}"
            said = one_line(error.message.rstrip(".") + detail, ERROR_WIDTH)
            if error.code != rpc.AUTH_REQUIRED:
                message = f"The engine {self.name} failed at {method}: {said}."
                raise EngineRefusedError("engine_failed", message) from None
            ways = "; ".join(method.description or method.name for method in self.state.hello.auth_methods)
            message = f"The engine {self.name} is not signed in: {said}. Sign in with its own program"
            raise EngineError("engine_signed_out", f"{message} ({ways})." if ways else f"{message}.") from None

    async def _on_request(self, method: str, params: Any) -> object:
        if method != "session/request_permission":
            raise rpc.RpcError(rpc.METHOD_NOT_FOUND, f"Moorage did not offer {method[:100]}.")
        request = rpc.convert(params, m.RequestPermission)
        return await self.listener.permit(request) if self.listener else DISMISSED

    async def _on_notification(self, method: str, params: Any) -> None:
        if method != "session/update" or (notice := _decode(params)).session_id != self.state.session_id:
            return
        if isinstance(notice.update, u.ModeChanged):
            self._record_mode(notice.update.current_mode_id)
        elif isinstance(notice.update, u.OptionsChanged):
            self.state.options = notice.update.config_options
        elif self.listener:
            await self.listener.update(notice.update)


def _fallbacks(mode: Mode) -> list[str]:
    """Return the names that allow no more than this mode, highest first. Those that always ask come last."""
    names = dict.fromkeys(name for ours in MODES[MODES.index(mode) :: -1] for name in _NEAREST[ours])
    return sorted(names, key=lambda name: name in _NEAREST["read-only"])


def _server(server: McpServer) -> m.McpServerSpec:
    pairs = tuple(m.NameValue(name=name, value=value) for name, value in (server.env | server.headers).items())
    if server.command:
        return m.McpServerSpec(name=server.name, command=server.command[0], args=server.command[1:], env=pairs)
    return m.McpServerSpec(name=server.name, type="http", url=server.url, headers=pairs)


def _decode(params: Any) -> u.SessionUpdate:
    """Drop content of an unknown kind, so that the call's status still gets through."""
    try:
        return rpc.convert(params, u.SessionUpdate)
    except rpc.RpcError:
        if not isinstance(params, dict) or not isinstance(update := params.get("update"), dict):
            raise
        return rpc.convert(params | {"update": update | {"content": None, "locations": None}}, u.SessionUpdate)
