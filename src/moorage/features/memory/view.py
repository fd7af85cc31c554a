"""The command `/memory`."""

from moorage import protocol as p
from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.features.memory.api import MemoryMutate, MemoryNote, MemoryQuery
from moorage.view.feature import FeatureView
from moorage.view.slash import SlashCommand, SlashContext, say

NOTE_WIDTH = 200

_ADDING = "/memory add TEXT keeps one for this project, and /memory add --user TEXT for all."
_SCOPES = {"user": "all projects", "workspace": "this project"}


async def _command(context: SlashContext) -> p.SlashResult:
    cwd = await context.cwd()
    verb, text = _first_word(context.text)
    if verb == "add":
        flag, rest = _first_word(text)
        adding = (
            MemoryMutate(action="add", text=rest)
            if flag == "--user"
            else MemoryMutate(action="add", text=text, cwd=cwd)
        )
        return say(f"Kept for {_SCOPES[(await context.call(adding)).scope]}.", "good")
    notes = (await context.call(MemoryQuery(cwd=cwd))).notes
    if not verb:
        return _list(context, notes)
    key, text = _first_word(text)
    note = next((note for note in notes if note.id == key), None)
    if note is None or verb not in ("show", "edit", "forget"):
        raise MoorageError("invalid_request", f"Choose a note from /memory. {_ADDING}")
    if verb == "forget":
        await context.call(MemoryMutate(action="delete", id=note.id, revision=note.revision, cwd=cwd))
        return say("Forgot:", "good", detail=note.text, format="text")
    if verb == "edit" and text:
        await context.call(MemoryMutate(action="update", id=note.id, revision=note.revision, cwd=cwd, text=text))
        return say("The note was changed.", "good")
    if verb == "edit":
        return p.SlashResult(draft=f"/memory edit {note.id} {note.text}")
    options = tuple(
        p.SlashAction(label=each.capitalize(), line=f"/memory {each} {note.id}") for each in ("edit", "forget")
    )
    return context.pick(p.Picker(title=f"A note for {_SCOPES[note.scope]}", about=note.text, options=options))


def _list(context: SlashContext, notes: tuple[MemoryNote, ...]) -> p.SlashResult:
    if not notes:
        return say(f"There are no notes yet. {_ADDING}")
    options = tuple(
        p.SlashAction(label=_SCOPES[note.scope], line=f"/memory show {note.id}", detail=one_line(note.text, NOTE_WIDTH))
        for note in notes
    )
    return context.pick(p.Picker(title="Notes that the agent remembers", about=_ADDING, options=options))


def _first_word(text: str) -> tuple[str, str]:
    first, rest, *_ = [*text.split(maxsplit=1), "", ""]
    return first.lower(), rest


class MemoryView(FeatureView):
    commands = (SlashCommand("memory", "[add TEXT]", "See, add, edit or forget the agent's notes", _command),)
