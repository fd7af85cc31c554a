"""The MCP tools. Their docstrings are what a model reads, and every result has a bounded size."""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Annotated, Any

import msgspec
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field

from moorage import protocol as p
from moorage.client import Client
from moorage.client.launch import LocalConnector
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.text import head_and_tail
from moorage.core.values import Mode
from moorage.protocol.items import Item

DEFAULT_WAIT_SECONDS = 25
MAX_WAIT_SECONDS = 50  # clients commonly give up on a call after 60
MAX_TEXT_CHARACTERS = 20_000
MAX_DETAIL_CHARACTERS = 2000
MAX_PAGE_CHARACTERS = 60_000

Call = Context[Any, Any]
SessionId = Annotated[str, Field(min_length=1, description="A session's id, or its start")]
Words = Annotated[str, Field(pattern=r"\S")]
Key = Annotated[str | None, Field(description="A unique text. Repeat it in a retry, and the work is done only once")]


class Tools:
    def __init__(self, host_of: Callable[[Call], LocalConnector]) -> None:
        self._host_of = host_of

    async def list_sessions(
        self,
        call: Call,
        cwd: Annotated[str | None, Field(description="Only this folder's")] = None,
        limit: Annotated[int, Field(ge=1, le=200)] = 30,
        cursor: Annotated[str | None, Field(description="From the page before")] = None,
    ) -> dict[str, Any]:
        """List sessions, the latest first."""
        async with self._client(call) as client:
            return _plain(await client.call(p.SessionList(cwd=cwd, limit=limit, cursor=cursor)))

    async def start_session(
        self,
        call: Call,
        prompt: Words,
        cwd: Annotated[str | None, Field(description="The project's absolute folder (default: the server's)")] = None,
        mode: Annotated[Mode | None, Field(description="What may run unasked, up to your own access")] = None,
        model: Annotated[str | None, Field(description="connection/model")] = None,
        client_request_id: Key = None,
    ) -> dict[str, Any]:
        """Give a task to a new coding agent. It returns at once: follow it with wait_for_session."""
        key = self._command_id(call, client_request_id)
        async with self._client(call) as client:
            create = p.SessionCreate(command_id=f"{key}-session", cwd=cwd or os.getcwd(), mode=mode, model=model)  # noqa: PTH109
            session = await client.call(create)
            accepted = await client.call(p.TurnStart(command_id=key, session_id=session.id, text=prompt))
        return _plain(accepted) | {"mode": session.mode, "model": session.model, "cwd": session.cwd}

    async def send_message(
        self,
        call: Call,
        session_id: SessionId,
        text: Words,
        *,
        steer: Annotated[bool, Field(description="Give it to the running turn, and not after it")] = False,
        client_request_id: Key = None,
    ) -> dict[str, Any]:
        """Send a message to a session. If the session is busy, it is queued."""
        key = self._command_id(call, client_request_id)
        async with self._client(call) as client:
            session = await client.call(p.SessionFind(session_id=session_id))
            return _plain(
                await client.call(p.MessageSend(command_id=key, session_id=session.id, text=text, steer=steer))
            )

    async def stop_session(self, call: Call, session_id: SessionId, client_request_id: Key = None) -> dict[str, Any]:
        """Stop a session's work, and withdraw its queued messages."""
        key = self._command_id(call, client_request_id)
        async with self._client(call) as client:
            session = await client.call(p.SessionFind(session_id=session_id))
            stopping = await client.call(p.TurnStop(command_id=key, session_id=session.id, withdraw_queued=True))
        return {"sessionId": session.id, "turnId": stopping.turn_id, "withdrawn": len(stopping.withdrawn)}

    async def wait_for_session(
        self,
        call: Call,
        session_id: SessionId,
        timeout_seconds: Annotated[
            float, Field(ge=0, description=f"At most {MAX_WAIT_SECONDS}")
        ] = DEFAULT_WAIT_SECONDS,
    ) -> dict[str, Any]:
        """Wait until a session is idle or needs a person, and get its answer. While it is running, call again."""
        async with self._client(call) as client:
            query = p.SessionQuery(session_id=session_id)
            snapshot = await client.call(query)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(timeout_seconds, MAX_WAIT_SECONDS)):
                    while snapshot.session.status in ("running", "paused"):
                        await _next_change(client, snapshot.session)
                        snapshot = await client.call(query)
        return _summary(snapshot)

    async def read_session(
        self,
        call: Call,
        session_id: SessionId,
        after: Annotated[int, Field(ge=0, description="The `after` of the page before")] = 0,
    ) -> dict[str, Any]:
        """Read a page of a session's conversation, with its tool calls. While `more` is true, call again."""
        async with self._client(call) as client:
            session = await client.call(p.SessionFind(session_id=session_id))
            page = await client.call(p.ViewQuery(session_id=session.id, after=after))
        entries: list[dict[str, object]] = []
        size = 0
        for item in sorted(page.items, key=lambda item: item.revision):
            if size >= MAX_PAGE_CHARACTERS and item.revision > after:
                return {"session": _plain(session), "entries": entries, "after": after, "more": True}
            after = item.revision
            for entry in _entries(item):
                entries.append({"seq": item.revision, **entry})
                size += len(msgspec.json.encode(entry))
        return {"session": _plain(session), "entries": entries, "after": page.seq, "more": page.status is None}

    @contextlib.asynccontextmanager
    async def _client(self, call: Call) -> AsyncIterator[Client]:
        try:
            async with Client(self._host_of(call)) as client:
                yield client
        except MoorageError as error:
            raise ToolError(f"{error.code}: {error.message}") from None

    def _command_id(self, call: Call, key: str | None) -> str:
        """Two callers that choose the same key never meet."""
        caller = self._host_of(call).caller
        return hashlib.sha256(msgspec.json.encode([caller and caller.id, key])).hexdigest()[:32] if key else new_id()


