"""Decides which open work a new host resumes, and when. The ordinary loop then continues that work.

A crash counts against every session that was active in the host, until that session makes progress. Suspect sessions
are resumed one at a time, so that the next crash counts only against the one that causes it.
"""

import asyncio
import contextlib
import logging

from moorage.core import events as ev
from moorage.core.actions import FollowEngine, Pause
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.state import SessionState
from moorage.core.text import duration
from moorage.core.values import Interaction
from moorage.runtime.services import Services
from moorage.runtime.sessions import LoadedSessions, SessionLoop
from moorage.store.database import StoreError
from moorage.tools.launcher import command_key

SUSPECT_AFTER_CRASHES = 2
SET_ASIDE_AFTER_CRASHES = 6
TRIAL_SECONDS = 30

_RESTORED = "This work was open when the backup was made, so it may have been done since."

log = logging.getLogger(__name__)


class Recovery:
    def __init__(self, services: Services, sessions: LoadedSessions, *, after_crash: bool, is_restored: bool) -> None:
        self._services = services
        self._sessions = sessions
        self._after_crash = after_crash
        self._is_restored = is_restored

    async def run(self) -> None:
        for session_id in await self._services.index.half_deleted():
            with contextlib.suppress(MoorageError):  # the next host tries again
                if await self._services.index.has(session_id):
                    await self._services.log.delete(session_id, None)
                await self._sessions.remove_files(session_id)
        work = await self._services.index.open_work()
        suspects = {key: n for key, n in work.items() if n >= SUSPECT_AFTER_CRASHES and self._after_crash}
        await asyncio.gather(*(self._resume(key, n) for key, n in work.items() if key not in suspects))
        self._services.activity.spawn(self._resume_one_by_one(suspects), busy=True)

    async def _resume_one_by_one(self, suspects: dict[str, int]) -> None:
        for session_id in sorted(suspects, key=suspects.__getitem__):
            if loop := await self._resume(session_id, suspects[session_id]):
                await self._until_cleared(loop)
        await self._release_settled_commands()

    async def _until_cleared(self, loop: SessionLoop) -> None:
        """Wait until the session makes progress or becomes passive."""
        state = loop.session.state

        def progress() -> object:
            return state.turn and (state.turn.id, state.turn.steps, len(state.turn.calls), state.status)

        before = progress()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(TRIAL_SECONDS):
                while progress() == before and not loop.session.fault and not self._is_passive(loop):
                    await loop.session.changed()

    async def _resume(self, session_id: str, crashes: int) -> SessionLoop | None:
        """Resume a session, and return its loop if it is now active in this host."""
        index = self._services.index
        try:
            if self._after_crash and crashes + 1 >= SET_ASIDE_AFTER_CRASHES:
                reason = f"The host died {crashes + 1} times in a row while working on it, with no progress between."
                await self._sessions.set_aside(session_id, reason)
                return None
            if self._after_crash:  # count it before loading the session, which may itself crash the host
                await index.set_crashes(session_id, crashes + 1)
            loop = await self._sessions.loop(session_id)
            state = loop.session.state
            is_under_way = state.has_agents or state.settings.placement or self._has_running_command(state)
            if self._is_restored or not is_under_way:
                await self._ask_if_stale(loop)
            is_passive = self._is_passive(loop)
            if is_passive and self._after_crash:
                await index.set_crashes(session_id, 0)
        except StoreError:
            return None  # the host is draining, and the next one will try again
        except MoorageError as error:
            log.warning("session %s is not resumed: %s", session_id, error)
            return None
        loop.session.after_commit()  # first, so that a feature's stop comes before the loop's next action
        loop.wake()
        return None if is_passive else loop

    def _has_running_command(self, state: SessionState) -> bool:
        names = (*state.turn.calls, *state.host_commands) if state.turn else ()
        return any(command_key(state.id, name) in self._services.keeper.found_running for name in names)

    def _is_passive(self, loop: SessionLoop) -> bool:
        """A session that only waits, for a command, a child, a time or a person, cannot have killed the host."""
        state, find = loop.session.state, self._services.toolbox.find
        calls = state.turn.calls.values() if state.turn else ()
        tools = [find(open_call.call.name) for open_call in calls if open_call.dispatch]
        is_in_a_wait = any(tool is None or tool.only_waits for tool in tools)  # an unknown tool runs elsewhere
        is_idle = isinstance(loop.next_action(), FollowEngine | Pause | None)
        return is_in_a_wait or self._has_running_command(state) or is_idle

    async def _ask_if_stale(self, loop: SessionLoop) -> None:
        limit = (await self._services.host_settings()).resume_within_seconds

        def decide(state: SessionState) -> list[ev.Event]:
            turn, now = state.turn, self._services.clock.now()
            age = now - max(state.updated_at, turn.retry_at if turn else 0)
            is_ending = turn is not None and (turn.ending or (turn.deadline is not None and turn.deadline <= now))
            is_fresh = age <= limit and not self._is_restored
            if is_fresh or state.interactions or is_ending or not (state.is_busy or state.has_more_turns):
                return []
            cut_off = f"This work was cut off {duration(age)} ago, and the workspace may have changed since."
            interaction = Interaction(
                id=new_id(12),
                session_id=state.id,
                kind="resume",
                turn_id=turn.id if turn else None,
                title=f"Go on with “{state.title}”?",
                reason=_RESTORED if self._is_restored else cut_off,
            )
            return [ev.InteractionOpened(interaction=interaction)]

        await loop.session.commit(decide)

    async def _release_settled_commands(self) -> None:
        """Release the commands whose results a host committed, but died before it could tell the keeper.

        The keeper would start a released command again, so its result must be on disk, and not merely held.
        """
        keeper = self._services.keeper
        for key in keeper.found_finished:
            session_id, _, name = key.partition("-")
            try:
                session = await self._sessions.open(session_id)
                is_settled = not (await session.stored_state()).has_open_command(name)
            except MoorageError as error:
                is_settled = error.code == "not_found"
            if is_settled:
                keeper.release(key)
