"""The events and operations of links to other machines.

A pairing code must not end up in a receipt, so the operations that carry one are not commands. If one is sent again
with the same `attemptId`, it succeeds even though the code has been spent.
"""

from typing import Annotated, Literal

from msgspec import Meta, field

from moorage.core.ids import new_id
from moorage.core.values import Answer, FeatureEvent, Mode, Open, SessionInfo, Value
from moorage.protocol.base import Command, Id, Operation
from moorage.protocol.pairing import MAX_CODE_CHARACTERS

MAX_ADDRESSES = 8
MAX_ADDRESS_CHARACTERS = 300
MAX_SEAL_CHARACTERS = 1000

# The `Authorization` schemes that mark a linked machine's request at a gateway's /mcp.
SIGNING_IN = "Moorage-Code"
SIGNED_IN = "Moorage-Link"

Addresses = Annotated[
    tuple[Annotated[str, Meta(max_length=MAX_ADDRESS_CHARACTERS)], ...], Meta(max_length=MAX_ADDRESSES)
]
Code = Annotated[str, Meta(max_length=MAX_CODE_CHARACTERS)]

CardStatus = Open[Literal["linked", "declined", "failed", "cancelled"]]

LinkStatus = Open[Literal["ready", "unreachable", "expired", "revoked", "unfenced"]]


class CardSettled(FeatureEvent, frozen=True, kw_only=True, tag="card.settled"):
    """A link request ended as linked, declined, failed or cancelled. `text` names the machine, or gives the reason."""

    interaction_id: str
    status: CardStatus
    text: str = ""


class Delegation(Value, frozen=True, kw_only=True):
    """What has passed between a session and its counterpart on a linked machine, which is `sessionId` in `cwd`.

    The counterpart has this log's messages through `sentSeq`, and its own log has been copied here through `seenSeq`.
    `answers` have yet to reach it. If it works on a copy, `tree` is the git tree of its files as of the last `patch`.
    `patchProblem` says why the last turn's changes did not come back.
    """

    owner_id: str
    pairing_id: str
    session_id: str
    cwd: str
    mode: Mode
    sent_seq: int = 0
    seen_seq: int = 0
    answers: dict[str, Answer] = field(default_factory=dict)
    tree: str | None = None
    patch: str | None = None
    patch_problem: str = ""
    cost: float = 0.0
    tokens: int = 0


class DelegationChanged(FeatureEvent, frozen=True, kw_only=True, tag="delegation.changed"):
    """A session that runs on a linked machine has begun there, or has sent or received something."""

    delegation: Delegation


class MachineInfo(Value, frozen=True, kw_only=True):
    """`id` is the fingerprint of the public `key`."""

    id: str
    label: str
    key: bytes


class MachineQuery(Operation[MachineInfo], frozen=True):
    """This root's id, label and public key."""

    operation = "machine.query"
    access = "read"


class LinkInfo(Value, frozen=True, kw_only=True):
    """`direction` is out for a machine that this one may hand work to, and in for one that may hand work here.

    `status` is ready, unreachable, expired, revoked or unfenced. `owedStops` have yet to reach the machine.
    """

    id: str
    label: str
    direction: Open[Literal["out", "in"]]
    access: Mode
    status: LinkStatus
    expires_at: float
    addresses: tuple[str, ...] = ()
    owed_stops: int = 0


class LinkListing(Value, frozen=True, kw_only=True):
    links: tuple[LinkInfo, ...]


class LinkList(Operation[LinkListing], frozen=True, kw_only=True):
    """The links in both directions. With `probe`, each machine is contacted first, to refresh its status."""

    operation = "link.list"
    access = "read"
    probe: bool = False


class LinkAdd(Operation[LinkInfo], frozen=True, kw_only=True):
    """Links the machine that made the `code`, at those `addresses` where it answers, with at most `mode` access."""

    operation = "link.add"
    access = "owner"
    addresses: Addresses
    code: Code
    mode: Mode = "full"
    attempt_id: Id = field(default_factory=new_id)

    def __repr__(self) -> str:
        return f"LinkAdd({self.addresses})"


class LinkRemove(Command[LinkInfo], frozen=True, kw_only=True):
    """Ends a link and its work. In every operation, `machine` is a label, an id or a unique prefix of an id."""

    operation = "link.remove"
    access = "owner"
    machine: Id
    direction: Literal["out", "in"] = "out"


class CardOutcome(Value, frozen=True, kw_only=True):
    """`status` is linked, declined or failed."""

    status: CardStatus
    text: str


class LinkAnswer(Operation[CardOutcome], frozen=True, kw_only=True):
    """Answers an interaction of the kind link. `interaction.answer` can only decline one.

    To link, give the `code`; `addresses` and `mode` default to the request's. To use an `existing` link, give its
    `machine` unless the request names it.
    """

    operation = "link.answer"
    access = "owner"
    interaction_id: Id
    choice: Literal["link", "existing", "decline"]
    addresses: Addresses = ()
    code: Code = ""
    mode: Mode | None = None
    machine: Id | None = None
    attempt_id: Id = field(default_factory=new_id)

    def __repr__(self) -> str:
        return f"LinkAnswer({self.interaction_id}, {self.choice})"


class LinkSessionCreate(Command[SessionInfo], frozen=True, kw_only=True):
    """Makes a session whose turns run on a linked machine, in a copy of the git project at `cwd` or else in its `path`.

    With `inWorktree`, `path` only says where that machine has the project. `model` is one of that machine's.
    """

    operation = "link.session.create"
    access = "owner"
    machine: Id
    cwd: str
    path: str | None = None
    in_worktree: bool = False
    with_changes: bool = True
    model: str | None = None
    mode: Mode | None = None
    tools: tuple[str, ...] | None = None


class SealedReply(Value, frozen=True, kw_only=True):
    body: bytes
    is_refusal: bool = False


class LinkReceive(Operation[SealedReply], frozen=True, kw_only=True):
    """A gateway passes on another machine's encrypted request. With no `body`, only the `seal` is checked."""

    operation = "link.receive"
    access = "local"
    seal: Annotated[str, Meta(max_length=MAX_SEAL_CHARACTERS)]
    body: bytes | None
    is_sign_in: bool = False
    environment: dict[str, str] | None = None