async def _next_change(client: Client, session: p.SessionInfo) -> None:
    async with contextlib.aclosing(client.follow(session.id, after=session.last_seq)) as items:
        async for item in items:
            if not isinstance(item, p.Delta):
                return


def _summary(snapshot: p.Snapshot) -> dict[str, Any]:
    session, turn = snapshot.session, snapshot.turn
    waiting_for = [
        {"id": asked.id, "kind": asked.kind, "title": asked.title, "detail": _short(asked.detail)}
        for asked in snapshot.interactions
    ]
    return {
        "sessionId": session.id,
        "status": session.status,
        "done": session.status == "idle",
        "turn": turn and _plain(turn) | {"answer": head_and_tail(turn.answer, MAX_TEXT_CHARACTERS)},
        "waitingFor": waiting_for,
    }


def _entries(item: Item) -> Iterator[dict[str, str]]:
    match item:
        case p.MessageItem():
            yield {"kind": "user", "text": head_and_tail(item.text, MAX_TEXT_CHARACTERS)}
        case p.ReplyItem() if item.text:
            yield {"kind": "assistant", "text": head_and_tail(item.text, MAX_TEXT_CHARACTERS)}
        case p.CallItem():
            yield {"kind": "call", "tool": item.tool, "text": item.title}
            if not item.is_live:
                yield {
                    "kind": "result",
                    "tool": item.tool,
                    "status": item.status,
                    "text": _short(item.diff or item.output),
                }
        case p.PromptItem():
            yield {"kind": item.interaction.kind, "status": item.status, "text": item.interaction.title}
        case p.NoticeItem() if not item.is_minor:
            yield {"kind": item.topic if item.topic in ("undo", "redo") else "notice", "text": _short(item.text)}
        case p.TurnEndItem():
            yield {"kind": "end", "status": item.outcome, "text": item.error.message if item.error else ""}
        case _:
            pass


def _short(text: str) -> str:
    return head_and_tail(text, MAX_DETAIL_CHARACTERS)


def _plain(value: msgspec.Struct) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(value)
    return fields
