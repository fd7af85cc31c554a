"""All that a link can ask of a machine. Nothing else crosses a link, which is the first half of the fence.

Work is named by the caller's own session id, from which the machine derives that of its counterpart, so a link cannot
name another's session. Whoever relays a request can repeat it, so each has no further effect the second time.
"""

from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Struct

from moorage.core import events as ev
from moorage.core.values import Answer, Failure, Interaction, Limits, Mode, TurnInfo
from moorage.features.links.api import Code
from moorage.protocol.base import Done, Id, Seq
from moorage.protocol.pairing import MAX_LABEL_CHARACTERS, Token
from moorage.protocol.turns import Images

MAX_REQUEST_BYTES = 4 << 20  # what a gateway takes at /mcp
PIECE_BYTES = 2 << 20
MAX_TRANSFER_BYTES = 64 << 20  # of a project's changes, or of a patch
MAX_COMMITS = 1000
FOLLOW_SECONDS = 15

R = TypeVar("R")

GitName = Annotated[str, Meta(pattern=r"^[0-9a-f]{40}([0-9a-f]{24})?\Z")]
Label = Annotated[str, Meta(max_length=MAX_LABEL_CHARACTERS)]
Mirrored = ev.AssistantMessage | ev.ToolDispatched | ev.ToolFinished | ev.HostWarning


class Reply(Struct, Generic[R], frozen=True):
    result: R | None = None
    error: Failure | None = None


class Ask(Struct, Generic[R], frozen=True, tag=True):
    """The base names the result."""


class Hello(Ask[Done], frozen=True):
    """Only the key's owner can answer it."""


class SignedIn(Struct, frozen=True, kw_only=True):
    pairing_id: Id
    label: Label
    access: Mode
    seconds: Annotated[float, Meta(ge=0, le=2**30)]  # not a time, since two clocks may differ
    is_fenced: bool = False


class SignIn(Ask[SignedIn], frozen=True):
    code: Code
    token: Annotated[Token, Meta(min_length=32)]
    label: Label
    access: Mode


class SignOut(Ask[Done], frozen=True):
    pass


class Project(Struct, frozen=True, kw_only=True):
    """A repository on the calling machine. It has a `path_from_home` if it lies in the home folder."""

    path: str
    path_from_home: str | None
    remotes: tuple[str, ...]
    commits: Annotated[tuple[GitName, ...], Meta(max_length=MAX_COMMITS)]


class Located(Struct, frozen=True):
    """The same repository on the linked machine, and those of the commits that it has."""

    path: str
    commits: tuple[GitName, ...]


class Locate(Ask[Located], frozen=True):
    project: Project
    path: str | None


class Upload(Ask[Done], frozen=True):
    """A piece of a git pack, ahead of the `Begin` that has its last."""

    offset: Seq
    data: bytes


class Copy(Struct, frozen=True, kw_only=True):
    """The files to work on: the commit `head`, changed to `tree`. `digest` is of the whole pack."""

    head: GitName
    tree: GitName
    digest: bytes
    last_piece: Upload


class Begun(Struct, frozen=True):
    session_id: Id
    cwd: str
    tree: GitName | None


class Begin(Ask[Begun], frozen=True, kw_only=True):
    """Makes the session, in the folder `inner` of `path` or of a `copy`. It does nothing until it is sent a message."""

    work: Id
    path: str
    inner: str = ""
    copy: Copy | None = None
    mode: Mode
    model: str | None
    tools: tuple[str, ...] | None
    prompt: str


class Send(Ask[Done], frozen=True, kw_only=True):
    work: Id
    turn_id: Id
    message_id: Id
    text: str
    images: Images
    limits: Limits


class SetMode(Ask[Done], frozen=True):
    work: Id
    change_id: Id
    mode: Mode


class Respond(Ask[Done], frozen=True):
    work: Id
    interaction_id: Id
    answer: Answer


class Stop(Ask[Done], frozen=True):
    """A message of that turn which arrives later is dropped."""

    work: Id
    turn_id: Id


class Report(Struct, frozen=True, kw_only=True):
    """`ended` is the last turn, once the session is idle and this report has reached the end of its log."""

    events: tuple[Mirrored, ...]
    through: Seq
    asked: tuple[Interaction, ...]
    ended: TurnInfo | None
    has_jobs: bool
    cost: Annotated[float, Meta(ge=0, le=1e9)]
    tokens: Seq


class Follow(Ask[Report], frozen=True):
    """Waits up to `FOLLOW_SECONDS` for news."""

    work: Id
    after: Seq


class Patch(Struct, frozen=True):
    data: bytes
    tree: GitName


class Collect(Ask[Patch], frozen=True):
    work: Id
    since: GitName


Greeting = Hello | SignIn
Order = Hello | SignOut | Locate | Upload | Begin | Send | SetMode | Respond | Stop | Follow | Collect
