"""`moorage worktrees`."""

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.core.text import count, one_line
from moorage.features.worktrees import api
from moorage.frontends.common.commands import CliCommand, JsonArgs, flag, positional
from moorage.frontends.common.inputs import call_host, shorten_home
from moorage.frontends.common.output import note, print_json, say
from moorage.frontends.common.run_args import Cleanup, RunArgs

worktrees = CliCommand("List, apply and remove sessions' git worktrees", default="list")


class WorktreeRunArgs(RunArgs):
    worktree = flag("work in a new git worktree, and leave your checkout untouched")

    def conflict(self) -> str | None:
        if self.worktree and self.resumes:
            return "A session keeps its folder. Leave out --worktree."
        if self.worktree and self.ephemeral:
            return "--ephemeral keeps nothing, so the work in a --worktree would be lost."
        return super().conflict()

    def create_session(self, client: BlockingClient, cwd: str, cleanup: Cleanup) -> p.SessionInfo:
        if not self.worktree:
            return super().create_session(client, cwd, cleanup)
        made = client.call(api.WorktreeCreate(cwd=cwd))
        cleanup.append(api.WorktreeRemove(worktree_id=made.id))
        session = super().create_session(client, made.cwd, cleanup)
        if not self.json:
            note(f"In worktree {made.id}. To merge its work into your files, run: moorage worktrees apply {made.id}")
        return session


class WorktreeArgs(JsonArgs):
    worktree = positional("ID", "a worktree's id or a prefix of it, or its session's id")


@worktrees.command("list", "moorage worktrees list --json")
def list_worktrees(args: JsonArgs) -> None:
    """List the worktrees, and whether their work is merged."""
    found = call_host(api.WorktreeList()).worktrees
    empty = 'There are no worktrees. Start a session in one with: moorage run --worktree "…"'
    args.report_table(found, ("ID", "STATUS", "FILES", "REPOSITORY", "SESSION", "TITLE"), list(map(_row, found)), empty)


def _row(one: api.WorktreeInfo) -> list[str]:
    title = one.reason or one_line(one.title, 50)
    return [one.id, one.status, str(one.files), shorten_home(one.repository), one.session_id or "", title]


@worktrees.command("apply", "moorage worktrees apply 8b19")
def apply(args: WorktreeArgs) -> None:
    """Merge a worktree's work into the repository's files, uncommitted."""
    applied = call_host(api.WorktreeApply(worktree_id=args.worktree))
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


class RemoveArgs(WorktreeArgs):
    keep_branch = flag("commit its work to its branch and keep that, merged or not")


@worktrees.command("remove", "moorage worktrees remove 8b19 --keep-branch")
def remove(args: RemoveArgs) -> None:
    """Remove a worktree whose work is merged."""
    removed = call_host(api.WorktreeRemove(worktree_id=args.worktree, keep_branch=args.keep_branch))
    kept = f" Its commits stay on the branch {removed.worktree.branch}." if removed.kept_branch else ""
    if removed.trashed:
        kept += f" The trash keeps {count(removed.trashed, 'ignored file')} from it for 30 days: see `moorage trash`."
    args.report(removed, f"Removed worktree {removed.worktree.id}.{kept}")
