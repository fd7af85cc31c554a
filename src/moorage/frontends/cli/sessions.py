"""`moorage sessions` and `moorage diff`."""

import sys
import time
from collections.abc import Iterator
from itertools import islice

import msgspec
from msgspec.structs import replace

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.core.errors import MoorageError
from moorage.core.text import clean, count, duration, one_line
from moorage.core.values import MODES
from moorage.frontends.cli.interactions import how_to_answer
from moorage.frontends.cli.printers import open_printer
from moorage.frontends.common import commands, inputs
from moorage.frontends.common.commands import Args, JsonArgs, SessionArgs, flag, option, positional
from moorage.frontends.common.inputs import absolute, connect, find_session, session_named, shorten_home
from moorage.frontends.common.output import local_time, note, print_json, print_table, say
from moorage.frontends.common.values import moment, whole_number
from moorage.protocol.base import MAX_PAGE_ROWS
from moorage.view.panels import panel_text
from moorage.view.rows import session_state

SHOWN = 50

_URGENCY = {"needs_input": 0, "working": 1}

sessions = commands.CliCommand("List and manage sessions", default="list")


class SessionListArgs(JsonArgs):
    all = flag("include archived and snoozed sessions, and child agents")
    limit = option("N", f"show the latest N (default: {SHOWN}, or all with --json)", whole_number(1))
    here = flag("only this folder's sessions")
    project = flag("only this project's sessions, in any of its folders and worktrees")
    archived = flag("only the archived ones")


@sessions.command("list", "moorage sessions list --here")
def list_sessions(args: SessionListArgs) -> None:
    """List sessions, those that need you first."""
    cwd = absolute(None) if args.here else None
    limit = args.limit or (None if args.json else SHOWN)
    project = absolute(None) if args.project else None
    wanted = replace(_everything() if args.all else p.SessionList(), cwd=cwd, project=project)
    wanted = replace(wanted, only_archived=True, include_snoozed=True) if args.archived else wanted
    with connect() as client:
        found = list(islice(_all(client, wanted, limit=limit), limit and limit + 1))
        has_more = limit is not None and len(found) > limit
        found = found[:limit]
        if has_more and not (
            cwd or project or args.archived or args.limit
        ):  # one that needs a person is shown, however old
            waiting = {asked.session_id for asked in client.call(p.InteractionList()).interactions}
            older = [find_session(client, key) for key in waiting - {session.id for session in found}]
            found += [session for session in older if session.attention == "needs_input"]
    if args.json:
        print_json(found)
    elif not found:
        say(
            "There are no archived sessions."
            if args.archived
            else 'There are no sessions to show. Start one with: moorage run "…"'
        )
    else:
        found.sort(key=lambda session: _URGENCY.get(session.attention, len(_URGENCY)))
        rows = [(s.id, _status(s), _ago(s.updated_at), _place(s), one_line(s.title, 60)) for s in found]
        print_table(("ID", "STATUS", "UPDATED", "FOLDER", "TITLE"), rows)
        if has_more:
            note("There are older ones. See them with --limit N, or `moorage sessions search`.")


@sessions.command("show", "moorage sessions show 3f2a")
def show(args: commands.SessionJsonArgs) -> None:
    """Show a session's state and conversation."""
    with connect() as client:
        session = find_session(client, args.session)
        try:
            snapshot = client.call(p.SessionQuery(session_id=session.id))
        except MoorageError as error:
            if error.code != "session_set_aside":
                raise
            snapshot = p.Snapshot(session=find_session(client, session.id), turn=None, queue=(), interactions=())
        fields = msgspec.to_builtins(snapshot)
        if args.json:
            return print_json(fields.pop("session") | fields)
        session, printer = snapshot.session, open_printer(whole=True)
        printer.line(session.title or "(no messages)", "bold")
        printer.line(
            f"{session.id}, {session_state(session)}, {session.model}, {session.mode} mode, in {session.cwd}\n", "dim"
        )
        if session.reason:
            printer.line(f"{session.reason}\n", "error")
        panels = printer.show_stored(client, session).panels
    for panel in panels or ():
        printer.line(f"{panel.title}:\n{panel_text(panel)}", "dim")
    for message in snapshot.queue:
        printer.line(f"Still queued, as {message.id}: {one_line(message.text, 200)}", "warning")
    for interaction in snapshot.interactions:
        printer.line(f"Waiting for you: {how_to_answer(interaction)}", "warning")
    return None


