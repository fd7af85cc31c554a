"""One connection to a server, on the official SDK. Each way in which it can fail becomes a `ToolError`."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import anyio
import httpx2
from mcp import Client, types
from mcp.client import NotificationFilter, Transport
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError

from moorage.core.text import duration, mask, one_line
from moorage.features.mcp import content, definitions
from moorage.features.mcp.api import McpPromptInfo
from moorage.features.mcp.definitions import LoginRequiredError, OutcomeUnknownError, SessionExpiredError
from moorage.features.mcp.elicitation import Elicitor
from moorage.features.mcp.resumption import BookmarkingStream, answer_after
from moorage.features.mcp.signin import HttpAccess, TokenStore
from moorage.features.mcp.stdio import CALL_KEY, CLAIM_SECONDS, MAX_MESSAGE_BYTES, TOO_LARGE, StdioServer, spawned
from moorage.features.mcp.store import Bookmark, Bookmarks
from moorage.keeper.relay_link import Relays
from moorage.plugin import Result, ToolError
from moorage.version import VERSION

MAX_LISTED = 2000  # tools or resources
MAX_PAGES = 200
MAX_CAUSE_CHARACTERS = 4000

T = TypeVar("T")

# These libraries log addresses and headers, which may hold keys. Their errors are reported as exceptions.
for _name in ("mcp", "httpx2"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)

# The HTTP statuses of the current request's POSTs, which the SDK does not pass on.
_statuses: ContextVar[list[int]] = ContextVar("statuses")
# Where to store the current request's bookmark, if it is a tool call.
_bookmarked: ContextVar[tuple[Bookmarks, str] | None] = ContextVar("bookmarked", default=None)


class _TooLargeError(httpx2.ReadError):
    pass


class ServerConnection:
    def __init__(self, launch: definitions.ServerLaunch, bookmarks: Bookmarks, on_end: Callable[[], None]) -> None:
        self.is_stale = False  # the server says that its tools have changed
        self._launch, self._on_end = launch, on_end
        self._bookmarks = bookmarks
        self._elicitors: dict[str, Elicitor] = {}  # of the calls that are under way, by key
        self._has_calls = asyncio.Event()
        self._http: httpx2.AsyncClient | None = None
        self.stdio: StdioServer | None = None

    @contextlib.asynccontextmanager
    async def opened(self, tokens: TokenStore, relays: Relays) -> AsyncIterator[None]:
        """Connect to the server. The task that enters this context must also leave it."""
        async with contextlib.AsyncExitStack() as held:
            transport = await self._connect(held, tokens, relays)
            # The handshake comes first, since some older servers exit or hang on the newer discovery request.
            for mode in ("legacy", "auto"):
                statuses = _collect_statuses()
                try:
                    self._client = await held.enter_async_context(self._new_client(transport(), mode))
                    break
                except Exception as grouped:
                    error = _innermost(grouped)
                    if mode == "auto" or type(error) is not MCPError or {401, 403} & set(statuses):
                        raise await self._to_tool_error(error, statuses) from None
            yield

    def stderr_note(self) -> str:
        return self.stdio.stderr_note() if self.stdio else ""

    async def listing(self) -> definitions.ServerListing:
        client, self.is_stale = self._client, False
        has_resources = client.server_capabilities.resources is not None
        has_prompts = client.server_capabilities.prompts is not None
        is_without = client.server_capabilities.tools is None and (has_resources or has_prompts)
        tools = [] if is_without else await self._all(client.list_tools, "tools")
        declared = {tool.name: content.declared(tool) for tool in tools}
        prompts: tuple[McpPromptInfo, ...] = ()
        with contextlib.suppress(ToolError):  # its tools are of use without them
            prompts = await self._prompts()
        return definitions.ServerListing(tuple(declared.values()), has_resources, client.instructions or "", prompts)

    async def prompts(self) -> tuple[McpPromptInfo, ...]:
        async with self._as_a_call():
            return await self._prompts()

    async def _prompts(self) -> tuple[McpPromptInfo, ...]:
        if self._client.server_capabilities.prompts is None:
            return ()
        return tuple(map(content.prompt_info, await self._all(self._client.list_prompts, "prompts")))

    async def prompt(self, name: str, arguments: dict[str, str]) -> str:
        async with self._as_a_call():
            answer = await self._request(self._client.get_prompt(name, arguments))
        return await asyncio.to_thread(content.prompt_text, answer, self._launch.secrets)

    async def call(
        self, name: str, arguments: dict[str, Any], show: Callable[[str], None], key: str, elicitor: Elicitor
    ) -> Result:
        """`key` identifies the call, so that a later host can collect its answer."""

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            counted = f"{progress:g} of {total:g}" if total else f"{progress:g}"
            show(f"{one_line(message or '', 200) or counted}\n")

        meta: Any = {CALL_KEY: key} if self.stdio else None
        marked = _bookmarked.set((self._bookmarks, key))
        self._elicitors[key] = elicitor
        self._has_calls.set()
        try:
            answer = await self._request(
                self._client.call_tool(
                    name,
                    arguments,
                    read_timeout_seconds=self._launch.definition.timeout_seconds,
                    progress_callback=on_progress,
                    meta=meta,
                )
            )
        finally:
            _bookmarked.reset(marked)
            del self._elicitors[key]
            if not self._elicitors:
                self._has_calls.clear()
        return await asyncio.to_thread(content.call_result, answer, self._launch.secrets)

    async def resume(self, bookmark: Bookmark) -> Result:
        """Collect the answer to a call that an earlier host made over HTTP."""
        definition, message = self._launch.definition, None
        with contextlib.suppress(httpx2.HTTPError, OAuthError, TimeoutError):
            async with asyncio.timeout(definition.timeout_seconds):
                if self._http and definition.url:
                    message = await answer_after(self._http, definition.url, bookmark, MAX_MESSAGE_BYTES)
        if message and isinstance(error := message.get("error"), dict):
            said = mask(str(error.get("message")), self._launch.secrets)[:MAX_CAUSE_CHARACTERS]
            return Result(f"It failed: {said}", "error")
        if not message or not isinstance(message.get("result"), dict):
            raise OutcomeUnknownError("its server no longer has the answer")
        answer = types.CallToolResult.model_validate(content.repaired_result(message["result"]))
        return await asyncio.to_thread(content.call_result, answer, self._launch.secrets)

    async def resources(self) -> Result:
        async with self._as_a_call():
            fixed, templates = await self._all(self._client.list_resources, "resources"), []
        with contextlib.suppress(ToolError):  # many servers have no such list
            async with self._as_a_call():
                templates = await self._all(self._client.list_resource_templates, "resource_templates")
        return content.resources_result(fixed, templates)

    async def read(self, uri: str) -> Result:
        async with self._as_a_call():
            answer = await self._request(self._client.read_resource(uri))
        return await asyncio.to_thread(content.read_result, answer, self._launch.secrets)

    async def _connect(
        self, held: contextlib.AsyncExitStack, tokens: TokenStore, relays: Relays
    ) -> Callable[[], Transport]:
        definition = self._launch.definition
        if not (url := definition.url):
            self.stdio = await held.enter_async_context(spawned(self._launch, relays, self._on_end))
            return self.stdio.transport
        web = await HttpAccess.of(self._launch, tokens)
        try:
            auth = await web.auth()
        except OAuthError as error:
            raise await self._to_tool_error(error, []) from None

        def http(*_: object, **__: object) -> httpx2.AsyncClient:
            headers = {name: text.strip() for name, text in definition.headers.items()}
            return web.client(headers=headers, auth=auth, event_hooks={"response": [_on_response]})

        if definition.type == "sse":
            stream = partial(sse_client, url, httpx_client_factory=http, max_sse_event_size=MAX_MESSAGE_BYTES)
            return lambda: _watched(stream(), self._on_end)
        self._http = await held.enter_async_context(http())
        return partial(
            streamable_http_client,
            url,
            http_client=self._http,
            keep_open_on_network_error=True,
            max_sse_event_size=MAX_MESSAGE_BYTES,
        )

    def _new_client(self, transport: Transport, mode: str) -> Client:
        def note_change(message: Any) -> Any:
            """A filter sees the notification before the result that follows it, which a handler might not."""
            self.is_stale |= message.method == "notifications/tools/list_changed"
            return message

        definition = self._launch.definition
        return Client(
            transport,
            mode=mode,
            client_info=types.Implementation(name="moorage", version=VERSION),
            middleware=[content.repair, NotificationFilter(note_change)],
            # The handshake and the list of tools get the time for starting. Each call sets its own limit.
            read_timeout_seconds=max(definition.timeout_seconds, definition.startup_timeout_seconds),
            validate_tool_results=False,
            cache=None,
            elicitation_callback=self._elicit,
            list_roots_callback=self._list_roots,
        )

    async def _list_roots(self, context: object) -> types.ListRootsResult:
        folders = map(Path, self._launch.roots or [self._launch.cwd])
        return types.ListRootsResult.model_validate({"roots": [{"uri": f.as_uri(), "name": f.name} for f in folders]})

    async def _elicit(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        if (elicitor := await self._asking_call()) is None:
            return types.ElicitResult(action="cancel")
        message = mask(params.message, self._launch.secrets)
        if isinstance(params, types.ElicitRequestURLParams):
            answer = await elicitor.confirm(
                f"{message[:1000]}\nOpen this address if you trust the server: {params.url}"
            )
        else:
            answer = await elicitor.form(message, dict(params.requested_schema))
        return types.ElicitResult(action=answer.action, content=answer.content)

    async def _asking_call(self) -> Elicitor | None:
        """An older server does not say which call it asks for. If several sessions have one, none of them is asked."""
        if (own := _bookmarked.get()) and own[1] in self._elicitors:
            return self._elicitors[own[1]]
        if self.stdio and self.stdio.relay.keys:  # an earlier host's call is about to be taken up
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_calls.wait(), CLAIM_SECONDS)
        by_session = {elicitor.session.state.id: elicitor for elicitor in self._elicitors.values()}
        return by_session.popitem()[1] if len(by_session) == 1 else None

    async def _all(self, fetch: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
        """Fetch every page of a list. A cursor that repeats ends it."""
        items: list[Any] = []
        seen: set[str | None] = set()
        cursor = None
        while cursor not in seen and len(seen) < MAX_PAGES and len(items) < MAX_LISTED:
            seen.add(cursor)
            page = await self._request(fetch(cursor=cursor))
            items += getattr(page, field)
            cursor = page.next_cursor or None
        return items[:MAX_LISTED]

    @contextlib.asynccontextmanager
    async def _as_a_call(self) -> AsyncIterator[None]:
        """Apply a call's time limit to a request for which the SDK takes none."""
        seconds = self._launch.definition.timeout_seconds
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise OutcomeUnknownError(f"it did not answer in {duration(seconds)}") from None

    async def _request(self, request: Awaitable[T]) -> T:
        statuses = _collect_statuses()
        try:
            return await request
        except Exception as error:
            problem = await self._to_tool_error(error, statuses)
            if isinstance(problem, SessionExpiredError) or isinstance(error, ConnectionClosedError):
                self._on_end()
            raise problem from None

    async def _to_tool_error(self, error: BaseException, statuses: list[int]) -> ToolError:
        launch, status = self._launch, statuses[-1] if statuses else 0
        if isinstance(error, httpx2.HTTPStatusError):
            status = error.response.status_code
        said = mask(str(error), launch.secrets)[:MAX_CAUSE_CHARACTERS]
        cause = error if isinstance(error, httpx2.RequestError) else error.__cause__
        if isinstance(error, AuthorizationRequiredError):
            return LoginRequiredError(f"it needs a sign-in. Run `moorage mcp login {launch.name}`")
        if isinstance(error, OAuthError):
            return ToolError(f"its sign-in does not work ({said})")
        if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError) and not status:
            return ToolError(f"it cannot be reached ({one_line(str(cause), 200) or 'no answer'})")
        if isinstance(cause, _TooLargeError):
            return OutcomeUnknownError(TOO_LARGE)
        if isinstance(error, RequestTimeoutError):
            return OutcomeUnknownError(f"it did not answer in {duration(launch.definition.timeout_seconds)}")
        if isinstance(error, ConnectionClosedError):
            return OutcomeUnknownError(
                await self.stdio.exit_reason() if self.stdio else "the connection to it was lost"
            )
        if status >= 400:
            kind = OutcomeUnknownError if status >= 500 else SessionExpiredError if status in (400, 404) else ToolError
            is_stock = not isinstance(error, MCPError) or error.code == types.INTERNAL_ERROR
            return kind(f"it answered with HTTP {status}{'' if is_stock else f' ({one_line(said, 300)})'}")
        if isinstance(error, MCPError) and error.code != types.PARSE_ERROR:
            return ToolError(said)
        return OutcomeUnknownError(f"its answer cannot be read ({type(error).__name__}: {one_line(said, 300)})")


