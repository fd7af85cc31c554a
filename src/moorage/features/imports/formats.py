"""The agents whose sessions can be imported, and the search for a folder's sessions among their files."""

import os
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from pathlib import Path

from msgspec import Struct

from moorage.config.other_agents import agent_folder
from moorage.core.attachments import title_of
from moorage.core.text import clean, mask, one_line
from moorage.features.imports import api as op
from moorage.features.imports import claude, codex
from moorage.features.imports.conversation import Conversation, SessionIdentity
from moorage.features.imports.log_builder import TITLE_WIDTH
from moorage.features.imports.rows import JsonRow, UnreadableError, rows_of
from moorage.store.packing import digest

ROWS_FOR_A_TITLE = 100


class SessionFormat(Struct, frozen=True):
    label: str
    files: Callable[[Path, str], Iterable[Path]]
    identify: Callable[[Path, Iterable[JsonRow]], SessionIdentity | None]
    read: Callable[[Iterable[JsonRow]], Conversation]


FORMATS: dict[op.OtherAgent, SessionFormat] = {
    "claude": SessionFormat("Claude Code", claude.files, claude.identify, claude.read),
    "codex": SessionFormat("Codex", codex.files, codex.identify, codex.read),
}


def session_id_for(agent: str, identity: SessionIdentity) -> str:
    """Derive a stable id, so that a session is imported only once."""
    return digest(f"{agent}/{identity.id}".encode(errors="replace"))[:16]


def find(agent: op.OtherAgent, cwd: str, environment: Mapping[str, str], secrets: list[str]) -> op.OtherSessions:
    """List the sessions. Only the start of each file is read, so an import may still find one damaged."""
    kind, home = FORMATS[agent], Path(agent_folder(f".{agent}", environment))
    sessions, skipped = [], []
    for path in sorted(kind.files(home, cwd)):
        try:
            identity = kind.identify(path, rows_of(path))
            if identity is None or "\0" in identity.cwd or os.path.realpath(identity.cwd) != cwd:
                continue
            rows = list(islice(rows_of(path), ROWS_FOR_A_TITLE))
            start, changed_at = kind.read(rows), path.stat().st_mtime
        except (UnreadableError, OSError) as error:
            skipped.append(op.SkippedFile(path=clean(str(path)), reason=clean(str(error))))
            continue
        if start.items or len(rows) == ROWS_FOR_A_TITLE:
            title = one_line(mask(start.title, secrets), TITLE_WIDTH)
            sessions.append(
                op.OtherSession(
                    agent=agent,
                    label=kind.label,
                    path=clean(str(path)),
                    title=title or title_of(mask(start.first_prompt or "", secrets)),
                    updated_at=changed_at,
                    session_id=session_id_for(agent, identity),
                )
            )
    return op.OtherSessions(sessions=tuple(sessions), skipped=tuple(skipped))
