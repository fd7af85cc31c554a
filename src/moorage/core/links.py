"""Link cards, and work that runs on a linked machine, as a session's log knows them."""

from msgspec import Struct, field

from moorage.core.values import Answer, BaseEvent, Interaction, Mode, Value


class Card(Struct, frozen=True):
    """An interaction of the kind link. It holds up no turn, and `is_noticed` once the user has written since."""

    asked: Interaction
    status: str = "pending"
    text: str = ""
    is_noticed: bool = False


class CardSettled(BaseEvent, frozen=True, kw_only=True, tag="card.settled"):
    """A link card ended as linked, declined, failed or cancelled. `text` names the machine, or gives the reason."""

    interaction_id: str
    status: str
    text: str = ""


class Delegation(Value, frozen=True, kw_only=True):
    """How far a session and its counterpart on a linked machine, `sessionId` in `cwd`, have told each other.

    That one has been sent this log's messages through `sentSeq`, and its own log has been copied through `seenSeq`.
    `answers` have yet to reach it. `tree` is its files when the last `patch` was made, if it works on a copy.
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


class DelegationChanged(BaseEvent, frozen=True, kw_only=True, tag="delegation.changed"):
    """A session that runs on a linked machine has begun there, or has sent or heard something."""

    delegation: Delegation
