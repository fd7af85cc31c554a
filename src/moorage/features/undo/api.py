"""The operations on the file changes of a session's turns, and on the trash."""

from typing import TYPE_CHECKING, Annotated, Literal, Protocol

from msgspec import Meta, field

from moorage.core.values import AttachedFile, Image, Value
from moorage.protocol.base import Command, Id, Needs, Operation, SessionCommand

if TYPE_CHECKING:
    from moorage.core.state import SessionState

MAX_TRASH_ROWS = 50_000

TurnCount = Annotated[int, Meta(ge=1)]


class TurnChanges(Value, frozen=True, kw_only=True):
    """`number` counts the session's turns from 1. `patch` is null if a checkpoint failed or has been dropped."""

    turn_id: str
    number: int
    files: tuple[str, ...] = ()
    patch: str | None = None


class Changes(Value, frozen=True, kw_only=True):
    turns: tuple[TurnChanges, ...]


class SessionDiff(Operation[Changes], frozen=True, kw_only=True):
    """The file changes of each turn that made any and has not been undone, for the latest 100."""

    operation = "session.diff"
    access = "read"
    session_id: Id


class RevertedTurn(Value, frozen=True, kw_only=True):
    id: str
    number: int
    prompt: str


class Reverted(Value, frozen=True, kw_only=True):
    """Paths are relative to the workspace if they lie there, and a folder ends in a slash.

    `turnId` is the last of `turns`. `restored` are the paths that were changed. Of those, `deleted` are gone and
    `merged` keep someone else's edits. `kept` were left alone, and so were `unsaved`, whose other version was never
    saved. `reasons` has the cause for each: changed, unsure, only_copy, read_only or unsaved. `notes` say how to get
    back lost commits or a moved folder. Undo never writes to git, so `movedHeads` say how to take back the turn's
    commits and changes of branch. `trashed` counts the versions that went to the trash.
    Without `hasCheckpoint`, some of the changes were not recorded. With `keepsConversation`, only files changed.
    """

    turn_id: str
    turns: tuple[RevertedTurn, ...] = ()
    restored: tuple[str, ...] = ()
    deleted: tuple[str, ...] = ()
    merged: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    unsaved: tuple[str, ...] = ()
    reasons: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    moved_heads: tuple[str, ...] = ()
    trashed: int = 0
    has_checkpoint: bool = True
    keeps_conversation: bool = False

    @property
    def is_complete(self) -> bool:
        return self.has_checkpoint and not (self.kept or self.unsaved or self.notes)


class SessionUndo(SessionCommand[Reverted], frozen=True, kw_only=True):
    """Takes back an idle session's last `turns`: their file changes, and their place in the conversation.

    With `turnId`, it is refused unless that is still the last turn.
    """

    operation = "session.undo"
    access = "drive"
    turns: TurnCount = 1
    turn_id: Id | None = None


class SessionRedo(SessionCommand[Reverted], frozen=True, kw_only=True):
    """Puts back the `turns` that were last undone, unless another has run since. `turnId` is as for undo."""

    operation = "session.redo"
    access = "drive"
    turns: TurnCount = 1
    turn_id: Id | None = None


class UndoPreview(Operation[Reverted], frozen=True, kw_only=True):
    """What an undo or, with `isRedo`, a redo would do now. It changes nothing."""

    operation = "session.previewUndo"
    access = "drive"
    session_id: Id
    turns: TurnCount = 1
    is_redo: bool = False

    def needs(self) -> Needs:
        return Needs(session_id=self.session_id)


class RewindPoint(Value, frozen=True, kw_only=True):
    """The start of a turn. `files` counts those that the turn changed."""

    turn_id: str
    number: int
    prompt: str
    at: float
    files: int = 0


class RewindPoints(Value, frozen=True, kw_only=True):
    points: tuple[RewindPoint, ...]


class RewindList(Operation[RewindPoints], frozen=True, kw_only=True):
    """The prompts to which a session can be rewound, the oldest first."""

    operation = "session.listRewinds"
    access = "read"
    session_id: Id


class RewindPreview(Operation[Reverted], frozen=True, kw_only=True):
    """Which turns and files a rewind to the start of this turn would take back now. It changes nothing."""

    operation = "session.previewRewind"
    access = "drive"
    session_id: Id
    turn_id: Id

    def needs(self) -> Needs:
        return Needs(session_id=self.session_id)


class Rewound(Value, frozen=True, kw_only=True):
    """`prompt`, `images` and `files` are the message that began the turn, for editing and sending again."""

    reverted: Reverted
    prompt: str
    images: tuple[Image, ...] = ()
    files: tuple[AttachedFile, ...] = ()


class SessionRewind(SessionCommand[Rewound], frozen=True, kw_only=True):
    """Takes an idle session's files, its conversation or both back to the start of a turn.

    With `lastTurnId`, it is refused unless that is still the last turn. `session.redo` puts the conversation back.
    """

    operation = "session.rewind"
    access = "drive"
    turn_id: Id
    restore: Literal["both", "conversation", "files"] = "both"
    last_turn_id: Id | None = None


class TrashItem(Value, frozen=True, kw_only=True):
    """One version of a file. `cause` is undo, redo, apply, restore or, for a bundle of lost commits, command.

    An intermediate version is one that a turn wrote and then replaced itself.
    """

    id: str
    path: str
    size: int
    cause: str
    session_id: str | None
    trashed_at: float
    is_intermediate: bool


class TrashListing(Value, frozen=True, kw_only=True):
    items: tuple[TrashItem, ...]
    total: int


class TrashList(Operation[TrashListing], frozen=True, kw_only=True):
    """What undo, redo and apply have replaced or deleted in the last 30 days, the newest first."""

    operation = "trash.list"
    access = "owner"
    folder: str | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_TRASH_ROWS)] = MAX_TRASH_ROWS


class TrashRestored(Value, frozen=True, kw_only=True):
    item: TrashItem
    path: str
    has_replaced: bool


class TrashRestore(Command[TrashRestored], frozen=True, kw_only=True):
    """Writes an item to its own path, or `to` another. A file that is there goes to the trash."""

    operation = "trash.restore"
    access = "owner"
    id: Id
    to: str | None = None


class TrashEmptied(Value, frozen=True, kw_only=True):
    freed_bytes: int


class TrashEmpty(Command[TrashEmptied], frozen=True, kw_only=True):
    """Deletes for good all that is in the trash, and the deleted large files that are kept for undo."""

    operation = "trash.empty"
    access = "owner"


class TurnRewinder(Protocol):
    """What this feature offers to others."""

    async def rewind_copy(self, state: "SessionState", turn_id: str, original: str, copy: str) -> list[str]:
        """Puts the files in `copy`, a fresh copy of the folder `original`, back to how that turn left them.

        Returns the files that could not be put back.
        """
