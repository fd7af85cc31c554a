"""The commands that act on a session's work: send, withdraw, wait, stop and watch."""

from functools import partial

from moorage import protocol as p
from moorage.client.launch import start_host
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.text import one_line
from moorage.frontends.cli.follower import SessionFollower, conclude, conclude_all
from moorage.frontends.cli.printers import open_printer
from moorage.frontends.common import commands
from moorage.frontends.common.commands import JsonArgs, SessionArgs, choice, command, flag, option, positional
from moorage.frontends.common.inputs import attachments_of, connect, find_session, remote_url, session_named, text_of
from moorage.frontends.common.output import Exit, note, print_event, print_json, say
from moorage.frontends.common.run_args import EXIT_STATUSES, ON_APPROVAL
from moorage.frontends.common.values import whole_number
from moorage.root import Root


class SendArgs(SessionArgs, JsonArgs):
    text = positional("TEXT", "the message; - reads stdin")
    attach = commands.repeated("FILE", "attach a file: text, an image, a PDF or a notebook")
    steer = flag("give it to the model at its next step, not after the turn")
    id = option("KEY", "an idempotency key: retrying with the same key sends only one message")


@command('moorage send "then update the changelog"', 'moorage send 3f2a --steer "leave the tests alone"')
def send(args: SendArgs) -> None:
    """Queue a message, or steer the running turn."""
    text = text_of([args.text])
    with connect() as client:
        # The whole id, so that a retry is the same command however it names the session.
        session = find_session(client, args.session)
        if args.session is None and len(text) >= 4 and session.id.startswith(text):
            raise MoorageError("usage", f"There is no message. Try: moorage send {text} TEXT")
        key = new_id() if args.id is None else args.id
        accepted = client.call(
            p.MessageSend(
                command_id=key,
                session_id=session.id,
                text=text,
                attachments=attachments_of(args.attach),
                steer=args.steer,
            )
        )
    args.report(accepted, accepted.message_id)


class WithdrawArgs(SessionArgs):
    message = positional("MESSAGE", "the id that `send` printed")


@command("moorage withdraw 66b128c6c80d9b26")
def withdraw(args: WithdrawArgs) -> None:
    """Take back a message that is still queued."""
    with connect() as client:
        client.call(p.MessageWithdraw(session_id=session_named(client, args.session), message_id=args.message))
    say("Withdrawn.")


class WaitArgs(SessionArgs):
    on_approval = choice(("exit", "wait"), ON_APPROVAL)
    json = flag("print the last turn as JSON")


@command("moorage wait 3f2a --on-approval wait", epilog=EXIT_STATUSES)
def wait(args: WaitArgs) -> Exit:
    """Wait for all of a session's work, and print its answer."""
    printer = open_printer(whole=False)
    with connect() as client:
        snapshot = SessionFollower(client, session_named(client, args.session), printer, args.on_approval).until_idle()
    if args.json:
        turn, is_waiting = snapshot.turn, snapshot.session.status == "waiting"
        print_json(p.TurnInfo(id=turn.id, status="waiting") if turn and is_waiting else turn)
    return conclude_all(snapshot, None if args.json else printer)


@command("moorage sessions compact")
def sessions_compact(args: SessionArgs) -> Exit:
    """Replace a session's history with a summary."""
    printer = open_printer(whole=False)
    with connect() as client:
        accepted = client.call(p.SessionCompact(session_id=session_named(client, args.session)))
        follower = SessionFollower(client, accepted.session_id, printer, "exit")
        return conclude(follower.until_turn_ends(accepted.turn_id, accepted.after), printer)


@command("moorage stop 3f2a")
def stop(args: commands.SessionJsonArgs) -> None:
    """Stop all of a session's work, and empty its queue."""
    if not remote_url():  # a host that starts now must not take up the work before it hears of the stop
        start_host(Root.from_environment(), hold=True)
    with connect() as client:
        session_id = session_named(client, args.session)
        stopping = client.call(p.TurnStop(session_id=session_id, withdraw_queued=True))
        if stopping.turn_id:
            client.call(p.TurnQuery(session_id=session_id, turn_id=stopping.turn_id, wait=True))
    if args.json:
        return print_json(stopping)
    for message in stopping.withdrawn:
        note(f"Withdrawn: {one_line(message.text, 200)}")
    had_work = stopping.turn_id or stopping.withdrawn or stopping.had_other_work
    return say("Stopped." if had_work else "Nothing was running.")


class WatchArgs(SessionArgs):
    after = option("N", "start after event N", whole_number(0)).default(0)
    no_follow = flag("exit at the end of what is stored")
    json = flag("print each event as a line of JSON")


@command("moorage watch", "moorage watch 3f2a --json --after 120 --no-follow")
def watch(args: WatchArgs) -> None:
    """Show a session's events, past and live."""
    with connect() as client:
        session = find_session(client, args.session)
        if args.json:
            read = client.transcript if args.no_follow else partial(client.follow, insist=False)
            for event in read(session.id, after=args.after):
                if not isinstance(event, p.Delta):
                    print_event(session.id, event)
        elif args.no_follow:
            open_printer(whole=True).show_stored(client, session, args.after)
        else:
            printer = open_printer(whole=True)
            try:
                for change in client.follow_view(session.id, after=args.after, insist=False):
                    printer.show_change(change)
            finally:
                printer.clear_live()
