"""`moorage review` and `revert`."""

import time

from moorage.client import BlockingClient
from moorage.core.errors import MoorageError
from moorage.core.text import count
from moorage.features.review import api
from moorage.frontends.cli.follower import SessionFollower
from moorage.frontends.cli.printers import open_printer
from moorage.frontends.common.commands import JsonArgs, SessionJsonArgs, command, flag, option, positional
from moorage.frontends.common.inputs import absolute, connect, session_named
from moorage.frontends.common.output import Exit, note, print_json, print_table
from moorage.frontends.common.values import whole_number
from moorage.protocol import Agent, SessionFind, SessionQuery, TurnStop

CHECK_SECONDS = 0.2


class ReviewArgs(SessionJsonArgs):
    turn = option("N", "only this turn's changes", whole_number(1))
    focus = option("TEXT", "what the review should concentrate on").default("")
    files = flag("only list the changed files")


@command("moorage review --focus 'error handling'", "moorage review 3f2a --files")
def review(args: ReviewArgs) -> Exit:
    """Have a fresh read-only agent review a session's changes."""
    with connect() as client:
        session_id = session_named(client, args.session)
        turn_id = _turn_id(client, session_id, args.turn)
        if args.files:
            _list(args, client.call(api.ReviewFiles(session_id=session_id, turn_id=turn_id)))
            return Exit.COMPLETED
        started = client.call(api.ReviewStart(session_id=session_id, turn_id=turn_id, focus=args.focus))
        agent = _until_reviewed(client, session_id, started.session_id)
    if args.json:
        print_json(agent)
    elif agent.status == "completed":
        open_printer(whole=True).markdown(agent.result)
    elif not agent.is_active:
        note(f"moorage: The review {'failed' if agent.status == 'failed' else 'was stopped'}. {agent.result}".rstrip())
    return Exit.WAITING if agent.is_active else Exit.COMPLETED if agent.status == "completed" else Exit.FAILED


def _until_reviewed(client: BlockingClient, session_id: str, reviewer_id: str) -> Agent:
    """The reviewer is still active if it needs a person who is not there."""

    def reviewer() -> Agent:
        return next(each for each in client.call(SessionQuery(session_id=session_id)).agents if each.id == reviewer_id)

    def has_ended() -> bool:
        time.sleep(CHECK_SECONDS)
        return not reviewer().is_active

    note(f"Reviewing. To follow it: moorage watch {reviewer_id[:8]}")
    try:
        SessionFollower(client, session_id, open_printer(whole=False), None).attend(has_ended)
    except KeyboardInterrupt:
        client.call(TurnStop(session_id=reviewer_id))
        raise
    return reviewer()


def _list(args: JsonArgs, changed: api.ChangedFiles) -> None:
    if args.json:
        print_json(changed.files)
    elif changed.files:
        print_table(("FILE", "CHANGE"), [(file.path, file.summary) for file in changed.files])
    else:
        note("No file has changed.")
    if changed.total > len(changed.files):
        note(f"{count(changed.total - len(changed.files), 'more file')} changed.")
    if not changed.is_complete:
        note("Some changes were not recorded.")


class RevertArgs(JsonArgs):
    path = positional("PATH", "a file that the session changed")
    session = positional(
        "SESSION", "a session's id, or a prefix of it (default: this folder's latest session)"
    ).optional()
    turn = option("N", "only this turn's change", whole_number(1))
    hunk = option("N", "only the Nth hunk of its diff", whole_number(1))


@command("moorage revert src/parser.py", "moorage revert src/parser.py 3f2a --hunk 2")
def revert(args: RevertArgs) -> None:
    """Take back a session's changes to one file."""
    with connect() as client:
        session = client.call(SessionFind(session_id=session_named(client, args.session)))
        turn_id, hunk_id = _turn_id(client, session.id, args.turn), None
        path = absolute(args.path) if absolute(args.path).startswith(f"{session.cwd}/") else args.path
        if args.hunk:
            hunks = client.call(api.ReviewFile(session_id=session.id, path=path, turn_id=turn_id)).hunks
            if args.hunk > len(hunks):
                raise MoorageError("not_found", f"The diff of {args.path} has {count(len(hunks), 'hunk')}.")
            hunk_id = hunks[args.hunk - 1].id
        done = client.call(api.ReviewRevert(session_id=session.id, path=path, turn_id=turn_id, hunk_id=hunk_id))
    args.report(done, f"Reverted {f'hunk {args.hunk} of ' if args.hunk else ''}{done.path}.{done.way_back}")


def _turn_id(client: BlockingClient, session_id: str, number: int | None) -> str | None:
    if number is None:
        return None
    for turn in client.call(api.ReviewFiles(session_id=session_id)).turns:
        if turn.number == number:
            return turn.id
    raise MoorageError("not_found", f"Turn {number} changed no file.")
