"""The limits on work that a link started. Such a session, like its children, has the link's `Origin` in its settings.

The other limit is that a link can send only the requests in `wire`.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path

from moorage.core import commands
from moorage.core.errors import MoorageError
from moorage.core.rules import Subject
from moorage.core.values import MODES, Failure, Interaction, Mode, Origin
from moorage.runtime.pairing import Pairing
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions


def lowest_mode(*modes: Mode) -> Mode:
    return min(modes, key=MODES.index)


def exceeds_access(asked: Interaction, access: Mode) -> bool:
    return asked.kind == "approval" and not asked.is_confined and access != "full"


async def may_read(session: Session) -> Callable[[Path], bool]:
    rules = (await session.guard()).rules
    return lambda path: not rules.denying([Subject("Read", str(path))])


async def why_ended(services: Services, origin: Origin) -> str | None:
    """Return the reason why the link's work may not go on, or None while the link lasts."""
    try:
        await services.feature(Pairing).find(origin.pairing_id)
    except MoorageError:
        return f"The link from {origin.label} has ended, so its sessions do no more work. Fork one to continue it."
    return None


async def stop_if_ended(session: Session) -> None:
    origin = session.state.settings.origin
    if origin and (why := await why_ended(session.services, origin)):
        error = Failure(code="link_ended", message=why)
        await session.commit(lambda state: commands.stop_all(state, "cancelled", error))


async def stop_all_ended(services: Services, sessions: LoadedSessions) -> None:
    for info in await services.index.with_open_work():
        with contextlib.suppress(MoorageError):
            await stop_if_ended(await sessions.open(info.id))
