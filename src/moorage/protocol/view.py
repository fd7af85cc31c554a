"""The operations that serve a session's items, and those that list and run slash commands."""

from typing import Annotated

from msgspec import Meta, field

from moorage.core.ids import new_id
from moorage.core.values import AttachedFile, Effort, Image, Limits, Mode, Value
from moorage.protocol.base import MAX_PAGE_ROWS, Id, Needs, Operation, Seq
from moorage.protocol.frames import SubscriptionFrame
from moorage.protocol.items import NoticeItem, SlashAction, ViewDelta, ViewUpdate
from moorage.protocol.sessions import SubscriptionOpened
from moorage.protocol.turns import Attachments, Images, Prompt, TurnAccepted

PAGE_ITEMS = 200

PageSize = Annotated[int, Meta(ge=0, le=MAX_PAGE_ROWS)]


class ViewQuery(Operation[ViewUpdate], frozen=True, kw_only=True):
    """The latest page of items, with the status and panels. With a result's `before`, the page before that one.

    A page has at most `limit` items, and ends early at 512 KiB. With `after`, it holds about 512 KiB of what changed
    since that `seq`. Ask again after its own `seq`, until a page has a `status`. With `itemId`, it holds only that
    item, if there is one, and its texts are not shortened. `eventSeq` names such an item by an event that wrote it, as
    a search hit does.
    """

    operation = "view.query"
    access = "read"
    session_id: Id
    before: Seq | None = None
    item_id: Annotated[str, Meta(max_length=1000)] | None = None
    event_seq: Seq | None = None
    after: Seq | None = None
    limit: PageSize = PAGE_ITEMS


class Markdown(Value, frozen=True, kw_only=True):
    text: str


class ViewMarkdown(Operation[Markdown], frozen=True, kw_only=True):
    """The whole conversation as a Markdown document, without the turns that were undone."""

    operation = "view.markdown"
    access = "read"
    session_id: Id


class ViewSubscribe(Operation[SubscriptionOpened], frozen=True, kw_only=True):
    """Sends the latest page of `limit` items or, with `after`, what changed since that `seq`. Then every change.

    With `marksRead`, the session is not unread once the end of its work has been sent.
    """

    operation = "view.subscribe"
    access = "read"
    session_id: Id
    after: Seq | None = None
    limit: PageSize = PAGE_ITEMS
    marks_read: bool = True


class ViewFrame(SubscriptionFrame, frozen=True, kw_only=True, tag_field="kind", tag="subscription.view"):
    update: ViewUpdate


class ViewDeltaFrame(SubscriptionFrame, frozen=True, kw_only=True, tag_field="kind", tag="subscription.view.delta"):
    delta: ViewDelta


class SlashInfo(Value, frozen=True, kw_only=True):
    """`arguments` shows what may follow the name. One that `isPrompt` is sent to the agent as a message."""

    name: str
    arguments: str = ""
    help: str
    is_prompt: bool = False


class SlashCommands(Value, frozen=True, kw_only=True):
    commands: tuple[SlashInfo, ...]


class SlashList(Operation[SlashCommands], frozen=True, kw_only=True):
    """The slash commands that the host runs and, with `cwd`, the prompts that a session there can invoke by name."""

    operation = "slash.list"
    access = "read"
    cwd: str | None = None
    environment: dict[str, str] | None = None


class Picker(Value, frozen=True, kw_only=True):
    """A choice to put to the user. If `typedPrefix` is set, they may type a value, and the line is the two joined."""

    title: str
    about: str = ""
    options: tuple[SlashAction, ...] = ()
    typed_prefix: str = ""


class SettingsChange(Value, frozen=True, kw_only=True):
    model: str | None = None
    mode: Mode | None = None
    effort: Effort | None = None


class SlashResult(Value, frozen=True, kw_only=True):
    """`notices` are to be shown, and `turn` is the turn that the command started.

    `resumesWork` says that it took up work which has no turn yet. The other fields instruct the interface.
    `send` is text to send as a message, and `draft` is text to put in the input box, with the session's
    `draftImages` and `draftFiles`. `switchTo` is a session to open.
    `screen` is one of the request's `screens`, to be opened on `target`. `settings` are those that the command chose:
    a session has them already, and an interface with no session keeps them for the one that it will create.
    """

    notices: tuple[NoticeItem, ...] = ()
    turn: TurnAccepted | None = None
    resumes_work: bool = False
    send: str | None = None
    draft: str | None = None
    draft_images: tuple[Image, ...] = ()
    draft_files: tuple[AttachedFile, ...] = ()
    switch_to: str | None = None
    picker: Picker | None = None
    screen: str | None = None
    target: str = ""
    settings: SettingsChange | None = None


class SlashRun(Operation[SlashResult], frozen=True, kw_only=True):
    """Runs a typed line. Each operation that it stands for needs its own access, and runs once for each `commandId`.

    A line that names none of the host's commands comes back as `send`. With no `sessionId`, a command that would
    start work fails with `session_needed`. `screens` names those that the interface can open, among picker, session,
    diff, usage, panels and job. For any other, the result is text. `images` and `limits` go to a turn that it starts.
    """

    operation = "slash.run"
    access = "read"
    line: Prompt
    session_id: Id | None = None
    cwd: str | None = None
    screens: tuple[str, ...] = ()
    images: Images = ()
    attachments: Attachments = ()
    limits: Limits = Limits()
    environment: dict[str, str] | None = None
    command_id: Annotated[str, Meta(min_length=1, max_length=190)] = field(default_factory=new_id)

    def needs(self) -> Needs:
        return Needs(session_id=self.session_id)
