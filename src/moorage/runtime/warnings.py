"""Warns the user once for each topic, and limits what features repeat to the model after a compaction."""

from collections.abc import Mapping

from moorage.core.events import Event, HostWarning
from moorage.core.sizes import BYTES_PER_TOKEN
from moorage.core.state import SessionState
from moorage.core.text import clean
from moorage.runtime.attempt import resolve_model
from moorage.runtime.session import Session

MAX_CARRIED_CHARACTERS = 80_000
CARRIED_SHARE = 10  # a tenth of the window; more would soon cause the next compaction


def new_warnings(state: SessionState, warnings: Mapping[str, str]) -> list[Event]:
    return [HostWarning(topic=key, text=clean(text)) for key, text in warnings.items() if key not in state.warned]


async def warn(session: Session, warnings: Mapping[str, str]) -> None:
    if warnings:
        await session.commit(lambda state: new_warnings(state, warnings))


async def carry_over_limit(session: Session) -> int:
    """Return how many characters one feature may repeat after a compaction."""
    window = (await resolve_model(session, session.state.model_in_use)).facts.window
    return min(MAX_CARRIED_CHARACTERS, (window or MAX_CARRIED_CHARACTERS * 2) * BYTES_PER_TOKEN // CARRIED_SHARE)
