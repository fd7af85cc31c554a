"""`moorage run`: one turn, from the prompt to the answer."""

import contextlib
import signal
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from moorage import protocol as p
from moorage.client import BlockingClient, local_environment
from moorage.core.errors import MoorageError
from moorage.core.text import clean, count
from moorage.features.goals.api import DEFAULT_ITERATIONS
from moorage.frontends.cli.attend import Attendant, conclude, conclude_all
from moorage.frontends.cli.view import Item, open_view
from moorage.frontends.common.inputs import (
    absolute,
    connect,
    has_piped_input,
    read_attachment,
    read_schema,
    session_named,
    text_of,
)
from moorage.frontends.common.output import Exit, note, print_event, say
from moorage.root import Root

if TYPE_CHECKING:
    Start = p.TurnStart | p.GoalSet
    Undo = list[p.Operation[Any]]


def run(args: Namespace) -> Exit:
    resumes = args.session is not None or getattr(args, "continue")
    if conflict := _conflict(args, resumes):
        raise MoorageError("usage", conflict)
    schema = read_schema(args.output_schema) if args.output_schema else None
    if "-" not in args.prompt and has_piped_input():
        args.prompt = [*args.prompt, "-"]
    text, images = text_of(args.prompt), tuple(map(read_attachment, args.image))
    if not text and not images and not args.goal:
        raise MoorageError("usage", 'There is no prompt. Try: moorage run "fix the failing test"')
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(_private_client(stack) if args.ephemeral else connect())
        settings: dict[str, Any] = {
            "model": args.model,
            "mode": args.mode,
            "tools": None if args.tools is None else tuple(args.tools.replace(",", " ").split()),
            "add_dirs": tuple(map(absolute, args.add_dir)),
            "effort": args.effort,
            "append_system_prompt": args.append_system_prompt and clean(args.append_system_prompt),
            "allow": tuple(args.allow),
            "deny": tuple(args.deny),
            "environment": local_environment(),
        }
        undo: Undo = []  # removes what was made for this run
        if resumes:
            session = _resumed(client, args)
        elif args.on:
            session, settings = _elsewhere(client, args, settings["tools"]), {}
        else:
            session = _created(client, args, settings, undo)
            del settings["append_system_prompt"]  # a remote caller may give one, but not replace one
        if not resumes:
            undo.insert(0, p.SessionDelete(session_id=session.id))
        unattended = args.ephemeral or args.on_approval == "deny"
        limits = p.Limits(
            max_steps=args.max_steps,
            timeout_seconds=args.timeout,
            max_cost=args.max_cost,
            max_wait_seconds=args.max_wait,
            unattended=unattended,
            detached=args.detach,
            output_schema=schema,
        )
        prompt: dict[str, Any] = {"session_id": session.id, "text": text, "images": images, "limits": limits}
        if args.goal is None:
            return _attend(client, session, p.TurnStart(**prompt, **settings), args, undo)
        if resumes:
            client.call(p.SessionConfigure(session_id=session.id, **settings))
        iterations = args.max_iterations or DEFAULT_ITERATIONS
        start = p.GoalSet(condition=text_of([args.goal]), check=args.check, max_iterations=iterations, **prompt)
        return _attend(client, session, start, args, undo)


