"""`moorage run`: one turn, from the prompt to the answer."""

import contextlib
import signal
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from moorage import protocol as p
from moorage.client import BlockingClient, local_environment
from moorage.core.errors import MoorageError
from moorage.core.goals import DEFAULT_ITERATIONS
from moorage.core.text import count
from moorage.frontends.cli.attend import Attendant, conclude, conclude_all
from moorage.frontends.cli.inputs import absolute, connect, read_attachment, session_named, text_of
from moorage.frontends.cli.output import Exit, note, print_event, say
from moorage.frontends.cli.view import Item, open_view
from moorage.root import Root

if TYPE_CHECKING:
    Start = p.TurnStart | p.GoalSet


def run(args: Namespace) -> Exit:
    resumes = args.session is not None or getattr(args, "continue")
    if args.ephemeral and (resumes or args.detach or args.on_approval not in (None, "deny")):
        raise MoorageError("usage", "--ephemeral keeps nothing, so it cannot resume, detach or wait for a person.")
    if args.session is not None and getattr(args, "continue"):
        raise MoorageError("usage", "Give either --session or --continue.")
    if resumes and (args.worktree or args.engine):
        raise MoorageError("usage", "A session keeps its folder and its engine. Leave out --worktree and --engine.")
    text, images = text_of(args.prompt), tuple(map(read_attachment, args.image))
    if (args.check or args.max_iterations) and not args.goal:
        raise MoorageError("usage", "--check and --max-iterations belong to a goal. Add --goal TEXT.")
    if args.ephemeral and args.worktree:
        raise MoorageError("usage", "--ephemeral keeps nothing, so the work in a --worktree would be lost.")
    if not text and not images and not args.goal:
        raise MoorageError("usage", 'There is no prompt. Try: moorage run "fix the failing test"')
    if args.on is not None and not args.on.strip():  # as from an unset variable: the work must not run here
        raise MoorageError("usage", "--on needs a machine. `moorage links` lists them.")
    if args.on and (resumes or args.ephemeral or args.engine or args.goal or args.add_dir):
        raise MoorageError("usage", "--on starts a new session, with no --ephemeral, --engine, --goal or --add-dir.")
    if args.committed and not args.on:
        raise MoorageError("usage", "--committed says what goes to another machine. Add --on MACHINE.")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(_private_client(stack) if args.ephemeral else connect())
        settings: dict[str, Any] = {
            "model": args.model,
            "mode": args.mode,
            "tools": None if args.tools is None else tuple(args.tools.replace(",", " ").split()),
            "add_dirs": tuple(map(absolute, args.add_dir)),
            "environment": local_environment(),
        }
        if resumes:
            session = _resumed(client, args)
        elif args.on:
            session, settings = _elsewhere(client, args, settings["tools"]), {}
        else:
            cwd = _worktree(client, args) if args.worktree else absolute(args.cwd)
            session = client.call(p.SessionCreate(cwd=cwd, engine=args.engine, **settings))
        unattended = args.ephemeral or args.on_approval == "deny"
        limits = p.Limits(
            max_steps=args.max_steps, timeout_seconds=args.timeout, max_cost=args.max_cost, unattended=unattended
        )
        prompt: dict[str, Any] = {"session_id": session.id, "text": text, "images": images, "limits": limits}
        if args.goal is None:
            return _attend(client, session, p.TurnStart(**prompt, **settings), args, is_new=not resumes)
        if resumes:
            client.call(p.SessionConfigure(session_id=session.id, **settings))
        iterations = args.max_iterations or DEFAULT_ITERATIONS
        start = p.GoalSet(condition=text_of([args.goal]), check=args.check, max_iterations=iterations, **prompt)
        return _attend(client, session, start, args, is_new=not resumes)


def _private_client(stack: contextlib.ExitStack) -> BlockingClient:
    from moorage.frontends.cli.scratch import private_root

    own = Root.from_environment()
    return BlockingClient(stack.enter_context(private_root(own.config, own.vault)), surface="cli")


