"""`moorage undo`, `redo`, `rewind` and `trash`."""

import sys
from typing import Literal

from moorage.core.errors import MoorageError
from moorage.core.text import count
from moorage.features.undo import api, wording
from moorage.frontends.common.commands import (
    CliCommand,
    JsonArgs,
    SessionArgs,
    choice,
    command,
    flag,
    option,
    positional,
)
from moorage.frontends.common.inputs import absolute, call_host, connect, session_named, shorten_home
from moorage.frontends.common.output import Exit, local_time, note, print_json, print_table, say
from moorage.frontends.common.values import whole_number

MAX_SHOWN_ROWS = 50
COVERS = "Only files and the conversation are taken back. Commits, pushes and other outside effects stay."

_PARTS: tuple[Literal["files", "conversation"], ...] = ("files", "conversation")

trash = CliCommand("List and restore files that Moorage replaced or deleted", default="list")


class UndoArgs(SessionArgs, JsonArgs):
    turns = option("N", "N turns at once", whole_number(1)).default(1)
    dry_run = flag("only show what it would do")
    yes = flag("do not ask for confirmation (it never asks without a terminal)", short="-y")


@command("moorage undo 3f2a", "moorage undo --turns 3 --dry-run")
def undo(args: UndoArgs) -> Exit:
    """Take back the last turn's file changes and conversation."""
    return _revert(args, api.SessionUndo, "Undo", "Undid")


@command("moorage redo 3f2a")
def redo(args: UndoArgs) -> Exit:
    """Put back the turn that was last undone."""
    return _revert(args, api.SessionRedo, "Redo", "Redid")


def _revert(args: UndoArgs, kind: type[api.SessionUndo | api.SessionRedo], verb: str, past: str) -> Exit:
    """On a terminal, shows the turns and their files first, and asks for confirmation."""
    asks = not (args.yes or args.json) and bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())
    with connect() as client:
        session_id = session_named(client, args.session)
        first = preview = None
        if asks or args.dry_run:
            preview = client.call(api.UndoPreview(session_id=session_id, turns=args.turns, is_redo=verb == "Redo"))
            if args.json:
                print_json(preview)
            else:
                _show(f"This would {verb.lower()}", preview, is_preview=True)
            if args.dry_run:
                return Exit.COMPLETED if preview.is_complete else Exit.FAILED
            print(f"{verb}? [Y/n] ", end="", flush=True)
            if sys.stdin.readline().lower() not in ("\n", "y\n", "yes\n"):
                say("Nothing was changed.")
                return Exit.FAILED
            first = preview.turns[0].id
        result = client.call(kind(session_id=session_id, turns=args.turns, turn_id=first))
    if args.json:
        print_json(result)
    else:
        if result == preview:
            say(wording.summary(past, result))
        else:
            _show(past, result)
        for line in wording.advice(result):
            note(line)
        if kind is api.SessionUndo:
            note(COVERS)
    return Exit.COMPLETED if result.is_complete else Exit.FAILED


def _show(verb: str, result: api.Reverted, *, is_preview: bool = False) -> None:
    say(wording.summary(verb, result))
    for line in wording.file_lines(result, is_preview=is_preview):
        say(f"  {line}")


class RewindArgs(SessionArgs, JsonArgs):
    turn = option("N", "go back to before this turn (default: list the turns)", whole_number(1))
    only = choice(_PARTS, "rewind only the files, or only the conversation")


@command("moorage rewind", "moorage rewind --turn 3 --only files")
def rewind(args: RewindArgs) -> Exit:
    """Go back to an earlier prompt, with or without the files."""
    with connect() as client:
        session_id = session_named(client, args.session)
        points = client.call(api.RewindList(session_id=session_id)).points
        if args.turn is None:
            rows = [(str(point.number), str(point.files), point.prompt) for point in points]
            print_json(points) if args.json else print_table(("TURN", "FILES", "PROMPT"), rows)
            return Exit.COMPLETED
        if (point := next((point for point in points if point.number == args.turn), None)) is None:
            raise MoorageError(
                "not_found", f"Turn {args.turn} cannot be rewound to. `moorage rewind` lists those that can."
            )
        rewound = client.call(
            api.SessionRewind(session_id=session_id, turn_id=point.turn_id, restore=args.only or "both")
        )
    if args.json:
        print_json(rewound)
    else:
        _show("Undid", rewound.reverted)
        for line in (*wording.advice(rewound.reverted), COVERS):
            note(line)
    return Exit.COMPLETED if rewound.reverted.is_complete else Exit.FAILED


class TrashListArgs(JsonArgs):
    all = flag(f"list more than the latest {MAX_SHOWN_ROWS}, and include files that turns replaced")
    here = flag("only files below this folder")


@trash.command("list", "moorage trash list --here --all")
def list_trash(args: TrashListArgs) -> None:
    """List the files in the trash, the newest first."""
    listing = call_host(api.TrashList(folder=absolute(None) if args.here else None))
    if args.json:
        return print_json(listing.items)
    if not listing.items:
        return say("The trash is empty. It keeps what undo, redo and apply replace or delete.")
    notable = [item for item in listing.items if not item.is_intermediate] or listing.items
    items = listing.items if args.all else notable[:MAX_SHOWN_ROWS]
    rows = [
        (i.id, local_time(i.trashed_at, "%b %d %H:%M"), i.cause, _size(i.size), shorten_home(i.path)) for i in items
    ]
    print_table(("ID", "WHEN", "BY", "SIZE", "PATH"), rows)
    hidden = listing.total - len(items)
    more = f" `moorage trash --all` shows {count(hidden, 'other version')}." if hidden and not args.all else ""
    return note(f"`moorage trash restore ID` puts one back.{more}")


class RestoreArgs(JsonArgs):
    id = positional("ID", "an id from `moorage trash`, or a prefix of it")
    to = option("PATH", "write it here, and not to its own path")


@trash.command("restore", "moorage trash restore 9c1e")
def restore(args: RestoreArgs) -> None:
    """Put a file back. What is there now goes to the trash."""
    done = call_host(api.TrashRestore(id=args.id, to=args.to and absolute(args.to)))
    replaced = " What was there is now in the trash." if done.has_replaced else ""
    args.report(done, f"Restored {shorten_home(done.path)}.{replaced}")


@trash.command("empty", "moorage trash empty")
def empty(args: JsonArgs) -> None:
    """Permanently delete the trash, and the large deleted files that are kept for undo."""
    done = call_host(api.TrashEmpty())
    args.report(done, f"Emptied the trash, which freed {_size(done.freed_bytes)}.")


def _size(size: int) -> str:
    return f"{size} B" if size < 1 << 10 else f"{size >> 10} KiB" if size < 1 << 20 else f"{size >> 20:,} MiB"