def _conflict(args: Namespace, resumes: bool) -> str | None:
    """Why these flags cannot be given together, if they cannot."""
    if args.session is not None and getattr(args, "continue"):
        return "Give either --session or --continue."
    if resumes and (args.worktree or args.engine):
        return "A session keeps its folder and its engine. Leave out --worktree and --engine."
    if args.ephemeral and (resumes or args.detach or args.on_approval not in (None, "deny")):
        return "--ephemeral keeps nothing, so it cannot resume, detach or wait for a person."
    if args.ephemeral and args.worktree:
        return "--ephemeral keeps nothing, so the work in a --worktree would be lost."
    if args.goal is not None and not args.goal.strip():
        return '--goal needs a text, such as --goal "the tests pass".'
    if (args.check or args.max_iterations) and not args.goal:
        return "--check and --max-iterations belong to a goal. Add --goal TEXT."
    if args.on is not None and not args.on.strip():  # as from an unset variable: the work must not run here
        return "--on needs a machine. `moorage links` lists them."
    if args.on and (resumes or args.ephemeral or args.engine or args.goal or args.add_dir):
        return "--on starts a new session, with no --ephemeral, --engine, --goal or --add-dir."
    if args.on and (args.effort or args.append_system_prompt or args.allow or args.deny or args.output_schema):
        return "--on takes no --effort, --append-system-prompt, --allow, --deny or --output-schema."
    if args.output_format and args.json:
        return "--json prints every event, and --output-format one result. Give one of them."
    if args.output_format == "json" and args.detach:
        return "--detach leaves before there is a result, so leave out --output-format."
    if args.committed and not args.on:
        return "--committed says what goes to another machine. Add --on MACHINE."
    return None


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


def _created(client: BlockingClient, args: Namespace, settings: dict[str, Any], undo: "Undo") -> p.SessionInfo:
    cwd = absolute(args.cwd)
    worktree = client.call(p.WorktreeCreate(cwd=cwd)) if args.worktree else None
    if worktree:
        cwd = worktree.cwd
        undo.append(p.WorktreeRemove(worktree_id=worktree.id))
    with _undone_if_refused(client, undo):
        session = client.call(p.SessionCreate(cwd=cwd, engine=args.engine, **settings))
    if worktree and not args.json:
        note(f"In worktree {worktree.id}. Bring its work home with: moorage worktrees apply {worktree.id}")
    return session


def _resumed(client: BlockingClient, args: Namespace) -> p.SessionInfo:
    session = client.call(p.SessionQuery(session_id=session_named(client, args.session, args.cwd))).session
    if args.cwd and str(Path(absolute(args.cwd)).resolve()) != session.cwd:
        raise MoorageError("usage", f"Session {session.id} works in {session.cwd}. Leave out --cwd, or use --add-dir.")
    return session


def _attend(client: BlockingClient, session: p.SessionInfo, start: "Start", args: Namespace, undo: "Undo") -> Exit:
    is_new = bool(undo)
    view = open_view(whole=False)
    answer_view = None if args.json else view
    has_result = args.output_format == "json" or args.output_schema is not None
    stays = args.goal is not None or args.ephemeral or has_result  # for all that follows the turn
    attendant = Attendant(client, session.id, view, args.on_approval, read_stdin="-" in args.prompt)

    def print_logged(item: Item) -> None:
        if not isinstance(item, p.Delta):
            print_event(session.id, item)

    def finish(accepted: p.TurnAccepted, after: int) -> Exit:
        if has_result:
            from moorage.frontends.cli.results import conclude_run

            snapshot = attendant.until_idle(after)
            return conclude_run(client, accepted, snapshot, answer_view, as_json=args.output_format == "json")
        if stays:
            return conclude_all(attendant.until_idle(after), answer_view)
        status = conclude(attendant.until_turn_ends(accepted.turn_id, after), answer_view)
        snapshot = client.call(p.SessionQuery(session_id=session.id))
        if not status and snapshot.session.status == "waiting" and any(asked.link for asked in snapshot.interactions):
            return conclude_all(attendant.until_idle(), answer_view)  # a card's outcome wakes the agent
        _mention_the_rest(snapshot, status)
        return status

    if args.json:
        attendant.on_item = print_logged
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


@contextlib.contextmanager
def _undone_if_refused(client: BlockingClient, undo: "Undo") -> Iterator[None]:
    """A run that cannot start leaves nothing: an empty session would become this folder's latest."""
    try:
        yield
    except MoorageError:
        with contextlib.suppress(MoorageError):
            for operation in undo:
                client.call(operation)
        raise
