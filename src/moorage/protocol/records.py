"""The operations on what has been recorded: usage, requests, search, and copies of sessions."""

from typing import Annotated, Literal

from msgspec import Meta

from moorage.core.values import RequestStatus, SessionInfo, Value
from moorage.protocol.base import MAX_PAGE_ROWS, Command, Id, Needs, Operation, Seq, SessionCommand

MAX_USAGE_ROWS = 100_000


class UsageRow(Value, frozen=True, kw_only=True):
    """`cost` is the sum of the known costs in US dollars, and `unpriced` counts the requests that it leaves out.

    A session's row includes its child agents, and has its `title` unless it was deleted. The fields from `sessionId` on
    are set in a row that is one request.
    """

    key: str
    requests: int
    input: int
    cache_read: int
    cache_write: int
    output: int
    cache_hit_rate: float | None
    cost: float | None
    unpriced: int
    title: str | None = None
    session_id: str | None = None
    connection: str | None = None
    provider: str | None = None
    model: str | None = None
    kind: str | None = None
    status: RequestStatus | None = None
    at: float | None = None


class UsageReport(Value, frozen=True, kw_only=True):
    rows: tuple[UsageRow, ...]
    total: UsageRow


class UsageQuery(Operation[UsageReport], frozen=True, kw_only=True):
    """Tokens and cost since a Unix time, in the latest `limit` groups. `utcOffset`, in seconds, places the days.

    With a `sessionId`, only that session's own requests count, unless `includeChildren` is set.
    """

    operation = "usage.query"
    access = "read"
    by: Literal["session", "model", "day", "kind", "request", "project"] = "request"
    session_id: Id | None = None
    include_children: bool = False
    since: float = 0
    utc_offset: Annotated[int, Meta(ge=-86400, le=86400)] = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_USAGE_ROWS)] = MAX_PAGE_ROWS


class RequestBody(Value, frozen=True, kw_only=True):
    body: str
    sha256: str


class RequestQuery(Operation[RequestBody], frozen=True, kw_only=True):
    """The exact body of the request that event `seq` logged, checked against its hash."""

    operation = "request.query"
    access = "read"
    session_id: Id
    seq: Seq


class ContextPart(Value, frozen=True, kw_only=True):
    name: str
    tokens: int


class Context(Value, frozen=True, kw_only=True):
    window: int | None
    last_counted: int | None
    parts: tuple[ContextPart, ...]


class ContextQuery(Operation[Context], frozen=True, kw_only=True):
    """What fills the next request, by estimate, and the tokens that the provider counted in the last."""

    operation = "context.query"
    access = "read"
    session_id: Id


class SearchHit(Value, frozen=True, kw_only=True):
    """`seq` is the event that matches. `view.query` finds its item, given it as `eventSeq`."""

    session: SessionInfo
    seq: int
    snippet: str


class SearchHits(Value, frozen=True, kw_only=True):
    """`terms` are the words and phrases that were looked for, and `total` counts the sessions on all pages."""

    hits: tuple[SearchHit, ...]
    terms: tuple[str, ...] = ()
    total: int = 0
    cursor: str | None = None


class SessionSearch(Operation[SearchHits], frozen=True, kw_only=True):
    """Sessions with a title, message, call or result that has every word or "quoted phrase", the best first.

    Pass a result's `cursor` for the next page. `project` is as in `session.list`.
    """

    operation = "session.search"
    access = "read"
    query: Annotated[str, Meta(max_length=10_000)]
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_ROWS)] = 50
    project: str | None = None
    cursor: str | None = None


class SessionFork(SessionCommand[SessionInfo], frozen=True, kw_only=True):
    """A new session with the conversation up to the end of a turn, by default the last finished one.

    With `worktree`, it works in a new worktree that has the files as they were then.
    """

    operation = "session.fork"
    access = "drive"
    turn_id: Id | None = None
    worktree: bool = False

    def needs(self) -> Needs:
        return Needs(session_id=self.session_id, full_access_for=("Making a worktree",) if self.worktree else ())


class Exported(Value, frozen=True, kw_only=True):
    path: str
    events: int


class SessionExport(Operation[Exported], frozen=True, kw_only=True):
    """Writes a session's events, requests and blobs to the absolute `path`."""

    operation = "session.export"
    access = "local"
    session_id: Id
    path: str


class SessionImport(Command[SessionInfo], frozen=True, kw_only=True):
    """Reads an export into an idle session that works in `cwd`. It keeps its id, unless that is taken."""

    operation = "session.import"
    access = "local"
    path: str
    cwd: str
    environment: dict[str, str] | None = None


class Blob(Value, frozen=True, kw_only=True):
    data: bytes


class BlobQuery(Operation[Blob], frozen=True, kw_only=True):
    """The bytes that an event of this session names by their hash: an image, or a file before or after an edit.

    A file that git ignores is not served.
    """

    operation = "blob.query"
    access = "read"
    session_id: Id
    blob: Id
