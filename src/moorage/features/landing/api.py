"""The operations that commit a session's changes, open a pull request for them and watch it."""

from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct, field

from moorage.config.kinds import Seconds
from moorage.config.table import ConfigTable
from moorage.core.text import count
from moorage.core.values import Failure, FeatureEvent, Open, Sender, Value
from moorage.protocol.base import Done, EndingCommand, Id, Operation, SessionCommand

MAX_TITLE_CHARACTERS = 250
MAX_MESSAGE_CHARACTERS = 60_000
MAX_WAKES = 100
MAX_NOTES = 20

R = TypeVar("R")
Title = Annotated[str, Meta(min_length=1, max_length=MAX_TITLE_CHARACTERS)]
LongText = Annotated[str, Meta(max_length=MAX_MESSAGE_CHARACTERS)]
Wakes = Annotated[int, Meta(ge=1, le=MAX_WAKES, description=f"a whole number from 1 to {MAX_WAKES}")]
Branch = Annotated[str, Meta(min_length=1, max_length=200)]
CheckState = Literal["pending", "passed", "failed", "skipped"]
PullRequestState = Literal["open", "merged", "closed"]


class PullRequestSettings(Struct, frozen=True):
    program: Annotated[Literal["auto", "gh", "glab"], Meta(description="auto, gh or glab")] = "auto"
    poll_seconds: Seconds = 60
    max_wakes: Wakes = 5
    max_steps: Annotated[int, Meta(ge=1, description="a whole number above 0")] = 100
    reviewers: Annotated[tuple[str, ...], Meta(description='a list of logins, such as ["review-bot"]')] = ()


PULL_REQUESTS = ConfigTable("pull_requests", PullRequestSettings, PullRequestSettings())


class LeftOut(Value, frozen=True, kw_only=True):
    """A changed file that is not committed. `reason` is a few words for people."""

    path: str
    reason: str

    @property
    def line(self) -> str:
        return f"Left out {self.path}: {self.reason}."


