"""Follows a session until its work ends, or needs a person who is not there. `run` and `wait` share this."""

import contextlib
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.core.events import may_end_work
from moorage.core.text import one_line
from moorage.frontends.cli.printer import Printer
from moorage.frontends.common.output import Exit, exit_of, note, print_event, print_json
from moorage.protocol.items import Item

if TYPE_CHECKING:
    from moorage.frontends.cli.prompter import Prompter

SHORTFALL_WIDTH = 300

_SHORTFALL_EXITS = {"limit": Exit.LIMIT, "cancelled": Exit.CANCELLED}


class _Progress(NamedTuple):
    """What the follower needs to know of an item or an event that it has printed."""

    ended_turn: str | None = None
    asked: p.Interaction | None = None
    may_be_idle: bool = False


class SessionFollower:
    """`on_approval` is wait, exit, or None to ask on the terminal if there is one.

    It prints the session's items or, with `as_events`, its events as JSON. It has printed all through `seen`.
    """

    def __init__(
        self,
        client: BlockingClient,
        session_id: str,
        printer: Printer,
        on_approval: str | None,
        *,
        read_stdin: bool = False,
        as_events: bool = False,
    ) -> None:
        self.on_item: Callable[[Item], None] = printer.show
        self.seen = 0
        self.saw_idle = False  # whether the latest status in the view was idle
        self._client = client
        self._session_id = session_id
        self._printer = printer
        self._print = self._print_events if as_events else self._print_items
        self._waits = on_approval == "wait"
        self._may_ask = not on_approval
        self._read_stdin = read_stdin
        self._last_ended = ""
        self._prompter: Prompter | None = None

    def until_turn_ends(self, turn_id: str, after: int) -> p.TurnInfo:
        """An interrupt can come at any point, so this may be called again after the end has been seen."""
        if self._last_ended != turn_id and not self._follow(after, lambda _: self._last_ended == turn_id):
            return p.TurnInfo(id=turn_id, status="waiting")
        return self._client.call(p.TurnQuery(session_id=self._session_id, turn_id=turn_id))

    def until_idle(self, after: int | None = None) -> p.Snapshot:
        """The snapshot's status is waiting if it left because a person is needed."""
        snapshot = self._snapshot()

        def is_idle(progress: _Progress) -> bool:
            nonlocal snapshot
            if progress.may_be_idle:
                snapshot = self._snapshot()
            return self.seen >= snapshot.session.last_seq and snapshot.session.status == "idle"

        start = snapshot.session.last_seq if after is None else after
        if snapshot.session.status == "idle" and start >= snapshot.session.last_seq:
            return snapshot
        open_now = [asked for asked in snapshot.interactions if not asked.link] or _holding_cards(snapshot)
        if (after is not None or all(map(self._handle, open_now))) and self._follow(start, is_idle, cards=True):
            return snapshot
        return replace(snapshot, session=replace(snapshot.session, status="waiting"))

    def attend(self, is_over: Callable[[], bool]) -> bool:
        """Puts the session's requests to the user while a long call runs. False if one has to stay open."""
        handled: set[str] = set()
        while not is_over():
            for asked in self._snapshot().interactions:
                if asked.id not in handled and not asked.link and not self._handle(asked):
                    return False
                handled.add(asked.id)
        return True

    def _snapshot(self) -> p.Snapshot:
        return self._client.call(p.SessionQuery(session_id=self._session_id))

    def _follow(self, after: int, is_last: Callable[[_Progress], bool], *, cards: bool = False) -> bool:
        """False if it left because a person is needed. Link `cards` hold up no turn, so they are asked after one."""
        self.seen = after
        try:
            with contextlib.closing(self._print()) as printed:
                for progress in printed:
                    self._last_ended = progress.ended_turn or self._last_ended
                    if is_last(progress):
                        return True
                    due = [progress.asked] if progress.asked and not progress.asked.link else []
                    if cards and progress.ended_turn:
                        due = _holding_cards(self._snapshot())
                    if not all(map(self._handle, due)):
                        break
            return False
        finally:
            self._printer.clear_live()

    def _print_items(self) -> Generator[_Progress]:
        self.saw_idle = False
        with contextlib.closing(self._client.follow_view(self._session_id, after=self.seen)) as changes:
            for change in changes:
                if isinstance(change, p.ViewDelta):
                    self._printer.show_delta(change)
                    continue
                if change.status:
                    self.saw_idle = change.status.status == "idle"
                for item in change.items:
                    self.on_item(item)
                    if isinstance(item, p.TurnEndItem):
                        yield _Progress(ended_turn=item.turn_id)
                    elif isinstance(item, p.PromptItem) and item.status == "open":
                        yield _Progress(asked=item.interaction)
                if change.status:
                    self._printer.show_status(change.status)
                self.seen = change.seq
                yield _Progress(may_be_idle=self.saw_idle)

    def _print_events(self) -> Generator[_Progress]:
        with contextlib.closing(self._client.follow(self._session_id, after=self.seen)) as events:
            for event in events:
                if not isinstance(event, p.Delta):
                    print_event(self._session_id, event)
                    self.seen = event.seq
                    yield _Progress(
                        ended_turn=event.turn_id if isinstance(event, p.TurnEnded) else None,
                        asked=event.interaction if isinstance(event, p.InteractionOpened) else None,
                        may_be_idle=may_end_work(event),
                    )

    def _handle(self, interaction: p.Interaction) -> bool:
        """False if the interaction stays open, and is not to be waited for."""
        if all(other.id != interaction.id for other in self._snapshot().interactions):
            return True
        from moorage.frontends.cli.interactions import describe, how_to_answer
        from moorage.frontends.cli.prompter import Prompter

        self._printer.clear_live()
        if self._may_ask and self._prompter is None:
            self._prompter = Prompter.open(self._client, self._printer, stdin_is_spent=self._read_stdin)
        if self._prompter is None:
            describe(interaction, self._printer)
        elif self._prompter.ask(interaction):
            return True
        after = "" if self._waits else f"\nThen: moorage wait {self._session_id}"
        note(f"Waiting for you. Answer with: {how_to_answer(interaction)}{after}")
        return self._waits


