"""Checks the checkpoints' storage for `moorage doctor`."""

import asyncio
import contextlib

from moorage.checkpoints import cleanup
from moorage.checkpoints.damage import damaged_copies
from moorage.checkpoints.database import DamagedError
from moorage.core.errors import MoorageError
from moorage.protocol.host import Finding
from moorage.runtime.checkpointing import Checkpointing
from moorage.runtime.services import Services
from moorage.workspace.errors import ToolError


async def check_checkpoints(services: Services) -> list[Finding]:
    """A database that proves damaged is replaced."""
    checkpointing = services.feature(Checkpointing)
    if not await checkpointing.is_used():
        return []
    try:
        with contextlib.suppress(DamagedError):
            await checkpointing.run([], lambda tracker: tracker.database.check())
        used = await checkpointing.run([], cleanup.used_bytes)
    except (ToolError, OSError, MoorageError) as error:
        fix = "Run `moorage host stop`, and move data/checkpoints.db* out of the root. Earlier turns lose their undo."
        return [Finding(subject="undo", ok=False, detail=f"Undo does not work: {str(error).rstrip('.')}.", fix=fix)]
    findings = [Finding(subject="undo", ok=True, detail=f"Saved files and the trash take {used / 1e6:,.1f} MB.")]
    for folder in await asyncio.to_thread(damaged_copies, services.root.checkpoints):
        detail = "The checkpoints were damaged and have been set aside, with the trash. Later turns can be undone."
        fix = f"Delete {folder} once you need no file in it. It may hold files of deleted sessions, for up to 30 days."
        findings.append(Finding(subject="undo", ok=False, detail=detail, fix=fix))
    return findings
