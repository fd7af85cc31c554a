"""Offers an engine Moorage's `agents` and `machines` tools, through an MCP server that the engine starts.

That server holds a credential for one session. The engine reports each call itself, so only a call's effects are
committed here, and only while the turn runs. They have a receipt, so a call that is sent again acts once.
"""

import hmac
import secrets
import sys
from contextlib import AsyncExitStack
from functools import cached_property, partial

import msgspec

from moorage.core import events as ev
from moorage.core.ids import new_call_id
from moorage.core.state import SessionState
from moorage.core.text import mask
from moorage.core.values import McpServer
from moorage.features.engines.api import CREDENTIAL_VARIABLE, LentResult, LentToolCall, LentToolList, LentTools
from moorage.plugin import IdempotencyKey, MoorageError, ToolError, handles
from moorage.runtime.checkpointing import CallCheckpoints
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions
from moorage.store.database import StoreError
from moorage.store.disk import replace_file
from moorage.tools.base import AnyTool, CallContext, Result

MAX_WAIT_SECONDS = 50  # many MCP clients give up after 60 s, and a later result would be lost

_GROUPS = ("agents", "machines")
_WITHHELD = ("secret_request",)  # a secret reaches only the commands that Moorage runs


class ToolBridge:
    def __init__(self, services: Services, sessions: LoadedSessions) -> None:
        self._services, self._sessions = services, sessions

    @cached_property
    def _key(self) -> bytes:
        """The key for credentials. It is stored, since an engine outlives the host."""
        file = self._services.root.secrets / "lending.key"
        if not file.exists():
            replace_file(file, secrets.token_bytes(32))
        return file.read_bytes()

    async def servers(self, session: Session) -> tuple[McpServer, ...]:
        if not await _offered_tools(session):
            return ()
        credential = self._credential_of(session.state.id)
        command = (sys.executable, "-P", "-m", "moorage.frontends.common.lent_tools", str(self._services.root.path))
        return (McpServer(name="moorage", command=command, env={CREDENTIAL_VARIABLE: credential}),)

    @handles(LentToolList)
    async def list(self, request: LentToolList) -> LentTools:
        tools = await _offered_tools(await self._session_of(request.credential))
        return LentTools(tools=tuple(tool.spec() for tool in tools))

    @handles(LentToolCall)
    async def call(self, request: LentToolCall) -> LentResult:
        session = await self._session_of(request.credential)
        idempotency = IdempotencyKey(f"lent-{session.state.id}-{request.call_id}", b"")
        if receipt := await self._services.log.receipt(idempotency.command_id):
            return msgspec.json.decode(receipt.result, type=LentResult)
        try:
            tool = next((tool for tool in await _offered_tools(session) if tool.name == request.name), None)
            if tool is None:
                raise ToolError("there is no such tool")
            async with AsyncExitStack() as held:
                return await _run(session, tool, msgspec.json.encode(request.arguments).decode(), held, idempotency)
        except StoreError:
            raise
        except (ToolError, MoorageError) as error:
            text = f"{request.name[:100]} failed: {str(error).rstrip('.')}."
            return LentResult(text=mask(text, await session.secrets()), is_error=True)

    def _credential_of(self, session_id: str) -> str:
        return f"{session_id}.{hmac.digest(self._key, session_id.encode(), 'sha256').hex()}"

    async def _session_of(self, credential: str) -> Session:
        session_id = credential.partition(".")[0]
        if not hmac.compare_digest(self._credential_of(session_id).encode(), credential.encode()):
            raise MoorageError("unauthorized", "This credential belongs to no session.")
        return await self._sessions.open(session_id)


async def _offered_tools(session: Session) -> list[AnyTool]:
    exact = session.state.settings.tools
    withheld = {*_WITHHELD, *(name for part in await session.prompt_parts() for name in part.withheld)}
    tools = (tool for tool in session.services.toolbox.tools.values() if tool.group in _GROUPS)
    return [tool for tool in tools if tool.name not in withheld and (exact is None or tool.name in exact)]


async def _run(
    session: Session, tool: AnyTool, written: str, held: AsyncExitStack, idempotency: IdempotencyKey
) -> LentResult:
    turn, call = session.state.turn, await _call_context(session, tool, held)

    def require_running(state: SessionState) -> None:
        if turn is None or state.turn is not turn or turn.ending:
            raise ToolError("the session's turn has ended")

    require_running(session.state)
    arguments, unknown = tool.parse(written)
    tool.refuse_unknown(unknown)
    if hasattr(arguments, "timeout_seconds"):
        seconds = min(arguments.timeout_seconds or MAX_WAIT_SECONDS, MAX_WAIT_SECONDS)
        arguments = msgspec.structs.replace(arguments, timeout_seconds=seconds)
    plan = await tool.prepare(arguments, call)
    if plan.access and (verdict := call.guard.judge(plan.access)).action != "allow":
        return LentResult(text=f"Denied. {verdict.reason} For an outside agent, that takes full mode.", is_error=True)
    if refusal := await session.before_call(call, plan):
        return LentResult(text=mask(f"Denied. {refusal}", call.secrets), is_error=True)
    outcome = await tool.run(arguments, plan.intent, call)

    def decide(state: SessionState) -> tuple[list[ev.Event], LentResult]:
        require_running(state)
        if state.settings.mode != call.guard.mode:
            raise ToolError("the session's mode changed meanwhile. Call it again")
        result = outcome if isinstance(outcome, Result) else outcome(state)
        return list(result.events), LentResult(text=mask(result.text, call.secrets), is_error=result.status != "ok")

    return await session.command(idempotency, decide)


async def _call_context(session: Session, tool: AnyTool, held: AsyncExitStack) -> CallContext:
    async def refuse(*_: object) -> bool:
        return False

    call_id = new_call_id()
    return CallContext(
        tool=tool,
        id=call_id,
        state=session.state,
        guard=await session.guard(),
        environment=await session.environment(),
        variables={},
        secrets=await session.secrets(),
        answer=None,
        is_resumed=False,
        held=held,
        config=session.config,
        load_blob=session.load_blob,
        show_output=lambda _: None,
        ask_midway=refuse,
        write_files=partial(CallCheckpoints(session).write_files, call_id),
    )
