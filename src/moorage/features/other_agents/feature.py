"""Keeps the user's trust in other agents' settings, and reports what every feature finds in those agents' files."""

import asyncio
import contextlib
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from moorage.config.agent_settings import line_digest, read_agent_settings
from moorage.config.other_agents import SetupItem
from moorage.config.project import ProjectFile, project_folder
from moorage.core.text import clean
from moorage.features.other_agents import report
from moorage.features.other_agents.api import SetupFound
from moorage.features.other_agents.view import SetupView
from moorage.plugin import Feature, PromptParts
from moorage.protocol.host import Finding
from moorage.runtime.session import Session
from moorage.runtime.sources import Sources
from moorage.store.database import StoreError
from moorage.store.projects import ProjectRecord


class GrantFile(ProjectFile, frozen=True):
    """A settings file's grants, one on each line."""


class OtherAgents(Feature):
    events = (SetupFound,)

    def view(self) -> SetupView:
        return SetupView()

    def project_files(self, cwd: Path) -> Sequence[ProjectFile]:
        lines: dict[str, list[str]] = defaultdict(list)
        for grant in read_agent_settings(cwd, os.environ, ()).in_project:
            lines[grant.source].append(grant.line)
        return [GrantFile(Path(path), "\n".join(listed).encode()) for path, listed in lines.items()]

    def on_trust(self, project: ProjectRecord, top: Path, files: Sequence[ProjectFile]) -> ProjectRecord:
        lines = (line for file in files if isinstance(file, GrantFile) for line in file.content.decode().split("\n"))
        return replace(project, grants=tuple(map(line_digest, lines)))

    async def setup(self, session: Session) -> Sequence[SetupItem]:
        return (await session.connections()).others.items

    async def prompt_parts(self, session: Session) -> PromptParts:
        warnings = {}
        for item in await self.setup(session):
            if item.needs_trust:
                text = f"Some settings in {item.source} need your trust. Read the file, then run `moorage trust`."
                warnings[f"grants {item.source}"] = text
            elif item.problem and not item.problem.startswith("Not honoured"):
                warnings[f"settings {line_digest(item.source + item.problem)}"] = f"{item.source}: {item.problem}"
        return PromptParts(warnings=warnings)

    async def before_request(self, session: Session) -> None:
        state = session.state
        if state.turns_ended or state.open_turn.steps or state.parent_id or state.settings.origin:
            return
        if state.settings.engine:  # it reads its own set-up
            return
        if (text := report.summary(await self._items(session), await session.own_environment())) is None:
            return
        if await asyncio.to_thread(self._mark_introduced, Path(state.cwd)):
            await session.commit(lambda _: [SetupFound(text=clean(text))])

    async def findings(self, session: Session) -> Sequence[Finding]:
        return list(report.findings(await self._items(session), (await Sources.of(session)).show))

    async def _items(self, session: Session) -> list[SetupItem]:
        return [item for feature in self.services.features for item in await feature.setup(session)]

    def _mark_introduced(self, cwd: Path) -> bool:
        """Return False if the project was introduced before."""
        projects, folder = self.services.projects, str(project_folder(cwd))
        if projects.own(folder).is_introduced:
            return False
        with contextlib.suppress(StoreError):
            projects.change(folder, lambda old: replace(old, is_introduced=True))
        return True
