"""The form that starts a commit or a pull request. The transcript then tells how it goes."""

from typing import NamedTuple

from msgspec.structs import replace
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.screen import ModalScreen

from moorage import protocol as p
from moorage.client import MoorageError
from moorage.core.text import count
from moorage.features.landing.api import MAX_TITLE_CHARACTERS
from moorage.frontends.tui.session import ChatSession
from moorage.frontends.tui.text.lines import BLANK, Line, margin, prose, row, rule
from moorage.frontends.tui.widgets.canvas import LineBox, hints
from moorage.frontends.tui.widgets.composer import Composer
from moorage.frontends.tui.workers import spawn

SHOWN_FILES = 5
SHOWN_NOTES = 3


class _Kind(NamedTuple):
    label: str
    is_draft: bool = False
    watch: bool = False


_KINDS = (
    _Kind("Ready for review"),
    _Kind("Ready, and watched: a failed check or a comment wakes the agent", watch=True),
    _Kind("A draft", is_draft=True),
    _Kind("A draft, and watched", is_draft=True, watch=True),
)


async def open_form(session: ChatSession, session_id: str, *, opens_pull_request: bool) -> "LandingForm":
    """Raises what would refuse the commit. A pull request may also be for commits that are already made."""
    plan = await session.host.client.call(p.CommitPreview(session_id=session_id))
    if plan.problem and not (plan.overlapping or (opens_pull_request and plan.is_empty)):
        raise MoorageError("conflict", plan.problem)
    plan = replace(plan, files=(*plan.overlapping, *plan.files))
    return LandingForm(session, session_id, plan, opens_pull_request=opens_pull_request)


class LandingForm(ModalScreen[bool]):
    """Returns whether the work was started."""

    AUTO_FOCUS = "Composer"
    DEFAULT_CSS = """
    LandingForm > Vertical { dock: bottom; height: auto; padding: 0 1; background: ansi_default; }
    LandingForm Composer { margin: 0 2; }
    """

    def __init__(self, session: ChatSession, session_id: str, plan: p.CommitPlan, *, opens_pull_request: bool) -> None:
        super().__init__()
        self._host, self._session_id, self._plan = session.host, session_id, plan
        self._opens_pull_request = opens_pull_request
        self._kind = 0
        self._problem = ""
        self._is_sending = False
        self._composer = Composer(self._press, list)
        self._above = LineBox(self._heading)
        self._below = LineBox(self._footer)

    def compose(self) -> ComposeResult:
        yield Vertical(self._above, self._composer, self._below)

    def on_mount(self) -> None:
        if not self._plan.files:
            self._composer.placeholder = "Its title, or nothing for the commit's"
        elif self._plan.message:
            self._composer.put(self._plan.message)
        else:
            self._composer.placeholder = "Drafting a message… or write your own"
            spawn(self, self._draft)

    async def _draft(self) -> None:
        try:
            drafted = await self._host.client.call(p.CommitDraft(session_id=self._session_id))
        except MoorageError as error:
            self._report(error.message)
        else:
            if not self._composer.text:
                self._composer.put(drafted.message)
        self._composer.placeholder = "The commit's message"

    def _press(self, key: str) -> bool:
        if key in ("escape", "ctrl+c") and self.is_active:
            self.dismiss(result=False)
        elif key == "tab" and self._opens_pull_request:
            self._kind = (self._kind + 1) % len(_KINDS)
            self._below.redraw()
        elif key == "enter" and not self._is_sending and (self._composer.text.strip() or not self._plan.files):
            self._is_sending = True
            spawn(self, self._start)
        return key in ("escape", "ctrl+c", "tab", "enter")

    async def _start(self) -> None:
        text = self._composer.whole_text.strip()
        kind, environment = _KINDS[self._kind], self._host.environment
        title, _, body = ("" if self._plan.files else text).partition("\n")
        with_mine = bool(self._plan.overlapping)
        request: p.Command[p.Done] = p.CommitStart(
            session_id=self._session_id, message=text, with_mine=with_mine, environment=environment
        )
        if self._opens_pull_request:
            request = p.PullRequestStart(
                session_id=self._session_id,
                message=text or None,
                with_mine=with_mine,
                title=title[:MAX_TITLE_CHARACTERS] or None,
                body=body.strip() or None,
                is_draft=kind.is_draft,
                watch=kind.watch,
                environment=environment,
            )
        try:
            await self._host.client.call(request)
        except MoorageError as error:
            self._is_sending = False
            self._report(error.message)
        else:
            if self.is_active:
                self.dismiss(result=True)

    def _report(self, problem: str) -> None:
        self._problem = problem
        self._below.redraw()

    def _heading(self, width: int) -> list[Line]:
        plan = self._plan
        title = f"Commit {count(len(plan.files), 'file')}{f' to {plan.branch}' if plan.branch else ''}"
        if self._opens_pull_request:
            commit = f"Commit {count(len(plan.files), 'file')}, push" if plan.files else "Push"
            title = f"{commit} and open a pull request"
        lines = [row([(name, "muted")], width - 4) for name in _first(list(plan.files), SHOWN_FILES)]
        lines += [row([(note, "warning")], width - 4) for note in _first(plan.notes, SHOWN_NOTES)]
        if plan.overlapping:
            names = ", ".join(_first(list(plan.overlapping), SHOWN_FILES))
            lines += prose(f"Your edits to {names} overlap the session's, and will be committed too.", width - 4, "bad")
        return [BLANK, rule(width, [(title, "bold")], role="accent"), *margin(lines, 2), *[rule(width)] * bool(lines)]

    def _footer(self, width: int) -> list[Line]:
        keys = ["enter commit", "ctrl+j new line", "esc back"]
        lines = prose(self._problem, width - 4, "bad") if self._problem else []
        if self._opens_pull_request:
            keys = ["enter open it", "tab draft, watch", *keys[1:]]
        kind = [(_KINDS[self._kind].label, "accent")] if self._opens_pull_request else []
        return [*margin(lines, 2), rule(width, kind), row([("  ", ""), *hints(*keys)], width)]


def _first(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[: most - 1], f"… and {len(lines) - most + 1:,} more"]
