"""What the host keeps for a project: the user's trust in its files, and its rules, even those that the files lost."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from moorage.config.loader import decode_text, parse_config
from moorage.config.other_agents import SetupItem
from moorage.config.project import ProjectFile, project_file, project_folder
from moorage.config.restrictions import Restrictions
from moorage.config.schema import Permissions
from moorage.core.commands import drop_rule
from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.protocol import projects as op
from moorage.protocol.base import Done
from moorage.protocol.projects import RuleKind, RuleSource
from moorage.runtime.callbacks import PromptParts
from moorage.runtime.feature import Feature
from moorage.runtime.handlers import IdempotencyKey, handles
from moorage.runtime.session import Session
from moorage.runtime.settings import real_folder
from moorage.store.packing import digest
from moorage.store.projects import ProjectRecord
from moorage.workspace.errors import first_few


class ProjectRules(Feature):
    async def prompt_parts(self, session: Session) -> PromptParts:
        texts = (await self._restrictions(session)).problems
        return PromptParts(warnings={f"rules {digest(text.encode())[:12]}": text for text in texts})

    async def setup(self, session: Session) -> Sequence[SetupItem]:
        return (await self._restrictions(session)).items

    async def _restrictions(self, session: Session) -> Restrictions:
        """The rules that the user's and the project's files hold now."""
        connections, cwd = await session.connections(), Path(session.state.cwd)

        def read() -> Restrictions:
            found = self._in_files(cwd, connections.config.permissions)
            found.problems += self._dropped_rules(cwd, found)
            if connections.config.permissions.from_other_agents:
                users = Restrictions.of_user(connections.environment)
                found.problems += users.problems
                found.items += users.items
            return found

        return await session.once_a_turn("restrictions", lambda: asyncio.to_thread(read))

    def _dropped_rules(self, cwd: Path, found: Restrictions) -> list[str]:
        kept = self.services.projects.own(str(project_folder(cwd)))
        if not (gone := [rule for rule in (*kept.deny, *kept.ask) if rule not in (*found.deny, *found.ask)]):
            return []
        return [
            f"The project's files no longer have {first_few(gone)}. The agent can edit those files, so such a rule "
            "holds until you drop it with `moorage trust --drop RULE`."
        ]

    def _in_files(self, cwd: Path, permissions: Permissions) -> Restrictions:
        own = project_file(cwd, self.services.root.config)
        return Restrictions.of_project(cwd, own, with_other_agents=permissions.from_other_agents)

    @handles(op.ProjectQuery)
    async def _query(self, request: op.ProjectQuery) -> op.ProjectInfo:
        return (await asyncio.to_thread(self._read_project, request.cwd))[0]

    def _read_project(self, given: str) -> tuple[op.ProjectInfo, ProjectFile | None, list[ProjectFile]]:
        """Returns the project, its `.moorage/config.toml` and its other files. `content` joins them all."""
        cwd = Path(real_folder(given))
        project = self.services.projects.get(folder := str(project_folder(cwd)))
        info = op.ProjectInfo(folder=folder, allow=project.allow)
        own = project_file(cwd, self.services.root.config)
        others = [file for feature in self.services.features for file in feature.project_files(cwd)]
        if files := [own, *others] if own else others:
            texts = [decode_text(file.content).strip() for file in files]
            rest = (f"{file.path}:\n\n{text}" for file, text in zip(files[1:], texts[1:], strict=True))
            info = replace(
                info,
                path=str(files[0].path),
                content="\n\n".join([texts[0], *rest]),
                digest=digest(" ".join(file.digest for file in files).encode()),
                is_trusted=(not own or own.digest == project.trusted)
                and all(f.digest in project.others for f in others),
            )
        return info, own, others

    @handles(op.ProjectTrust)
    async def _trust(self, request: op.ProjectTrust, idempotency: IdempotencyKey) -> Done:
        info, own, others = await asyncio.to_thread(self._read_project, request.cwd)
        if request.digest not in (None, info.digest):
            raise MoorageError("stale_revision", f"The settings of {info.folder} have changed. Read them again.")

        def change(project: ProjectRecord) -> ProjectRecord:
            if request.digest is None:
                return ProjectRecord()
            project = ProjectRecord(
                allow=project.allow,
                is_introduced=project.is_introduced,
                trusted=own.digest if own else None,
                others=tuple(file.digest for file in others),
                deny=parse_config(own.content, own.path).permissions.deny if own else (),
            )
            for feature in self.services.features:
                project = feature.on_trust(project, Path(info.folder), [own, *others] if own else others)
            return project

        await asyncio.to_thread(self.services.projects.change, info.folder, change)
        return await self.services.acknowledge(idempotency, Done())

    @handles(op.RuleList)
    async def _list(self, request: op.RuleList) -> op.KeptRules:
        def read() -> op.KeptRules:
            folder = str(project_folder(Path(real_folder(request.cwd))))
            kept = self.services.projects.own(folder)
            kinds: dict[RuleKind, Sequence[str]] = {"allow": kept.allow, "ask": kept.ask, "deny": kept.deny}
            rules = (op.KeptRule(kind=kind, rule=rule) for kind, listed in kinds.items() for rule in listed)
            return op.KeptRules(folder=folder, rules=tuple(rules))

        return await asyncio.to_thread(read)

    @handles(op.PermissionList)
    async def _list_in_force(self, request: op.PermissionList) -> op.RulesInForce:
        session = await self.sessions.open(request.session_id)
        state, rules = session.state, (await session.guard()).rules
        kept = {(row.kind, row.rule) for row in (await self._list(op.RuleList(cwd=state.cwd))).rules}
        own = {"allow": (*state.settings.allow, *state.allowed), "ask": (), "deny": state.settings.deny}

        def row(kind: RuleKind, rule: str) -> op.RuleInForce:
            source: RuleSource = (
                "project" if (kind, rule) in kept else "session" if rule in own[kind] else "configuration"
            )
            return op.RuleInForce(kind=kind, rule=rule, source=source)

        kinds: dict[RuleKind, Sequence[str]] = {"deny": rules.deny, "ask": rules.ask, "allow": rules.allow}
        return op.RulesInForce(rules=tuple(row(kind, rule) for kind in kinds for rule in dict.fromkeys(kinds[kind])))

    @handles(op.PermissionDrop)
    async def _drop_own(self, request: op.PermissionDrop, idempotency: IdempotencyKey) -> Done:
        session = await self.sessions.open(request.session_id)
        return await session.command(idempotency, lambda state: (drop_rule(state, request.rule), Done()))

    @handles(op.RuleDrop)
    async def _drop(self, request: op.RuleDrop, idempotency: IdempotencyKey) -> Done:
        rule, permissions = request.rule.strip(), (await self.services.config()).permissions
        cwd = Path(await asyncio.to_thread(real_folder, request.cwd))
        found = await asyncio.to_thread(self._in_files, cwd, permissions)

        def without(old: ProjectRecord) -> ProjectRecord:
            if rule in old.allow:
                return replace(old, allow=_without(old.allow, rule))
            if rule in (*found.deny, *found.ask):
                raise MoorageError("conflict", f"A file of the project still has {rule}. Remove it there first.")
            if rule not in (*old.deny, *old.ask):
                raise MoorageError("not_found", f"The project has no rule {one_line(rule, 200)}. See `moorage trust`.")
            return replace(old, deny=_without(old.deny, rule), ask=_without(old.ask, rule))

        await asyncio.to_thread(lambda: self.services.projects.change(str(project_folder(cwd)), without))
        for session in self.sessions.all_loaded():
            session.reread_rules()
        return await self.services.acknowledge(idempotency, Done())


def _without(rules: tuple[str, ...], dropped: str) -> tuple[str, ...]:
    return tuple(rule for rule in rules if rule != dropped)
