"""Shows the notes to each session, and handles the operations on them.

Notes change often, so they are appended as a notice. A changed system prompt would invalidate the provider's cache.
"""

import asyncio
import os
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest

import apsw
import msgspec

from moorage.core.ids import new_id
from moorage.core.text import mask
from moorage.features.memory import api as op
from moorage.features.memory import store
from moorage.features.memory.api import MEMORY
from moorage.features.memory.tools import MemoryForget, MemorySave, MemorySearch
from moorage.features.memory.view import MemoryView
from moorage.plugin import Feature, IdempotencyKey, MoorageError, PromptParts, handles
from moorage.runtime.session import Session
from moorage.runtime.settings import real_folder
from moorage.tools.base import AnyTool

MAX_LISTING_BYTES = 4000
TOPIC = "memory"

_OPENING = "Notes kept from earlier work, the latest first. They may be out of date, and they replace any list above."


class Memory(Feature):
    config_tables = (MEMORY,)
    migrations = store.MIGRATIONS

    def view(self) -> MemoryView:
        return MemoryView()

    def tools(self) -> Sequence[AnyTool]:
        return MemorySave(self.services), MemorySearch(self.services), MemoryForget(self.services)

    async def prompt_parts(self, session: Session) -> PromptParts:
        settings = await session.config(MEMORY)
        is_on = {MemorySave.name: settings.keep, MemorySearch.name: settings.read, MemoryForget.name: settings.read}
        return PromptParts(withheld=[name for name, on in is_on.items() if not on])

    async def notices(self, session: Session) -> Mapping[str, str]:
        state = session.state
        if not state.open_turn.is_fresh or not (await session.config(MEMORY)).read:
            return {}
        notes = await self.services.database.read(
            lambda db: store.notes_of(db, store.workspace_of(state.cwd)) if store.has_notes(db) else []
        )
        if not notes:
            return {TOPIC: "All the notes listed above have been removed."} if state.last_notices.get(TOPIC) else {}
        return {TOPIC: mask(_listing(notes), await session.secrets())}

    @handles(op.MemoryQuery)
    async def _query(self, request: op.MemoryQuery) -> op.MemoryNotes:
        cwd = await _folder(request.cwd)
        settings = MEMORY.of((await self.services.connections(None, cwd)).config)
        notes = await self.services.database.read(
            lambda db: store.notes_of(db, store.workspace_of(cwd) if cwd else store.USER)
        )
        words = request.words.lower().split()
        wanted = (n for n in notes if request.scope in (None, n.scope) and all(w in n.text.lower() for w in words))
        return op.MemoryNotes(notes=tuple(map(_to_wire, wanted)), keep=settings.keep, read=settings.read)

    @handles(op.MemoryMutate)
    async def _mutate(self, request: op.MemoryMutate, idempotency: IdempotencyKey) -> op.MemoryNote:
        services, cwd = self.services, await _folder(request.cwd)
        if request.action != "delete" and not MEMORY.of((await services.connections(None, cwd)).config).keep:
            raise MoorageError("invalid_request", "Saving notes is switched off. Set `keep = true` under [memory].")
        workspace = await asyncio.to_thread(store.workspace_of, cwd) if cwd else store.USER
        text, now = mask(request.text, await services.secrets(os.environ)), services.clock.now()

        def change(db: apsw.Connection) -> store.Note:
            if request.action == "add":
                return store.add_note(db, new_id(store.ID_DIGITS), workspace, text, now)
            if request.id is None or request.revision is None:
                raise MoorageError("invalid_request", f"To {request.action} a note, give its `id` and `revision`.")
            if request.action == "update":
                return store.update_note(db, request.id, request.revision, text, now)
            return store.delete_note(db, request.id, request.revision)

        return await services.log.write_with_receipt(lambda db: _to_wire(change(db)), idempotency.receipt)


async def _folder(written: str | None) -> str | None:
    return None if written is None else await asyncio.to_thread(real_folder, written)


def _to_wire(note: store.Note) -> op.MemoryNote:
    return msgspec.convert(note, op.MemoryNote, from_attributes=True)


def _listing(notes: list[store.Note]) -> str:
    """List as many notes as fit. The scopes alternate, so that a busy project cannot crowd out the user's notes."""
    scopes = [[note for note in notes if note.scope == scope] for scope in ("user", "workspace")]
    room, chosen = MAX_LISTING_BYTES, set()
    for note in filter(None, chain.from_iterable(zip_longest(*scopes))):
        if (size := len(note.line.encode()) + 1) <= room:
            room -= size
            chosen.add(note.id)
    left = len(notes) - len(chosen)
    more = [f"There are {left:,} more. memory_search, in the group memory, finds them."] if left else []
    return "\n".join([_OPENING, *(note.line for note in notes if note.id in chosen), *more])
