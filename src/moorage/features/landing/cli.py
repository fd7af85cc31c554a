"""`moorage commit`, `pr` and `checks`."""

import threading
from concurrent import futures
from typing import TypeVar

from moorage.client import BlockingClient, local_environment
from moorage.core.errors import MoorageError
from moorage.features.landing import api
from moorage.frontends.cli.follower import SessionFollower
from moorage.frontends.cli.printers import open_printer
from moorage.frontends.common.commands import SessionJsonArgs, command, flag, option
from moorage.frontends.common.inputs import connect, session_named
from moorage.frontends.common.output import Exit, note
from moorage.frontends.common.values import whole_number
from moorage.protocol import TurnStop
from moorage.protocol.base import SessionCommand

CHECK_SECONDS = 0.2

R = TypeVar("R")


class LandingArgs(SessionJsonArgs):
    with_mine = flag("where your edits overlap the session's, or a hook stages them, commit the file with both")


class CommitArgs(LandingArgs):
    message = option("TEXT", "the commit's message (default: the model drafts one)", short="-m")
    dry_run = flag("only list what would be committed")


@command("moorage commit", "moorage commit 3f2a -m 'Fix the parser'")
def commit(args: CommitArgs) -> Exit:
    """Commit a session's changes, and nothing else."""
    with connect() as client:
        session_id = session_named(client, args.session)
        if args.dry_run:
            plan = client.call(api.CommitPreview(session_id=session_id, with_mine=args.with_mine))
            args.report(plan, *plan.files)
            _note_all([*plan.notes, plan.problem])
            return Exit.FAILED if plan.problem else Exit.COMPLETED
        made = _attended(
            client, api.SessionCommit(session_id=session_id, message=args.message, with_mine=args.with_mine)
        )
    if made is None:
        return Exit.WAITING
    args.report(made, made.summary)
    _note_all(made.notes)
    return Exit.COMPLETED


class PullRequestArgs(LandingArgs):
    title = option("TEXT", "its title (default: the commit's subject)")
    body = option("TEXT", "its description (default: from the commits)")
    message = option("TEXT", "the message for what is not committed yet", short="-m")
    base = option("BRANCH", "the branch to merge into (default: the repository's)")
    branch = option("BRANCH", "the branch to push to (default: this one, or a new one if this is a main branch)")
    draft = flag("open it as a draft")
    with_carried = flag("also push your uncommitted changes that the worktree began with")
    watch = flag("wake the agent when a check fails or a reviewer comments")


@command("moorage pr", "moorage pr 3f2a --title 'Fix the parser' --watch")
def pr(args: PullRequestArgs) -> Exit:
    """Commit, push and open a pull request, and print its address."""
    with connect() as client:
        request = api.PullRequestOpen(
            session_id=session_named(client, args.session),
            title=args.title or None,
            body=args.body,
            message=args.message,
            with_mine=args.with_mine,
            base=args.base,
            branch=args.branch,
            is_draft=args.draft,
            with_carried=args.with_carried,
            watch=args.watch,
        )
        if (opened := _attended(client, request)) is None:
            return Exit.WAITING
        made = opened.commit
        _note_all([made.summary, *made.notes] if made else [each.line for each in opened.left_out[: api.MAX_NOTES]])
        if not opened.is_new:
            note("The branch has a pull request already, which is now up to date.")
        args.report(opened, opened.pull_request.url)
        if args.watch:
            note("It is being watched. `moorage checks --unwatch` stops that.")
    return Exit.COMPLETED


class ChecksArgs(SessionJsonArgs):
    watch = flag("wake the agent when a check fails or a reviewer comments")
    wakes = option("N", "watch, and wake the agent at most N times", whole_number(1))
    unwatch = flag("stop watching")


@command("moorage checks", "moorage checks 3f2a --watch")
def checks(args: ChecksArgs) -> Exit:
    """Show or watch the CI checks of a session's pull request."""
    if args.unwatch and (args.watch or args.wakes):
        raise MoorageError("usage", "Choose either --watch or --unwatch.")
    with connect() as client:
        session_id = session_named(client, args.session)
        if args.unwatch:
            client.call(api.PullRequestUnwatch(session_id=session_id))
        elif args.watch or args.wakes:
            client.call(api.PullRequestWatch(session_id=session_id, wakes=args.wakes))
        is_query = not (args.unwatch or args.watch or args.wakes)
        found = client.call(api.PullRequestQuery(session_id=session_id, refresh=is_query)).pull_request
    if found is None:
        raise MoorageError("not_found", "The session has no pull request. Open one with `moorage pr`.")
    args.report(found, f"{found.url}  {found.summary}", *found.check_lines, _watching(found))
    return Exit.FAILED if is_query and any(check.state == "failed" for check in found.checks) else Exit.COMPLETED


def _attended(client: BlockingClient, request: SessionCommand[R]) -> R | None:
    """Sends the command, and meanwhile asks for what git needs, such as a key. None if nobody is there to answer."""
    result: futures.Future[R] = futures.Future()

    def send() -> None:
        try:
            with connect() as own:
                result.set_result(own.call(request.with_environment(None if own.url else local_environment())))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=send, daemon=True).start()
    follower = SessionFollower(client, request.session_id, open_printer(whole=False), None)
    try:
        is_over = follower.attend(lambda: bool(futures.wait([result], CHECK_SECONDS).done))
    except KeyboardInterrupt:
        client.call(TurnStop(session_id=request.session_id))
        raise
    return result.result() if is_over else None


def _watching(found: api.PullRequest) -> str:
    return f"It is watched. Wakes left: {found.wakes_left}." if found.wakes_left else ""


def _note_all(lines: list[str]) -> None:
    for line in filter(None, lines):
        note(line)
