"""Refuses an output schema that cannot be enforced, and tells the model of one that applies."""

import asyncio
from collections.abc import Mapping, Sequence

import msgspec

from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.state import SessionState
from moorage.runtime.answers import require_valid_schema
from moorage.runtime.feature import Feature
from moorage.runtime.session import Session

_TOPIC = "output schema"
_INSTRUCTION = (
    "A program reads your last message. Do the work first. Then reply with JSON alone, which fits this schema:"
)


class OutputSchemas(Feature):
    async def before_commit(self, session: Session, after: SessionState, event: ev.Event) -> Sequence[ev.Event]:
        match event:
            case ev.MessageQueued():
                limits = event.message.limits
            case ev.TurnStarted(kind="message") if event.turn_id not in session.state.queue:
                limits = event.limits
            case _:
                return ()
        if limits and limits.output_schema is not None:
            if after.settings.engine or after.settings.placement or after.settings.origin:
                raise MoorageError("invalid_request", "An outside agent or a linked machine takes no output schema.")
            await asyncio.to_thread(require_valid_schema, limits.output_schema)
        return ()

    async def notices(self, session: Session) -> Mapping[str, str]:
        state = session.state
        if (schema := state.open_turn.limits.output_schema) is not None:
            return {_TOPIC: f"{_INSTRUCTION}\n{msgspec.json.encode(schema).decode()}"}
        return {_TOPIC: "Your answers need no longer be JSON."} if _TOPIC in state.last_notices else {}