class SearchArgs(JsonArgs):
    words = commands.words("WORDS", "the words to find in one message; put a phrase in quotes")
    project = flag("only this project's sessions, in any of its folders and worktrees")
    limit = option("N", f"show the N best matches (default: {SHOWN}, or all with --json)", whole_number(1))


@sessions.command("search", "moorage sessions search flaky login test")
def search(args: SearchArgs) -> None:
    """Find sessions by the words in them."""
    limit = args.limit or (None if args.json else SHOWN)
    project = absolute(None) if args.project else None
    wanted = p.SessionSearch(
        query=inputs.text_of(args.words), project=project, limit=min(limit or MAX_PAGE_ROWS, MAX_PAGE_ROWS)
    )
    with connect() as client:
        page = client.call(wanted)
        hits = list(page.hits)
        while page.cursor and (limit is None or len(hits) < limit):
            page = client.call(replace(wanted, cursor=page.cursor))
            hits += page.hits
    hits = hits[:limit]
    if args.json:
        return print_json([msgspec.to_builtins(hit.session) | {"seq": hit.seq, "snippet": hit.snippet} for hit in hits])
    for hit in hits:
        say(f"{hit.session.id}  {_ago(hit.session.updated_at)}  {_place(hit.session)}  {hit.session.title}")
        say(f"    {hit.snippet}")
    if page.total > len(hits):
        note(f"These are the best {len(hits):,} of {page.total:,}. See more with --limit N.")
    return None if hits else say("No session has those words.")


class RenameArgs(SessionArgs, JsonArgs):
    title = positional("TITLE", "the new title, in quotes")


@sessions.command("rename", 'moorage sessions rename 3f2a "Fix the login test"')
def rename(args: RenameArgs) -> None:
    """Give a session a title."""
    with connect() as client:
        session = find_session(client, args.session)
        if args.session is None and len(args.title) >= 4 and session.id.startswith(args.title):
            raise MoorageError("usage", f"There is no title. Try: moorage sessions rename {args.title} TITLE")
        named = client.call(p.SessionRename(session_id=session.id, title=clean(args.title)))
    args.report(named, f"{named.id} is now “{named.title}”.")


class ModeArgs(SessionArgs):
    mode = commands.positional_choice("MODE", MODES)


@sessions.command("mode", "moorage sessions mode auto-edit")
def mode(args: ModeArgs) -> None:
    """Change a session's permission mode, even during a turn."""
    with connect() as client:
        session = client.call(p.SessionConfigure(session_id=session_named(client, args.session), mode=args.mode))
    say(f"{session.id} is now in {session.mode} mode.")


class ForkArgs(SessionArgs, JsonArgs):
    turn = option("TURN", "its number from 1, or its id (default: the last finished)")
    worktree = flag("give it a new worktree, with the files as they were after that turn")


@sessions.command("fork", "moorage sessions fork --turn 2 --worktree")
def fork(args: ForkArgs) -> None:
    """Copy a session up to a turn, and print the new id."""
    with connect() as client:
        session_id, turn = session_named(client, args.session), args.turn
        if turn and turn.isdecimal() and len(turn) < 8:
            turns = [event.turn_id for event in client.transcript(session_id) if isinstance(event, p.TurnEnded)]
            if not 1 <= int(turn) <= len(turns):
                raise MoorageError(
                    "usage", f"There is no turn {turn}: the session has finished {count(len(turns), 'turn')}."
                )
            turn = turns[int(turn) - 1]
        made = client.call(p.SessionFork(session_id=session_id, turn_id=turn, worktree=args.worktree))
    args.report(made, made.id)
    if args.worktree:
        note(f"It works in {shorten_home(made.cwd)}.")


class ArchiveArgs(SessionArgs):
    undo = flag("show it again")


