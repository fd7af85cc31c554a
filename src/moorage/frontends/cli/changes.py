"""`moorage diff`, `undo`, `redo` and `sessions mode`."""

import sys
from argparse import Namespace

from moorage import protocol as p
from moorage.core.text import count
from moorage.frontends.cli.view import open_view
from moorage.frontends.common.inputs import connect, session_named
from moorage.frontends.common.output import Exit, note, print_json, say
from moorage.view import reverting

COVERS = "Only files and the conversation are taken back. Commits, pushes and other outside effects stay."


def diff(args: Namespace) -> None:
    with connect() as client:
        turns = client.call(p.SessionDiff(session_id=session_named(client, args.session))).turns
    turns = tuple(turn for turn in turns if args.turn in (None, turn.number))
    if args.json:
        return print_json(turns)
    view = open_view(whole=True)
    for turn in turns:
        if turn.patch is None:
            note(f"Turn {turn.number} has no checkpoint.")
        elif sys.stdout.isatty():
            view.line(f"Turn {turn.number}: {count(len(turn.files), 'file')}", "bold")
            view.diff(turn.patch)
        else:
            sys.stdout.write(f"# Turn {turn.number}\n{turn.patch}")
    if not turns:
        note(f"Turn {args.turn} changed no file." if args.turn else "No file has changed.")
    return None


def undo(args: Namespace) -> Exit:
    return _revert(args, p.SessionUndo, "Undo", "Undid")


def redo(args: Namespace) -> Exit:
    return _revert(args, p.SessionRedo, "Redo", "Redid")


def _revert(args: Namespace, command: type[p.SessionUndo | p.SessionRedo], verb: str, past: str) -> Exit:
    """At a terminal, it shows the turns and their files first, and asks."""
    asks = not (args.yes or args.json) and bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())
    with connect() as client:
        session_id = session_named(client, args.session)
        first = preview = None
        if asks or args.dry_run:
            preview = client.call(p.UndoPreview(session_id=session_id, turns=args.turns, is_redo=verb == "Redo"))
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
        result = client.call(command(session_id=session_id, turns=args.turns, turn_id=first))
    if args.json:
        print_json(result)
    else:
        if result == preview:
            say(reverting.summary(past, result))
        else:
            _show(past, result)
        for line in reverting.advice(result):
            note(line)
        if command is p.SessionUndo:
            note(COVERS)
    return Exit.COMPLETED if result.is_complete else Exit.FAILED


def _show(verb: str, result: p.Reverted, *, is_preview: bool = False) -> None:
    say(reverting.summary(verb, result))
    for line in reverting.file_lines(result, is_preview=is_preview):
        say(f"  {line}")


def mode(args: Namespace) -> None:
    with connect() as client:
        session = client.call(p.SessionConfigure(session_id=session_named(client, args.session), mode=args.mode))
    say(f"{session.id} is now in {session.mode} mode.")
