"""Keeps the tools that clients offer, and calls a client back when the model uses one.

An offer lasts as long as its connection, and is not logged. The log does record that a session has loaded the group,
so the tools are available again as soon as the client reconnects.
"""

import asyncio
import contextlib
import time
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from moorage.core.rules import EXTERNAL_PREFIX
from moorage.core.text import duration
from moorage.features.client_tools import api as op
from moorage.plugin import Feature, MoorageError, PromptParts, ToolError
from moorage.protocol.base import Done
from moorage.runtime.handlers import ClientConnection, handles_with_connection
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions
from moorage.tools.base import CallContext, Result, ToolGroup
from moorage.tools.external import ExternalTool, ToolDeclaration, group_names, result_from, tool_names, unknown_outcome
from moorage.tools.toolbox import ready

MAX_GROUPS = 100  # for each session
RECONNECT_SECONDS = 3  # how long a new host waits for a client whose tools an open turn was using

_Answer = op.CapabilityResult | op.CapabilityFailed
_KINDS = ("client.capability.accepted", "client.capability.result", "client.capability.failed")


class _Offer(Struct, frozen=True):
    peer: ClientConnection
    request: op.CapabilityReplace
    group: ToolGroup


class _OpenCall(Struct):
    """The answer is None if the client left."""

    peer: ClientConnection
    answer: asyncio.Future[_Answer | None]
    is_accepted: bool = False


class ClientTools(Feature):
    def __init__(self, services: Services, sessions: LoadedSessions) -> None:
        super().__init__(services, sessions)
        self._offers: dict[str, dict[str, _Offer]] = {}  # by session, then by the group's name in lower case
        self._calls: dict[str, _OpenCall] = {}
        self._offered = asyncio.Condition()
        self._started_at = time.monotonic()

    async def prompt_parts(self, session: Session) -> PromptParts:
        if session.state.settings.tools is not None:
            return PromptParts()
        await self._wait_for_reconnect(session)
        return PromptParts(groups=[offered.group for offered in self._offers.get(session.state.id, {}).values()])

    async def forget(self, session_id: str) -> None:
        self._offers.pop(session_id, None)

    def receive(self, peer: ClientConnection, frame: dict[str, Any]) -> bool:
        if frame["kind"] not in _KINDS:
            return False
        open_call = self._calls.get(str(frame.get("callId")))
        if open_call and open_call.peer is peer and not open_call.answer.done():
            open_call.is_accepted = True
            try:
                given = msgspec.convert(frame, op.CapabilityAccepted | _Answer)
            except msgspec.ValidationError:
                open_call.answer.set_result(None)
                raise
            if not isinstance(given, op.CapabilityAccepted):
                open_call.answer.set_result(given)
        return True

    def peer_left(self, peer: ClientConnection) -> None:
        for session_id, groups in list(self._offers.items()):
            self._set_offers(session_id, {key: offered for key, offered in groups.items() if offered.peer is not peer})
        for open_call in self._calls.values():
            if open_call.peer is peer and not open_call.answer.done():
                open_call.answer.set_result(None)

    async def call(self, group: str, tool: str, arguments: dict[str, Any], call: CallContext) -> Result:
        offered = self._offers.get(call.session_id, {}).get(group.lower())
        if offered is None or all(tool != other.name for other in offered.request.tools):
            raise ToolError("no client offers it any more, so it was not run")
        peer, request = offered.peer, offered.request
        open_call = self._calls[call.id] = _OpenCall(peer, asyncio.get_running_loop().create_future())
        peer.send(
            op.CapabilityCall(
                call_id=call.id, session_id=call.session_id, group=request.group, tool=tool, arguments=arguments
            )
        )
        try:
            await asyncio.wait([open_call.answer], timeout=request.timeout_seconds)
        finally:
            del self._calls[call.id]
            if not open_call.answer.done():
                peer.send(op.CapabilityCancel(call_id=call.id))
        if not open_call.answer.done():
            return unknown_outcome(f"its client did not answer in {duration(request.timeout_seconds)}")
        match open_call.answer.result():
            case op.CapabilityResult(text=text, images=images):
                return await asyncio.to_thread(result_from, [text, *images] if text else images)
            case op.CapabilityFailed(message=message):
                raise ToolError(message or "its client gave no reason")
            case None if open_call.is_accepted:
                return unknown_outcome("its client took the call, and no answer came")
            case None:
                raise ToolError("its client left before it took the call, so it was not run")

    @handles_with_connection(op.CapabilityReplace)
    async def _replace(self, request: op.CapabilityReplace, peer: ClientConnection) -> Done:
        session = await self.sessions.open(request.session_id)
        state, name = session.state, group_names([request.group])[request.group]
        if len({tool.name for tool in request.tools}) < len(request.tools):
            raise MoorageError("invalid_request", f"Two tools of {request.group} have the same name. Rename one.")
        if name.lower() in await self._taken_names(session):
            raise MoorageError("conflict", f"This session has an MCP server named {name}. Choose another name.")
        tools = await asyncio.to_thread(self._tools, name, request)
        group = ToolGroup(name, request.summary or ", ".join(t.name for t in request.tools), partial(ready, tools))
        groups = {key: offered for key, offered in self._offers.get(state.id, {}).items() if key != name.lower()}
        if len(groups) >= MAX_GROUPS:
            raise MoorageError("invalid_request", f"A session may be offered {MAX_GROUPS} groups. Withdraw one.")
        self._set_offers(state.id, groups | ({name.lower(): _Offer(peer, request, group)} if tools else {}))
        async with self._offered:
            self._offered.notify_all()
        if state.turn and state.settings.tools is None and not state.settings.engine:
            with contextlib.suppress(MoorageError):  # the turn will report what is wrong with the configuration
                (await session.turn_tools()).replace(group)
        return Done()

    def _tools(self, group: str, request: op.CapabilityReplace) -> list[ExternalTool]:
        names = tool_names(group, [tool.name for tool in request.tools])
        return [_ClientTool(names[tool.name], request.group, tool, self, group) for tool in request.tools]

    async def _taken_names(self, session: Session) -> set[str]:
        return {name.lower() for feature in self.services.features for name in await feature.group_names(session)}

    def _set_offers(self, session_id: str, groups: dict[str, _Offer]) -> None:
        self._offers[session_id] = groups
        if not groups:
            del self._offers[session_id]

    async def _wait_for_reconnect(self, session: Session) -> None:
        state, left = session.state, self._started_at + RECONNECT_SECONDS - time.monotonic()
        if left <= 0 or not (state.context and state.turn and state.turn.steps):
            return
        used = {
            tool.name.split("__")[1].lower() for tool in state.context.tools if tool.name.startswith(EXTERNAL_PREFIX)
        }
        if used and (missed := used - await self._taken_names(session)):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(left), self._offered:
                    await self._offered.wait_for(lambda: missed <= self._offers.get(state.id, {}).keys())


class _ClientTool(ExternalTool):
    def __init__(self, name: str, provider: str, tool: op.ClientTool, clients: ClientTools, group: str) -> None:
        declaration = ToolDeclaration(
            name=tool.name,
            description=tool.description,
            schema=tool.parameters,
            kind="read" if tool.is_read_only else "call",
        )
        super().__init__(name, provider, declaration)
        self._call = partial(clients.call, group, tool.name)

    async def perform(self, arguments: dict[str, Any], call: CallContext) -> Result:
        return await self._call(arguments, call)
