"""Staying with a session until its work ends or needs a person who is not there. `run` and `wait` share this."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.core.values import STOPPED
from moorage.frontends.cli.view import Item, View, goal_line
from moorage.frontends.common.output import Exit, exit_of, note

if TYPE_CHECKING:
    from moorage.frontends.cli.prompter import Prompter

_MAY_END_WORK = (p.TurnEnded, p.MessageWithdrawn, p.InteractionClosed, p.GoalChanged, p.AgentChanged)
_GOAL_EXITS = {"achieved": Exit.COMPLETED, "out_of_iterations": Exit.LIMIT, "out_of_budget": Exit.LIMIT}


class Attendant:
    """`on_approval` is wait, exit, or None to ask on the terminal if there is one."""

    def __init__(
        self, client: BlockingClient, session_id: str, view: View, on_approval: str | None, *, read_stdin: bool = False
    ) -> None:
        self.on_item: Callable[[Item], None] = view.show
        self.seen = 0
        self._last_ended = ""
        self._client, self._session_id, self._view = client, session_id, view
        self._waits = on_approval == "wait"
        self._may_ask, self._read_stdin = not on_approval, read_stdin
        self._prompter: Prompter | None = None

    def until_turn_ends(self, turn_id: str, after: int) -> p.TurnInfo:
        """An interrupt can come at any point, so this may be called again after the end has been seen."""
        if self._last_ended != turn_id and not self._follow(after, lambda _: self._last_ended == turn_id):
            return p.TurnInfo(id=turn_id, status="waiting")
        return self._client.call(p.TurnQuery(session_id=self._session_id, turn_id=turn_id))

    def until_idle(self, after: int | None = None) -> p.Snapshot:
        """Its status is waiting if it left because a person is needed."""
        snapshot = self._snapshot()

        def is_idle(item: Item) -> bool:
            nonlocal snapshot
            if isinstance(item, _MAY_END_WORK):
                snapshot = self._snapshot()
            is_seen = not isinstance(item, p.Delta) and item.seq >= snapshot.session.last_seq
            return is_seen and snapshot.session.status == "idle"

        start = snapshot.session.last_seq if after is None else after
        if snapshot.session.status == "idle" and start >= snapshot.session.last_seq:
            return snapshot
        open_now = [asked for asked in snapshot.interactions if not asked.link] or _holding_cards(snapshot)
        if (after is not None or all(map(self._handle, open_now))) and self._follow(start, is_idle, cards=True):
            return snapshot
        return replace(snapshot, session=replace(snapshot.session, status="waiting"))

    def _snapshot(self) -> p.Snapshot:
        return self._client.call(p.SessionQuery(session_id=self._session_id))

    def _follow(self, after: int, is_last: Callable[[Item], bool], *, cards: bool = False) -> bool:
        """False if it left because a person is needed. `cards` hold up no turn, so they are asked after one."""
        self.seen = after
        try:
            with contextlib.closing(self._client.follow(self._session_id, after=after)) as items:
                for item in items:
                    self.on_item(item)
                    if not isinstance(item, p.Delta):
                        self.seen = item.seq
                    if isinstance(item, p.TurnEnded):
                        self._last_ended = item.turn_id
                    if is_last(item):
                        return True
                    if not all(map(self._handle, self._due(item, cards))):
                        break
            return False
        finally:
            self._view.rest()

    def _due(self, item: Item, cards: bool) -> list[p.Interaction]:
        if isinstance(item, p.InteractionOpened) and not item.interaction.link:
            return [item.interaction]
        return _holding_cards(self._snapshot()) if cards and isinstance(item, p.TurnEnded) else []

    def _handle(self, interaction: p.Interaction) -> bool:
        """False if it stays open, and is not to be waited for."""
        if all(other.id != interaction.id for other in self._snapshot().interactions):
            return True
        from moorage.frontends.cli.interactions import describe, how_to_answer
        from moorage.frontends.cli.prompter import Prompter

        if self._may_ask and self._prompter is None:
            self._prompter = Prompter.open(self._client, self._view, stdin_is_spent=self._read_stdin)
        if self._prompter is None:
            describe(interaction, self._view)
        elif self._prompter.ask(interaction):
            return True
        after = "" if self._waits else f"\nThen: moorage wait {self._session_id}"
        note(f"Waiting for you. Answer with: {how_to_answer(interaction)}{after}")
        return self._waits


def _holding_cards(snapshot: p.Snapshot) -> list[p.Interaction]:
    is_held = snapshot.session.status == "waiting" and not (snapshot.turn and snapshot.turn.status == "running")
    return [asked for asked in snapshot.interactions if asked.link and is_held]


def conclude(turn: p.TurnInfo, view: View | None) -> Exit:
    """Prints the answer, unless there is no view, and why the turn did not complete."""
    if view and (turn.status == "completed" or (turn.error and turn.error.code in ("output_limit", "filtered"))):
        view.answer(turn.answer)
    if turn.error:
        note(f"moorage: {turn.error.message}")
    elif turn.status == "cancelled":
        note("Stopped.")
    return exit_of(turn)


def conclude_all(snapshot: p.Snapshot, view: View | None) -> Exit:
    """The same for all of a session's work. A goal that ended with the last turn has the last word."""
    turn, goal = snapshot.turn, snapshot.goal
    if snapshot.session.status == "waiting":
        return Exit.WAITING
    if turn is None:
        return Exit.COMPLETED
    status = conclude(turn, view)
    if status or goal is None or goal.last_turn != turn.id:
        return status
    if goal.status != "achieved" and not (view and view.has_shown(goal)):
        note(f"moorage: {goal_line(goal)}")
    return Exit.CANCELLED if goal.reason == STOPPED else _GOAL_EXITS.get(goal.status, Exit.FAILED)
