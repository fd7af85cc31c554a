"""`moorage run`: one turn, from the prompt to the answer."""

import contextlib
import signal
from collections.abc import Iterator
from pathlib import Path

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.core.errors import MoorageError
from moorage.core.text import count
from moorage.frontends.cli.follower import SessionFollower, conclude, conclude_all, conclude_run
from moorage.frontends.cli.printers import open_printer
from moorage.frontends.common import inputs
from moorage.frontends.common.commands import command
from moorage.frontends.common.output import Exit, note, say
from moorage.frontends.common.run_args import EXIT_STATUSES, Cleanup, RunArgs
from moorage.root import Root


@command(
    'git diff | moorage run "review this"',
    'moorage run -c "now add a test"',
    'moorage run --ephemeral --max-cost 2 --timeout 15m "fix the lint errors"',
    epilog=EXIT_STATUSES,
)
def run(args: RunArgs) -> Exit:
    """Run one task, with the answer on stdout and progress on stderr."""
    if conflict := args.conflict():
        raise MoorageError("usage", conflict)
    limits = p.Limits(
        max_steps=args.max_steps,
        timeout_seconds=args.timeout,
        max_cost=args.max_cost,
        max_wait_seconds=args.max_wait,
        unattended=args.ephemeral or args.on_approval == "deny",
        detached=args.detach,
        output_schema=inputs.read_schema(args.output_schema) if args.output_schema else None,
    )
    reads_stdin = "-" in args.prompt or inputs.has_piped_input()
    text = inputs.text_of([*args.prompt, "-"] if reads_stdin else args.prompt)
    images = tuple(map(inputs.read_attachment, args.image))
    attachments = inputs.attachments_of(args.attach)
    if not (text or images or attachments) and args.is_single_turn:
        raise MoorageError("usage", 'There is no prompt. Try: moorage run "fix the failing test"')
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(_private_client(stack) if args.ephemeral else inputs.connect())
        cleanup: Cleanup = []
        with _undone_if_refused(client, cleanup):
            if args.resumes:
                session = _resumed(client, args)
            else:
                session = args.create_session(client, inputs.absolute(args.cwd), cleanup)
                cleanup.insert(0, p.SessionDelete(session_id=session.id))
            start = args.start_operation(
                client,
                p.TurnStart(session_id=session.id, text=text, images=images, attachments=attachments, limits=limits),
            )
        status = _start_and_follow(client, session, start, args, cleanup, reads_stdin=reads_stdin)
        if args.ephemeral:
            with contextlib.suppress(MoorageError, KeyboardInterrupt):  # the work's own status stands
                client.call(p.HooksFinish(session_id=session.id))
        return status


def _private_client(stack: contextlib.ExitStack) -> BlockingClient:
    from moorage.frontends.cli.scratch import private_root

    own = Root.from_environment()
    return BlockingClient(stack.enter_context(private_root(own.config, own.vault)), surface="cli")


def _resumed(client: BlockingClient, args: RunArgs) -> p.SessionInfo:
    session_id = inputs.session_to_continue(client, args.session, args.cwd)
    session = client.call(p.SessionQuery(session_id=session_id)).session
    if args.cwd and str(Path(inputs.absolute(args.cwd)).resolve()) != session.cwd:
        raise MoorageError("usage", f"Session {session.id} works in {session.cwd}. Leave out --cwd, or use --add-dir.")
    return session


def _start_and_follow(
    client: BlockingClient,
    session: p.SessionInfo,
    start: "p.Command[p.TurnAccepted]",
    args: RunArgs,
    undo: Cleanup,
    *,
    reads_stdin: bool,
) -> Exit:
    is_new = bool(undo)
    printer = open_printer(whole=False)
    answer_printer = None if args.json else printer
    has_result = args.output_format == "json" or args.output_schema is not None
    stays = not args.is_single_turn or args.ephemeral or has_result  # for all that follows the turn
    follower = SessionFollower(
        client, session.id, printer, args.on_approval, read_stdin=reads_stdin, as_events=args.json
    )

    def finish(accepted: p.TurnAccepted, after: int) -> Exit:
        if has_result:
            snapshot = follower.until_idle(after)
            return conclude_run(client, accepted, snapshot, answer_printer, as_json=args.output_format == "json")
        if stays:
            return conclude_all(follower.until_idle(after), answer_printer)
        status = conclude(follower.until_turn_ends(accepted.turn_id, after), answer_printer)
        if status == Exit.COMPLETED and follower.saw_idle:
            return status
        snapshot = client.call(p.SessionQuery(session_id=session.id))
        if not status and snapshot.session.status == "waiting" and any(asked.link for asked in snapshot.interactions):
            return conclude_all(follower.until_idle(), answer_printer)  # a card's outcome wakes the agent
        _mention_the_rest(snapshot, status)
        return status

    try:
        with _undone_if_refused(client, undo):
            accepted = client.call(start)
        if is_new and (args.detach or args.json):
            note(f"Model: {session.model}")
        if args.detach:
            say(session.id)
            return Exit.COMPLETED
        if not args.json:
            model = session.model if is_new else args.model or session.model
            mode = session.mode if is_new else args.mode or session.mode
            printer.line(f"Session {session.id} ({model}, {mode})", "dim")
        return finish(accepted, 0 if is_new else accepted.after)
    except KeyboardInterrupt:
        accepted = client.call(start)  # it may have been under way, and its id makes this safe
        client.call(p.TurnStop(session_id=session.id, turn_id=None if stays else accepted.turn_id))
        return finish(accepted, follower.seen or accepted.after)


def _mention_the_rest(snapshot: p.Snapshot, status: Exit) -> None:
    session_id, queue = snapshot.session.id, snapshot.queue
    if status and queue:
        note(f"{count(len(queue), 'queued message')} will still run. `moorage stop {session_id}` withdraws them.")
    is_between_turns = snapshot.turn is not None and snapshot.turn.status in ("completed", "failed", "cancelled")
    if snapshot.session.status != "idle" and (is_between_turns or any(agent.is_active for agent in snapshot.agents)):
        note(f"The session is still at work. `moorage wait {session_id}` waits for the end.")


@contextlib.contextmanager
def _undone_if_refused(client: BlockingClient, undo: Cleanup) -> Iterator[None]:
    """Removes what a run made if it cannot start. An empty session would become this folder's latest."""
    try:
        yield
    except MoorageError:
        with contextlib.suppress(MoorageError):
            for operation in undo:
                client.call(operation)
        raise
