"""What interfaces draw. The host projects a session's events into these items, which hold all the wording."""

from typing import Any, Literal

from moorage.core.values import (
    Answer,
    AttachedFile,
    CallStatus,
    Failure,
    Image,
    Interaction,
    Open,
    Outcome,
    Settings,
    Shortfall,
    TurnKind,
    Value,
    WorkStatus,
)

Tone = Literal["info", "active", "good", "warning", "bad"]
TextFormat = Literal["text", "markdown", "command", "diff", "code"]
CallKind = Literal["read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other"]
RowState = Literal["pending", "active", "done", "failed", "cancelled", "blocked"]

CallProgress = Open[Literal["pending", "running", CallStatus]]
PromptStatus = Open[Literal["open", "allowed", "denied", "cancelled"]]


class BaseItem(Value, frozen=True, kw_only=True, tag_field="type"):
    """An entry of the transcript. A later item with the same `id` replaces it, and keeps its `position` and `at`.

    Items are drawn in the order of `position`. `revision` is the `seq` of the event that last changed the item.
    """

    id: str = ""
    position: int = 0
    revision: int = 0
    at: float = 0.0
    turn_id: str | None = None


class MessageItem(BaseItem, frozen=True, kw_only=True, tag="message"):
    """A message to the agent. `sender` is empty if a person wrote it, and `isNews` if it is not a prompt.

    One that `isMinor` repeats what a notice says, so an interface may leave it out.
    """

    message_id: str
    text: str
    images: tuple[Image, ...] = ()
    files: tuple[AttachedFile, ...] = ()
    sender: str = ""
    is_news: bool = False
    is_steer: bool = False
    is_minor: bool = False


class ReplyItem(BaseItem, frozen=True, kw_only=True, tag="reply"):
    """What the model said, in Markdown. While it `isLive` it is empty, and deltas carry its `text` and `reasoning`.

    A reply that ends with neither is removed. One that `hasCalls` is not the turn's answer.
    """

    model: str
    text: str = ""
    reasoning: str = ""
    is_live: bool = False
    has_calls: bool = False


class FileLocation(Value, frozen=True, kw_only=True):
    """`path` is absolute, or begins with `~/`."""

    path: str
    line: int | None = None


class CallItem(BaseItem, frozen=True, kw_only=True, tag="call"):
    """A tool call by `model` or, with a `jobId`, a command that the user typed. Its heading is `label` and `title`.

    `status` is pending or running, and then ok, error, denied, cancelled or unknown. While it runs, deltas carry its
    `output`. `command` is set if it runs a shell command. `diff` is a unified diff, relative to the session's folder.
    The output of a call that `isQuiet` is meant for the model, so it is folded away unless the call fails. `summary`
    is a few words on how it ended. `arguments` are null if they are not a JSON object, or are too long.
    """

    call_id: str
    model: str = ""
    tool: str
    kind: CallKind = "other"
    label: str
    title: str = ""
    command: str = ""
    arguments: dict[str, Any] | None = None
    locations: tuple[FileLocation, ...] = ()
    status: CallProgress = "pending"
    output: str = ""
    diff: str = ""
    images: tuple[Image, ...] = ()
    summary: str = ""
    is_quiet: bool = False
    job_id: str | None = None

    @property
    def is_live(self) -> bool:
        return self.status in ("pending", "running")


class NoticeItem(BaseItem, frozen=True, kw_only=True, tag="notice"):
    """Something that the host tells the user: a plain `text`, and then a `detail` in the given `format`.

    `topic` is retry, compaction, undo, redo, inbox, stop, warning or a feature's name. `until` is the Unix time at
    which a long wait ends, to be shown as a local time. An interface may leave out one that `isMinor`.
    """

    text: str
    tone: Tone = "info"
    topic: str = ""
    detail: str = ""
    format: TextFormat = "text"
    until: float | None = None
    is_minor: bool = False


class PromptChoice(Value, frozen=True, kw_only=True):
    """One way to settle a prompt: send `answer` in `interaction.answer`. `name` is a word that picks it."""

    name: str
    label: str
    answer: Answer


