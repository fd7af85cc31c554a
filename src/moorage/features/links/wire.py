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
ReportedEvent = ev.AssistantMessage | ev.ToolDispatched | ev.ToolFinished | ev.HostWarning


class RemoteResponse(Struct, Generic[R], frozen=True):
    result: R | None = None
    error: Failure | None = None


class RemoteRequest(Struct, Generic[R], frozen=True, tag=True):
    """The base names the result."""


class Ping(RemoteRequest[Done], frozen=True, tag="Hello"):
    """Only the key's owner can answer it."""


class SignedIn(Struct, frozen=True, kw_only=True):
    pairing_id: Id
    label: Label
    access: Mode
    seconds: Annotated[float, Meta(ge=0, le=2**30)]  # not a time, since two clocks may differ
    is_fenced: bool = False


class SignIn(RemoteRequest[SignedIn], frozen=True, tag="SignIn"):
    code: Code
    token: Annotated[Token, Meta(min_length=32)]
    label: Label
    access: Mode


class SignOut(RemoteRequest[Done], frozen=True, tag="SignOut"):
    pass


class ProjectDescription(Struct, frozen=True, kw_only=True):
    """A repository on the calling machine. It has a `path_from_home` if it lies in the home folder."""

    path: str
    path_from_home: str | None
    remotes: tuple[str, ...]
    commits: Annotated[tuple[GitName, ...], Meta(max_length=MAX_COMMITS)]


class ProjectLocation(Struct, frozen=True):
    """The same repository on the linked machine, and those of the commits that it has."""

    path: str
    commits: tuple[GitName, ...]


class LocateProject(RemoteRequest[ProjectLocation], frozen=True, tag="Locate"):
    project: ProjectDescription
    path: str | None


class UploadPiece(RemoteRequest[Done], frozen=True, tag="Upload"):
    """A piece of a git pack, ahead of the `CreateSession` that has its last."""

    offset: Seq
    data: bytes


class CopySpec(Struct, frozen=True, kw_only=True):
    """The files to work on: the commit `head`, changed to `tree`. `digest` is of the whole pack."""

    head: GitName
    tree: GitName
    digest: bytes
    last_piece: UploadPiece


class CreatedSession(Struct, frozen=True):
    session_id: Id
    cwd: str
    tree: GitName | None


class CreateSession(RemoteRequest[CreatedSession], frozen=True, kw_only=True, tag="Begin"):
    """Makes the session, in the folder `inner` of `path` or of a `copy`. It does nothing until it is sent a message."""

    work: Id
    path: str
    inner: str = ""
    copy: CopySpec | None = None
    mode: Mode
    model: str | None
    tools: tuple[str, ...] | None
    prompt: str


class SendMessage(RemoteRequest[Done], frozen=True, kw_only=True, tag="Send"):
    work: Id
    turn_id: Id
    message_id: Id
    text: str
    images: Images
    limits: Limits


class ChangeMode(RemoteRequest[Done], frozen=True, tag="SetMode"):
    work: Id
    change_id: Id
    mode: Mode


class AnswerInteraction(RemoteRequest[Done], frozen=True, tag="Respond"):
    work: Id
    interaction_id: Id
    answer: Answer


class StopTurn(RemoteRequest[Done], frozen=True, tag="Stop"):
    """A message of that turn which arrives later is dropped."""

    work: Id
    turn_id: Id


class ProgressReport(Struct, frozen=True, kw_only=True):
    """`ended` is the last turn, once the session is idle and this report has reached the end of its log."""

    events: tuple[ReportedEvent, ...]
    through: Seq
    asked: tuple[Interaction, ...]
    ended: TurnInfo | None
    has_jobs: bool
    cost: Annotated[float, Meta(ge=0, le=1e9)]
    tokens: Seq


class FollowSession(RemoteRequest[ProgressReport], frozen=True, tag="Follow"):
    """Waits up to `FOLLOW_SECONDS` for news."""

    work: Id
    after: Seq


class CollectedPatch(Struct, frozen=True):
    data: bytes
    tree: GitName


class CollectPatch(RemoteRequest[CollectedPatch], frozen=True, tag="Collect"):
    work: Id
    since: GitName


AnonymousRequest = Ping | SignIn
SignedInRequest = (
    Ping
    | SignOut
    | LocateProject
    | UploadPiece
    | CreateSession
    | SendMessage
    | ChangeMode
    | AnswerInteraction
    | StopTurn
    | FollowSession
    | CollectPatch
)
