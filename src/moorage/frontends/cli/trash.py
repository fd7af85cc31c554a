"""`moorage trash`."""

import argparse
import time
from argparse import Namespace

from moorage import protocol as p
from moorage.core.text import count
from moorage.frontends.common.arguments import Parser
from moorage.frontends.common.inputs import absolute, connect, shorten_home
from moorage.frontends.common.output import note, print_json, print_table, say

MAX_SHOWN_ROWS = 50


def declare(parser: Parser) -> None:
    parser.set_defaults(handler=list_trash)
    summary = "List the files in the trash, the newest first"
    named = parser.command("list", list_trash, summary, argument_default=argparse.SUPPRESS)
    for listing in (parser, named):
        listing.flag("--all", help=f"not only the latest {MAX_SHOWN_ROWS}, and also what turns replaced themselves")
        listing.flag("--here", help="only files below this folder").json()
    restoring = parser.command("restore", restore, "Put a file back. What is there now goes to the trash").json()
    restoring.add_argument("id", metavar="ID", help="an id from `moorage trash`, or its start")
    restoring.add_argument("--to", metavar="PATH", help="write it here, and not to its own path")
    summary = "Delete for good what is in the trash, and the deleted large files that are kept for undo"
    parser.command("empty", empty, summary).json()


def list_trash(args: Namespace) -> None:
    with connect() as client:
        listing = client.call(p.TrashList(folder=absolute(None) if args.here else None))
    if args.json:
        return print_json(listing.items)
    if not listing.items:
        return say("The trash is empty. It keeps what undo, redo and apply replace or delete.")
    notable = [item for item in listing.items if not item.is_intermediate] or listing.items
    items = listing.items if args.all else notable[:MAX_SHOWN_ROWS]
    rows = [
        (i.id, time.strftime("%b %d %H:%M", time.localtime(i.trashed_at)), i.cause, _size(i.size), shorten_home(i.path))
        for i in items
    ]
    print_table(("ID", "WHEN", "BY", "SIZE", "PATH"), rows)
    hidden = listing.total - len(items)
    more = f" `moorage trash --all` shows {count(hidden, 'other version')}." if hidden and not args.all else ""
    return note(f"`moorage trash restore ID` puts one back.{more}")


def restore(args: Namespace) -> None:
    with connect() as client:
        done = client.call(p.TrashRestore(id=args.id, to=args.to and absolute(args.to)))
    if args.json:
        return print_json(done)
    replaced = " What was there is now in the trash." if done.has_replaced else ""
    return say(f"Restored {shorten_home(done.path)}.{replaced}")


def empty(args: Namespace) -> None:
    with connect() as client:
        done = client.call(p.TrashEmpty())
    return print_json(done) if args.json else say(f"Emptied the trash, which freed {_size(done.freed_bytes)}.")


def _size(size: int) -> str:
    return f"{size} B" if size < 1 << 10 else f"{size >> 10} KiB" if size < 1 << 20 else f"{size >> 20:,} MiB"
