"""The values that events and operations are made of.

They are stored in the log and sent to clients, so fields are only ever added, and always with a default. A set of names
that may grow (a status, a kind, a code) is `Open`, so that old clients can read it.
"""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, TypeVar, get_args

from msgspec import Meta, Struct
from msgspec.structs import replace

if TYPE_CHECKING:
    _Names = TypeVar("_Names")
    Open = Annotated[_Names, "open"]
else:

    class Open:
        """`Open[Literal[…]]` is that `Literal` to a type checker, and any string to a decoder."""

        def __class_getitem__(cls, names: object) -> type[str]:
            return str


Mode = Literal["read-only", "ask", "auto-edit", "auto", "full"]
MODES: tuple[Mode, ...] = get_args(Mode)
Effort = Literal["default", "none", "minimal", "low", "medium", "high", "xhigh", "max"]
Outcome = Literal["completed", "failed", "cancelled"]
WorkStatus = Open[Literal["idle", "running", "waiting", "paused", "set_aside"]]
Attention = Open[Literal["needs_input", "working", "finished", "failed", "stopped", "settled", "snoozed"]]
TurnStatus = Open[Literal["queued", "running", "waiting", "paused", Outcome]]
TurnKind = Open[Literal["message", "continuation", "compact"]]
RequestStatus = Open[Literal["ok", "failed", "aborted", "interrupted"]]
CallStatus = Open[Literal["ok", "error", "denied", "cancelled", "unknown"]]
ShortfallKind = Open[Literal["failed", "limit", "cancelled"]]
InteractionKind = Open[Literal["approval", "question", "plan", "resume", "secret", "link"]]

SCHEDULED = "automation"  # the origin of a prompt that the host sent on a schedule
PROMPT_ORIGINS = ("user", SCHEDULED, "parent")
STOPPED = "It was stopped."  # the reason that a feature is given for a stop
MAX_TIMEOUT_SECONDS = 365 * 86400


class Value(Struct, frozen=True, rename="camel"):
    pass


class BaseEvent(Value, frozen=True, kw_only=True, tag_field="type"):
    """`seq` counts from 1 and `at` is Unix time. Both are set when the event is committed."""

    seq: int = 0
    at: float = 0.0


class FeatureEvent(BaseEvent, frozen=True, kw_only=True):
    """The base of a feature's own events. Give each a `tag` such as "deploy.started"."""

    is_progress: ClassVar[bool] = False  # it can start, advance or end work for which a slice `keeps_running`

    @property
    def ends_work(self) -> bool:
        """Whether it ends such work without a person's doing, which is worth a notification."""
        return False

    @property
    def suspends_work(self) -> bool:
        """Whether it puts such work on hold, with more left to do."""
        return False


class Failure(Value, frozen=True, kw_only=True):
    code: str
    message: str


class Shortfall(Failure, frozen=True, kw_only=True):
    """Why work did not succeed, though its last turn completed. Its `kind` is failed, limit or cancelled.

    Work that `isSuspended` was put on hold, and can be resumed.
    `topic` is that of the transcript's notice which says the same, if there is one.
    """

    kind: ShortfallKind = "failed"
    is_suspended: bool = False
    topic: str | None = None


class Placement(Value, frozen=True, kw_only=True):
    """The linked `machine` on which a session's turns run, and the folder there, if one was named.

    `inWorktree` it works on a copy of the session's own project: its last commit or, `withChanges`, its files.
    """

    machine: str
    label: str
    access: Mode
    path: str | None = None
    in_worktree: bool = False
    with_changes: bool = True
    model: str | None = None


class Origin(Value, frozen=True, kw_only=True):
    """The link by which another machine started a session, or the session above it."""

    pairing_id: str
    label: str
    access: Mode


class Settings(Value, frozen=True, kw_only=True):
    """A session's settings. `tools` is an exact list, or null for the default tools.

    `engine` names an outside agent that takes the model's place. `prompt` is added to the system prompt. `allow` and
    `deny` are rules that apply in addition to the configured ones, to the session and its child agents.
    """

    model: str
    mode: Mode
    tools: tuple[str, ...] | None = None
    add_dirs: tuple[str, ...] = ()
    effort: Effort | None = None
    engine: str | None = None
    prompt: str = ""
    placement: Placement | None = None
    origin: Origin | None = None
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    preset: str = ""  # the named agent that a child was started as
    editor_dirs: tuple[str, ...] = ()  # those of `add_dirs` that only an editor asked for


class Sender(Value, frozen=True, kw_only=True):
    """The remote caller that started some work. That work never runs in a mode above its `access`."""

    pairing_id: str
    access: Mode


class Limits(Value, frozen=True, kw_only=True):
    """Limits on a turn, and on the work that follows from it: a goal's further turns, and child agents.

    `maxSteps` applies to each turn, and `maxCost` is in US dollars. An `unattended` turn has its approvals denied. The
    host sets `sender`, and `automationId` for the run of an automation. `maxWaitSeconds` limits each wait for a
    provider that is down. Nobody is waiting for a `detached` turn, so it also waits for a server that has never
    answered. With an `outputSchema`, a turn completes only if its answer is JSON that fits that JSON Schema.
    """

    max_steps: Annotated[int, Meta(ge=1)] | None = None
    timeout_seconds: Annotated[float, Meta(gt=0, le=MAX_TIMEOUT_SECONDS)] | None = None
    max_cost: Annotated[float, Meta(gt=0)] | None = None
    max_wait_seconds: Annotated[float, Meta(gt=0, le=MAX_TIMEOUT_SECONDS)] | None = None
    unattended: bool = False
    sender: Sender | None = None
    automation_id: str | None = None
    detached: bool = False
    output_schema: dict[str, Any] | None = None

    def sent_by(self, sender: Sender | None) -> "Limits":
        """Overwrite the fields that only the host may set."""
        return replace(self, sender=sender, automation_id=None)


