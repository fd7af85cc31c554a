"""`moorage worktrees`."""

from argparse import Namespace

from moorage import protocol as p
from moorage.core.text import count, one_line
from moorage.frontends.common.arguments import Parser
from moorage.frontends.common.inputs import connect, shorten_home
from moorage.frontends.common.output import note, print_json, print_table, say


def declare(parser: Parser) -> None:
    parser.json().set_defaults(handler=list_worktrees)
    parser.command("list", list_worktrees, "List the worktrees, and whether their work is merged").json()
    applying = parser.command("apply", apply, "Merge a worktree's work into the repository's files, uncommitted")
    removing = parser.command("remove", remove, "Remove a worktree whose work is merged")
    removing.flag("--keep-branch", help="commit its work to its branch and keep that, merged or not")
    for command in (applying, removing):
        command.json().add_argument("worktree", metavar="ID", help="a worktree's id, its start, or its session")


def list_worktrees(args: Namespace) -> None:
    with connect() as client:
        worktrees = client.call(p.WorktreeList()).worktrees
    if args.json:
        print_json(worktrees)
    elif not worktrees:
        say('There are no worktrees. Start a session in one with: moorage run --worktree "…"')
    else:
        rows = [
            (
                w.id,
                w.status,
                str(w.files),
                shorten_home(w.repository),
                w.session_id or "",
                w.reason or one_line(w.title, 50),
            )
            for w in worktrees
        ]
        print_table(("ID", "STATUS", "FILES", "REPOSITORY", "SESSION", "TITLE"), rows)


def apply(args: Namespace) -> None:
    with connect() as client:
        applied = client.call(p.WorktreeApply(worktree_id=args.worktree))
    if args.json:
        return print_json(applied)
    repository = shorten_home(applied.worktree.repository)
    if applied.files:
        say("\n  ".join([f"Changed {count(len(applied.files), 'file')} in {repository}, uncommitted:", *applied.files]))
    else:
        say(f"There is nothing that {repository} lacks.")
    if applied.left_out:
        note(f"Git does not track these, so they are only in {applied.worktree.path}: {', '.join(applied.left_out)}")
    return None


def remove(args: Namespace) -> None:
    with connect() as client:
        removed = client.call(p.WorktreeRemove(worktree_id=args.worktree, keep_branch=args.keep_branch))
    if args.json:
        return print_json(removed)
    kept = f" Its commits stay on the branch {removed.worktree.branch}." if removed.kept_branch else ""
    return say(f"Removed worktree {removed.worktree.id}.{kept}")