@sessions.command("archive", "moorage sessions archive 3f2a", "moorage sessions archive --undo  # this folder's latest")
def archive(args: ArchiveArgs) -> None:
    """Hide a session from the list."""
    with connect() as client:
        session = _latest_archived(client) if args.undo and not args.session else find_session(client, args.session)
        client.call(p.SessionArchive(session_id=session.id, archived=not args.undo))
    say(f"{'Restored' if args.undo else 'Archived'} {session.id}.")


def _latest_archived(client: BlockingClient) -> p.SessionInfo:
    folder = None if client.url else absolute(None)
    for session in _all(client, replace(_everything(), cwd=folder), limit=None):
        if session.archived:
            return session
    raise MoorageError("not_found", f"{folder or client.url} has no archived session. See `moorage sessions --all`.")


class SnoozeArgs(SessionArgs):
    until = positional("UNTIL", "such as 2h, 3d, 14:30, tomorrow or a date; now brings it back")


@sessions.command("snooze", "moorage sessions snooze 3f2a tomorrow")
def snooze(args: SnoozeArgs) -> None:
    """Hide a session from the list until a time."""
    until = moment(args.until)
    with connect() as client:
        session = find_session(client, args.session)
        client.call(p.SessionSnooze(session_id=session.id, until=until))
    if until:
        say(f"{session.id} is hidden until {local_time(until, '%a %Y-%m-%d %H:%M')}.")
    else:
        say(f"{session.id} is back.")


class DeleteArgs(Args):
    session = positional("SESSION", "a session's id, or a prefix of it")


@sessions.command("delete", "moorage sessions delete 3f2a")
def delete(args: DeleteArgs) -> None:
    """Delete a session permanently."""
    with connect() as client:
        session = find_session(client, args.session)
        client.call(p.SessionDelete(session_id=session.id))
    say(f"Deleted {session.id}.")


@sessions.command("retry", "moorage sessions retry 3f2a")
def retry(args: SessionArgs) -> None:
    """Resume a session that was set aside after repeated crashes."""
    with connect() as client:
        session = find_session(client, args.session)
        client.call(p.SessionRetry(session_id=session.id))
    say(f"{session.id} goes on." if session.reason else f"{session.id} was not set aside.")


class DiffArgs(SessionArgs, JsonArgs):
    turn = option("N", "only this turn's changes", whole_number(1))


@commands.command("moorage diff --turn 2")
def diff(args: DiffArgs) -> None:
    """Show a session's file changes, turn by turn."""
    with connect() as client:
        turns = client.call(p.SessionDiff(session_id=session_named(client, args.session))).turns
    turns = tuple(turn for turn in turns if args.turn in (None, turn.number))
    if args.json:
        return print_json(turns)
    printer = open_printer(whole=True)
    for turn in turns:
        if turn.patch is None:
            note(f"Turn {turn.number} has no checkpoint.")
        elif sys.stdout.isatty():
            printer.line(f"Turn {turn.number}: {count(len(turn.files), 'file')}", "bold")
            printer.diff(turn.patch)
        else:
            sys.stdout.write(f"# Turn {turn.number}\n{turn.patch}")
    if not turns:
        note(f"Turn {args.turn} changed no file." if args.turn else "No file has changed.")
    return None


def _everything() -> p.SessionList:
    return p.SessionList(include_archived=True, include_snoozed=True, include_children=True)


def _all(client: BlockingClient, wanted: p.SessionList, *, limit: int | None) -> Iterator[p.SessionInfo]:
    wanted = replace(wanted, limit=min(MAX_PAGE_ROWS, limit + 1 if limit else MAX_PAGE_ROWS))
    while True:
        page = client.call(wanted)
        yield from page.sessions
        if page.cursor is None:
            return
        wanted = replace(wanted, cursor=page.cursor)


def _status(session: p.SessionInfo) -> str:
    return session_state(session) + " (unread)" * (session.is_unread and not session.archived)


def _place(session: p.SessionInfo) -> str:
    """A worktree's own folder says little, so its project and branch stand for it."""
    if session.worktree:
        return f"{shorten_home(session.project)} (worktree {session.branch or session.worktree.rpartition('/')[2]})"
    return shorten_home(session.cwd) + (f" ({session.branch})" if session.branch else "")


def _ago(moment: float) -> str:
    return f"{duration(max(0, round(time.time() - moment)))} ago"
