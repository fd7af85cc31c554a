"""`moorage memory`."""

from moorage.client import BlockingClient
from moorage.core.ids import only_match
from moorage.features.memory import api
from moorage.frontends.common.commands import CliCommand, JsonArgs, flag, positional, words
from moorage.frontends.common.inputs import absolute, call_host, connect, text_of
from moorage.frontends.common.output import note, print_json, print_table

memory = CliCommand("List and edit what the agent remembers", default="list")


class NoteArgs(JsonArgs):
    id = positional("ID", "the note's id, or a prefix of it")


class NoteTextArgs(JsonArgs):
    text = words("TEXT", "the note; `-` reads it from stdin")


class MemoryListArgs(JsonArgs):
    words = words("WORDS", "only the notes that have all of these", "*")


@memory.command("list", "moorage memory list deploy")
def list_notes(args: MemoryListArgs) -> None:
    """List your notes and this project's, the latest first."""
    found = call_host(api.MemoryQuery(cwd=absolute(None), words=" ".join(args.words)))
    if args.json:
        return print_json(found.notes)
    if found.notes:
        print_table(("ID", "SCOPE", "NOTE"), [(n.id, n.scope, " ".join(n.text.split())) for n in found.notes])
    else:
        note("No note has those words." if args.words else "There are no notes. `moorage memory add TEXT` keeps one.")
    if not found.keep:
        note("No new notes are kept: `keep` is false under [memory].")
    if not found.read:
        note("The agent does not see the notes: `read` is false under [memory].")
    return None


class MemoryAddArgs(NoteTextArgs):
    user = flag("save it for every project")


@memory.command(
    "add",
    'moorage memory add "the tests need a running Postgres"',
    'moorage memory add --user "I prefer small commits"',
)
def add(args: MemoryAddArgs) -> None:
    """Save a note for this project."""
    cwd = None if args.user else absolute(None)
    _report("Kept", call_host(api.MemoryMutate(action="add", text=text_of(args.text), cwd=cwd)), args)


class NoteEditArgs(NoteArgs, NoteTextArgs):
    pass


@memory.command("edit", 'moorage memory edit a210 "the tests start Postgres themselves"')
def edit(args: NoteEditArgs) -> None:
    """Replace a note's text."""
    with connect() as client:
        old = _named(client, args.id)
        change = api.MemoryMutate(action="update", id=old.id, revision=old.revision, text=text_of(args.text))
        _report("Changed", client.call(change), args)


@memory.command("remove", "moorage memory remove a210")
def remove(args: NoteArgs) -> None:
    """Forget a note."""
    with connect() as client:
        old = _named(client, args.id)
        _report("Removed", client.call(api.MemoryMutate(action="delete", id=old.id, revision=old.revision)), args)


def _named(client: BlockingClient, written: str) -> api.MemoryNote:
    start = written.strip().lower().partition(".")[0]
    notes = client.call(api.MemoryQuery(cwd=absolute(None))).notes
    found = {one.id: one for one in notes if start and one.id.startswith(start)}
    return only_match(written, found, f"There is no note {written} here. `moorage memory` lists them.")


def _report(verb: str, changed: api.MemoryNote, args: JsonArgs) -> None:
    args.report(changed, f"{verb} {changed.id}, for {'every' if changed.scope == 'user' else 'this'} project.")
