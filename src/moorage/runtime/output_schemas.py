"""Enforces a turn's output schema: refuses a bad one, tells the model of it, and checks the answer against it.

`jsonschema` is slow to import, so that waits for first use.
"""

import asyncio
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.state import SessionState
from moorage.core.text import one_line, require_shallow
from moorage.runtime.feature import Feature
from moorage.runtime.session import Session
from moorage.workspace.schemas import SchemaFaultError, mismatches, validator_class

MAX_SCHEMA_BYTES = 100_000
FAULT_WIDTH = 300

_FENCED = re.compile(r"(?is)(`{3,9})(?:json)?(.*)\1")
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


async def check_answer(session: Session) -> None:
    """Carry out the loop's `CheckAnswer` action."""
    turn = session.state.open_turn
    assert turn.limits.output_schema is not None
    answer, faults = await asyncio.to_thread(validate_answer, turn.answer, turn.limits.output_schema)
    checked = ev.AnswerChecked(turn_id=turn.id, answer=answer, faults=faults)
    await session.commit(lambda _: [] if turn.ending else [checked])


def validate_answer(reply: str, schema: dict[str, Any]) -> tuple[str, tuple[str, ...]]:
    """Return the reply's JSON text, or else its errors. A code fence around the whole reply is dropped."""
    text = reply.strip()
    if fenced := _FENCED.fullmatch(text):
        text = fenced[2].strip()
    try:
        value = msgspec.json.decode(text)
        require_shallow(value)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        return "", (f"it cannot be read as JSON ({one_line(str(error), FAULT_WIDTH)})",)
    try:
        found = mismatches(schema, value)
    except SchemaFaultError as fault:
        raise _schema_error(str(fault)) from None
    faults = tuple(f"{path}: {one_line(message, FAULT_WIDTH)}" for path, message in (each.best for each in found))
    return ("" if faults else text), faults


def require_valid_schema(schema: dict[str, Any]) -> None:
    """Refuse a bad schema now, before any model request is paid for."""
    from jsonschema import SchemaError
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    def follow_references(resource: Resource[Any], resolver: Any) -> None:
        if isinstance(resource.contents, dict) and isinstance(reference := resource.contents.get("$ref"), str):
            try:
                resolver.lookup(reference)
            except (Unresolvable, ValueError):
                raise _schema_error(f"its $ref {reference[:200]!r} names no part of the schema itself") from None
        for part in resource.subresources():
            follow_references(part, resolver.in_subresource(part))

    if len(msgspec.json.encode(schema)) > MAX_SCHEMA_BYTES:
        raise _schema_error(f"it is larger than {MAX_SCHEMA_BYTES:,} bytes")
    if not isinstance(schema.get("$schema", ""), str):
        raise _schema_error("its $schema is not a text")
    try:
        kind = validator_class(schema)
        kind.check_schema(schema)
        root = Resource.from_contents(schema, default_specification=DRAFT202012)
        follow_references(root, Registry().resolver_with_root(root))
    except SchemaError as error:
        raise _schema_error(f"{error.json_path}: {one_line(error.message, FAULT_WIDTH)}") from None
    except RecursionError:
        raise _schema_error("it is nested too deeply") from None
    if schema and not schema.keys() & kind.VALIDATORS.keys():
        raise _schema_error("it has no keyword such as `type` at its top, so any answer would fit")
    validate_answer("null", schema)


def _schema_error(why: str) -> MoorageError:
    return MoorageError("invalid_request", f"The output schema cannot be used: {why}.")