class PromptItem(BaseItem, frozen=True, kw_only=True, tag="prompt"):
    """An interaction, as it is put to a person. `status` is open, and then allowed, denied or cancelled.

    `input` says what typed text means. A denial is the `message` of a refusal. Answers are one text for each of the
    interaction's `questions`. A secret goes to `secret.provide`. A link is answered with `link.answer`, and holds up
    no turn.
    """

    interaction: Interaction
    heading: str
    body: str = ""
    format: TextFormat = "text"
    notes: tuple[str, ...] = ()
    choices: tuple[PromptChoice, ...] = ()
    input: Literal["denial", "answers", "secret", "link"] = "denial"
    placeholder: str = ""
    status: PromptStatus = "open"


class TurnStartItem(BaseItem, frozen=True, kw_only=True, tag="turn_start"):
    """A turn began. `number` counts from 1, and `kind` is message, continuation or compact."""

    number: int
    kind: TurnKind


class TurnEndItem(BaseItem, frozen=True, kw_only=True, tag="turn_end"):
    """A turn ended as completed, failed or cancelled. `text` is empty if there is nothing to say of that."""

    outcome: Open[Outcome]
    error: Failure | None = None
    seconds: float = 0.0
    text: str = ""
    tone: Tone = "info"


Item = MessageItem | ReplyItem | CallItem | NoticeItem | PromptItem | TurnStartItem | TurnEndItem


class SlashAction(Value, frozen=True, kw_only=True):
    """Something that a person can pick. It runs `line` as a slash command."""

    label: str
    line: str
    detail: str = ""
    is_current: bool = False


class PanelRow(Value, frozen=True, kw_only=True):
    """`state` picks the row's mark, and `status` says the same in the feature's own word.

    `details` go below the text, and `badge` beside it. Selecting the row runs the slash command `opens`.
    """

    id: str
    text: str
    state: RowState
    status: str = ""
    details: tuple[str, ...] = ()
    badge: str = ""
    depth: int = 0
    opens: str = ""


class Panel(Value, frozen=True, kw_only=True):
    """Work that goes on beside the transcript. `summary` stands for it when it is closed.

    The rows of one that `isPlan` are the steps that the agent means to take.
    """

    id: str
    title: str
    summary: str = ""
    rows: tuple[PanelRow, ...] = ()
    actions: tuple[SlashAction, ...] = ()
    is_plan: bool = False


class SessionStatus(Value, frozen=True, kw_only=True):
    """How a session stands. `status` is as in its row, and `settings` leave out the added prompt.

    `activity` says what it is doing, if anything, and `until` when that wait ends. `turnId` is the open turn, which
    began at `turnStartedAt`. `hasMoreTurns` says that turns will follow by themselves, and `isWorking` also holds
    while one is open or queued. `contextTokens` is what the provider last counted, and `cost` is in US dollars, with
    the child agents'. `shortfall` and `outcome` are as in a snapshot and its row.
    `canRetry` says that `turn.retry` would go on with the last turn.
    """

    session_id: str
    parent_id: str | None = None
    title: str = ""
    status: WorkStatus
    cwd: str
    settings: Settings
    is_working: bool = False
    has_more_turns: bool = False
    activity: str = ""
    until: float | None = None
    turn_id: str | None = None
    turn_started_at: float | None = None
    context_tokens: int = 0
    cost: float = 0.0
    shortfall: Shortfall | None = None
    outcome: Open[Outcome] | None = None
    can_retry: bool = False


class ViewUpdate(Value, frozen=True, kw_only=True, omit_defaults=True):
    """What changed up to the event `seq`: `items` to add or replace, and the ids of those that were `removed`.

    With `isReset` it replaces all that the client has, and `before` leads to the earlier items, if there are any.
    Each field from `status` on is null if it is unchanged, and otherwise whole. `prompts` are the open ones. `queue`
    holds the user's messages that the model has yet to get. `undone` lists the turns whose items are to be hidden.
    """

    seq: int
    is_reset: bool = False
    before: int | None = None
    items: tuple[Item, ...] = ()
    removed: tuple[str, ...] = ()
    status: SessionStatus | None = None
    panels: tuple[Panel, ...] | None = None
    prompts: tuple[PromptItem, ...] | None = None
    queue: tuple[MessageItem, ...] | None = None
    undone: tuple[str, ...] | None = None


class ViewDelta(Value, frozen=True, kw_only=True):
    """Live text for an item's `field`: text, reasoning or output. `startOffset` counts the characters before it.

    The field activity belongs to no item. Its text replaces the session's `activity` until the next status.
    """

    item_id: str
    field: str
    start_offset: int
    text: str