def _elsewhere(client: BlockingClient, args: Namespace, tools: tuple[str, ...] | None) -> p.SessionInfo:
    create = p.LinkSessionCreate(
        machine=args.on,
        cwd=absolute(None),
        path=args.cwd,
        in_worktree=args.worktree or args.committed,
        with_changes=not args.committed,
        model=args.model,
        mode=args.mode,
        tools=tools,
    )
    return client.call(create)


def _worktree(client: BlockingClient, args: Namespace) -> str:
    made = client.call(p.WorktreeCreate(cwd=absolute(args.cwd)))
    if not args.json:
        note(f"In worktree {made.id}. Bring its work home with: moorage worktrees apply {made.id}")
    return made.cwd


def _resumed(client: BlockingClient, args: Namespace) -> p.SessionInfo:
    session = client.call(p.SessionQuery(session_id=session_named(client, args.session, args.cwd))).session
    if args.cwd and str(Path(absolute(args.cwd)).resolve()) != session.cwd:
        raise MoorageError("usage", f"Session {session.id} works in {session.cwd}. Leave out --cwd, or use --add-dir.")
    return session


def _attend(client: BlockingClient, session: p.SessionInfo, start: "Start", args: Namespace, *, is_new: bool) -> Exit:
    view, stays = open_view(whole=False), args.goal is not None or args.ephemeral  # for all that follows the turn
    attendant = Attendant(client, session.id, view, args.on_approval, read_stdin="-" in args.prompt)

    def print_logged(item: Item) -> None:
        if not isinstance(item, p.Delta):
            print_event(session.id, item)

    def finish(accepted: p.TurnAccepted, after: int) -> Exit:
        if stays:
            return conclude_all(attendant.until_idle(after), None if args.json else view)
        status = conclude(attendant.until_turn_ends(accepted.turn_id, after), None if args.json else view)
        snapshot = client.call(p.SessionQuery(session_id=session.id))
        if not status and snapshot.session.status == "waiting" and any(asked.link for asked in snapshot.interactions):
            return conclude_all(attendant.until_idle(), None if args.json else view)  # a card's outcome wakes the agent
        _mention_the_rest(snapshot, status)
        return status

    if args.json:
        attendant.on_item = print_logged
    try:
        accepted = _start(client, start, is_new)
        if is_new and (args.detach or args.json):
            note(f"Model: {session.model}")
        if args.detach:
            say(session.id)
            return Exit.COMPLETED
        if not args.json:
            model, mode = (
                (session.model, session.mode) if is_new else (args.model or session.model, args.mode or session.mode)
            )
            view.line(f"Session {session.id} ({model}, {mode})", "dim")
        return finish(accepted, 0 if is_new else accepted.after)
    except KeyboardInterrupt:
        accepted = client.call(start)  # it may have been under way, and its id makes this safe
        client.call(p.TurnStop(session_id=session.id, turn_id=None if stays else accepted.turn_id))
        return finish(accepted, attendant.seen or accepted.after)


def _mention_the_rest(snapshot: p.Snapshot, status: Exit) -> None:
    session_id, queue = snapshot.session.id, snapshot.queue
    if status and queue:
        note(f"{count(len(queue), 'queued message')} will still run. `moorage stop {session_id}` withdraws them.")
    if (snapshot.goal and snapshot.goal.is_active) or any(agent.is_active for agent in snapshot.agents):
        note(f"Its goal or its agents are still at work. `moorage wait {session_id}` waits for the end.")


def _start(client: BlockingClient, start: "Start", is_new: bool) -> p.TurnAccepted:
    try:
        return client.call(start)
    except MoorageError:
        if is_new:  # an empty session would become this folder's latest
            with contextlib.suppress(MoorageError):
                client.call(p.SessionDelete(session_id=start.session_id))
        raise