class McpServer(Value, frozen=True, kw_only=True):
    """An MCP server: either a `command` with its arguments and `env`, or a `url` with its `headers`."""

    name: str
    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}


class Image(Value, frozen=True, kw_only=True):
    """An image. `blob` is the SHA-256 of its stored bytes."""

    media_type: str
    blob: str


class AttachedFile(Value, frozen=True, kw_only=True):
    """A file that was attached to a message, as the text that the model got."""

    name: str
    text: str


class Seen(Value, frozen=True, kw_only=True):
    """What a call showed the model of the file at `path`, whose content then had the SHA-256 `digest`.

    A read gives the first and last of the `lines` shown, and sets `isCut` if text within them was left out. A write has
    no `lines`: the model wrote the whole content, or edited the content whose digest is `editedFrom`.
    """

    path: str
    digest: str
    lines: tuple[int, int] | None = None
    reaches_end: bool = False
    is_cut: bool = False
    edited_from: str | None = None


class Message(Value, frozen=True, kw_only=True):
    """A message in the inbox. A turn takes the id of the message that starts it.

    `origin` is user, automation or parent for a prompt. For a message from the host it is goal, job, agent, link or
    retry.
    """

    id: str
    text: str
    images: tuple[Image, ...] = ()
    steer: bool = False
    origin: str = "user"
    limits: Limits | None = None


class ToolSpec(Value, frozen=True, kw_only=True):
    name: str
    description: str
    parameters: dict[str, Any]


class ToolCall(Value, frozen=True, kw_only=True):
    """A tool call, with Moorage's own tool and argument names. `arguments` may be invalid JSON.

    If the model used other names, `sentName` and `sentArguments` hold what it wrote. Those, `providerId` and `replay`
    are sent back to that model.
    """

    id: str
    name: str
    arguments: str
    provider_id: str | None = None
    replay: str | None = None
    sent_name: str | None = None
    sent_arguments: str | None = None


class Usage(Value, frozen=True, kw_only=True):
    """The tokens of one request. `input` excludes those that were read from or written to the cache."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write


class Quirks(Value, frozen=True, kw_only=True):
    """What a model's server has revealed by refusing requests: the options that it lacks, and its limits."""

    refused: tuple[str, ...] = ()
    efforts: tuple[str, ...] | None = None
    max_output_tokens: int | None = None


class Question(Value, frozen=True, kw_only=True):
    question: str
    options: tuple[str, ...] = ()


class LinkRequest(Value, frozen=True, kw_only=True):
    """What an agent wants linked: a `url`, a `machine` by its id, or neither, which leaves the choice to the user."""

    url: str | None = None
    machine: str | None = None
    hint: str = ""
    access: Mode = "auto"


class Interaction(Value, frozen=True, kw_only=True):
    """A request that only a person can answer. `kind` is approval, question, plan or resume.

    `detail` is the exact command or diff. An approval is valid only while the call's `fingerprint` is unchanged.
    `rules` are what an answer for the session or the project would allow from then on. A child agent's interaction also
    appears in its ancestors, with the child's `sessionId` and its name as `agent`. An approval `isConfined` if the call
    stays within the session's sandbox and folders. Only a caller with full access can give any other.
    """

    id: str
    session_id: str
    kind: InteractionKind
    title: str
    turn_id: str | None = None
    call_id: str | None = None
    tool: str | None = None
    reason: str = ""
    detail: str = ""
    questions: tuple[Question, ...] = ()
    fingerprint: str = ""
    rules: tuple[str, ...] = ()
    agent: str | None = None
    is_confined: bool = False
    link: LinkRequest | None = None  # makes it a side interaction, which holds up no turn


class Answer(Value, frozen=True, kw_only=True):
    """`answers` has one text for each question. `message` tells the model why it was denied.

    `scope` is how long an approval lasts. `mode` is what an accepted plan raises the session to.
    """

    allow: bool
    answers: tuple[str, ...] = ()
    message: str = ""
    scope: Literal["once", "session", "project"] = "once"
    mode: Mode = "auto"


class SessionInfo(Value, frozen=True, kw_only=True):
    """`status` is idle, running, waiting (for a person), paused (by the provider) or set_aside (see `reason`).

    A session is also running between turns, while its goal is active or its child agents work. `attention` is
    needs_input, working, finished, failed, stopped, settled (it has been quiet for a while) or snoozed. `outcome` is
    how its latest work ended.

    Only a listing, a search and `session.find` give the fields from `isUnread` on. That one says that nobody has seen
    the outcome. `project` is the main checkout of the repository that `cwd` is in, or else `cwd`. `worktree` is the
    linked worktree that `cwd` is in, if any.
    """

    id: str
    title: str
    status: WorkStatus
    cwd: str
    model: str
    mode: Mode
    archived: bool
    created_at: float
    updated_at: float
    last_seq: int
    reason: str | None = None
    attention: Attention = "settled"
    snoozed_until: float | None = None
    parent_id: str | None = None
    outcome: Open[Outcome] | None = None
    is_unread: bool = False
    project: str = ""
    branch: str | None = None
    worktree: str | None = None


class TurnInfo(Value, frozen=True, kw_only=True):
    """`status` is queued, running, waiting or paused, and then completed, failed or cancelled.

    A paused turn tries its provider again at `retryAt`, and its `error` says why it waits.
    """

    id: str
    status: TurnStatus
    steps: int = 0
    answer: str = ""
    error: Failure | None = None
    retry_at: float | None = None
