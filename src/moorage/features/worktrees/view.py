"""The command `/apply`."""

from moorage import protocol as p
from moorage.core.errors import MoorageError
from moorage.core.text import count, first_lines
from moorage.features.worktrees.api import WorktreeApply
from moorage.view.feature import FeatureView
from moorage.view.slash import SlashCommand, SlashContext, say

SHOWN_FILES = 30


async def _apply(context: SlashContext) -> p.SlashResult:
    if (await context.call(p.SessionFind(session_id=context.session_id))).worktree is None:
        raise MoorageError("usage", "This session is not in a worktree, so its changes are in the project already.")
    applied = await context.call(WorktreeApply(worktree_id=context.session_id))
    repository, files = applied.worktree.repository, first_lines(applied.files, SHOWN_FILES)
    changed = f"Changed {count(len(applied.files), 'file')} in {repository}, uncommitted:"
    result = say(changed, "good", detail=files) if files else say(f"There is nothing that {repository} lacks.")
    if not applied.left_out:
        return result
    left = say(f"Git does not track these, so they are only in the worktree: {', '.join(applied.left_out)}", "warning")
    return p.SlashResult(notices=(*result.notices, *left.notices))


class WorktreeView(FeatureView):
    commands = (SlashCommand("apply", "", "Merge this worktree's work into the project", _apply),)