class CommitPlan(Value, frozen=True, kw_only=True):
    """`files` would be committed to `branch`, which is null on a detached HEAD. Paths are relative to `repository`.

    With a `problem`, a commit would be refused, and that sentence says why. With `isEmpty`, that is only that all is
    committed. Without `isComplete`, some of the session's changes were not recorded, and so are in neither list.
    `message` is that of a commit that has just failed. The `overlapping` files can be committed only `withMine`.
    """

    repository: str = ""
    branch: str | None = None
    files: tuple[str, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    problem: str = ""
    is_empty: bool = False
    overlapping: tuple[str, ...] = ()
    message: str = ""
    is_complete: bool = True

    @property
    def notes(self) -> list[str]:
        return _notes(self)


class CommitPreview(Operation[CommitPlan], frozen=True, kw_only=True):
    """What `session.commit` would take now. It changes nothing, and asks no model."""

    operation = "commit.preview"
    access = "read"
    session_id: Id
    with_mine: bool = False


class CommitMessage(Value, frozen=True, kw_only=True):
    message: str


class CommitDraft(SessionCommand[CommitMessage], frozen=True, kw_only=True):
    """Has the model draft a message for what is not committed yet. If that fails, the session's title is used."""

    operation = "commit.draft"
    access = "drive"


class Committed(Value, frozen=True, kw_only=True):
    """`commit` is the full hash, and `subject` the first line of its message. The rest is as in a preview."""

    commit: str
    subject: str
    branch: str | None = None
    files: tuple[str, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    is_complete: bool = True

    @property
    def summary(self) -> str:
        where = f" to {self.branch}" if self.branch else ""
        return f"Committed {count(len(self.files), 'file')}{where} as {self.commit[:8]}: {self.subject}"

    @property
    def notes(self) -> list[str]:
        return _notes(self)


def _notes(commit: CommitPlan | Committed) -> list[str]:
    lines = [each.line for each in commit.left_out[:MAX_NOTES]]
    if len(commit.left_out) > MAX_NOTES:
        lines.append(f"Left out {count(len(commit.left_out) - MAX_NOTES, 'more file')}.")
    if not commit.is_complete:
        lines.append("Some of the session's changes were not recorded. Look for them with `git status`.")
    return lines


class CommitRequest(SessionCommand[R], frozen=True, kw_only=True):
    message: LongText | None = None
    with_mine: bool = False
    environment: dict[str, str] | None = None


class SessionCommit(CommitRequest[Committed], frozen=True, kw_only=True):
    """Commits an idle session's changes, and nothing else. With no `message`, one is drafted.

    Git's hooks run in the session's sandbox, so the call may be long, and may raise prompts in the session. With
    `withMine`, a file in which the user's edits overlap the session's is committed as it is, and not refused.
    So is one of the session's files that a hook stages with the user's edits.
    """

    operation = "session.commit"
    access = "drive"


class CommitStart(CommitRequest[Done], frozen=True, kw_only=True):
    """The same as `session.commit`, but it returns at once. The transcript tells how it went."""

    operation = "commit.start"
    access = "drive"


class Check(Value, frozen=True, kw_only=True):
    name: str
    state: Open[CheckState]
    url: str = ""


class PullRequest(Value, frozen=True, kw_only=True):
    """`review` is approved, changes_requested or empty. `wakesLeft` is null unless it is being watched.

    Check names come from outside, and every `url` is http or https.
    """

    url: str
    number: int
    title: str = ""
    branch: str = ""
    base: str = ""
    state: Open[PullRequestState] = "open"
    is_draft: bool = False
    review: str = ""
    checks: tuple[Check, ...] = ()
    wakes_left: int | None = None

    @property
    def summary(self) -> str:
        states = [check.state for check in self.checks]
        tally = [f"{states.count(state)} {state}" for state in ("failed", "pending", "passed") if state in states]
        state = "draft" if self.is_draft and self.state == "open" else self.state
        return ", ".join(filter(None, [state, self.review.replace("_", " "), *tally]))

    @property
    def check_lines(self) -> list[str]:
        return [f"{check.state:8}{check.name}  {check.url}".rstrip() for check in self.checks]


class PullRequestOpened(Value, frozen=True, kw_only=True):
    """`commit` is null if all was committed already. Without `isNew`, the branch had one, which now has the commits."""

    pull_request: PullRequest
    commit: Committed | None = None
    is_new: bool = True
    left_out: tuple[LeftOut, ...] = ()


class PullRequestOptions(Value, frozen=True, kw_only=True):
    """The fields of `pr.open` that its job keeps."""

    title: str | None = None
    body: str | None = None
    base: str | None = None
    branch: str | None = None
    is_draft: bool = False
    with_carried: bool = False


class PullRequestRequest(CommitRequest[R], frozen=True, kw_only=True):
    title: Title | None = None
    body: LongText | None = None
    base: Branch | None = None
    branch: Branch | None = None
    is_draft: bool = False
    with_carried: bool = False
    watch: bool = False


class PullRequestOpen(PullRequestRequest[PullRequestOpened], frozen=True, kw_only=True):
    """Commits what is left, pushes, and opens a pull request through `gh` or `glab`. With `watch`, it is then watched.

    The remote's `branch` is by default the current one or, if that is a main branch, a new one named after the title.
    The title and body come from the commits unless they are given. The uncommitted changes that were carried into a
    worktree are not pushed, unless `withCarried`.
    """

    operation = "pr.open"
    access = "owner"


class PullRequestStart(PullRequestRequest[Done], frozen=True, kw_only=True):
    """The same as `pr.open`, but it returns at once. The transcript tells how it went."""

    operation = "pr.start"
    access = "owner"


class PullRequestStatus(Value, frozen=True, kw_only=True):
    pull_request: PullRequest | None = None


class PullRequestQuery(Operation[PullRequestStatus], frozen=True, kw_only=True):
    """The session's pull request, if it has one. With `refresh`, the forge is asked unless it just was."""

    operation = "pr.query"
    access = "read"
    session_id: Id
    refresh: bool = False


class PullRequestWatch(SessionCommand[PullRequest], frozen=True, kw_only=True):
    """From now on, a failed check or a new review comment wakes the agent, at most `wakes` times."""

    operation = "pr.watch"
    access = "drive"
    wakes: Wakes | None = None


class PullRequestUnwatch(EndingCommand[Done], frozen=True, kw_only=True):
    """Stops watching the session's pull request."""

    operation = "pr.unwatch"
    access = "drive"


class StagedFile(Value, frozen=True, kw_only=True):
    """What git's index is to hold after a commit: the blob `name`, or with a `mode` of 0 nothing."""

    path: str
    mode: int
    name: str


class PreparedCommit(Value, frozen=True, kw_only=True):
    """A commit whose `tree` is written. Git itself adds the `whole` files, which need its filters or are large.

    The `shared` files also hold work of the user's, so no hook may stage them. `staged` has those where the user's
    work is staged. `bases` has the hashes of a whole file's versions, one of which must be the committed one.
    `edited` are the tracked files that may have uncommitted changes, or null if those are too many to list.
    """

    plan: CommitPlan
    message: str
    parent: str | None
    tree: str
    whole: tuple[str, ...] = ()
    bases: dict[str, tuple[str, ...]] = field(default_factory=dict)
    shared: tuple[str, ...] = ()
    staged: tuple[StagedFile, ...] = ()
    edited: tuple[str, ...] | None = None


class PushTarget(Value, frozen=True, kw_only=True):
    """Where a pull request's commits go. `folder` is set if the remote is one that the sandbox cannot write to.

    `project` is the path in the remote's address, and `isFork` says that the pull request goes to another remote.
    """

    program: str
    remote: str
    branch: str
    is_new_branch: bool = False
    folder: str | None = None
    project: str = ""
    is_fork: bool = False

    @property
    def owner(self) -> str:
        return self.project.partition("/")[0]


class PullRequestWatcher(Value, frozen=True, kw_only=True):
    """It ends at the Unix time `until`. `sender` is the remote caller that asked for it."""

    wakes_left: int
    until: float
    sender: Sender | None = None


class LandingJob(Value, frozen=True, kw_only=True):
    """An accepted commit or, with an `opening`, pull request. The other fields are filled in as its steps end.

    `digest` is that of the command, if its caller waits for the result.
    """

    command_id: str
    digest: bytes | None = None
    watcher: PullRequestWatcher | None = None
    message: str | None = None
    with_mine: bool = False
    opening: PullRequestOptions | None = None
    target: PushTarget | None = None
    prepared: PreparedCommit | None = None
    committed: Committed | None = None
    is_pushed: bool = False
    is_creating: bool = False
    is_stopped: bool = False

    @property
    def command(self) -> str:
        return "moorage pr" if self.opening else "moorage commit"


class LandingChanged(FeatureEvent, frozen=True, kw_only=True, tag="landing.changed"):
    """A commit or a pull request was asked for, or one of its steps has ended."""

    is_progress = True
    job: LandingJob


class LandingEnded(FeatureEvent, frozen=True, kw_only=True, tag="landing.ended"):
    """The commit or pull request that this command asked for was made, or failed with an `error`."""

    is_progress = True
    command_id: str
    opened: PullRequestOpened | None = None
    error: Failure | None = None


class PullRequestChanged(FeatureEvent, frozen=True, kw_only=True, tag="pr.changed"):
    """The session's pull request or its `watcher` changed. `note` tells the user why a watch began or ended.

    `reported` are the ids of the failures and comments that the agent has now been given.
    """

    pull_request: PullRequest
    program: str
    watcher: PullRequestWatcher | None = None
    reported: tuple[str, ...] = ()
    note: str = ""