def _holding_cards(snapshot: p.Snapshot) -> list[p.Interaction]:
    is_held = snapshot.session.status == "waiting" and not (snapshot.turn and snapshot.turn.status == "running")
    return [asked for asked in snapshot.interactions if asked.link and is_held]


def conclude(turn: p.TurnInfo, printer: Printer | None) -> Exit:
    """Prints the answer, unless there is no printer, and why the turn did not complete."""
    if printer and (turn.status == "completed" or (turn.error and turn.error.code in ("output_limit", "filtered"))):
        printer.answer(turn.answer)
    if turn.error:
        note(f"moorage: {turn.error.message}")
    elif turn.status == "cancelled":
        note("Stopped.")
    return exit_of(turn)


def conclude_all(snapshot: p.Snapshot, printer: Printer | None) -> Exit:
    """The same for all of a session's work, which may fall short though its last turn completed."""
    if snapshot.session.status == "waiting":
        return Exit.WAITING
    if snapshot.turn is None:
        return Exit.COMPLETED
    return conclude(snapshot.turn, printer) or _conclude_shortfall(snapshot.shortfall, printer)


def _conclude_shortfall(shortfall: p.Shortfall | None, printer: Printer | None) -> Exit:
    if shortfall is None:
        return Exit.COMPLETED
    if not (printer and printer.has_explained(shortfall)):
        note(f"moorage: {one_line(shortfall.message, SHORTFALL_WIDTH)}")
    return _SHORTFALL_EXITS.get(shortfall.kind, Exit.FAILED)


def conclude_run(
    client: BlockingClient, accepted: p.TurnAccepted, snapshot: p.Snapshot, printer: Printer | None, *, as_json: bool
) -> Exit:
    """The same for a program. As text, only completed work's answer is printed, since no other must fit the schema."""
    from moorage.client.results import result_of, shortfall_of

    result, turn = result_of(client, accepted, snapshot)
    status = conclude_all(replace(snapshot, turn=turn, shortfall=None), None)
    status = status or _conclude_shortfall(shortfall_of(snapshot, turn), printer)
    if as_json:
        print_json(result)
    elif printer and status == Exit.COMPLETED:
        printer.answer(result.answer)
    return status
