"""What holds for the work that a link started, and all that it starts: each has the link's `Origin` in its settings.

That is the second half of the fence. The first is that a link can ask for nothing but what `wire` lists.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path

from moorage.core import commands
from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.rules import Subject
from moorage.core.state import SessionState
from moorage.core.values import MODES, Failure, Interaction, Mode, Origin
from moorage.runtime.pairing import Pairing
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import Sessions


def lowest_mode(*modes: Mode) -> Mode:
    return min(modes, key=MODES.index)


def exceeds_access(asked: Interaction, access: Mode) -> bool:
    return asked.kind == "approval" and not asked.is_confined and access != "full"


async def may_read(session: Session) -> Callable[[Path], bool]:
    rules = (await session.guard()).rules
    return lambda path: not rules.denying([Subject("Read", str(path))])


async def why_ended(services: Services, origin: Origin) -> str | None:
    """Why the link's work may not go on, if it may not."""
    try:
        await services.feature(Pairing).find(origin.pairing_id)
    except MoorageError:
        return f"The link from {origin.label} has ended, so its sessions do no more work. A fork of one is your own."
    return None


async def stop_if_ended(session: Session) -> None:
    origin = session.state.settings.origin
    if origin and (why := await why_ended(session.services, origin)):
        error = Failure(code="link_ended", message=why)

        def decide(state: SessionState) -> list[ev.Event]:
            return [
                ev.TurnStopping(turn_id=e.turn_id, outcome=e.outcome, error=error)
                if isinstance(e, ev.TurnStopping)
                else e
                for e in commands.stop(state, None, withdraw_queued=True)
            ]

        await session.commit(decide)


async def stop_all_ended(services: Services, sessions: Sessions) -> None:
    for info in await services.index.with_open_work():
        with contextlib.suppress(MoorageError):
            await stop_if_ended(await sessions.open(info.id))
