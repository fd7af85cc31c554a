"""`moorage sessions`."""

import time
from argparse import Namespace
from collections.abc import Iterator
from itertools import islice

import msgspec

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.core.errors import MoorageError
from moorage.core.text import count, duration, one_line
from moorage.frontends.cli.interactions import how_to_answer
from moorage.frontends.cli.view import open_view
from moorage.frontends.common.arguments import moment
from moorage.frontends.common.inputs import absolute, connect, session_named, shorten_home, text_of
from moorage.frontends.common.output import note, print_json, print_table, say
from moorage.protocol.base import MAX_PAGE_ROWS

SHOWN = 50

_URGENCY = {"needs_input": 0, "working": 1}


def find_session(client: BlockingClient, name: str | None) -> p.SessionInfo:
    """From the index, so that it also finds a session that cannot be loaded."""
    return client.call(p.SessionFind(session_id=session_named(client, name)))


def list_sessions(args: Namespace) -> None:
    everything, here, most = (getattr(args, flag, None) for flag in ("all", "here", "limit"))
    with connect() as client:
        cwd, limit = absolute(None) if here else None, most or (None if args.json else SHOWN)
        sessions = list(islice(_all(client, cwd, everything=bool(everything), limit=limit), limit and limit + 1))
        has_more = limit is not None and len(sessions) > limit
        sessions = sessions[:limit]
        if has_more and not (cwd or most):  # one that needs a person is shown, however old
            waiting = {asked.session_id for asked in client.call(p.InteractionList()).interactions}
            older = [find_session(client, key) for key in waiting - {session.id for session in sessions}]
            sessions += [session for session in older if session.attention == "needs_input"]
    if args.json:
        print_json(sessions)
    elif not sessions:
        say('There are no sessions to show. Start one with: moorage run "…"')
    else:
        sessions.sort(key=lambda session: _URGENCY.get(session.attention, len(_URGENCY)))
        rows = [(s.id, _status(s), _ago(s.updated_at), shorten_home(s.cwd), one_line(s.title, 60)) for s in sessions]
        print_table(("ID", "STATUS", "UPDATED", "FOLDER", "TITLE"), rows)
        if has_more:
            note("There are older ones. See them with --limit N, or `moorage sessions search`.")


def show(args: Namespace) -> None:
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
        session, view = snapshot.session, open_view(whole=True)
        view.line(session.title or "(no messages)", "bold")
        view.line(f"{session.id}, {_status(session)}, {session.model}, {session.mode} mode, in {session.cwd}\n", "dim")
        if session.reason:
            view.line(f"{session.reason}\n", "error")
        try:
            for event in client.transcript(session.id):
                view.show(event)
        finally:
            view.rest()
    for task in snapshot.tasks:
        view.line(f"Task {task.id} [{task.status}] {task.subject} {task.reason}".rstrip(), "dim")
    for message in snapshot.queue:
        view.line(f"Still queued, as {message.id}: {one_line(message.text, 200)}", "warning")
    for interaction in snapshot.interactions:
        view.line(f"Waiting for you: {how_to_answer(interaction)}", "warning")
    return None


def search(args: Namespace) -> None:
    with connect() as client:
        hits = client.call(p.SessionSearch(query=text_of(args.words))).hits
    if args.json:
        return print_json([msgspec.to_builtins(hit.session) | {"seq": hit.seq, "snippet": hit.snippet} for hit in hits])
    for hit in hits:
        say(f"{hit.session.id}  {_ago(hit.session.updated_at)}  {hit.session.title}\n    {hit.snippet}")
    return None if hits else say("No session has those words.")


def fork(args: Namespace) -> None:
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
    print_json(made) if args.json else say(made.id)
    if args.worktree:
        note(f"It works in {shorten_home(made.cwd)}.")


def archive(args: Namespace) -> None:
    with connect() as client:
        session = _latest_archived(client) if args.undo and not args.session else find_session(client, args.session)
        client.call(p.SessionArchive(session_id=session.id, archived=not args.undo))
    say(f"{'Restored' if args.undo else 'Archived'} {session.id}.")


def _latest_archived(client: BlockingClient) -> p.SessionInfo:
    folder = None if client.url else absolute(None)
    for session in _all(client, folder, everything=True, limit=None):
        if session.archived:
            return session
    raise MoorageError("not_found", f"{folder or client.url} has no archived session. See `moorage sessions --all`.")


def snooze(args: Namespace) -> None:
    until = moment(args.until)
    with connect() as client:
        session = find_session(client, args.session)
        client.call(p.SessionSnooze(session_id=session.id, until=until))
    if until:
        say(f"{session.id} is hidden until {time.strftime('%a %Y-%m-%d %H:%M', time.localtime(until))}.")
    else:
        say(f"{session.id} is back.")


def delete(args: Namespace) -> None:
    with connect() as client:
        session = find_session(client, args.session)
        client.call(p.SessionDelete(session_id=session.id))
    say(f"Deleted {session.id}.")


def retry(args: Namespace) -> None:
    with connect() as client:
        session = find_session(client, args.session)
        client.call(p.SessionRetry(session_id=session.id))
    say(f"{session.id} goes on." if session.reason else f"{session.id} was not set aside.")


def _all(client: BlockingClient, cwd: str | None, *, everything: bool, limit: int | None) -> Iterator[p.SessionInfo]:
    cursor = None
    while True:
        page = client.call(
            p.SessionList(
                cwd=cwd,
                include_archived=everything,
                include_snoozed=everything,
                include_children=everything,
                limit=min(MAX_PAGE_ROWS, limit + 1 if limit else MAX_PAGE_ROWS),
                cursor=cursor,
            )
        )
        yield from page.sessions
        if (cursor := page.cursor) is None:
            return


def _status(session: p.SessionInfo) -> str:
    if session.archived or session.status in ("set_aside", "paused"):
        return "archived" if session.archived else session.status.replace("_", " ")
    return {"working": "running"}.get(session.attention, session.attention).replace("_", " ")


def _ago(moment: float) -> str:
    return f"{duration(max(0, round(time.time() - moment)))} ago"