@contextlib.asynccontextmanager
async def _watched(transport: Transport, on_end: Callable[[], None]) -> AsyncIterator[Any]:
    """Report when the transport ends. The SDK would only fail the next call, whose outcome would be unknown."""
    to_client, incoming = anyio.create_memory_object_stream[Any]()
    async with to_client, incoming, transport as (from_server, outgoing), anyio.create_task_group() as tasks:

        async def pass_on() -> None:
            with contextlib.suppress(anyio.BrokenResourceError), to_client:
                async for message in from_server:
                    await to_client.send(message)
                on_end()

        tasks.start_soon(pass_on)
        yield incoming, outgoing
        tasks.cancel_scope.cancel()


def _collect_statuses() -> list[int]:
    _statuses.set([])
    return _statuses.get()


class _CappedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                raise _TooLargeError(TOO_LARGE)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _on_response(response: httpx2.Response) -> None:
    """Record the status, bookmark a call's stream, and limit a plain answer, which the SDK does not."""
    is_stream = response.headers.get("content-type", "").lower().startswith("text/event-stream")
    if not is_stream and isinstance(response.stream, httpx2.AsyncByteStream):
        response.stream = _CappedStream(response.stream)
    if response.request.method == "POST":
        _statuses.get([]).append(response.status_code)
        if is_stream and (call := _bookmarked.get()) and isinstance(response.stream, httpx2.AsyncByteStream):
            response.stream = BookmarkingStream(response.stream, response.request, *call)


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
