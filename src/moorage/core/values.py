"""The values that events and operations are made of.

They are stored in the log and sent to clients, so a field is only ever added, and with a default.
A set of names that will grow (a status, a kind, a code) is a plain string, which old clients can read.
"""

from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct

Mode = Literal["read-only", "ask", "auto-edit", "auto", "full"]
MODES: tuple[Mode, ...] = get_args(Mode)
Outcome = Literal["completed", "failed", "cancelled"]

MAX_TIMEOUT_SECONDS = 365 * 86400


class Value(Struct, frozen=True, rename="camel"):
    pass


class Failure(Value, frozen=True, kw_only=True):
    code: str
    message: str


class Settings(Value, frozen=True, kw_only=True):
    """What stays with a session. `tools` is an exact list, or null for the default tools."""

    model: str
    mode: Mode
    tools: tuple[str, ...] | None = None
    add_dirs: tuple[str, ...] = ()


class Limits(Value, frozen=True, kw_only=True):
    """Bounds on one turn. `maxCost` is in US dollars. An `unattended` turn has its approvals denied."""

    max_steps: Annotated[int, Meta(ge=1)] | None = None
    timeout_seconds: Annotated[float, Meta(gt=0, le=MAX_TIMEOUT_SECONDS)] | None = None
    max_cost: Annotated[float, Meta(gt=0)] | None = None
    unattended: bool = False


class Image(Value, frozen=True, kw_only=True):
    """A picture, by the SHA-256 of its stored bytes."""

    media_type: str
    blob: str


class Message(Value, frozen=True, kw_only=True):
    """An item of the inbox. A turn takes the id of the message that opens it."""

    id: str
    text: str
    images: tuple[Image, ...] = ()
    steer: bool = False


class ToolSpec(Value, frozen=True, kw_only=True):
    name: str
    description: str
    parameters: dict[str, Any]


class ToolCall(Value, frozen=True, kw_only=True):
    """`arguments` is the model's text, which may not be JSON. `providerId` and `replay` go back to its origin."""

    id: str
    name: str
    arguments: str
    provider_id: str | None = None
    replay: str | None = None


class Usage(Value, frozen=True, kw_only=True):
    """Tokens of one request. `input` leaves out those that were read from or written to the cache."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write


class Question(Value, frozen=True, kw_only=True):
    question: str
    options: tuple[str, ...] = ()


class Interaction(Value, frozen=True, kw_only=True):
    """Something that only a person can settle. `kind` is approval, question, plan or resume.

    `detail` is the exact command or diff. An approval holds only while the call's `fingerprint` is unchanged.
    `rules` are what an answer for the session or the project would allow from then on.
    """

    id: str
    session_id: str
    kind: str
    title: str
    turn_id: str | None = None
    call_id: str | None = None
    tool: str | None = None
    reason: str = ""
    detail: str = ""
    questions: tuple[Question, ...] = ()
    fingerprint: str = ""
    rules: tuple[str, ...] = ()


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
    """`status` is idle, running, waiting (for a person), paused (by the provider) or set_aside (see `reason`)."""

    id: str
    title: str
    status: str
    cwd: str
    model: str
    mode: Mode
    archived: bool
    created_at: float
    updated_at: float
    last_seq: int
    reason: str | None = None


class TurnInfo(Value, frozen=True, kw_only=True):
    """`status` is queued, running, waiting or paused, and then completed, failed or cancelled."""

    id: str
    status: str
    steps: int = 0
    answer: str = ""
    error: Failure | None = None


class Snapshot(Value, frozen=True, kw_only=True):
    """A session as of `session.lastSeq`. `turn` is the open turn, or else the last one."""

    session: SessionInfo
    turn: TurnInfo | None
    queue: tuple[Message, ...]
    interactions: tuple[Interaction, ...]
