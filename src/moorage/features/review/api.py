"""The operations that show a session's changes by file, revert them and comment on them."""

from typing import Annotated, Literal

from msgspec import Meta

from moorage.core.values import FeatureEvent, Open, Value
from moorage.protocol.base import Done, EndingCommand, Id, Operation, SessionCommand
from moorage.protocol.turns import TurnAccepted

MAX_COMMENTS = 200
MAX_COMMENT_CHARACTERS = 4000

FilePath = Annotated[str, Meta(min_length=1, max_length=8192)]
LineNumber = Annotated[int, Meta(ge=1, le=2**31)]
Note = Annotated[str, Meta(max_length=MAX_COMMENT_CHARACTERS)]
FileStatus = Literal["new", "modified", "deleted", "renamed"]
Side = Literal["old", "new"]


class ChangedFile(Value, frozen=True, kw_only=True):
    """`path` is relative to the workspace if it lies there. A renamed file also has an `oldPath`.

    `added` and `removed` count lines. `note` says why there are no lines to show, or that the mode changed.
    `version` changes whenever the file's diff does.
    """

    path: str
    status: Open[FileStatus]
    old_path: str | None = None
    is_binary: bool = False
    added: int = 0
    removed: int = 0
    note: str = ""
    version: str = ""

    @property
    def summary(self) -> str:
        status = f"renamed from {self.old_path}" if self.old_path else "" if self.status == "modified" else self.status
        lines = " ".join(f"{mark}{number}" for mark, number in (("+", self.added), ("-", self.removed)) if number)
        return ", ".join(filter(None, [status, "binary" if self.is_binary else lines])) or self.status


class ReviewTurn(Value, frozen=True, kw_only=True):
    id: str
    number: int
    prompt: str
    is_running: bool = False


class ChangedFiles(Value, frozen=True, kw_only=True):
    """`files` are the first 5,000 of `total`, by path. `turns` are all that changed files, whichever was asked for.

    Without `isComplete`, some changes were not recorded or are no longer kept.
    """

    files: tuple[ChangedFile, ...] = ()
    total: int = 0
    turns: tuple[ReviewTurn, ...] = ()
    is_complete: bool = True


class ReviewFiles(Operation[ChangedFiles], frozen=True, kw_only=True):
    """The files that a session has changed, with its running turn, or those of one turn. It holds no lines."""

    operation = "review.files"
    access = "read"
    session_id: Id
    turn_id: Id | None = None


class DiffLine(Value, frozen=True, kw_only=True, omit_defaults=True):
    """`old` and `new` are its numbers on each side: an added line has no `old`, and a removed one no `new`.

    `text` has no line ending, and is cut at 2,000 characters. `lacksNewline` marks a last line that has none.
    """

    text: str
    old: int | None = None
    new: int | None = None
    lacks_newline: bool = False

    @property
    def sign(self) -> str:
        return "+" if self.old is None else "-" if self.new is None else " "


class Hunk(Value, frozen=True, kw_only=True):
    """`header` is git's `@@` line. `id` names the hunk for as long as its lines stay the same."""

    id: str
    header: str
    lines: tuple[DiffLine, ...]


class FileDiff(Value, frozen=True, kw_only=True):
    """At most 20,000 lines. `omittedLines` counts the rest."""

    file: ChangedFile
    hunks: tuple[Hunk, ...] = ()
    omitted_lines: int = 0


class ReviewFile(Operation[FileDiff], frozen=True, kw_only=True):
    """The hunks of one file that `review.files` lists."""

    operation = "review.file"
    access = "read"
    session_id: Id
    path: FilePath
    turn_id: Id | None = None


class RevertedChange(Value, frozen=True, kw_only=True):
    """`trashIds` name the versions that were replaced, for `trash.restore`."""

    path: str
    trash_ids: tuple[str, ...] = ()

    @property
    def way_back(self) -> str:
        return "".join(f" `moorage trash restore {key}` brings it back." for key in self.trash_ids[:1])


class ReviewRevert(SessionCommand[RevertedChange], frozen=True, kw_only=True):
    """Takes one file's change, or one hunk of it, out of the workspace. What it replaces goes to the trash.

    Later edits to the file stay. It is refused if they overlap the change, if a turn is running, or if `version` is
    no longer the file's. The agent is told with its next request.
    """

    operation = "review.revert"
    access = "drive"
    path: FilePath
    turn_id: Id | None = None
    hunk_id: Id | None = None
    version: Id | None = None


class ReviewComment(Value, frozen=True, kw_only=True):
    """A comment on the lines from `line` to `endLine` of one `side`, or with no `line` on the whole file.

    `quote` holds those lines as they were when it was written.
    """

    id: str
    path: str
    text: str
    line: int | None = None
    end_line: int | None = None
    side: Open[Side] = "new"
    turn_id: str | None = None
    quote: str = ""

    @property
    def place(self) -> str:
        if self.line is None:
            return self.path
        lines = f"{self.line}-{self.end_line}" if self.end_line not in (None, self.line) else self.line
        return f"{self.path}:{lines}{' (before the change)' * (self.side == 'old')}"


class ReviewComments(Value, frozen=True, kw_only=True):
    comments: tuple[ReviewComment, ...] = ()


class CommentList(Operation[ReviewComments], frozen=True, kw_only=True):
    """The session's comments that have not been sent yet, the oldest first."""

    operation = "review.comments"
    access = "read"
    session_id: Id


class CommentAdd(SessionCommand[ReviewComment], frozen=True, kw_only=True):
    """Keeps a comment on a changed file until it is sent. With `commentId`, it takes that comment's place."""

    operation = "review.comment"
    access = "drive"
    path: FilePath
    text: Annotated[str, Meta(min_length=1, max_length=MAX_COMMENT_CHARACTERS)]
    line: LineNumber | None = None
    end_line: LineNumber | None = None
    side: Side = "new"
    turn_id: Id | None = None
    comment_id: Id | None = None


class CommentRemove(EndingCommand[Done], frozen=True, kw_only=True):
    """Drops a comment that has not been sent."""

    operation = "review.removeComment"
    access = "drive"
    comment_id: Id


class CommentsSend(SessionCommand[TurnAccepted], frozen=True, kw_only=True):
    """Sends all the comments to the agent as one message, after `text`. It waits behind a running turn."""

    operation = "review.send"
    access = "drive"
    text: Note = ""
    environment: dict[str, str] | None = None


class ReviewStarted(Value, frozen=True, kw_only=True):
    """`sessionId` is the reviewing agent's."""

    session_id: str


class ReviewStart(SessionCommand[ReviewStarted], frozen=True, kw_only=True):
    """Has a fresh read-only agent go over the session's diff, or one turn's. `focus` says what to look for.

    Its findings arrive in this session's transcript.
    """

    operation = "review.start"
    access = "drive"
    turn_id: Id | None = None
    focus: Note = ""
    environment: dict[str, str] | None = None


class CommentsChanged(FeatureEvent, frozen=True, kw_only=True, tag="review.comments"):
    """A comment was `added` or replaced, or some were `removed` or sent."""

    added: ReviewComment | None = None
    removed: tuple[str, ...] = ()


class ChangeReverted(FeatureEvent, frozen=True, kw_only=True, tag="review.reverted"):
    """The user reverted the session's change to a file or, with a `header`, one hunk of it."""

    path: str
    header: str = ""
    trash_ids: tuple[str, ...] = ()
