"""Completes the index's rows with what depends on the present: the attention, the branch and the worktree."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from moorage.config.project import main_checkout, project_folder, project_of
from moorage.core.errors import MoorageError
from moorage.core.state import attention_of
from moorage.core.text import clean
from moorage.core.values import Attention, SessionInfo
from moorage.runtime.services import Services
from moorage.workspace.repository import current_branch


async def listed(services: Services, rows: Sequence[SessionInfo]) -> tuple[SessionInfo, ...]:
    """Since `attention` follows from the time, settling and the end of a snooze need no timer."""
    now = services.clock.now()
    settle_after = (await services.host_settings()).settle_after_seconds
    places = await asyncio.to_thread(lambda: {cwd: _branch_and_worktree(cwd) for cwd in {row.cwd for row in rows}})

    def attention(row: SessionInfo) -> Attention:
        if (row.snoozed_until or 0) > now:
            return "snoozed"
        is_quiet = row.status == "idle" and (not row.title or now - row.updated_at > settle_after)
        return "settled" if is_quiet else attention_of(row.status, row.outcome)

    return tuple(
        replace(row, attention=attention(row), branch=places[row.cwd][0], worktree=places[row.cwd][1]) for row in rows
    )


async def project_named(folder: str | None) -> str | None:
    if folder is None:
        return None
    if not folder.startswith("/") or "\0" in folder:
        raise MoorageError("invalid_request", f"The project {folder[:200]!r} is not an absolute path.")
    return await asyncio.to_thread(lambda: project_of(os.path.realpath(folder)))


def _branch_and_worktree(cwd: str) -> tuple[str | None, str | None]:
    if not os.path.isdir(cwd):  # noqa: PTH112 (it never raises)
        return None, None
    top = project_folder(Path(cwd))
    return current_branch(top), None if main_checkout(top) == top else clean(str(top))
