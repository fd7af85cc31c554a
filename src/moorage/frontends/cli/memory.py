"""`moorage memory`."""

from argparse import Namespace

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.core.errors import MoorageError
from moorage.frontends.common.arguments import Parser
from moorage.frontends.common.inputs import absolute, connect, text_of
from moorage.frontends.common.output import note, print_json, print_table, say


def declare(parser: Parser) -> None:
    parser.set_defaults(handler=list_notes, words=[])
    parser.json()
    listing = parser.command("list", list_notes, "List your notes and this project's, the latest first").json()
    listing.add_argument("words", metavar="WORDS", nargs="*", help="only the notes that have all of these")
    adding = parser.command("add", add, "Keep a note for this project").json()
    adding.flag("--user", help="keep it for every project")
    editing = parser.command("edit", edit, "Replace a note's text").json()
    for command in (editing, parser.command("remove", remove, "Forget a note").json()):
        command.add_argument("id", metavar="ID", help="the note's id, or its start")
    for command in (adding, editing):
        command.add_argument("text", metavar="TEXT", nargs="+", help="the note; `-` reads it from stdin")


def list_notes(args: Namespace) -> None:
    with connect() as client:
        found = client.call(p.MemoryQuery(cwd=absolute(None), words=" ".join(args.words)))
    if args.json:
        return print_json(found.notes)
    if found.notes:
        print_table(("ID", "SCOPE", "NOTE"), [(n.id, n.scope, " ".join(n.text.split())) for n in found.notes])
    else:
        note(
            "No note has those words." if args.words else "There are no notes. Keep one with `moorage memory add TEXT`."
        )
    if not found.keep:
        note("No new notes are kept: `keep` is false under [memory].")
    if not found.read:
        note("The agent does not see the notes: `read` is false under [memory].")
    return None


def add(args: Namespace) -> None:
    with connect() as client:
        cwd = None if args.user else absolute(None)
        _report("Kept", client.call(p.MemoryMutate(action="add", text=text_of(args.text), cwd=cwd)), args)


def edit(args: Namespace) -> None:
    with connect() as client:
        old = _named(client, args.id)
        change = p.MemoryMutate(action="update", id=old.id, revision=old.revision, text=text_of(args.text))
        _report("Changed", client.call(change), args)


def remove(args: Namespace) -> None:
    with connect() as client:
        old = _named(client, args.id)
        _report("Removed", client.call(p.MemoryMutate(action="delete", id=old.id, revision=old.revision)), args)


def _named(client: BlockingClient, written: str) -> p.MemoryNote:
    start = written.strip().lower().partition(".")[0]
    found = [n for n in client.call(p.MemoryQuery(cwd=absolute(None))).notes if start and n.id.startswith(start)]
    if len(found) > 1:
        raise MoorageError("ambiguous", f"Several notes begin with {written}. Give more of the id.")
    if not found:
        raise MoorageError("not_found", f"There is no note {written} here. `moorage memory` lists them.")
    return found[0]


def _report(verb: str, changed: p.MemoryNote, args: Namespace) -> None:
    if args.json:
        print_json(changed)
    else:
        say(f"{verb} {changed.id}, for {'every' if changed.scope == 'user' else 'this'} project.")
