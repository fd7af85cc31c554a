"""Every request that can cross a link, and its result.

`work` is the caller's own session id. The called machine derives its session's id from that and the link, so a link
cannot name anyone else's session. Whoever relays a request can replay it, so a repeat has no further effect.
The other machine may run another release, so tags and field names never change.
"""

from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Struct

from moorage.core import events as ev
from moorage.core.values import Answer, Failure, Interaction, Limits, Mode, TurnInfo
from moorage.features.links.api import Code
from moorage.protocol.base import Done, Id, Seq
from moorage.protocol.pairing import MAX_LABEL_CHARACTERS, Token
from moorage.protocol.turns import Images

MAX_REQUEST_BYTES = 4 << 20  # a gateway's limit at /mcp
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


class RemoteRequest(Struct, Generic[R], frozen=True):
    """`R` is the type of its result."""


class Ping(RemoteRequest[Done], frozen=True, tag="Hello"):
    """Checks that the machine is reachable and holds its key."""


class SignedIn(Struct, frozen=True, kw_only=True):
    pairing_id: Id
    label: Label
    access: Mode
    seconds: Annotated[float, Meta(ge=0, le=2**30)]  # a duration, since the two clocks may differ
    is_fenced: bool = False


class RedeemCode(RemoteRequest[SignedIn], frozen=True, tag="SignIn"):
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
    """A piece of a git pack. The last piece goes with `CreateSession`."""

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
    """Creates an idle session in the subfolder `inner` of `path` or, with `copy`, of a new worktree."""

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
    """Stops the work. A message of that turn that arrives later is dropped."""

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
    """Returns the events after `after`, waiting up to `FOLLOW_SECONDS` for one."""

    work: Id
    after: Seq


class CollectedPatch(Struct, frozen=True):
    data: bytes
    tree: GitName


class CollectPatch(RemoteRequest[CollectedPatch], frozen=True, tag="Collect"):
    work: Id
    since: GitName


AnonymousRequest = Ping | RedeemCode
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
