"""Memory: notes of the user's, or of one project's, that every later session is told of.

They change often, so they are appended as a notice and leave the system prompt alone.
"""

import asyncio
import os
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest

import apsw

from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.text import mask
from moorage.features.memory import api as op
from moorage.features.memory.api import MEMORY
from moorage.features.memory.notes import ID_DIGITS, line, workspace_of
from moorage.features.memory.store import (
    MIGRATIONS,
    USER,
    Note,
    add_note,
    delete_note,
    has_notes,
    notes_of,
    update_note,
)
from moorage.features.memory.tools import Forget, Save, Search
from moorage.runtime.feature import Feature, PromptParts
from moorage.runtime.handlers import IdempotencyKey, handles
from moorage.runtime.session import Session
from moorage.runtime.settings import real_folder
from moorage.store.log import put_receipt
from moorage.tools.base import AnyTool

MAX_SHARE_BYTES = 4000
TOPIC = "memory"

_OPENING = "Notes kept from earlier work, the latest first. They may be out of date, and they replace any list above."


class Memory(Feature):
    config_tables = (MEMORY,)
    migrations = MIGRATIONS

    def tools(self) -> Sequence[AnyTool]:
        return Save(self.services), Search(self.services), Forget(self.services)

    async def prompt_parts(self, session: Session) -> PromptParts:
        settings = MEMORY.of((await session.connections()).config)
        is_on = {Save.name: settings.keep, Search.name: settings.read, Forget.name: settings.read}
        return PromptParts(withheld=[name for name, on in is_on.items() if not on])

    async def notices(self, session: Session) -> Mapping[str, str]:
        state = session.state
        if not state.open_turn.is_fresh or not MEMORY.of((await session.connections()).config).read:
            return {}
        notes = await self.services.database.read(
            lambda db: notes_of(db, workspace_of(state.cwd)) if has_notes(db) else []
        )
        if not notes:
            return {TOPIC: "All the notes listed above have been removed."} if state.last_notices.get(TOPIC) else {}
        return {TOPIC: mask(_share(notes), await session.secrets())}

    @handles(op.MemoryQuery)
    async def _query(self, request: op.MemoryQuery) -> op.MemoryNotes:
        cwd = await _folder(request.cwd)
        settings = MEMORY.of((await self.services.connections(None, cwd)).config)
        notes = await self.services.database.read(lambda db: notes_of(db, workspace_of(cwd) if cwd else USER))
        words = request.words.lower().split()
        wanted = (n for n in notes if request.scope in (None, n.scope) and all(w in n.text.lower() for w in words))
        return op.MemoryNotes(notes=tuple(map(_public, wanted)), keep=settings.keep, read=settings.read)

    @handles(op.MemoryMutate)
    async def _mutate(self, request: op.MemoryMutate, idempotency: IdempotencyKey) -> op.MemoryNote:
        services, cwd = self.services, await _folder(request.cwd)
        if request.action != "delete" and not MEMORY.of((await services.connections(None, cwd)).config).keep:
            raise MoorageError("invalid_request", "Memory is not being kept. Set `keep = true` under [memory].")
        workspace = await asyncio.to_thread(workspace_of, cwd) if cwd else USER
        text, now = mask(request.text, await services.secrets(os.environ)), services.clock.now()

        def change(db: apsw.Connection) -> Note:
            if request.action == "add":
                return add_note(db, new_id(ID_DIGITS), workspace, text, now)
            if request.id is None or request.revision is None:
                raise MoorageError("invalid_request", f"To {request.action} a note, give its `id` and `revision`.")
            if request.action == "update":
                return update_note(db, request.id, request.revision, text, now)
            return delete_note(db, request.id, request.revision)

        def write(db: apsw.Connection) -> op.MemoryNote:
            note = _public(change(db))
            put_receipt(db, None, idempotency.receipt(note))
            return note

        return await services.database.write(write)


async def _folder(written: str | None) -> str | None:
    return None if written is None else await asyncio.to_thread(real_folder, written)


def _public(note: Note) -> op.MemoryNote:
    return op.MemoryNote(
        id=note.id, scope=note.scope, text=note.text, revision=note.revision, updated_at=note.updated_at
    )


def _share(notes: list[Note]) -> str:
    """The scopes take turns, so that a busy project cannot crowd out the user's own notes."""
    scopes = [[note for note in notes if note.scope == scope] for scope in ("user", "workspace")]
    room, chosen = MAX_SHARE_BYTES, set()
    for note in filter(None, chain.from_iterable(zip_longest(*scopes))):
        if (size := len(line(note).encode()) + 1) <= room:
            room -= size
            chosen.add(note.id)
    left = len(notes) - len(chosen)
    more = [f"There are {left:,} more. memory_search, in the group memory, finds them."] if left else []
    return "\n".join([_OPENING, *(line(note) for note in notes if note.id in chosen), *more])
